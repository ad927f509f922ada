package sstable

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/volume"
)

type pair struct{ key, value string }

type group struct {
	name     string
	families cell.Families
	pairs    []pair
}

func seeded(t *testing.T) *rand.Rand {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func put(row, family, value string) pair {
	return pair{string(cell.AppendKey(nil, &cell.Key{Row: []byte(row), Family: []byte(family)})), value}
}

func rowName(i int) string { return fmt.Sprintf("secret%07d", i) }

// evenRows returns one cell for each of the first n even-numbered rows.
func evenRows(n int, family string) []pair {
	pairs := make([]pair, n)
	for i := range pairs {
		pairs[i] = put(rowName(2*i), family, fmt.Sprint("value", i))
	}
	return pairs
}

func names(only bool, families ...string) cell.Families {
	f := cell.Families{Only: only}
	for _, name := range families {
		f.Names = append(f.Names, []byte(name))
	}
	return f
}

func rowBounds(row string) cell.Bounds {
	encoded := cell.AppendRow(nil, []byte(row))
	return cell.Bounds{Lower: encoded, Upper: cell.AppendRow(nil, cell.Successor([]byte(row))), Row: encoded}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored is a file in memory that counts how it is used.
type stored struct {
	data                          []byte
	info                          Info
	opens, closes, reads, fetched atomic.Int64
	// onRead, if set, may change the result of a read.
	onRead func(offset int64, n int) (int, error)
}

func write(t testing.TB, o WriterOptions, groups ...group) *stored {
	t.Helper()
	var out bytes.Buffer
	w := NewWriter(&out, o)
	for _, g := range groups {
		must(t, w.StartSection(g.name, g.families))
		for _, p := range g.pairs {
			if err := w.Add([]byte(p.key), []byte(p.value)); err != nil {
				t.Fatal(err)
			}
		}
	}
	info, err := w.Finish()
	must(t, err)
	return &stored{data: out.Bytes(), info: info}
}

func (s *stored) open(context.Context) (volume.Object, error) {
	s.opens.Add(1)
	return &object{stored: s}, nil
}

func (s *stored) in(c *Cache) *File { return c.File("f1.tdf", int64(len(s.data)), s.open) }

func (s *stored) file() *File { return s.in(NewCache(1<<20, 1)) }

type object struct {
	*stored
	closed atomic.Bool
}

func (o *object) Size() int64 { return int64(len(o.data)) }

func (o *object) Close() error {
	if o.closed.Swap(true) {
		panic("closed twice")
	}
	o.closes.Add(1)
	return nil
}

func (o *object) ReadAt(p []byte, offset int64) (int, error) {
	if o.closed.Load() {
		panic("read after close")
	}
	o.reads.Add(1)
	o.fetched.Add(int64(len(p)))
	if o.onRead != nil {
		n, err := o.onRead(offset, len(p))
		return copy(p[:n], o.data[offset:]), err
	}
	return bytes.NewReader(o.data).ReadAt(p, offset)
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

func scan(ctx context.Context, f *File, b cell.Bounds) ([]pair, error) {
	c := f.Cursor(ctx, CursorOptions{})
	defer c.Close()
	c.Seek(b)
	return read(c, math.MaxInt), c.Err()
}

func trailerOf(t testing.TB, s *stored) *trailer {
	t.Helper()
	r := reader{ctx: t.Context(), file: s.file()}
	defer r.close()
	contents, err := r.trailer()
	must(t, err)
	return contents
}
