package standby

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
	"tabletd/volume"
)

func TestTheWaitForABacklogLastsWhileItComesAndNoLonger(t *testing.T) {
	const idle, steps = time.Second, 10
	startSession := func(f *follower, backlog uint64) {
		s := &session{follower: f}
		s.started.Store(&sessionStart{backlog: Backlog{Logged: backlog}})
		f.mu.Lock()
		defer f.mu.Unlock()
		f.mu.session = s
	}
	flushThrough := func(f *follower, seq uint64) error {
		record := &catalog.Tablet{ID: f.id, Epoch: 1, FlushedSeq: seq}
		return errors.Join(f.replica.Begin(record), f.replica.Bootstrap(record, time.Now()))
	}
	for name, c := range map[string]struct {
		// step comes twice in each idle time, and counts from 1.
		step func(f *follower, i uint64) error
		want error
	}{
		"a long file comes": {step: func(f *follower, i uint64) error {
			if f.pieces.Add(1); i < steps-1 {
				return nil
			}
			return flushThrough(f, 1)
		}},
		"each session has more than the files": {step: func(f *follower, i uint64) error {
			startSession(f, i+1)
			return flushThrough(f, i)
		}},
		"attempts bring nothing": {want: guard.ErrStalled, step: func(f *follower, _ uint64) error {
			f.progress.Add(1)
			startSession(f, 1)
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var limits config.Server
				limits.Copy.Idle = idle
				k := New(t.Context(), Options{Store: replica.NewStore(volume.Local(), t.TempDir(), "home"), Limits: func() config.Server { return limits }})
				f := k.newFollower(1)
				startSession(f, 1)
				ctx, cancel := context.WithCancelCause(t.Context())
				result := make(chan error, 1)
				go func() { result <- f.awaitBacklog(ctx, func() bool { return true }) }()
				for i := range uint64(steps) {
					if err := errors.Join(signal.Pause(ctx, idle/2, nil), c.step(f, i+1)); err != nil {
						t.Error(err)
					}
				}
				cancel(errors.New("it still waits"))
				if err := <-result; !errors.Is(err, c.want) {
					t.Errorf("it ends with %v, want %v", err, c.want)
				}
			})
		})
	}
}
