// Package peer carries calls between the servers of a cluster, on the Thrift
// port. docs/formats/peer.md has the protocol.
//
// A connection carries one call at a time. The caller's goroutine writes the
// request and reads the reply, and the connection's goroutine runs the handler.
//
// Invariants:
//   - No call is read from, or sent to, a side that has not proved the secret.
//   - A call is sent at most once, and only to the run that it names.
//   - An error matches [ErrNotSent] only if the handler did not run and never will.
//   - A server says goodbye before it closes a connection, and runs nothing from
//     it afterwards. So only a crash, a cut or a cancellation leaves an outcome unknown.
//   - No call waits for another's connection, so nested calls cannot deadlock.
//   - A call ends when its server stops answering, however silently.
//
// Lock order: Network.mu, then inbound.mu. Neither is held across I/O.
package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/tracing"
)

// MaxMessageBytes limits a request and a reply.
const MaxMessageBytes = 256 << 20

const (
	maxOutbound   = 4096     // connections to one peer
	maxInbound    = 16 << 10 // connections from all peers
	maxHandshakes = 1024     // inbound connections that have yet to prove the secret

	// handshakeTimeout covers connecting, TLS and the proofs.
	handshakeTimeout = 5 * time.Second
	// writeTimeout limits the sending of one message.
	writeTimeout = time.Minute
	// idleTimeout is how long a caller keeps an unused connection. The other
	// side waits longer, so that no call meets a connection as it expires.
	idleTimeout        = time.Minute
	inboundIdleTimeout = 5 * idleTimeout
	// cancelGrace is how long Shutdown lets cancelled handlers send their errors.
	cancelGrace = time.Second

	// A call that has run for pingEvery goes on only while its server answers a ping
	// within pingTimeout. TCP is slow to notice a cut, and never notices a pause.
	pingEvery   = 5 * time.Second
	pingTimeout = 10 * time.Second
	pingMethod  = "peer.ping"
)

// ErrNotSent matches an error of [Network.Call] when the handler certainly did
// not run. After any other error it may have.
var ErrNotSent = errors.New("not sent")

var (
	errShutdown = errors.New("the server is shutting down")
	errHungUp   = errors.New("the calling server hung up")
)

// Options configures a [Network].
type Options struct {
	// Secret is the instance's. Without one, every handshake fails.
	Secret []byte
	// Self is the id of this run.
	Self string
	// TLS is for dialling, and nil if TLS is off.
	TLS *tls.Config
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Traces, if not nil, gets a span for each handled call, in its caller's trace.
	Traces trace.TracerProvider
}

// Peer is a run of a server, and its Thrift address.
type Peer struct{ Run, Address string }

// Handler answers a call from the run named from. The request is valid until
// the reply has been sent. Of an error, only the text reaches the caller.
type Handler func(ctx context.Context, from string, request []byte) (reply []byte, err error)

// Filler is a Handler that builds its reply in a buffer, which it may replace with a
// larger one. That is used again once the reply has been sent.
type Filler func(ctx context.Context, from string, request []byte, buffer *[]byte) (reply []byte, err error)

// Network is one run's connections to and from the others.
type Network struct {
	options  Options
	handlers map[string]Filler

	pingEvery, pingTimeout time.Duration

	calls       context.Context // the parent of every handler's context
	cancelCalls context.CancelCauseFunc
	drained     chan struct{} // closed when Shutdown has begun and no inbound connection is left

	mu struct {
		sync.Mutex
		stopping   bool
		inbound    map[*inbound]struct{}
		handshakes int // how many of inbound have yet to prove the secret
		pools      map[Peer]*pool
		expiry     *time.Timer // not nil while a connection may be idle
		warned     time.Time   // when a refusal was last logged
	}
}

// New returns a network with no connections.
func New(o Options) *Network {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	n := &Network{options: o, handlers: map[string]Filler{}, drained: make(chan struct{}), pingEvery: pingEvery, pingTimeout: pingTimeout}
	n.Handle(pingMethod, func(context.Context, string, []byte) ([]byte, error) { return nil, nil })
	n.calls, n.cancelCalls = context.WithCancelCause(tracing.With(context.Background(), o.Traces))
	n.mu.inbound, n.mu.pools = map[*inbound]struct{}{}, map[Peer]*pool{}
	return n
}

// Handle sets a method's handler. It must come before the first Accept.
func (n *Network) Handle(method string, h Handler) {
	n.Fill(method, func(ctx context.Context, from string, request []byte, _ *[]byte) ([]byte, error) {
		return h(ctx, from, request)
	})
}

// Fill is Handle for a Filler.
func (n *Network) Fill(method string, f Filler) { n.handlers[method] = f }

// Shutdown turns away new calls, and lets running handlers finish and reply
// until ctx ends. It then cancels them and waits at most another second; one
// that ignores its context may still be running. Call goes on working, but
// keeps no connection.
func (n *Network) Shutdown(ctx context.Context) {
	n.mu.Lock()
	if !n.mu.stopping && len(n.mu.inbound) == 0 {
		close(n.drained)
	}
	n.mu.stopping = true
	for c := range n.mu.inbound {
		c.stop()
	}
	n.mu.Unlock()
	n.expire(0)

	select {
	case <-n.drained:
	case <-ctx.Done():
	}
	n.cancelCalls(errShutdown)
	select {
	case <-n.drained:
	case <-time.After(cancelGrace):
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.mu.inbound {
		c.close()
	}
}
