package wal

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/signal"
)

// sweeper removes released objects on a goroutine of its own, so that a slow store
// delays no release. What it leaves at Close goes with the log.
type sweeper struct {
	log  *Log
	dir  objectDir
	wake chan struct{}
	stop func()
	// stated is the oldest live slot according to an object that is in the store.
	// Readers would take the loss of a later one for damage.
	stated atomic.Uint64

	mu       sync.Mutex
	released []liveRange
}

func startSweeper(l *Log, d objectDir) *sweeper {
	s := &sweeper{log: l, dir: d, wake: make(chan struct{}, 1)}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
	}
	return s
}

func (s *sweeper) add(slots liveRange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.released = append(s.released, slots)
	signal.Nudge(s.wake)
}

func (s *sweeper) allow(stated uint64) {
	if s.stated.Swap(stated) != stated {
		signal.Nudge(s.wake)
	}
}

func (s *sweeper) run(ctx context.Context) {
	var later <-chan time.Time // nil while there is nothing to come back for
	for {
		select {
		case <-s.wake:
		case <-later:
		case <-ctx.Done():
			return
		}
		if later = nil; !s.sweep(ctx) && !s.log.fenced.Load() {
			s.log.requestCommit() // a log that was broken has yet to state the release
			later = time.After(janitorDelay)
		}
	}
}

// sweep reports whether all that was released is gone.
func (s *sweeper) sweep(ctx context.Context) bool {
	s.mu.Lock()
	todo := slices.Clone(s.released)
	s.mu.Unlock()
	done := true
	for _, r := range todo {
		if r.last >= s.stated.Load() {
			done = false
			continue
		}
		var slots []uint64
		for slot := r.oldest; slot <= r.last; slot++ {
			slots = append(slots, slot)
		}
		if err := s.dir.remove(ctx, slots); err != nil {
			if ctx.Err() == nil {
				s.log.noteFailure("cannot remove released log objects", err)
			}
			return false
		}
		s.mu.Lock()
		s.released = slices.DeleteFunc(s.released, func(other liveRange) bool { return other == r })
		s.mu.Unlock()
	}
	return done
}
