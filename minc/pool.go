package minc

import (
	"container/list"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/guard"
)

// class is why a task is queued. Earlier classes start first.
type class int

const (
	classUrgent class = iota
	classSpill
	classFresh
	classRetry
	classNone
)

const (
	// maxAbandoned bounds a table's attempts that were given up and have not
	// returned. A change of configuration allows as many again, since it may be
	// the repair, up to maxAbandonedEver.
	maxAbandoned     = 8
	maxAbandonedEver = 64
)

// Limits is what a pool asks of its server as attempts run.
type Limits interface {
	// StallTimeout is how long an attempt may make no progress.
	StallTimeout() time.Duration
	// WritesHeld reports whether writers wait for memory or log space, and the
	// shorter time that an attempt then has.
	WritesHeld() (patience time.Duration, held bool)
}

// Pool shares a server's minc workers between its tables.
type Pool struct {
	workers  int
	limits   Limits
	attempts sync.WaitGroup

	mu sync.Mutex
	// waiting holds the groups with queued tasks, least recently served first.
	waiting       []*Group
	busy, retries int // workers in use, and those of them that failing tasks have
	running       int // attempts, whether or not they still have a worker
}

// NewPool returns a pool with that many workers. It starts no goroutine.
func NewPool(workers int, limits Limits) *Pool { return &Pool{workers: workers, limits: limits} }

// Load returns how many mincs and spills wait for a worker, and how many run.
func (p *Pool) Load() (queued, running int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.waiting {
		queued += g.queued
	}
	return queued, p.running
}

