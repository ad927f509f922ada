package shell

import (
	"errors"
	"strconv"
	"strings"
)

const (
	blanks = " \t"
	quotes = `"'`
)

// word is one argument, with its quotes and escapes undone.
type word struct {
	text string
	// literal is set if it began with a quote or an escape, and so is no flag.
	literal bool
}

// splitWords divides a line as Accumulo's shell does, but refuses what that
// would quietly take for further arguments. Its errors never quote the line.
func splitWords(line string) ([]word, error) {
	var words []word
	for {
		if line = strings.TrimLeft(line, blanks); line == "" {
			return words, nil
		}
		if line[0] == '#' {
			return nil, errors.New("# may start a comment or an argument: give a comment its own line, or quote the argument")
		}
		w, rest, err := cutWord(line)
		if err != nil {
			return nil, err
		}
		words, line = append(words, w), rest
	}
}

var errInnerQuote = errors.New("a quote is inside a word: quote the whole word, or put a backslash before the quote")

func cutWord(line string) (_ word, rest string, _ error) {
	literal := isOneOf(line[0], quotes+`\`)
	var quote byte
	if isOneOf(line[0], quotes) {
		quote, line = line[0], line[1:]
	}
	var text []byte
	afterEquals := false // in KEY=VALUE, the value's quotes are its own
	for line != "" {
		switch b := line[0]; {
		case b == '\\':
			b, size, err := unescape(line)
			if err != nil {
				return word{}, "", err
			}
			text, line = append(text, b), line[size:]
		case quote == 0 && isOneOf(b, blanks):
			return word{string(text), literal}, line, nil
		case quote != 0 && b == quote:
			if len(line) > 1 && !isOneOf(line[1], blanks) {
				return word{}, "", errInnerQuote
			}
			return word{string(text), literal}, line[1:], nil
		case quote == 0 && isOneOf(b, quotes) && !afterEquals:
			return word{}, "", errInnerQuote
		default:
			afterEquals = afterEquals || b == '='
			text, line = append(text, b), line[1:]
		}
	}
	if quote != 0 {
		return word{}, "", errors.New("a quote is not closed")
	}
	return word{string(text), literal}, "", nil
}

// unescape reads the escape that text starts with.
func unescape(text string) (_ byte, size int, _ error) {
	if len(text) >= 2 && isOneOf(text[1], quotes+` \`) {
		return text[1], 2, nil
	}
	if len(text) >= 4 && text[1] == 'x' {
		if b, err := strconv.ParseUint(text[2:4], 16, 8); err == nil {
			return byte(b), 4, nil
		}
	}
	return 0, 0, errors.New(`bad escape: write a byte as \xNN, and \\, \', \" or "\ " for a backslash, a quote or a space`)
}

func isOneOf(b byte, set string) bool { return strings.IndexByte(set, b) >= 0 }
