package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/guard"
	"tabletd/internal/tracing"
)

const (
	// watchAfter is how long a handler runs before its caller is watched for a
	// hang-up, so that quick calls need no second goroutine.
	watchAfter = 20 * time.Millisecond
	// lingerTimeout is how long a connection stays open after its goodbye.
	lingerTimeout = 100 * time.Millisecond
	// maxPooledBytes keeps one huge request from pinning its memory for good.
	maxPooledBytes = 4 << 20
	warnEvery      = 10 * time.Second
)

var (
	requestPool = sync.Pool{New: func() any { return new([]byte) }}
	replyPool   = sync.Pool{New: func() any { return new([]byte) }}
	serverSpan  = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindServer)}

	errCrashed = errors.New("the handler crashed; that server's log has the cause")
)

// inbound is a connection that a peer dialled. One goroutine serves it, except
// that a watcher has `in` while a slow handler runs.
type inbound struct {
	link
	network *Network
	from    string
	watcher *time.Timer
	watched chan struct{} // gets a value when a watcher ends

	mu struct {
		sync.Mutex
		busy, stopped bool
		hangUp        context.CancelCauseFunc // ends the running handler's context
	}
}

// Accept takes over a connection from which [Magic], and no more, has been
// read. If TLS is on it must be the [tls.Conn] itself. Accept does not wait.
func (n *Network) Accept(conn net.Conn) {
	c := &inbound{link: newLink(conn), network: n, watched: make(chan struct{}, 1)}
	c.readWithin(handshakeTimeout)
	n.mu.Lock()
	stopping, full := n.mu.stopping, len(n.mu.inbound) >= maxInbound || n.mu.handshakes >= maxHandshakes
	if !stopping && !full {
		n.mu.inbound[c] = struct{}{}
		n.mu.handshakes++
		go c.serve()
	}
	n.mu.Unlock()
	if full {
		n.warn(conn, fmt.Errorf("the limit is %d connections from servers, and %d handshakes", maxInbound, maxHandshakes))
	}
	if stopping || full {
		c.close()
	}
}

// warn logs a refusal, unless it has just logged one: a caller may try again and again.
func (n *Network) warn(conn net.Conn, cause error) {
	n.mu.Lock()
	due := !n.mu.stopping && time.Since(n.mu.warned) >= warnEvery
	if due {
		n.mu.warned = time.Now()
	}
	n.mu.Unlock()
	if due {
		n.options.Logger.Warn("refused a connection from a server", "address", conn.RemoteAddr().String(), "cause", cause)
	}
}

func (c *inbound) serve() {
	n, err := c.network, errCrashed
	defer func() {
		c.goodbye(err)
		n.mu.Lock()
		defer n.mu.Unlock()
		if delete(n.mu.inbound, c); n.mu.stopping && len(n.mu.inbound) == 0 {
			close(n.drained)
		}
	}()
	from, refusal := c.admit(&n.options)
	n.mu.Lock()
	n.mu.handshakes--
	n.mu.Unlock()
	if refusal != nil && from == "" && !errors.Is(refusal, io.EOF) { // a call to an earlier run is routine
		n.warn(c.socket, refusal)
	}
	for c.from = from; refusal == nil; {
		refusal = c.serveCall()
	}
	err = refusal
}

// goodbye tells the caller that nothing more will run. Closing with bytes unread
// would reset the connection, which can destroy those words.
func (c *inbound) goodbye(cause error) {
	defer c.close()
	c.mu.Lock()
	if c.mu.busy = true; c.mu.stopped {
		cause = errShutdown
	}
	c.mu.Unlock()
	if c.write(kindGoodbye, []byte(cause.Error())) == nil {
		c.readWithin(lingerTimeout)
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

// stop interrupts the wait for a call, and lets no further one begin.
func (c *inbound) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mu.stopped = true; !c.mu.busy {
		c.readWithin(-time.Second)
	}
}

// await and begin mark the connection idle and busy. They fail after stop.
func (c *inbound) await() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.busy = false
	c.readWithin(inboundIdleTimeout)
	return !c.mu.stopped
}

func (c *inbound) begin(hangUp context.CancelCauseFunc) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.busy, c.mu.hangUp = true, hangUp
	c.readForever()
	return !c.mu.stopped
}

// serveCall answers the next call, or returns why the connection must end.
func (c *inbound) serveCall() (err error) {
	if !c.await() {
		return errShutdown
	}
	if _, err := c.in.Peek(1); err != nil { // an idle connection holds no buffer
		return err
	}
	buffer := requestPool.Get().(*[]byte)
	var k kind
	if k, *buffer, err = c.read(*buffer, maxCallBytes); err != nil {
		return err
	}
	method, caller, request, err := parseCall(*buffer)
	if err != nil || k != kindCall {
		return errMalformed
	}
	handler := c.network.handlers[string(method)]
	if handler == nil {
		return c.answer(kindRefused, fmt.Appendf(nil, "unknown method %q", method))
	}
	ctx, cancel := context.WithCancelCause(c.network.calls)
	defer cancel(nil)
	if !c.begin(cancel) {
		return errShutdown
	}
	// A handler that was cut short may have lent the request to a goroutine that still has it.
	if err = c.run(ctx, string(method), caller, handler, request); err == nil && ctx.Err() == nil && cap(*buffer) <= maxPooledBytes {
		requestPool.Put(buffer)
	}
	return err
}

// run calls the handler, and answers however that ends.
func (c *inbound) run(ctx context.Context, method string, caller trace.SpanContext, handler Filler, request []byte) (err error) {
	var span tracing.Span
	if caller.IsValid() {
		ctx, span = tracing.Start(trace.ContextWithRemoteSpanContext(ctx, caller), "peer.serve "+method, serverSpan...)
	}
	var reply []byte
	var failure error
	returned, buffer := false, replyPool.Get().(*[]byte)
	c.startWatching()
	defer func() {
		if !returned {
			crash := &guard.Panic{Value: recover(), Stack: debug.Stack()}
			c.network.options.Logger.ErrorContext(ctx, "the handler of a server's call crashed", "method", method,
				"cause", crash.Redacted(), "stack", string(crash.Stack))
			failure, err = errCrashed, errCrashed
		} else if failure == nil && len(reply) > MaxMessageBytes {
			failure = tooLarge("reply", len(reply))
		}
		c.stopWatching()
		k := kindReply
		if failure != nil {
			k, reply = kindFailed, []byte(failure.Error())
			span.Fail("error")
		}
		span.End(nil) // the error's text may show a key
		if err = errors.Join(err, c.answer(k, reply)); err == nil && cap(*buffer) <= maxPooledBytes {
			replyPool.Put(buffer)
		}
	}()
	reply, failure = handler(ctx, c.from, request, buffer)
	returned = true
	return nil
}

// answer closes the connection if it fails: a goodbye in an answer's place
// would say that the handler did not run.
func (c *inbound) answer(k kind, body []byte) error {
	err := c.write(k, nil, body)
	if err != nil {
		c.close()
	}
	return err
}

func (c *inbound) startWatching() {
	if c.watcher != nil {
		c.watcher.Reset(watchAfter)
		return
	}
	c.watcher = time.AfterFunc(watchAfter, func() {
		if _, err := c.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			c.mu.Lock()
			c.mu.hangUp(errHungUp)
			c.mu.Unlock()
		}
		c.watched <- struct{}{}
	})
}

func (c *inbound) stopWatching() {
	if !c.watcher.Stop() {
		c.readWithin(-time.Second)
		<-c.watched
	}
}
