package sstable

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	"tabletd/volume"
)

func (c *Cache) used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usedLocked()
}

func (s *stored) stillOpen() int64 { return s.opens.Load() - s.closes.Load() }

func lookUp(t *testing.T, f *File, pairs []pair, i int) {
	t.Helper()
	if got, err := scan(t.Context(), f, rowBounds(rowName(2*i))); !slices.Equal(got, pairs[i:i+1]) || err != nil {
		t.Errorf("row %d: got %q, %v", i, got, err)
	}
}

func TestLimitsHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pairs := evenRows(2000, "f")
		s, c := write(t, WriterOptions{BlockBytes: 256}, group{pairs: pairs}), NewCache(32<<10, 3)
		for i := range 50 {
			f := s.in(c)
			if s.opens.Load() != int64(i) {
				t.Fatal("File opened the object")
			}
			for row := i; row < len(pairs); row += 100 {
				lookUp(t, f, pairs, row)
			}
			if synctest.Wait(); c.used() > 32<<10 || s.stillOpen() != int64(min(i+1, 3)) {
				t.Fatalf("%d bytes cached and %d files open", c.used(), s.stillOpen())
			}
		}
		if c.SetBlockBytes(10 << 10); c.used() > 10<<10 || c.used() == 0 {
			t.Errorf("%d bytes cached after shrinking", c.used())
		}
		if c.Close(); c.used() != 0 || s.stillOpen() != 0 {
			t.Errorf("%d bytes cached and %d files open after Close", c.used(), s.stillOpen())
		}
	})
}

func TestBlocksReadOnceDoNotDisplaceHotOnes(t *testing.T) {
	pairs := evenRows(20_000, "f")
	s := write(t, WriterOptions{BlockBytes: 1024}, group{pairs: pairs})
	f := s.in(NewCache(128<<10, 1))
	lookUp(t, f, pairs, 0)
	lookUp(t, f, pairs, 0)
	for i := 100; i < len(pairs); i += 50 {
		lookUp(t, f, pairs, i)
	}
	s.reads.Store(0)
	if lookUp(t, f, pairs, 0); s.reads.Load() > 0 {
		t.Error("the hot block was evicted")
	}
}

func TestCursorOutlivesClose(t *testing.T) {
	pairs := evenRows(2000, "f")
	for name, closeIt := range map[string]func(*File){"file": (*File).Close, "cache": func(f *File) { f.cache.Close() }} {
		s := write(t, WriterOptions{BlockBytes: 256}, group{pairs: pairs})
		f := s.file()
		c := f.Cursor(t.Context(), CursorOptions{})
		c.Seek(cell.Bounds{})
		closeIt(f)
		c.Seek(cell.Bounds{Lower: []byte(pairs[500].key)})
		if got := read(c, len(pairs)); !slices.Equal(got, pairs[500:]) || f.cache.used() != 0 {
			t.Errorf("%s: got %d entries, %v, with %d bytes cached", name, len(got), c.Err(), f.cache.used())
		}
		c.Close()
		if c.Close(); s.opens.Load() != 1 || s.stillOpen() != 0 {
			t.Errorf("%s: %d opens and %d closes", name, s.opens.Load(), s.closes.Load())
		}
	}
}

func TestHungOpenHarmsNoOtherFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pairs := evenRows(10, "f")
		s, c, unblock := write(t, WriterOptions{}, group{pairs: pairs}), NewCache(1<<20, 2), make(chan struct{})
		defer c.Close()
		hung := c.File("hung", s.info.Bytes, func(ctx context.Context) (volume.Object, error) {
			<-unblock
			return s.open(ctx)
		})
		var patient sync.WaitGroup
		for i := range 3 {
			patient.Go(func() { lookUp(t, hung, pairs, i) })
		}
		synctest.Wait()
		lookUp(t, s.in(c), pairs, 5)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := hung.Info(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a waiter got %v", err)
		}
		close(unblock)
		if patient.Wait(); s.opens.Load() != 2 {
			t.Errorf("%d opens for two files", s.opens.Load())
		}
	})
}

