package rfile

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"tabletd/cell"
)

var seed = flag.Uint64("seed", 0, "repeat a random test")

func newRandom(t testing.TB) *rand.Rand {
	s := *seed
	if s == 0 {
		s = rand.Uint64()
	}
	t.Logf("-seed %d", s)
	return rand.New(rand.NewPCG(s, 0))
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func open(t testing.TB, data []byte) *File {
	t.Helper()
	f, err := Open(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func collect(r *Reader) (entries []cell.Entry, _ error) {
	for e := r.Next(); e != nil; e = r.Next() {
		entries = append(entries, cell.Entry{Key: *e.Key.Clone(), Value: bytes.Clone(e.Value)})
		*e = cell.Entry{} // as callers may
	}
	return entries, r.Err()
}

func readAll(t testing.TB, r *Reader) []cell.Entry {
	t.Helper()
	entries, err := collect(r)
	if err != nil {
		t.Fatal(err)
	}
	return entries
}

func sameEntry(a, b cell.Entry) bool {
	return a.Key.Compare(&b.Key) == 0 && bytes.Equal(a.Value, b.Value)
}

func wantEntries(t testing.TB, got, want []cell.Entry) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if !sameEntry(got[i], want[i]) {
			t.Fatalf("entry %d is %.200s = %.50q, want %.200s = %.50q", i, &got[i].Key, got[i].Value, &want[i].Key, want[i].Value)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d entries, want %d", len(got), len(want))
	}
}

func keep(entries []cell.Entry, wanted func(*cell.Key) bool) []cell.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e cell.Entry) bool { return !wanted(&e.Key) })
}

// checkFile compares a file's description, its groups and some of its rows with all that it holds.
func checkFile(t *testing.T, random *rand.Rand, f *File, all []cell.Entry) {
	t.Helper()
	describes := func(count int64, first, last *cell.Key, entries []cell.Entry) {
		t.Helper()
		n := len(entries)
		if count != int64(n) || (first == nil) != (n == 0) || (last == nil) != (n == 0) ||
			n > 0 && (first.Compare(&entries[0].Key) != 0 || last.Compare(&entries[n-1].Key) != 0) {
			t.Fatalf("%d entries from %v to %v does not describe these %d", count, first, last, n)
		}
	}
	info := f.Info()
	describes(info.Entries, info.First, info.Last, all)
	var joined []cell.Entry
	for i, g := range info.Groups {
		entries := readAll(t, f.GroupReader(i, cell.Extent{}))
		describes(g.Entries, g.First, g.Last, entries)
		joined = append(joined, entries...)
	}
	sortEntries(joined)
	wantEntries(t, joined, all)

	bound := func() []byte {
		if len(all) == 0 || random.IntN(8) == 0 {
			return [][]byte{nil, {}, {0xff, 0xff, 0xff}}[random.IntN(3)]
		}
		row := all[random.IntN(len(all))].Key.Row
		return append([]byte{}, [][]byte{row, row, row[:len(row)/2], cell.Successor(row)}[random.IntN(4)]...)
	}
	for range 6 {
		rows := cell.Extent{PrevEndRow: bound(), EndRow: bound()}
		if rows.EndRow != nil && bytes.Compare(rows.PrevEndRow, rows.EndRow) > 0 {
			rows.PrevEndRow, rows.EndRow = rows.EndRow, rows.PrevEndRow
		}
		wantEntries(t, readAll(t, f.Reader(rows)), keep(all, func(k *cell.Key) bool { return rows.Contains(k.Row) }))
	}
}

func sortEntries(entries []cell.Entry) {
	slices.SortStableFunc(entries, func(a, b cell.Entry) int { return a.Key.Compare(&b.Key) })
}
