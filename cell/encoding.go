package cell

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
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
	dst = appendField(dst, k.Row)
	dst = appendField(dst, k.Family)
	dst = appendField(dst, k.Qualifier)
	dst = appendField(dst, k.Visibility)
	var flags byte
	if len(dst)-start != len(k.Row)+len(k.Family)+len(k.Qualifier)+len(k.Visibility)+4 {
		flags |= flagEscaped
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
	if !needsEscape(field) {
		return append(append(dst, field...), fieldEnd)
	}
	for _, c := range field {
		if c <= escapeByte {
			dst = append(dst, escapeByte, c+1)
		} else {
			dst = append(dst, c)
		}
	}
	return append(dst, fieldEnd)
}

func needsEscape(field []byte) bool {
	const twos = 0x0202020202020202
	for ; len(field) >= 8; field = field[8:] {
		if w := binary.LittleEndian.Uint64(field); (w-twos)&^w&highBits != 0 {
			return true
		}
	}
	for _, c := range field {
		if c <= escapeByte {
			return true
		}
	}
	return false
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
