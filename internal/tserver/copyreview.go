package tserver

import (
	"context"
	"maps"
	"time"

	"tabletd/internal/signal"
)

// copyReviewRest spaces out the looks at all sessions.
const copyReviewRest = 100 * time.Millisecond

// reviewCopies ends the sessions and moves that are of no more use.
func (s *Server) reviewCopies(ctx context.Context) {
	c := &s.copies
	s.adoptAbandonedMoves()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, cs := range c.sessions {
			c.endLocked(cs)
		}
	}()
	for {
		changed := s.catalog.Changed()
		if s.reviewSessions() == 0 {
			changed = nil
		}
		s.endAbandonedMoves(ctx)
		_ = signal.Pause(ctx, copyReviewRest, nil)
		select {
		case <-changed:
		case <-time.After(houseKeepingEvery):
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) reviewSessions() (left int) {
	c, limits := &s.copies, s.limits().Copy
	head, broken := s.log.Head(), s.log.Broken() != nil
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.currentAt, func(key copyKey, _ time.Time) bool { return s.toCopy(key) == nil })
	for key, cs := range c.sessions {
		switch record := s.toCopy(key); {
		case record == nil || record.Epoch != cs.epoch:
			c.endLocked(cs)
		case time.Since(cs.heardAt) > limits.Idle:
			c.expired.Add(1)
			s.logger.Warn("a copy's target has gone quiet, and its session ends", "tablet", key.tablet, "target", s.addressOf(key.target))
			c.endLocked(cs)
		case broken && cs.anchor != nil && cs.anchor.HeldBytes() > 0:
			c.loseLocked(cs) // on a full disk, the log mends only with that space
		case cs.anchor == nil || cs.catchUpLocked(head):
		case cs.anchor.HeldBytes() > limits.LogBytes:
			c.overrun.Add(1)
			s.logger.Warn("a copy is further behind than tserver.copy.log.max, and must catch up from files", "tablet", key.tablet, "target", s.addressOf(key.target))
			c.loseLocked(cs)
		}
	}
	return len(c.sessions)
}
