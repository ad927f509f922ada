package cells

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
)

func entries(s Set, batchSize int) (all []cell.Entry) {
	g := NewGenerator(s, batchSize)
	for offset := 0; offset < s.Count; offset += batchSize {
		for _, m := range g.Batch(offset) {
			u := m.Updates[0]
			key := cell.Key{Row: m.Row, Family: u.Family, Qualifier: u.Qualifier, Visibility: u.Visibility, Timestamp: u.Timestamp}
			all = append(all, cell.Entry{Key: *key.Clone(), Value: slices.Clone(u.Value)})
		}
	}
	return all
}

func digestOf(all []cell.Entry) *Digest {
	d := new(Digest)
	for i := range all {
		d.Add(&all[i].Key, all[i].Value)
	}
	return d
}

func TestShape(t *testing.T) {
	const rest = `[0-9a-f]{16} [0-7][0-9a-f]{3} [0-7][0-9a-f]{3} [-0-9a-f]{36}:[0-9a-f]{16}:[0-9a-f]{16}$`
	for prefixed, start := range map[bool]string{false: `^`, true: `^com\.example\.www/`} {
		shape, rows := regexp.MustCompile(start+rest), map[string]bool{}
		for _, e := range entries(Set{Count: 2500, Prefixed: prefixed}, PerBatch) {
			if text := fmt.Sprintf("%s %s %s %s", e.Key.Row, e.Key.Family, e.Key.Qualifier, e.Value); !shape.MatchString(text) {
				t.Fatalf("misshapen cell %q", text)
			}
			rows[string(e.Key.Row)] = true
		}
		if len(rows) != 2500 {
			t.Errorf("2500 cells have %d rows", len(rows))
		}
	}
}

func TestCellsLinkBack(t *testing.T) {
	all := entries(Set{Count: 300}, 7)
	if got := string(all[0].Key.Row); got != "e220a8397b1dcdaf" {
		t.Errorf("the first row is %s, not SplitMix64's first output", got)
	}
	for n := 1; n < len(all); n++ {
		if want := fmt.Sprintf("%s:%016x:%s", ingester, n, all[n-1].Key.Row); string(all[n].Value) != want {
			t.Fatalf("cell %d has value %s, want %s", n, all[n].Value, want)
		}
	}
}

func TestGeneratorDoesNotAllocate(t *testing.T) {
	g := NewGenerator(Set{Count: PerBatch, Labels: 3}, PerBatch)
	if n := testing.AllocsPerRun(3, func() { g.Batch(0) }); n > 0 {
		t.Errorf("%v allocations a batch", n)
	}
}

func TestLabelsAreAllUsed(t *testing.T) {
	labels := map[string]bool{}
	for _, e := range entries(Set{Count: 2000, Labels: 36}, PerBatch) {
		labels[string(e.Key.Visibility)] = true
	}
	if len(labels) != 36 || labels[""] {
		t.Errorf("got the labels %v", labels)
	}
}

func TestPicksExistAndNeverRepeat(t *testing.T) {
	set := Set{Count: 3000}
	picks := slices.Concat(entries(set.Pick(0, 1000), PerBatch), entries(set.Pick(1000, 2000), PerBatch))
	if err := digestOf(picks).Check(set.Digest()); err != nil {
		t.Error(err)
	}
	if set.Pick(0, 1000).Digest() == (Set{Count: 1000}).Digest() {
		t.Error("the picks are just the oldest cells")
	}
}

func TestSplitsAreEven(t *testing.T) {
	if got := fmt.Sprintf("%s", Splits(3)); got != "[5555555555555555 aaaaaaaaaaaaaaaa]" {
		t.Errorf("got %s", got)
	}
}

