//go:build cluster

package itest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/etcd"
)

const manyTablets = 10_000

// etcdFault is what becomes of one commit.
type etcdFault string

const (
	commitRefused etcdFault = "is refused"
	requestLost   etcdFault = "is lost on its way"
	replyLost     etcdFault = "lands unanswered"
	writerDies    etcdFault = "finds its lease ended"
)

// faultyEtcd spoils the commit that takes countdown to 0.
type faultyEtcd struct {
	catalog.Shared
	fault              etcdFault
	countdown, commits atomic.Int64
}

func (s *faultyEtcd) Commit(ctx context.Context, txn catalog.Txn) (_ catalog.Version, err error) {
	var version catalog.Version
	if s.commits.Add(1); s.countdown.Add(-1) != 0 {
		return s.Shared.Commit(ctx, txn)
	}
	switch s.fault {
	case commitRefused:
		return 0, errors.New("refused")
	case writerDies:
		if err := s.Leave(ctx); err != nil {
			return 0, err
		}
		return s.Shared.Commit(ctx, txn)
	case replyLost:
		if version, err = s.Shared.Commit(ctx, txn); err != nil {
			return 0, err
		}
	}
	return 0, &catalog.UnknownOutcome{Err: errors.New("lost"), Settle: func(context.Context) (catalog.Version, error) { return version, nil }}
}

// member is a server's catalog, without the server.
type member struct {
	*catalog.Catalog
	store *faultyEtcd
}

func (c *testCluster) joinCatalog() member {
	store := result(etcd.Open(c.t.Context(), etcd.Options{Endpoints: []string{c.etcd}, Instance: c.instance, Lease: patience, Logger: slog.New(slog.DiscardHandler)})).of(c.t)
	c.t.Cleanup(func() { _ = store.Close() })
	if err := catalog.Initialize(c.t.Context(), store, func(*catalog.Meta) error { return nil }); !errors.Is(err, catalog.ErrConflict) {
		must(c.t, err)
	}
	m := member{store: &faultyEtcd{Shared: store}}
	m.Catalog = result(catalog.Open(c.t.Context(), m.store)).of(c.t)
	c.t.Cleanup(m.Close)
	result(m.Join(c.t.Context(), catalog.Member{}, catalog.Run{})).of(c.t)
	return m
}

// add makes a table with the tablets of another, or with new ones.
func (m member) add(ctx context.Context, name, cloneOf string) error {
	var sources []catalog.TabletID
	if source := m.Meta().TableNamed(cloneOf); source != nil {
		for _, t := range m.Tablets(source.ID, cell.Extent{}) {
			sources = append(sources, t.ID)
		}
	}
	return m.Commit(ctx, catalog.Change{Meta: true, Tablets: sources, Build: func(e *catalog.Edit) error {
		id := e.Meta.NewTableID()
		e.Meta.Tables[id] = &catalog.Table{ID: id, Namespace: catalog.DefaultNamespace, Name: name}
		tablets := make([]*catalog.Tablet, manyTablets)
		for i := range tablets {
			tablets[i] = &catalog.Tablet{Table: id, Files: []catalog.Ref{{File: catalog.File{Volume: "v", Name: name}}}}
			if sources != nil {
				tablets[i].Files = e.Tablets[i].Files
			}
			if i > 0 {
				tablets[i].Rows.PrevEndRow, tablets[i-1].Rows.EndRow = []byte(rowName(i)), []byte(rowName(i))
			}
		}
		e.Replace(nil, tablets)
		return nil
	}})
}

func (m member) drop(ctx context.Context, name string) error {
	return m.Update(ctx, func(meta *catalog.Meta) error {
		delete(meta.Tables, meta.TableNamed(name).ID)
		return nil
	})
}

