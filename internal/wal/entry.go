package wal

import (
	"context"
	"sync/atomic"

	"tabletd/internal/signal"
)

// Entry is an appended record, and an anchor: until it is released, its segment
// and all later ones are kept. It is safe for concurrent use.
type Entry struct {
	log      *Log
	segment  *liveSegment
	group    *group // nil if there is nothing to wait for
	end      int    // of the record in its group
	released atomic.Bool
}

// Wait returns once the record is as durable as it asked. An error means that
// the outcome is unknown; the entry must still be released.
func (e *Entry) Wait(ctx context.Context) error {
	if e.group == nil {
		return nil
	}
	if err := await(ctx, e.group.done); err != nil {
		return err
	}
	if e.end <= e.group.committed {
		return nil
	}
	return e.group.err
}

// Segment returns the oldest segment that the record can be in.
func (e *Entry) Segment() uint64 { return e.segment.number }

// Release drops the anchor. It takes no lock and does no I/O, and a second call
// does nothing.
func (e *Entry) Release() {
	if e.released.Swap(true) {
		return
	}
	e.log.anchors.Add(-1)
	// The current segment is looked at when it ends, and at each failed repair.
	if e.segment.anchors.Add(-1) == 0 && e.segment.number < e.log.current.Load() {
		signal.Nudge(e.log.wakeJanitor)
	}
}