// Wait waits for the attempts of stopped tasks to end, abandoned code aside.
func (p *Pool) Wait(ctx context.Context) error {
	done := make(chan struct{})
	go func() { p.attempts.Wait(); close(done) }()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Group is the tasks of one table.
type Group struct {
	pool     *Pool
	base     context.Context
	observe  func(context.Context, Outcome)
	troubled atomic.Bool
	// catchingUp counts the tasks that are.
	catchingUp atomic.Int32

	// Pool.mu guards the rest.
	queues      [classNone]list.List
	queued      int
	running     map[*attempt]struct{}
	failing     map[*Task]struct{}
	spillErrors map[*Task]*Error
	// stalling counts the failing tasks whose latest attempt stalled.
	stalling int
	// Mincs and spills have each their own count: they hang for different causes.
	mincs, spills tally
}

// tally counts a group's attempts of one kind.
type tally struct {
	running, slow int
	// abandoned is all that have not returned; forgiven is how many of them date
	// from an earlier configuration.
	abandoned, forgiven int
}

// Outcome is how an attempt went.
type Outcome struct {
	Spill bool
	// Waited is its time in the queue, and Took its time since.
	Waited, Took time.Duration
	// Cause is nil if it worked.
	Cause *Error
}

// NewGroup returns a group whose attempts have the values of ctx. It reports each
// one to observe, unless it was cancelled or found nothing to do.
func (p *Pool) NewGroup(ctx context.Context, observe func(context.Context, Outcome)) *Group {
	return &Group{
		pool:        p,
		base:        context.WithoutCancel(ctx),
		observe:     observe,
		running:     map[*attempt]struct{}{},
		failing:     map[*Task]struct{}{},
		spillErrors: map[*Task]*Error{},
	}
}

// NewTask returns an idle task for a tablet.
func (g *Group) NewTask(tablet Tablet) *Task { return &Task{group: g, tablet: tablet} }

// Reconfigured starts the retry of every failing task at once.
func (g *Group) Reconfigured() {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.mincs.forgiven = g.mincs.abandoned
	for a := range g.running {
		a.outdated = true
	}
	for t := range g.failing {
		t.mincAfter = time.Time{}
		t.placeLocked()
	}
	g.pool.dispatchLocked()
}

// Failure returns why one of the group's tasks is failing, or nil; and why a
// spill failed too, if one did. It is cheap while all is well.
func (g *Group) Failure() (failure *Failure, spillErr error) {
	if !g.troubled.Load() {
		return nil, nil
	}
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	for t, err := range g.spillErrors {
		if t.failure != nil {
			return t.failure, err
		}
	}
	for t := range g.failing {
		return t.failure, nil
	}
	return nil, nil
}

// CatchingUp reports whether a minc has made way for a spill, and has yet to run
// to its end. The table's writes must wait meanwhile: they would pin the log
// again, and the minc would start over for ever.
func (g *Group) CatchingUp() bool { return g.catchingUp.Load() > 0 }

func (g *Group) tally(spill bool) *tally {
	if spill {
		return &g.spills
	}
	return &g.mincs
}

// blockedLocked reports whether attempts that make no progress keep the group's
// other mincs from starting.
func (g *Group) blockedLocked() bool { return g.mincs.slow >= g.pool.workers }

func (g *Group) checkAbandoned(spill bool) error {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	if n := g.tally(spill); n.abandoned-n.forgiven >= maxAbandoned || n.abandoned >= maxAbandonedEver {
		return fmt.Errorf("%w: %d abandoned attempts of this table have not returned; repair the iterator or volume that hangs, or restart the server",
			guard.ErrStalled, n.abandoned)
	}
	return nil
}

// abandon counts an attempt's goroutine until it calls ended.
func (g *Group) abandon(spill bool) (ended func()) {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	n := g.tally(spill)
	n.abandoned++
	return func() {
		g.pool.mu.Lock()
		defer g.pool.mu.Unlock()
		n.abandoned--
		n.forgiven = min(n.forgiven, n.abandoned)
	}
}

func (g *Group) enqueueLocked(t *Task, c class) {
	t.class, t.queued = c, g.queues[c].PushBack(t)
	if g.queued++; g.queued == 1 {
		g.pool.waiting = append(g.pool.waiting, g)
	}
}

func (g *Group) dequeueLocked(t *Task) {
	g.queues[t.class].Remove(t.queued)
	t.queued = nil
	if g.queued--; g.queued == 0 {
		g.pool.waiting = slices.DeleteFunc(g.pool.waiting, func(o *Group) bool { return o == g })
	}
}

// dispatchLocked starts every queued task that may start.
func (p *Pool) dispatchLocked() {
	for c := range classNone {
		for {
			i := slices.IndexFunc(p.waiting, func(g *Group) bool { return g.queues[c].Len() > 0 && p.admitsLocked(g, c) })
			if i < 0 {
				break
			}
			g := p.waiting[i]
			p.waiting = append(slices.Delete(p.waiting, i, i+1), g)
			task := g.queues[c].Front().Value.(*Task)
			g.dequeueLocked(task)
			a := task.startLocked()
			g.running[a] = struct{}{}
			g.tally(a.spill()).running++
			p.running++
			p.holdWorkerLocked(a, +1)
		}
	}
}

func (p *Pool) admitsLocked(g *Group, c class) bool {
	own := g.tally(c == classSpill).running
	switch {
	case c == classUrgent:
		return p.busy < 4*p.workers && own < 4*p.workers
	case own >= p.workers:
		return false
	case c == classRetry && p.retries >= max(p.workers/2, 1):
		return false
	case own == 0:
		// Spare workers, so that no table waits for another's attempts to prove slow.
		return p.busy < 2*p.workers
	}
	return p.busy < p.workers
}

func (p *Pool) holdWorkerLocked(a *attempt, delta int) {
	p.busy += delta
	if a.class == classRetry {
		p.retries += delta
	}
}

func (p *Pool) yieldWorkerLocked(a *attempt) {
	a.slow = true
	a.task.group.tally(a.spill()).slow++
	p.holdWorkerLocked(a, -1)
	p.dispatchLocked()
}

func (p *Pool) endedLocked(a *attempt) {
	g := a.task.group
	delete(g.running, a)
	n := g.tally(a.spill())
	n.running--
	p.running--
	if a.slow {
		n.slow--
	} else {
		p.holdWorkerLocked(a, -1)
	}
}
