package catalog

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// metaLock stands for all of Meta among the record locks. No tablet has id 0.
const metaLock TabletID = 0

// recordLocks lets one change at a time work on a record.
type recordLocks struct {
	mu   sync.Mutex
	held map[TabletID]*hold
}

// hold is the locks of one change.
type hold struct {
	ids      []TabletID
	released chan struct{}
	// stuck closes when the change proves unsettled, so that others fail with
	// its cause instead of waiting out their deadlines.
	stuck chan struct{}
	cause error
}

func newHold() *hold { return &hold{released: make(chan struct{}), stuck: make(chan struct{})} }

func (h *hold) markStuck(cause error) {
	h.cause = cause
	close(h.stuck)
}

func (h *hold) wait(ctx context.Context) error {
	select {
	case <-h.released:
		return nil
	default:
	}
	select {
	case <-h.released:
		return nil
	case <-h.stuck:
		return fmt.Errorf("an earlier catalog write is not yet settled: %w", h.cause)
	case <-ctx.Done():
		return fmt.Errorf("wait for another catalog write: %w", context.Cause(ctx))
	}
}

// acquire adds ids to h, in order. The caller releases h even after an error.
func (l *recordLocks) acquire(ctx context.Context, h *hold, ids ...TabletID) error {
	for _, id := range slices.Sorted(slices.Values(ids)) {
		for other := l.try(h, id); other != nil; other = l.try(h, id) {
			if err := other.wait(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// try takes id for h, or returns the hold that has it.
func (l *recordLocks) try(h *hold, id TabletID) *hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := l.held[id]; other != nil && other != h {
		return other
	}
	if l.held == nil {
		l.held = map[TabletID]*hold{}
	}
	l.held[id] = h
	h.ids = append(h.ids, id)
	return nil
}

func (l *recordLocks) release(h *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range h.ids {
		delete(l.held, id)
	}
	close(h.released)
}

func (l *recordLocks) await(ctx context.Context, id TabletID) error {
	l.mu.Lock()
	h := l.held[id]
	l.mu.Unlock()
	if h == nil {
		return nil
	}
	return h.wait(ctx)
}
