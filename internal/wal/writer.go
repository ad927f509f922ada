package wal

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"tabletd/internal/signal"
)

const (
	minRepairDelay = 10 * time.Millisecond
	maxRepairDelay = 500 * time.Millisecond

	// A buffer that one huge record blew up is not kept.
	maxKeptBufferBytes = 2 * pendingLimitBytes
)

// writer is the state of the goroutine that commits groups.
type writer struct {
	log *Log

	// carry holds the records that are acknowledged but not synced. After a
	// failed sync their copy in the file cannot be trusted.
	carry []byte
	// timer runs only while there is something to sync or to repair.
	timer *time.Timer

	broken       error         // Log.mu.broken, readable without the lock
	repairDelay  time.Duration // zero if a sync has succeeded since the last failure
	owesGoodNews bool          // a failure was logged, and its repair not yet
}

func newWriter(l *Log) *writer {
	w := &writer{log: l, timer: time.NewTimer(backgroundSyncDelay)}
	w.timer.Stop()
	return w
}

// run returns after Close, with the reason if the log could not be left synced.
func (w *writer) run() error {
	defer w.timer.Stop()
	l := w.log
	for {
		select {
		case <-l.wakeWriter:
		case <-w.timer.C:
			w.catchUp()
			continue
		}
		l.mu.Lock()
		g, closing := l.takePendingLocked(), l.mu.closing
		l.mu.Unlock()
		if g != nil {
			w.commit(g)
			w.finish(g)
			if g.committed < smallSyncBytes {
				runtime.Gosched() // lets the callers just woken join the next group
			}
		}
		if closing {
			w.repairDelay = 0 // there is no later chance
			w.catchUp()
			return w.broken
		}
	}
}

func (w *writer) commit(g *group) {
	err := ErrFenced
	if !w.log.fenced.Load() {
		err = w.log.medium.commit(g)
	}
	if err != nil {
		w.fail(g, err)
	}
}

// catchUp does what no caller waits for: a repair or a background sync.
func (w *writer) catchUp() {
	if errors.Is(w.broken, ErrFenced) {
		return
	}
	if w.broken != nil {
		if err := w.repair(); err != nil {
			w.refuseWrites(err)
		}
	} else if err := w.log.medium.sync(); err != nil {
		w.fail(&group{}, err)
	}
}

// addSegment makes s the current segment.
func (l *Log) addSegment(s *liveSegment) {
	l.mu.Lock()
	l.mu.segments = append(l.mu.segments, s)
	l.extendCopiesLocked(s)
	l.current.Store(s.number)
	l.mu.Unlock()
	signal.Nudge(l.wakeJanitor)
}

// finish tells a group's waiters, and keeps its buffer for another group.
func (w *writer) finish(g *group) {
	l := w.log
	l.mu.Lock()
	if buffer := reusable(g.records); cap(buffer) > cap(l.mu.freeBuffer) {
		l.mu.freeBuffer = buffer
	}
	l.mu.Unlock()
	g.records, g.logLevel = nil, nil // entries keep the group for as long as they live
	close(g.done)
	l.committed.Notify()
}

func reusable(buffer []byte) []byte {
	if cap(buffer) > maxKeptBufferBytes {
		return nil
	}
	return buffer[:0]
}

// fail gives up the current segment and what is not committed of g. It tries one
// repair before g's waiters hear, so that a passing fault costs no other write.
func (w *writer) fail(g *group, cause error) {
	w.log.medium.abandon()
	w.reject(g, w.describe(cause))
	// If the last repair did not help, do not start a segment for every write.
	if w.repairDelay > 0 || errors.Is(cause, ErrFenced) || errors.Is(cause, errGaveUp) {
		w.refuseWrites(cause)
		return
	}
	w.noteFailure(cause)
	w.repairDelay = minRepairDelay / 2
	if err := w.repair(); err != nil {
		w.refuseWrites(err)
	}
}

// reject fails the records of g that still have waiters, and carries the others.
func (w *writer) reject(g *group, err error) {
	g.err = err
	for _, s := range g.logLevel {
		if s.start >= g.committed {
			w.carry = append(w.carry, g.records[s.start:s.end]...)
		}
	}
}

// refuseWrites fails the pending group and all appends until a repair succeeds.
// Accepting even a Log-level record would acknowledge it ahead of the cut that
// keeps the failed ones from coming back.
func (w *writer) refuseWrites(cause error) {
	w.noteFailure(cause)
	w.broken = w.describe(cause)
	l := w.log
	l.mu.Lock()
	l.mu.broken = w.broken
	g := l.takePendingLocked()
	l.mu.Unlock()
	if g != nil {
		w.reject(g, w.broken)
		w.finish(g)
	}
	if errors.Is(cause, ErrFenced) {
		w.timer.Stop()
		return
	}
	w.repairDelay = min(max(2*w.repairDelay, minRepairDelay), maxRepairDelay)
	w.timer.Reset(w.repairDelay)
	signal.Nudge(l.wakeJanitor)
}

// repair cuts off what failed, and takes writes again.
func (w *writer) repair() error {
	l := w.log
	if err := l.checkFence(context.Background()); err != nil {
		return err
	}
	if err := l.medium.resume(); err != nil {
		return err
	}
	w.timer.Stop()
	w.broken = nil
	l.mu.Lock()
	l.mu.broken = nil
	l.mu.Unlock()
	if w.owesGoodNews {
		w.owesGoodNews = false
		l.opts.Logger.Info("the log goes on in a new segment", "segment", l.current.Load())
	}
	return nil
}

func (w *writer) describe(cause error) error {
	return fmt.Errorf("write-ahead log %s: %w", w.log.name, cause)
}

func (w *writer) noteFailure(cause error) {
	if w.log.noteFailure("cannot write the log", cause) {
		w.owesGoodNews = true
	}
}
