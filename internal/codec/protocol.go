package codec

import "encoding/binary"

// Protocol is an encoding of Thrift values.
type Protocol uint8

// The protocols.
const (
	Compact Protocol = iota
	Binary
)

func (p Protocol) String() string {
	if p == Compact {
		return "compact"
	}
	return "binary"
}

// appendField appends the header of field id, which follows the one numbered last.
func (p Protocol) appendField(dst []byte, last, id byte, k kind) []byte {
	if p == Compact && id > last {
		return append(dst, (id-last)<<4|byte(k))
	}
	return p.appendAnyField(dst, id, k)
}

// appendAnyField appends a header that does not depend on the field before.
func (p Protocol) appendAnyField(dst []byte, id byte, k kind) []byte {
	if p == Compact {
		return append(dst, byte(k), id<<1)
	}
	return append(dst, binaryTypes[k], 0, id)
}

func (p Protocol) appendSize(dst []byte, n int) []byte {
	if p == Compact {
		return binary.AppendUvarint(dst, uint64(n))
	}
	return binary.BigEndian.AppendUint32(dst, uint32(n))
}

func (p Protocol) appendBytes(dst, b []byte) []byte {
	return append(p.appendSize(dst, len(b)), b...)
}

func (p Protocol) appendBytesField(dst []byte, last, id byte, b []byte) []byte {
	if p == Compact && len(b) < 0x80 {
		return append(append(dst, (id-last)<<4|byte(kindBytes), byte(len(b))), b...)
	}
	return p.appendBytes(p.appendField(dst, last, id, kindBytes), b)
}

func (p Protocol) appendI64Field(dst []byte, last, id byte, v int64) []byte {
	dst = p.appendField(dst, last, id, kindI64)
	if p == Compact {
		return binary.AppendVarint(dst, v)
	}
	return binary.BigEndian.AppendUint64(dst, uint64(v))
}

func (p Protocol) appendBoolField(dst []byte, last, id byte, v bool) []byte {
	k, value := kindFalse, byte(0)
	if v {
		k, value = kindTrue, 1
	}
	if dst = p.appendField(dst, last, id, k); p == Binary {
		dst = append(dst, value)
	}
	return dst
}

func (p Protocol) appendStructList(dst []byte, n int) []byte {
	switch {
	case p == Binary:
		return p.appendSize(append(dst, binaryTypes[kindStruct]), n)
	case n < 0x0f:
		return append(dst, byte(n)<<4|byte(kindStruct))
	}
	return p.appendSize(append(dst, 0xf0|byte(kindStruct)), n)
}

func appendStop(dst []byte) []byte { return append(dst, byte(kindStop)) }
