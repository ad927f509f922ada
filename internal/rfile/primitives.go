package rfile

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf16"

	"tabletd/cell"
)

// decoder takes values off the front of its bytes. After one that is malformed
// or missing it is bad, and yields only zeros.
type decoder struct {
	b   []byte
	at  int
	bad bool
}

func (d *decoder) left() int { return len(d.b) - d.at }

func (d *decoder) fail() { d.at, d.bad = len(d.b), true }

func (d *decoder) take(n int64) []byte {
	if uint64(n) > uint64(d.left()) {
		d.fail()
		return nil
	}
	start := d.at
	d.at += int(n)
	return d.b[start:d.at:d.at]
}

func (d *decoder) byte() byte {
	if d.at >= len(d.b) {
		d.bad = true
		return 0
	}
	d.at++
	return d.b[d.at-1]
}

func (d *decoder) bool() bool {
	b := d.byte()
	if b > 1 {
		d.fail()
	}
	return b == 1
}

// extend shifts the next n bytes in below high.
func (d *decoder) extend(high, n int64) int64 {
	for _, b := range d.take(n) {
		high = high<<8 | int64(b)
	}
	return high
}

func (d *decoder) int32() int64 {
	if b := d.take(4); len(b) == 4 {
		return int64(int32(binary.BigEndian.Uint32(b)))
	}
	return 0
}

func (d *decoder) int64() int64 { return d.extend(0, 8) }

// count reads the number of items that follow, each of at least itemBytes.
func (d *decoder) count(itemBytes int) int {
	n := d.int32()
	if n < 0 || n > int64(d.left()/itemBytes) {
		d.fail()
		return 0
	}
	return int(n)
}

// vlong reads Hadoop's variable-length integer, which keys use.
func (d *decoder) vlong() int64 {
	switch first := int64(int8(d.byte())); {
	case first >= -112:
		return first
	case first >= -120:
		return d.extend(0, -112-first)
	default:
		return ^d.extend(0, -120-first)
	}
}

// bcLong reads the container's variable-length integer, which is another one.
func (d *decoder) bcLong() int64 {
	switch first := int64(int8(d.byte())); {
	case first >= -32:
		return first
	case first >= -72:
		return d.extend(first+52, 1)
	case first >= -104:
		return d.extend(first+88, 2)
	case first >= -120:
		return d.extend(first+112, 3)
	case first >= -125:
		return d.extend(int64(int8(d.byte())), first+128)
	}
	d.fail()
	return 0
}

// bcString reads a name, of a block or a codec.
func (d *decoder) bcString() string {
	const maxNameBytes = 1 << 10
	n := d.bcLong()
	if n > maxNameBytes {
		d.fail()
	}
	return string(d.take(n))
}

// javaString reads what Java's writeUTF writes: UTF-16 units, each in the manner of UTF-8.
func (d *decoder) javaString() string {
	text := decoder{b: d.take(d.extend(0, 2))}
	continuation := func() uint16 {
		b := text.byte()
		if b&0xc0 != 0x80 {
			text.fail()
		}
		return uint16(b & 0x3f)
	}
	var units []uint16
	for text.left() > 0 {
		switch b := uint16(text.byte()); {
		case b < 0x80:
			units = append(units, b)
		case b&0xe0 == 0xc0:
			units = append(units, b&0x1f<<6|continuation())
		case b&0xf0 == 0xe0:
			units = append(units, b<<12|continuation()<<6|continuation())
		default:
			text.fail()
		}
	}
	if text.bad {
		d.fail()
	}
	return string(utf16.Decode(units))
}

// key reads a whole key, whose fields then point into the decoder's bytes.
func (d *decoder) key() (k cell.Key) {
	row, family, qualifier, visibility := d.vlong(), d.vlong(), d.vlong(), d.vlong()
	k.Row, k.Family = d.take(row), d.take(family-row)
	k.Qualifier, k.Visibility = d.take(qualifier-family), d.take(visibility-qualifier)
	k.Timestamp, k.Deleted = d.vlong(), d.bool()
	return k
}

func (d *decoder) region() region {
	return region{offset: d.bcLong(), storedBytes: d.bcLong(), rawBytes: d.bcLong()}
}

// encoder appends what a decoder reads.
type encoder []byte

func (e *encoder) bytes(b []byte) { *e = append(*e, b...) }

func (e *encoder) bool(v bool) {
	var b byte
	if v {
		b = 1
	}
	*e = append(*e, b)
}

func (e *encoder) int32(v int) { *e = binary.BigEndian.AppendUint32(*e, uint32(v)) }

func (e *encoder) int64(v int64) { *e = binary.BigEndian.AppendUint64(*e, uint64(v)) }

// tagged appends a first byte, and then the low n bytes of v.
func (e *encoder) tagged(first, v int64, n int) {
	*e = append(*e, byte(first))
	for n--; n >= 0; n-- {
		*e = append(*e, byte(v>>(8*n)))
	}
}

func (e *encoder) vlong(v int64) {
	if -112 <= v && v <= 127 {
		*e = append(*e, byte(v))
		return
	}
	base := -112
	if v < 0 {
		v, base = ^v, -120
	}
	n := (bits.Len64(uint64(v)) + 7) / 8
	e.tagged(int64(base-n), v, n)
}

// bcLong takes no negative number: the container has only sizes and offsets.
func (e *encoder) bcLong(v int64) {
	switch {
	case v < 128:
		e.tagged(v, 0, 0)
	case v>>8 < 20:
		e.tagged(v>>8-52, v, 1)
	case v>>16 < 16:
		e.tagged(v>>16-88, v, 2)
	case v>>24 < 8:
		e.tagged(v>>24-112, v, 3)
	default:
		n := bits.Len64(uint64(v))/8 + 1 // with room for a sign
		e.tagged(int64(n-129), v, n)
	}
}

func (e *encoder) bcString(s string) {
	e.bcLong(int64(len(s)))
	*e = append(*e, s...)
}

// javaString reports whether s was short enough.
func (e *encoder) javaString(s string) bool {
	var text []byte
	for _, u := range utf16.Encode([]rune(s)) {
		switch {
		case 0 < u && u < 0x80:
			text = append(text, byte(u))
		case u < 0x800:
			text = append(text, 0xc0|byte(u>>6), 0x80|byte(u&0x3f))
		default:
			text = append(text, 0xe0|byte(u>>12), 0x80|byte(u>>6&0x3f), 0x80|byte(u&0x3f))
		}
	}
	*e = append(binary.BigEndian.AppendUint16(*e, uint16(len(text))), text...)
	return len(text) < 1<<16
}

func (e *encoder) key(k *cell.Key) {
	total := 0
	for _, field := range fieldsOf(k) {
		total += len(*field)
		e.vlong(int64(total))
	}
	for _, field := range fieldsOf(k) {
		e.bytes(*field)
	}
	e.vlong(k.Timestamp)
	e.bool(k.Deleted)
}

func (e *encoder) region(r region) {
	e.bcLong(r.offset)
	e.bcLong(r.storedBytes)
	e.bcLong(r.rawBytes)
}

func fieldsOf(k *cell.Key) [4]*[]byte {
	return [...]*[]byte{&k.Row, &k.Family, &k.Qualifier, &k.Visibility}
}

func keyBytes(k *cell.Key) int {
	return len(k.Row) + len(k.Family) + len(k.Qualifier) + len(k.Visibility)
}
