package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/codec"
	"tabletd/internal/tracing"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

const (
	proxyPrefix = "AccumuloProxy:"
	adminPrefix = "TabletAdmin:"
)

// route is a known method.
type route struct {
	name      string // as Observe hears it
	bareName  string // replies do not name the service
	oneway    bool
	direct    DirectFunc
	generated thrift.TProcessorFunction
	// spanOptions are made once, so that a call allocates nothing for them.
	spanOptions []trace.SpanStartOption
}

func buildRoutes(o Options) map[string]*route {
	routes := map[string]*route{}
	addProxy := func(r *route) {
		r.oneway = r.name == "update"
		routes[r.name], routes[proxyPrefix+r.name] = r, r
	}
	if o.Proxy != nil {
		for name, method := range proxy.NewAccumuloProxyProcessor(o.Proxy).ProcessorMap() {
			addProxy(&route{name: name, generated: method})
		}
	}
	for name, method := range o.Direct {
		addProxy(&route{name: name, direct: method})
	}
	if o.Admin != nil {
		for name, method := range admin.NewTabletAdminProcessor(o.Admin).ProcessorMap() {
			routes[adminPrefix+name] = &route{name: adminPrefix + name, generated: method}
		}
	}
	for _, r := range routes {
		r.bareName = strings.TrimPrefix(r.name, adminPrefix)
		r.spanOptions = []trace.SpanStartOption{
			trace.WithSpanKind(trace.SpanKindServer),
			trace.WithAttributes(attribute.String("rpc.system.name", "thrift"), attribute.String("rpc.method", r.name)),
		}
	}
	return routes
}

// expectsReply goes by the name where it can: old clients send update as CALL.
func expectsReply(h codec.Header, r *route) bool {
	if r != nil {
		return !r.oneway
	}
	return h.Type != thrift.ONEWAY
}

// request is the call that a connection is serving.
type request struct {
	ctx     context.Context
	span    tracing.Span
	header  codec.Header
	route   *route
	started time.Time
	running bool // its handler has not returned
	call    Call
}

// serveMessage handles the contents of a frame, and reports whether to go on.
func (c *conn) serveMessage(message []byte) bool {
	h, args, err := codec.ParseHeader(message)
	if err != nil {
		c.refuseUnreadable(message, err)
		return false
	}
	c.spokeThrift = true
	r := c.server.routes[string(h.Name)]
	switch {
	case h.Type != thrift.CALL && h.Type != thrift.ONEWAY:
		c.dismiss(h, thrift.INVALID_MESSAGE_TYPE_EXCEPTION, fmt.Errorf("message type %d is not a call", h.Type))
		return false
	case c.unreported != nil && expectsReply(h, r):
		c.dismissForUnreported(h)
		return false
	case r == nil:
		defer c.releaseBuffers()
		return c.reject(h, nil, thrift.UNKNOWN_METHOD, c.server.unknownMethod(h.Name))
	case !c.markBusy(!r.oneway):
		return false
	}
	ctx, span := tracing.Start(c.ctx, r.name, r.spanOptions...)
	c.current = request{ctx: ctx, span: span, header: h, route: r, started: time.Now(), running: true}
	call := &c.current.call
	*call = Call{
		Protocol: h.Protocol, Args: args, MaxReply: codec.FramePrefix + c.server.options.MaxFrameBytes,
		Reply: codec.AppendHeader(codec.StartFrame(c.buffers.reply), h.Protocol, r.bareName, thrift.REPLY, h.Seq),
	}
	var outcome Outcome
	if relay := c.server.options.Relay; relay != nil {
		outcome, err = relay(ctx, r.name, call)
	}
	if outcome == "" {
		outcome, err = c.server.run(ctx, r, call)
	}
	c.buffers.reply = call.Reply
	return c.finishCall(outcome, err)
}

func (s *Server) unknownMethod(name []byte) error {
	if s.routes[adminPrefix+string(name)] != nil {
		return fmt.Errorf(`unknown method %q: call it through a multiplexed protocol named "TabletAdmin"`, name)
	}
	return fmt.Errorf("unknown method %q", name)
}

// Run runs a call that reached another server. With [OutcomeOK] or
// [OutcomeException] it has appended the result's struct to call.Reply; any other
// outcome comes with an error. The call is neither relayed again nor observed.
func (s *Server) Run(ctx context.Context, method string, call *Call) (Outcome, error) {
	r := s.routes[method]
	if r == nil {
		return OutcomeError, s.unknownMethod([]byte(method))
	}
	return s.run(ctx, r, call)
}

