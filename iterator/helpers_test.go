package iterator

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"

	"tabletd/cell"
)

// parseKey reads row:family:qualifier:label@timestamp, then ! for a delete.
// Trailing fields may be left out; the timestamp is then MaxTimestamp.
func parseKey(t testing.TB, text string) *cell.Key {
	t.Helper()
	k := &cell.Key{Timestamp: cell.MaxTimestamp}
	text, k.Deleted = strings.CutSuffix(text, "!")
	text, timestamp, ok := strings.Cut(text, "@")
	if ok {
		var err error
		if k.Timestamp, err = strconv.ParseInt(timestamp, 10, 64); err != nil {
			t.Fatal(err)
		}
	}
	fields := []*[]byte{&k.Row, &k.Family, &k.Qualifier, &k.Visibility}
	for i, field := range strings.SplitN(text, ":", 4) {
		*fields[i] = unescape(t, field)
	}
	return k
}

func unescape(t testing.TB, text string) []byte {
	t.Helper()
	b, err := cell.Unescape(text)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// parseEntries reads key=value pairs that white space separates.
func parseEntries(t testing.TB, text string) []cell.Entry {
	t.Helper()
	var entries []cell.Entry
	for _, field := range strings.Fields(text) {
		key, value, _ := strings.Cut(field, "=")
		entries = append(entries, cell.Entry{Key: *parseKey(t, key), Value: unescape(t, value)})
	}
	return entries
}

func show(entries []cell.Entry) string {
	var b strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&b, "\n\t%v = %s", &e.Key, cell.Escape(e.Value))
	}
	return b.String()
}

func sortEntries(entries []cell.Entry) []cell.Entry {
	slices.SortStableFunc(entries, func(a, b cell.Entry) int { return a.Key.Compare(&b.Key) })
	return entries
}

// table is sorted entries, with a count of the calls that its sources get.
type table struct {
	entries      []cell.Entry
	seeks, nexts int
}

func newTable(t testing.TB, text string) *table {
	t.Helper()
	return &table{entries: sortEntries(parseEntries(t, text))}
}

func (tb *table) source() (Iterator, error) { return &scribbler{table: tb}, nil }

// scribbler is a source that takes back all that the contract lets it: each call
// overwrites the previous entry, and it reads Seek's arguments as late as it can.
type scribbler struct {
	*table
	span     cell.Range
	families cell.Families
	sought   bool
	at       int
	slots    [2]cell.Entry
	slot     int
}

func (s *scribbler) scribble() {
	e := &s.slots[s.slot]
	for _, field := range [...][]byte{e.Key.Row, e.Key.Family, e.Key.Qualifier, e.Key.Visibility, e.Value} {
		for i := range field {
			field[i] = '#'
		}
	}
	e.Key.Timestamp = -999
	s.slot = 1 - s.slot
}

func (s *scribbler) Seek(r cell.Range, families cell.Families) error {
	s.scribble()
	s.seeks++
	s.span, s.families, s.sought, s.at = r, families, true, -1
	return nil
}

func (s *scribbler) Next() (*cell.Entry, error) {
	if !s.sought {
		return nil, errors.New("the source got Next before Seek")
	}
	s.scribble()
	s.nexts++
	if s.at < 0 {
		s.at = sort.Search(len(s.entries), func(i int) bool { return !s.span.BeforeStart(&s.entries[i].Key) })
	}
	for ; s.at < len(s.entries) && !s.span.AfterStop(&s.entries[s.at].Key); s.at++ {
		if stored := &s.entries[s.at]; s.families.Has(stored.Key.Family) {
			e := &s.slots[s.slot]
			e.Key.Set(&stored.Key)
			e.Value = append(e.Value[:0], stored.Value...)
			s.at++
			return e, nil
		}
	}
	return nil, nil
}

// read seeks and copies out up to limit entries, or all if limit is negative.
func read(it Iterator, r cell.Range, families cell.Families, limit int) ([]cell.Entry, error) {
	if err := it.Seek(r, families); err != nil {
		return nil, err
	}
	var entries []cell.Entry
	for len(entries) != limit {
		e, err := it.Next()
		if e == nil || err != nil {
			return entries, err
		}
		entries = append(entries, cell.Entry{Key: *e.Key.Clone(), Value: slices.Clone(e.Value)})
	}
	return entries, nil
}

func readAll(it Iterator) ([]cell.Entry, error) { return read(it, cell.Range{}, cell.Families{}, -1) }

// parseSettings reads "Class option=value ... + Class ...", bottom first. A class
// is named from iteratorsPackage on, unless its name starts with org or tabletd.
func parseSettings(t testing.TB, text string) []Setting {
	t.Helper()
	var settings []Setting
	for i, part := range strings.Split(text, " + ") {
		words := strings.Fields(part)
		s := Setting{Priority: i + 1, Name: fmt.Sprint("it", i+1), Class: words[0], Options: map[string]string{}}
		if !strings.HasPrefix(s.Class, "org.") && !strings.HasPrefix(s.Class, "tabletd.") {
			s.Class = iteratorsPackage + s.Class
		}
		for _, word := range words[1:] {
			option, value, _ := strings.Cut(word, "=")
			s.Options[option] = string(unescape(t, value))
		}
		settings = append(settings, s)
	}
	return settings
}

func mustBuild(t testing.TB, env Env, settings string, tb *table) Iterator {
	t.Helper()
	it, err := NewRegistry().Build(env, nil, parseSettings(t, settings), tb.source)
	if err != nil {
		t.Fatal(err)
	}
	return it
}

func asError(t testing.TB, err error) *Error {
	t.Helper()
	var e *Error
	if !errors.As(err, &e) {
		t.Fatalf("got %T %v, want an *Error", err, err)
	}
	return e
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}