func TestFailuresAreNotRemembered(t *testing.T) {
	good, all := sample(t, true)
	damaged := &stored{data: slices.Clone(good.data)}
	damaged.data[0]++
	attempts := []func(context.Context) (volume.Object, error){
		func(context.Context) (volume.Object, error) { return nil, fs.ErrNotExist },
		damaged.open,
		good.open,
	}
	f := NewCache(1<<20, 1).File("f1.tdf", good.info.Bytes, func(ctx context.Context) (volume.Object, error) {
		open := attempts[0]
		attempts = attempts[1:]
		return open(ctx)
	})
	for _, want := range []error{fs.ErrNotExist, ErrCorrupt, nil} {
		if got, err := scan(t.Context(), f, cell.Bounds{}); !errors.Is(err, want) || err == nil && !slices.Equal(got, all) {
			t.Fatalf("got %q, %v; want %v", got, err, want)
		}
	}
	if damaged.stillOpen() != 0 {
		t.Error("the damaged object was left open")
	}
}

func TestConcurrentReadersOfASmallCache(t *testing.T) {
	seeds, pairs := seeded(t), evenRows(1000, "f")
	s, c := write(t, WriterOptions{BlockBytes: 256}, group{pairs: pairs}), NewCache(24<<10, 1)
	files := []*File{s.in(c), s.in(c), s.in(c)}
	var readers sync.WaitGroup
	for range 6 {
		rng := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		readers.Go(func() {
			for range 1000 {
				lookUp(t, files[rng.IntN(len(files))], pairs, rng.IntN(1+rng.IntN(len(pairs))))
			}
			files[0].Close()
		})
	}
	readers.Wait()
	if c.Close(); s.stillOpen() != 0 {
		t.Errorf("%d objects were left open", s.stillOpen())
	}
}

// remote is an object as a store has them.
type remote struct{ *object }

func (o remote) ReadAt([]byte, int64) (int, error) { panic("a read that cannot be given up") }

func (o remote) ReadAtContext(_ context.Context, p []byte, offset int64) (int, error) {
	return o.object.ReadAt(p, offset)
}

func TestARemoteFileCostsFewRequests(t *testing.T) {
	pairs := evenRows(4000, "f")
	for i := range pairs {
		pairs[i].value = strings.Repeat(rowName(i), 77)
	}
	s := write(t, WriterOptions{Uncompressed: true}, group{pairs: pairs})
	// scanInBatches gives each batch a cursor of its own, as a tablet does.
	scanInBatches := func(f *File, batch int) (reads int64) {
		for first := 0; first < len(pairs); first += batch {
			c := f.Cursor(t.Context(), CursorOptions{})
			c.Seek(cell.Bounds{Lower: []byte(pairs[first].key)})
			if got := read(c, batch); !slices.Equal(got, pairs[first:min(first+batch, len(pairs))]) {
				t.Fatalf("the batch from cell %d is wrong: %v", first, c.Err())
			}
			c.Close()
		}
		return s.reads.Swap(0)
	}
	in := func(cacheBytes int64) *File {
		return NewCache(cacheBytes, 1).File("f", int64(len(s.data)), func(context.Context) (volume.Object, error) {
			return remote{&object{stored: s}}, nil
		})
	}
	for _, batch := range []int{len(pairs), 100} {
		// The trailer, the index, two blocks, and five windows that double from 256 KiB.
		f := in(64 << 20)
		if first, again := scanInBatches(f, batch), scanInBatches(f, batch); first > 9 || again > 0 {
			t.Errorf("in batches of %d, two scans took %d and %d reads; want at most 9, and 0", batch, first, again)
		}
	}
	// Windows are evicted, or too large to park.
	scanInBatches(in(1<<20), 37)
}
