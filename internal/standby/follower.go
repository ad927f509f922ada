package standby

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
)

const (
	firstRetryPause = 20 * time.Millisecond
	maxRetryPause   = 5 * time.Second
	// A follower that waits for no event looks again after this long.
	reviewEvery = time.Second
	idleReview  = time.Minute
)

var (
	errUnwanted  = errors.New("the tablet has been split, deleted or moved, or is no longer to be copied here")
	errNoSource  = errors.New("the server that has the tablet is down")
	errNewSource = errors.New("the tablet has gone to another server")
)

// follower works on one tablet's replica, with one goroutine.
type follower struct {
	keeper  *Keeper
	id      catalog.TabletID
	replica *replica.Replica
	woken   chan struct{}
	// turn is held while the replica is learned or retired.
	turn     sync.Mutex
	progress atomic.Uint64
	// pieces counts those fetched or verified. Unlike progress, it stands still while attempts get nothing.
	pieces atomic.Uint64
	// verified says that the files have been compared with the source's for the move that
	// is under way. That outlasts a caller, who may have less time than it takes.
	verified bool

	mu struct {
		sync.Mutex
		// seen and seenSource are what the goroutine was last woken for.
		seen       *catalog.Tablet
		seenSource *catalog.Member
		// attempt is the one under way, or nil.
		attempt *attempt
		// session is nil unless the replica follows a source.
		session *session
		waiters []*waiter
		err     error
		gone    bool
	}
}

// waiter is a call of CatchUp. Its results are set before done closes.
type waiter struct {
	CatchUp
	version catalog.Version
	done    chan struct{}
	files   []catalog.Ref
	err     error
}

func (k *Keeper) newFollower(id catalog.TabletID) *follower {
	return &follower{keeper: k, id: id, replica: k.Store.Replica(id), woken: make(chan struct{}, 1)}
}

// look returns the tablet's record and source, if it is wanted here.
func (f *follower) look() (*catalog.Tablet, *catalog.Member) {
	if record := f.keeper.Catalog.Tablet(f.id); f.keeper.wants(record) {
		return record, f.keeper.Catalog.SourceOf(record)
	}
	return nil, nil
}

// notice wakes the goroutine if its tablet has changed, and ends an attempt that is in vain.
func (f *follower) notice() {
	record, source := f.look()
	f.mu.Lock()
	defer f.mu.Unlock()
	if record == f.mu.seen && source == f.mu.seenSource {
		return
	}
	f.mu.seen, f.mu.seenSource = record, source
	signal.Nudge(f.woken)
	// A look may be older than the attempt's, so that looks for itself.
	if a := f.mu.attempt; a != nil {
		signal.Nudge(a.suspect)
	}
}

// enlist fails if the follower has ended.
func (f *follower) enlist(w *waiter) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mu.waiters = append(f.mu.waiters, w)
	signal.Nudge(f.woken)
	return !f.mu.gone
}

func (f *follower) dismiss(w *waiter) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mu.waiters = slices.DeleteFunc(f.mu.waiters, func(other *waiter) bool { return other == w })
}

func (f *follower) waiting() []*waiter {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.mu.waiters)
}

func (f *follower) urgent() bool {
	return slices.ContainsFunc(f.waiting(), func(w *waiter) bool { return w.Urgent })
}

func (f *follower) answer(w *waiter, files []catalog.Ref, err error) {
	f.dismiss(w)
	w.files, w.err = files, err
	close(w.done)
}

// progressMark changes while the follower gets on, or others do while it waits for a slot.
func (f *follower) progressMark() [2]uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a := f.mu.attempt; a != nil && a.queued.Load() {
		return [2]uint64{f.progress.Load(), f.keeper.progress.Load()}
	}
	return [2]uint64{f.progress.Load()}
}

func (f *follower) lastError() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mu.err
}

func (f *follower) run() {
	k := f.keeper
	var retryAt time.Time
	for backoff := firstRetryPause; k.life.Err() == nil; {
		// The waiters come first: each has seen the catalog that makes it wait.
		waiters := f.waiting()
		record, source := f.look()
		arriving := record != nil && record.MovingTo == k.Home
		f.verified = f.verified && arriving
		wait := idleReview
		var err error
		switch {
		case record == nil:
			if f.endSession(); f.retire() {
				return
			}
			err, wait = errUnwanted, reviewEvery
		case source == nil:
			f.endSession()
			err = errNoSource
		case len(waiters) == 0 && f.follows(record, source):
		case len(waiters) == 0 && time.Now().Before(retryAt):
			wait = time.Until(retryAt)
		default:
			if f.replica.View().State != replica.Ready {
				_ = f.publish() // a copy may take hours; a failure is tried again after it
			}
			if err = f.learn(source, waiters, arriving && !f.verified); err == nil {
				f.verified, backoff, wait = arriving, firstRetryPause, 0
				break
			}
			retryAt, wait, backoff = time.Now().Add(backoff), backoff, min(2*backoff, maxRetryPause)
			if passing(err) {
				err, backoff = nil, min(backoff, reviewEvery/4)
			}
		}
		for _, w := range waiters {
			if err != nil {
				f.answer(w, nil, err)
			}
		}
		if record != nil && f.publish() != nil {
			wait = min(wait, reviewEvery)
		}
		_ = signal.Pause(k.life, wait, f.woken)
	}
}

