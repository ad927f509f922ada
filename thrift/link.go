package thrift

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"time"

	apache "github.com/apache/thrift/lib/go/thrift"

	"tabletd/internal/codec"
)

const (
	// maxReplyBytes is far above any server's limit, and below what the first
	// bytes of an HTTP reply would mean as a length.
	maxReplyBytes = 1 << 30
	// maxKeptBytes is the largest buffer kept between calls.
	maxKeptBytes = 4 << 20
)

var (
	errClosed      = fmt.Errorf("the client is closed: %w", net.ErrClosed)
	errUpdatesLost = errors.New("the connection broke before this writer's updates were flushed, so some may be lost")
)

// link is a connection that is dialled again after it breaks.
type link struct {
	address  string
	tls      *tls.Config
	protocol codec.Protocol
	timeout  time.Duration

	life    context.Context // ends at close
	endLife context.CancelFunc

	// turn has room for one token, whose sender owns the fields below.
	turn           chan struct{}
	socket         net.Conn // nil when broken
	stream         net.Conn // socket, or TLS over it
	in             *bufio.Reader
	stopClosing    func() bool
	seq            int32
	request, reply []byte
	// unflushed has the writers with unacknowledged updates: true once the
	// connection that carried them has broken.
	unflushed map[string]bool
}

func newLink(address string, config *tls.Config, protocol codec.Protocol, timeout time.Duration) *link {
	l := &link{
		address: address, tls: config, protocol: protocol, timeout: timeout,
		turn: make(chan struct{}, 1), unflushed: map[string]bool{},
	}
	l.life, l.endLife = context.WithCancel(context.Background())
	return l
}

func (l *link) close() error {
	l.endLife() // interrupts whoever has the turn
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	return l.disconnect()
}

// withTurn runs f alone on the link, with a context that has a deadline.
func (l *link) withTurn(ctx context.Context, f func(context.Context) error) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
	}
	if err := l.interruption(ctx); err != nil {
		return err
	}
	return f(ctx)
}

func (l *link) interruption(ctx context.Context) error {
	if l.life.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

func (l *link) connect(ctx context.Context) error {
	if l.socket != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	dial := new(net.Dialer).DialContext
	if l.tls != nil {
		dial = (&tls.Dialer{Config: l.tls}).DialContext
	}
	stream, err := dial(ctx, "tcp", l.address)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", l.address, err)
	}
	socket := stream
	if secure, ok := stream.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	l.socket, l.stream, l.in = socket, stream, bufio.NewReader(stream)
	l.stopClosing = context.AfterFunc(l.life, func() { _ = socket.Close() })
	return nil
}

func (l *link) disconnect() error {
	if l.socket == nil {
		return nil
	}
	l.stopClosing()
	err := l.socket.Close()
	l.socket, l.stream, l.in = nil, nil, nil
	for writer := range l.unflushed {
		l.unflushed[writer] = true
	}
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// start begins the next request, to which the caller appends the arguments.
func (l *link) start(method string, kind apache.TMessageType) []byte {
	l.seq++
	return codec.AppendHeader(codec.StartFrame(l.request), l.protocol, method, kind, l.seq)
}

// exchange sends a request, and returns the body of its reply, which is read
// into *buffer. A nil buffer means that no reply comes.
func (l *link) exchange(ctx context.Context, method string, request []byte, buffer *[]byte) ([]byte, error) {
	if len(request) > math.MaxInt32 {
		return nil, fmt.Errorf("%s: a request of %d bytes does not fit a Thrift frame", method, len(request))
	}
	if cap(request) <= maxKeptBytes {
		l.request = request
	}
	if err := l.connect(ctx); err != nil {
		return nil, err
	}
	socket := l.socket
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	var body []byte
	_, err := l.stream.Write(codec.EndFrame(request))
	if err == nil && buffer != nil {
		body, err = l.receive(method, buffer)
	}
	// After any other exception the server may be closing the connection.
	raised, isRaised := errors.AsType[apache.TApplicationException](err)
	if !stop() || err != nil && (!isRaised || raised.TypeId() != apache.INTERNAL_ERROR) {
		_ = l.disconnect()
	}
	if err == nil || isRaised {
		return body, err
	}
	if cause := l.interruption(ctx); cause != nil {
		err = cause
	}
	return nil, fmt.Errorf("%s at %s: %w", method, l.address, err)
}

func (l *link) receive(method string, buffer *[]byte) ([]byte, error) {
	prefix, err := l.in.Peek(codec.FramePrefix)
	if err != nil {
		return nil, fmt.Errorf("no reply: %w", err)
	}
	size := binary.BigEndian.Uint32(prefix)
	if size > maxReplyBytes {
		return nil, fmt.Errorf("the reply starts with %q, which is not a Thrift frame: is this the server's Thrift port?", prefix)
	}
	_, _ = l.in.Discard(codec.FramePrefix)
	if *buffer, err = codec.ReadMessage(l.in, *buffer, int(size)); err != nil {
		return nil, fmt.Errorf("the reply was cut short: %w", err)
	}
	h, body, err := codec.ParseHeader(*buffer)
	switch {
	case err != nil:
		return nil, err
	case h.Type == apache.EXCEPTION: // a refused connection is told so under any name
		raised := apache.NewTApplicationException(apache.UNKNOWN_APPLICATION_EXCEPTION, "")
		if err := codec.Read(h.Protocol, body, raised); err != nil {
			return nil, err
		}
		return nil, raised
	case h.Type != apache.REPLY || h.Protocol != l.protocol || h.Seq != l.seq || string(h.Name) != method:
		return nil, errors.New("the reply does not match the call")
	}
	return body, nil
}

func (l *link) exchangeInto(ctx context.Context, method string, request []byte, result apache.TStruct) error {
	body, err := l.exchange(ctx, method, request, &l.reply)
	if cap(l.reply) > maxKeptBytes {
		l.reply = nil
	}
	if err != nil {
		return err
	}
	if err := codec.Read(l.protocol, body, result); err != nil {
		return fmt.Errorf("reply to %s: %w", method, err)
	}
	return nil
}

func (l *link) update(ctx context.Context, request []byte, writer string) error {
	if l.unflushed[writer] {
		return errUpdatesLost
	}
	if err := l.connect(ctx); err != nil {
		return err
	}
	l.unflushed[writer] = false
	_, err := l.exchange(ctx, "update", request, nil)
	return err
}

// flush sends flush or closeWriter. On a new connection the server would
// acknowledge only the updates that happened to reach it.
func (l *link) flush(ctx context.Context, method string, request []byte, result apache.TStruct, writer string) error {
	lost := l.unflushed[writer]
	if err := l.exchangeInto(ctx, method, request, result); err != nil {
		return err
	}
	if !lost || method == "closeWriter" {
		delete(l.unflushed, writer)
	}
	if lost {
		return errUpdatesLost
	}
	return nil
}
