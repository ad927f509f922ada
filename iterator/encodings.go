package iterator

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// numberEncoding is a way to store an int64 in a value.
type numberEncoding struct {
	// decode also returns the bytes that follow the number.
	decode func(value []byte) (n int64, rest []byte, err error)
	append func(dst []byte, n int64) []byte
}

// arrayEncoding is a way to store a list of them.
type arrayEncoding struct {
	decode func(dst []int64, value []byte) ([]int64, error)
	append func(dst []byte, items []int64) []byte
}

var (
	stringEncoding   = numberEncoding{decodeString, func(dst []byte, n int64) []byte { return strconv.AppendInt(dst, n, 10) }}
	fixedLenEncoding = numberEncoding{decodeFixedLen, func(dst []byte, n int64) []byte { return appendLowBytes(dst, n, 8) }}
	varLenEncoding   = numberEncoding{decodeVarLen, appendVarLen}

	stringArrayEncoding = arrayEncoding{decodeStringArray, appendStringArray}
)

const (
	numberEncoders = "class:" + iteratorsPackage + "LongCombiner$"
	arrayEncoders  = "class:" + userPackage + "SummingArrayCombiner$"
	lexicoders     = "class:" + corePackage + "client.lexicoder."
)

// The values of the option "type".
var (
	numberEncodings = map[string]numberEncoding{
		"STRING":                           stringEncoding,
		"FIXEDLEN":                         fixedLenEncoding,
		"VARLEN":                           varLenEncoding,
		numberEncoders + "StringEncoder":   stringEncoding,
		numberEncoders + "FixedLenEncoder": fixedLenEncoding,
		numberEncoders + "VarLenEncoder":   varLenEncoding,
		lexicoders + "ULongLexicoder":      lexicoder(0),
		lexicoders + "LongLexicoder":       lexicoder(math.MinInt64),
	}
	arrayEncodings = map[string]arrayEncoding{
		"STRING":                                stringArrayEncoding,
		"FIXEDLEN":                              countedArray(fixedLenEncoding),
		"VARLEN":                                countedArray(varLenEncoding),
		arrayEncoders + "StringArrayEncoder":    stringArrayEncoding,
		arrayEncoders + "FixedLongArrayEncoder": countedArray(fixedLenEncoding),
		arrayEncoders + "VarLongArrayEncoder":   countedArray(varLenEncoding),
	}
)

func encodingOption[E any](o *optionReader, known map[string]E) E {
	name := o.required("type")
	encoding, ok := known[name]
	if !ok {
		o.fail("type", fmt.Errorf("%q is not STRING, FIXEDLEN, VARLEN, or class: and a built-in encoder for this combiner", name))
	}
	return encoding
}

var (
	errNotString    = errors.New("a STRING number is decimal digits with an optional sign, within 64 bits")
	errShortFixed   = errors.New("a FIXEDLEN number has fewer than 8 bytes")
	errShortVarLen  = errors.New("a VARLEN number is cut short")
	errArrayCount   = errors.New("an array's count does not fit its length")
	errNotLexicoded = errors.New("a lexicoded number's first byte does not fit its length")
)

func decodeString(value []byte) (int64, []byte, error) {
	n, err := strconv.ParseInt(string(asciiDigits(value)), 10, 64)
	if err != nil {
		return 0, nil, errNotString // strconv's error quotes the value
	}
	return n, nil, nil
}

// asciiDigits replaces the digits of other scripts, which Java's parsers accept.
func asciiDigits(text []byte) []byte {
	if !slices.ContainsFunc(text, func(c byte) bool { return c >= utf8.RuneSelf }) {
		return text
	}
	return bytes.Map(func(r rune) rune {
		for _, digits := range unicode.Nd.R16 {
			if rune(digits.Lo) <= r && r <= rune(digits.Hi) {
				return '0' + (r-rune(digits.Lo))%10
			}
		}
		return r
	}, text)
}

func decodeFixedLen(value []byte) (int64, []byte, error) {
	if len(value) < 8 {
		return 0, nil, errShortFixed
	}
	return int64(binary.BigEndian.Uint64(value)), value[8:], nil
}

