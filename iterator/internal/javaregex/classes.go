package javaregex

import (
	"slices"
	"unicode"
)

// maxRangesHandled bounds the work of building a pattern's classes.
const maxRangesHandled = 4 << 20

// class reads what follows a "[". Negation applies to the whole, and
// intersection binds less tightly than union.
func (p *parser) class() runeSet {
	p.enter()
	negated := p.peekRaw(0) == '^'
	if negated {
		p.at++
	}
	set := p.classUnion(true)
	for p.atIntersection() {
		p.at += 2
		set = set.intersect(p.classUnion(false))
		p.charge(set)
	}
	if !p.accept(']') {
		p.fail(`a "[" is not closed`)
	}
	p.depth--
	if negated {
		return set.complement()
	}
	return set
}

func (p *parser) atIntersection() bool { return p.peek() == '&' && p.peekRaw(1) == '&' }

func (p *parser) charge(set runeSet) {
	if p.rangesHandled += len(set); p.rangesHandled > maxRangesHandled {
		p.fail("its classes are too large")
	}
}

// classUnion reads items up to "&&" or "]". A "]" that opens the class is an item.
func (p *parser) classUnion(opening bool) runeSet {
	var items []runeSet
	for p.more() && !p.atIntersection() && (p.peek() != ']' || opening && len(items) == 0) {
		item := p.classItem()
		p.charge(item)
		items = append(items, item)
	}
	if len(items) == 0 && p.more() {
		p.fail(`a "&&" in a class needs something on each side`)
	}
	return union(items...)
}

func (p *parser) classItem() runeSet {
	low := p.next()
	if low == '[' {
		return p.class()
	}
	if low == '\\' {
		if set, ok := p.classEscape(); ok {
			return set
		}
		low = p.runeEscape()
	}
	if p.peek() != '-' || slices.Contains([]rune{'[', ']', end}, p.peekRaw(1)) {
		return p.folded(low, low)
	}
	p.at++
	high := p.next()
	if high == '\\' {
		high = p.runeEscape()
	}
	if high < low {
		p.fail("a range in a class runs backwards")
		return nil
	}
	return p.folded(low, high)
}

// classEscape reads, after a backslash, an escape such as \d or \p{L}, if one is there.
func (p *parser) classEscape() (set runeSet, ok bool) {
	letter := p.peekRaw(0)
	if !asciiAlpha.has(letter) {
		return nil, false
	}
	pick := func(ascii runeSet, wide func() runeSet) runeSet {
		if p.has(unicodeClasses) {
			return wide()
		}
		return ascii
	}
	switch unicode.ToLower(letter) {
	case 'd':
		set = pick(asciiDigit, tables(unicode.Nd))
	case 's':
		set = pick(asciiSpace, tables(unicode.White_Space))
	case 'w':
		set = pick(asciiWord, unicodeWord)
	case 'h':
		set = horizontalSpace
	case 'v':
		set = verticalSpace
	case 'p':
	default:
		return nil, false
	}
	if p.at++; set == nil {
		set = p.property()
	}
	if unicode.IsUpper(letter) {
		set = set.complement()
	}
	return set, true
}

// folded returns a range of runes with, if case is ignored, their other cases.
func (p *parser) folded(low, high rune) runeSet {
	set := runeSet{{low, high}}
	if !p.has(ignoreCase) {
		return set
	}
	if !p.has(unicodeCase) {
		for r := max(low, 'A'); r <= min(high, 'z'); r++ {
			if asciiAlpha.has(r) {
				set = append(set, runeRange{r ^ 0x20, r ^ 0x20})
			}
		}
		return union(set)
	}
	for _, cased := range unicode.CaseRanges {
		for r := max(low, rune(cased.Lo)); r <= min(high, rune(cased.Hi)); r++ {
			for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
				set = append(set, runeRange{other, other})
			}
		}
	}
	p.charge(set)
	return union(set)
}

func (p *parser) writeSet(set runeSet) { p.write(set.String()) }
