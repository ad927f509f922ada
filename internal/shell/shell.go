// Package shell runs the everyday commands of Accumulo's shell against a server.
//
// Invariants:
//   - Data goes to standard output; errors, notes and progress go to standard error.
//   - No flag is ignored unless its help says so. One that is lacking is an error.
//   - A script stops at its first failure, since later lines may count on it.
//   - No password is an argument, is echoed, or goes into the history.
//
// The package holds no locks.
package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/term"

	"tabletd/internal/cli"
	"tabletd/internal/textfile"
	"tabletd/thrift"
)

// lookupTimeout limits a call that the user did not ask for.
const lookupTimeout = 2 * time.Second

// Options says what a shell talks to, and how it prints.
type Options struct {
	Client *thrift.Client
	// Dial opens the connection that watches a long operation.
	Dial cli.Dial
	// Explain adds what to do next to the error of a call.
	Explain func(error) error
	// User is empty if the credential is the shared secret.
	User   string
	Server string
	Out    io.Writer
	// JSON gives --json to every command that takes it.
	JSON bool
	// HistoryFile may be empty, which keeps the history in memory.
	HistoryFile string
}

// Shell is one session. Its questions are answered on standard input.
type Shell struct {
	Options
	table   string
	history *history
	input   input
	exited  bool
}

func New(o Options) *Shell {
	s := &Shell{Options: o, history: &history{path: o.HistoryFile}}
	switch {
	case !isTerminal(os.Stdin):
		s.input = piped{textfile.NewLines("standard input", textfile.Decode(os.Stdin))}
	case isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb":
		s.input = newEditor(s.history, s.complete)
	default:
		s.input = plainTerminal{textfile.NewLines("standard input", os.Stdin)}
	}
	return s
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Run takes commands from standard input: as a script, unless it is a terminal.
func (s *Shell) Run(ctx context.Context) error {
	if script, ok := s.input.(piped); ok {
		return s.RunScript(ctx, script.lines, false)
	}
	s.history.load()
	note("Type help for the commands, and exit or Ctrl-D to leave.")
	for !s.exited {
		line, err := s.input.read(s.prompt(), aCommand)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errInterrupted):
		case errors.Is(err, errTooLong):
			cli.Report(os.Stderr, err)
		case err != nil:
			return err
		default:
			cli.Report(os.Stderr, s.executeTyped(ctx, line))
		}
	}
	return nil
}

// executeTyped lets Ctrl-C end the command instead of the shell.
func (s *Shell) executeTyped(ctx context.Context, line string) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	if !textfile.IsBlankOrComment(line) {
		s.renewConnection(ctx)
	}
	err := s.execute(ctx, line)
	if e, edits := s.input.(*editor); edits && ctx.Err() != nil {
		e.reset() // the terminal has dropped its part of what was pasted
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; a change that the server had begun may still take effect")
	}
	return err
}

// renewConnection spends a harmless call on a connection that may have broken
// while the prompt waited, so that the command gets a new one.
func (s *Shell) renewConnection(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	_, _ = s.Client.Proxy.DefaultNamespace(ctx)
}

// RunScript runs lines until one fails. With echo it first prints each, after the prompt.
func (s *Shell) RunScript(ctx context.Context, script *textfile.Lines, echo bool) error {
	for !s.exited {
		line, err := script.NextContent()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		place := script.Place() // answers may come from the lines that follow
		if echo && !mayHoldSecret(line) {
			note("%s%s", s.prompt(), line)
		}
		// The remaining lines may write, and must run whether or not anyone reads.
		if err := s.execute(ctx, line); err != nil && !errors.Is(err, cli.ErrReaderLeft) {
			located := cli.ExitError{Code: cli.ExitFailed}
			if exit, ok := errors.AsType[*cli.ExitError](err); ok {
				located = *exit
			}
			located.Err = fmt.Errorf("%s: %w", place, err)
			return &located
		}
	}
	return nil
}

func (s *Shell) execute(ctx context.Context, line string) error {
	if textfile.IsBlankOrComment(line) {
		return nil
	}
	c, err := parse(line)
	if err != nil {
		return err
	}
	c.Shell, c.ctx = s, ctx
	return s.Explain(c.withOutput(c.command.run))
}

func (s *Shell) prompt() string {
	prompt := s.Server
	if s.User != "" {
		prompt = s.User + "@" + prompt
	}
	if s.table != "" {
		prompt += " " + s.table
	}
	return cli.Printable(prompt) + "> "
}

// note says on standard error what Accumulo's shell logs.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, cli.Printable(fmt.Sprintf(format, args...)))
}
