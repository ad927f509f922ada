package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/internal/tracing"
)

const (
	// writeTimeout bounds one write to the store, and one try at settling it.
	writeTimeout = 10 * time.Second
	// lockTimeout bounds the wait for other changes to the same records.
	lockTimeout = time.Minute

	firstSettlePause = 20 * time.Millisecond
	maxSettlePause   = time.Second
)

var (
	// ErrGone says that a tablet was split, merged or deleted.
	ErrGone = errors.New("the tablet no longer exists")
	// ErrUnsettled says that a change may yet prove to be applied. Its Settled
	// function is called when that is known.
	ErrUnsettled = errors.New("the outcome of the catalog write is not yet known")
)

// Change is one logical operation on the catalog.
type Change struct {
	// Meta says that Build edits the metadata.
	Meta bool
	// Tablets are the records that Build reads or replaces. If one is gone, the
	// change fails with ErrGone.
	Tablets []TabletID
	// Build fills in the edit, with the records locked. It does no I/O. Its error
	// ends the change and is returned as it is. In a cluster it is called again
	// whenever another server's change came first.
	Build func(*Edit) error
	// Settled, if set, is called exactly once when the outcome is certain: after
	// the mirror shows it and before the records are unlocked. That is before
	// Commit returns, unless it returns ErrUnsettled; if the catalog is closed
	// first, it is never called. It must not wait for the catalog.
	Settled func(applied bool)
	// Joint, if set, makes this a share of [Catalog.Jointly] that adds files to tablets.
	// Commit returns once it is staged, and Settled comes with the decision.
	Joint JointID
}

// Edit collects what a change writes.
type Edit struct {
	// Meta is a copy to edit if Change.Meta is set, and read-only otherwise.
	// Deleting a table from it deletes the table's tablets.
	Meta *Meta
	// Tablets are the current records of Change.Tablets, in that order.
	Tablets []*Tablet

	catalog                  *Catalog
	updated, retired, create []*Tablet
	asides                   []Write
}

// Update returns a copy of one of e.Tablets, which is written as the caller
// leaves it. Its id, table and rows stay as they are.
func (e *Edit) Update(current *Tablet) *Tablet {
	e.updated = append(e.updated, current.Clone())
	return e.updated[len(e.updated)-1]
}

// Replace retires adjacent tablets out of e.Tablets, and creates others that
// cover the same rows; with none retired, they cover a new table. Both lists are
// in row order. It gives the new tablets their ids. An edit calls it at most once.
func (e *Edit) Replace(retired, created []*Tablet) {
	for _, t := range created {
		t.ID = e.catalog.newTabletID()
	}
	e.retired, e.create = retired, created
}

// Update commits an edit of the metadata alone.
func (c *Catalog) Update(ctx context.Context, edit func(*Meta) error) error {
	return c.Commit(ctx, Change{Meta: true, Build: func(e *Edit) error { return edit(e.Meta) }})
}

// Commit applies a change wholly or not at all. After any error but
// ErrUnsettled it was not applied. Once its last write has begun, the end of ctx
// no longer stops it.
func (c *Catalog) Commit(ctx context.Context, change Change) error {
	run := &commit{catalog: c, change: change, hold: newHold()}
	defer func() {
		if !run.handedOver {
			run.finish()
		}
	}()
	waiting, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if run.copiesFiles() {
		c.cluster.copying.Add(1)
	}
	if err := run.lock(waiting); err != nil {
		return err
	}
	if c.cluster != nil {
		return run.contend(ctx, waiting)
	}
	return run.attempt(ctx)
}

func (r *commit) attempt(ctx context.Context) error {
	if err := r.prepare(); err != nil {
		return err
	}
	for i, step := range r.plan.steps {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		decisive := i == len(r.plan.steps)-1 && r.change.Joint == ""
		if err := tracing.Step(ctx, "catalog write", func(ctx context.Context) error { return r.write(ctx, step, decisive) }); err != nil {
			return err
		}
	}
	if r.change.Joint != "" {
		return r.awaitDecision(ctx)
	}
	r.applied = true
	return nil
}

