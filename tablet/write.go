package tablet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"tabletd/cell"
	"tabletd/internal/logrecord"
	"tabletd/memtable"
)

// ErrGated says that a close is holding back writes: call [Tablet.AwaitGate],
// then look again for the tablet that has the rows.
var ErrGated = errors.New("the tablet is closing")

// Log is the write-ahead log.
type Log interface {
	// Append adds header and body as one record. After an error it is not there.
	Append(ctx context.Context, d cell.Durability, header, body []byte) (Entry, error)
}

// Entry is a record in the log. Until it is released, the log keeps it and
// everything after it.
type Entry interface {
	// Wait waits until it is as durable as was asked.
	Wait(ctx context.Context) error
	Segment() uint64
	// Release does not block.
	Release()
}

// WriteOptions describes a batch.
type WriteOptions struct {
	// Durability is not DurabilityDefault.
	Durability cell.Durability
	// HasDelete says that it holds a delete for the tablet to stamp.
	HasDelete bool
	// AfterDeletes asks for a timestamp later than that of any such delete, which
	// would otherwise hide a put of the same millisecond.
	AfterDeletes bool
}

// Write is a batch in flight.
type Write struct {
	tablet *Tablet
	batch  *memtable.Batch // nil if the log refused it
	bytes  int64           // what the budget has been told of
	seq    uint64
	entry  Entry // nil if it is not logged
	err    error
	// ready says that the log has answered. Tablet.mu guards it.
	ready bool
	// settled says that it is applied or has failed. It is set under Tablet.mu.
	settled atomic.Bool
	// done closes at that moment. Few writes are waited for, so the first to wait
	// makes it, under Tablet.mu.
	done   chan struct{}
	header [logrecord.HeaderLen]byte
}

// doneLocked returns a channel that closes once w has settled, or nil if it has.
func (w *Write) doneLocked() <-chan struct{} {
	if w.done == nil && !w.settled.Load() {
		w.done = make(chan struct{})
	}
	return w.done
}

// awaitSettled has no deadline: only earlier writes can delay it, and each has its own.
func (w *Write) awaitSettled() {
	if w.settled.Load() {
		return
	}
	w.tablet.mu.Lock()
	done := w.doneLocked()
	w.tablet.mu.Unlock()
	if done != nil {
		<-done
	}
}

// Begin stamps a batch and hands it to the log, without waiting for the gate or
// for a sync. Unless it fails, the caller must pass the write to [Finish], and
// leave the batch alone until then. After an error nothing was written.
func (t *Tablet) Begin(ctx context.Context, batch *memtable.Batch, o WriteOptions) (*Write, error) {
	w := &Write{tablet: t, batch: batch, bytes: batch.Cost()}
	t.logMu.Lock()
	defer t.logMu.Unlock()
	header, err := t.admit(w, o)
	if err != nil {
		return nil, err
	}
	t.budget.AddUsed(w.bytes)
	if t.logicalTime {
		batch.Stamp(header.Clock-int64(batch.Mutations())+1, 1)
	} else {
		batch.Stamp(header.Clock, 0)
	}
	if o.Durability == cell.DurabilityNone {
		return w, nil
	}
	entry, err := t.log.Append(ctx, o.Durability, header.Append(w.header[:0]), batch.Bytes())
	if err != nil {
		// It must not wait for earlier writes: their callers may be waiting, in another
		// tablet's Begin, for one that this caller has yet to finish.
		w.batch, w.err = nil, err
		w.markReady()
		return nil, fmt.Errorf("append to the log: %w", err)
	}
	w.entry = entry
	return w, nil
}

// admit takes a write through the gate, and gives it its place and its time.
func (t *Tablet) admit(w *Write, o WriteOptions) (logrecord.Header, error) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.mu.gate != nil:
		return logrecord.Header{}, ErrGated
	case t.mu.state != Open:
		return logrecord.Header{}, ErrClosed
	case t.logicalTime:
		t.mu.clock += int64(w.batch.Mutations())
	default:
		t.mu.clock = max(t.mu.clock, now.UnixMilli())
		if o.AfterDeletes {
			t.mu.clock = max(t.mu.clock, t.mu.lastDelete+1)
		}
	}
	if o.HasDelete {
		t.mu.lastDelete = t.mu.clock
	}
	t.mu.lastSeq++
	w.seq, t.mu.lastWrite = t.mu.lastSeq, now
	t.mu.inFlight = append(t.mu.inFlight, w)
	return logrecord.Header{Tablet: t.id, Epoch: t.mu.epoch, Seq: w.seq, Clock: t.mu.clock}, nil
}

// Finish waits for the log, and makes writes visible. Those of several tablets
// share one sync. A write with an error is not visible, but may be recovered
// from the log, once, after a crash.
func Finish(ctx context.Context, writes ...*Write) error {
	for _, w := range writes {
		w.batch.Sort() // while the log syncs
	}
	for _, w := range writes {
		if w.entry != nil {
			w.err = w.entry.Wait(ctx)
		}
		w.markReady()
	}
	var first error
	for _, w := range writes {
		if w.awaitSettled(); first == nil {
			first = w.err
		}
	}
	return first
}

// markReady applies w, and the ready writes behind it, unless an earlier write
// is still waiting for the log. That one's goroutine will then apply them.
func (w *Write) markReady() {
	t := w.tablet
	t.mu.Lock()
	w.ready = true
	first := t.mu.inFlight[0] == w
	t.mu.Unlock()
	if !first {
		return
	}
	t.applyMu.Lock()
	defer t.applyMu.Unlock()
	for t.applyNext() {
	}
}

// applyNext applies the oldest write if it is ready, and reports whether to go on.
func (t *Tablet) applyNext() (more bool) {
	t.mu.Lock()
	if len(t.mu.inFlight) == 0 || !t.mu.inFlight[0].ready {
		t.mu.Unlock()
		return false
	}
	w := t.mu.inFlight[0]
	if w.err == nil && t.mu.files == nil {
		w.err = ErrClosed
	}
	var into *memory
	if w.err == nil {
		into = t.activeLocked()
	}
	t.mu.Unlock()

	if into != nil {
		into.cells.Apply(w.batch)
	} else {
		t.budget.AddUsed(-w.bytes)
	}

	t.mu.Lock()
	if into != nil {
		into.bytes += w.bytes
		if into.anchor == nil {
			into.anchor, w.entry = w.entry, nil
		}
	} else if w.entry != nil && t.unapplied != nil {
		t.unapplied(w.seq)
	}
	t.mu.inFlight, t.mu.settledSeq = slices.Delete(t.mu.inFlight, 0, 1), w.seq
	if w.entry != nil {
		w.entry.Release()
	}
	if w.settled.Store(true); w.done != nil {
		close(w.done)
	}
	more = len(t.mu.inFlight) > 0
	t.mu.Unlock()
	return more
}

func (t *Tablet) activeLocked() *memory {
	if t.mu.active == nil {
		t.mu.active = &memory{cells: memtable.New(), created: time.Now()}
	}
	return t.mu.active
}

// AwaitGate waits until the close that holds back writes, if any, has ended one
// way or the other.
func (t *Tablet) AwaitGate(ctx context.Context) error {
	t.mu.Lock()
	gate := t.mu.gate
	t.mu.Unlock()
	return await(ctx, gate)
}

func await(ctx context.Context, done <-chan struct{}) error {
	if done == nil {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
