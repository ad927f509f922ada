package cli

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/alecthomas/kong"

	"tabletd/cell"
)

// popText takes the next argument as it was typed. Kong's own decoders pass it
// through JSON, which silently replaces bytes that are not UTF-8.
func popText(ctx *kong.DecodeContext) (string, error) {
	token, err := ctx.Scan.PopValue("text")
	text, _ := token.Value.(string)
	return text, err
}

var ExactStrings = kong.KindMapper(reflect.String, kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
	text, err := popText(ctx)
	target.SetString(text)
	return err
}))

// Escaped is bytes typed with \xNN. It is nil only if it was not given.
type Escaped []byte

func (e *Escaped) Decode(ctx *kong.DecodeContext) error {
	text, err := popText(ctx)
	if err == nil {
		*e, err = cell.Unescape(text)
	}
	return err
}

var negativeNumber = regexp.MustCompile(`^-\.?[0-9]`)

// EscapeNegativeNumbers spells the dash of an argument like -5 as \x2D, or it
// would be taken for a flag. The value of a flag needs no such help.
func EscapeNegativeNumbers(args []string) []string {
	args = slices.Clone(args)
	for i := 1; i < len(args) && args[i-1] != "--"; i++ {
		afterFlag := strings.HasPrefix(args[i-1], "--") && !strings.Contains(args[i-1], "=")
		if !afterFlag && negativeNumber.MatchString(args[i]) {
			args[i] = `\x2D` + args[i][1:]
		}
	}
	return args
}

// Duration is a length of time that is not negative.
type Duration time.Duration

func (d *Duration) Decode(ctx *kong.DecodeContext) error {
	text, err := popText(ctx)
	if err != nil {
		return err
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return fmt.Errorf("want a length of time such as 30s or 5m, not %q", text)
	}
	*d = Duration(parsed)
	return nil
}

// Property is a KEY=VALUE argument. It takes no escapes: regular expressions
// and lists of families have backslashes of their own.
type Property struct{ key, value string }

func (p *Property) Decode(ctx *kong.DecodeContext) error {
	text, err := popText(ctx)
	if err != nil {
		return err
	}
	if !utf8.ValidString(text) {
		return errors.New("a property must be UTF-8 text")
	}
	var found bool
	if p.key, p.value, found = strings.Cut(text, "="); !found || p.key == "" {
		return fmt.Errorf("want KEY=VALUE, not %q", text)
	}
	return nil
}

// PropertyMap keeps the last value of a key that is repeated.
func PropertyMap(properties []Property) map[string]string {
	m := make(map[string]string, len(properties))
	for _, p := range properties {
		m[p.key] = p.value
	}
	return m
}
