package catalog_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	. "tabletd/internal/catalog" // an external test only because the embedded store imports the package
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/faultfs"
)

var errDown = errors.New("the store is down")

// flakyStore fails its nth commit, before or after applying it, and cannot say
// which until it is repaired.
type flakyStore struct {
	Store
	mu          sync.Mutex
	countdown   int
	lands, down bool
}

func (s *flakyStore) Commit(ctx context.Context, txn Txn) (Version, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.countdown--; s.countdown != 0 {
		return s.Store.Commit(ctx, txn)
	}
	var version Version
	if s.down = true; s.lands {
		var err error
		if version, err = s.Store.Commit(ctx, txn); err != nil {
			return 0, err
		}
	}
	return 0, &UnknownOutcome{Err: errDown, Settle: func(context.Context) (Version, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.down {
			return 0, errDown
		}
		return version, nil
	}}
}

func (s *flakyStore) repair() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = false
}

type fixture struct {
	*Catalog
	t     *testing.T
	store *flakyStore
}

var shared = File{Volume: "v", Name: "shared"}

// run gives a test table 1, whose one tablet refers to the file shared.
func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := embedded.Create(faultfs.NewMem(), "/catalog")
		f := &fixture{t: t, store: &flakyStore{Store: store}}
		f.must(err)
		defer time.Sleep(2 * time.Second) // goleveldb's last goroutine
		defer func() { f.must(store.Close()) }()
		f.must(Initialize(t.Context(), store, func(*Meta) error { return nil }))
		f.Catalog = f.open()
		defer f.Close()
		_, err = f.BeginRun(t.Context(), "v")
		f.must(err)
		f.must(f.Commit(t.Context(), Change{Meta: true, Build: func(e *Edit) error {
			id := e.Meta.NewTableID()
			e.Meta.Tables[id] = &Table{ID: id, Namespace: DefaultNamespace, Name: "t"}
			e.Replace(nil, []*Tablet{{Table: id, Files: []Ref{{File: shared}}}})
			return nil
		}}))
		test(f)
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) open() *Catalog {
	f.t.Helper()
	c, err := Open(f.t.Context(), f.store)
	f.must(err)
	return c
}

func (f *fixture) tablets() []*Tablet { return f.Tablets("1", cell.Extent{}) }

// reshape replaces all the table's tablets by n that share their first one's files.
func (f *fixture) reshape(n int, settled func(bool)) error {
	change := Change{Settled: settled, Build: func(e *Edit) error {
		created := make([]*Tablet, n)
		var prev []byte
		for i := range created {
			end := fmt.Appendf(nil, "%05d", i)
			if i == n-1 {
				end = nil
			}
			created[i], prev = &Tablet{Table: "1", Rows: Rows{PrevEndRow: prev, EndRow: end}, Files: e.Tablets[0].Files}, end
		}
		e.Replace(e.Tablets, created)
		return nil
	}}
	for _, t := range f.tablets() {
		change.Tablets = append(change.Tablets, t.ID)
	}
	return f.Commit(f.t.Context(), change)
}

// wantTablets checks the mirror, and what a restart would find.
func (f *fixture) wantTablets(n int) {
	f.t.Helper()
	restarted := f.open()
	defer restarted.Close()
	stored := restarted.Tablets("1", cell.Extent{})
	if len(stored) != n || !slices.EqualFunc(stored, f.tablets(), func(a, b *Tablet) bool { return a.ID == b.ID }) {
		f.t.Fatalf("the store has %d tablets and the mirror %d, want %d", len(stored), len(f.tablets()), n)
	}
}

func (f *fixture) wantSwept(tablets int) *Usage {
	f.t.Helper()
	usage, err := f.Sweep(f.t.Context())
	f.must(err)
	items, _, err := f.store.Read(f.t.Context(), "tablet/")
	if f.must(err); len(items) != tablets {
		f.t.Fatalf("%d tablet records after a sweep, want %d", len(items), tablets)
	}
	return usage
}

func TestAChangeIsAtomicWhicheverWriteFails(t *testing.T) {
	for _, sizes := range [][2]int{{1, 2}, {1, 300}, {300, 1}, {200, 150}} {
		for _, lands := range []bool{false, true} {
			for step, done := 1, false; !done; step++ {
				run(t, func(f *fixture) {
					before, after := sizes[0], sizes[1]
					f.must(f.reshape(before, nil))
					f.store.countdown, f.store.lands = step, lands
					outcome := make(chan bool, 2)
					err := f.reshape(after, func(applied bool) { outcome <- applied })
					if done = err == nil; !done {
						f.wantUnsettled(err, before)
						f.store.repair()
					}
					f.store.countdown = 0
					want := before
					if <-outcome {
						want = after
					}
					if synctest.Wait(); len(outcome) > 0 || done && want != after || !done && !lands && want != before {
						f.t.Fatalf("%v at step %d: the outcome is wrong, or came twice", sizes, step)
					}
					f.wantTablets(want)
					if !f.wantSwept(want).Files[shared] {
						f.t.Fatal("the shared file is not in use")
					}
					f.must(f.reshape(3, nil)) // the mirror's versions are still right
					f.wantTablets(3)
				})
			}
		}
	}
}

