package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/tracing"
)

var clientSpan = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindClient)}

// pool is the connections to one peer.
type pool struct {
	idle []*outbound // the longest idle first
	busy int         // in a call, or being dialled
}

// outbound is a connection that this side dialled.
type outbound struct {
	link
	idleSince time.Time
}

// Call runs a method on a peer, with the parts of request joined, and returns a
// reply that is the caller's to keep. It waits for the reply as long as ctx lasts
// and the peer answers pings; giving up ends the handler's context too.
func (n *Network) Call(ctx context.Context, to Peer, method string, request ...[]byte) ([]byte, error) {
	return n.CallInto(ctx, to, method, nil, request...)
}

// CallInto is Call with the reply in buffer, if it fits there.
func (n *Network) CallInto(ctx context.Context, to Peer, method string, buffer []byte, request ...[]byte) ([]byte, error) {
	var span tracing.Span
	if trace.SpanContextFromContext(ctx).IsValid() { // routine calls begin no trace
		ctx, span = tracing.Start(ctx, "peer.call "+method, clientSpan...)
	}
	defer span.End(nil) // the error's text may show a key
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(n.pingEvery, func() { cancel(n.watch(ctx, to)) }).Stop()
	reply, err := n.call(ctx, to, method, buffer, request)
	if err != nil {
		span.Fail("error")
		return nil, fmt.Errorf("server %s: %w", to.Address, err)
	}
	return reply, nil
}

// watch returns once ctx has ended, or with the reason for ending it.
func (n *Network) watch(ctx context.Context, to Peer) error {
	for {
		asking, cancel := context.WithTimeout(ctx, n.pingTimeout)
		_, err := n.call(asking, to, pingMethod, nil, nil)
		cancel()
		if err != nil {
			// Not wrapped: that the ping was not sent says nothing of the call.
			return errors.New("it has stopped answering: " + err.Error())
		}
		select {
		case <-time.After(n.pingEvery):
		case <-ctx.Done():
			return nil
		}
	}
}

func notSent(cause error) error { return fmt.Errorf("%w: %w", ErrNotSent, cause) }

// blame prefers the end of ctx to the failure of I/O that it brought about.
func blame(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil:
		return err
	case errors.Is(cause, ErrNotSent): // that was another call, as in an errgroup
		return ctx.Err()
	case errors.Is(cause, ctx.Err()):
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

func (n *Network) call(ctx context.Context, to Peer, method string, buffer []byte, request [][]byte) ([]byte, error) {
	switch size := totalBytes(request); {
	case size > MaxMessageBytes:
		return nil, notSent(tooLarge("request", size))
	case max(len(method), len(to.Run), len(n.options.Self)) > maxNameBytes:
		return nil, notSent(fmt.Errorf("a method or a run has a name over %d bytes", maxNameBytes))
	case ctx.Err() != nil:
		return nil, notSent(blame(ctx, nil))
	}
	c, err := n.acquire(to)
	if err != nil {
		return nil, notSent(err)
	}
	reusable := false
	defer func() { n.release(to, c, reusable) }()
	if c == nil {
		if c, err = n.dial(ctx, to); err != nil {
			return nil, notSent(blame(ctx, err))
		}
	}
	stop := context.AfterFunc(ctx, c.close)
	defer func() { reusable = stop() && reusable }()

	if err := c.write(kindCall, appendCallHead(nil, method, trace.SpanContextFromContext(ctx)), request...); err != nil {
		return nil, notSent(blame(ctx, err))
	}
	k, body, err := c.read(buffer, MaxMessageBytes)
	if err != nil {
		return nil, fmt.Errorf("no reply: %w", blame(ctx, err))
	}
	// A crash ends its connection.
	reusable = k == kindReply || k == kindRefused || k == kindFailed && string(body) != errCrashed.Error()
	switch k {
	case kindReply:
		return body, nil
	case kindFailed:
		return nil, errors.New(string(body))
	case kindRefused, kindGoodbye:
		return nil, notSent(errors.New(string(body)))
	default:
		return nil, errMalformed
	}
}

func (n *Network) dial(ctx context.Context, to Peer) (*outbound, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	// The probes end an idle connection to a machine that has vanished.
	plain := &net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}}
	dial := plain.DialContext
	if n.options.TLS != nil {
		dial = (&tls.Dialer{NetDialer: plain, Config: n.options.TLS}).DialContext
	}
	stream, err := dial(ctx, "tcp", to.Address)
	if err != nil {
		return nil, err
	}
	c := &outbound{link: newLink(stream)}
	stop := context.AfterFunc(ctx, c.close)
	if err = c.introduce(&n.options, to.Run); !stop() {
		err = fmt.Errorf("no answer within %v", handshakeTimeout)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("handshake: %w", err)
	}
	return c, nil
}

// acquire takes a place in the peer's pool, with a connection if one is idle and still open.
func (n *Network) acquire(to Peer) (*outbound, error) {
	for {
		c, err := n.take(to)
		// Nothing is due on an idle connection but a goodbye, or its end.
		if c == nil || c.in.Buffered() == 0 && c.quiet() {
			return c, err
		}
		n.release(to, c, false)
	}
}

func (n *Network) take(to Peer) (c *outbound, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.mu.pools[to]
	if p == nil {
		p = new(pool)
		n.mu.pools[to] = p
	}
	if p.busy >= maxOutbound {
		return nil, fmt.Errorf("%d calls to it are under way, which is the limit", maxOutbound)
	}
	p.busy++
	if last := len(p.idle) - 1; last >= 0 {
		c = p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
	}
	return c, nil
}

// release gives up a place in the pool. c is nil if dialling failed.
func (n *Network) release(to Peer, c *outbound, reusable bool) {
	n.mu.Lock()
	p := n.mu.pools[to]
	p.busy--
	if reusable = reusable && !n.mu.stopping; reusable {
		c.idleSince, p.idle = time.Now(), append(p.idle, c)
		n.expireLaterLocked()
	} else if p.busy+len(p.idle) == 0 {
		delete(n.mu.pools, to)
	}
	n.mu.Unlock()
	if c != nil && !reusable {
		c.close()
	}
}

func (n *Network) expireLaterLocked() {
	if n.mu.expiry == nil {
		n.mu.expiry = time.AfterFunc(idleTimeout/4, func() { n.expire(idleTimeout) })
	}
}

// expire closes the connections that have been idle for that long.
func (n *Network) expire(idle time.Duration) {
	var old []*outbound
	n.mu.Lock()
	if n.mu.expiry != nil {
		n.mu.expiry.Stop()
		n.mu.expiry = nil
	}
	for to, p := range n.mu.pools {
		p.idle = slices.DeleteFunc(p.idle, func(c *outbound) bool {
			expired := time.Since(c.idleSince) >= idle
			if expired {
				old = append(old, c)
			}
			return expired
		})
		if len(p.idle) > 0 {
			n.expireLaterLocked()
		} else if p.busy == 0 {
			delete(n.mu.pools, to)
		}
	}
	n.mu.Unlock()
	for _, c := range old {
		c.close()
	}
}
