package tserver

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/memtable"
	"tabletd/tablet"
)

const (
	// roundBytes bounds what one call encodes at a time. Cells repeat their row, so
	// a call can be far larger stored than it was sent.
	roundBytes = 16 << 20
	// minLogTimeout keeps a short hold time from turning a slow sync into a failure.
	minLogTimeout = 5 * time.Second
)

// part is the mutations of one round that go to one tablet.
type part struct {
	hosted    *hosted
	batch     memtable.Batch
	mutations []*cell.Mutation
	hasDelete bool
}

var parts = sync.Pool{New: func() any { return new(part) }}

func (p *part) free() {
	p.batch.Reset()
	clear(p.mutations)
	p.hosted, p.mutations, p.hasDelete = nil, p.mutations[:0], false
	parts.Put(p)
}

// writer is one call to Write.
type writer struct {
	table   *table
	options tablet.WriteOptions
	// bounced are mutations that met a gate; they go before the rest.
	bounced []*cell.Mutation
	rest    []cell.Mutation
	// begun says that some mutation may have been written, and copied that one was to a
	// tablet that a standby could take over.
	begun, copied bool
	// left has the mutations that are for another server to write, and leftRows
	// their rows, whose later mutations must follow them there.
	left     map[*cell.Mutation]bool
	leftRows map[string]bool
	// arrivals is the table's count when conditions were tested. A tablet that has
	// arrived since may have taken other writes elsewhere meanwhile.
	arrivals uint64
}

// Write stores valid mutations. Each is a unit, and the batch is not: an error
// says if part of it may have been written.
func (s *Server) Write(ctx context.Context, id catalog.TableID, mutations []cell.Mutation, d cell.Durability) error {
	_, err := s.WriteOwn(ctx, id, mutations, d)
	return err
}

// WriteOwn is Write for a cluster. It returns, in order, the indexes of the
// mutations that it left alone because their tablets are elsewhere.
func (s *Server) WriteOwn(ctx context.Context, id catalog.TableID, mutations []cell.Mutation, d cell.Durability) (left []int, err error) {
	t, err := s.table(id)
	if err != nil {
		return nil, err
	}
	w := writer{table: t, options: tablet.WriteOptions{Durability: d}, rest: mutations, arrivals: math.MaxUint64}
	if err = w.run(ctx); err != nil && w.begun {
		err = PartlyWritten(err)
	}
	for i := 0; len(left) < len(w.left); i++ {
		if w.left[&mutations[i]] {
			left = append(left, i)
		}
	}
	return left, err
}

// ErrPartlyWritten is in the error of a call that has written some of its mutations.
var ErrPartlyWritten = errors.New("some of the call's other mutations were written")

// PartlyWritten adds ErrPartlyWritten to an error that does not already say as much.
func PartlyWritten(err error) error {
	if errors.Is(err, ErrUnknownOutcome) || errors.Is(err, ErrPartlyWritten) {
		return err
	}
	return fmt.Errorf("%w; %w", err, ErrPartlyWritten)
}

func (w *writer) run(ctx context.Context) error {
	settings, err := w.table.settings()
	if err != nil {
		return err
	}
	if w.options.Durability == cell.DurabilityDefault {
		w.options.Durability = settings.Durability
	}
	for len(w.bounced)+len(w.rest) > 0 {
		if err := w.round(ctx); err != nil {
			return err
		}
	}
	if w.begun && (w.options.Durability != cell.DurabilitySync || w.copied) {
		// Only a sync looks for the log's fence (L5), and a promotion cannot set one.
		if err := w.table.server.catalog.Refresh(ctx); err != nil {
			return fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
		}
	}
	return nil
}

