package iterator

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
)

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func randomKey(rng *rand.Rand) *cell.Key {
	return &cell.Key{
		Row:        []byte(pick(rng, "", "a", "a\x00", "b", "c")),
		Family:     []byte(pick(rng, "", "x", "y", "z")),
		Qualifier:  []byte(pick(rng, "", "", "1", "2", "3")),
		Visibility: []byte(pick(rng, "", "", "", "L")),
		Timestamp:  pick(rng, 1, 2, 3, 4, cell.MaxTimestamp),
	}
}

func randomRange(rng *rand.Rand) cell.Range {
	end := func() *cell.Key {
		k := randomKey(rng)
		return pick(rng, nil, k, k, k.CellStart(), cell.RowStart(k.Row), &cell.Key{Row: k.Row, Timestamp: cell.MaxTimestamp})
	}
	r := cell.Range{Start: end(), Stop: end(), StartInclusive: rng.IntN(2) == 0, StopInclusive: rng.IntN(2) == 0}
	if r.Start != nil && r.Stop != nil && r.Start.Compare(r.Stop) > 0 {
		r.Start, r.Stop = r.Stop, r.Start
	}
	return r
}

// However a stack was left, a seek gives the part of its whole output that is in range.
func TestSeekAgreesWithFullRead(t *testing.T) {
	for _, settings := range []string{
		"user.VersioningIterator",
		"user.VersioningIterator maxVersions=3",
		"user.SummingCombiner columns=x,y:1 type=STRING lossy=true",
		"user.SummingCombiner all=true type=STRING lossy=true + user.VersioningIterator",
		"user.RowDeletingIterator",
		"user.LargeRowFilter max_columns=12",
		"FirstEntryInRowIterator scansBeforeSeek=2",
		"user.CfCqSliceSeekingFilter minCf=y maxCf=y minCq=2 maxCq=2",
		"user.IntersectingIterator columnFamilies=eA==\\x0AeQ==\\x0Aeg== notFlag=AAEA",
		"user.RowDeletingIterator + user.VersioningIterator + user.LargeRowFilter max_columns=9 + FirstEntryInRowIterator",
	} {
		for seed := range uint64(20) {
			rng := rand.New(rand.NewPCG(seed, 0))
			scope := pick(rng, "scan", "scan", "minc", "full")
			tb := new(table)
			for range pick(rng, 5, 60, 60, 60, 1500) {
				e := cell.Entry{Key: *randomKey(rng), Value: []byte(pick(rng, "1", "20", "300", deleteRowValue))}
				e.Key.Deleted = scope == "minc" && rng.IntN(10) == 0
				tb.entries = append(tb.entries, e)
			}
			sortEntries(tb.entries)
			it := mustBuild(t, scopes[scope], settings, tb)
			all, err := readAll(it)
			must(t, err)
			for range 30 {
				r, limit := randomRange(rng), pick(rng, -1, -1, 1, 3)
				want := slices.DeleteFunc(slices.Clone(all), func(e cell.Entry) bool { return !r.Contains(&e.Key) })
				if limit > 0 {
					want = want[:min(limit, len(want))]
				}
				got, err := read(it, r, cell.Families{}, limit)
				if err != nil || show(got) != show(want) {
					t.Fatalf("seed %d, %s in %s, range %v: %v\ngot:%s\nwant:%s", seed, settings, scope, r, err, show(got), show(want))
				}
			}
		}
	}
}

