package main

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

// errReaderLeft ends a command quietly, as after `| head`.
var errReaderLeft = errors.New("standard output was closed")

// output tells a closed standard output from a broken connection, which is
// EPIPE too but must fail the command.
type output struct{ io.Writer }

func (o output) Write(b []byte) (int, error) {
	n, err := o.Writer.Write(b)
	if errors.Is(err, syscall.EPIPE) {
		err = errReaderLeft
	}
	return n, err
}

// printable makes text safe for a terminal. Unlike cell.Escape it leaves
// backslashes alone, since a message may quote rows that are escaped already.
func printable(text string) string {
	parts := strings.Split(text, `\`)
	for i, part := range parts {
		parts[i] = cell.Escape([]byte(part))
	}
	return strings.Join(parts, `\`)
}

func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "tabletd: warning:", printable(fmt.Sprintf(format, args...)))
}

// writeJSON prints a value whose strings are printable already.
func writeJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func formatTime(unixMs int64) string { return time.UnixMilli(unixMs).UTC().Format(time.RFC3339) }
