package rpc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"tabletd/cell"
	"tabletd/internal/codec"
)

// numbered yields rows "000000", "000001"...
type numbered struct {
	next, total int
	size        func() int
	err         error
}

func (n *numbered) Next(context.Context) (*codec.Entries, error) {
	if n.next == n.total {
		return nil, n.err
	}
	batch := codec.NewEntries()
	for range min(n.size(), n.total-n.next) {
		row := fmt.Appendf(nil, "%06d", n.next)
		batch.Add(&cell.Entry{Key: cell.Key{Row: row}, Value: row})
		n.next++
	}
	return batch, nil
}

// peekPage returns what a client would be sent.
func peekPage(t *testing.T, p *pager, n, maxBytes int) ([]cell.Entry, error) {
	t.Helper()
	n, err := p.peek(t.Context(), n, maxBytes)
	var page codec.Page
	check(t, page.Decode(codec.Compact, codec.AppendPage(nil, codec.Compact, p.spans(n), false)))
	return page.Entries, err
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
				entries, err := peekPage(t, &p, n, math.MaxInt)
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
	entries, err := peekPage(t, &p, 25, 1000)
	if err != nil {
		t.Fatal(err)
	}
	wantRows(t, entries, 0, 25)
}

func TestPagerFailureNeverLooksLikeTheEnd(t *testing.T) {
	broken := errors.New("broken")
	p := pager{source: &numbered{total: 3, size: func() int { return 2 }, err: broken}}
	entries, err := peekPage(t, &p, 5, math.MaxInt)
	wantRows(t, entries, 0, 3)
	p.skip(3)
	_, again := p.peek(t.Context(), 1, math.MaxInt)
	if !errors.Is(err, broken) || !errors.Is(again, broken) || p.exhausted() {
		t.Fatalf("errors %v and %v, exhausted %v", err, again, p.exhausted())
	}
}

type readyBatches struct{ batches []*codec.Entries }

func (b *readyBatches) Next(context.Context) (*codec.Entries, error) {
	batch := b.batches[0]
	b.batches = b.batches[1:]
	return batch, nil
}

func TestPagerAllocatesByBatchNotByEntry(t *testing.T) {
	source := new(readyBatches)
	for range 20 {
		batch := codec.NewEntries()
		for range 1000 {
			batch.Add(&cell.Entry{Value: []byte("value")})
		}
		source.batches = append(source.batches, batch)
	}
	p := pager{source: source}
	allocations := testing.AllocsPerRun(20, func() {
		n, _ := p.peek(t.Context(), 700, math.MaxInt)
		p.skip(n)
	})
	if allocations > 2 {
		t.Errorf("%v allocations for a page", allocations)
	}
}