// Hadoop's VLong keeps small numbers in one signed byte. Below that range, the
// first byte gives the sign and the count of the bytes that follow.
const (
	varLenPositive = -112
	varLenNegative = -120
)

func decodeVarLen(value []byte) (int64, []byte, error) {
	if len(value) == 0 {
		return 0, nil, errShortVarLen
	}
	first, rest := int(int8(value[0])), value[1:]
	if first >= varLenPositive {
		return int64(first), rest, nil
	}
	size, sign := varLenPositive-first, int64(0)
	if first < varLenNegative {
		size, sign = varLenNegative-first, -1
	}
	if len(rest) < size {
		return 0, nil, errShortVarLen
	}
	return shiftIn(0, rest[:size]) ^ sign, rest[size:], nil
}

func appendVarLen(dst []byte, n int64) []byte {
	if varLenPositive <= n && n <= math.MaxInt8 {
		return append(dst, byte(n))
	}
	base := varLenPositive
	if n < 0 {
		base, n = varLenNegative, ^n
	}
	size := byteLen(n)
	return appendLowBytes(append(dst, byte(base-size)), n, size)
}

// lexicoder is the encoding that sorts as the number with the flip bits inverted
// does, unsigned. Leading 00 or FF bytes are left out, and the first byte is the
// count of the others or, after FF bytes, 16 less that count.
func lexicoder(flip int64) numberEncoding {
	return numberEncoding{
		decode: func(value []byte) (int64, []byte, error) {
			switch size := len(value) - 1; {
			case size < 0 || size > 8:
			case int(value[0]) == size:
				return shiftIn(0, value[1:]) ^ flip, nil, nil
			case int(value[0]) == 16-size:
				return shiftIn(-1, value[1:]) ^ flip, nil, nil
			}
			return 0, nil, errNotLexicoded
		},
		append: func(dst []byte, n int64) []byte {
			if n ^= flip; n < 0 {
				return appendLowBytes(append(dst, byte(16-byteLen(^n))), n, byteLen(^n))
			}
			return appendLowBytes(append(dst, byte(byteLen(n))), n, byteLen(n))
		},
	}
}

func byteLen(n int64) int { return (bits.Len64(uint64(n)) + 7) / 8 }

func shiftIn(n int64, bigEndian []byte) int64 {
	for _, c := range bigEndian {
		n = n<<8 | int64(c)
	}
	return n
}

func appendLowBytes(dst []byte, n int64, size int) []byte {
	for i := size - 1; i >= 0; i-- {
		dst = append(dst, byte(n>>(8*i)))
	}
	return dst
}

func decodeStringArray(dst []int64, value []byte) ([]int64, error) {
	// As in Java's split, trailing empty items go, but an empty text is one item.
	items := bytes.TrimRight(value, ",")
	if len(items) == 0 && len(value) > 0 {
		return dst, nil
	}
	for item := range bytes.SplitSeq(items, []byte(",")) {
		n, _, err := decodeString(item)
		if err != nil && len(item) > 0 {
			return dst, err
		}
		dst = append(dst, n)
	}
	return dst, nil
}

func appendStringArray(dst []byte, items []int64) []byte {
	for i, n := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = strconv.AppendInt(dst, n, 10)
	}
	return dst
}

// countedArray is a VARLEN count followed by the items.
func countedArray(item numberEncoding) arrayEncoding {
	return arrayEncoding{
		decode: func(dst []int64, value []byte) ([]int64, error) {
			count, rest, err := decodeVarLen(value)
			if err != nil || count < 0 || count > int64(len(rest)) {
				return dst, errArrayCount
			}
			for range count {
				var n int64
				if n, rest, err = item.decode(rest); err != nil {
					return dst, err
				}
				dst = append(dst, n)
			}
			return dst, nil
		},
		append: func(dst []byte, items []int64) []byte {
			dst = appendVarLen(dst, int64(len(items)))
			for _, n := range items {
				dst = item.append(dst, n)
			}
			return dst
		},
	}
}
