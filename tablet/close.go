package tablet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/minc"
)

const (
	// littleBytes is what a close may leave to flush behind the gate.
	littleBytes = 1 << 20
	// maxOpenFlushes bounds the chase after writers that keep up with the minc.
	maxOpenFlushes = 6
)

// Commit records a close in the catalog. It calls settled exactly once, when the
// outcome is certain, which may be only after it has failed. Until then the
// tablets stay Closing.
type Commit func(ctx context.Context, settled func(applied bool)) error

// InitiateClose closes tablets, given in row order, with one commit. It first
// flushes them while they serve, then holds writes at a gate for at most
// gateTimeout and flushes what arrived meanwhile, and only then changes their
// state. After an error they are as they were; if failing mincs are the cause,
// the error holds a [*minc.Failure]. Each flush of the first step is followed by
// afterFlush, for work on its file that the gate should not wait for.
func InitiateClose(ctx context.Context, tablets []*Tablet, gateTimeout time.Duration, commit Commit, afterFlush ...func(context.Context) error) error {
	if err := forEach(ctx, tablets, func(t *Tablet, ctx context.Context) error { return t.flushWhileOpen(ctx, afterFlush) }); err != nil {
		return err
	}

	var gated []*Tablet
	var once sync.Once
	settled := func(applied bool) {
		once.Do(func() {
			for _, t := range gated {
				if applied {
					t.Discard()
				} else {
					t.reopen()
				}
			}
		})
	}
	committed := false
	defer func() {
		if !committed {
			settled(false)
		}
	}()

	gateCtx, cancel := context.WithTimeoutCause(ctx, gateTimeout,
		fmt.Errorf("the close did not end within %v, the longest that it may hold writes", gateTimeout))
	defer cancel()
	for _, t := range tablets {
		if err := t.closeGate(gateCtx); err != nil {
			return err
		}
		gated = append(gated, t)
	}
	if err := forEach(gateCtx, tablets, (*Tablet).flushBehindGate); err != nil {
		return err
	}
	for _, t := range tablets {
		if err := t.setClosing(); err != nil {
			return err
		}
	}
	err := commit(ctx, settled)
	committed = true
	return err
}

// forEach runs a step on all tablets at once, and ends at the first error.
func forEach(ctx context.Context, tablets []*Tablet, step func(*Tablet, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, t := range tablets {
		group.Go(func() error { return step(t, ctx) })
	}
	err := group.Wait()
	if errors.Is(err, minc.ErrStopped) {
		return ErrClosed
	}
	return err
}

func (t *Tablet) flushWhileOpen(ctx context.Context, afterFlush []func(context.Context) error) error {
	for round := range maxOpenFlushes {
		if bytes, needed := t.unflushed(); !needed || round > 0 && bytes <= littleBytes {
			break
		}
		if err := t.task.Flush(ctx, false); err != nil {
			return err
		}
		for _, step := range afterFlush {
			if err := step(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// closeGate waits for any other close to end, then holds back new writes.
func (t *Tablet) closeGate(ctx context.Context) error {
	for {
		t.mu.Lock()
		other, open := t.mu.gate, t.mu.state == Open
		if other == nil && open {
			t.mu.gate = make(chan struct{})
		}
		t.mu.Unlock()
		switch {
		case other != nil:
			if err := await(ctx, other); err != nil {
				return err
			}
		case open:
			return nil
		default:
			return ErrClosed
		}
	}
}

func (t *Tablet) flushBehindGate(ctx context.Context) error {
	var last <-chan struct{}
	t.mu.Lock()
	if n := len(t.mu.inFlight); n > 0 {
		last = t.mu.inFlight[n-1].doneLocked()
	}
	t.mu.Unlock()
	if err := await(ctx, last); err != nil {
		return err
	}
	if _, needed := t.unflushed(); !needed {
		return nil
	}
	return t.task.Flush(ctx, true)
}

func (t *Tablet) setClosing() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mu.state == Open && t.mu.lastSeq != t.mu.flushedSeq {
		return fmt.Errorf("writes %d to %d are unflushed behind the gate", t.mu.flushedSeq+1, t.mu.lastSeq)
	}
	return t.moveLocked(Closing)
}

func (t *Tablet) reopen() {
	t.mu.Lock()
	wasClosing := t.mu.state == Closing && t.moveLocked(Open) == nil
	t.liftGateLocked()
	t.mu.Unlock()
	if _, owed := t.store.Owed(false); wasClosing && owed {
		t.task.Request() // a flush asked for meanwhile found the tablet closing
	}
}

func (t *Tablet) liftGateLocked() {
	if t.mu.gate != nil {
		close(t.mu.gate)
		t.mu.gate = nil
	}
}

// Halt stops the tablet without a flush, and keeps its hold on the log, so that
// its writes are recovered when it is next loaded (C4).
func (t *Tablet) Halt() {
	t.task.Stop()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mu.state = Closed // allowed from every state
	t.liftGateLocked()
}

// Discard stops the tablet and frees its memory, its files and its hold on the
// log. Whatever is unflushed must be unwanted (C5), or safe in an older log.
func (t *Tablet) Discard() {
	t.Halt()
	t.applyMu.Lock()
	t.mu.Lock()
	memories, files := slices.Collect(t.newestFirstLocked), t.mu.files
	t.mu.active, t.mu.frozen, t.mu.files = nil, nil, nil
	t.mu.Unlock()
	t.applyMu.Unlock()
	t.free(memories)
	if files != nil {
		files.Release()
	}
}