func (f *fixture) wantUnsettled(err error, tablets int) {
	f.t.Helper()
	time.Sleep(time.Minute)
	if !errors.Is(err, ErrUnsettled) || len(f.tablets()) != tablets {
		f.t.Fatalf("%v, with %d tablets in the mirror", err, len(f.tablets()))
	}
	if err := f.reshape(5, nil); !errors.Is(err, errDown) {
		f.t.Fatalf("a change of unsettled records: %v", err)
	}
	// A sweep must not take staged records that may yet prove published.
	_, err = f.Sweep(f.t.Context())
	f.must(err)
}

func TestAFileIsUnusedOnlyWithoutItsLastReference(t *testing.T) {
	run(t, func(f *fixture) {
		f.must(f.reshape(2, nil))
		isCandidate := func(u *Usage) bool {
			for _, files := range u.Candidates {
				return slices.Contains(files, shared)
			}
			return false
		}
		f.must(f.Commit(f.t.Context(), Change{Tablets: []TabletID{f.tablets()[0].ID}, Build: func(e *Edit) error {
			e.Update(e.Tablets[0]).Files = nil
			return nil
		}}))
		usage := f.wantSwept(2)
		if !isCandidate(usage) || !usage.Files[shared] {
			f.t.Fatalf("with one reference left: %+v", usage)
		}
		f.must(f.DropCandidates(f.t.Context(), usage, slices.Collect(maps.Keys(usage.Candidates))))

		last := f.tablets()[1].ID
		f.must(f.Update(f.t.Context(), func(m *Meta) error { delete(m.Tables, "1"); return nil }))
		if err := f.Commit(f.t.Context(), Change{Tablets: []TabletID{last}}); !errors.Is(err, ErrGone) {
			f.t.Fatal(err)
		}
		if usage = f.wantSwept(0); !isCandidate(usage) || usage.Files[shared] {
			f.t.Fatalf("with the table deleted: %+v", usage)
		}
	})
}

func TestBadChangesAreRefusedWhole(t *testing.T) {
	for want, build := range map[string]func(*Edit){
		"do not cover": func(e *Edit) {
			e.Replace(e.Tablets, []*Tablet{{Table: "1", Rows: Rows{EndRow: []byte("a")}}, {Table: "1", Rows: Rows{PrevEndRow: []byte("b")}}})
		},
		"has no tablets":          func(e *Edit) { e.Meta.Tables["2"] = &Table{ID: "2", Namespace: DefaultNamespace} },
		"which the catalog lacks": func(e *Edit) { e.Meta.EditTable("1").Namespace = "none" },
		"too large":               func(e *Edit) { e.Meta.EditTable("1").Properties["k"] = strings.Repeat("v", MaxTxnBytes) },
	} {
		run(t, func(f *fixture) {
			before := f.Meta()
			err := f.Commit(f.t.Context(), Change{Meta: true, Tablets: []TabletID{f.tablets()[0].ID}, Build: func(e *Edit) error { build(e); return nil }})
			if err == nil || !strings.Contains(err.Error(), want) || f.Meta() != before || len(before.Tables["1"].Properties) > 0 {
				f.t.Errorf("got %v, want %q and no change", err, want)
			}
			f.wantTablets(1)
		})
	}
}

// listStore is a store that can only be read.
type listStore struct {
	Store
	items []Item
}

func (s listStore) Read(context.Context, string) ([]Item, Version, error) { return s.items, 1, nil }

func FuzzOpen(f *testing.F) {
	f.Add(`{"format":1}`, `{"id":"1","namespace":"+default"}`, `{"id":1,"table":"1","rows":{"prev":null,"end":null}}`)
	f.Add(`{"format":2}`, `null`, `{"createdBy":"x"}`)
	f.Fuzz(func(t *testing.T, instance, table, tablet string) {
		var store listStore
		for key, value := range map[string]string{"instance": instance, "system": "{}", "namespace/+default": "{}", "table/1": table, "tablet/1/1": tablet} {
			store.items = append(store.items, Item{Key: key, Value: []byte(value), Version: 1})
		}
		c, err := Open(t.Context(), store)
		if err != nil {
			return
		}
		defer c.Close()
		if found := c.Locate("1", []byte("row")); found == nil || !found.Rows.Extent().Contains([]byte("row")) {
			t.Fatalf("opened a catalog in which %+v holds the row", found)
		}
	})
}

func TestLogsComeInEachTabletsOwnOrder(t *testing.T) {
	tablets := []*Tablet{{Logs: []RunID{"3", "1"}}, {Logs: []RunID{"2"}}, {Logs: []RunID{"5", "3", "4"}}, {Logs: []RunID{"4", "1"}}, {}}
	if got := LogsOf(tablets); !slices.Equal(got, []RunID{"5", "3", "4", "1", "2"}) {
		t.Fatalf("got %q", got)
	}
}