// commit is a change under way.
type commit struct {
	catalog *Catalog
	change  Change
	hold    *hold
	edit    *Edit
	plan    plan
	applied bool
	// seen has, in a cluster, the versions of the keys that the edit rests on.
	seen map[string]Version
	// handedOver says that a settler, not Commit, will call finish.
	handedOver bool
}

func (r *commit) lock(ctx context.Context) error {
	ids := r.change.Tablets
	if r.change.Meta {
		ids = append(slices.Clone(ids), metaLock)
	}
	return r.catalog.locks.acquire(ctx, r.hold, ids...)
}

// look begins the edit from one state of the mirror, whose metadata it returns.
func (r *commit) look() (*Meta, error) {
	c := r.catalog
	c.mu.RLock()
	defer c.mu.RUnlock()
	before := c.Meta()
	r.edit = &Edit{Meta: before, catalog: c}
	if r.change.Meta {
		r.edit.Meta = before.shallowCopy()
	}
	for _, id := range r.change.Tablets {
		t := c.mu.byID[id]
		if t == nil || before.Tables[t.Table] == nil {
			return nil, ErrGone
		}
		r.edit.Tablets = append(r.edit.Tablets, t)
	}
	if c.cluster != nil {
		return before, r.seeLocked()
	}
	return before, nil
}

func (r *commit) prepare() error {
	c := r.catalog
	before, err := r.look()
	if err != nil {
		return err
	}
	if err := r.change.Build(r.edit); err != nil {
		return err
	}
	if err := r.edit.check(before); err != nil {
		return err
	}
	for _, t := range r.edit.create {
		c.locks.try(r.hold, t.ID) // nobody else knows the id yet
	}
	r.plan, err = c.makePlan(before, r.edit, r.change.Joint)
	return err
}

// write sends one step to the store, and settles it if need be.
func (r *commit) write(ctx context.Context, s step, decisive bool) error {
	c := r.catalog
	ctx = context.WithoutCancel(ctx)
	version, err := within(ctx, func(ctx context.Context) (Version, error) { return c.send(ctx, r.conditional(s), decisive) })
	if unknown, ok := errors.AsType[*UnknownOutcome](err); ok {
		var settleErr error
		if version, settleErr = within(ctx, unknown.Settle); settleErr != nil {
			r.settleLater(unknown, s, decisive)
			return fmt.Errorf("%w: %w", ErrUnsettled, unknown.Err)
		}
		err = unknown.Err
	}
	if version == 0 {
		return fmt.Errorf("write to the catalog: %w", err)
	}
	r.noteVersion(s, version)
	return nil
}

// send commits a transaction. In a cluster one that must be shown is certain only
// once the mirror has it.
func (c *Catalog) send(ctx context.Context, txn Txn, mustShow bool) (Version, error) {
	version, err := c.store.Commit(ctx, txn)
	if c.cluster != nil && mustShow {
		version, err = c.onceShown(ctx, version, err)
	}
	if err != nil && (c.cluster == nil || !errors.Is(err, ErrConflict)) {
		c.failures.Add(1)
	}
	return version, err
}

func within(ctx context.Context, call func(context.Context) (Version, error)) (Version, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return call(ctx)
}

// settleLater keeps the records locked, and tries until the outcome is known.
func (r *commit) settleLater(unknown *UnknownOutcome, s step, decisive bool) {
	c := r.catalog
	r.handedOver = true
	r.hold.markStuck(unknown.Err)
	c.keepTrying(func(ctx context.Context) error {
		version, err := within(ctx, unknown.Settle)
		if err != nil {
			return err
		}
		if version != 0 {
			r.noteVersion(s, version)
			r.applied = decisive
		}
		r.finish()
		return nil
	})
}

// inBackground starts work unless the catalog is closed.
func (c *Catalog) inBackground(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil {
		c.background.Go(work)
	}
}

// keepTrying calls try in the background until it works, or the catalog closes.
func (c *Catalog) keepTrying(try func(context.Context) error) {
	c.inBackground(func() {
		for pause := firstSettlePause; ; pause = min(2*pause, maxSettlePause) {
			select {
			case <-c.life.Done():
				return
			case <-time.After(pause):
			}
			if try(c.life) == nil {
				return
			}
		}
	})
}

