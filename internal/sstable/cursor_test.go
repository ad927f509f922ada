package sstable

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
)

type modelEntry struct {
	pair
	cell.Key
}

// model is a random file, with its entries in the order they should be read.
type model struct {
	rng     *rand.Rand
	prefix  string
	entries []modelEntry
	deletes int64
	stored  *stored
}

func (m *model) field(maxLen int) []byte {
	field := make([]byte, m.rng.IntN(maxLen+1))
	for i := range field {
		field[i] = "\x00\x01\x02a\xff"[m.rng.IntN(5)]
	}
	return field
}

func (m *model) row() []byte { return append([]byte(m.prefix), m.field(3)...) }

func (m *model) families() cell.Families {
	f := cell.Families{Only: m.rng.IntN(2) == 0}
	for range m.rng.IntN(4) {
		f.Names = append(f.Names, m.field(1))
	}
	return f
}

func newModel(t *testing.T, rng *rand.Rand) *model {
	m := &model{rng: rng, prefix: strings.Repeat("p", []int{0, 0, 20, maxBoundLen - 2}[rng.IntN(4)])}
	byKey := func(a, b modelEntry) int { return a.Compare(&b.Key) }
	var groups []group
	for range rng.IntN(4) {
		g, strays, familyLen := group{name: fmt.Sprint(len(groups)), families: m.families()}, rng.IntN(3) == 0, 1+4*rng.IntN(2)
		var entries []modelEntry
		for range rng.IntN([]int{3, 300, 300}[rng.IntN(3)]) {
			k := cell.Key{Row: m.row(), Family: m.field(familyLen), Visibility: m.field(rng.IntN(2)), Timestamp: rng.Int64N(2), Deleted: rng.IntN(5) == 0}
			if !g.families.Has(k.Family) && !strays {
				continue
			}
			for range []int{1, 1, 1, 1, 1, 1, 2, 1 + rng.IntN(20)}[rng.IntN(8)] {
				value := strings.Repeat(fmt.Sprint(g.name, ".", len(entries)), []int{0, 1, 1, 1, 40}[rng.IntN(5)])
				entries = append(entries, modelEntry{pair{string(cell.AppendKey(nil, &k)), value}, k})
				if k.Deleted {
					m.deletes++
				}
			}
		}
		slices.SortStableFunc(entries, byKey)
		for _, e := range entries {
			g.pairs = append(g.pairs, e.pair)
		}
		groups, m.entries = append(groups, g), append(m.entries, entries...)
	}
	slices.SortStableFunc(m.entries, byKey)
	m.stored = write(t, WriterOptions{BlockBytes: []int{1, 100, 1000, 0}[rng.IntN(4)], Uncompressed: rng.IntN(2) == 0}, groups...)
	return m
}

func (m *model) bound() []byte {
	if len(m.entries) == 0 || m.rng.IntN(5) == 0 {
		return nil
	}
	key := []byte(m.entries[m.rng.IntN(len(m.entries))].key)
	if m.rng.IntN(3) == 0 {
		key = key[:m.rng.IntN(len(key))]
	}
	return append(key, m.field(1)...)
}

func (m *model) extent() (e cell.Extent) {
	if m.rng.IntN(3) == 0 {
		e.PrevEndRow = m.row()
	}
	if m.rng.IntN(3) == 0 {
		e.EndRow = m.row()
	}
	return e
}

func (m *model) checkSeek(t *testing.T, c cell.Cursor, rows cell.Extent) {
	b := cell.Bounds{Lower: m.bound(), Upper: m.bound()}
	if m.rng.IntN(3) == 0 {
		b = rowBounds(string(m.row()))
	}
	if m.rng.IntN(2) == 0 {
		b.Families = m.families()
	}
	var want []pair
	for _, e := range m.entries {
		if e.key >= string(b.Lower) && (b.Upper == nil || e.key < string(b.Upper)) && rows.Contains(e.Row) && b.Families.Has(e.Family) {
			want = append(want, e.pair)
		}
	}
	c.Seek(b)
	if m.rng.IntN(4) == 0 {
		read(c, m.rng.IntN(20))
		c.Seek(b)
	}
	got := slices.DeleteFunc(read(c, math.MaxInt), func(p pair) bool {
		var k cell.Key
		_, err := cell.DecodeKey(&k, []byte(p.key), nil)
		return err == nil && !b.Families.Has(k.Family)
	})
	if !slices.Equal(got, want) || c.Err() != nil {
		t.Fatalf("in %v and %+v: got %d entries and %v, which are not the %d wanted", rows, b, len(got), c.Err(), len(want))
	}
}

