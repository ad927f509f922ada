package javaregex

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// escape translates what follows a backslash outside a class.
func (p *parser) escape() {
	switch r := p.peekRaw(0); {
	case '1' <= r && r <= '9':
		// Further digits count for as long as there is such a group.
		group := int(p.nextRaw() - '0')
		for asciiDigit.has(p.peek()) && group*10+int(p.peek()-'0') <= p.groups {
			group = group*10 + int(p.next()-'0')
		}
		p.backReference(group)
	case r == 'k':
		p.at++
		if !p.accept('<') {
			p.fail(`\k is not followed by <name>`)
		}
		group := p.names[p.until('>')]
		if group == 0 {
			p.fail(`\k names no earlier group`)
		}
		p.backReference(group)
	case strings.ContainsRune("AGzZbBR", r):
		p.write(p.assertion(p.nextRaw()))
	default:
		if set, ok := p.classEscape(); ok {
			p.writeSet(set)
		} else {
			r := p.runeEscape()
			p.writeSet(p.folded(r, r))
		}
	}
}

func (p *parser) backReference(group int) {
	p.highestReference = max(p.highestReference, group)
	if p.has(ignoreCase) {
		p.write(fmt.Sprintf(`(?i:\k<%d>)`, group))
	} else {
		p.write(fmt.Sprintf(`\k<%d>`, group))
	}
}

func (p *parser) assertion(letter rune) string {
	switch letter {
	case 'A', 'G':
		return `(?:\A)`
	case 'z':
		return `(?:\z)`
	case 'Z':
		return p.lineEnd(false)
	case 'R':
		const lineBreak = `\r\n|[\n-\r\u0085\u2028\u2029]`
		if strings.ContainsRune("*+?{", p.peek()) { // repeated, it never splits a CR from its LF
			return `(?>` + lineBreak + `)`
		}
		return `(?:` + lineBreak + `)`
	}
	if letter == 'b' && p.peekRaw(0) == '{' && p.peekRaw(1) == 'g' {
		p.fail(`\b{g} is not supported`)
	}
	// Unlike \w, a boundary knows the letters of all scripts, and their accents.
	before := `(?<=[\p{L}\p{Nd}_]|[\p{L}\p{Nd}]\p{Mn}+)`
	after := `(?=[\p{L}\p{Nd}_]|(?<=[\p{L}\p{Nd}]\p{Mn}*)\p{Mn})`
	if p.has(unicodeClasses) {
		word := unicodeWord().String()
		before, after = `(?<=`+word+`)`, `(?=`+word+`)`
	}
	if letter == 'b' {
		return `(?:` + before + `(?!` + after + `)|(?!` + before + `)` + after + `)`
	}
	return `(?:` + before + after + `|(?!` + before + `)(?!` + after + `))`
}

var (
	newline     = spans("\n\n")
	terminators = spans("\n\n\r\r\u0085\u0085\u2028\u2029")
)

func (p *parser) lineEnds() runeSet {
	if p.has(unixLines) {
		return newline
	}
	return terminators
}

// lineStart and lineEnd never match between a CR and its LF.
func (p *parser) lineStart() string {
	switch {
	case !p.has(multiline):
		return `(?:\A)`
	case p.has(unixLines):
		return `(?:(?<![^\n])(?!\z))`
	}
	return `(?:(?:\A|(?<=[\n\u0085\u2028\u2029])|(?<=\r)(?!\n))(?!\z))`
}

func (p *parser) lineEnd(anyLine bool) string {
	terminator := `(?:\r\n|(?<!\r)\n|[\r\u0085\u2028\u2029])`
	if p.has(unixLines) {
		terminator = `\n`
	}
	if anyLine {
		return `(?=\z|` + terminator + `)`
	}
	return `(?=\z|` + terminator + `\z)`
}

var controlEscapes = map[rune]rune{'t': '\t', 'n': '\n', 'r': '\r', 'f': '\f', 'a': '\a', 'e': 0x1B}

// runeEscape reads, after a backslash, an escape that stands for one rune.
func (p *parser) runeEscape() rune {
	switch r := p.nextRaw(); {
	case r == end || r == 'c' && p.peekRaw(0) == end:
		p.fail("it ends within an escape")
	case controlEscapes[r] != 0:
		return controlEscapes[r]
	case r == 'c':
		return p.nextRaw() ^ 0x40
	case r == '0':
		return p.octal()
	case r == 'x' && p.peekRaw(0) == '{':
		p.at++
		return p.hex(p.until('}'))
	case r == 'x':
		return p.hexDigits(2)
	case r == 'u':
		return p.utf16Escape()
	case r == 'N' || r == 'X':
		p.fail(fmt.Sprintf(`\%c is not supported`, r))
	case asciiAlnum.has(r):
		p.fail(fmt.Sprintf(`\%c is not an escape here`, r))
	default:
		return r
	}
	return 0
}

func (p *parser) octal() rune {
	var r rune
	digits := 0
	for ; digits < 3 && r < 0o40 && '0' <= p.peekRaw(0) && p.peekRaw(0) <= '7'; digits++ {
		r = r*8 + p.nextRaw() - '0'
	}
	if digits == 0 {
		p.fail(`\0 is not followed by an octal digit`)
	}
	return r
}

// utf16Escape joins the two escapes of a surrogate pair.
func (p *parser) utf16Escape() rune {
	r := p.hexDigits(4)
	if after := p.at; utf16.IsSurrogate(r) && p.peekRaw(0) == '\\' && p.peekRaw(1) == 'u' {
		p.at += 2
		if pair := utf16.DecodeRune(r, p.hexDigits(4)); pair != unicode.ReplacementChar || p.err != nil {
			return pair
		}
		p.at = after
	}
	return r
}

func (p *parser) hexDigits(count int) rune {
	digits := make([]rune, count)
	for i := range digits {
		digits[i] = p.nextRaw()
	}
	return p.hex(string(digits))
}

func (p *parser) hex(digits string) rune {
	n, err := strconv.ParseUint(digits, 16, 32)
	if err != nil || n > unicode.MaxRune {
		p.fail("a hexadecimal escape is not a code point")
		return 0
	}
	return rune(n)
}
