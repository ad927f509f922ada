package iterator

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"tabletd/cell"
)

// sliceSource costs next to nothing. It ignores ranges and families.
type sliceSource struct {
	entries []cell.Entry
	at      int
}

func (s *sliceSource) Seek(cell.Range, cell.Families) error {
	s.at = 0
	return nil
}

func (s *sliceSource) Next() (*cell.Entry, error) {
	if s.at == len(s.entries) {
		return nil, nil
	}
	s.at++
	return &s.entries[s.at-1], nil
}

func ingestSource() (Iterator, error) {
	rng := rand.New(rand.NewPCG(1, 2))
	entries := make([]cell.Entry, 1000)
	for i := range entries {
		hex := func(digits int) []byte { return fmt.Appendf(nil, "%016x", rng.Uint64())[:digits] }
		entries[i] = cell.Entry{Key: cell.Key{Row: hex(16), Family: hex(4), Qualifier: hex(4)}, Value: []byte("12345")}
	}
	return &sliceSource{entries: sortEntries(entries)}, nil
}

var hotStacks = map[string]string{
	"versioning": "user.VersioningIterator",
	"summing":    "user.SummingCombiner all=true type=STRING + user.VersioningIterator",
}

func TestHotStacksDoNotAllocate(t *testing.T) {
	for name, settings := range hotStacks {
		it, err := NewRegistry().Build(scopes["scan"], nil, parseSettings(t, settings), ingestSource)
		must(t, err)
		r := cell.Range{Start: cell.RowStart(nil), StartInclusive: true}
		allocations := testing.AllocsPerRun(5, func() {
			must(t, it.Seek(r, cell.Families{}))
			for range 1000 {
				if e, err := it.Next(); e == nil {
					t.Fatal("it ended early", err)
				}
			}
		})
		if allocations > 0 {
			t.Errorf("%s: %v allocations for a seek and 1000 entries", name, allocations)
		}
	}
}

func BenchmarkNext(b *testing.B) {
	stacks := maps.Clone(hotStacks)
	stacks["regex"] = `user.RegExFilter rowRegex=\\p{XDigit}+`
	for name, settings := range stacks {
		b.Run(name, func(b *testing.B) {
			it, err := NewRegistry().Build(scopes["scan"], nil, parseSettings(b, settings), ingestSource)
			must(b, err)
			must(b, it.Seek(cell.Range{}, cell.Families{}))
			for b.Loop() {
				if e, _ := it.Next(); e == nil {
					must(b, it.Seek(cell.Range{}, cell.Families{}))
				}
			}
		})
	}
}

func BenchmarkBuild(b *testing.B) {
	properties := map[string]string{}
	for i := range 30 {
		properties[fmt.Sprint("table.custom.", i)] = "value"
	}
	for _, scope := range []Scope{Scan, Minc, Majc} {
		maps.Copy(properties, Setting{20, "vers", userPackage + "VersioningIterator", map[string]string{"maxVersions": "1"}}.Properties(scope))
	}
	r, source := NewRegistry(), new(sliceSource)
	for b.Loop() {
		if _, err := r.Build(Env{Scope: Scan}, properties, nil, func() (Iterator, error) { return source, nil }); err != nil {
			b.Fatal(err)
		}
	}
}
