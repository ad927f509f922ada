package majc

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"tabletd/internal/guard"
	"tabletd/internal/tracing"
	"tabletd/minc"
)

const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = time.Minute
	// slowAfter is how long a majc may go without progress and keep its worker.
	slowAfter = 2 * time.Second
	// maxLingering bounds a table's majcs that make no progress, whether or not
	// they have been abandoned yet. A change of configuration allows as many again,
	// since it may be the repair, up to maxLingeringEver.
	maxLingering     = 8
	maxLingeringEver = 64
)

var errCancelled = errors.New("the majc was cancelled")

// Work runs at most one majc of a tablet, and reports whether there may be more
// to do. Once ctx has ended it must not commit.
type Work func(ctx context.Context, progress func()) (again bool, err error)

// Pool shares a server's majc workers between its tables.
type Pool struct {
	workers      int
	stallTimeout func() time.Duration
	supervisors  sync.WaitGroup

	mu sync.Mutex
	// waiting holds the groups with queued tasks, least recently served first.
	waiting []*Group
	// busy counts workers in use, and running the majcs, slow ones too.
	busy, running int
}

// NewPool returns a pool with that many workers. It starts no goroutine.
func NewPool(workers int, stallTimeout func() time.Duration) *Pool {
	return &Pool{workers: workers, stallTimeout: stallTimeout}
}

// Wait waits for the majcs of stopped tasks to end or be abandoned.
func (p *Pool) Wait() { p.supervisors.Wait() }

// Load returns how many majcs wait for a worker, and how many run.
func (p *Pool) Load() (queued, running int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.waiting {
		queued += g.queue.Len()
	}
	return queued, p.running
}

// Group is the tasks of one table.
type Group struct {
	pool    *Pool
	base    context.Context
	observe func(context.Context, minc.Outcome)
	// Pool.mu guards these. forgiven is how many of the lingering majcs date from
	// an earlier configuration.
	busy, lingering, forgiven int
	queue                     list.List
}

func (g *Group) mayStartLocked() bool {
	return g.lingering-g.forgiven < maxLingering && g.lingering < maxLingeringEver
}

// NewGroup returns a group whose majcs have the values of ctx. It reports each one
// to observe, unless it was cancelled or found nothing to do.
func (p *Pool) NewGroup(ctx context.Context, observe func(context.Context, minc.Outcome)) *Group {
	return &Group{pool: p, base: context.WithoutCancel(ctx), observe: observe}
}

// Task runs one tablet's majcs.
type Task struct {
	group *Group
	work  Work

	// Pool.mu guards the rest.
	wanted, stopped bool
	queued          *list.Element
	queuedAt        time.Time
	// outdated says that the configuration has changed since the running majc began.
	outdated bool
	cancel   context.CancelCauseFunc // set while it runs
	backoff  *time.Timer
	failure  *minc.Failure
}

// NewTask returns an idle task.
func (g *Group) NewTask(work Work) *Task { return &Task{group: g, work: work} }

// Request asks for the work to be run. After a failure, the next retry serves.
func (t *Task) Request() { t.change(func() { t.wanted = true }) }

// Reconfigured cuts short any back-off. A majc that makes no progress starts
// over, since the new configuration may be its repair.
func (t *Task) Reconfigured() {
	t.change(func() {
		t.endBackoffLocked()
		t.outdated, t.group.forgiven = t.cancel != nil, t.group.lingering
	})
}

// Cancel ends the running majc, if any, and starts over.
func (t *Task) Cancel() {
	t.change(func() {
		t.wanted, t.failure = true, nil
		t.endBackoffLocked()
		if t.cancel != nil {
			t.cancel(errCancelled)
		}
	})
}

// Stop cancels the running majc and all later ones. It does not wait.
func (t *Task) Stop() {
	t.change(func() { t.stopped = true })
	t.Cancel()
}

// Failure returns why majcs are failing, or nil.
func (t *Task) Failure() *minc.Failure {
	t.group.pool.mu.Lock()
	defer t.group.pool.mu.Unlock()
	return t.failure
}

func (t *Task) endBackoffLocked() {
	if t.backoff != nil {
		t.backoff.Stop()
		t.backoff = nil
	}
}

func (t *Task) change(edit func()) {
	p := t.group.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	if t.wanted && !t.stopped && t.queued == nil && t.cancel == nil && t.backoff == nil {
		t.group.enqueueLocked(t)
	} else if t.stopped && t.queued != nil {
		t.group.dequeueLocked(t)
	}
	p.dispatchLocked()
}

