package shell

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"tabletd/internal/cli"
)

const maxHistoryLines = 1000

// history is a term.History. Its file has a command on each line, and
// is appended to, so that shells that run at once lose none of each other's.
type history struct {
	path  string
	lines []string
	// paused is set while a question is being answered.
	paused bool
}

// load also shortens the file, once it has twice the lines that are used.
func (h *history) load() {
	if h.path == "" {
		return
	}
	text, err := os.ReadFile(h.path)
	all := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	h.lines = all[max(len(all)-maxHistoryLines, 0):]
	if err == nil && len(all) > 2*maxHistoryLines {
		err = os.WriteFile(h.path, []byte(strings.Join(h.lines, "\n")+"\n"), 0o600)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		h.giveUpFile(err)
	}
}

// giveUpFile warns once. A shell works without its history.
func (h *history) giveUpFile(err error) {
	if err != nil {
		h.path = ""
		cli.Warn("the history is not saved: %v", err)
	}
}

func (h *history) Add(line string) {
	line = strings.TrimLeft(line, blanks)
	if h.paused || mayHoldSecret(line) || h.Len() > 0 && h.At(0) == line {
		return
	}
	h.lines = append(h.lines[max(len(h.lines)+1-maxHistoryLines, 0):], line)
	if h.path != "" {
		h.giveUpFile(appendLine(h.path, line))
	}
}

func appendLine(path, line string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return cmp.Or(err, f.Close())
}

// clear keeps the file, since its name may be a link's or /dev/null.
func (h *history) clear() error {
	h.lines = nil
	f, err := os.OpenFile(h.path, os.O_WRONLY|os.O_TRUNC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.Close()
}

// At counts from the newest line.
func (h *history) At(age int) string { return cli.Printable(h.lines[len(h.lines)-1-age]) }

func (h *history) Len() int {
	if h.paused {
		return 0
	}
	return len(h.lines)
}

// mayHoldSecret is true of a line that is no command, which may be a password at
// the wrong prompt; of a misused command that asks for one; and of one that
// names a secret property.
func mayHoldSecret(line string) bool {
	fields := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(blanks+quotes+"=,", r) })
	if len(fields) == 0 {
		return true
	}
	found, err := findCommand(fields[0])
	if err != nil {
		return true
	}
	if found.asksPassword {
		_, err := parse(line)
		return err != nil
	}
	setsProperties := slices.ContainsFunc(found.flags, func(f *flag) bool { return strings.Contains(string(f.value), "=VALUE") })
	return setsProperties && slices.ContainsFunc(fields, cli.IsSecret)
}

var clearHistoryFlag = &flag{short: "c", long: "clear", help: "Forget them, and empty their file."}

func historyCommand() *command {
	return &command{
		names: []string{"history"}, summary: "List the commands that were typed.", flags: []*flag{clearHistoryFlag, noPaginationFlag, jsonFlag},
		run: func(c *call) error {
			h := c.history
			if c.has(clearHistoryFlag) {
				return h.clear()
			}
			if h.lines == nil { // a script has not loaded it
				h.load()
			}
			if c.json() {
				return c.printList(h.lines)
			}
			for i, line := range h.lines {
				c.printf("%d: %s", i+1, line)
			}
			return nil
		},
	}
}
