package merge

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"tabletd/cell"
)

type pair struct{ key, value string }

var errSource = errors.New("source failed")

// source reuses its buffers, as real cursors do.
type source struct {
	pairs, left []pair
	key, value  []byte
	failAt      int // the call of Next that fails, counted from 1
	err         error
	closed      int
}

func within(pairs []pair, b cell.Bounds) []pair {
	return slices.DeleteFunc(slices.Clone(pairs), func(p pair) bool {
		return p.key < string(b.Lower) || b.Upper != nil && p.key >= string(b.Upper)
	})
}

func (s *source) Seek(b cell.Bounds) { s.left = within(s.pairs, b) }
func (s *source) Err() error         { return s.err }
func (s *source) Close()             { s.closed++ }

func (s *source) Next() (key, value []byte) {
	clear(s.key)
	clear(s.value)
	if s.failAt--; s.failAt == 0 {
		s.err = errSource
	}
	if s.err != nil || len(s.left) == 0 {
		return nil, nil
	}
	s.key, s.value = append(s.key[:0], s.left[0].key...), append(s.value[:0], s.left[0].value...)
	s.left = s.left[1:]
	return s.key, s.value
}

func randomKey(rng *rand.Rand) []byte {
	row := append(bytes.Repeat([]byte("p"), 9*rng.IntN(2)), byte(rng.IntN(6)))
	return cell.AppendKey(nil, &cell.Key{Row: row, Timestamp: rng.Int64N(2)})
}

func sortPairs(pairs []pair) {
	slices.SortStableFunc(pairs, func(a, b pair) int { return bytes.Compare([]byte(a.key), []byte(b.key)) })
}

func randomSources(rng *rand.Rand, n int) (sources []*source, merged cell.Cursor, want []pair) {
	var cursors []cell.Cursor
	for i := range n {
		s := new(source)
		for j := range rng.IntN(20) {
			s.pairs = append(s.pairs, pair{string(randomKey(rng)), fmt.Sprint(i, ".", j)})
		}
		sortPairs(s.pairs)
		sources, cursors, want = append(sources, s), append(cursors, s), append(want, s.pairs...)
	}
	sortPairs(want)
	return sources, New(cursors...), want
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

func seeded(t *testing.T) *rand.Rand {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func TestAgainstModel(t *testing.T) {
	rng := seeded(t)
	for round := range 200 {
		sources, merged, all := randomSources(rng, round%10)
		for range 10 {
			var b cell.Bounds
			if rng.IntN(2) == 0 {
				b.Lower = randomKey(rng)
			}
			if rng.IntN(2) == 0 {
				b.Upper = randomKey(rng)
			}
			want, limit := within(all, b), rng.IntN(200)
			merged.Seek(b)
			if got := read(merged, limit); !slices.Equal(got, want[:min(limit, len(want))]) || merged.Err() != nil {
				t.Fatalf("got %q, %v; want %d of %q", got, merged.Err(), limit, want)
			}
			if limit >= len(want) && len(read(merged, 1)) > 0 {
				t.Fatal("an entry came after the end")
			}
		}
		merged.Close()
		for i, s := range sources {
			if s.closed != 1 {
				t.Fatalf("source %d was closed %d times", i, s.closed)
			}
		}
	}
}

// Going on without a failed source would bring back the cells that it deletes.
func TestStopsAtTheFirstFailure(t *testing.T) {
	rng := seeded(t)
	for range 200 {
		sources, merged, want := randomSources(rng, 4)
		failing := sources[rng.IntN(4)]
		failing.failAt = 1 + rng.IntN(len(failing.pairs)+1)
		merged.Seek(cell.Bounds{})
		got := read(merged, len(want)+1)
		if !slices.Equal(got, want[:len(got)]) || !errors.Is(merged.Err(), errSource) {
			t.Fatalf("got %q, %v; want a prefix of %q and the failure", got, merged.Err(), want)
		}
		if merged.Seek(cell.Bounds{}); len(read(merged, 1)) > 0 || merged.Err() == nil {
			t.Fatal("Seek forgot the failure")
		}
	}
}
