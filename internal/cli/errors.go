package cli

import (
	"errors"
	"fmt"
	"io"
)

// The exit codes of every command.
const (
	ExitDone    = 0
	ExitFailed  = 1
	ExitUsage   = 2
	ExitRefused = 3
)

// ExitError chooses an exit code, and may say what to do next.
type ExitError struct {
	Err  error
	Code int
	// Advice is printed under the error, a line each.
	Advice []string
}

func (e *ExitError) Error() string { return e.Err.Error() }
func (e *ExitError) Unwrap() error { return e.Err }

// Advise adds lines that say what to do next.
func Advise(err error, advice ...string) error { return &ExitError{err, ExitFailed, advice} }

// Report prints err, if any, and returns the exit code.
func Report(stderr io.Writer, err error) int {
	if err == nil || errors.Is(err, ErrReaderLeft) {
		return ExitDone
	}
	exit, ok := errors.AsType[*ExitError](err)
	if !ok {
		exit = &ExitError{Code: ExitFailed}
	}
	text := errorLines(err)
	for _, line := range exit.Advice {
		text += "  " + Printable(line) + "\n"
	}
	_, _ = fmt.Fprint(stderr, text) // there is nowhere else to say it
	return exit.Code
}

// errorLines gives each part of an errors.Join a line. Any other newline in an
// error is someone's text, and is escaped.
func errorLines(err error) string {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return "tabletd: " + Printable(err.Error()) + "\n"
	}
	var text string
	for _, part := range joined.Unwrap() {
		text += errorLines(part)
	}
	return text
}
