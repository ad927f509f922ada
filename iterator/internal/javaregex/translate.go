// Package javaregex compiles Java 17's regular expressions for regexp2, whose
// own syntax is .NET's.
//
// Invariants:
//   - A pattern is parsed in full and written out anew. Nothing is passed through
//     that the two dialects might read differently: flags are resolved here, and
//     each class becomes a plain list of ranges.
//   - What cannot be honoured is refused. No error quotes the pattern.
//
// The package holds no locks.
package javaregex

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dlclark/regexp2"
)

const (
	maxPatternBytes    = 256 << 10
	maxTranslatedBytes = 4 << 20
	maxNesting         = 200
	// maxRepeats limits the product of nested minimum counts. The matcher takes
	// memory for each turn, even of an empty group.
	maxRepeats = 1_000_000
)

// Compile returns a pattern that matches where Java's Matcher.find would or,
// with whole, where Matcher.matches would.
func Compile(pattern string, whole bool) (*regexp2.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("the pattern has %d bytes: the limit is %d", len(pattern), maxPatternBytes)
	}
	p := parser{text: expandQuotes([]rune(pattern)), names: map[string]int{}}
	p.alternatives()
	if p.more() {
		p.fail(`a ")" closes nothing`)
	}
	if p.highestReference > p.groups {
		p.fail("a back reference names a group that does not exist")
	}
	if p.err != nil {
		return nil, p.err
	}
	translated := string(p.out)
	if whole {
		translated = `\A(?:` + translated + `)\z`
	}
	compiled, err := regexp2.Compile(translated, regexp2.None)
	if err != nil {
		return nil, errors.New("the pattern is not supported by the matcher") // its error quotes the pattern
	}
	return compiled, nil
}

// expandQuotes replaces \Q...\E by escapes. Java does so before all else, so a
// quantifier after \E applies to the last character only.
func expandQuotes(text []rune) []rune {
	out := make([]rune, 0, len(text))
	quoting := false
	for i := 0; i < len(text); i++ {
		escape := text[i] == '\\' && i+1 < len(text)
		switch {
		case escape && (quoting && text[i+1] == 'E' || !quoting && text[i+1] == 'Q'):
			quoting = !quoting
			i++
		case quoting:
			out = append(out, []rune(fmt.Sprintf(`\x{%x}`, text[i]))...)
		case escape:
			out = append(out, text[i], text[i+1])
			i++
		default:
			out = append(out, text[i])
		}
	}
	return out
}

type flags uint8

const (
	ignoreCase flags = 1 << iota
	unixLines
	multiline
	dotAll
	unicodeCase
	comments
	unicodeClasses
)

var flagLetters = map[rune]flags{
	'i': ignoreCase, 'd': unixLines, 'm': multiline, 's': dotAll, 'u': unicodeCase, 'x': comments, 'U': unicodeClasses | unicodeCase,
}

const end rune = -1

// parser reads a pattern and writes its translation. After an error it sees
// only the end of the text.
type parser struct {
	text  []rune
	at    int
	flags flags
	depth int
	out   []byte
	err   error

	groups           int
	names            map[string]int
	highestReference int
	rangesHandled    int
}

func (p *parser) fail(why string) {
	if p.err == nil {
		p.err = errors.New("bad regular expression: " + why)
	}
	p.at = len(p.text)
}

func (p *parser) has(f flags) bool { return p.flags&f != 0 }

func (p *parser) write(s string) {
	if p.out = append(p.out, s...); len(p.out) > maxTranslatedBytes {
		p.fail("it is too large once its classes are spelt out")
	}
}

// peekRaw returns the rune that many places ahead, even if it is white space.
func (p *parser) peekRaw(ahead int) rune {
	if p.at+ahead >= len(p.text) {
		return end
	}
	return p.text[p.at+ahead]
}

func (p *parser) nextRaw() rune {
	r := p.peekRaw(0)
	if r != end {
		p.at++
	}
	return r
}

func (p *parser) peek() rune {
	for p.has(comments) {
		if r := p.peekRaw(0); r == '#' {
			for r != end && !p.lineEnds().has(r) {
				p.at++
				r = p.peekRaw(0)
			}
		} else if asciiSpace.has(r) {
			p.at++
		} else {
			break
		}
	}
	return p.peekRaw(0)
}

func (p *parser) next() rune {
	p.peek()
	return p.nextRaw()
}

func (p *parser) more() bool { return p.peek() != end }

func (p *parser) accept(r rune) bool {
	found := p.peek() == r
	if found {
		p.at++
	}
	return found
}

// until reads past closer and returns what came before it.
func (p *parser) until(closer rune) string {
	length := slices.Index(p.text[p.at:], closer)
	if length < 0 {
		p.fail(fmt.Sprintf("a %q is missing", string(closer)))
		return ""
	}
	p.at += length + 1
	return string(p.text[p.at-length-1 : p.at-1])
}

