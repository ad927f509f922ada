package sstable

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/syndtr/goleveldb/leveldb/cache"
	"github.com/syndtr/goleveldb/leveldb/iterator"
	"github.com/syndtr/goleveldb/leveldb/opt"
	"github.com/syndtr/goleveldb/leveldb/storage"
	"github.com/syndtr/goleveldb/leveldb/table"
	"github.com/syndtr/goleveldb/leveldb/util"

	"tabletd/cell"
	"tabletd/volume"
)

const benchCells = 200_000

// benchEntries have a row of 16 hex digits, a family and a qualifier of 4, and a
// value of 70.
var benchEntries = sync.OnceValues(func() (keys, values [][]byte) {
	rng, row := rand.New(rand.NewPCG(1, 2)), uint64(0)
	for range benchCells {
		row += 1 + rng.Uint64N(1<<64/benchCells)
		keys = append(keys, cell.AppendKey(nil, &cell.Key{
			Row: fmt.Appendf(nil, "%016x", row), Timestamp: 1 << 40,
			Family: fmt.Appendf(nil, "%04x", rng.IntN(1<<15)), Qualifier: fmt.Appendf(nil, "%04x", rng.IntN(1<<15)),
		}))
		values = append(values, fmt.Appendf(nil, "0f8fad5b-d9cb-469f-a165-70867728950e:%016x:%016x", rng.Uint32(), rng.Uint64()))
	}
	return keys, values
})

func writeBenchFile(b *testing.B, out io.Writer) Info {
	keys, values := benchEntries()
	w := NewWriter(out, WriterOptions{})
	must(b, w.StartSection("", cell.Families{}))
	for i, key := range keys {
		if err := w.Add(key, values[i]); err != nil {
			b.Fatal(err)
		}
	}
	info, err := w.Finish()
	must(b, err)
	return info
}

func reportPerCell(b *testing.B) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/benchCells, "ns/cell")
}

func BenchmarkWrite(b *testing.B) {
	size := writeBenchFile(b, io.Discard).Bytes
	b.ReportAllocs()
	for b.Loop() {
		writeBenchFile(b, io.Discard)
	}
	reportPerCell(b)
	b.ReportMetric(float64(size)/benchCells, "bytes/cell")
}

type diskObject struct {
	*os.File
	size int64
}

func (o diskObject) Size() int64 { return o.size }

// levelDBCursor is goleveldb's reader, for comparison. It uses no row filter.
type levelDBCursor struct {
	iterator.Iterator
	sought bool
}

func (c *levelDBCursor) Seek(b cell.Bounds) { c.sought = c.Iterator.Seek(b.Lower) }
func (c *levelDBCursor) Err() error         { return c.Error() }
func (c *levelDBCursor) Close()             { c.Release() }

func (c *levelDBCursor) Next() (key, value []byte) {
	if !c.sought && !c.Iterator.Next() {
		return nil, nil
	}
	c.sought = false
	return c.Key(), c.Value()
}

// eachReader runs a benchmark on a real file, with our reader and goleveldb's.
func eachReader(b *testing.B, cacheBytes int, run func(*testing.B, cell.Cursor)) {
	out, err := os.Create(filepath.Join(b.TempDir(), "bench"))
	must(b, err)
	size := writeBenchFile(b, out).Bytes
	c := NewCache(int64(cacheBytes), 1)
	defer c.Close()
	f := c.File("bench", size, func(context.Context) (volume.Object, error) { return diskObject{out, size}, nil })
	r := reader{ctx: b.Context(), file: f}
	defer r.close()
	contents, err := r.trailer()
	must(b, err)
	b.Run("ours", func(b *testing.B) {
		cursor := f.Cursor(b.Context(), CursorOptions{})
		defer cursor.Close()
		b.ReportAllocs()
		run(b, cursor)
	})
	b.Run("goleveldb", func(b *testing.B) {
		blocks := &cache.NamespaceGetter{Cache: cache.NewCache(cache.NewLRU(cacheBytes))}
		theirs, err := table.NewReader(io.NewSectionReader(out, 0, size), contents.sections[0].end, storage.FileDesc{},
			blocks, util.NewBufferPool(defaultBlockBytes+blockTrailerLen), &opt.Options{Strict: opt.StrictAll})
		must(b, err)
		cursor := &levelDBCursor{Iterator: theirs.NewIterator(nil, nil)}
		defer cursor.Close()
		b.ReportAllocs()
		run(b, cursor)
	})
}

func BenchmarkScan(b *testing.B) {
	eachReader(b, 1<<20, func(b *testing.B, c cell.Cursor) {
		for b.Loop() {
			n := 0
			c.Seek(cell.Bounds{})
			for key, _ := c.Next(); key != nil; key, _ = c.Next() {
				n++
			}
			if n != benchCells {
				b.Fatalf("read %d cells, %v", n, c.Err())
			}
		}
		reportPerCell(b)
	})
}

func BenchmarkLookup(b *testing.B) {
	keys, _ := benchEntries()
	lookUp := func(b *testing.B, c cell.Cursor) {
		rng := rand.New(rand.NewPCG(3, 4))
		var upper []byte
		for b.Loop() {
			row := rowOf(keys[rng.IntN(len(keys))])
			upper = append(append(upper[:0], row...), 0xff)
			c.Seek(cell.Bounds{Lower: row, Upper: upper, Row: row})
			if key, _ := c.Next(); key == nil {
				b.Fatalf("a row is missing, %v", c.Err())
			}
		}
	}
	b.Run("cached", func(b *testing.B) { eachReader(b, 64<<20, lookUp) })
	b.Run("uncached", func(b *testing.B) { eachReader(b, 1<<20, lookUp) })
}
