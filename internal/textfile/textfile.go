// Package textfile reads lines as people's editors save them: in UTF-8, or in
// UTF-16 with a byte order mark, and with any line ending.
//
// The package holds no locks.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineBytes matches the largest call that a server takes by default.
const maxLineBytes = 16 << 20

// Decode returns r as UTF-8, without its byte order mark.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Lines reads UTF-8 a line at a time. Its errors say where.
type Lines struct {
	name    string
	scanner *bufio.Scanner
	number  int
	afterCR bool
	// searched is how much of the line in hand is known to have no end, or a long one would take quadratic time.
	searched int
}

// NewLines reads r, and calls it name in errors.
func NewLines(name string, r io.Reader) *Lines {
	l := &Lines{name: name, scanner: bufio.NewScanner(r)}
	l.scanner.Buffer(nil, maxLineBytes)
	l.scanner.Split(l.split)
	return l
}

// split is bufio.ScanLines, but a lone CR ends a line too.
func (l *Lines) split(data []byte, atEOF bool) (advance int, line []byte, _ error) {
	start := 0
	if l.afterCR && bytes.HasPrefix(data, []byte("\n")) {
		start = 1
	}
	from := max(start, l.searched)
	l.searched = 0
	if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
		l.afterCR = data[from+i] == '\r'
		return from + i + 1, data[start : from+i], nil
	}
	if atEOF && len(data) > start {
		return len(data), data[start:], nil
	}
	l.searched = len(data)
	return 0, nil, nil
}

// Place names the line that was read last.
func (l *Lines) Place() string { return fmt.Sprintf("%s, line %d", l.name, l.number) }

// Next returns the next line as it stands, or io.EOF.
func (l *Lines) Next() (string, error) {
	return l.nextUnless(func(string) bool { return false })
}

// NextContent is Next, past blank lines and comments.
func (l *Lines) NextContent() (string, error) { return l.nextUnless(IsBlankOrComment) }

// IsBlankOrComment reports whether a line holds only spaces, or # after them.
func IsBlankOrComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

func (l *Lines) nextUnless(skipped func(string) bool) (string, error) {
	for {
		l.number++
		// After a failed read the scanner still yields what it has, which is only part of a line.
		more := l.scanner.Scan()
		// Files that were joined have a mark wherever one began.
		line := strings.TrimPrefix(l.scanner.Text(), "\uFEFF")
		switch err := l.scanner.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			return "", fmt.Errorf("%s: it is over the limit of %d bytes", l.Place(), maxLineBytes)
		case err != nil:
			return "", fmt.Errorf("%s: %w", l.Place(), err)
		case !more:
			return "", io.EOF
		case skipped(line):
		case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
			return "", fmt.Errorf(`%s: it is not UTF-8 text: save it as UTF-8, and write other bytes as \xNN`, l.Place())
		default:
			return line, nil
		}
	}
}
