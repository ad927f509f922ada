package shell

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"tabletd/internal/cli"
	"tabletd/internal/config"
)

// call is one use of a command.
type call struct {
	*Shell
	ctx     context.Context
	command *command
	args    []string
	values  map[*flag][]string
	// out keeps its first error, which withOutput returns.
	out *bufio.Writer
}

func (c *call) credential() []byte { return c.Client.Credential }

func (c *call) has(f *flag) bool { return len(c.values[f]) > 0 }

func (c *call) given(group []*flag) []*flag {
	return slices.DeleteFunc(slices.Clone(group), func(f *flag) bool { return !c.has(f) })
}

func (c *call) text(f *flag) string { return cmp.Or(c.values[f]...) }

// bytes is nil only if the flag was not given.
func (c *call) bytes(f *flag) []byte {
	if !c.has(f) {
		return nil
	}
	return []byte(c.text(f))
}

// positive is 0 if the flag was not given.
func (c *call) positive(f *flag) (int32, error) {
	if !c.has(f) {
		return 0, nil
	}
	n, err := strconv.ParseInt(c.text(f), 10, 32)
	if err != nil || n < 1 {
		return 0, c.misuse("%v needs a whole number from 1 to 2147483647, not %q", f, c.text(f))
	}
	return int32(n), nil
}

// duration is 0 if the flag was not given.
func (c *call) duration(f *flag) (time.Duration, error) {
	if !c.has(f) {
		return 0, nil
	}
	d, err := config.ParseDuration(c.text(f))
	if err != nil || d == 0 {
		return 0, c.misuse("%v needs a length of time such as 100ms, 30s or 5m, not %q", f, c.text(f))
	}
	return d, nil
}

// keyValues reads a flag's pairs, or its list of them with commas between.
func (c *call) keyValues(f *flag) (map[string]string, error) {
	items := c.values[f]
	if !f.pairs {
		items = splitCommas(c.text(f))
	}
	pairs := map[string]string{}
	for _, item := range items {
		key, value, found := strings.Cut(item, "=")
		if _, repeated := pairs[key]; repeated {
			return nil, c.misuse("%v has %s twice", f, key)
		} else if found && key != "" {
			pairs[key] = value
		} else if item != "" {
			return nil, c.misuse("%v needs %s", f, f.value)
		}
	}
	return pairs, nil
}

func splitCommas(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// byteSet sorts items and drops repeats. It is never nil, which Thrift would send as absent.
func byteSet(items []string) [][]byte {
	set := [][]byte{}
	for _, item := range slices.Compact(slices.Sorted(slices.Values(items))) {
		set = append(set, []byte(item))
	}
	return set
}

func (c *call) misuse(format string, args ...any) error {
	name := c.command.names[0]
	return &cli.ExitError{
		Err: fmt.Errorf("%s: %w", name, fmt.Errorf(format, args...)), Code: cli.ExitUsage,
		Advice: []string{"Usage: " + c.command.usage(), "For its flags: help " + name},
	}
}

// confirm asks whether to go on, unless the flag has said so already.
func (c *call) confirm(unless *flag, question string) (bool, error) {
	if c.has(unless) {
		return true, nil
	}
	answer, err := c.ask(question+" (yes|no)? ", anAnswer)
	switch answer = strings.ToLower(strings.TrimSpace(answer)); {
	case err == nil && (answer == "y" || answer == "yes"):
		return true, nil
	case err == nil && (answer == "n" || answer == "no"):
		return false, nil
	}
	return false, cli.Advise(cmp.Or(err, errors.New("the answer was neither yes nor no")), fmt.Sprintf("To go on without the question, add %v.", unless))
}

func (c *call) ask(prompt string, kind entry) (string, error) {
	_ = c.out.Flush() // what came before belongs above the question
	answer, err := c.input.read(cli.Printable(prompt), kind)
	if errors.Is(err, io.EOF) {
		return "", fmt.Errorf("standard input ended with no answer to %q", strings.TrimSpace(prompt))
	}
	return answer, err
}

func (c *call) json() bool { return c.JSON || c.has(jsonFlag) }

// printf prints a line. Rows and values must be escaped already.
func (c *call) printf(format string, args ...any) {
	_, _ = c.out.WriteString(cli.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// printList prints a line for each item, or a JSON array.
func (c *call) printList(items []string) error {
	shown := make([]string, len(items))
	for i, item := range items {
		shown[i] = cli.Printable(item)
	}
	if c.json() {
		return cli.WriteJSON(c.out, shown)
	}
	for _, item := range shown {
		c.printf("%s", item)
	}
	return nil
}

// withOutput sends what run prints to standard output, or to the file of -o.
func (c *call) withOutput(run func(*call) error) error {
	if !c.has(outputFlag) {
		c.out = bufio.NewWriter(c.Out)
		return cmp.Or(run(c), c.out.Flush())
	}
	file := &lateFile{path: c.text(outputFlag)}
	c.out = bufio.NewWriter(file)
	err := cmp.Or(run(c), c.out.Flush())
	if err == nil {
		_, err = file.Write(nil) // no output is an empty file
	}
	if file.opened != nil {
		err = cmp.Or(err, file.opened.Close())
	}
	return err
}

// lateFile is created at its first write, so that a mistyped command leaves an older file whole.
type lateFile struct {
	path   string
	opened *os.File
}

func (f *lateFile) Write(b []byte) (n int, err error) {
	if f.opened == nil {
		if f.opened, err = os.Create(f.path); err != nil {
			return 0, err
		}
	}
	return f.opened.Write(b)
}