func TestAgainstModel(t *testing.T) {
	rng := seeded(t)
	for range 100 {
		m := newModel(t, rng)
		f := m.stored.in(NewCache([]int64{0, 8 << 10, 1 << 20}[rng.IntN(3)], rng.IntN(2)))
		must(t, f.Verify(t.Context()))
		want := Info{Bytes: int64(len(m.stored.data)), Entries: int64(len(m.entries)), Deletes: m.deletes}
		if got, err := f.Info(t.Context()); got != want || m.stored.info != want || err != nil {
			t.Fatalf("wrote %+v, read %+v, %v; want %+v", m.stored.info, got, err, want)
		}
		for range 4 {
			o := CursorOptions{Rows: m.extent(), NoCache: rng.IntN(4) == 0}
			c := f.Cursor(t.Context(), o)
			for range 15 {
				m.checkSeek(t, c, o.Rows)
			}
			c.Close()
		}
	}
}

func TestEstimateIsAdditiveAndMissesNoRow(t *testing.T) {
	rng := seeded(t)
	for range 60 {
		m := newModel(t, rng)
		f := m.stored.file()
		estimate := func(rows cell.Extent, ok bool) int64 {
			size, mayHold, err := f.Estimate(t.Context(), rows)
			holds := slices.ContainsFunc(m.entries, func(e modelEntry) bool { return rows.Contains(e.Row) })
			if err != nil || size < 0 || !mayHold && (holds || size > 0) || !ok && mayHold {
				t.Fatalf("%v: got %d, %v, %v", rows, size, mayHold, err)
			}
			return size
		}
		for range 30 {
			whole, split := m.extent().Intersect(cell.Extent{})
			row := m.row()
			low, high := estimate(whole.Intersect(cell.Extent{EndRow: row})), estimate(whole.Intersect(cell.Extent{PrevEndRow: row}))
			if sum := estimate(whole, split); low+high != sum {
				t.Fatalf("%v at %q: %d and %d do not make %d", whole, row, low, high, sum)
			}
		}
	}
}

func TestEstimateIsProportionalAndReadsNoData(t *testing.T) {
	const n = 20_000
	s := write(t, WriterOptions{BlockBytes: 1024, Uncompressed: true}, group{pairs: evenRows(n, "f")})
	f := s.file()
	for percent := int64(0); percent <= 100; percent += 10 {
		size, _, err := f.Estimate(t.Context(), cell.Extent{EndRow: []byte(rowName(2 * n * int(percent) / 100))})
		if got := 100 * size / s.info.Bytes; err != nil || got > percent || got < percent-10 {
			t.Errorf("%d%% of the rows are estimated at %d%% of the file, %v", percent, got, err)
		}
	}
	for _, outside := range []cell.Extent{{EndRow: []byte("a")}, {PrevEndRow: []byte(rowName(2*n - 2))}} {
		if _, mayHold, err := f.Estimate(t.Context(), outside); mayHold || err != nil {
			t.Errorf("%v: got %v, %v", outside, mayHold, err)
		}
	}
	if reads := s.reads.Load(); reads != 2 {
		t.Errorf("%d reads, want the trailer and the index", reads)
	}
}

func TestReadsOnlyTheSectionsNeeded(t *testing.T) {
	var many []pair
	for i := range 1000 {
		many = append(many, put(rowName(i), fmt.Sprint("other", i), ""))
	}
	many = append(many, put("z", "b", "strayed"))
	s := write(t, WriterOptions{},
		group{"A", names(true, "a", "unused"), evenRows(100, "a")},
		group{"empty", names(true, "e"), nil},
		group{"B", names(true, "b"), evenRows(100, "b")},
		group{"", names(false, "a", "unused", "b", "e"), many})
	sections := trailerOf(t, s).sections
	for want, families := range map[string]cell.Families{
		"[A][B][]": {}, "[A]": names(true, "a"), "[B][]": names(true, "b"), "[]": names(false, "a", "b"),
		"[A][]": names(true, "a", "other7"), "": names(true, "unused", "e"),
	} {
		f := s.file()
		s.onRead = nil
		_, err := f.Info(t.Context())
		must(t, err)
		touched := make([]string, len(sections))
		s.onRead = func(offset int64, n int) (int, error) {
			for i, section := range sections {
				if offset < section.end && offset+int64(n) > section.start {
					touched[i] = "[" + section.group + "]"
				}
			}
			return n, nil
		}
		if _, err := scan(t.Context(), f, cell.Bounds{Families: families}); strings.Join(touched, "") != want || err != nil {
			t.Errorf("%+v: read %q, %v; want %s", families, touched, err, want)
		}
	}
}

