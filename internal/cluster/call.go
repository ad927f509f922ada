package cluster

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"tabletd/internal/catalog"
	"tabletd/internal/peer"
	"tabletd/internal/tserver"
)

// errNoAnswer says that another server may or may not have run a call.
var errNoAnswer = errors.New("a forwarded call got no answer")

// methods has what registers each one's handler.
var methods []func(*Host)

// method is a call between servers. Its request and reply travel as JSON, and one
// that is [bulky] brings raw bytes too.
type method[Request, Reply any] struct {
	name  string
	serve func(*Host, context.Context, *Request) (Reply, error)
}

// none is a request or a reply that says nothing.
type none struct{}

// bulky is a message with cells in it, which JSON would be too slow for.
type bulky interface {
	appendBulk(dst []byte) []byte
	// parseBulk may point into its argument, for as long as the call lasts.
	parseBulk([]byte) error
}

type envelope[T any] struct {
	// Version is that of the caller's catalog.
	Version catalog.Version `json:"version,omitempty"`
	Error   *wireError      `json:"error,omitempty"`
	Message T               `json:"message"`
}

func (e envelope[T]) appendTo(dst []byte) ([]byte, error) {
	header, err := json.Marshal(e)
	dst = append(binary.AppendUvarint(dst, uint64(len(header))), header...)
	if b, ok := any(&e.Message).(bulky); ok {
		dst = b.appendBulk(dst)
	}
	return dst, err
}

func (e *envelope[T]) parse(b []byte) error {
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return errors.New("a message from another server is cut short")
	}
	header, bulk := b[n:n+int(size)], b[n+int(size):]
	if err := json.Unmarshal(header, e); err != nil || e.Error != nil {
		return err
	}
	if b, ok := any(&e.Message).(bulky); ok {
		return b.parseBulk(bulk)
	}
	return nil
}

// newMethod is for package-level variables.
func newMethod[Request, Reply any](name string, serve func(*Host, context.Context, *Request) (Reply, error)) *method[Request, Reply] {
	m := &method[Request, Reply]{name, serve}
	methods = append(methods, func(h *Host) {
		h.peers.Fill(name, func(ctx context.Context, _ string, request []byte, buffer *[]byte) ([]byte, error) {
			reply, err := m.answer(ctx, h, request)
			if err != nil {
				return envelope[Reply]{Error: packError(err)}.appendTo(nil)
			}
			*buffer, err = envelope[Reply]{Message: reply}.appendTo((*buffer)[:0])
			return *buffer, err
		})
	})
	return m
}

// newAction is newMethod for a call that returns nothing.
func newAction[Request any](name string, serve func(*Host, context.Context, *Request) error) *method[Request, none] {
	return newMethod(name, func(h *Host, ctx context.Context, r *Request) (none, error) { return none{}, serve(h, ctx, r) })
}

func (m *method[Request, Reply]) answer(ctx context.Context, h *Host, request []byte) (reply Reply, err error) {
	var e envelope[Request]
	if err := e.parse(request); err != nil {
		return reply, fmt.Errorf("read a call of %s: %w", m.name, err)
	}
	if err := h.catalog.Reach(ctx, e.Version); err != nil {
		return reply, fmt.Errorf("%w: %w", peer.ErrNotSent, err)
	}
	if r, ok := any(&e.Message).(interface{ free() }); ok {
		defer r.free()
	}
	if reply, err = m.serve(h, ctx, &e.Message); ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		// A caller that still listens was cut short by this server's shutdown, and may try the next owner.
		err = &remoteError{err.Error(), []error{err, tserver.ErrStopping}}
	}
	return reply, err
}

// call runs the method on a member, which may be this one. Its own errors keep
// their kinds; any other matches peer.ErrNotSent or errNoAnswer.
func (m *method[Request, Reply]) call(ctx context.Context, h *Host, to *catalog.Member, request *Request) (Reply, error) {
	return m.callInto(ctx, h, to, request, nil)
}

// callInto is call with the reply's bulk in a buffer, if it fits there.
func (m *method[Request, Reply]) callInto(ctx context.Context, h *Host, to *catalog.Member, request *Request, into []byte) (reply Reply, err error) {
	if to.Run == h.run {
		return m.serve(h, ctx, request)
	}
	buffer := buffers.Get().(*[]byte)
	defer recycle(buffer)
	if *buffer, err = (envelope[Request]{Version: h.catalog.Version(), Message: *request}).appendTo((*buffer)[:0]); err != nil {
		return reply, err
	}
	h.counts.forwarded.Add(1)
	answer, err := h.send(ctx, to, m.name, *buffer, into)
	var e envelope[Reply]
	if err == nil {
		err = e.parse(answer)
	}
	if err == nil {
		return e.Message, e.Error.unpack()
	}
	h.counts.forwardsFailed.Add(1)
	if !errors.Is(err, peer.ErrNotSent) {
		err = fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	return reply, err
}

// do is call for a caller that wants no reply.
func (m *method[Request, Reply]) do(ctx context.Context, h *Host, to *catalog.Member, request *Request) error {
	_, err := m.call(ctx, h, to, request)
	return err
}

// maxPooledBytes keeps one huge call from pinning its memory for good.
const maxPooledBytes = 4 << 20

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buffer *[]byte) {
	if cap(*buffer) <= maxPooledBytes {
		buffers.Put(buffer)
	}
}
