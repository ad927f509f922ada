package iterator

import (
	"fmt"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"

	"tabletd/cell"
	"tabletd/iterator/internal/javaregex"
)

// matchTimeLimit is how long one pattern may take over one field.
const matchTimeLimit = time.Second

var regexFields = []struct {
	option string
	of     func(*cell.Entry) []byte
}{
	{"rowRegex", func(e *cell.Entry) []byte { return e.Key.Row }},
	{"colfRegex", func(e *cell.Entry) []byte { return e.Key.Family }},
	{"colqRegex", func(e *cell.Entry) []byte { return e.Key.Qualifier }},
	{"valueRegex", func(e *cell.Entry) []byte { return e.Value }},
}

func regexMatch(o *optionReader, env Env) predicate {
	text := textDecoder{decoder: charsetOption(o)}
	patterns := make([]*regexp2.Regexp, len(regexFields))
	for i, field := range regexFields {
		if !o.has(field.option) {
			continue
		}
		pattern, err := javaregex.Compile(o.values[field.option], !o.boolean("matchSubstring", false))
		if err != nil {
			o.fail(field.option, err)
			return nil
		}
		pattern.MatchTimeout = matchTimeLimit
		patterns[i] = pattern
	}
	anyField := o.boolean("orFields", false)

	return func(e *cell.Entry) (bool, error) {
		// Matches can be slow, so cancellation cannot wait for the source to see it.
		if err := env.Context.Err(); err != nil {
			return false, err
		}
		for i, pattern := range patterns {
			if pattern == nil {
				continue
			}
			runes, err := text.decode(regexFields[i].of(e))
			var matched bool
			if err == nil {
				matched, err = matchInTime(pattern, runes)
			}
			if err != nil {
				return false, fmt.Errorf("option %s: %w", regexFields[i].option, err)
			}
			if matched == anyField {
				return matched, nil
			}
		}
		return !anyField, nil
	}
}

// matchInTime drops regexp2's only error, a timeout, because that quotes the text.
func matchInTime(pattern *regexp2.Regexp, text []rune) (bool, error) {
	// regexp2's clock stops when idle, and a match that races with its restart
	// can time out at once. So the limit is judged by the real clock.
	for start := time.Now(); ; {
		if matched, err := pattern.MatchRunes(text); err == nil {
			return matched, nil
		}
		if time.Since(start) > matchTimeLimit/2 {
			return false, fmt.Errorf("a match took more than the limit of %v: the pattern backtracks too much", matchTimeLimit)
		}
	}
}

// javaCharsets are Java's names for charsets that the IANA registry spells otherwise.
var javaCharsets = map[string]string{
	"UTF8": "UTF-8", "UTF16": "UTF-16", "UTF_16": "UTF-16", "ASCII": "US-ASCII",
	"ISO8859_1": "ISO-8859-1", "ISO8859-1": "ISO-8859-1", "8859_1": "ISO-8859-1",
	"CP1250": "windows-1250", "CP1251": "windows-1251", "CP1252": "windows-1252",
	"SJIS": "Shift_JIS", "EUC_JP": "EUC-JP", "EUC_KR": "EUC-KR",
}

// charsetOption returns nil for UTF-8.
func charsetOption(o *optionReader) *encoding.Decoder {
	name, ok := o.values["encoding"]
	if !ok {
		return nil
	}
	if standard, ok := javaCharsets[strings.ToUpper(name)]; ok {
		name = standard
	}
	charset, err := ianaindex.IANA.Encoding(name)
	if charset == nil || err != nil {
		o.fail("encoding", fmt.Errorf("the character set %q is not supported", name))
		return nil
	}
	if charset == unicode.UTF8 {
		return nil
	}
	return charset.NewDecoder()
}

// textDecoder turns fields into runes, with U+FFFD for what is malformed.
type textDecoder struct {
	decoder *encoding.Decoder // nil for UTF-8
	runes   []rune
}

func (t *textDecoder) decode(field []byte) (_ []rune, err error) {
	if t.decoder != nil {
		if field, err = t.decoder.Bytes(field); err != nil {
			return nil, err
		}
	}
	t.runes = t.runes[:0]
	for len(field) > 0 {
		r, size := decodeRune(field)
		t.runes, field = append(t.runes, r), field[size:]
	}
	return t.runes, nil
}
