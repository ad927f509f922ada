package cluster

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/internal/replica"
	"tabletd/internal/tserver"
	"tabletd/iterator"
)

var errLost = errors.New("the reply was lost")

// sharedStore is one server's way to a store in memory. No lease of it ends.
type sharedStore struct {
	catalog.Store
	// While doubting is set, commits land and cannot be settled.
	doubting atomic.Bool
	// afterCommit, if set, is called after each commit.
	afterCommit atomic.Pointer[func()]
}

func (s *sharedStore) Commit(ctx context.Context, txn catalog.Txn) (catalog.Version, error) {
	version, err := s.Store.Commit(ctx, txn)
	if after := s.afterCommit.Load(); after != nil {
		(*after)()
	}
	if err != nil || !s.doubting.Load() {
		return version, err
	}
	return 0, &catalog.UnknownOutcome{Err: errLost, Settle: func(context.Context) (catalog.Version, error) {
		if s.doubting.Load() {
			return 0, errLost
		}
		return version, nil
	}}
}

func (s *sharedStore) Join(ctx context.Context, key string, value []byte) (catalog.Version, error) {
	return s.Store.Commit(ctx, catalog.Txn{Then: []catalog.Write{{Key: key, Value: value}}})
}

func (s *sharedStore) Latest(ctx context.Context) (catalog.Version, error) {
	_, version, err := s.Read(ctx, "instance")
	return version, err
}

func (*sharedStore) Leave(context.Context) error { return nil }
func (*sharedStore) Close() error                { return nil }

// testHost is a member that reaches no other: a test calls each by itself.
type testHost struct {
	*Host
	store *sharedStore
}

// testTable is the first table's id.
const testTable catalog.TableID = "1"

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withTwoHosts runs a test in virtual time. The first host has testTable's one tablet.
func withTwoHosts(t *testing.T, test func(t *testing.T, a, b testHost)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, disk := t.Context(), faultfs.NewMem()
		store, err := embedded.Create(disk, "/catalog")
		ok(t, err)
		defer time.Sleep(2 * time.Second) // goleveldb's last goroutine
		defer func() { ok(t, store.Close()) }()
		site := map[string]string{"instance.volumes": "file:///shared", "tserver.wal.volume": "file:///shared", "manager.balance.interval": "0"}
		limits, err := config.ParseServer(config.Merge(config.Defaults(), site))
		ok(t, err)
		var hosts []testHost
		for _, name := range []string{"a", "b"} {
			shared, logger := &sharedStore{Store: store}, slog.New(slog.DiscardHandler)
			dir, err := datadir.Open(ctx, datadir.Options{
				FS: disk, Path: "/" + name, SetUp: func(*catalog.Meta) error { return nil }, Limits: limits, Cluster: shared, Address: name,
			})
			ok(t, err)
			defer func() { ok(t, dir.Close()) }()
			volumes, err := dir.Mount(ctx, limits, true)
			ok(t, err)
			local, err := tserver.New(ctx, tserver.Options{
				Dir: dir, Volumes: volumes, Site: site, Registry: iterator.NewRegistry(), Logger: logger, Member: catalog.Member{Address: name},
			})
			ok(t, err)
			h := New(Options{Catalog: dir.Catalog, Local: local, Replicas: replica.NewStore(dir.FS, dir.Path, local.Home()), Logger: logger})
			h.AskMembersWith(func(_ context.Context, asked tserver.Stored) (tserver.Stored, error) { return asked, nil })
			ok(t, h.Start(ctx))
			defer func() { ok(t, h.Shutdown(ctx)) }()
			hosts = append(hosts, testHost{h, shared})
		}
		ok(t, hosts[0].createTable(ctx, "t", 1))
		ok(t, hosts[0].Sync(ctx, testTable))
		test(t, hosts[0], hosts[1])
	})
}

