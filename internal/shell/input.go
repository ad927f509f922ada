package shell

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/reeflective/readline"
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

var errInterrupted = errors.New("interrupted")

// input is standard input. It returns io.EOF at the end.
type input interface {
	read(prompt string, kind entry) (string, error)
}

type piped struct{ lines *textfile.Lines }

func (p piped) read(string, entry) (string, error) { return p.lines.Next() }

// plainTerminal serves where nothing can be drawn, as when the output is piped.
type plainTerminal struct{ lines *textfile.Lines }

func (t plainTerminal) read(prompt string, kind entry) (string, error) {
	fmt.Fprint(os.Stderr, prompt)
	if kind != aPassword {
		return t.lines.Next()
	}
	defer fmt.Fprintln(os.Stderr)
	password, err := term.ReadPassword(int(os.Stdin.Fd()))
	return string(password), err
}

// editor reads passwords too, because lines that were pasted are in its buffer.
type editor struct {
	readline *readline.Shell
	history  *history
	prompt   string
	kind     entry
}

func newEditor(h *history, complete func(before string) []string) *editor {
	e := &editor{readline: readline.NewShell(), history: h}
	for name, value := range map[string]bool{
		// Without these, text beyond ASCII would be taken for keys pressed with Alt.
		"convert-meta": false, "input-meta": true, "output-meta": true,
		// A paste is then taken a line at a time, so its answers reach their questions.
		"enable-bracketed-paste": false,
		// The probe drops keys that arrive with its reply.
		"cursor-position-probe":        false,
		"menu-complete-display-prefix": true,
	} {
		e.readline.Config.Vars[name] = value
	}
	e.readline.Prompt.Primary(func() string { return e.prompt })
	e.readline.History.Add("history", h)
	e.readline.Completer = func(line []rune, cursor int) readline.Completions {
		if e.kind != aCommand {
			return readline.Completions{}
		}
		return readline.CompleteValues(complete(string(line[:cursor]))...)
	}
	e.readline.SyntaxHighlighter = func(line []rune) string {
		if e.kind == aPassword {
			return strings.Repeat("*", len(line))
		}
		return string(line)
	}
	return e
}

func (e *editor) read(prompt string, kind entry) (string, error) {
	e.prompt, e.kind, e.history.paused = prompt, kind, kind != aCommand
	line, err := e.readline.Readline()
	if errors.Is(err, readline.ErrInterrupt) {
		err = errInterrupted
	}
	return line, err
}
