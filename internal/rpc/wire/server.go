package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync"
	"time"

	"tabletd/internal/codec"
	"tabletd/internal/tracing"
)

const (
	// sweepInterval is how often running calls are looked at. One seen twice
	// has its client watched, so quick calls pay nothing for that.
	sweepInterval = 250 * time.Millisecond
	// cancelGrace is how long Shutdown lets cancelled calls send their errors.
	cancelGrace = time.Second
	// maxRefusals is how many connections past the limit are told why at one
	// time. Further ones are just closed.
	maxRefusals = 128
	// maxUnsorted is how many of those further ones first get the time to show
	// that they are peers, where there are any.
	maxUnsorted = 1024

	minAcceptDelay = 5 * time.Millisecond
	maxAcceptDelay = time.Second
)

var (
	errShutdown = errors.New("the server is shutting down")
	errHungUp   = errors.New("the client hung up")
)

// Server serves Thrift connections.
type Server struct {
	options Options
	routes  map[string]*route

	calls       context.Context // the parent of every handler's context
	cancelCalls context.CancelCauseFunc
	stopping    chan struct{} // closed under mu when Shutdown begins
	drained     chan struct{} // closed when, after that, no connection is left

	mu struct {
		sync.Mutex
		listeners map[net.Listener]struct{}
		conns     map[*conn]struct{}
		refusing  int // how many of conns are past the limit
	}
}

// New returns a server that is not yet listening.
func New(o Options) *Server {
	o.MaxFrameBytes = min(cmp.Or(o.MaxFrameBytes, DefaultMaxFrameBytes), math.MaxInt32-codec.FramePrefix)
	o.MaxConnections = cmp.Or(o.MaxConnections, DefaultMaxConnections)
	o.IOTimeout = cmp.Or(o.IOTimeout, DefaultIOTimeout)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	s := &Server{options: o, routes: buildRoutes(o), stopping: make(chan struct{}), drained: make(chan struct{})}
	s.calls, s.cancelCalls = context.WithCancelCause(tracing.With(context.Background(), o.Traces))
	s.mu.listeners, s.mu.conns = map[net.Listener]struct{}{}, map[*conn]struct{}{}
	return s
}

// Serve accepts connections until Shutdown, when it returns nil, or until the
// listener fails for good. It closes the listener.
func (s *Server) Serve(listener net.Listener) error {
	defer func() { _ = listener.Close() }()
	s.mu.Lock()
	s.mu.listeners[listener] = struct{}{}
	s.mu.Unlock()

	var sweeper sync.WaitGroup
	done := make(chan struct{})
	sweeper.Go(func() { s.sweep(done) })
	defer sweeper.Wait()
	defer close(done)

	var delay time.Duration
	for !s.isStopping() {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			delay = 0
			s.admit(socket)
		case s.isStopping():
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept on %v: %w", listener.Addr(), err)
		default: // such as running out of descriptors or buffers, which passes
			delay = min(max(2*delay, minAcceptDelay), maxAcceptDelay)
			s.options.Logger.Warn("cannot accept a Thrift connection", "error", err, "retry", delay)
			select {
			case <-time.After(delay):
			case <-s.stopping:
			}
		}
	}
	return nil
}

// Shutdown stops accepting, closes idle connections, and lets running calls
// finish. If ctx ends first it cancels them, waits at most another second,
// closes their connections and returns ctx's error; a handler that ignores its
// context may then still be running.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	if !s.isStopping() {
		close(s.stopping)
		if len(s.mu.conns) == 0 {
			close(s.drained)
		}
	}
	for listener := range s.mu.listeners {
		_ = listener.Close()
	}
	busy := false
	for c := range s.mu.conns {
		busy = !c.closeIfIdle() || busy
	}
	s.mu.Unlock()

	defer s.cancelCalls(errShutdown)
	select {
	case <-s.drained:
		return nil
	case <-ctx.Done():
	}
	s.cancelCalls(errShutdown)
	select {
	case <-s.drained:
	case <-time.After(cancelGrace):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.mu.conns {
		_ = c.socket.Close()
	}
	if !busy {
		return nil
	}
	return ctx.Err()
}

// Connections returns how many clients are being served.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.mu.conns) - s.mu.refusing
}

func (s *Server) isStopping() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

func (s *Server) admit(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := len(s.mu.conns)-s.mu.refusing >= s.options.MaxConnections
	untold := full && s.mu.refusing >= maxRefusals
	if s.isStopping() || untold && (s.options.Peers == nil || s.mu.refusing >= maxRefusals+maxUnsorted) {
		_ = socket.Close()
		return
	}
	c := newConn(s, socket, full)
	c.untold = untold
	s.mu.conns[c] = struct{}{}
	if full {
		s.mu.refusing++
	}
	go c.start()
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.mu.conns, c)
	if c.pastLimit {
		s.mu.refusing--
	}
	if len(s.mu.conns) == 0 && s.isStopping() {
		close(s.drained)
	}
}

func (s *Server) sweep(done <-chan struct{}) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		s.mu.Lock()
		for c := range s.mu.conns {
			c.watchIfSlow()
		}
		s.mu.Unlock()
	}
}
