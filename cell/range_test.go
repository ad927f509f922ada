package cell

import (
	"bytes"
	"slices"
	"testing"
)

// ends are where test ranges begin and end. rows has one in every gap between them.
var (
	ends = [][]byte{nil, {}, {0}, []byte("a"), []byte("a\x00"), []byte("b")}
	rows = [][]byte{{}, {0}, {0, 0}, []byte("a"), []byte("a\x00"), []byte("aa"), []byte("b"), []byte("b\x00")}
)

func keysOf(row []byte) []*Key {
	return []*Key{RowStart(row), {Row: row, Timestamp: 5}, {Row: row, Family: []byte("\xff")}}
}

func TestRangeEnds(t *testing.T) {
	before, at, after := &Key{Timestamp: 3}, &Key{Timestamp: 2}, &Key{Timestamp: 1}
	for _, c := range []struct {
		r    Range
		want [3]bool
	}{
		{Range{}, [3]bool{true, true, true}},
		{Range{Start: at}, [3]bool{false, false, true}},
		{Range{Start: at, StartInclusive: true}, [3]bool{false, true, true}},
		{Range{Stop: at}, [3]bool{true, false, false}},
		{Range{Stop: at, StopInclusive: true}, [3]bool{true, true, false}},
	} {
		if got := [3]bool{c.r.Contains(before), c.r.Contains(at), c.r.Contains(after)}; got != c.want {
			t.Errorf("%+v: got %v, want %v", c.r, got, c.want)
		}
	}
}

func TestRangeIntersect(t *testing.T) {
	limits := []*Key{nil, {Timestamp: 6}, {Timestamp: 4}, {Timestamp: 2}}
	var ranges []Range
	for _, start := range limits {
		for _, stop := range limits {
			for flags := range 4 {
				ranges = append(ranges, Range{start, stop, flags&1 != 0, flags&2 != 0})
			}
		}
	}
	for _, a := range ranges {
		for _, b := range ranges {
			both, ok := a.Intersect(b)
			found := false
			for timestamp := range int64(8) {
				k := &Key{Timestamp: timestamp}
				want := a.Contains(k) && b.Contains(k)
				if found = found || want; both.Contains(k) != want {
					t.Fatalf("%+v and %+v give %+v, which is wrong about %v", a, b, both, k)
				}
			}
			if ok != found {
				t.Fatalf("%+v and %+v: ok is %v", a, b, ok)
			}
		}
	}
}

func TestRowRange(t *testing.T) {
	for _, row := range rows {
		for _, other := range rows {
			for _, k := range keysOf(other) {
				if RowRange(row).Contains(k) != bytes.Equal(row, other) {
					t.Errorf("the range of row %q is wrong about %v", row, k)
				}
			}
		}
	}
}

func TestExtents(t *testing.T) {
	var extents []Extent
	for _, prev := range ends {
		for _, end := range ends {
			extents = append(extents, Extent{prev, end})
		}
	}
	for i, a := range extents {
		for _, row := range rows {
			for _, k := range keysOf(row) {
				if a.Range().Contains(k) != a.Contains(row) {
					t.Fatalf("%v and its range disagree about %v", a, k)
				}
			}
		}
		for j, b := range extents {
			if a.Equal(b) != (i == j) {
				t.Fatalf("Equal is wrong about %v and %v", a, b)
			}
			both, ok := a.Intersect(b)
			for _, row := range rows {
				if both.Contains(row) != (a.Contains(row) && b.Contains(row)) {
					t.Fatalf("%v and %v give %v, which is wrong about %q", a, b, both, row)
				}
			}
			if ok != slices.ContainsFunc(rows, both.Contains) {
				t.Fatalf("%v and %v: ok is %v", a, b, ok)
			}
		}
	}
}

func TestExtentHoldsItsEndRowOnly(t *testing.T) {
	e := Extent{[]byte("a"), []byte("b")}
	if e.Contains(e.PrevEndRow) || !e.Contains(e.EndRow) {
		t.Errorf("%v is wrong about its ends", e)
	}
	if got, want := e.String()+(Extent{}).String(), "(a, b](-inf, +inf)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFamilies(t *testing.T) {
	names := [][]byte{[]byte("a"), {}}
	for _, c := range []struct {
		f                    Families
		all, listed, another bool
	}{
		{Families{}, true, true, true},
		{Families{Only: true}, false, false, false},
		{Families{Names: names}, false, false, true},
		{Families{Names: names, Only: true}, false, true, false},
	} {
		if c.f.All() != c.all || c.f.Has([]byte("a")) != c.listed || c.f.Has(nil) != c.listed || c.f.Has([]byte("b")) != c.another {
			t.Errorf("wrong answers for %+v", c)
		}
	}
}
