package minc

import (
	"container/list"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"tabletd/internal/guard"
	"tabletd/internal/signal"
	"tabletd/internal/tracing"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 10 * time.Second
	spillBackoff = time.Second
)

// Task runs one tablet's mincs.
type Task struct {
	group  *Group
	tablet Tablet
	ended  signal.Broadcast // an attempt, or the task

	// What is asked of the task. Pool.mu guards this and all below.
	wantMinc, wantSpill, stopped bool
	// prompted says that a caller waits for the next minc, and urgent that it
	// holds a gate meanwhile.
	prompted, urgent      bool
	mincAfter, spillAfter time.Time
	callers               tracing.Callers // of the next minc
	// catchingUp says that a minc made way for a spill, and none has ended since.
	catchingUp bool

	// Where it is: at most one of these is set.
	queued  *list.Element
	running *attempt
	backoff *time.Timer
	// class is that of the queue it is in, and queuedAt when it began to wait.
	class    class
	queuedAt time.Time

	// The numbers of the latest mincs to start, work and fail.
	started, succeeded, failed uint64
	failure                    *Failure
}

// Request asks for a minc and does not wait. If mincs are failing, the next
// retry serves.
func (t *Task) Request() {
	t.change(func() { t.wantMinc = true })
}

// Relieve asks for the tablet's memory and log to be freed by any means: by a
// minc if one can work, and otherwise by a spill. It reports false if neither
// can for now. The caller asks again for as long as the need lasts.
func (t *Task) Relieve() (possible bool) {
	t.change(func() {
		blocked := t.failure != nil || t.group.blockedLocked()
		// An attempt under way may not have frozen anything yet. Asking for another
		// would make a second, small file.
		t.wantMinc = t.wantMinc || t.running == nil
		suspect := t.failure != nil || t.group.stalling > 0
		if t.running == nil && blocked || suspect && t.running != nil && !t.running.spill() {
			t.wantSpill = true
		}
		possible = !blocked || t.group.spillErrors[t] == nil
	})
	return possible
}

// MakeWay asks for a spill now, because the tablet's minc may take far longer
// than those who need its log can wait. A minc that has been working for a while
// is cancelled, and starts over after the spill: see [Group.CatchingUp].
func (t *Task) MakeWay() {
	t.change(func() {
		switch {
		case t.group.spillErrors[t] != nil: // then the minc is the only way
		case t.running == nil:
			t.wantMinc, t.wantSpill = true, true
		case !t.running.spill() && t.running.class != classUrgent:
			t.running.inTheWay = true
		}
	})
}

// Flush waits for one attempt that starts after the call, cutting short any
// back-off; an urgent one goes ahead of the queue. If the attempt fails, the
// error is a [*Failure], and retries go on.
func (t *Task) Flush(ctx context.Context, urgent bool) error {
	var first uint64
	t.change(func() {
		t.wantMinc, t.prompted = true, true
		t.urgent = t.urgent || urgent
		t.callers.Add(ctx)
		first = t.started + 1
	})
	return t.await(ctx, func() (bool, error) {
		if t.succeeded < first && t.failed >= first {
			return true, t.failure
		}
		return t.succeeded >= first, nil
	})
}

// AwaitRepair waits until mincs are not failing. It prompts no attempt.
func (t *Task) AwaitRepair(ctx context.Context) error {
	return t.await(ctx, func() (bool, error) { return t.failure == nil, nil })
}

// Failure returns why mincs are failing, or nil.
func (t *Task) Failure() *Failure {
	t.group.pool.mu.Lock()
	defer t.group.pool.mu.Unlock()
	return t.failure
}

// Stop cancels the running attempt and all later ones. It does not wait.
func (t *Task) Stop() {
	t.change(func() {
		t.stopped = true
		t.setCatchingUpLocked(false)
		t.setFailureLocked(nil)
		delete(t.group.spillErrors, t)
		if t.running != nil {
			t.running.cancel(errCancelled)
		}
	})
	t.ended.Notify()
}

