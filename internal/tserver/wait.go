package tserver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/signal"
	"tabletd/minc"
)

const (
	// minWait gives even the shortest wait time for one healthy attempt.
	minWait = time.Second

	firstRetryPause = 20 * time.Millisecond
	maxRetryPause   = time.Second
)

var errGaveUp = errors.New("gave up waiting")

// withWait bounds an operation by wait or, if that is 0, by the longest wait allowed.
func (s *Server) withWait(ctx context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	if wait == 0 {
		wait = s.limits().OperationWait
	}
	wait = max(wait, minWait)
	return context.WithTimeoutCause(ctx, wait, fmt.Errorf("%w after %v", errGaveUp, wait))
}

// persist calls try again whenever tablets have moved under it. If wait is not 0
// it also does so after a refusal, once the tablets that try names are repaired.
// Meanwhile it holds nothing (C2).
func (s *Server) persist(ctx context.Context, wait time.Duration, try func(context.Context) ([]*hosted, error)) (err error) {
	ctx, cancel := s.withWait(ctx, wait)
	defer cancel()
	var refusal, inDoubt error
	defer func() {
		// Whatever ended the call, it must not pass for refused what may yet take effect.
		if err != nil && inDoubt != nil && !errors.Is(err, catalog.ErrUnsettled) {
			err = fmt.Errorf("%w; %w", err, inDoubt)
		}
	}()
	for retryPause := firstRetryPause; ; {
		involved, err := try(ctx)
		if errors.Is(err, catalog.ErrUnsettled) {
			inDoubt = err
		}
		switch {
		case err == nil || lasting(err):
			return err
		case ctx.Err() != nil:
			return gaveUp(ctx, involved, refusal)
		case moved(err):
			continue
		case wait == 0:
			return err
		}
		refusal = err
		if _, failing := errors.AsType[*minc.Failure](err); failing {
			for _, h := range involved {
				_ = h.Mincs().AwaitRepair(ctx) // if the tablet has moved, the next try finds out
			}
		} else {
			_ = signal.Pause(ctx, retryPause, nil)
			retryPause = min(2*retryPause, maxRetryPause)
		}
		if ctx.Err() != nil {
			return gaveUp(ctx, involved, refusal)
		}
	}
}

// confirm comes before a call answers that a tablet is already as it wants it:
// a commit in doubt could undo that after the answer (K2).
func (s *Server) confirm(ctx context.Context, id catalog.TabletID) error {
	if err := s.catalog.Await(ctx, id); err != nil {
		return err
	}
	if s.catalog.Tablet(id) == nil {
		return catalog.ErrGone
	}
	return nil
}

// lasting reports whether trying again cannot help.
func lasting(err error) bool {
	for _, kind := range []error{ErrTableGone, ErrOffline, ErrUnloaded, ErrNotLoaded, ErrInvalid, ErrStopping, ErrElsewhere, ErrPrivate, catalog.ErrTooLarge} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

// gaveUp names the latest cause that is known.
func gaveUp(ctx context.Context, involved []*hosted, refusal error) error {
	for _, h := range involved {
		if failure := h.Mincs().Failure(); failure != nil {
			refusal = failure
			break
		}
	}
	if refusal == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", context.Cause(ctx), refusal)
}

// forAll calls do for every item, limit at a time, whatever becomes of the
// others. Of their errors it returns the first that is more than a move.
func forAll[T any](items []T, limit int, do func(T) error) error {
	errs := make([]error, len(items))
	slots := make(chan struct{}, limit)
	var running sync.WaitGroup
	for i, item := range items {
		slots <- struct{}{}
		running.Add(1)
		guard.Go(func() error { return do(item) }, func(err error) {
			errs[i] = err
			<-slots
			running.Done()
		})
	}
	running.Wait()
	var first error
	for _, err := range errs {
		if err != nil && (first == nil || moved(first) && !moved(err)) {
			first = err
		}
	}
	return first
}