// conditional makes a step's transaction, on the versions that the edit saw.
func (r *commit) conditional(s step) Txn {
	c := r.catalog
	if c.cluster != nil {
		return r.onSeen(s)
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	txn := Txn{Then: s.writes}
	for _, w := range s.writes {
		txn.If = append(txn.If, Condition{w.Key, c.mu.versions[w.Key]})
	}
	for _, key := range s.unchanged {
		txn.If = append(txn.If, Condition{key, c.mu.versions[key]})
	}
	return txn
}

func (r *commit) noteVersion(s step, version Version) {
	c := r.catalog
	if c.cluster != nil {
		r.noteSeen(s, version)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range s.writes {
		if w.Value == nil {
			delete(c.mu.versions, w.Key)
		} else {
			c.mu.versions[w.Key] = version
		}
	}
}

func (r *commit) finish() {
	c := r.catalog
	metaChanged := r.applied && r.plan.editsMeta
	garbage := r.applied && r.plan.makesGarbage
	if !r.applied {
		r.dropClaim()
		r.abort()
	} else if c.cluster == nil {
		garbage = c.mirror(r.edit, metaChanged, r.plan.op != "") || garbage
	}
	defer func() {
		if r.copiesFiles() {
			c.cluster.copying.Add(-1)
		}
		c.locks.release(r.hold)
		if r.applied {
			c.changed.Notify()
		}
		if r.applied && r.plan.marks {
			c.unmark(r.edit.updated)
		}
		if metaChanged {
			c.metaChanged.Notify()
		}
		if garbage {
			c.garbageMade.Notify()
		}
	}()
	if r.change.Settled != nil {
		r.change.Settled(r.applied)
	}
}

// abort leaves what the change has staged to the next sweep.
func (r *commit) abort() {
	if c := r.catalog; r.plan.op != "" {
		c.mu.Lock()
		c.mu.aborted[r.plan.op] = true
		c.mu.Unlock()
		c.garbageMade.Notify()
	}
	r.plan = plan{}
}

// mirror shows an applied edit, and reports whether it may have left records of a
// deleted table or of a staged operation.
func (c *Catalog) mirror(e *Edit, metaChanged, staged bool) (garbage bool) {
	if metaChanged {
		e.Meta.indexNames()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if metaChanged {
		garbage = c.showMetaLocked(e.Meta)
	}
	for _, t := range e.updated {
		garbage = !c.placeLocked(t) || c.mu.marked[t.ID] || garbage
		delete(c.mu.marked, t.ID)
	}
	for _, t := range e.retired {
		delete(c.mu.byID, t.ID)
		delete(c.mu.marked, t.ID)
	}
	if len(e.create) > 0 && !c.placeLocked(e.create...) {
		return true
	}
	if staged {
		for _, t := range e.create {
			c.mu.marked[t.ID] = true
		}
		garbage = garbage || len(e.create) == 0 // no record names its key
	}
	return garbage
}

// showMetaLocked reports whether a table was deleted.
func (c *Catalog) showMetaLocked(m *Meta) (deleted bool) {
	c.meta.Store(m)
	for table, tablets := range c.mu.tablets {
		if m.Tables[table] == nil {
			for _, t := range tablets {
				delete(c.mu.byID, t.ID)
				delete(c.mu.marked, t.ID)
			}
			delete(c.mu.tablets, table)
			deleted = true
		}
	}
	return deleted
}

// placeLocked puts adjacent tablets in the place of those that hold their rows.
// It reports false if their table was deleted meanwhile.
func (c *Catalog) placeLocked(tablets ...*Tablet) bool {
	table := tablets[0].Table
	if c.Meta().Tables[table] == nil {
		return false
	}
	all, first, end := c.mu.tablets[table], 0, 0
	if len(all) > 0 {
		span, _ := spanOf(tablets)
		first, end = overlapping(all, span)
		end++
	}
	if end-first == len(tablets) {
		copy(all[first:], tablets)
	} else {
		c.mu.tablets[table] = slices.Replace(all, first, end, tablets...)
	}
	for _, t := range tablets {
		c.mu.byID[t.ID] = t
	}
	return true
}