// round writes to every tablet that lets it, with one wait for the log, and only
// then waits for those that are closing.
func (w *writer) round(ctx context.Context) error {
	s := w.table.server
	limits := s.limits()
	hold := &holdContext{parent: ctx, limit: limits.HoldTimeout}
	defer hold.stop()
	ctx = hold

	if err := w.table.admit(ctx, w.options.Durability); err != nil {
		return err
	}
	var r router
	defer r.free()
	if err := w.route(ctx, &r); err != nil {
		return err
	}
	if err := w.table.throttle(ctx, r.parts); err != nil {
		return err
	}
	gated, err := w.store(r.parts, max(limits.HoldTimeout, minLogTimeout))
	if s.budget.used.Load() > limits.MemoryBytes/2 {
		s.budget.press()
	}
	if err != nil {
		return err
	}
	for _, h := range gated {
		if err := h.AwaitGate(ctx); errors.Is(err, ErrHeld) {
			w.table.count(counter{metric: writesRefused})
			return fmt.Errorf("%w: tablet %s is closing, and the catalog has not answered", err, h.id)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// router sorts mutations by tablet.
type router struct {
	parts    []*part
	byTablet map[*hosted]*part // made only for a second tablet
	last     *part
	bytes    int64
}

func (r *router) free() {
	for _, p := range r.parts {
		p.free()
	}
}

func (w *writer) route(ctx context.Context, r *router) error {
	for _, m := range w.bounced {
		if err := r.add(ctx, w, m); err != nil {
			return err
		}
	}
	w.bounced = nil
	for ; len(w.rest) > 0 && r.bytes < roundBytes; w.rest = w.rest[1:] {
		if err := r.add(ctx, w, &w.rest[0]); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) leave(m *cell.Mutation) {
	if w.left == nil {
		w.left, w.leftRows = map[*cell.Mutation]bool{}, map[string]bool{}
	}
	w.left[m], w.leftRows[string(m.Row)] = true, true
}

func (r *router) add(ctx context.Context, w *writer, m *cell.Mutation) error {
	if w.left != nil && w.leftRows[string(m.Row)] {
		w.leave(m)
		return nil
	}
	if r.last == nil || !r.last.hosted.rows.Contains(m.Row) {
		h, err := w.table.server.locate(ctx, w.table.id, m.Row)
		if errors.Is(err, ErrElsewhere) || err == nil && h.arrival > w.arrivals {
			w.leave(m)
			return nil
		} else if err != nil {
			return err
		}
		r.use(h)
	}
	p := r.last
	before := p.batch.Cost()
	p.batch.Add(m)
	r.bytes += p.batch.Cost() - before
	p.mutations = append(p.mutations, m)
	for i := range m.Updates {
		p.hasDelete = p.hasDelete || m.Updates[i].Delete && !m.Updates[i].HasTimestamp
	}
	return nil
}

func (r *router) use(h *hosted) {
	if r.last != nil && r.byTablet == nil {
		r.byTablet = map[*hosted]*part{r.last.hosted: r.last}
	}
	if r.last = r.byTablet[h]; r.last != nil {
		return
	}
	r.last = parts.Get().(*part)
	r.last.hosted = h
	r.parts = append(r.parts, r.last)
	if r.byTablet != nil {
		r.byTablet[h] = r.last
	}
}

// store writes the parts, and returns the tablets that turned theirs away.
func (w *writer) store(all []*part, logTimeout time.Duration) (gated []*hosted, err error) {
	// A client that hangs up must not make the outcome unknown.
	ctx, cancel := context.WithTimeoutCause(context.Background(), logTimeout, errLogTimeout)
	defer cancel()
	writes := make([]*tablet.Write, 0, len(all))
	for _, p := range all {
		options := w.options
		options.HasDelete = p.hasDelete
		var write *tablet.Write
		// A tablet that split while the round was routed and its successor can both
		// have a part. Bouncing the later one too keeps each row's mutations in order.
		if err = tablet.ErrGated; !overlapsAny(p.hosted, gated) {
			write, err = p.hosted.Begin(ctx, &p.batch, options)
		}
		if errors.Is(err, tablet.ErrGated) || errors.Is(err, tablet.ErrClosed) {
			gated, w.bounced, err = append(gated, p.hosted), append(w.bounced, p.mutations...), nil
		} else if err != nil {
			break
		} else {
			writes, w.begun = append(writes, write), true
		}
	}
	if logErr := tablet.Finish(ctx, writes...); errors.Is(logErr, tablet.ErrClosed) {
		return nil, ErrTableGone // nothing else discards a tablet with writes in flight
	} else if logErr != nil {
		if w.options.AfterDeletes && ctx.Err() != nil {
			for _, p := range all {
				p.hosted.doubts.Add(1)
			}
		}
		return nil, fmt.Errorf("%w: %w", ErrUnknownOutcome, logErr)
	}
	// A standby that is listed later copies these writes.
	w.copied = w.copied || w.table.server.catalog.Clustered() && slices.ContainsFunc(all, func(p *part) bool {
		record := p.hosted.record()
		return record == nil || len(record.Standbys) > 0 || record.MovingTo != "" || p.hosted.owns(record) != nil
	})
	return gated, err
}

func overlapsAny(h *hosted, others []*hosted) bool {
	for _, other := range others {
		if _, ok := h.rows.Intersect(other.rows); ok {
			return true
		}
	}
	return false
}

var errLogTimeout = errors.New("the log's disk did not answer in time (tserver.hold.time.max)")