func (h testHost) createTable(ctx context.Context, name string, tablets int) error {
	return h.catalog.Commit(ctx, catalog.Change{Meta: true, Build: func(e *catalog.Edit) error {
		id := e.Meta.NewTableID()
		e.Meta.Tables[id] = &catalog.Table{ID: id, Namespace: catalog.DefaultNamespace, Name: name}
		created := []*catalog.Tablet{{Table: id}}
		for i := 1; i < tablets; i++ {
			created[i-1].Rows.EndRow = []byte{byte(i >> 8), byte(i)}
			created = append(created, &catalog.Tablet{Table: id, Rows: catalog.Rows{PrevEndRow: created[i-1].Rows.EndRow}})
		}
		e.Replace(nil, created)
		return nil
	}})
}

func TestATabletWhoseMoveIsUnsettledAnswersNoRead(t *testing.T) {
	withTwoHosts(t, func(t *testing.T, a, b testHost) {
		ctx, row := t.Context(), []byte("r")
		a.store.doubting.Store(true)
		defer a.store.doubting.Store(false)
		err := a.HandOver(ctx, []catalog.TabletID{a.catalog.Locate(testTable, row).ID}, &tserver.Move{To: a.catalog.Member(b.run)})
		if !errors.Is(err, catalog.ErrUnsettled) {
			t.Fatalf("the move gave %v", err)
		}
		ok(t, b.catalog.Refresh(ctx))
		ok(t, b.Write(ctx, testTable, []cell.Mutation{{Row: row, Updates: []cell.Update{{Value: []byte("new")}}}}, cell.DurabilitySync))

		// These are what a server sends whose mirror has yet to show the move.
		isNew := tserver.Conditional{Mutation: cell.Mutation{Row: row}, Conditions: []tserver.Condition{{Value: []byte("new"), HasValue: true}}}
		outcomes, err := writeIf.serve(a.Host, ctx, &writeIfRequest{Table: testTable, Mutations: []tserver.Conditional{isNew}})
		if ok(t, err); outcomes[0] != tserver.Elsewhere {
			t.Errorf("the earlier owner tested the condition, with outcome %d", outcomes[0])
		}
		reply, err := read.serve(a.Host, ctx, &readRequest{Spec: tserver.ScanSpec{Table: testTable, Ranges: []cell.Range{{}}}})
		if ok(t, err); reply.RangesLeft != 1 {
			t.Error("the earlier owner answered the scan")
		}
	})
}

func TestAVisitThatFinishesLateSucceeds(t *testing.T) {
	withTwoHosts(t, func(t *testing.T, a, _ testHost) {
		tries := 0
		pending := a.tabletsWhere(testTable, cell.Extent{}, func(*catalog.Tablet) bool { return tries < 2 })
		ok(t, a.visit(t.Context(), time.Minute, false, pending, func(*share) error {
			if tries++; tries == 1 {
				return tserver.ErrElsewhere
			}
			time.Sleep(time.Hour) // a large compaction
			return nil
		}))

		always := a.tabletsWhere(testTable, cell.Extent{}, func(*catalog.Tablet) bool { return true })
		if err := a.visit(t.Context(), time.Minute, false, always, func(*share) error { return nil }); !errors.Is(err, errGaveUp) {
			t.Fatalf("a visit that gets nowhere gave %v", err)
		}
	})
}

func TestAnAbandonedLargeTableKeepsNoOtherServerWaiting(t *testing.T) {
	withTwoHosts(t, func(t *testing.T, a, b testHost) {
		// The manager's cleaner backs off, since the members hold all that it asks about.
		ok(t, a.Write(t.Context(), testTable, []cell.Mutation{{Row: []byte("r"), Updates: []cell.Update{{}}}}, cell.DurabilitySync))
		ok(t, a.PrepareClose(t.Context(), testTable, false, 0))
		ok(t, a.DeleteRows(t.Context(), testTable, cell.Extent{}, 0))
		time.Sleep(time.Minute)

		ctx, hangUp := context.WithCancel(t.Context())
		a.store.afterCommit.Store(new(func() { hangUp() }))
		if err := a.createTable(ctx, "large", 1000); !errors.Is(err, context.Canceled) {
			t.Fatalf("the creation gave %v", err)
		}
		began := time.Now()
		ok(t, b.createTable(t.Context(), "small", 1))
		if waited := time.Since(began); waited > time.Second {
			t.Fatalf("the other server waited %v", waited)
		}
	})
}
