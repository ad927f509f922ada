package wire

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"tabletd/internal/codec"
	"tabletd/internal/peer"
)

const (
	// peekTimeout is how long a refusal waits for the header it should answer.
	peekTimeout = 500 * time.Millisecond
	// lingerTimeout is how long a dismissed client may stay silent before the
	// connection is closed on it.
	lingerTimeout = 2 * time.Second
	// maxPeekBytes covers any header, and a writer's id after it.
	maxPeekBytes = 1 << 10
)

var (
	errUnframed = errors.New("this server needs Thrift's framed transport, and the client sent no frame")
	errJSON     = errors.New("this server speaks Thrift's compact and binary protocols on the framed transport, not JSON")
	errHTTP     = errors.New("this port speaks Thrift, not HTTP; the status page and metrics are on the --http-listen address")
	errTLS      = errors.New("this Thrift port does not use TLS")
	errPeer     = errors.New("this server takes no calls from other servers")
	errNoTLS    = errors.New("this Thrift port needs TLS")
)

// foreignClient returns how to refuse a client whose four bytes are not a
// frame's length, or nil if they may be one.
func (c *conn) foreignClient(prefix []byte) func() {
	switch {
	case prefix[0] == thrift.COMPACT_PROTOCOL_ID, prefix[0] == thrift.VERSION_1>>24 && prefix[1] == 1:
		return c.refuseUnframed
	case c.spokeThrift:
		return nil
	case isHTTP(prefix):
		return c.refuseHTTP
	case string(prefix) == peer.Magic[:codec.FramePrefix]:
		return func() { c.refuse(errPeer, []byte(errPeer.Error()+"\n")) }
	case prefix[0] == 0x16 && prefix[1] == 3:
		// Given plain text, TLS libraries say that the server does not speak TLS.
		return func() { c.refuse(errTLS, []byte(errTLS.Error()+"\n")) }
	case string(prefix) == `[1,"`:
		return func() { c.refuse(errJSON, appendJSONException(nil, c.peek(jsonCall.Match))) }
	}
	return nil
}

func isHTTP(prefix []byte) bool {
	switch string(prefix[:4]) {
	case "GET ", "HEAD", "POST", "PUT ", "DELE", "CONN", "OPTI", "TRAC", "PATC", "PRI ":
		return true
	}
	return false
}