// meddle keeps changing a tablet and the metadata, as another server would, and
// looks at each state that it is shown.
func (m member) meddle(ctx context.Context, t *testing.T, source catalog.TableID) {
	var meddling sync.WaitGroup
	defer meddling.Wait()
	keep := func(change catalog.Change) {
		meddling.Go(func() {
			for ctx.Err() == nil {
				if err := m.Commit(ctx, change); err != nil && ctx.Err() == nil {
					t.Errorf("another server's change failed: %v", err)
					return
				}
				for range 5 { // leaves etcd time for the others
					select {
					case <-m.Changed():
					case <-ctx.Done():
					}
				}
			}
		})
	}
	keep(catalog.Change{Tablets: []catalog.TabletID{m.Locate(source, nil).ID}, Build: func(e *catalog.Edit) error {
		e.Update(e.Tablets[0]).FlushID++
		return nil
	}})
	keep(catalog.Change{Meta: true, Build: func(e *catalog.Edit) error {
		e.Meta.EditTable(source).FlushID++
		return nil
	}})
	for ctx.Err() == nil {
		changed := m.MetaChanged()
		if s := m.Snapshot(func() {}); len(s.Tablets) != len(s.Meta.Tables)*manyTablets {
			t.Errorf("another server saw %d tablets in %d tables", len(s.Tablets), len(s.Meta.Tables))
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func TestClusterCreatesClonesAndDeletesTenThousandTabletsAtomically(t *testing.T) {
	t.Parallel()
	rng, c := seeded(t), startCluster(t, 0, onPrivateDisks)
	other, writer := c.joinCatalog(), c.joinCatalog()
	before := writer.store.commits.Load()
	must(t, writer.add(t.Context(), "source", ""))
	steps := writer.store.commits.Load() - before
	must(t, other.Refresh(t.Context()))
	ctx, stop := context.WithCancel(t.Context())
	var meddler sync.WaitGroup
	meddler.Go(func() { other.meddle(ctx, t, other.Meta().TableNamed("source").ID) })
	defer meddler.Wait()
	defer stop()

	// try spoils one commit of an operation, and reports whether the table then exists.
	try := func(what string, fault etcdFault, step int64, do func() error) (exists bool, err error) {
		t.Logf("commit %d of the %s %s", step, what, fault)
		writer.store.fault = fault
		writer.store.countdown.Store(step)
		if err = do(); writer.store.countdown.Swap(0) > 0 {
			t.Fatalf("it ended before the fault, with %v", err)
		}
		if fault == writerDies {
			writer.Close()
			writer = c.joinCatalog()
		}
		must(t, other.Refresh(ctx))
		return other.Meta().TableNamed("new") != nil, err
	}
	// Only a lost reply lets the operation go on. The last commit is the one that publishes.
	for i, fault := range []etcdFault{commitRefused, requestLost, writerDies, replyLost, replyLost} {
		source, step := []string{"", "source"}[i%2], oneOf(rng, steps, 3+rng.Int64N(steps-2))
		if fault == replyLost {
			step = steps
		}
		exists, err := try(fmt.Sprintf("copy of %q", source), fault, step, func() error { return writer.add(ctx, "new", source) })
		if exists != (fault == replyLost) || exists != (err == nil) {
			t.Fatalf("the table exists: %v, after %v", exists, err)
		}
		for _, fault := range []etcdFault{commitRefused, requestLost, replyLost} {
			if !exists {
				break
			}
			if exists, err = try("delete", fault, 1, func() error { return writer.drop(ctx, "new") }); exists == (err == nil) {
				t.Fatalf("the table exists: %v, after %v", exists, err)
			}
		}
		// A sweep that is cut short leaves the rest to the next.
		_, _ = try("sweep", requestLost, 1, func() error { return errorOf(writer.Sweep(ctx)) })
		usage := result(writer.Sweep(ctx)).of(t)
		wantPrinted(t, usage.Files, "map[{v source}:true]")
		if records, _, err := writer.store.Read(ctx, "tablet/"); err != nil || len(records) != manyTablets {
			t.Fatalf("etcd has %d tablet records: %v", len(records), err)
		}
	}
}