func TestRowFilter(t *testing.T) {
	const n = 2*filterPartRows + 100
	pairs := evenRows(n, "f")
	s := write(t, WriterOptions{BlockBytes: 512}, group{pairs: pairs})
	section := &trailerOf(t, s).sections[0]
	if last := section.filters[2]; last.offset+last.size-section.end > n*filterBitsPerRow/8+filterLineBytes {
		t.Errorf("the filters end at %d and the table at %d", last.offset+last.size, section.end)
	}
	f := s.in(NewCache(0, 1))
	must(t, f.Verify(t.Context()))
	c := f.Cursor(t.Context(), CursorOptions{})
	defer c.Close()
	for _, i := range []int{0, filterPartRows - 1, filterPartRows, 2 * filterPartRows, n - 1} {
		if c.Seek(rowBounds(rowName(2 * i))); !slices.Equal(read(c, 2), pairs[i:i+1]) {
			t.Errorf("row %d was not found", i)
		}
	}
	const stride = 15 // so that no two lookups share a block
	s.reads.Store(0)
	for i := 0; i < n; i += stride {
		if c.Seek(rowBounds(rowName(2*i + 1))); len(read(c, 1)) > 0 || c.Err() != nil {
			t.Fatalf("an absent row was found, or %v", c.Err())
		}
	}
	t.Logf("%d reads for %d absent rows", s.reads.Load(), n/stride)
	if s.reads.Load() > n/stride/50 {
		t.Error("the filter let through more than 2%")
	}
}

func TestScanReadsAheadAndAllocatesNothingPerBlock(t *testing.T) {
	const n = 40_000
	s := write(t, WriterOptions{BlockBytes: 1024, Uncompressed: true}, group{pairs: evenRows(n, "f")})
	f := s.in(NewCache(64<<20, 1))
	c := f.Cursor(t.Context(), CursorOptions{})
	defer c.Close()
	c.Seek(cell.Bounds{})
	if got := read(c, n+1); len(got) != n || s.reads.Load() > 10+s.info.Bytes/maxReadAheadBytes || s.fetched.Load() > s.info.Bytes {
		t.Errorf("%d entries took %d reads of %d bytes", len(got), s.reads.Load(), s.fetched.Load())
	}
	if cached := len(f.items); cached != seekBlocks+2 {
		t.Errorf("a scan left %d items in the cache", cached)
	}
	allocs := testing.AllocsPerRun(2, func() {
		c.Seek(cell.Bounds{})
		for key, _ := c.Next(); key != nil; key, _ = c.Next() {
		}
	})
	if blocks := float64(s.info.Bytes / 1024); allocs > blocks/10 {
		t.Errorf("%v allocations for %v blocks", allocs, blocks)
	}
}

func TestCancellationEndsAScan(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := write(t, WriterOptions{BlockBytes: 100}, group{pairs: evenRows(1000, "f")}).file().Cursor(ctx, CursorOptions{})
	defer c.Close()
	c.Seek(cell.Bounds{})
	read(c, 100)
	cancel()
	if got := read(c, 1000); len(got) > 10 || !errors.Is(c.Err(), context.Canceled) {
		t.Errorf("got %d more entries and %v", len(got), c.Err())
	}
}

func TestHugeCell(t *testing.T) {
	value := make([]byte, 128<<20)
	value[0], value[len(value)-1] = 1, 2
	var out bytes.Buffer
	w := NewWriter(&out, WriterOptions{})
	must(t, w.StartSection("", cell.Families{}))
	key := []byte(put(strings.Repeat("r", 1<<20), "", "").key)
	must(t, w.Add(key, value))
	must(t, w.Add(key, nil))
	_, err := w.Finish()
	must(t, err)
	c := (&stored{data: out.Bytes()}).file().Cursor(t.Context(), CursorOptions{})
	defer c.Close()
	c.Seek(cell.Bounds{Lower: key})
	for i, want := range [][]byte{value, nil} {
		if k, v := c.Next(); !bytes.Equal(k, key) || !bytes.Equal(v, want) {
			t.Errorf("entry %d has %d and %d bytes, %v", i, len(k), len(v), c.Err())
		}
	}
}
