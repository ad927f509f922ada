package memtable

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"testing"

	"tabletd/cell"
)

// tableCells is about 64 MiB of cells.
const tableCells = 500_000

// load makes batches of random cells: a row of 16 hex digits after a prefix, a
// family and a qualifier of 4 bytes, and a value of 70.
type load struct {
	rng      *rand.Rand
	cells    int
	mutation cell.Mutation
}

func newLoad(prefix string, cells int) *load {
	return &load{rand.New(rand.NewPCG(1, 2)), cells, cell.Mutation{
		Row:     append([]byte(prefix), make([]byte, 16)...),
		Updates: []cell.Update{{Family: []byte("fami"), Qualifier: []byte("qual"), Value: make([]byte, 70)}},
	}}
}

func (l *load) nextRow() []byte {
	var random [8]byte
	binary.LittleEndian.PutUint64(random[:], l.rng.Uint64())
	hex.Encode(l.mutation.Row[len(l.mutation.Row)-16:], random[:])
	return l.mutation.Row
}

func (l *load) fill(b *Batch) {
	b.Reset()
	for range l.cells {
		l.nextRow()
		b.Add(&l.mutation)
	}
	b.Stamp(1, 0)
	b.Sort()
}

func (l *load) table() *Table {
	table := New()
	var b Batch
	for range tableCells / l.cells {
		l.fill(&b)
		table.Apply(&b)
	}
	return table
}

func eachLoad(b *testing.B, run func(*testing.B, *load)) {
	b.Run("random", func(b *testing.B) { run(b, newLoad("", 1000)) })
	b.Run("prefixed", func(b *testing.B) { run(b, newLoad("0123456789abcdef", 1000)) })
	b.Run("single", func(b *testing.B) { run(b, newLoad("", 1)) })
}

func reportPerCell(b *testing.B) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/tableCells, "ns/cell")
}

// BenchmarkInsert covers Add, Stamp, Sort and Apply.
func BenchmarkInsert(b *testing.B) {
	eachLoad(b, func(b *testing.B, l *load) {
		l.table().Release()
		b.ReportAllocs()
		for b.Loop() {
			l.table().Release()
		}
		reportPerCell(b)
	})
}

func BenchmarkScan(b *testing.B) {
	eachLoad(b, func(b *testing.B, l *load) {
		c := l.table().Snapshot().Cursor()
		var copied []byte
		for b.Loop() {
			n := 0
			c.Seek(cell.Bounds{})
			for key, value := c.Next(); key != nil; key, value = c.Next() {
				copied = append(append(copied[:0], key...), value...)
				n++
			}
			if n != tableCells {
				b.Fatalf("read %d cells", n)
			}
		}
		reportPerCell(b)
	})
}

func BenchmarkSeek(b *testing.B) {
	l := newLoad("", 1000)
	c := l.table().Snapshot().Cursor()
	for b.Loop() {
		c.Seek(cell.Bounds{Lower: l.nextRow()})
		c.Next()
	}
}
