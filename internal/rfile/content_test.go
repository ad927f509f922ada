package rfile

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"tabletd/cell"
)

// content is what a file is to hold.
type content struct {
	groups []namedGroup
	// entries is in key order, over all groups.
	entries []cell.Entry
}

type namedGroup struct {
	name     string
	families [][]byte
}

func fields(names ...string) (b [][]byte) {
	for _, name := range names {
		b = append(b, []byte(name))
	}
	return b
}

// someGroups has an unused family, an empty group, and a name that Java stores oddly.
var someGroups = []namedGroup{
	{"first", fields("f1", "", "unused")},
	{"empty", fields("absent")},
	{"né\x00世\U0001F47B", fields("f2\x00\xff")},
}

// randomContent draws from few values, so that keys share parts and prefixes, and repeat.
func randomContent(random *rand.Rand, groups []namedGroup, n int) content {
	pick := func(from [][]byte) []byte { return from[random.IntN(len(from))] }
	families := fields("", "f1", "f2\x00\xff", "f3", "f30", "\xfe")
	qualifiers := fields("", "q", "qualifier-one", "qualifier-two", "qualifier", "\x00\x01\x80")
	labels := fields("", "", "staff", "staff&red", "staff&(red|blue)")
	timestamps := []int64{0, 1, -1, 127, 128, -112, -113, 1 << 40, math.MaxInt64, math.MinInt64}
	c := content{groups: groups}
	for len(c.entries) < n {
		k := cell.Key{Family: pick(families), Qualifier: pick(qualifiers), Visibility: pick(labels), Deleted: random.IntN(5) == 0}
		if row := random.IntN(n/8 + 2); row > 0 {
			k.Row = fmt.Appendf(nil, "row\x00%d", row)
		}
		for range min(1+random.IntN(3), n-len(c.entries)) {
			switch random.IntN(4) {
			case 0:
				k.Timestamp = timestamps[random.IntN(len(timestamps))]
			case 1:
				k.Timestamp = int64(random.Uint64()) >> random.IntN(64)
			case 2:
				k.Deleted = !k.Deleted
			}
			c.entries = append(c.entries, cell.Entry{Key: k, Value: randomBytes(random, random.IntN(24))})
		}
	}
	sortEntries(c.entries)
	return c
}

// randomBytes has runs that compress, and runs that do not.
func randomBytes(random *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for run := range slices.Chunk(b, 1<<random.IntN(17)) {
		mask := []byte{0, 3, 0xff}[random.IntN(3)]
		for i := range run {
			run[i] = 'a' ^ byte(random.Uint32())&mask
		}
	}
	return b
}

// withLargeValue gives one entry a value of n bytes.
func (c content) withLargeValue(random *rand.Rand, n int) content {
	c.entries[random.IntN(len(c.entries))].Value = randomBytes(random, n)
	return c
}

// withManyFamilies adds more families than a default group records.
func (c content) withManyFamilies() content {
	for i := range maxDefaultFamilies + 50 {
		c.entries = append(c.entries, cell.Entry{Key: cell.Key{Row: []byte("row"), Family: fmt.Appendf(nil, "many%d", i)}})
	}
	sortEntries(c.entries)
	return c
}

func (c content) write(t testing.TB, o WriterOptions) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, o)
	must(t, err)
	add := func(families cell.Families) {
		for i := range c.entries {
			if families.Has(c.entries[i].Key.Family) {
				must(t, w.Add(&c.entries[i]))
			}
		}
	}
	var taken [][]byte
	for _, g := range c.groups {
		must(t, w.StartGroup(g.name, g.families))
		add(cell.Families{Names: g.families, Only: true})
		taken = append(taken, g.families...)
	}
	if len(c.groups) > 0 {
		must(t, w.StartDefaultGroup())
	}
	add(cell.Families{Names: taken})
	written, err := w.Finish()
	if want := (Written{int64(out.Len()), int64(len(c.entries))}); err != nil || written != want {
		t.Fatalf("Finish gave %+v and %v, want %+v", written, err, want)
	}
	return out.Bytes()
}

// check reads a file in every way, and returns its description.
func (c content) check(t *testing.T, random *rand.Rand, data []byte) Info {
	t.Helper()
	f := open(t, data)
	wantEntries(t, readAll(t, f.Reader(cell.Extent{})), c.entries)
	checkFile(t, random, f, c.entries)
	groups := f.Info().Groups
	if len(groups) != len(c.groups)+1 || !groups[len(c.groups)].Default {
		t.Fatalf("got %d groups, want %d and the default one", len(groups), len(c.groups))
	}
	for i, want := range c.groups {
		if got := groups[i]; got.Name != want.name || got.Default || len(got.Families) != len(want.families) {
			t.Errorf("group %d is %q with %d families, want %q with %d", i, got.Name, len(got.Families), want.name, len(want.families))
		}
	}
	return f.Info()
}

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func deepest(info Info) (levels int) {
	for _, g := range info.Groups {
		levels = max(levels, g.IndexLevels)
	}
	return levels
}
