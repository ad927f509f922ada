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

// awaitBacklog waits for that of the first session that it finds started, since under
// steady writes each later one has more. It fails with the follower, or when neither
// writes nor pieces come.
func (f *follower) awaitBacklog(ctx context.Context, wanted func() bool) error {
	var progress guard.Progress
	var goal *session
	var seen [2]uint64
	for idle := progress.Watch(); ; {
		if s := f.currentSession(); goal == nil && s != nil && s.started.Load() != nil {
			goal = s
		}
		if goal.caughtUp() {
			return nil
		}
		if now := [2]uint64{f.replica.View().Through, f.pieces.Load()}; now != seen {
			seen = now
			progress.Tick()
		}
		switch err, limit := f.lastError(), f.keeper.Limits().Copy.Idle; {
		case !wanted():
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
}
