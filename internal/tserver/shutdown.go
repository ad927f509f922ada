package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"tabletd/internal/guard"
	"tabletd/internal/signal"
	"tabletd/minc"
)

const (
	// healthyCloseTime is what a tablet not known to fail gets, however short the grace.
	healthyCloseTime = 10 * time.Second
	// stopStepTimeout bounds each step of shutdown that follows the closes.
	stopStepTimeout = 10 * time.Second
	// maxNamedTablets bounds the error of a shutdown. The log names them all.
	maxNamedTablets = 20
)

// Shutdown closes every tablet that it can, retrying the others until ctx ends.
// Those it names in its error; their writes are in the log, synced, and are
// recovered at the next start (C4).
func (s *Server) Shutdown(ctx context.Context) error {
	s.beginStopping()
	unclosed := s.closeAll(ctx)
	s.awaitStandbys(ctx)
	return errors.Join(unclosed, s.stop(ctx))
}

// Abandon is Shutdown for a run whose lease has ended. It can commit nothing, so
// it closes no tablet: their next owners recover them from the log.
func (s *Server) Abandon(ctx context.Context) error {
	s.beginStopping()
	return s.stop(ctx)
}

func (s *Server) beginStopping() {
	s.mu.Lock()
	s.mu.stopping = true
	s.mu.Unlock()
	s.hostingChanged.Notify()
}

func (s *Server) stop(ctx context.Context) error {
	s.mu.Lock()
	s.endLife(ErrStopping)
	s.mu.Unlock()
	for _, h := range s.allHosted() {
		h.unhost()
		h.Halt()
	}
	s.modules.Close()

	step := func(do func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopStepTimeout)
		defer cancel()
		return guard.Run(ctx, stopStepTimeout, nil, func() error { return do(ctx) })
	}
	logErr := step(s.log.Close)
	if logErr != nil {
		logErr = fmt.Errorf("sync the log: %w", logErr)
	}
	idle := step(func(ctx context.Context) error {
		s.background.Wait()
		s.majcs.Wait()
		return s.mincs.Wait(ctx)
	}) == nil
	if idle && logErr == nil {
		if err := step(func(ctx context.Context) error { return s.cleaner.pass(ctx, true) }); err != nil {
			s.logger.Warn("unused files are left for the next start to remove", "error", err)
		}
	}
	_ = step(func(context.Context) error { s.files.cache.Close(); return nil }) // only read
	return logErr
}

func (s *Server) closeAll(grace context.Context) error {
	healthy, cancel := context.WithCancel(context.WithoutCancel(grace))
	defer cancel()
	began := time.Now()
	defer context.AfterFunc(grace, func() {
		_ = signal.Pause(healthy, healthyCloseTime-time.Since(began), nil)
		cancel()
	})()

	var mu sync.Mutex
	var unclosed []string
	tablets := s.allHosted()
	_ = forAll(tablets, len(tablets), func(h *hosted) error {
		ctx := healthy
		if h.Mincs().Failure() != nil {
			ctx = grace
		}
		err := h.release(ctx, opShutdown)
		for retryPause := firstRetryPause; err != nil && !moved(err) && grace.Err() == nil; retryPause = min(2*retryPause, maxRetryPause) {
			if h.Mincs().AwaitRepair(grace) == nil && signal.Pause(grace, retryPause, nil) == nil {
				err = h.release(grace, opShutdown)
			} else if s.hostedNow(h.id) == nil {
				return nil
			}
		}
		if err == nil || moved(err) {
			return nil
		}
		if failure := h.Mincs().Failure(); failure != nil {
			err = failure
		}
		cause := minc.Classify(err)
		s.logger.Error("a tablet could not be closed; the next start recovers its writes",
			"table", h.table.name(), "tablet", h.id, "reason", cause.Reason, "error", guard.Redact(err))
		mu.Lock()
		defer mu.Unlock()
		unclosed = append(unclosed, fmt.Sprintf("tablet %s of table %s (%s)", h.id, h.table.name(), guard.Redact(err)))
		return nil
	})
	if len(unclosed) == 0 {
		return nil
	}
	slices.Sort(unclosed)
	named := strings.Join(unclosed[:min(len(unclosed), maxNamedTablets)], "; ")
	if more := len(unclosed) - maxNamedTablets; more > 0 {
		named += fmt.Sprintf("; and %d more", more)
	}
	return fmt.Errorf("not every tablet could be flushed and closed; their writes stay in the log for the next start: %s", named)
}
