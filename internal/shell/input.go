package shell

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/term"

	"tabletd/internal/textfile"
)

// entry is what a line is wanted for.
type entry int

const (
	aCommand  entry = iota // completed, and kept in the history
	anAnswer               // neither
	aPassword              // neither, and hidden
)

// maxTypedBytes is below where the line editor and Linux's terminal drop the rest of a line.
const maxTypedBytes = 4000

var (
	errInterrupted = errors.New("interrupted")
	errTooLong     = fmt.Errorf("a typed line may have %d bytes: put a longer one in a script", maxTypedBytes)
)

// input is standard input. It returns io.EOF at the end.
type input interface {
	read(prompt string, kind entry) (string, error)
}

type piped struct{ lines *textfile.Lines }

func (p piped) read(string, entry) (string, error) { return p.lines.Next() }

// plainTerminal serves where nothing can be drawn.
type plainTerminal struct{ lines *textfile.Lines }

func (t plainTerminal) read(prompt string, kind entry) (string, error) {
	fmt.Fprint(os.Stderr, prompt)
	if kind != aPassword {
		return whole(t.lines.Next())
	}
	defer fmt.Fprintln(os.Stderr)
	password, err := term.ReadPassword(int(os.Stdin.Fd()))
	return whole(string(password), err)
}

// whole refuses a typed line that may have been cut short.
func whole(line string, err error) (string, error) {
	if len(line) > maxTypedBytes {
		return "", errTooLong
	}
	return line, err
}