func (p *parser) enter() {
	if p.depth++; p.depth > maxNesting {
		p.fail(fmt.Sprintf("it nests more than %d deep", maxNesting))
	}
}

// alternatives reads up to a closing parenthesis or the end. It returns the
// largest product of nested minimum counts.
func (p *parser) alternatives() (repeats int) {
	repeats = 1
	for p.more() && p.peek() != ')' {
		if p.accept('|') {
			p.write("|")
			continue
		}
		start := len(p.out)
		inner := p.atom()
		if len(p.out) > start { // (?i) writes nothing, and cannot be repeated
			repeats = max(repeats, inner*p.quantifier(start))
		}
		if repeats > maxRepeats {
			p.fail(fmt.Sprintf("it demands more than %d repeats", maxRepeats))
			return 1
		}
	}
	return repeats
}

// atom writes one unit that a quantifier can follow.
func (p *parser) atom() (repeats int) {
	switch r := p.next(); r {
	case '(':
		return p.group()
	case '[':
		p.writeSet(p.class())
	case '.':
		if p.has(dotAll) {
			p.writeSet(everything)
		} else {
			p.writeSet(p.lineEnds().complement())
		}
	case '^':
		p.write(p.lineStart())
	case '$':
		p.write(p.lineEnd(p.has(multiline)))
	case '\\':
		p.escape()
	case '*', '+', '?', '{':
		p.fail(fmt.Sprintf("a %q has nothing to repeat", string(r)))
	default:
		p.writeSet(p.folded(r, r))
	}
	return 1
}

// quantifier applies one, if there is one, to what was written from start on.
// It returns the minimum count, or 1 if that is less.
func (p *parser) quantifier(start int) int {
	least := 1
	switch r := p.peek(); r {
	case '*', '+', '?':
		p.write(string(p.next()))
	case '{':
		p.at++
		least = p.count()
		bounds := strconv.Itoa(least)
		if p.accept(',') {
			bounds += ","
			if p.peek() != '}' {
				most := p.count()
				if bounds += strconv.Itoa(most); most < least {
					p.fail("a repeat's maximum is below its minimum")
				}
			}
		}
		if !p.accept('}') {
			p.fail(`a repeat has no "}"`)
		}
		p.write("{" + bounds + "}")
	default:
		return 1
	}
	if p.accept('?') {
		p.write("?")
	} else if p.accept('+') {
		p.out = slices.Insert(p.out, start, []byte("(?>")...)
		p.write(")")
	}
	return max(least, 1)
}

func (p *parser) count() int {
	var digits []rune
	for asciiDigit.has(p.peek()) {
		digits = append(digits, p.next())
	}
	n, err := strconv.ParseInt(string(digits), 10, 32)
	if err != nil {
		p.fail(`a "{" is not followed by a count that fits 31 bits; write a brace as \{`)
	}
	return int(n)
}

func (p *parser) group() (repeats int) {
	outer := p.flags
	opener := "("
	switch {
	case !p.accept('?'):
		p.groups++
	case strings.ContainsRune(":=!>", p.peek()):
		opener = "(?" + string(p.next())
	case p.accept('<'):
		if r := p.peek(); r == '=' || r == '!' {
			opener = "(?<" + string(p.next())
		} else {
			p.nameGroup()
		}
	default:
		p.readFlags()
		if p.accept(')') {
			return 1 // the flags last until the enclosing group ends
		}
		if opener = "(?:"; !p.accept(':') {
			p.fail(`"(?" is followed by an unknown or unsupported flag or kind of group`)
		}
	}
	p.write(opener)
	p.enter()
	repeats = p.alternatives()
	if !p.accept(')') {
		p.fail(`a "(" is not closed`)
	}
	p.write(")")
	p.flags = outer
	p.depth--
	return repeats
}

// nameGroup numbers a named group in line with the others. .NET would number it last.
func (p *parser) nameGroup() {
	name := p.until('>')
	if name == "" || !asciiAlpha.has(rune(name[0])) || strings.ContainsFunc(name, func(r rune) bool { return !asciiAlnum.has(r) }) {
		p.fail("a group's name must be an ASCII letter, then letters and digits")
	}
	if p.names[name] != 0 {
		p.fail("two groups have the same name")
	}
	p.groups++
	p.names[name] = p.groups
}

func (p *parser) readFlags() {
	for flagLetters[p.peek()] != 0 {
		p.flags |= flagLetters[p.next()]
	}
	if p.accept('-') {
		for flagLetters[p.peek()] != 0 {
			p.flags &^= flagLetters[p.next()]
		}
	}
}
