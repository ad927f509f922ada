package tserver

import (
	"slices"
	"testing"

	"tabletd/internal/catalog"
)

func TestASpillTakesInOnlyWhatIsQuickToCopy(t *testing.T) {
	spills := func(count int, bytes int64) []catalog.Ref { return slices.Repeat([]catalog.Ref{{Bytes: bytes}}, count) }
	for name, c := range map[string]struct {
		spills []catalog.Ref
		want   int
	}{
		"too few":                 {spills(15, 1<<20), 0},
		"enough":                  {spills(16, 1<<20), 16},
		"too large":               {spills(16, 128<<20), 0},
		"more than the limit":     {spills(40, 16<<20), 32},
		"small ones before large": {append(spills(16, 1<<20), spills(16, 128<<20)...), 16},
	} {
		if got := len(spillsToTakeIn(c.spills)); got != c.want {
			t.Errorf("%s: took in %d spills, want %d", name, got, c.want)
		}
	}
}
