package tserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"tabletd/cell"
	"tabletd/internal/config"
	"tabletd/internal/signal"
	"tabletd/minc"
)

// pressurePoll is how often the server looks for memory to free while it is short.
const pressurePoll = 10 * time.Millisecond

// budget counts the memory of all memtables.
type budget struct {
	used, reserved atomic.Int64
	// held counts the writers that wait, and heldForSpace those of them that wait
	// for what all tables share: memory or room in the log.
	held, heldForSpace atomic.Int32
	// freed wakes held writers, and pressed the goroutine that frees memory.
	freed   signal.Broadcast
	pressed chan struct{}
}

func (b *budget) press() { signal.Nudge(b.pressed) }

// AddUsed implements tablet.Budget.
func (t *table) AddUsed(bytes int64) {
	b := &t.server.budget
	t.memoryBytes.Add(bytes)
	if b.used.Add(bytes); bytes < 0 && b.held.Load() > 0 {
		b.freed.Notify()
	}
}

// AddReserved implements tablet.Budget.
func (t *table) AddReserved(bytes int64) { t.server.budget.reserved.Add(bytes) }

// The log is trimmed from the first of these lengths on, and holds writes from
// the second, which leaves one segment for the writes in flight.
func logLimits(limits *config.Server) (trimAt, holdAt int64) {
	return limits.LogSegmentBytes + limits.MemoryBytes*3/2, 2 * (limits.LogSegmentBytes + limits.MemoryBytes)
}

// obstacle is why a write must wait.
type obstacle struct {
	cause error
	// waiters is the count that makes the server work on it, if any can.
	waiters *atomic.Int32
}

// obstacle returns what keeps a write out, if anything.
func (t *table) obstacle(d cell.Durability) obstacle {
	s, limits := t.server, t.server.limits()
	settings, err := t.settings()
	if err != nil {
		return obstacle{} // the write finds out for itself
	}
	failure, spillErr := t.mincs.Failure()
	withFailure := func(cause error) error {
		if failure == nil {
			return cause
		}
		return fmt.Errorf("%w, because %w", cause, failure)
	}
	spilled := t.spilledBytes.Load()
	switch {
	case spilled > settings.SpillQuotaBytes:
		return obstacle{cause: withFailure(fmt.Errorf("the table has spilled %d bytes, past table.spill.max of %d", spilled, settings.SpillQuotaBytes))}
	case spillErr != nil:
		return obstacle{withFailure(fmt.Errorf("the table's memory cannot be spilled (%w) or flushed", spillErr)), &t.heldForOwn}
	case t.mincs.CatchingUp():
		return obstacle{errors.New("the table's minor compaction is taking in its spills, and other tables need the log"), &t.heldForOwn}
	case (failure != nil || spilled > 0) && t.memoryBytes.Load() >= max((limits.MemoryBytes-t.otherTroubledBytes())/2, 1):
		// The other half is left to healthy tables.
		return obstacle{withFailure(errors.New("the table has its share of tserver.memory.maps.max unflushed")), &t.heldForOwn}
	case s.budget.used.Load() >= limits.MemoryBytes:
		return obstacle{withFailure(fmt.Errorf("memtables fill tserver.memory.maps.max of %d bytes", limits.MemoryBytes)), &s.budget.heldForSpace}
	}
	_, holdAt := logLimits(limits)
	if log := s.log.Stats(); d != cell.DurabilityNone && log.LiveBytes >= holdAt && log.Oldest < log.Current {
		return obstacle{withFailure(fmt.Errorf("the log holds %d bytes that are not yet flushed", log.LiveBytes)), &s.budget.heldForSpace}
	}
	return obstacle{}
}

// otherTroubledBytes is the memory of the other tables that fail or have spills.
func (t *table) otherTroubledBytes() (bytes int64) {
	for _, other := range t.server.allTables() {
		if failure, _ := other.mincs.Failure(); other != t && (failure != nil || other.spilledBytes.Load() > 0) {
			bytes += other.memoryBytes.Load()
		}
	}
	return bytes
}

// blameOthers adds to the cause of a hold a table that can free nothing. It gives
// only reasons: the errors may quote cells that the writer may not read.
func (t *table) blameOthers(cause error) error {
	for _, other := range t.server.allTables() {
		if failure, spillErr := other.mincs.Failure(); other != t && spillErr != nil {
			return fmt.Errorf("%w; table %s can neither flush (%s) nor spill (%s)", cause, other.name(), failure.Reason, minc.Classify(spillErr).Reason)
		}
	}
	return cause
}

