package standby

import (
	"cmp"
	"context"
	"time"

	"tabletd/internal/guard"
	"tabletd/internal/signal"
)

// sessionStart is how a source answered Start.
type sessionStart struct {
	at time.Time
	// backlog is the sequence number through which the tablet had writes then. The files
	// lack the unflushed ones, however old, so a replica that is short of it replaces no other.
	backlog uint64
}

// caughtUp reports whether the replica has the backlog. The session may be nil.
func (s *session) caughtUp() bool {
	if s == nil {
		return false
	}
	started := s.started.Load()
	return started != nil && s.follower.replica.View().Through >= started.backlog
}

// noteAppend wakes the follower if the replica has just got the last of its backlog.
func (s *session) noteAppend(before, through uint64) {
	if started := s.started.Load(); started != nil && before < started.backlog && started.backlog <= through {
		signal.Nudge(s.follower.woken)
	}
}

// awaitBacklog fails if the session ends first, or the log stops coming.
func (f *follower) awaitBacklog(ctx context.Context) error {
	var progress guard.Progress
	idle, seen := progress.Watch(), f.replica.View().Through
	for s := f.currentSession(); !s.caughtUp(); s = f.currentSession() {
		if through := f.replica.View().Through; through != seen {
			seen = through
			progress.Tick()
		}
		if limit := f.keeper.Limits().Copy.Idle; s == nil {
			return cmp.Or(f.lastError(), ErrNoSession)
		} else if idle() > limit {
			return guard.Stalled(limit)
		} else if err := signal.Pause(ctx, roundTime/4, nil); err != nil {
			return err
		}
	}
	return nil
}
