package stress

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPlacesAreInvertible(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	r := rand.New(rand.NewPCG(seed, 0))
	for range 10_000 {
		l, id := layout(r.Uint64()), cellID(r.Uint64()>>r.IntN(64))
		if got := l.id(l.place(id)); got != id {
			t.Fatalf("layout %d takes %d to %d", l, id, got)
		}
	}
}

// sample is a ledger and a table that agrees with it. Each of two writers has
// had cells 0-9 and 20-29 acknowledged; of 10-19, which are in doubt, 10-14 landed.
type sample struct {
	*Ledger
	entries []cell.Entry
}

func entriesOf(l layout, writer int, cells, targets span) (entries []cell.Entry) {
	for _, m := range newBatch(int(cells.len())).fill(l, writer, cells, targets) {
		entries = append(entries, cell.Entry{Key: cell.Key{Row: m.Row, Family: m.Updates[0].Family}, Value: m.Updates[0].Value})
	}
	return entries
}

func newSample(t *testing.T, path string) *sample {
	s := &sample{Ledger: NewLedger("t", 42, path)}
	for writer := range 2 {
		for _, landed := range []int{10, 5, 10} {
			cells, targets, err := s.begin(writer, 10)
			must(t, err)
			s.entries = append(s.entries, entriesOf(s.layout, writer, cells, targets)[:landed]...)
			s.end(writer, cells, landed == 10)
		}
	}
	return s
}

func (s *sample) index(writer int, n uint64) int {
	return slices.IndexFunc(s.entries, func(e cell.Entry) bool { return bytes.Equal(e.Key.Row, s.layout.row(idOf(writer, n))) })
}

func (s *sample) remove(writer int, n uint64) {
	s.entries = slices.Delete(s.entries, s.index(writer, n), s.index(writer, n)+1)
}

func (s *sample) verdictAsIs(t *testing.T) *Verdict {
	v, err := s.judge(func(yield func(*cell.Entry, error) bool) {
		for i := range s.entries {
			if !yield(&s.entries[i], nil) {
				return
			}
		}
	})
	must(t, err)
	return v
}

func (s *sample) verdict(t *testing.T) *Verdict {
	slices.SortStableFunc(s.entries, func(a, b cell.Entry) int { return bytes.Compare(a.Key.Row, b.Key.Row) })
	return s.verdictAsIs(t)
}

func TestVerifierCatches(t *testing.T) {
	add := func(s *sample, l layout, writer int, n uint64) {
		s.entries = append(s.entries, entriesOf(l, writer, span{n, n + 1}, span{})...)
	}
	for name, c := range map[string]struct {
		spoil func(*sample)
		want  Verdict
		says  string
	}{
		"nothing":            {func(*sample) {}, Verdict{Landed: 10}, ""},
		"nothing in doubt":   {func(s *sample) { s.remove(0, 12); add(s, s.layout, 1, 19) }, Verdict{Landed: 10}, ""},
		"the first lost":     {func(s *sample) { s.remove(0, 0) }, Verdict{Landed: 10, Lost: 1}, "(cell 0 of writer 0)"},
		"the last lost":      {func(s *sample) { s.remove(1, 29) }, Verdict{Landed: 10, Lost: 1}, "(cell 29 of writer 1)"},
		"all lost":           {func(s *sample) { s.entries = nil }, Verdict{Lost: 40}, "40 lost"},
		"doubled":            {func(s *sample) { add(s, s.layout, 1, 25) }, Verdict{Landed: 10, Doubled: 1}, "(cell 25 of writer 1)"},
		"doubled in doubt":   {func(s *sample) { add(s, s.layout, 0, 11) }, Verdict{Landed: 10, Doubled: 1}, "(cell 11 of writer 0)"},
		"lost and doubled":   {func(s *sample) { s.remove(0, 21); add(s, s.layout, 0, 22) }, Verdict{Landed: 10, Lost: 1, Doubled: 1}, "1 lost, 1 doubled"},
		"a corrupt value":    {func(s *sample) { s.entries[s.index(0, 21)].Value[3] ^= 1 }, Verdict{Landed: 10, Corrupt: 1, Lost: 1}, "corrupt: row"},
		"a short value":      {func(s *sample) { s.entries[s.index(0, 11)].Value = nil }, Verdict{Landed: 9, Corrupt: 1}, "corrupt: row"},
		"another family":     {func(s *sample) { s.entries[s.index(0, 11)].Key.Family = nil }, Verdict{Landed: 9, Corrupt: 1}, "corrupt: row"},
		"another's value":    {func(s *sample) { s.entries[s.index(0, 11)].Value = s.entries[0].Value }, Verdict{Landed: 9, Corrupt: 1}, "corrupt: row"},
		"never sent":         {func(s *sample) { add(s, s.layout, 0, 30) }, Verdict{Landed: 10, Invented: 1}, "invented: row"},
		"of no writer":       {func(s *sample) { add(s, s.layout, 2, 0) }, Verdict{Landed: 10, Invented: 1}, "invented: row"},
		"of another seed":    {func(s *sample) { add(s, s.layout+1, 0, 3) }, Verdict{Landed: 10, Invented: 1}, "invented: row"},
		"found, then absent": {func(s *sample) { s.verdict(t); s.remove(0, 12) }, Verdict{Landed: 9, Lost: 1}, "had 5 of its cells 10 to 19"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSample(t, "")
			c.spoil(s)
			got := s.verdict(t)
			if err := got.Err(); (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
				t.Errorf("the error is %v, and should say %q", err, c.says)
			}
			c.want.Acknowledged, c.want.InDoubt, c.want.examples = 40, 20, got.examples
			if !reflect.DeepEqual(*got, c.want) {
				t.Errorf("got %+v\nwant %+v", *got, c.want)
			}
		})
	}
}

