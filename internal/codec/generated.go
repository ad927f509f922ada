package codec

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"

	"tabletd/thrift/proxy"
)

// Read decodes the body of a message into a generated struct.
func Read(p Protocol, body []byte, into thrift.TStruct) error {
	s := openStream(p, body, nil)
	if err := into.Read(context.Background(), s); err != nil {
		return s.malformed(err)
	}
	s.release()
	return nil
}

// Append appends a generated struct.
func Append(dst []byte, p Protocol, value thrift.TStruct) ([]byte, error) {
	s := openStream(p, nil, dst)
	if err := value.Write(context.Background(), s); err != nil {
		return dst, err
	}
	return s.release(), nil
}

// Process runs one method of a generated processor on args, and appends its
// reply with the header. If the arguments are malformed it appends nothing and
// says so; any other error is the handler's, and is already in the reply.
func Process(ctx context.Context, dst []byte, h Header, args []byte, method thrift.TProcessorFunction) ([]byte, error) {
	s := openStream(h.Protocol, args, dst)
	ok, err := method.Process(ctx, h.Seq, s, s)
	switch {
	case ok:
		return s.release(), err
	case s.complete:
		return dst, err
	}
	return dst, s.malformed(err)
}

// AppendException appends the result that raises err, if err is an exception
// that method declares. It knows the methods that carry cells, and
// those on scanners and writers.
func AppendException(dst []byte, p Protocol, method string, err error) (out []byte, declared bool) {
	var slot byte
	switch method {
	case "updateAndFlush":
		slot = slotOf(err, is[*proxy.AccumuloException], is[*proxy.AccumuloSecurityException],
			is[*proxy.TableNotFoundException], is[*proxy.MutationsRejectedException])
	case "createScanner", "createBatchScanner", "updateRowConditionally":
		slot = slotOf(err, is[*proxy.AccumuloException], is[*proxy.AccumuloSecurityException], is[*proxy.TableNotFoundException])
	case "updateRowsConditionally":
		slot = slotOf(err, is[*proxy.UnknownWriter], is[*proxy.AccumuloException], is[*proxy.AccumuloSecurityException])
	case "nextK", "nextEntry":
		slot = slotOf(err, is[*proxy.NoMoreEntriesException], is[*proxy.UnknownScanner], is[*proxy.AccumuloSecurityException])
	case "hasNext", "closeScanner":
		slot = slotOf(err, is[*proxy.UnknownScanner])
	case "flush", "closeWriter":
		slot = slotOf(err, is[*proxy.UnknownWriter], is[*proxy.MutationsRejectedException])
	}
	if slot == 0 {
		return dst, false
	}
	// Every exception of the proxy is a struct of one message.
	dst = p.appendField(dst, 0, slot, kindStruct)
	return appendStop(appendStop(p.appendBytesField(dst, 0, 1, []byte(err.Error())))), true
}

func slotOf(err error, slots ...func(error) bool) byte {
	for i, matches := range slots {
		if matches(err) {
			return byte(i + 1)
		}
	}
	return 0
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// stream is the library's protocol over byte slices, held to this package's limits.
type stream struct {
	thrift.TProtocol
	memory
	slab     []byte // spare room for short binary values
	depth    int
	complete bool // the outermost struct has been read
}

// A stream is reused only after success, as the library keeps state about open structs.
var streams [2]sync.Pool

func openStream(p Protocol, in, out []byte) *stream {
	s, _ := streams[p].Get().(*stream)
	if s == nil {
		s = new(stream)
		limits := &thrift.TConfiguration{MaxMessageSize: math.MaxInt32}
		if p == Compact {
			s.TProtocol = thrift.NewTCompactProtocolConf(transport{&s.memory}, limits)
		} else {
			s.TProtocol = thrift.NewTBinaryProtocolConf(transport{&s.memory}, limits)
		}
	}
	s.in, s.out = newReader(p, in), out
	return s
}

func (s *stream) release() []byte {
	p, out := s.in.protocol, s.out
	*s = stream{TProtocol: s.TProtocol}
	streams[p].Put(s)
	return out
}

func (s *stream) malformed(err error) error {
	if s.in.err != nil {
		return s.in.err
	}
	return fmt.Errorf("%w: %w", ErrMalformed, err)
}

func (s *stream) ReadString(context.Context) (string, error) {
	b := s.in.bytes()
	return string(b), s.in.err
}

func (s *stream) ReadBinary(context.Context) ([]byte, error) {
	const slabBytes = 4 << 10
	b := s.in.bytes()
	if len(b) == 0 || len(b) > slabBytes/16 {
		return append([]byte{}, b...), s.in.err
	}
	if len(b) > len(s.slab) {
		s.slab = make([]byte, min(slabBytes, len(b)+s.in.left()))
	}
	n := copy(s.slab, b)
	b, s.slab = s.slab[:n:n], s.slab[n:]
	return b, nil
}

func (s *stream) ReadListBegin(ctx context.Context) (thrift.TType, int, error) {
	element, n, err := s.TProtocol.ReadListBegin(ctx)
	if err != nil {
		return 0, 0, err
	}
	n = s.in.count(uint64(n))
	return element, n, s.in.err
}

// ReadSetBegin relies on both protocols writing a set as they do a list.
func (s *stream) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	return s.ReadListBegin(ctx)
}

func (s *stream) ReadMapBegin(ctx context.Context) (key, value thrift.TType, n int, err error) {
	if key, value, n, err = s.TProtocol.ReadMapBegin(ctx); err != nil {
		return 0, 0, 0, err
	}
	n = s.in.count(uint64(n))
	return key, value, n, s.in.err
}

func (s *stream) ReadStructBegin(ctx context.Context) (string, error) {
	s.depth++
	return s.TProtocol.ReadStructBegin(ctx)
}

func (s *stream) ReadStructEnd(ctx context.Context) error {
	if s.depth--; s.depth == 0 {
		if err := s.in.finish(); err != nil {
			return err
		}
		s.complete = true
	}
	return s.TProtocol.ReadStructEnd(ctx)
}

func (s *stream) Skip(ctx context.Context, t thrift.TType) error {
	return thrift.Skip(ctx, s, t, maxDepth)
}

type memory struct {
	in  reader
	out []byte
}

// transport is a [thrift.TRichTransport] over memory.
type transport struct{ *memory }

func (t transport) Read(b []byte) (int, error) {
	if len(b) > t.in.left() {
		t.in.fail("unexpected end")
		return 0, io.ErrUnexpectedEOF
	}
	return copy(b, t.in.take(uint64(len(b)))), nil
}

func (t transport) ReadByte() (byte, error) {
	b := t.in.byte()
	return b, t.in.err
}

func (t transport) Write(b []byte) (int, error) {
	t.out = append(t.out, b...)
	return len(b), nil
}

func (t transport) WriteByte(b byte) error {
	t.out = append(t.out, b)
	return nil
}

func (t transport) WriteString(s string) (int, error) {
	t.out = append(t.out, s...)
	return len(s), nil
}

func (t transport) RemainingBytes() uint64    { return uint64(t.in.left()) }
func (transport) Flush(context.Context) error { return nil }
func (transport) Open() error                 { return nil }
func (transport) IsOpen() bool                { return true }
func (transport) Close() error                { return nil }
