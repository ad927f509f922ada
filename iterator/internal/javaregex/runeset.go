package javaregex

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"
)

// runeSet is sorted ranges that do not touch. It is never changed once made.
type runeSet []runeRange

type runeRange struct{ low, high rune }

var everything = runeSet{{0, unicode.MaxRune}}

// spans makes a set from pairs of runes, each the two ends of a range.
func spans(pairs string) runeSet {
	var set runeSet
	for pair := range slices.Chunk([]rune(pairs), 2) {
		set = append(set, runeRange{pair[0], pair[1]})
	}
	return union(set)
}

// tables returns a function that makes the union of Unicode tables, once.
func tables(list ...*unicode.RangeTable) func() runeSet {
	return sync.OnceValue(func() runeSet {
		var set runeSet
		add := func(low, high, stride rune) {
			if stride == 1 {
				set = append(set, runeRange{low, high})
				return
			}
			for r := low; r <= high; r += stride {
				set = append(set, runeRange{r, r})
			}
		}
		for _, table := range list {
			for _, r := range table.R16 {
				add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
			}
			for _, r := range table.R32 {
				add(rune(r.Lo), rune(r.Hi), rune(r.Stride))
			}
		}
		return union(set)
	})
}

// union also takes ranges that overlap or are out of order.
func union(sets ...runeSet) runeSet {
	all := slices.Concat(sets...)
	slices.SortFunc(all, func(a, b runeRange) int { return cmp.Compare(a.low, b.low) })
	merged := all[:0]
	for _, r := range all {
		if last := len(merged) - 1; last >= 0 && r.low <= merged[last].high+1 {
			merged[last].high = max(merged[last].high, r.high)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func (s runeSet) complement() runeSet {
	var gaps runeSet
	var next rune
	for _, r := range s {
		if r.low > next {
			gaps = append(gaps, runeRange{next, r.low - 1})
		}
		next = r.high + 1
	}
	if next <= unicode.MaxRune {
		gaps = append(gaps, runeRange{next, unicode.MaxRune})
	}
	return gaps
}

func (s runeSet) intersect(o runeSet) runeSet {
	return union(s.complement(), o.complement()).complement()
}

func (s runeSet) has(r rune) bool {
	return slices.ContainsFunc(s, func(span runeRange) bool { return span.low <= r && r <= span.high })
}

// String returns the set as one unit of a regexp2 pattern.
func (s runeSet) String() string {
	// Decoded text has no surrogates, and regexp2 would store one as U+FFFD.
	if slices.ContainsFunc(s, func(r runeRange) bool { return !utf8.ValidRune(r.low) || !utf8.ValidRune(r.high) }) {
		s = s.intersect(runeSet{{0, 0xD7FF}, {0xE000, unicode.MaxRune}})
	}
	if len(s) == 0 {
		return `(?!)`
	}
	if len(s) == 1 && s[0].low == s[0].high {
		return string(appendRune(nil, s[0].low))
	}
	text := []byte{'['}
	for _, r := range s {
		if text = appendRune(text, r.low); r.high > r.low {
			text = appendRune(append(text, '-'), r.high)
		}
	}
	return string(append(text, ']'))
}

func appendRune(dst []byte, r rune) []byte {
	if r >= utf8.RuneSelf || asciiAlnum.has(r) {
		return utf8.AppendRune(dst, r)
	}
	return fmt.Appendf(dst, `\x%02X`, r)
}