func TestIntersectionsAgreeWithSets(t *testing.T) {
	for seed := range uint64(25) {
		rng := rand.New(rand.NewPCG(seed, 1))
		var plain, indexed, wantPlain, wantIndexed string
		for row := range 4 {
			share := map[string]float64{}
			for _, term := range []string{"w", "x", "y", "z", "zz"} {
				share[term] = pick(rng, 0, 0.02, 0.5, 1)
			}
			for doc := 100; doc < 200; doc++ {
				has := map[string]bool{}
				for _, term := range []string{"w", "x", "y", "z", "zz"} {
					if has[term] = rng.Float64() < share[term]; has[term] {
						plain += fmt.Sprintf(" %d:%s:%d@1", row, term, doc)
						indexed += fmt.Sprintf(` %d:i:%s\x00t\x00%d\x00info@1`, row, term, doc)
					}
				}
				if has["x"] && !has["y"] && has["z"] {
					indexed += fmt.Sprintf(` %d:e\x00t:%d@1=body%[2]d`, row, doc)
					wantPlain += fmt.Sprintf(" %d::%d", row, doc)
					wantIndexed += fmt.Sprintf(` %d:i:\x00t\x00%d\x00=body%[2]d`, row, doc)
				}
			}
		}
		for _, c := range [][3]string{{"IntersectingIterator", plain, wantPlain}, {"IndexedDocIterator", indexed, wantIndexed}} {
			got, err := readAll(mustBuild(t, scopes["scan"], "user."+c[0]+` columnFamilies=eA==\x0AeQ==\x0Aeg== notFlag=AAEA`, newTable(t, c[1])))
			if want := show(parseEntries(t, c[2])); err != nil || show(got) != want {
				t.Fatalf("seed %d, %s: %v\ngot:%s\nwant:%s", seed, c[0], err, show(got), want)
			}
		}
	}
}

func TestLongRunsArePassedBySeeking(t *testing.T) {
	tb := newTable(t, "a:x:2@1=v a:y:2@1=v b:x:2@1=v b:y:2@1=v")
	for i := range int64(5000) {
		tb.entries = append(tb.entries, cell.Entry{Key: cell.Key{Row: []byte("a"), Family: []byte("x"), Qualifier: []byte("1"), Timestamp: i}})
	}
	sortEntries(tb.entries)
	for settings, want := range map[string]string{
		"user.VersioningIterator":                               "a:x:1@4999 a:x:2@1=v a:y:2@1=v b:x:2@1=v b:y:2@1=v",
		"FirstEntryInRowIterator":                               "a:x:1@4999 b:x:2@1=v",
		"user.LargeRowFilter max_columns=2":                     "b:x:2@1=v b:y:2@1=v",
		"user.CfCqSliceSeekingFilter minCq=2":                   "a:x:2@1=v a:y:2@1=v b:x:2@1=v b:y:2@1=v",
		"user.CfCqSliceSeekingFilter minCf=y":                   "a:y:2@1=v b:y:2@1=v",
		"user.CfCqSliceSeekingFilter maxCf=w":                   "",
		"user.CfCqSliceSeekingFilter maxCq=0":                   "",
		`user.IntersectingIterator columnFamilies=eA==\x0AeQ==`: "a::2 b::2",
	} {
		tb.nexts = 0
		got, err := readAll(mustBuild(t, scopes["scan"], settings, tb))
		if err != nil || show(got) != show(parseEntries(t, want)) || tb.nexts > 100 {
			t.Errorf("%s: %v after %d reads:%s", settings, err, tb.nexts, show(got))
		}
	}
}

func TestRowBuffersAreLimited(t *testing.T) {
	tb, value := new(table), make([]byte, maxRowBytes)
	tb.entries = []cell.Entry{{Key: *parseKey(t, "a:f:1@1"), Value: value}, {Key: *parseKey(t, "a:f:2@1")}}
	for settings, fails := range map[string]bool{
		"user.WholeRowIterator maxBufferSize=1G": true,
		"user.WholeColumnFamilyIterator":         true,
		"user.LargeRowFilter max_columns=2":      true,
		"user.LargeRowFilter max_columns=1":      false,
	} {
		it, err := NewRegistry().Build(scopes["scan"], nil, parseSettings(t, settings), func() (Iterator, error) { return &sliceSource{entries: tb.entries}, nil })
		must(t, err)
		if _, err = readAll(it); fails {
			wantError(t, err, fmt.Sprint(maxRowBytes, " bytes"))
		} else {
			must(t, err)
		}
	}
}

func TestSlowIteratorSleepsUntilCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 350*time.Millisecond)
		defer cancel()
		settings := testPackage + "functional.SlowIterator sleepTime=100 seekSleepTime=100"
		got, err := readAll(mustBuild(t, Env{Context: ctx, Scope: Scan}, settings, newTable(t, "a b c d")))
		if len(got) != 2 || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %d entries and %v, want 2 and the deadline", len(got), err)
		}
	})
}