func TestDigestCatchesWrongResults(t *testing.T) {
	set := Set{Count: 50, Labels: 2}
	reversed := entries(set, 7)
	slices.Reverse(reversed)
	if err := digestOf(reversed).Check(set.Digest()); err != nil {
		t.Fatalf("the right cells in another order: %v", err)
	}
	for name, spoil := range map[string]func(e []cell.Entry){
		"one cell for another": func(e []cell.Entry) { e[1] = e[2] },
		"row":                  func(e []cell.Entry) { e[1].Key.Row[15] ^= 1 },
		"family":               func(e []cell.Entry) { e[1].Key.Family[0] ^= 1 },
		"qualifier":            func(e []cell.Entry) { e[1].Key.Qualifier[3] ^= 1 },
		"label":                func(e []cell.Entry) { e[1].Key.Visibility = nil },
		"timestamp":            func(e []cell.Entry) { e[1].Key.Timestamp++ },
		"value":                func(e []cell.Entry) { e[1].Value[69] ^= 1 },
		"values swapped":       func(e []cell.Entry) { e[1].Value, e[2].Value = e[2].Value, e[1].Value },
		"fields swapped":       func(e []cell.Entry) { e[1].Key.Family, e[1].Key.Qualifier = e[1].Key.Qualifier, e[1].Key.Family },
	} {
		all := entries(set, 7)
		if spoil(all); digestOf(all).Check(set.Digest()) == nil {
			t.Errorf("not caught: %s", name)
		}
	}
	if digestOf(reversed[1:]).Check(set.Digest()) == nil || digestOf(append(reversed, reversed[0])).Check(set.Digest()) == nil {
		t.Error("a missing or doubled cell is not caught")
	}
}

func TestFeedHandsOverEachCellOnce(t *testing.T) {
	for _, count := range []int{95, Endless} {
		var mu sync.Mutex
		var got Digest
		var stop atomic.Bool
		log, err := Feed{Set: Set{Count: count}, Workers: 4, Size: 10, Stop: &stop}.Run(t.Context(), func(_ int, batch []cell.Mutation) error {
			mu.Lock()
			defer mu.Unlock()
			for _, m := range batch {
				u := m.Updates[0]
				got.Add(&cell.Key{Row: m.Row, Family: u.Family, Qualifier: u.Qualifier, Timestamp: u.Timestamp}, u.Value)
			}
			stop.Store(got.Count >= 200)
			return nil
		})
		if err := errors.Join(err, got.Check(Set{Count: log.Cells}.Digest())); err != nil {
			t.Error(err)
		}
		if log.Cells < min(count, 200) || len(log.Calls) != (log.Cells+9)/10 {
			t.Errorf("of %d cells, %d were fed in %d calls", count, log.Cells, len(log.Calls))
		}
	}
}

func TestFeedStopsAtAnError(t *testing.T) {
	refused := errors.New("refused")
	_, err := Feed{Set: Set{Count: Endless}, Workers: 2, Size: 1}.Run(t.Context(), func(worker int, _ []cell.Mutation) error {
		return []error{nil, refused}[worker]
	})
	if !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
}

func TestDuringKeepsOverlappingCalls(t *testing.T) {
	call := func(from, to int64) Call { return Call{time.UnixMilli(from), time.UnixMilli(to)} }
	log := Log{Calls: []Call{call(0, 9), call(8, 11), call(12, 13), call(19, 40), call(21, 22)}}
	if got := log.During(call(10, 20)).Milliseconds(); !slices.Equal(got, []float64{3, 1, 21}) {
		t.Errorf("got %v", got)
	}
}

// BenchmarkOverhead gives the cost, for 1,000 cells, that every peer's figures include.
func BenchmarkOverhead(b *testing.B) {
	set := Set{Count: PerBatch}
	b.Run("generate", func(b *testing.B) {
		for g := NewGenerator(set, PerBatch); b.Loop(); {
			g.Batch(0)
		}
	})
	b.Run("digest", func(b *testing.B) {
		for all := entries(set, PerBatch); b.Loop(); {
			digestOf(all)
		}
	})
}