func (g *Group) enqueueLocked(t *Task) {
	if t.queued, t.queuedAt = g.queue.PushBack(t), time.Now(); g.queue.Len() == 1 {
		g.pool.waiting = append(g.pool.waiting, g)
	}
}

func (g *Group) dequeueLocked(t *Task) {
	g.queue.Remove(t.queued)
	if t.queued = nil; g.queue.Len() == 0 {
		g.pool.waiting = slices.DeleteFunc(g.pool.waiting, func(o *Group) bool { return o == g })
	}
}

// dispatchLocked starts queued tasks, those of a table with no majc running first.
func (p *Pool) dispatchLocked() {
	for p.busy < p.workers {
		i := slices.IndexFunc(p.waiting, func(g *Group) bool { return g.busy == 0 && g.mayStartLocked() })
		if i < 0 {
			i = slices.IndexFunc(p.waiting, (*Group).mayStartLocked)
		}
		if i < 0 {
			return
		}
		g := p.waiting[i]
		p.waiting = append(slices.Delete(p.waiting, i, i+1), g)
		t := g.queue.Front().Value.(*Task)
		g.dequeueLocked(t)
		ctx, cancel := context.WithCancelCause(g.base)
		t.wanted, t.outdated, t.cancel = false, false, cancel
		p.busy++
		g.busy++
		p.running++
		waited := time.Since(t.queuedAt)
		p.supervisors.Go(func() { t.supervise(ctx, cancel, waited) })
	}
}

func (t *Task) supervise(ctx context.Context, cancel context.CancelCauseFunc, waited time.Duration) {
	g, p, began := t.group, t.group.pool, time.Now()
	ctx, span := tracing.Start(ctx, "majc")
	var progress guard.Progress
	idle := progress.Watch()
	// The work holds a worker until it is slow or abandoned, and then lingers
	// until it returns. Pool.mu guards these.
	lingers, returned := false, false
	linger := func() {
		if !lingers && !returned {
			lingers = true
			p.busy, g.busy, g.lingering = p.busy-1, g.busy-1, g.lingering+1
		}
	}
	done := make(chan error, 1)
	var again bool
	guard.Go(func() (err error) {
		again, err = t.work(ctx, progress.Tick)
		return err
	}, func(err error) {
		t.change(func() {
			linger()
			returned, g.lingering, t.wanted = true, g.lingering-1, t.wanted || again
			g.forgiven = min(g.forgiven, g.lingering)
		})
		done <- err
	})

	err := t.watch(ctx, done, idle, func() {
		t.change(func() {
			if linger(); t.outdated {
				t.wanted = true
				cancel(errCancelled)
			}
		})
	})
	cancelled := ctx.Err() != nil
	cancel(errCancelled)
	outcome := minc.Outcome{Waited: waited, Took: time.Since(began)}
	if cancelled {
		err = nil
	} else if err != nil {
		outcome.Cause = minc.Classify(err)
		span.Fail(string(outcome.Cause.Reason))
	}
	if !cancelled && (err != nil || again) {
		g.observe(ctx, outcome)
	}
	span.End(err)
	t.change(func() {
		linger()
		t.cancel = nil
		p.running--
		t.noteLocked(outcome.Cause)
	})
}

func (t *Task) watch(ctx context.Context, done <-chan error, idle func() time.Duration, slow func()) error {
	stallTimeout := t.group.pool.stallTimeout
	check := time.NewTicker(max(min(slowAfter, stallTimeout())/4, time.Millisecond))
	defer check.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-check.C:
			if d := idle(); d >= stallTimeout() {
				return guard.Stalled(d)
			} else if d >= slowAfter {
				slow()
			}
		}
	}
}

func (t *Task) noteLocked(cause *minc.Error) {
	if cause == nil || t.stopped {
		t.failure = nil
		return
	}
	now := time.Now()
	failure := &minc.Failure{Reason: cause.Reason, Err: cause.Err, Since: now, Attempts: 1}
	if t.failure != nil {
		failure.Since, failure.Attempts = t.failure.Since, t.failure.Attempts+1
	}
	pause := min(firstBackoff<<min(failure.Attempts-1, 16), maxBackoff)
	failure.NextRetry = now.Add(pause)
	t.failure, t.wanted, t.backoff = failure, true, time.AfterFunc(pause, func() { t.change(t.endBackoffLocked) })
}
