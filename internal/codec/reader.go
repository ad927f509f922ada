package codec

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"
)

// ErrMalformed is wrapped by every decoding error.
var ErrMalformed = errors.New("malformed Thrift message")

const maxDepth = thrift.DEFAULT_RECURSION_DEPTH

// kind is a value's type, numbered as in the compact protocol. In both
// protocols a bool field is read as kindTrue or kindFalse, with no value left.
type kind uint8

const (
	kindStop kind = iota
	kindTrue
	kindFalse
	kindByte
	kindI16
	kindI32
	kindI64
	kindDouble
	kindBytes
	kindList
	kindSet
	kindMap
	kindStruct
	kindUUID
	kindInvalid
)

// binaryTypes has the binary protocol's number for each kind.
var binaryTypes = [kindInvalid]byte{
	thrift.STOP, thrift.BOOL, thrift.BOOL, thrift.BYTE, thrift.I16, thrift.I32, thrift.I64,
	thrift.DOUBLE, thrift.STRING, thrift.LIST, thrift.SET, thrift.MAP, thrift.STRUCT, thrift.UUID,
}

var binaryKinds = func() (kinds [256]kind) {
	for i := range kinds {
		kinds[i] = kindInvalid
	}
	for k, t := range binaryTypes {
		kinds[t] = kind(k)
	}
	return kinds
}()

// reader decodes values. After its first error it returns only zeros, which
// end every struct, so callers check once at the end.
type reader struct {
	data     []byte
	pos      int
	protocol Protocol
	elements int // how many more container elements the message may hold
	err      error
}

func newReader(p Protocol, data []byte) reader {
	// An element of one byte can decode to a hundred, so their number has its own limit.
	return reader{data: data, protocol: p, elements: 1<<16 + len(data)/4}
}

func (r *reader) fail(cause string) {
	if r.err == nil {
		r.err = fmt.Errorf("%w: %s at byte %d", ErrMalformed, cause, r.pos)
	}
	r.pos = len(r.data)
}

func (r *reader) left() int { return len(r.data) - r.pos }

// finish returns the first error. Bytes after the message are one too: they
// could be a call that would otherwise vanish.
func (r *reader) finish() error {
	if r.left() > 0 {
		r.fail("bytes after the end of the message")
	}
	return r.err
}

func (r *reader) byte() byte {
	if r.pos >= len(r.data) {
		r.fail("unexpected end")
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

// take returns the next n bytes, which are nil only after an error.
func (r *reader) take(n uint64) []byte {
	if n > uint64(r.left()) {
		r.fail("a value longer than the rest of the frame")
		return nil
	}
	start := r.pos
	r.pos += int(n)
	return r.data[start:r.pos:r.pos]
}

func (r *reader) varint() uint64 {
	v, n := binary.Uvarint(r.data[r.pos:])
	if n <= 0 {
		r.fail("a cut or overlong number")
		return 0
	}
	r.pos += n
	return v
}

func (r *reader) fixed32() uint32 {
	if b := r.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (r *reader) i16() int16 {
	if r.protocol == Compact {
		return int16(r.i32())
	}
	return int16(r.byte())<<8 | int16(r.byte())
}

func (r *reader) i32() int32 {
	if r.protocol == Compact {
		v := uint32(r.varint())
		return int32(v>>1) ^ -int32(v&1)
	}
	return int32(r.fixed32())
}

func (r *reader) i64() int64 {
	if r.protocol == Compact {
		v := r.varint()
		return int64(v>>1) ^ -int64(v&1)
	}
	return int64(r.fixed32())<<32 | int64(r.fixed32())
}

func (r *reader) size() uint64 {
	if r.protocol == Compact {
		return r.varint()
	}
	return uint64(r.fixed32())
}

func (r *reader) bytes() []byte {
	if r.protocol == Compact && r.pos < len(r.data) {
		start := r.pos + 1
		if n := int(r.data[r.pos]); n < 0x80 && n <= len(r.data)-start {
			r.pos = start + n
			return r.data[start:r.pos:r.pos]
		}
	}
	return r.take(r.size())
}

// field reads the header of the field after the one numbered last.
func (r *reader) field(last int16) (int16, kind) {
	b := r.byte()
	if r.protocol == Compact {
		k := kind(b & 0x0f)
		if b >= 0x10 || k == kindStop {
			return last + int16(b>>4), k
		}
		return r.i16(), k
	}
	k := binaryKinds[b]
	if k == kindStop {
		return 0, k
	}
	id := int16(r.byte())<<8 | int16(r.byte())
	if k == kindFalse && r.byte() == 1 {
		k = kindTrue
	}
	return id, k
}

// count admits a container of n elements.
func (r *reader) count(n uint64) int {
	switch {
	case n > uint64(r.left()):
		r.fail("a container longer than the rest of the frame")
	case int(n) > r.elements:
		r.fail("too many container elements for the frame's size")
	default:
		r.elements -= int(n)
		return int(n)
	}
	return 0
}

func (r *reader) list() (element kind, n int) {
	b := r.byte()
	if r.protocol == Binary {
		return binaryKinds[b], r.count(r.size())
	}
	if b>>4 == 0x0f {
		return kind(b & 0x0f), r.count(r.size())
	}
	return kind(b & 0x0f), r.count(uint64(b >> 4))
}

func (r *reader) structList() int {
	element, n := r.list()
	if n > 0 && element != kindStruct {
		r.fail("a list that should hold structs")
		return 0
	}
	return n
}

func (r *reader) mapHeader() (key, value kind, n int) {
	if r.protocol == Binary {
		return binaryKinds[r.byte()], binaryKinds[r.byte()], r.count(r.size())
	}
	if n = r.count(r.size()); n == 0 {
		return kindStop, kindStop, 0
	}
	b := r.byte()
	return kind(b >> 4), kind(b & 0x0f), n
}

// skip passes over the value of a field.
func (r *reader) skip(k kind) { r.skipField(k, maxDepth) }

func (r *reader) skipField(k kind, depth int) {
	if k != kindTrue && k != kindFalse {
		r.skipValue(k, depth)
	}
}

func (r *reader) skipValue(k kind, depth int) {
	if depth == 0 {
		r.fail("values nested too deeply")
		return
	}
	switch k {
	case kindTrue, kindFalse, kindByte:
		r.byte()
	case kindI16:
		r.i16()
	case kindI32:
		r.i32()
	case kindI64:
		r.i64()
	case kindDouble:
		r.take(8)
	case kindUUID:
		r.take(16)
	case kindBytes:
		r.bytes()
	case kindList, kindSet:
		for element, n := r.list(); n > 0 && r.err == nil; n-- {
			r.skipValue(element, depth-1)
		}
	case kindMap:
		for key, value, n := r.mapHeader(); n > 0 && r.err == nil; n-- {
			r.skipValue(key, depth-1)
			r.skipValue(value, depth-1)
		}
	case kindStruct:
		for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
			r.skipField(k, depth-1)
		}
	default:
		r.fail("an unknown type")
	}
}
