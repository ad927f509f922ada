package memtable

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tabletd/cell"
)

type pair struct{ key, value string }

func seeded(t *testing.T) *rand.Rand {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func randomField(rng *rand.Rand, maxLen int) []byte {
	field := make([]byte, rng.IntN(maxLen+1))
	for i := range field {
		field[i] = "\x00\x01\x02a\xff"[rng.IntN(5)]
	}
	return field
}

// history makes batches, and records their cells in the order written.
type history struct {
	rng     *rand.Rand
	written []pair
}

// batch returns mutations whose rows all begin with prefix.
func (h *history) batch(prefix string, mutations int) *Batch {
	rng, b := h.rng, new(Batch)
	first, step, rowLen := rng.Int64N(3), rng.Int64N(2), rng.IntN(6)
	for i := range mutations {
		m := cell.Mutation{Row: append([]byte(prefix), randomField(rng, rowLen)...)}
		for range rng.IntN(4) {
			u := cell.Update{
				Family: randomField(rng, 1), Visibility: randomField(rng, rng.IntN(2)), Delete: rng.IntN(8) == 0,
				Timestamp: rng.Int64N(3) - 1, HasTimestamp: rng.IntN(2) == 0, Value: []byte(strconv.Itoa(len(h.written))),
			}
			switch rng.IntN(40) {
			case 0:
				u.Value = nil
			case 1:
				u.Value = bytes.Repeat(u.Value, rng.IntN(500))
			case 2:
				u.Qualifier = randomField(rng, 140)
			}
			k := cell.Key{Row: m.Row, Family: u.Family, Qualifier: u.Qualifier, Visibility: u.Visibility, Timestamp: u.Timestamp, Deleted: u.Delete}
			if !u.HasTimestamp {
				k.Timestamp = first + int64(i)*step
			}
			m.Updates, h.written = append(m.Updates, u), append(h.written, pair{string(cell.AppendKey(nil, &k)), string(u.Value)})
		}
		b.Add(&m)
	}
	b.Stamp(99, 7)
	b.Stamp(first, step)
	return b
}

func (h *history) sorted() []pair {
	all := slices.Clone(h.written)
	slices.Reverse(all)
	slices.SortStableFunc(all, func(a, b pair) int { return strings.Compare(a.key, b.key) })
	return all
}

func read(c cell.Cursor, limit int) (got []pair) {
	for len(got) < limit {
		key, value := c.Next()
		if key == nil {
			break
		}
		got = append(got, pair{string(key), string(value)})
	}
	return got
}

func randomBound(rng *rand.Rand, all []pair) []byte {
	if len(all) == 0 || rng.IntN(5) == 0 {
		return nil
	}
	key := []byte(all[rng.IntN(len(all))].key)
	if rng.IntN(2) == 0 {
		key = key[:rng.IntN(len(key))]
	}
	return append(key, randomField(rng, 1)...)
}

func checkSnapshot(t *testing.T, rng *rand.Rand, s *Snapshot, all []pair) {
	t.Helper()
	c := s.Cursor()
	defer c.Close()
	position := func(bound []byte) int {
		i, _ := slices.BinarySearchFunc(all, string(bound), func(p pair, b string) int { return strings.Compare(p.key, b) })
		return i
	}
	b, limit := cell.Bounds{}, len(all)+1
	for range 30 {
		start, end := position(b.Lower), len(all)
		if b.Upper != nil {
			end = max(start, position(b.Upper))
		}
		want := all[start:min(end, start+limit)]
		c.Seek(b)
		if got := read(c, limit); !slices.Equal(got, want) || c.Err() != nil {
			t.Fatalf("in [%q, %q): got %d entries and %v, which are not the %d wanted", b.Lower, b.Upper, len(got), c.Err(), len(want))
		}
		b, limit = cell.Bounds{Lower: randomBound(rng, all), Upper: randomBound(rng, all)}, rng.IntN(150)
	}
}

func TestAgainstModel(t *testing.T) {
	rng := seeded(t)
	prefixes := []string{"0123456789abcdefgh", "0123456789abcdefXY", "0123456789aX", "01\x00", ""}
	for round := range 30 {
		h, table := history{rng: rng}, New()
		snapshots := map[*Snapshot][]pair{table.Snapshot(): nil}
		for range 50 {
			b := h.batch(prefixes[rng.IntN(1+round%len(prefixes))], rng.IntN([]int{2, 3, 3, 20, 500}[rng.IntN(5)]))
			if rng.IntN(2) == 0 {
				if err := b.Load(bytes.Clone(b.Bytes())); err != nil {
					t.Fatal(err)
				}
			}
			b.Sort()
			table.Apply(b)
			clear(b.records)
			if rng.IntN(15) == 0 {
				snapshots[table.Snapshot()] = h.sorted()
			}
		}
		snapshots[table.Snapshot()] = h.sorted()
		table.Release()
		reuseFreedMemory()
		for s, want := range snapshots {
			checkSnapshot(t, rng, s, want)
			s.Release()
			reuseFreedMemory()
		}
	}
}

// reuseFreedMemory overwrites chunks and pages that are in the pools.
func reuseFreedMemory() {
	for i := range chunkPools {
		for chunk := chunkPools[i].Get(); chunk != nil; chunk = chunkPools[i].Get() {
			clear(*chunk.(*[]byte))
		}
	}
	for range 64 {
		clear(pagePool.Get().(*[pageEntries]entry)[:])
	}
}

func TestCursorOutlivesTableAndSnapshot(t *testing.T) {
	h, table := history{rng: seeded(t)}, New()
	table.Apply(h.batch("", 1000))
	s := table.Snapshot()
	c := s.Cursor()
	for range 2 {
		table.Release()
		s.Release()
	}
	reuseFreedMemory()
	c.Seek(cell.Bounds{})
	if !slices.Equal(read(c, len(h.written)+1), h.sorted()) {
		t.Error("the cursor lost its entries")
	}
	for range 2 {
		c.Close()
	}
	if refs := table.arena.refs.Load(); refs != 0 {
		t.Errorf("the arena is left with %d references", refs)
	}
	for _, late := range []cell.Cursor{s.Cursor(), table.Snapshot().Cursor()} {
		if late.Seek(cell.Bounds{}); len(read(late, 1)) > 0 || late.Err() == nil {
			t.Error("a cursor made after release reported no error")
		}
		late.Close()
	}
}

func TestSnapshotsSeeWholeBatches(t *testing.T) {
	rng, table := seeded(t), New()
	defer table.Release()
	sizes := make([]int, 400)
	for i := range sizes {
		sizes[i] = 1 + rng.IntN([]int{3, 3, 200}[i%3])
	}
	var applied atomic.Int64
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for least := 0; least < len(sizes) && !t.Failed(); {
				least = int(applied.Load())
				s := table.Snapshot()
				c := s.Cursor()
				s.Release()
				c.Seek(cell.Bounds{})
				counts := make([]int, len(sizes))
				var previous []byte
				for key, value := c.Next(); key != nil; key, value = c.Next() {
					batch, err := strconv.Atoi(string(value))
					if err != nil || bytes.Compare(previous, key) > 0 {
						t.Errorf("%q = %q came after %q", key, value, previous)
						break
					}
					previous = append(previous[:0], key...)
					counts[batch]++
				}
				c.Close()
				seen := slices.DeleteFunc(slices.Clone(counts), func(n int) bool { return n == 0 })
				if len(seen) < least || !slices.Equal(counts[:len(seen)], sizes[:len(seen)]) {
					t.Errorf("after %d batches a snapshot held %v of %v", least, counts, sizes)
				}
			}
		})
	}
	var b Batch
	for i, size := range sizes {
		b.Reset()
		for range size {
			b.Add(&cell.Mutation{Row: fmt.Appendf(nil, "%x", rng.Uint32()), Updates: []cell.Update{{Value: []byte(strconv.Itoa(i))}}})
		}
		table.Apply(&b)
		applied.Add(1)
		if i%20 == 0 {
			runtime.Gosched()
		}
	}
	readers.Wait()
}

