package standby

import (
	"context"
	"time"

	"tabletd/internal/guard"
	"tabletd/internal/signal"
)

// sessionStart is when a source answered Start, and how.
type sessionStart struct {
	at      time.Time
	backlog Backlog
}

// caughtUp reports whether the replica has the backlog. The session may be nil.
func (s *session) caughtUp() bool {
	if s == nil {
		return false
	}
	started, v := s.started.Load(), s.follower.replica.View()
	return started != nil && v.Record != nil && v.Record.FlushedSeq >= started.backlog.Flushed && v.Through >= started.backlog.Logged
}

// noteAppend wakes the follower if the replica has just got the last of its backlog's log.
func (s *session) noteAppend(before, through uint64) {
	if started := s.started.Load(); started != nil && before < started.backlog.Logged && started.backlog.Logged <= through {
		signal.Nudge(s.follower.woken)
	}
}

// awaitBacklog outlasts a session. It fails with the follower, or when the replica gets no further.
func (f *follower) awaitBacklog(ctx context.Context) error {
	var progress guard.Progress
	idle, through := progress.Watch(), f.replica.View().Through
	for !f.currentSession().caughtUp() {
		if now := f.replica.View().Through; now > through {
			through = now
			progress.Tick()
		}
		record, _ := f.look()
		switch err, limit := f.lastError(), f.keeper.Limits().Copy.Idle; {
		case record == nil:
			return errUnwanted
		case err != nil && !passing(err):
			return err
		case idle() > limit:
			return guard.Stalled(limit)
		}
		if err := signal.Pause(ctx, roundTime/4, nil); err != nil {
			return err
		}
	}
	return nil
}
