package tablet

import (
	"context"
	"errors"
	"slices"

	"tabletd/cell"
	"tabletd/memtable"
	"tabletd/minc"
)

// Store is a tablet's files and catalog record, as a minc needs them.
type Store interface {
	// Settle waits until the outcome of every write to the record is known (K2).
	Settle(ctx context.Context) error
	// Owed returns the table's flush id, and whether there is something to record
	// even with nothing in memory: the end of a recovery or, unless it is for a
	// spill, that id or earlier spills.
	Owed(spill bool) (flushID uint64, owed bool)
	// Write writes and syncs a flush's file, if it needs one.
	Write(ctx context.Context, f Flush) (Written, error)
}

// Flush is what a minc or a spill stores.
type Flush struct {
	Spill bool
	// Memory returns new cursors on the frozen memtables, newest first, for use
	// until Write returns. It is nil if there are none.
	Memory func() []cell.Cursor
	// Seq is the sequence number flushed through.
	Seq      uint64
	Clock    int64
	FlushID  uint64
	Progress func()
}

// Written is a flush that is not yet in the catalog. Exactly one of its methods is called.
type Written interface {
	// Commit records the flush in one write (M6). If that is applied, which may
	// become known only after Commit has failed, it calls install with the
	// tablet's new files, before any other change to the record.
	Commit(ctx context.Context, install func(Files)) error
	Discard()
}

// mincTablet keeps the minc's view of a tablet out of the tablet's methods.
type mincTablet struct{ *Tablet }

type reservation struct {
	tablet *Tablet
	flush  Flush
	frozen []*memory // oldest first
	// bytes is what the budget has been told of. Tablet.mu guards it.
	bytes int64
}

func (t mincTablet) Reserve(ctx context.Context, spill bool) (minc.Reservation, error) {
	if err := t.store.Settle(ctx); err != nil {
		return nil, err
	}
	// The flush id is read before the freeze, so every write that came before
	// the flush was asked for is in this minc.
	flushID, owed := t.store.Owed(spill)

	t.applyMu.Lock()
	defer t.applyMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mu.reservation != nil {
		return nil, errors.New("the tablet's minc slot is taken")
	}
	if t.mu.state != Open || t.mu.settledSeq == t.mu.flushedSeq && !owed {
		return nil, nil
	}
	if t.mu.active != nil {
		t.mu.frozen, t.mu.active = append(t.mu.frozen, t.mu.active), nil
	}
	r := &reservation{
		tablet: t.Tablet,
		flush:  Flush{Spill: spill, Seq: t.mu.settledSeq, Clock: t.mu.clock, FlushID: flushID},
		frozen: slices.Clone(t.mu.frozen),
	}
	for _, m := range r.frozen {
		r.bytes += m.bytes
	}
	t.mu.reservation = r
	t.budget.AddReserved(r.bytes)
	return r, nil
}

func (r *reservation) Release() {
	t := r.tablet
	t.mu.Lock()
	defer t.mu.Unlock()
	r.unreserveLocked()
	t.mu.reservation = nil
}

func (r *reservation) unreserveLocked() {
	r.tablet.budget.AddReserved(-r.bytes)
	r.bytes = 0
}

func (r *reservation) Write(ctx context.Context, progress func()) (minc.Output, error) {
	flush := r.flush
	flush.Progress = progress
	// Snapshots keep the cells in place even if this attempt is abandoned and a
	// later one frees the memtables.
	var snapshots []*memtable.Snapshot
	for _, m := range slices.Backward(r.frozen) {
		s := m.cells.Snapshot()
		defer s.Release()
		snapshots = append(snapshots, s)
	}
	if len(snapshots) > 0 {
		flush.Memory = func() []cell.Cursor { return cursorsOf(snapshots) }
	}
	written, err := r.tablet.store.Write(ctx, flush)
	if err != nil {
		return nil, err
	}
	return output{r, written}, nil
}

type output struct {
	reservation *reservation
	written     Written
}

func (o output) Commit(ctx context.Context) error {
	return o.written.Commit(ctx, o.reservation.install)
}
func (o output) Discard() { o.written.Discard() }

// install swaps the frozen memtables for their file, as one step to readers.
func (r *reservation) install(files Files) {
	t := r.tablet
	var flushed []*memory
	t.mu.Lock()
	if t.mu.files != nil {
		// No attempt starts while a commit is unsettled, so these are still the oldest.
		flushed, t.mu.frozen = r.frozen, slices.Delete(t.mu.frozen, 0, len(r.frozen))
		t.mu.flushedSeq = r.flush.Seq
	}
	unused := t.swapFilesLocked(files)
	t.mu.Unlock()
	t.free(flushed)
	unused.Release()

	t.mu.Lock()
	defer t.mu.Unlock()
	r.unreserveLocked()
}

// unflushed reports whether a close must flush first, and how many bytes.
func (t *Tablet) unflushed() (bytes int64, needed bool) {
	t.mu.Lock()
	for m := range t.newestFirstLocked {
		bytes += m.bytes
	}
	inMemory := t.mu.lastSeq != t.mu.flushedSeq
	t.mu.Unlock()
	// The record comes second: a spill shows there before it leaves memory (S2).
	_, owed := t.store.Owed(false)
	return bytes, inMemory || owed
}
