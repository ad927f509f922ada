// Package guard runs code that may panic, exit its goroutine or hang: users'
// iterators, and I/O on volumes.
//
// Invariant: the caller always gets an outcome. Code that hangs cannot be
// killed, so it must own and free its resources itself. The package holds no locks.
package guard

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// ErrStalled says that work was abandoned for making no progress.
var ErrStalled = errors.New("stalled")

// Panic is a panic or a runtime.Goexit, caught.
type Panic struct {
	// Value is nil after a Goexit.
	Value any
	Stack []byte
}

func (p *Panic) Error() string {
	if p.Value == nil {
		return "runtime.Goexit was called"
	}
	return fmt.Sprintf("panic: %v", p.Value)
}

// Redacted is Error for logs: a panic's value may hold users' data.
func (p *Panic) Redacted() string {
	if _, ok := p.Value.(runtime.Error); ok || p.Value == nil {
		return p.Error()
	}
	return "panic"
}

// Go runs work on a new goroutine, and calls done there however it ends.
func Go(work func() error, done func(error)) {
	go func() {
		var err error
		returned := false
		defer func() {
			if !returned {
				err = &Panic{Value: recover(), Stack: debug.Stack()}
			}
			done(err)
		}()
		err = work()
		returned = true
	}()
}

// Progress is how work shows one watcher that it is alive. The zero value is ready.
type Progress struct{ ticked atomic.Bool }

// Tick notes some progress. It is cheap enough to call for each cell.
func (p *Progress) Tick() {
	if !p.ticked.Load() {
		p.ticked.Store(true)
	}
}

// Watch returns a function that says for how long p has not ticked, to within
// the time between its calls.
func (p *Progress) Watch() (idle func() time.Duration) {
	since := time.Now()
	return func() time.Duration {
		if p.ticked.Swap(false) {
			since = time.Now()
		}
		return time.Since(since)
	}
}

// Stalled returns the error for work that was idle for too long.
func Stalled(idle time.Duration) error {
	return fmt.Errorf("%w: no progress for %v", ErrStalled, idle.Round(time.Millisecond))
}

// Run runs work and waits for it, but no longer than until ctx ends or work has
// gone stallTimeout without a tick; a nil progress never ticks. It then returns
// with work perhaps still running, so after an error the caller must leave alone
// whatever work writes to, and should end the context that work uses.
func Run(ctx context.Context, stallTimeout time.Duration, progress *Progress, work func() error) error {
	if progress == nil {
		progress = new(Progress)
	}
	idle := progress.Watch()
	done := make(chan error, 1)
	Go(work, func(err error) { done <- err })
	check := time.NewTicker(max(stallTimeout/4, time.Millisecond))
	defer check.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-check.C:
			if d := idle(); d >= stallTimeout {
				return Stalled(d)
			}
		}
	}
}

// Redact returns err's text without the parts that may hold users' data.
func Redact(err error) string {
	var private interface{ Redacted() string }
	if errors.As(err, &private) {
		return private.Redacted()
	}
	return err.Error()
}