func (c *conn) refuseHTTP() {
	body := errHTTP.Error() + "\n"
	c.refuse(errHTTP, fmt.Appendf(nil, "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body))
}

func (c *conn) refuseUnframed() {
	h, _, _ := codec.ParseHeader(c.peek(hasHeader))
	c.refuse(errUnframed, exceptionFrame(h, thrift.PROTOCOL_ERROR, errUnframed)[codec.FramePrefix:])
}

var jsonCall = regexp.MustCompile(`^\[1,"(?:\w+:)?(\w+)",\d,(-?\d+),`)

func appendJSONException(dst, message []byte) []byte {
	name, seq := []byte{}, []byte("0")
	if call := jsonCall.FindSubmatch(message); call != nil {
		name, seq = call[1], call[2]
	}
	return fmt.Appendf(dst, `[1,"%s",%d,%s,{"1":{"str":%q},"2":{"i32":%d}}]`,
		name, thrift.EXCEPTION, seq, errJSON, thrift.INVALID_PROTOCOL)
}

// refuseUnreadable answers a frame that does not start with a header.
func (c *conn) refuseUnreadable(message []byte, cause error) {
	h, _, _ := codec.ParseHeader(message)
	switch {
	case len(message) > 0 && message[0] == '[':
		c.refuse(errJSON, codec.EndFrame(appendJSONException(codec.StartFrame(nil), message)))
	case c.server.routes[string(message)] != nil:
		// Unframed old-style binary: the name's length passed for a frame's.
		h = codec.Header{Protocol: codec.Binary, Name: message}
		c.refuse(errUnframed, exceptionFrame(h, thrift.PROTOCOL_ERROR, errUnframed)[codec.FramePrefix:])
	default:
		c.dismiss(h, thrift.PROTOCOL_ERROR, cause)
	}
}

// refuseCutFrame ends a connection whose frame stopped after the bytes in start.
func (c *conn) refuseCutFrame(start []byte, err error) bool {
	h, _, _ := codec.ParseHeader(start)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.dismiss(h, thrift.PROTOCOL_ERROR, fmt.Errorf("a frame was not finished within %v", c.server.options.IOTimeout))
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		c.dismiss(h, thrift.PROTOCOL_ERROR, errors.New("the connection ended within a frame"))
	}
	return false
}

// refuseOversized rejects a frame whose length has been read, and skips its
// bytes: the client reads no reply until it has sent them all.
func (c *conn) refuseOversized(size int) bool {
	options := &c.server.options
	cause := fmt.Errorf("a frame of %d bytes is over the limit of %d set by general.server.message.size.max",
		size, options.MaxFrameBytes)
	h, args, err := codec.ParseHeader(c.peek(func(start []byte) bool {
		h, args, err := codec.ParseHeader(start)
		return err == nil && (expectsReply(h, c.server.routes[string(h.Name)]) || codec.UpdateWriter(h.Protocol, args) != nil)
	}))
	if err != nil {
		c.dismiss(h, thrift.PROTOCOL_ERROR, cause)
		return false
	}
	r := c.server.routes[string(h.Name)]
	c.server.observe(r, 0, OutcomeOversized)
	if expectsReply(h, r) {
		c.logRefusal(cause)
	} else if writer := codec.UpdateWriter(h.Protocol, args); r != nil && writer != nil && options.UpdateLost != nil {
		options.UpdateLost(string(writer), cause)
	}
	if !c.reject(h, r, thrift.PROTOCOL_ERROR, cause) {
		return false
	}
	c.readWithin(options.IOTimeout)
	_, err = c.in.Discard(size)
	c.readForever()
	return err == nil
}

func (c *conn) refusePastLimit() {
	var h codec.Header
	start := c.peek(func(b []byte) bool { return len(b) > codec.FramePrefix && hasHeader(b[codec.FramePrefix:]) })
	if len(start) > codec.FramePrefix {
		h, _, _ = codec.ParseHeader(start[codec.FramePrefix:])
	}
	c.dismiss(h, thrift.UNKNOWN_APPLICATION_EXCEPTION,
		fmt.Errorf("the server has the %d connections that general.server.connections.max allows", c.server.options.MaxConnections))
}

func (c *conn) refuseHandshake(err error) {
	plain, ok := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case ok && plain.Conn != nil && isHTTP(plain.RecordHeader[:]):
		c.refuseHTTP()
	case ok && plain.Conn != nil:
		h, _, _ := codec.ParseHeader(plain.RecordHeader[codec.FramePrefix:])
		c.dismiss(h, thrift.PROTOCOL_ERROR, errNoTLS)
	case !errors.Is(err, io.EOF) && !c.server.isStopping(): // a bare connect is a health check
		c.logRefusal(fmt.Errorf("TLS handshake: %w", err))
	}
}

func hasHeader(start []byte) bool {
	_, _, err := codec.ParseHeader(start)
	return err == nil
}

// peek returns the unread bytes once they are enough, or no more come soon.
func (c *conn) peek(enough func([]byte) bool) []byte {
	c.readWithin(peekTimeout)
	for stalled := false; ; {
		start, _ := c.in.Peek(c.in.Buffered())
		if stalled || len(start) >= maxPeekBytes || enough(start) {
			return start
		}
		_, err := c.in.Peek(len(start) + 1)
		stalled = err != nil
	}
}

// dismiss answers with an exception that ends the connection.
func (c *conn) dismiss(h codec.Header, code int32, cause error) {
	c.refuse(cause, exceptionFrame(h, code, cause))
}

func (c *conn) refuse(cause error, answer []byte) {
	c.logRefusal(cause)
	c.lastWords(answer)
}

// lastWords sends answer, then reads until the client is done. Closing with
// bytes unread would reset the connection, which can destroy the answer.
func (c *conn) lastWords(answer []byte) {
	if !c.write(answer) {
		return
	}
	if half, ok := c.stream.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	for end := time.Now().Add(c.server.options.IOTimeout); time.Now().Before(end); {
		c.readWithin(min(lingerTimeout, time.Until(end)))
		if _, err := io.CopyN(io.Discard, c.socket, 64<<10); err != nil {
			return
		}
	}
}

func (c *conn) logRefusal(cause error) {
	c.server.options.Logger.Warn("refused a Thrift client", "client", ClientAddress(c.ctx), "cause", cause)
}