// admit waits until there is room for a write. It is let in whole once the budget
// is not full, so that one larger than the budget can still be stored.
func (t *table) admit(ctx context.Context, d cell.Durability) error {
	b := &t.server.budget
	if t.obstacle(d).cause == nil {
		return nil
	}
	b.held.Add(1)
	defer b.held.Add(-1)
	defer t.noteHeld()()
	for {
		freed := b.freed.Next()
		o := t.obstacle(d)
		if o.cause == nil {
			return nil
		}
		if err := o.await(ctx, b, freed); errors.Is(err, ErrHeld) {
			t.count(counter{metric: writesRefused})
			if o.waiters == &b.heldForSpace {
				o.cause = t.blameOthers(o.cause)
			}
			return fmt.Errorf("%w: %w", err, o.cause)
		} else if err != nil {
			return err
		}
	}
}

// noteHeld counts a write that waits, until it calls over.
func (t *table) noteHeld() (over func()) {
	t.count(counter{metric: writesHeld})
	t.held.Add(1)
	return func() { t.held.Add(-1) }
}

func (o obstacle) await(ctx context.Context, b *budget, freed <-chan struct{}) error {
	if o.waiters != nil {
		o.waiters.Add(1)
		defer o.waiters.Add(-1)
		b.press()
	}
	return await(ctx, freed)
}

// relievePressure starts mincs and spills for as long as memory or log is short.
func (s *Server) relievePressure(ctx context.Context) {
	for await(ctx, s.budget.pressed) == nil {
		for wait := pressurePoll; ; {
			short, helped := s.relieveOnce()
			// With nothing to be done, as on a full disk, it looks less often.
			if wait = min(2*wait, time.Second); helped {
				wait = pressurePoll
			}
			if !short || signal.Pause(ctx, wait, nil) != nil {
				break
			}
			if s.budget.held.Load() > 0 {
				s.budget.freed.Notify() // what holds a writer can also end with no byte freed
			}
		}
	}
}

func (s *Server) relieveOnce() (short, helped bool) {
	limits, log := s.limits(), s.log.Stats()
	trimAt, holdAt := logLimits(limits)
	// Mincs start at half the budget, so that writes fill the other half meanwhile.
	target := limits.MemoryBytes / 2
	if s.budget.heldForSpace.Load() > 0 {
		target = max(limits.MemoryBytes-s.budget.reserved.Load(), 0) / 2
	}
	var keepFrom uint64 // the oldest segment that may stay anchored
	if log.LiveBytes >= holdAt {
		keepFrom = log.Current
	} else if log.LiveBytes > trimAt {
		kept := min(uint64(limits.MemoryBytes/limits.LogSegmentBytes), log.Current-log.Oldest)
		keepFrom = max(log.Current-kept, min(log.Oldest+1, log.Current))
	}
	if s.budget.used.Load() <= target && keepFrom <= log.Oldest && s.budget.held.Load() == 0 {
		return false, false
	}

	type holder struct {
		*hosted
		bytes int64
	}
	var holders []holder
	var unfreed int64
	for _, h := range s.allHosted() {
		status := h.Status()
		if status.MemoryBytes == 0 {
			continue
		}
		pinsLog := status.OldestSegment != 0 && status.OldestSegment < keepFrom
		if pinsLog && log.LiveBytes >= holdAt && h.table.spilledBytes.Load() > 0 {
			h.Mincs().MakeWay() // a minc that takes in spills is not bounded by the budget
		}
		if (pinsLog || h.table.heldForOwn.Load() > 0) && h.Mincs().Relieve() {
			helped = true
			continue
		}
		bytes := status.MemoryBytes
		if h.Mincs().Failure() == nil {
			bytes -= status.ReservedBytes // a failing minc's reservation promises nothing
		}
		holders, unfreed = append(holders, holder{h, bytes}), unfreed+bytes
	}
	if unfreed <= target {
		return true, true
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range holders {
		if unfreed <= target || h.bytes == 0 {
			break
		}
		if h.Mincs().Relieve() {
			helped = true
		} else {
			target -= h.bytes / 2 // the others share what is left, and flush at half of that
		}
		unfreed -= h.bytes
	}
	return true, helped
}
