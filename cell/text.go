package cell

import (
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// Escape shows bytes as text. Printable UTF-8 stays as it is; a backslash and
// every other byte become \xNN. [Unescape] reverses it.
func Escape(b []byte) string { return string(appendEscaped(nil, b)) }

func appendEscaped(dst, b []byte) []byte {
	for len(b) > 0 {
		r, size := utf8.DecodeRune(b)
		if r != utf8.RuneError && r != '\\' && unicode.IsPrint(r) {
			dst = append(dst, b[:size]...)
		} else {
			for _, c := range b[:size] {
				dst = fmt.Appendf(dst, `\x%02X`, c)
			}
		}
		b = b[size:]
	}
	return dst
}

// Unescape reads text in which \xNN stands for a byte and \\ for a backslash.
// The result is never nil.
func Unescape(s string) ([]byte, error) {
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		switch rest := s[i:]; {
		case rest[0] != '\\':
			out = append(out, rest[0])
		case len(rest) >= 2 && rest[1] == '\\':
			out = append(out, '\\')
			i++
		default:
			n, err := uint64(0), strconv.ErrSyntax
			if len(rest) >= 4 && rest[1] == 'x' {
				n, err = strconv.ParseUint(rest[2:4], 16, 8)
			}
			if err != nil {
				return nil, fmt.Errorf(`bad escape at byte %d: write a byte as \xNN and a backslash as \\`, i)
			}
			out = append(out, byte(n))
			i += 3
		}
	}
	return out, nil
}
