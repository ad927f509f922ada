package tserver

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
)

// rowsOf reads "a-m", where an empty side is unbounded.
func rowsOf(text string) catalog.Rows {
	bound := func(s string) []byte {
		if s == "" {
			return nil
		}
		return []byte(s)
	}
	prev, end, _ := strings.Cut(text, "-")
	return catalog.Rows{PrevEndRow: bound(prev), EndRow: bound(end)}
}

// tabletOf reads "a-m F5:a-f G3:a-m": rows, then files with their ages and rows.
func tabletOf(text string) *catalog.Tablet {
	fields := strings.Fields(text)
	t := &catalog.Tablet{Rows: rowsOf(fields[0])}
	for _, field := range fields[1:] {
		name, rows, _ := strings.Cut(field, ":")
		t.Files = append(t.Files, catalog.Ref{File: catalog.File{Name: name}, Age: uint64(name[1] - '0'), Rows: rowsOf(rows), Bytes: 100})
	}
	return t
}

func textOf(t *catalog.Tablet) string {
	text := fmt.Sprintf("%s-%s", t.Rows.PrevEndRow, t.Rows.EndRow)
	for _, ref := range t.Files {
		text += fmt.Sprintf(" %s:%s-%s", ref.Name, ref.Rows.PrevEndRow, ref.Rows.EndRow)
	}
	return text
}

func TestShapes(t *testing.T) {
	drop := func(rows string) *cell.Extent { e := rowsOf(rows).Extent(); return &e }
	// File E has no row after m.
	estimated := func(ref catalog.Ref, rows cell.Extent) (estimate, bool) {
		return estimate{10, ref.Name[0] != 'E' || bytes.Compare(rows.PrevEndRow, []byte("m")) < 0}, true
	}
	for name, c := range map[string]struct {
		shape          shape
		sources, wants []string
	}{
		"a split clips, and drops what is empty": {
			shape{points: [][]byte{[]byte("m")}}, []string{"- F5:- E3:- G1:a-f"},
			[]string{"-m F5:-m E3:-m G1:a-f", "m- F5:m-"},
		},
		"a merge undoes a split": {
			shape{}, []string{"-m F5:-m G3:-m", "m- H7:m- F5:m- G3:m-"}, []string{"- H7:m- F5:- G3:-"},
		},
		"a merge does not bridge deleted rows": {
			shape{}, []string{"-m F5:-f", "m- F5:m-"}, []string{"- F5:-f F5:m-"},
		},
		"a merge does not bring back a compacted half": {
			shape{}, []string{"-m G5:-m", "m- F5:m-"}, []string{"- G5:-m F5:m-"},
		},
		"no reference passes another of its age": {
			shape{}, []string{"-m F5:-m", "m- G5:m- F5:m-"}, []string{"- F5:-m G5:m- F5:m-"},
		},
		"deleting the middle": {
			shape{points: [][]byte{[]byte("c")}, drop: drop("c-p")}, []string{"-f F5:-f", "f-m G5:f-m", "m- H5:m-"},
			[]string{"-c F5:-c", "c- H5:p-"},
		},
		"deleting everything": {shape{drop: drop("-")}, []string{"-f F5:-f", "f- G5:f-"}, []string{"-"}},
	} {
		var sources []*catalog.Tablet
		for _, text := range c.sources {
			sources = append(sources, tabletOf(text))
		}
		var got []string
		for _, created := range c.shape.apply(sources, estimated) {
			got = append(got, textOf(created))
		}
		if !slices.Equal(got, c.wants) {
			t.Errorf("%s: got %q, want %q", name, got, c.wants)
		}
	}
}

func TestAMergeRepeatsNoCounter(t *testing.T) {
	a, b := tabletOf("-m"), tabletOf("m-")
	a.FlushedSeq, a.Clock, a.FlushID = 9, 1, 4
	b.FlushedSeq, b.Clock, b.FlushID = 2, 8, 3
	if got := join([]*catalog.Tablet{a, b}); got.FlushedSeq != 9 || got.Clock != 8 || got.FlushID != 3 {
		t.Fatalf("%+v", got)
	}
}

// sizedRows is rowSizes over a list in row order.
type sizedRows []sizedRow

type sizedRow struct {
	row   string
	bytes int64
}

func (sizedRows) err() error { return nil }

func (s sizedRows) through(row []byte) (total int64) {
	for _, r := range s {
		if row == nil || r.row <= string(row) {
			total += r.bytes
		}
	}
	return total
}

func (s sizedRows) after(row []byte) []byte {
	if i := slices.IndexFunc(s, func(r sizedRow) bool { return r.row > string(row) }); i >= 0 {
		return []byte(s[i].row)
	}
	return nil
}

func TestSplitPoint(t *testing.T) {
	even := func(format string) (rows sizedRows) {
		for i := range 1000 {
			rows = append(rows, sizedRow{fmt.Sprintf(format, i), 10})
		}
		return rows
	}
	long := strings.Repeat("x", 200)
	for name, c := range map[string]struct {
		rows   sizedRows
		maxLen int
		// The bytes left of the point are within these; 0 means no point.
		least, most int64
	}{
		"even":                              {even("row%04d"), 100, 4500, 5500},
		"long rows are shortened":           {even("%04d" + long), 10, 4500, 5500},
		"a long shared prefix":              {even(long + "%04d"), 300, 4500, 5500},
		"a shared prefix past the limit":    {even(long + "%04d"), 100, 0, 0},
		"one row":                           {sizedRows{{"big", 10000}}, 100, 0, 0},
		"one large row among crumbs":        {sizedRows{{"a", 10}, {"big", 10000}, {"z", 10}}, 100, 0, 0},
		"a large row, then enough for more": {sizedRows{{"big", 8000}, {"y", 1000}, {"z", 1000}}, 100, 8000, 8000},
		"enough for more, then a large row": {sizedRows{{"a", 1000}, {"b", 1000}, {"big", 8000}}, 100, 2000, 2000},
		"a large empty row":                 {sizedRows{{"", 8000}, {"z", 2000}}, 100, 8000, 8000},
	} {
		point, err := splitPoint(c.rows, 1000, c.maxLen)
		var left int64
		if point != nil {
			left = c.rows.through(point)
		}
		if err != nil || (point == nil) != (c.most == 0) || left < c.least || left > c.most || len(point) > c.maxLen {
			t.Errorf("%s: point %q leaves %d bytes on its left: %v", name, point, left, err)
		}
	}
}
