package cell

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"
)

// An encoded key is its four fields, each escaped and ended by a zero byte,
// then the timestamp inverted so that later sorts first, then a flag byte.
// Escaping turns 00 into 01 01 and 01 into 01 02, which keeps the order.
const (
	fieldEnd   = 0
	escapeByte = 1

	// flagEscaped follows from the fields, so it never decides an order. It
	// lets the decoder skip looking for escapes.
	flagEscaped = 1 << 0
	flagPut     = 1 << 1

	// TrailerLen is the length of what follows the cell in an encoded key. Two
	// encoded keys are versions of one cell when all before it is equal.
	TrailerLen = 9
)

// highBits has the top bit of each byte of a word.
const highBits = 0x8080808080808080

var errBadKey = errors.New("malformed encoded key")

// AppendKey appends k's encoding to dst. No encoding is a prefix of another,
// and its last byte is below 4.
func AppendKey(dst []byte, k *Key) []byte {
	start := len(dst)
	end := start + len(k.Row) + len(k.Family) + len(k.Qualifier) + len(k.Visibility) + 4
	dst = slices.Grow(dst, end+TrailerLen-start)[:end]
	at, low := putField(dst, start, k.Row, 0)
	at, low = putField(dst, at, k.Family, low)
	at, low = putField(dst, at, k.Qualifier, low)
	var flags byte
	if _, low = putField(dst, at, k.Visibility, low); low&highBits != 0 {
		dst, flags = dst[:start], flagEscaped
		for _, field := range [...][]byte{k.Row, k.Family, k.Qualifier, k.Visibility} {
			dst = appendField(dst, field)
		}
	}
	if !k.Deleted {
		flags |= flagPut
	}
	dst = binary.BigEndian.AppendUint64(dst, uint64(k.Timestamp)^math.MaxInt64)
	return append(dst, flags)
}

// AppendRow appends the bytes that begin every encoded key of a row. They sort
// before all of that row's keys and after those of every earlier row.
func AppendRow(dst, row []byte) []byte { return appendField(dst, row) }

func appendField(dst, field []byte) []byte {
	for _, c := range field {
		if c <= escapeByte {
			dst = append(dst, escapeByte, c+1)
		} else {
			dst = append(dst, c)
		}
	}
	return append(dst, fieldEnd)
}

// putField writes a field unescaped, and sets one of highBits in low if that was
// wrong. Fields are short, so it copies and checks by overlapping words.
func putField(dst []byte, at int, field []byte, low uint64) (int, uint64) {
	const twos = 0x0202020202020202
	n := len(field)
	dst = dst[at : at+n+1]
	switch {
	case n >= 8:
		for i := 0; ; i += 8 {
			i = min(i, n-8)
			w := binary.LittleEndian.Uint64(field[i:])
			binary.LittleEndian.PutUint64(dst[i:], w)
			if low |= (w - twos) &^ w; i == n-8 {
				break
			}
		}
	case n >= 4:
		first, last := binary.LittleEndian.Uint32(field), binary.LittleEndian.Uint32(field[n-4:])
		binary.LittleEndian.PutUint32(dst, first)
		binary.LittleEndian.PutUint32(dst[n-4:], last)
		w := uint64(first)<<32 | uint64(last)
		low |= (w - twos) &^ w
	default:
		for i, c := range field {
			dst[i], low = c, low|uint64((c-2)&^c)
		}
	}
	dst[n] = fieldEnd
	return at + n + 1, low
}

// SetEncodedTimestamp overwrites the timestamp of an encoded key.
func SetEncodedTimestamp(encoded []byte, timestamp int64) {
	binary.BigEndian.PutUint64(encoded[len(encoded)-TrailerLen:], uint64(timestamp)^math.MaxInt64)
}

// EncodedIsDelete reports whether an encoded key is a delete marker.
func EncodedIsDelete(encoded []byte) bool { return encoded[len(encoded)-1]&flagPut == 0 }

// DecodeKey fills k from an encoded key. k's fields point into encoded, or
// into scratch where they had escapes; it returns scratch for reuse.
func DecodeKey(k *Key, encoded, scratch []byte) ([]byte, error) {
	end := len(encoded) - TrailerLen
	if end < 4 {
		return scratch, errBadKey
	}
	flags := encoded[len(encoded)-1]
	k.Timestamp = int64(binary.BigEndian.Uint64(encoded[end:]) ^ math.MaxInt64)
	k.Deleted = flags&flagPut == 0

	row := fieldEndFrom(encoded, 0)
	family := fieldEndFrom(encoded, row+1)
	qualifier := fieldEndFrom(encoded, family+1)
	last := end - 1
	if qualifier >= last || encoded[last] != fieldEnd || flags > flagPut|flagEscaped {
		return scratch, errBadKey
	}
	k.Row, k.Family = encoded[:row:row], encoded[row+1:family:family]
	k.Qualifier, k.Visibility = encoded[family+1:qualifier:qualifier], encoded[qualifier+1:last:last]
	if flags&flagEscaped == 0 {
		return scratch, nil
	}
	return unescapeFields(k, scratch[:0])
}

// fieldEndFrom returns the place of the next zero byte, or any place in or after
// the trailer if there is none before it. Fields are short, so a word at a time
// beats a call to bytes.IndexByte.
func fieldEndFrom(encoded []byte, at int) int {
	const ones = 0x0101010101010101
	for ; at+8 <= len(encoded); at += 8 {
		w := binary.LittleEndian.Uint64(encoded[at:])
		if zeros := (w - ones) &^ w & highBits; zeros != 0 {
			return at + bits.TrailingZeros64(zeros)/8
		}
	}
	return at
}

func unescapeFields(k *Key, scratch []byte) ([]byte, error) {
	for _, field := range [...]*[]byte{&k.Row, &k.Family, &k.Qualifier, &k.Visibility} {
		start, escaped := len(scratch), *field
		for i := 0; i < len(escaped); i++ {
			c := escaped[i]
			if c == escapeByte {
				if i++; i == len(escaped) || escaped[i]-1 > escapeByte {
					return scratch, errBadKey
				}
				c = escaped[i] - 1
			}
			scratch = append(scratch, c)
		}
		*field = scratch[start:len(scratch):len(scratch)]
	}
	return scratch, nil
}