func TestHugeCell(t *testing.T) {
	value := make([]byte, 128<<20)
	value[0], value[len(value)-1] = 1, 2
	var b Batch
	b.Add(&cell.Mutation{Updates: []cell.Update{{Family: []byte("a")}, {Family: []byte("c")}, {Family: []byte("b"), Value: value}}})
	table := New()
	defer table.Release()
	table.Apply(&b)
	if b.Reset(); cap(b.records) > maxKeptBytes {
		t.Error("Reset kept a huge buffer")
	}
	s := table.Snapshot()
	defer s.Release()
	c := s.Cursor()
	defer c.Close()
	c.Seek(cell.Bounds{})
	for i, want := range [][]byte{nil, value, nil} {
		if key, got := c.Next(); key == nil || !bytes.Equal(got, want) {
			t.Errorf("entry %d has key %q and a wrong value of %d bytes", i, key, len(got))
		}
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsCloseToCost(t *testing.T) {
	for _, c := range []struct{ tables, batches, cells, valueLen int }{
		{1, 100, 1000, 70}, {1, 50_000, 1, 70}, {100, 100, 10, 70}, {1, 100, 1, 140_000}, {1, 500, 3, 5000}, {2000, 1, 1, 70},
	} {
		var b Batch
		for i := range c.cells {
			b.Add(&cell.Mutation{Row: fmt.Appendf(nil, "%016x", i), Updates: []cell.Update{{Value: make([]byte, c.valueLen)}}})
		}
		b.Sort()
		before, tables := liveHeap(), make([]*Table, c.tables)
		for i := range tables {
			tables[i] = New()
			for range c.batches {
				tables[i].Apply(&b)
			}
		}
		used, cost := liveHeap()-before, b.Cost()*int64(c.tables*c.batches)
		t.Logf("%+v: %d bytes for a cost of %d", c, used, cost)
		if used < cost*3/4 || used > cost*5/4+int64(c.tables)<<10 {
			t.Errorf("%+v: memory is far from the cost", c)
		}
		runtime.KeepAlive(tables)
	}
}
