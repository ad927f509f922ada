package codec

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/apache/thrift/lib/go/thrift"
)

const (
	// FramePrefix is the size of the length that starts a frame.
	FramePrefix = 4

	maxNameBytes = 256
)

// Header is the start of a message.
type Header struct {
	Protocol Protocol
	Name     []byte
	Type     thrift.TMessageType
	Seq      int32
}

// ParseHeader detects a message's protocol, and splits it into header and
// body. Binary may be strict or old-style. Even with an error, the header has
// the likeliest protocol.
func ParseHeader(message []byte) (h Header, body []byte, err error) {
	r := newReader(Binary, message)
	switch first := r.byte(); {
	case first == thrift.COMPACT_PROTOCOL_ID:
		r.protocol = Compact
		b := r.byte()
		if b&thrift.COMPACT_VERSION_MASK != thrift.COMPACT_VERSION {
			r.fail("an unknown version of the compact protocol")
		}
		h.Type, h.Seq, h.Name = thrift.TMessageType(b>>thrift.COMPACT_TYPE_SHIFT_AMOUNT), int32(r.varint()), r.bytes()
	case first == thrift.VERSION_1>>24:
		if r.byte() != 1 {
			r.fail("an unknown version of the binary protocol")
		}
		h.Type, h.Name, h.Seq = thrift.TMessageType(r.i16()&0xff), r.bytes(), r.i32()
	case first == 0 && r.err == nil: // old-style binary starts with the length of the name
		r.pos = 0
		h.Name, h.Type, h.Seq = r.bytes(), thrift.TMessageType(r.byte()), r.i32()
	default:
		r.protocol = Compact
		r.fail("neither the compact nor the binary protocol")
	}
	if len(h.Name) > maxNameBytes {
		r.fail("a method name over 256 bytes")
	}
	if r.err != nil {
		return Header{Protocol: r.protocol}, nil, r.err
	}
	h.Protocol = r.protocol
	return h, message[r.pos:], nil
}

// AppendHeader appends the start of a message. Binary is written strict.
func AppendHeader(dst []byte, p Protocol, name string, t thrift.TMessageType, seq int32) []byte {
	if p == Compact {
		dst = append(dst, thrift.COMPACT_PROTOCOL_ID, byte(t)<<thrift.COMPACT_TYPE_SHIFT_AMOUNT|thrift.COMPACT_VERSION)
		dst = binary.AppendUvarint(dst, uint64(uint32(seq)))
		return append(p.appendSize(dst, len(name)), name...)
	}
	dst = binary.BigEndian.AppendUint32(dst, thrift.VERSION_1|uint32(t))
	dst = append(p.appendSize(dst, len(name)), name...)
	return binary.BigEndian.AppendUint32(dst, uint32(seq))
}

// StartFrame empties buffer and leaves room for a frame's length.
func StartFrame(buffer []byte) []byte { return append(buffer[:0], 0, 0, 0, 0) }

// EndFrame fills in the length of a frame begun by [StartFrame].
func EndFrame(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-FramePrefix))
	return frame
}

// ReadMessage reads size bytes, reusing buffer. The buffer grows only as bytes
// arrive, so a length that a peer merely claims costs nothing.
func ReadMessage(r io.Reader, buffer []byte, size int) ([]byte, error) {
	const firstStep = 4 << 10
	buffer = buffer[:0]
	for len(buffer) < size {
		if len(buffer) == cap(buffer) {
			buffer = slices.Grow(buffer, min(size-len(buffer), max(len(buffer), firstStep)))
		}
		n, err := io.ReadFull(r, buffer[len(buffer):min(size, cap(buffer))])
		buffer = buffer[:len(buffer)+n]
		if err != nil {
			return buffer, err
		}
	}
	return buffer, nil
}
