package minc

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// labour makes progress for a minute.
func labour(ctx context.Context, progress func()) error {
	for range 6000 {
		if time.Sleep(10 * time.Millisecond); ctx.Err() != nil {
			return ctx.Err()
		}
		progress()
	}
	return nil
}

func failCommit(context.Context, func()) error { return &Error{ReasonCatalog, errBroken} }

// Its memory may be freed after all, and then nobody asks for another spill.
func TestASpillOfUnknownOutcomeIsRetriedUnasked(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		settled := time.Now().Add(spillBackoff / 2)
		task := f.task(f.group, &fakeTablet{write: fail, commit: func(ctx context.Context, _ func()) error {
			if time.Now().Before(settled) {
				return failCommit(ctx, nil)
			}
			return nil
		}})
		task.Request()
		synctest.Wait()
		task.Relieve()
		synctest.Wait()
		if _, spillErr := f.group.Failure(); spillErr == nil {
			t.Fatal("the spill did not fail")
		}
		time.Sleep(2 * spillBackoff)
		if _, spillErr := f.group.Failure(); spillErr != nil {
			t.Fatalf("the table's writes are still held: %v", spillErr)
		}
	})
}

func TestALongMincMakesWayForASpillAndThenRunsAlone(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tablet := &fakeTablet{write: labour}
		task := f.task(f.group, tablet)
		flushed := make(chan error, 1)
		go func() { flushed <- task.Flush(t.Context(), false) }()
		time.Sleep(10 * time.Second)
		task.MakeWay()
		time.Sleep(time.Second)
		if tablet.spills.Load() != 1 || !f.group.CatchingUp() {
			t.Fatalf("%d spills; catching up: %v", tablet.spills.Load(), f.group.CatchingUp())
		}
		if err := <-flushed; err != nil || f.group.CatchingUp() || len(f.failures()) != 0 {
			t.Fatalf("%v, failures %v; catching up: %v", err, f.failures(), f.group.CatchingUp())
		}
	})
}

func TestATaskQueuedBehindLongMincsSpills(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for range f.pool.workers {
			f.task(f.group, &fakeTablet{write: labour}).Request()
		}
		tablet := &fakeTablet{}
		f.task(f.group, tablet).MakeWay()
		if synctest.Wait(); tablet.spills.Load() != 1 {
			t.Fatal("no spill")
		}
		time.Sleep(2 * time.Minute)
	})
}

func TestAMincIsNotPutOffForASpillThatFails(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tablet := &fakeTablet{write: labour, commit: func(context.Context, func()) error { return errBroken }}
		task := f.task(f.group, tablet)
		task.Request()
		for range 300 {
			time.Sleep(100 * time.Millisecond)
			task.MakeWay()
		}
		if got := len(tablet.attempts()); got != 2 {
			t.Errorf("%d mincs were started, want 2", got)
		}
		task.Stop()
		time.Sleep(time.Second)
	})
}

func TestAStallEndsTheCatchingUp(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tablet := &fakeTablet{write: labour}
		task := f.task(f.group, tablet)
		task.Request()
		time.Sleep(10 * time.Second)
		tablet.setWrite(stall)
		task.MakeWay()
		time.Sleep(3 * slowAfter)
		if tablet.spills.Load() != 1 || f.group.CatchingUp() {
			t.Fatalf("%d spills; catching up: %v", tablet.spills.Load(), f.group.CatchingUp())
		}
	})
}
