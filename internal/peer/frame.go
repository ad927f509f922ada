package peer

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// kind says what a frame holds.
type kind byte

const (
	kindGreeting kind = iota + 1
	kindHello
	kindWelcome
	kindCall
	kindReply
	kindFailed  // the handler ran, and this is its error
	kindRefused // no handler ran, for this reason
	kindGoodbye // as kindRefused, and none will run on this connection
)

const (
	frameHeaderBytes = 5
	maxNameBytes     = 255
	traceBytes       = len(trace.TraceID{}) + len(trace.SpanID{}) + 1
	maxCallBytes     = 2 + maxNameBytes + traceBytes + MaxMessageBytes

	readBufferBytes = 4 << 10
	// tlsRecordBytes is the most that TLS sends as one record.
	tlsRecordBytes = 16 << 10
)

var errMalformed = errors.New("a malformed message from a peer")

// link is a connection that carries frames.
type link struct {
	socket net.Conn // closing it never blocks
	stream net.Conn // socket, or TLS over it
	in     *bufio.Reader
}

func newLink(stream net.Conn) link {
	l := link{socket: stream, stream: stream, in: bufio.NewReaderSize(stream, readBufferBytes)}
	if secure, ok := stream.(*tls.Conn); ok {
		l.socket = secure.NetConn()
	}
	return l
}

func (l *link) close() { _ = l.socket.Close() }

// Setting a deadline fails only on a closed connection, as the next read or write then does.
func (l *link) readWithin(d time.Duration) { _ = l.socket.SetReadDeadline(time.Now().Add(d)) }
func (l *link) readForever()               { _ = l.socket.SetReadDeadline(time.Time{}) }

var recordPool = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, tlsRecordBytes) }}

// write sends a frame of head and then parts. After an error, the other side
// cannot have all of it.
func (l *link) write(k kind, head []byte, parts ...[]byte) error {
	start := append(make([]byte, frameHeaderBytes, frameHeaderBytes+len(head)), head...)
	start[0] = byte(k)
	binary.BigEndian.PutUint32(start[1:], uint32(len(head)+totalBytes(parts)))
	frame := append(make(net.Buffers, 0, 1+len(parts)), start)
	for _, part := range parts {
		if len(part) > 0 { // writing one could fail after the frame's last byte has gone
			frame = append(frame, part)
		}
	}
	_ = l.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
	if l.stream == l.socket {
		_, err := frame.WriteTo(l.socket) // one system call, and no copy
		return err
	}
	out := recordPool.Get().(*bufio.Writer)
	defer recordPool.Put(out)
	defer out.Reset(nil)
	out.Reset(l.stream)
	_, _ = frame.WriteTo(out) // Flush has the error
	return out.Flush()
}

// read returns the next frame, in buffer if it fits there.
func (l *link) read(buffer []byte, limit int) (kind, []byte, error) {
	header, err := l.in.Peek(frameHeaderBytes)
	if err != nil {
		return 0, buffer, err
	}
	k, size := kind(header[0]), binary.BigEndian.Uint32(header[1:])
	if k < kindGreeting || k > kindGoodbye || size > uint32(limit) {
		return 0, buffer, errMalformed
	}
	_, _ = l.in.Discard(frameHeaderBytes)
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err = io.ReadFull(l.in, buffer)
	return k, buffer, err
}

func totalBytes(parts [][]byte) (n int) {
	for _, part := range parts {
		n += len(part)
	}
	return n
}

func tooLarge(what string, size int) error {
	return fmt.Errorf("a %s of %d bytes is over the limit of %d between servers", what, size, MaxMessageBytes)
}

// appendShort appends at most maxNameBytes, after their length.
func appendShort[T string | []byte](dst []byte, field T) []byte {
	return append(append(dst, byte(len(field))), field...)
}

// cutShort reads what appendShort wrote.
func cutShort(b []byte) (field, rest []byte, ok bool) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return nil, nil, false
	}
	end := 1 + int(b[0])
	return b[1:end], b[end:], true
}

// appendCallHead appends what comes before a request.
func appendCallHead(dst []byte, method string, caller trace.SpanContext) []byte {
	dst = appendShort(dst, method)
	if !caller.IsValid() {
		return append(dst, 0)
	}
	traceID, spanID := caller.TraceID(), caller.SpanID()
	return appendShort(dst, slices.Concat(traceID[:], spanID[:], []byte{byte(caller.TraceFlags())}))
}

func parseCall(b []byte) (method []byte, caller trace.SpanContext, request []byte, err error) {
	method, b, _ = cutShort(b)
	span, request, ok := cutShort(b)
	if !ok || len(span) != 0 && len(span) != traceBytes {
		return nil, caller, nil, errMalformed
	}
	if len(span) != 0 {
		caller = trace.NewSpanContext(trace.SpanContextConfig{
			TraceID: trace.TraceID(span), SpanID: trace.SpanID(span[16:]), TraceFlags: trace.TraceFlags(span[24]), Remote: true,
		})
	}
	return method, caller, request, nil
}