func (s *Server) run(ctx context.Context, r *route, call *Call) (_ Outcome, err error) {
	if screen := s.options.Screen; screen != nil {
		if ctx, call.Args, err = screen(ctx, r.name, call.Protocol, call.Args); err != nil {
			return OutcomeError, err
		}
	}
	if r.direct == nil {
		return runGenerated(ctx, r, call)
	}
	start := call.Reply
	if err = r.direct(ctx, call); err != nil {
		call.Reply = start
		return call.Raise(r.name, err)
	}
	if len(call.Reply) == len(start) {
		call.Reply = append(call.Reply, thrift.STOP)
	}
	return OutcomeOK, nil
}

// Raise appends the result that raises err, if the method declares it, and
// returns the call's end as [Server.Run] does.
func (c *Call) Raise(method string, err error) (Outcome, error) {
	var declared bool
	if c.Reply, declared = codec.AppendException(c.Reply, c.Protocol, method, err); declared {
		return OutcomeException, nil
	}
	return failure(err)
}

func runGenerated(ctx context.Context, r *route, call *Call) (Outcome, error) {
	start := len(call.Reply)
	reply, err := codec.Process(ctx, call.Reply, codec.Header{Protocol: call.Protocol}, call.Args, r.generated)
	// Generated code writes a header of its own, unless the method is oneway.
	h, result, bad := codec.ParseHeader(reply[start:])
	call.Reply = append(reply[:start], result...)
	switch {
	case err == nil:
		return OutcomeOK, nil
	case bad == nil && h.Type == thrift.REPLY:
		return OutcomeException, nil
	}
	return failure(err)
}

func failure(err error) (Outcome, error) {
	if errors.Is(err, codec.ErrMalformed) {
		return OutcomeMalformed, err
	}
	return OutcomeError, err
}

// logCrash must run on the goroutine that crashed, to show its stack.
func (c *conn) logCrash(recovered any) error {
	if recovered == nil {
		recovered = "runtime.Goexit"
	}
	c.server.options.Logger.ErrorContext(c.current.ctx, "a Thrift handler crashed", "method", c.current.route.name,
		"client", ClientAddress(c.ctx), "cause", fmt.Sprint(recovered), "stack", string(debug.Stack()))
	return errors.New("the handler crashed; the server's log has the cause")
}

// finishCall sends the current call's reply or error, and reports whether to go on.
func (c *conn) finishCall(outcome Outcome, err error) bool {
	h, r, started := c.current.header, c.current.route, c.current.started
	if outcome != OutcomeOK {
		c.current.span.Fail(string(outcome))
	}
	c.current.span.End(nil) // the error's text is for the caller, whom it may show a key
	c.current = request{}
	c.stopWatching()
	c.server.observe(r, time.Since(started), outcome)
	ok := true
	switch {
	case r.oneway && errors.Is(err, ErrCloseConnection):
		c.logRefusal(err)
		ok = false
	case outcome == OutcomeMalformed:
		ok = c.reject(h, r, thrift.PROTOCOL_ERROR, fmt.Errorf("arguments of %s: %w", r.name, err))
	case err != nil:
		ok = c.reject(h, r, thrift.INTERNAL_ERROR, fmt.Errorf("%s %s: %w", internalError, r.name, err))
	case !r.oneway:
		ok = c.write(codec.EndFrame(c.buffers.reply))
	}
	c.releaseBuffers()
	c.markIdle()
	return ok && !c.server.isStopping()
}

// internalError starts the text as Thrift's own servers do; clients match it.
const internalError = "Internal error processing"

func (s *Server) observe(r *route, took time.Duration, outcome Outcome) {
	if r != nil && s.options.Observe != nil {
		s.options.Observe(r.name, took, outcome)
	}
}

// reject fails one call, and reports whether to go on. r is nil for an unknown method.
func (c *conn) reject(h codec.Header, r *route, code int32, cause error) bool {
	if expectsReply(h, r) {
		return c.write(exceptionFrame(h, code, cause))
	}
	if c.unreported == nil {
		c.unreported = cause
		c.server.options.Logger.Warn("a oneway Thrift call failed", "client", ClientAddress(c.ctx), "cause", cause)
	}
	return true
}

func (c *conn) dismissForUnreported(h codec.Header) {
	cause := fmt.Errorf("not run, because an earlier oneway call on this connection failed: %w", c.unreported)
	c.lastWords(exceptionFrame(h, thrift.UNKNOWN_APPLICATION_EXCEPTION, cause))
}

// exceptionFrame answers the call h with a TApplicationException.
func exceptionFrame(h codec.Header, code int32, cause error) []byte {
	name := h.Name[bytes.IndexByte(h.Name, ':')+1:] // replies do not name the service
	frame := codec.AppendHeader(codec.StartFrame(nil), h.Protocol, string(name), thrift.EXCEPTION, h.Seq)
	// Clients decode the text as UTF-8, and writing to memory cannot fail.
	text := bytes.ToValidUTF8([]byte(cause.Error()), []byte("\uFFFD"))
	frame, _ = codec.Append(frame, h.Protocol, thrift.NewTApplicationException(code, string(text)))
	return codec.EndFrame(frame)
}
