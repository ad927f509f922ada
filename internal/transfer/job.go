package transfer

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/guard"
)

const (
	maxWorkers = 8
	// cancelGrace is how long cancelled work gets to clean up after itself.
	cancelGrace = time.Second
	// countEvery spares the counters, and the context, a visit for each cell.
	countEvery = 1024
)

// Workers bounds the files that all of a server's jobs write at once.
type Workers chan struct{}

// NewWorkers returns one for each core, up to 8.
func NewWorkers() Workers { return make(Workers, min(runtime.GOMAXPROCS(0), maxWorkers)) }

// Job is one import or export. Anyone may read its counts while it runs.
type Job struct {
	Workers Workers
	// StallTimeout is how long any step may go without progress.
	StallTimeout time.Duration
	// Cells have been written so far. Expected is an estimate, and 0 until there is one.
	Cells, Expected atomic.Int64

	mu       sync.Mutex
	warnings []string
}

// Warnf notes something that the user should know of a job that goes on.
func (j *Job) Warnf(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.warnings = append(j.warnings, fmt.Sprintf(format, args...))
}

// Warnings returns what has been noted.
func (j *Job) Warnings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.warnings
}

// guarded runs I/O that may hang. After an error it may still be running.
func (j *Job) guarded(ctx context.Context, work func(ctx context.Context, tick func()) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiting, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cancelGrace, func() { giveUp(context.Cause(ctx)) }) })()
	var progress guard.Progress
	return guard.Run(waiting, j.StallTimeout, &progress, func() error { return work(ctx, progress.Tick) })
}

// each runs work for 0 to n-1 on the workers, until the first error.
func (j *Job) each(ctx context.Context, n int, work func(ctx context.Context, i int, tick func()) error) error {
	group, working := errgroup.WithContext(ctx)
	for i := 0; i < n && working.Err() == nil; i++ {
		select {
		case j.Workers <- struct{}{}:
			group.Go(func() error {
				defer func() { <-j.Workers }()
				return j.guarded(working, func(ctx context.Context, tick func()) error { return work(ctx, i, tick) })
			})
		case <-working.Done():
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// meter counts one worker's cells.
type meter struct {
	ctx           context.Context
	job           *Job
	tick          func()
	read, written int64
	reported      int64
}

// noteRead fails once the work is cancelled.
func (m *meter) noteRead() error {
	m.tick()
	if m.read++; m.read%countEvery != 0 {
		return nil
	}
	return m.report()
}

func (m *meter) report() error {
	m.job.Cells.Add(m.written - m.reported)
	m.reported = m.written
	return context.Cause(m.ctx)
}
