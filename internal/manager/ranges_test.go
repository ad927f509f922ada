package manager

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
	"tabletd/iterator"
)

func TestSampleSplits(t *testing.T) {
	for limit, want := range map[int]string{-1: "", 0: "", 1: "m", 2: "mz", 3: "amz", 9: "amz"} {
		if got := bytes.Join(sampleSplits(bytes.Fields([]byte("a m z")), limit), nil); string(got) != want {
			t.Errorf("limit %d: %s, want %s", limit, got, want)
		}
	}
}

func TestSplitRange(t *testing.T) {
	extents := make([]cell.Extent, 6)
	for i, row := range bytes.Fields([]byte("a b c d e")) {
		extents[i].EndRow, extents[i+1].PrevEndRow = row, row
	}
	fromB := cell.Range{Start: cell.RowStart([]byte("b")), StartInclusive: true}
	for limit, want := range map[int]string{9: "b c d e f", 4: "bc d e f", 3: "bc de f", 2: "bcde f", 1: "bcdef"} {
		var pieces []string
		for _, r := range splitRange(extents, fromB, limit) {
			outside := func(row byte) bool { return !r.Contains(&cell.Key{Row: []byte{row}}) }
			pieces = append(pieces, string(slices.DeleteFunc([]byte("abcdef"), outside)))
		}
		if got := strings.Join(pieces, " "); got != want {
			t.Errorf("limit %d: %s, want %s", limit, got, want)
		}
	}
}

func TestGroupUsage(t *testing.T) {
	ref := func(name string, size int64) catalog.Ref {
		return catalog.Ref{File: catalog.File{Name: name}, Size: size}
	}
	got := groupUsage(map[string][]catalog.Ref{
		"a": {ref("1", 1), ref("1", 1), ref("2", 10), ref("3", 100)}, "b": {ref("3", 100)}, "y": nil, "z": nil,
	})
	if want := "[{[a] 11} {[a b] 100} {[y z] 0}]"; fmt.Sprint(got) != want {
		t.Errorf("%v, want %s", got, want)
	}
}

func TestJoinedRangesHoldEachKeyOnceInOrder(t *testing.T) {
	const keys = 8
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		end := func() *cell.Key {
			if n := random.IntN(keys + 1); n < keys {
				return &cell.Key{Row: []byte{byte(n)}}
			}
			return nil
		}
		ranges := make([]cell.Range, random.IntN(5))
		for i := range ranges {
			ranges[i] = cell.Range{Start: end(), Stop: end(), StartInclusive: random.IntN(2) == 0, StopInclusive: random.IntN(2) == 0}
		}
		held := func(ranges []cell.Range) (rows []byte) {
			for _, r := range ranges {
				for row := range byte(keys) {
					if r.Contains(&cell.Key{Row: []byte{row}}) {
						rows = append(rows, row)
					}
				}
			}
			return rows
		}
		want := slices.Compact(slices.Sorted(slices.Values(held(ranges))))
		if got := held(tserver.JoinRanges(ranges)); !bytes.Equal(got, want) {
			t.Fatalf("seed %d: rows %v, want %v", seed, got, want)
		}
	}
}

func (h *harness) scanAll(table string, spec tserver.ScanSpec) (lines []string, err error) {
	if spec.Ranges == nil {
		spec.Ranges = []cell.Range{{}}
	}
	scan := must(h.OpenScan(h.principal("nobody"), table, spec))
	defer scan.Close()
	h.ok(scan.Check())
	for {
		entries, err := scan.Next(h.ctx)
		if entries == nil {
			return lines, err
		}
		for i := range entries.Len() {
			e := entries.At(i)
			lines = append(lines, fmt.Sprintf("%s %s:%s=%s", e.Key.Row, e.Key.Family, e.Key.Qualifier, cell.Escape(e.Value)))
		}
	}
}

func TestSystemTables(t *testing.T) {
	h := newHarness(t, "t")
	h.newUser("nobody")
	ref := catalog.Ref{File: catalog.File{Name: "F"}, Bytes: 5}
	h.reshape("t", &catalog.Tablet{Rows: catalog.Rows{EndRow: []byte("m")}},
		&catalog.Tablet{Rows: catalog.Rows{PrevEndRow: []byte("m")}, Files: []catalog.Ref{ref, ref}, Owner: "run", Clock: 7, FlushID: 2})
	want := func(table string, spec tserver.ScanSpec, want string) {
		t.Helper()
		if got := strings.Join(must(h.scanAll(table, spec)), " | "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	last := cell.RowRange([]byte("1<"))
	want("accumulo.metadata", tserver.ScanSpec{Ranges: []cell.Range{last, last}},
		`1< file:F=10,0 | 1< loc:run=127.0.0.1:1 | 1< srv:dir=default_tablet | 1< srv:flush=2 | 1< srv:time=M7 | 1< ~tab:~pr=\x01m`)
	previous := tserver.ScanSpec{Columns: []tserver.Column{{Family: []byte("~tab"), Qualifier: []byte("~pr"), HasQualifier: true}}}
	want("accumulo.metadata", previous, `1;m ~tab:~pr=\x00 | 1< ~tab:~pr=\x01m`)
	want("accumulo.root", previous, `!0< ~tab:~pr=\x00`)
	previous.Iterators = []iterator.Setting{{Priority: 1, Name: "k", Class: "org.apache.accumulo.core.iterators.SortedKeyIterator"}}
	want("accumulo.root", previous, `!0< ~tab:~pr=`)
	previous.Iterators[0].Class = "no.Such"
	_, err := h.scanAll("accumulo.root", previous)
	h.fails(err, Other, "no.Such")

	for i := range 400 { // enough for ids of two digits, and for two batches
		h.ok(h.CreateTable(h.ctx, h.root, fmt.Sprint("t", i), false, false))
	}
	if lines := must(h.scanAll("accumulo.metadata", tserver.ScanSpec{})); len(lines) != 9+400*3 || !slices.IsSorted(lines) {
		t.Errorf("%d entries, sorted %v", len(lines), slices.IsSorted(lines))
	}
	if row := must(h.MaxRow(h.ctx, h.root, "accumulo.metadata", cell.Range{}, nil)); string(row) != "z<" {
		t.Errorf("last row %s", row)
	}
}
