package shell

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tabletd/internal/cli"
)

// flag is named as in Accumulo, where a short name may have several letters.
// That rules out the parsers that read -sf as -s -f.
type flag struct {
	short, long string
	// value is what follows the flag. A switch has none.
	value placeholder
	help  string
	// pairs lets it repeat, and take every KEY=VALUE that follows it.
	pairs bool
}

func (f *flag) String() string {
	if f.short == "" {
		return "--" + f.long
	}
	return "-" + f.short
}

// lack is some of Accumulo's flags that tabletd does without.
type lack struct{ flags, why string }

type command struct {
	// names has the usual name first.
	names   []string
	summary string
	// args names the arguments. One in brackets is optional, and one with dots repeats.
	args  []placeholder
	flags []*flag
	// Of each exclusive group at most one may be given, and of each required group at least one.
	exclusive, required [][]*flag
	lacks               []lack
	// asksPassword marks a command after which a password may be typed by mistake.
	asksPassword bool
	run          func(*call) error
}

// findFlag takes either name after one dash or two, as Accumulo does.
func (c *command) findFlag(typed string) *flag {
	name := strings.TrimPrefix(strings.TrimPrefix(typed, "-"), "-")
	for _, f := range append(slices.Clip(c.flags), helpFlag) {
		if name != "" && (name == f.short || name == f.long) {
			return f
		}
	}
	return nil
}

var flagLike = regexp.MustCompile(`^--?[A-Za-z?]`)

func (w word) isFlag() bool { return !w.literal && flagLike.MatchString(w.text) }

// parse reads a line that is not blank.
func parse(line string) (*call, error) {
	words, err := splitWords(line)
	if err != nil {
		return nil, &cli.ExitError{Err: err, Code: cli.ExitUsage}
	}
	found, err := findCommand(words[0].text)
	if err != nil {
		return nil, err
	}
	c := &call{command: found, values: map[*flag][]string{}}
	err = c.takeWords(words[1:])
	if c.has(helpFlag) {
		return &call{command: helpCommand(), args: found.names[:1]}, nil
	}
	if err == nil {
		err = c.checkShape()
	}
	if err != nil {
		return nil, c.misuse("%w", err)
	}
	return c, nil
}

func (c *call) takeWords(words []word) (err error) {
	for flagsEnded := false; len(words) > 0; {
		w := words[0]
		words = words[1:]
		switch {
		case !flagsEnded && w == word{text: "--"}:
			flagsEnded = true
		case flagsEnded || !w.isFlag():
			c.args = append(c.args, w.text)
		default:
			if words, err = c.takeFlag(w.text, words); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeFlag returns the words that are left after the flag's value.
func (c *call) takeFlag(typed string, words []word) ([]word, error) {
	name, value, attached := strings.Cut(typed, "=")
	f := c.command.findFlag(name)
	switch {
	case f == nil:
		return nil, c.command.unknownFlag(name)
	case c.has(f) && !f.pairs:
		return nil, fmt.Errorf("%v is given twice", f)
	case f.value == "" && attached:
		return nil, fmt.Errorf("%v takes no value", f)
	case f.value != "" && !attached:
		if len(words) == 0 || words[0].isFlag() {
			return nil, fmt.Errorf("%v needs %s; quote a value that starts with a dash", f, f.value)
		}
		value, words = words[0].text, words[1:]
	}
	c.values[f] = append(c.values[f], value)
	for f.pairs && len(words) > 0 && !words[0].isFlag() && strings.Contains(words[0].text, "=") {
		c.values[f], words = append(c.values[f], words[0].text), words[1:]
	}
	return words, nil
}

func (c *command) unknownFlag(typed string) error {
	for _, l := range c.lacks {
		if slices.Contains(strings.Fields(l.flags), strings.TrimLeft(typed, "-")) {
			return fmt.Errorf("Accumulo's %s is not supported: %s", typed, l.why) //nolint:staticcheck // a name
		}
	}
	if c.asksPassword {
		return errors.New("there is no such flag; a password is asked for, never given on the line")
	}
	return fmt.Errorf("there is no flag %s; quote an argument that starts with a dash", typed)
}

func (c *call) checkShape() error {
	least, most := 0, len(c.command.args)
	for _, arg := range c.command.args {
		if arg[0] != '[' {
			least++
		}
		if strings.Contains(string(arg), "...") {
			most = len(c.args)
		}
	}
	if len(c.args) < least || len(c.args) > most {
		return fmt.Errorf("the number of arguments is wrong (%d)", len(c.args))
	}
	for _, group := range c.command.exclusive {
		if given := c.given(group); len(given) > 1 {
			return fmt.Errorf("%v cannot go with %v", given[0], given[1])
		}
	}
	for _, group := range c.command.required {
		if len(c.given(group)) == 0 {
			names := make([]string, len(group))
			for i, f := range group {
				names[i] = f.String()
			}
			return fmt.Errorf("it needs %s", strings.Join(names, " or "))
		}
	}
	return nil
}
