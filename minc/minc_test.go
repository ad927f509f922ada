package minc

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/iterator"
)

const stallTimeout = 2 * time.Minute

var errBroken = errors.New("broken")

type fakeLimits struct{ held atomic.Bool }

func (*fakeLimits) StallTimeout() time.Duration         { return stallTimeout }
func (l *fakeLimits) WritesHeld() (time.Duration, bool) { return 5 * time.Second, l.held.Load() }

// fakeTablet counts what attempts do to it. write and commit say how they go.
type fakeTablet struct {
	mu            sync.Mutex
	write, commit func(ctx context.Context, progress func()) error
	starts        []time.Time

	reserved, releases, commits, discards, spills atomic.Int32
}

func (f *fakeTablet) setWrite(write func(context.Context, func()) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.write = write
}

func (f *fakeTablet) attempts() []time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return append([]time.Time(nil), f.starts...)
}

type fakeReservation struct {
	*fakeTablet
	spill bool
}

func (f *fakeTablet) Reserve(_ context.Context, spill bool) (Reservation, error) {
	if f.reserved.Add(1) > 1 {
		panic("two reservations at once")
	}
	return fakeReservation{f, spill}, nil
}

func (r fakeReservation) Release() { r.reserved.Add(-1); r.releases.Add(1) }
func (r fakeReservation) Discard() { r.discards.Add(1) }

func (r fakeReservation) Write(ctx context.Context, progress func()) (Output, error) {
	if r.spill {
		r.spills.Add(1)
		return r, nil
	}
	r.mu.Lock()
	r.starts = append(r.starts, time.Now())
	write := r.write
	r.mu.Unlock()
	if write != nil {
		if err := write(ctx, progress); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r fakeReservation) Commit(ctx context.Context) error {
	if r.commit != nil {
		return r.commit(ctx, nil)
	}
	r.commits.Add(1)
	return nil
}

func fail(context.Context, func()) error { return errBroken }

func stall(ctx context.Context, _ func()) error {
	<-ctx.Done()
	return ctx.Err()
}

type fixture struct {
	t      *testing.T
	limits fakeLimits
	pool   *Pool
	group  *Group

	mu      sync.Mutex
	reasons []Reason
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		f.pool = NewPool(4, &f.limits)
		f.group = f.pool.NewGroup(t.Context(), func(_ context.Context, o Outcome) {
			f.mu.Lock()
			defer f.mu.Unlock()
			if o.Cause != nil {
				f.reasons = append(f.reasons, o.Cause.Reason)
			}
		})
		test(t, f)
	})
}

func (f *fixture) task(g *Group, tablet *fakeTablet) *Task {
	task := g.NewTask(tablet)
	f.t.Cleanup(task.Stop)
	return task
}

func (f *fixture) failures() []Reason {
	f.mu.Lock()
	defer f.mu.Unlock()
	return append([]Reason(nil), f.reasons...)
}

func TestEveryEndingReleasesOnceAndCountsOnce(t *testing.T) {
	panics := func(context.Context, func()) error { panic("boom") }
	exits := func(context.Context, func()) error { runtime.Goexit(); return nil }
	returns := func(err error) func(context.Context, func()) error {
		return func(context.Context, func()) error { return err }
	}
	for name, c := range map[string]struct {
		tablet *fakeTablet
		reason Reason
	}{
		"I/O error":          {&fakeTablet{write: fail}, ReasonIO},
		"iterator error":     {&fakeTablet{write: returns(&iterator.Error{Err: errBroken})}, ReasonIterator},
		"iterator panic":     {&fakeTablet{write: returns(&iterator.Error{Panicked: true, Err: errBroken})}, ReasonPanic},
		"context":            {&fakeTablet{write: returns(&iterator.Error{Context: true, Err: errBroken})}, ReasonContext},
		"panic":              {&fakeTablet{write: panics}, ReasonPanic},
		"Goexit":             {&fakeTablet{write: exits}, ReasonPanic},
		"stall":              {&fakeTablet{write: stall}, ReasonStalled},
		"commit error":       {&fakeTablet{commit: returns(&Error{ReasonCatalog, errBroken})}, ReasonCatalog},
		"panic in a commit":  {&fakeTablet{commit: panics}, ReasonPanic},
		"Goexit in a commit": {&fakeTablet{commit: exits}, ReasonPanic},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				err := f.task(f.group, c.tablet).Flush(t.Context(), false)
				if failure, ok := errors.AsType[*Failure](err); !ok || failure.Reason != c.reason || failure.Attempts != 1 {
					t.Fatalf("got %v, want one failure of reason %s", err, c.reason)
				}
				if got := f.failures(); len(got) != 1 || got[0] != c.reason {
					t.Errorf("counted %v by the time the caller heard", got)
				}
				if c.tablet.reserved.Load() != 0 || c.tablet.releases.Load() != 1 {
					t.Errorf("released %d times", c.tablet.releases.Load())
				}
			})
		})
	}
}

