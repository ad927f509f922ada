package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"tabletd/cell"
)

// ErrReaderLeft ends a command quietly, as after `| head`.
var ErrReaderLeft = errors.New("standard output was closed")

// Output tells a closed standard output from a broken connection, which is
// EPIPE too but must fail the command.
type Output struct{ io.Writer }

func (o Output) Write(b []byte) (int, error) {
	n, err := o.Writer.Write(b)
	if errors.Is(err, syscall.EPIPE) {
		err = ErrReaderLeft
	}
	return n, err
}

// Printable makes text safe for a terminal. Unlike cell.Escape it leaves
// backslashes alone, since a message may quote rows that are escaped already.
func Printable(text string) string {
	parts := strings.Split(text, `\`)
	for i, part := range parts {
		parts[i] = cell.Escape([]byte(part))
	}
	return strings.Join(parts, `\`)
}

func Warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "tabletd: warning:", Printable(fmt.Sprintf(format, args...)))
}

// WriteJSON prints a value whose strings are printable already.
func WriteJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func FormatTime(unixMs int64) string { return time.UnixMilli(unixMs).UTC().Format(time.RFC3339) }