// passing reports whether an attempt ended for a cause that the next one gets past.
func passing(err error) bool {
	return errors.Is(err, ErrNotYet) || errors.Is(err, ErrNoSession) || errors.Is(err, errNewSource)
}

// overtaken reports whether an attempt ended for what became of its tablet or its source.
func overtaken(err error) bool {
	return passing(err) || errors.Is(err, errUnwanted) || errors.Is(err, errNoSource)
}

// follows reports whether the replica has a session with the source, and the record's files.
func (f *follower) follows(record *catalog.Tablet, source *catalog.Member) bool {
	s, has := f.currentSession(), f.replica.View().Record
	if s == nil || s.source != source.Run || has == nil {
		return false
	}
	return has.Epoch == record.Epoch && has.FlushedSeq == record.FlushedSeq && has.CompactionID == record.CompactionID &&
		slices.EqualFunc(has.Files, f.keeper.Catalog.Meta().CopiedTo(f.keeper.Home, record.Files), catalog.Ref.Same)
}

// publish has the catalog say whether this standby is ready. That lets the manager drop
// another, so it waits for the backlog.
func (f *follower) publish() error {
	k := f.keeper
	ready := f.replica.View().State == replica.Ready
	if ready && !f.currentSession().caughtUp() {
		return nil
	}
	stale := func(record *catalog.Tablet) bool {
		return record != nil && record.Standby(k.Home) != nil && record.Standby(k.Home).Ready != ready
	}
	if !stale(k.Catalog.Tablet(f.id)) {
		return nil
	}
	return k.Catalog.Commit(k.life, catalog.Change{Tablets: []catalog.TabletID{f.id}, Build: func(e *catalog.Edit) error {
		if stale(e.Tablets[0]) {
			e.Update(e.Tablets[0]).Standby(k.Home).Ready = ready
		}
		return nil
	}})
}

// retire takes the next step in getting rid of a replica that is not wanted, and
// reports whether the follower has ended.
func (f *follower) retire() (ended bool) {
	k := f.keeper
	f.turn.Lock()
	defer f.turn.Unlock()
	v, record := f.replica.View(), k.Catalog.Tablet(f.id)
	// Pieces are worth keeping if the tablet, or those that replace it, may yet come here.
	useful := v.Record != nil && k.Catalog.Meta().Tables[v.Record.Table] != nil &&
		(record == nil || k.Catalog.Meta().HomeOf(record) != k.Home && record.Owner != k.Catalog.Run())
	var err error
	switch {
	case k.wants(record):
		return false
	case v.State == replica.Absent:
	case useful && record == nil && (v.State == replica.Ready || v.State == replica.Broken) && k.lacksSuccessor(v.Record):
		return false
	case useful && v.State == replica.Tombstoned && time.Since(v.At) < k.Limits().Copy.Keep:
		return false
	case useful && v.State != replica.Tombstoned && (record != nil || v.State != replica.Ready):
		f.tombstone()
		return false
	default:
		err = f.replica.Remove()
		signal.Nudge(k.garbage)
	}
	if err != nil {
		k.warn("could not remove a replica; trying again", "tablet", f.id, "error", err)
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	// Whoever has just found this follower for a tablet that is wanted again must not lose it.
	if f.mu.gone = len(f.mu.waiters) == 0 && !k.wants(k.Catalog.Tablet(f.id)); f.mu.gone {
		delete(k.mu.followers, f.id)
	}
	return f.mu.gone
}

// lacksSuccessor reports whether a tablet that has taken over some of a gone one's rows
// is to have a replica here, and that is not ready.
func (k *Keeper) lacksSuccessor(gone *catalog.Tablet) bool {
	return slices.ContainsFunc(k.Catalog.Tablets(gone.Table, gone.Rows.Extent()), func(t *catalog.Tablet) bool {
		return k.wants(t) && k.view(t.ID).State != replica.Ready
	})
}

// tombstone cannot fail, since that holds in memory and the next copy starts from there.
func (f *follower) tombstone() {
	k := f.keeper
	k.counts.tombstones.Add(1)
	if err := f.replica.Tombstone(); err != nil {
		k.counts.unwrittenTombstones.Add(1)
		k.warn("could not write a replica's tombstone, which holds in memory", "tablet", f.id, "error", guard.Redact(err))
	}
	signal.Nudge(k.garbage)
}

// seed is [Keeper.Seed].
func (f *follower) seed(ctx context.Context, record *catalog.Tablet, currentAt time.Time) error {
	f.turn.Lock()
	defer f.turn.Unlock()
	defer signal.Nudge(f.woken)
	f.mu.Lock()
	gone := f.mu.gone
	f.mu.Unlock()
	if v := f.replica.View(); gone || v.State == replica.Ready && v.Record.Epoch >= record.Epoch {
		return nil
	}
	err := (&attempt{follower: f}).install(ctx, Listing{Record: record}, currentAt)
	if f.replica.View().State == replica.Copying {
		f.tombstone()
	}
	return err
}
