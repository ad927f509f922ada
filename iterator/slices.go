package iterator

import (
	"bytes"
	"cmp"
	"unicode/utf8"

	"tabletd/cell"
)

// interval is a span of field values. A nil end is unbounded.
type interval struct {
	low, high                   []byte
	lowInclusive, highInclusive bool
	compare                     func(a, b []byte) int
}

// place returns -1, 0 or 1 as field is below, in or above the interval.
func (i *interval) place(field []byte) int {
	if i.low != nil {
		if c := i.compare(field, i.low); c < 0 || c == 0 && !i.lowInclusive {
			return -1
		}
	}
	if i.high != nil {
		if c := i.compare(field, i.high); c > 0 || c == 0 && !i.highInclusive {
			return 1
		}
	}
	return 0
}

// first returns the least bytes that are not below the interval.
func (i *interval) first() []byte {
	if i.low != nil && !i.lowInclusive {
		return cell.Successor(i.low)
	}
	return i.low
}

func qualifierSlice(o *optionReader, _ Env) predicate {
	bound := func(name string) []byte {
		if !o.has(name) {
			return nil
		}
		return append([]byte{}, o.values[name]...)
	}
	qualifiers := interval{
		low: bound("startBound"), lowInclusive: o.boolean("startInclusive", true),
		high: bound("endBound"), highInclusive: o.boolean("endInclusive", false),
		compare: compareAsUTF16,
	}
	return func(e *cell.Entry) (bool, error) { return qualifiers.place(e.Key.Qualifier) == 0, nil }
}

// compareAsUTF16 orders two UTF-8 texts as Java orders strings.
func compareAsUTF16(a, b []byte) int {
	// Surrogates, which spell the runes past U+FFFF, sort before U+E000.
	rank := func(r rune) rune {
		if 0xE000 <= r && r <= 0xFFFF {
			return r + utf8.MaxRune
		}
		return r
	}
	for len(a) > 0 && len(b) > 0 {
		x, xSize := decodeRune(a)
		y, ySize := decodeRune(b)
		if x != y {
			return cmp.Compare(rank(x), rank(y))
		}
		a, b = a[xSize:], b[ySize:]
	}
	return cmp.Compare(len(a), len(b))
}

// decodeRune is utf8.DecodeRune, except that it reads a sequence that is cut
// short, or that spells a surrogate, as one U+FFFD and not several. Java does so.
func decodeRune(text []byte) (rune, int) {
	r, size := utf8.DecodeRune(text)
	if r != utf8.RuneError || size > 1 {
		return r, size
	}
	if text[0] == 0xED {
		for size < min(3, len(text)) && !utf8.RuneStart(text[size]) {
			size++
		}
		return r, size
	}
	for size < len(text) && !utf8.FullRune(text[:size+1]) {
		size++
	}
	return r, size
}

// columnBox selects columns by family and, independently, by qualifier.
type columnBox struct{ families, qualifiers interval }

func readColumnBox(o *optionReader) *columnBox {
	bound := func(name string) []byte {
		if o.values[name] == "" {
			return nil
		}
		return []byte(o.values[name])
	}
	between := func(low, high string) interval {
		return interval{bound(low), bound(high), o.boolean("minInclusive", true), o.boolean("maxInclusive", true), bytes.Compare}
	}
	return &columnBox{between("minCf", "maxCf"), between("minCq", "maxCq")}
}

func (b *columnBox) holds(k *cell.Key) bool {
	return b.families.place(k.Family) == 0 && b.qualifiers.place(k.Qualifier) == 0
}

// after returns a key past k, which is outside the box, with nothing inside it between them.
func (b *columnBox) after(k *cell.Key) *cell.Key {
	switch place := b.families.place(k.Family); {
	case place < 0:
		return columnStart(k.Row, b.families.first(), b.qualifiers.first())
	case place > 0:
		return columnStart(cell.Successor(k.Row), b.families.first(), b.qualifiers.first())
	case b.qualifiers.place(k.Qualifier) < 0:
		return columnStart(k.Row, k.Family, b.qualifiers.first())
	}
	return columnStart(k.Row, cell.Successor(k.Family), b.qualifiers.first())
}

func columnSlice(o *optionReader, _ Env) predicate {
	box := readColumnBox(o)
	return func(e *cell.Entry) (bool, error) { return box.holds(&e.Key), nil }
}

// seekingSlice is the columnSlice filter, but seeks past long runs of misses.
type seekingSlice struct {
	reader
	box *columnBox
}

func newSeekingSlice(source Iterator, options map[string]string, env Env) (Iterator, error) {
	o := optionReader{values: options}
	if env.Scope != Scan || o.boolean("negate", false) { // a seek could pass delete markers
		return filterOf(columnSlice)(source, options, env)
	}
	return &seekingSlice{reader{source: source}, readColumnBox(&o)}, nil
}

func (s *seekingSlice) Seek(r cell.Range, families cell.Families) error { return s.seek(r, families) }

func (s *seekingSlice) Next() (*cell.Entry, error) {
	for misses := 1; ; misses++ {
		e, err := s.next()
		if e == nil || err != nil || s.box.holds(&e.Key) {
			return e, err
		}
		if misses%stepsBeforeSeek == 0 {
			if err := s.skipTo(s.box.after(&e.Key)); err != nil {
				return nil, err
			}
		}
	}
}