func TestRetriesBackOffAndAChangeCutsThemShort(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tablet := &fakeTablet{write: fail}
		task := f.task(f.group, tablet)
		began := time.Now()
		task.Request()
		time.Sleep(5 * time.Minute)
		synctest.Wait()

		starts := tablet.attempts()
		for i := 1; i < len(starts); i++ {
			if gap := starts[i].Sub(starts[i-1]); gap > 10*time.Second || i > 10 && gap < 7*time.Second {
				t.Fatalf("retry %d came after %v", i, gap)
			}
		}
		failure := task.Failure()
		if len(starts) < 30 || failure.Attempts != len(starts) || len(f.failures()) != len(starts) || !failure.Since.Equal(began) {
			t.Fatalf("%d attempts, %d counted, and the tablet says %+v", len(starts), len(f.failures()), failure)
		}

		tablet.setWrite(nil)
		f.group.Reconfigured()
		synctest.Wait()
		if task.Failure() != nil || tablet.commits.Load() != 1 {
			t.Fatal("a change of configuration started no attempt")
		}
		task.Request()
		if synctest.Wait(); tablet.commits.Load() != 2 {
			t.Fatal("the back-off outlived the repair")
		}
	})
}

func TestAnAbandonedAttemptCannotCommit(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		wake := make(chan struct{})
		tablet := &fakeTablet{write: func(context.Context, func()) error { <-wake; return nil }}
		task := f.task(f.group, tablet)
		if err := task.Flush(t.Context(), false); err == nil {
			t.Fatal("a hung attempt succeeded")
		}
		task.Stop()
		close(wake)
		synctest.Wait()
		if tablet.commits.Load() != 0 || tablet.discards.Load() != 1 {
			t.Fatalf("%d commits and %d discards", tablet.commits.Load(), tablet.discards.Load())
		}
	})
}

func TestProgressKeepsALongAttemptAlive(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tablet := &fakeTablet{write: func(_ context.Context, progress func()) error {
			for range 10 {
				time.Sleep(stallTimeout / 2)
				progress()
			}
			return nil
		}}
		if err := f.task(f.group, tablet).Flush(t.Context(), false); err != nil {
			t.Fatal(err)
		}
	})
}

func TestAttemptsThatNeverReturnAreBounded(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		end := make(chan struct{})
		defer close(end)
		tablet := &fakeTablet{write: func(context.Context, func()) error { <-end; return errBroken }}
		task := f.task(f.group, tablet)
		task.Request()
		time.Sleep(100 * stallTimeout)
		if got := len(tablet.attempts()); got != maxAbandoned {
			t.Fatalf("%d goroutines hang, want %d", got, maxAbandoned)
		}
		tablet.setWrite(nil)
		f.group.Reconfigured()
		if synctest.Wait(); task.Failure() != nil {
			t.Fatalf("the repair did not heal it: %v", task.Failure())
		}
	})
}

func TestARepairCancelsAStalledAttemptWithoutCountingIt(t *testing.T) {
	for _, stalledFor := range []time.Duration{time.Millisecond, 10 * time.Second} {
		run(t, func(t *testing.T, f *fixture) {
			tablet := &fakeTablet{write: func(ctx context.Context, progress func()) error {
				progress()
				return stall(ctx, progress)
			}}
			task := f.task(f.group, tablet)
			task.Request()
			time.Sleep(stalledFor)
			tablet.setWrite(nil)
			f.group.Reconfigured()
			time.Sleep(400 * time.Millisecond)
			if tablet.commits.Load() != 1 || len(f.failures()) != 0 {
				t.Fatalf("stalled for %v: %d commits, failures %v", stalledFor, tablet.commits.Load(), f.failures())
			}
		})
	}
}

func TestStalledTablesLeaveWorkersForOthers(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for range 10 {
			group := f.pool.NewGroup(t.Context(), func(context.Context, Outcome) {})
			for range 20 {
				f.task(group, &fakeTablet{write: stall}).Request()
			}
		}
		for range 50 {
			began := time.Now()
			if err := f.task(f.group, &fakeTablet{}).Flush(t.Context(), false); err != nil || time.Since(began) > 3*slowAfter {
				t.Fatalf("a healthy flush took %v: %v", time.Since(began), err)
			}
			time.Sleep(7 * time.Second)
		}
	})
}

func TestHeldWritesTurnAStallIntoASpill(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tablet := &fakeTablet{write: stall}
		task := f.task(f.group, tablet)
		f.limits.held.Store(true)
		began := time.Now()
		for ; tablet.spills.Load() == 0; time.Sleep(10 * time.Millisecond) {
			task.Relieve()
			if time.Since(began) > 7*time.Second {
				t.Fatal("no spill")
			}
		}
		if failure := task.Failure(); failure == nil || failure.Reason != ReasonStalled {
			t.Fatalf("a spill is no flush, yet the failure is %v", failure)
		}
	})
}

func TestAnUrgentFlushPassesTheQueue(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		busy := func(_ context.Context, progress func()) error {
			for range 10 {
				time.Sleep(100 * time.Millisecond)
				progress()
			}
			return nil
		}
		var last *Task
		for range 40 {
			last = f.task(f.group, &fakeTablet{write: busy})
			last.Request()
		}
		began := time.Now()
		if err := last.Flush(t.Context(), true); err != nil || time.Since(began) != time.Second {
			t.Fatalf("took %v: %v", time.Since(began), err)
		}
		time.Sleep(time.Minute)
	})
}

func TestStopAnswersWaitersAndCountsNothing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tablet := &fakeTablet{write: stall}
		task := f.task(f.group, tablet)
		time.AfterFunc(time.Second, task.Stop)
		if err := task.Flush(t.Context(), false); !errors.Is(err, ErrStopped) {
			t.Fatal(err)
		}
		if err := f.pool.Wait(t.Context()); err != nil || len(f.failures()) != 0 || tablet.reserved.Load() != 0 {
			t.Fatalf("%v, failures %v, %d reservations", err, f.failures(), tablet.reserved.Load())
		}
	})
}