// await evaluates done under Pool.mu.
func (t *Task) await(ctx context.Context, done func() (bool, error)) error {
	pool := t.group.pool
	for {
		ended := t.ended.Next()
		pool.mu.Lock()
		finished, err := true, ErrStopped
		if !t.stopped {
			finished, err = done()
		}
		pool.mu.Unlock()
		if finished {
			return err
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// change edits the task, and moves it to where it then belongs.
func (t *Task) change(edit func()) {
	pool := t.group.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	edit()
	t.placeLocked()
	pool.dispatchLocked()
}

func (t *Task) placeLocked() {
	if t.backoff != nil {
		t.backoff.Stop()
		t.backoff = nil
	}
	now := time.Now()
	class, wait := t.nextLocked(now)
	if t.queued == nil {
		t.queuedAt = now
	}
	if t.queued != nil && class != t.class {
		t.group.dequeueLocked(t)
	}
	switch {
	case class != classNone && t.queued == nil:
		t.group.enqueueLocked(t, class)
	case wait > 0:
		t.backoff = time.AfterFunc(wait, func() { t.change(func() {}) })
	}
}

// nextLocked says which queue the task belongs in, or how long until it belongs in one.
func (t *Task) nextLocked(now time.Time) (next class, wait time.Duration) {
	mincDue := t.wantMinc && (t.prompted || !now.Before(t.mincAfter))
	switch {
	case t.stopped || t.running != nil:
		return classNone, 0
	case mincDue && t.urgent:
		return classUrgent, 0
	case t.wantSpill && !now.Before(t.spillAfter):
		return classSpill, 0
	case mincDue && t.failure == nil:
		return classFresh, 0
	case mincDue:
		return classRetry, 0
	case t.wantSpill && t.spillAfter.Before(t.mincAfter):
		return classNone, t.spillAfter.Sub(now)
	case t.wantMinc:
		return classNone, t.mincAfter.Sub(now)
	}
	return classNone, 0
}

func (t *Task) startLocked() *attempt {
	ctx, cancel := context.WithCancelCause(t.group.base)
	a := &attempt{task: t, class: t.class, cancel: cancel}
	t.running = a
	if a.spill() {
		t.wantSpill = false
	} else {
		t.started++
		a.number = t.started
		t.wantMinc, t.prompted, t.urgent = false, false, false
		a.callers, t.callers = t.callers, nil
	}
	pool := t.group.pool
	pool.attempts.Add(1)
	began := time.Now()
	outcome := Outcome{Spill: a.spill(), Waited: began.Sub(t.queuedAt)}
	var span tracing.Span
	var needless bool
	guard.Go(func() (err error) {
		ctx, span = a.callers.Start(ctx, a.name())
		needless, err = a.run(ctx)
		return err
	}, func(err error) {
		defer pool.attempts.Done()
		cancelled := err != nil && (errors.Is(err, errCancelled) || ctx.Err() != nil)
		cancel(errCancelled) // tells abandoned code to end
		if cancelled {
			err = nil
		} else if err != nil {
			outcome.Cause = Classify(err)
			span.Fail(string(outcome.Cause.Reason))
		}
		if outcome.Took = time.Since(began); !cancelled && !needless {
			t.group.observe(ctx, outcome)
		}
		span.End(err)
		t.change(func() { t.endLocked(a, outcome.Cause, cancelled) })
		t.ended.Notify()
	})
	return a
}

func (t *Task) endLocked(a *attempt, cause *Error, cancelled bool) {
	t.running = nil
	t.group.pool.endedLocked(a)
	now := time.Now()
	if !a.spill() && !cancelled {
		t.setCatchingUpLocked(false)
	}
	switch {
	case t.stopped:
	case cancelled:
		t.wantMinc = true
		t.urgent = t.urgent || a.class == classUrgent
		if len(t.callers) == 0 {
			t.callers = a.callers
		}
	case a.spill() && cause != nil:
		t.group.spillErrors[t], t.spillAfter = cause, now.Add(spillBackoff)
		// Its commit may yet take effect, and then nobody would ask for the spill that clears this.
		t.wantSpill = t.wantSpill || cause.Reason == ReasonCatalog
	case a.spill():
		delete(t.group.spillErrors, t)
	case cause == nil:
		t.succeeded, t.wantSpill, t.mincAfter = a.number, false, time.Time{}
		t.setFailureLocked(nil)
		delete(t.group.spillErrors, t)
	default:
		failure := &Failure{Reason: cause.Reason, Err: cause.Err, Since: now, Attempts: 1, NextRetry: now}
		if t.failure != nil {
			failure.Since, failure.Attempts = t.failure.Since, t.failure.Attempts+1
		}
		if !t.prompted && !a.outdated {
			failure.NextRetry = now.Add(backoff(failure.Attempts))
		}
		t.failed, t.wantMinc, t.mincAfter = a.number, true, failure.NextRetry
		t.setFailureLocked(failure)
	}
}

func (t *Task) setFailureLocked(f *Failure) {
	if t.failure.stalled() {
		t.group.stalling--
	}
	if f.stalled() {
		t.group.stalling++
	}
	if t.failure = f; f == nil {
		delete(t.group.failing, t)
	} else {
		t.group.failing[t] = struct{}{}
	}
	t.group.troubled.Store(len(t.group.failing) > 0)
}

func (t *Task) setCatchingUpLocked(on bool) {
	if on && !t.catchingUp {
		t.group.catchingUp.Add(1)
	} else if !on && t.catchingUp {
		t.group.catchingUp.Add(-1)
	}
	t.catchingUp = on
}

func (f *Failure) stalled() bool { return f != nil && f.Reason == ReasonStalled }

// backoff doubles with each failure, less some jitter that spreads out the
// retries of a table's tablets.
func backoff(failures int) time.Duration {
	d := min(firstBackoff<<min(failures-1, 16), maxBackoff)
	return d - rand.N(d/4)
}
