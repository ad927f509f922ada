package shell

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	keyInterrupt = 'C' & 0x1F
	keySearch    = 'R' & 0x1F
	// maxListed is how many candidates Tab shows.
	maxListed = 100
)

// editor draws on standard error, so that the output can be piped. It reads
// passwords too, because lines that were pasted are in the terminal's buffer.
type editor struct {
	terminal *term.Terminal
	history  *history
	complete func(before string) []string
	// sought is what Ctrl-R is looking for, and skipped how many of the newest lines it has passed.
	sought  string
	skipped int
}

func newEditor(h *history, complete func(before string) []string) *editor {
	e := &editor{history: h, complete: complete}
	e.reset()
	return e
}

// reset forgets the line so far, and whatever was typed ahead.
func (e *editor) reset() {
	e.terminal = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keyboard{}, os.Stderr}, "")
	e.terminal.History, e.terminal.AutoCompleteCallback = e.history, e.onKey
}

// keyboard makes Ctrl-C an error of its own. The terminal would take it for Ctrl-D.
type keyboard struct{}

func (keyboard) Read(b []byte) (int, error) {
	n, err := os.Stdin.Read(b)
	if i := bytes.IndexByte(b[:n], keyInterrupt); i >= 0 {
		return i, errInterrupted
	}
	return n, err
}

func (e *editor) read(prompt string, kind entry) (line string, _ error) {
	stdin := int(os.Stdin.Fd())
	cooked, err := term.MakeRaw(stdin)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(stdin, cooked) }() // fails only if the terminal is gone
	if width, height, err := term.GetSize(stdin); err == nil && width > 0 {
		_ = e.terminal.SetSize(width, height) // the next write fails too
	}
	e.history.paused, e.skipped = kind != aCommand, 0
	defer func() { e.history.paused = false }()
	if kind == aPassword {
		line, err = e.terminal.ReadPassword(prompt)
	} else {
		e.terminal.SetPrompt(prompt)
		line, err = e.terminal.ReadLine()
	}
	if err != nil && !errors.Is(err, term.ErrPasteIndicator) {
		fmt.Fprint(os.Stderr, "\r\n")
		e.reset()
		return "", err
	}
	return whole(line, nil)
}

func (e *editor) onKey(line string, cursor int, key rune) (newLine string, newCursor int, handled bool) {
	switch {
	case e.history.paused:
	case key == '\t':
		added := e.completion(line[:cursor])
		return line[:cursor] + added + line[cursor:], cursor + len(added), true
	case key == keySearch:
		line = e.search(line)
		return line, len(line), true
	}
	return "", 0, false
}

// search returns the newest line of the history that holds what is typed, and
// an older one each time that it is given its own answer.
func (e *editor) search(line string) string {
	if e.skipped == 0 || line != e.history.At(e.skipped-1) {
		e.sought, e.skipped = line, 0
	}
	for age := e.skipped; age < e.history.Len(); age++ {
		if found := e.history.At(age); strings.Contains(found, e.sought) {
			e.skipped = age + 1
			return found
		}
	}
	return line
}

// completion returns what all the candidates add to the last word. If that is nothing, it lists them.
func (e *editor) completion(before string) string {
	candidates := slices.Sorted(slices.Values(e.complete(before)))
	if len(candidates) == 0 {
		return ""
	}
	common, last := candidates[0], candidates[len(candidates)-1]
	for !strings.HasPrefix(last, common) || !utf8.ValidString(common) {
		common = common[:len(common)-1]
	}
	added := common[min(len(common), len(before)-strings.LastIndexAny(before, blanks)-1):]
	switch {
	case len(candidates) == 1 && !strings.HasSuffix(common, "/") && !strings.HasSuffix(common, "="):
		return added + " "
	case added == "":
		if more := len(candidates) - maxListed; more > 0 {
			candidates = append(candidates[:maxListed], fmt.Sprintf("(and %d more)", more))
		}
		_, _ = fmt.Fprintln(e.terminal, strings.Join(candidates, "  "))
	}
	return added
}