func TestVerifierCatchesDisorder(t *testing.T) {
	s := newSample(t, "")
	s.verdict(t)
	s.entries[7], s.entries[8] = s.entries[8], s.entries[7]
	if v := s.verdictAsIs(t); v.OutOfOrder != 1 || v.Err() == nil {
		t.Errorf("got %+v", v)
	}
}

// An ingest that is killed leaves a state file with nothing acknowledged in it.
func TestLinksVouchForWhatTheStateFileCannot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	s := newSample(t, path)
	reload := func() {
		var err error
		s.Ledger, err = LoadLedger(path)
		must(t, err)
	}
	reload()
	must(t, s.verdict(t).Err())
	if cells, _, _ := s.begin(1, 10); cells.First < 30 {
		t.Errorf("cell %d would be sent again", cells.First)
	}
	s.remove(1, 4)
	reload()
	if v := s.verdict(t); v.Lost != 1 {
		t.Errorf("got %+v", v)
	}
}

func TestStateFileFormat(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	s := newSample(t, path)
	must(t, s.Save())
	got, err := os.ReadFile(path)
	must(t, err)
	golden, err := os.ReadFile("testdata/state-v1.json")
	must(t, err)
	if !bytes.Equal(got, golden) {
		t.Errorf("got %swant %s", got, golden)
	}
	if e := s.entries[20]; string(e.Key.Row) != "793475dc9066e8e8" || string(e.Value) != "\x23\xe3\x70\x50\xcc\xe2\x7c\x72\xe7\x8f\xc0\x26" {
		t.Errorf("cell 25 of writer 0 is %q, %+q", e.Key.Row, e.Value)
	}
	for text, want := range map[string]string{
		`{"format":2,"seed":[]}`: "format version 2",
		`{"table":"t"}`:          "did not write it",
		`{"format":1,"table":"t","writers":[{"sent":99999999999999}]}`:                    "too large",
		`{"format":1,"table":"t","writers":[{"sent":5,"inDoubt":[{"first":4,"end":6}]}]}`: "out of order",
	} {
		if _, err := readState(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzStateFile(f *testing.F) {
	golden, err := os.ReadFile("testdata/state-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(golden)
	f.Fuzz(func(t *testing.T, text []byte) {
		state, err := readState(bytes.NewReader(text))
		empty := &sample{Ledger: &Ledger{writers: state.Writers}}
		if acknowledged, inDoubt := empty.Counts(); err == nil && acknowledged+inDoubt < 1<<16 {
			if v := empty.verdict(t); v.Lost != acknowledged {
				t.Errorf("an empty table has lost %d of %d", v.Lost, acknowledged)
			}
		}
	})
}

func TestIngestOutlastsRefusalsAndVerifies(t *testing.T) {
	ctx := t.Context()
	s, err := server.Start(ctx, server.Options{DataDir: "/data", FS: faultfs.NewMem(), SharedSecret: "secret", Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer func() { must(t, s.Shutdown(ctx)) }()
	clients := make([]*thrift.Client, 3)
	for i := range clients {
		clients[i], err = thrift.Dial(ctx, s.Address(), thrift.Options{SharedSecret: "secret"})
		must(t, err)
		defer func() { _ = clients[i].Close() }()
	}
	c, l := clients[0], NewLedger("t", 7, "")
	must(t, l.CreateTable(ctx, c))
	must(t, c.Admin.Unload(ctx, c.Credential, "t", &admin.TabletOptions{}))

	stopped, stop := context.WithCancel(ctx)
	defer stop()
	o := IngestOptions{Cells: 2550, BatchCells: 100, Patience: time.Minute, Failed: func(error) { stop() }}
	if err := Ingest(stopped, l, clients[:1], o); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "unloaded") {
		t.Fatalf("an ingest that was stopped gave %v", err)
	}
	var failures atomic.Int32
	o.Failed = func(error) {
		failures.Add(1)
		if err := c.Admin.Load(ctx, c.Credential, "t", &admin.TabletOptions{}); err != nil {
			t.Error(err)
		}
	}
	must(t, Ingest(ctx, l, clients, o))
	v, err := Verify(ctx, l, c)
	must(t, err)
	if must(t, v.Err()); v.Acknowledged != 2550 || v.InDoubt != 100*uint64(1+failures.Load()) || v.Landed != 0 {
		t.Errorf("after %d failures: %+v", failures.Load(), v)
	}

	// The table must keep a repeat with the same timestamp, as a replay would make, in memory and in files.
	repeated := newBatch(1).fill(l.layout, 0, span{0, 1}, span{})
	repeated[0].Updates[0].HasTimestamp = true
	must(t, c.Write(ctx, "t", repeated))
	must(t, c.Write(ctx, "t", repeated))
	for range 2 {
		if v, err = Verify(ctx, l, c); err != nil || v.Doubled != 1 {
			t.Errorf("got %+v, %v", v, err)
		}
		must(t, c.Admin.Flush(ctx, c.Credential, "t", &admin.TabletOptions{}))
	}
}
