package rpc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"tabletd/cell"
)

// numbered yields rows "000000", "000001"... and overwrites each batch with the next.
type numbered struct {
	next, total int
	size        func() int
	err         error
	bytes       []byte
	entries     []cell.Entry
}

func (n *numbered) Next(context.Context) ([]cell.Entry, error) {
	clear(n.bytes)
	clear(n.entries)
	n.bytes, n.entries = n.bytes[:0], n.entries[:0]
	for range min(n.size(), n.total-n.next) {
		start := len(n.bytes)
		n.bytes = fmt.Appendf(n.bytes, "%06d", n.next)
		n.entries = append(n.entries, cell.Entry{Key: cell.Key{Row: n.bytes[start:]}, Value: n.bytes[start:]})
		n.next++
	}
	if len(n.entries) == 0 {
		return nil, n.err
	}
	return n.entries, nil
}

func wantRows(t *testing.T, entries []cell.Entry, first, count int) {
	t.Helper()
	if len(entries) != count {
		t.Fatalf("%d entries from %d, want %d", len(entries), first, count)
	}
	for i, e := range entries {
		if want := fmt.Sprintf("%06d", first+i); string(e.Key.Row) != want || string(e.Value) != want {
			t.Fatalf("entry %q=%q, want %s", e.Key.Row, e.Value, want)
		}
	}
}

func TestPagerReturnsEachEntryOnce(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			total := random.IntN(300)
			p := pager{source: &numbered{total: total, size: func() int { return 1 + random.IntN(20) }}}
			for at := 0; !p.exhausted(); {
				n := random.IntN(50)
				entries, err := p.peek(t.Context(), n, math.MaxInt)
				if err != nil {
					t.Fatal(err)
				}
				wantRows(t, entries, at, min(n, total-at))
				skipped := random.IntN(len(entries) + 1)
				p.skip(skipped)
				if at += skipped; p.exhausted() && at != total {
					t.Fatalf("exhausted at %d of %d", at, total)
				}
			}
		})
	}
}

func TestPagerStopsReadingAtTheLimitAndDoesNotMove(t *testing.T) {
	source := &numbered{total: 10_000, size: func() int { return 10 }}
	p := pager{source: source}
	if _, err := p.peek(t.Context(), math.MaxInt32, 1000); !errors.Is(err, errPageTooLarge) || source.next > 50 {
		t.Fatalf("got %v after reading %d entries", err, source.next)
	}
	entries, err := p.peek(t.Context(), 25, 1000)
	if err != nil {
		t.Fatal(err)
	}
	wantRows(t, entries, 0, 25)
}

func TestPagerFailureNeverLooksLikeTheEnd(t *testing.T) {
	broken := errors.New("broken")
	p := pager{source: &numbered{total: 3, size: func() int { return 2 }, err: broken}}
	entries, err := p.peek(t.Context(), 5, math.MaxInt)
	wantRows(t, entries, 0, 3)
	p.skip(3)
	_, again := p.peek(t.Context(), 1, math.MaxInt)
	if !errors.Is(err, broken) || !errors.Is(again, broken) || p.exhausted() {
		t.Fatalf("errors %v and %v, exhausted %v", err, again, p.exhausted())
	}
}

type sameBatch []cell.Entry

func (b sameBatch) Next(context.Context) ([]cell.Entry, error) { return b, nil }

func TestPagerAllocatesByBatchNotByEntry(t *testing.T) {
	batch := make(sameBatch, 1000)
	for i := range batch {
		batch[i].Value = []byte("value")
	}
	p := pager{source: batch}
	allocations := testing.AllocsPerRun(20, func() {
		entries, _ := p.peek(t.Context(), 700, math.MaxInt)
		p.skip(len(entries))
	})
	if allocations > 2 {
		t.Errorf("%v allocations for a page", allocations)
	}
}
