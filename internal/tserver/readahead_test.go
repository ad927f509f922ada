package tserver

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"tabletd/cell"
	"tabletd/internal/codec"
)

// countedBatches yields batches of one entry, whose timestamp is the batch's number,
// and then what last returns.
type countedBatches struct {
	read  atomic.Int64
	total int64
	last  func(context.Context) error
}

func (c *countedBatches) Next(ctx context.Context) (*codec.Entries, error) {
	if c.read.Load() == c.total {
		return nil, c.last(ctx)
	}
	batch := codec.NewEntries()
	batch.Add(&cell.Entry{Key: cell.Key{Timestamp: c.read.Add(1)}})
	return batch, nil
}

func (*countedBatches) Close() {}

func (*countedBatches) PinnedBytes() int64 { return 0 }

func wantBatches(t *testing.T, s Scanner, first, last int64) {
	t.Helper()
	for want := first; want <= last; want++ {
		if batch, err := s.Next(t.Context()); err != nil || batch == nil || batch.At(0).Key.Timestamp != want {
			t.Fatalf("batch %d is %v, with error %v", want, batch, err)
		}
	}
}

func TestReadAheadIsBoundedAndFreesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := make(chan struct{}, 1)
		first, second := &countedBatches{total: 100}, &countedBatches{total: 100}
		a, b := newReadAhead(first, slots), newReadAhead(second, slots)
		defer b.Close()
		wantRead := func(source *countedBatches, want int64) {
			t.Helper()
			if synctest.Wait(); source.read.Load() != want {
				t.Fatalf("%d batches were read, want %d", source.read.Load(), want)
			}
		}
		wantBatches(t, a, 1, readAheadAfter)
		wantRead(first, readAheadAfter)
		wantBatches(t, a, readAheadAfter+1, 10)
		wantRead(first, 12)
		wantBatches(t, b, 1, 10)
		wantRead(second, 10)

		a.Close()
		if _, err := a.Next(t.Context()); !errors.Is(err, errScannerClosed) {
			t.Fatalf("a closed scanner returned %v", err)
		}
		synctest.Wait()
		wantBatches(t, b, 11, 11)
		wantRead(second, 13)
	})
}

func TestReadAheadEndsAsItsSourceDoes(t *testing.T) {
	for _, want := range []error{nil, errors.New("broken")} {
		r := newReadAhead(&countedBatches{total: 9, last: func(context.Context) error { return want }}, make(chan struct{}, 1))
		wantBatches(t, r, 1, 9)
		for range 2 {
			if batch, err := r.Next(t.Context()); batch != nil || !errors.Is(err, want) {
				t.Fatalf("the end is %v and %v, want %v", batch, err, want)
			}
		}
	}
}

func TestReadAheadOnlyFailsOnceItsCallerGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		r := newReadAhead(&countedBatches{total: 9, last: hang}, make(chan struct{}, 1))
		wantBatches(t, r, 1, 9)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		for _, ctx := range []context.Context{gone, t.Context()} {
			if _, err := r.Next(ctx); !errors.Is(err, context.Canceled) {
				t.Fatalf("got %v", err)
			}
		}
	})
}
