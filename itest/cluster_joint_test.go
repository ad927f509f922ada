//go:build cluster

package itest

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/catalog/etcd"
)

var jointFile = catalog.File{Volume: "v", Name: "added"}

// newTablets makes a table, and returns its tablets once each of the others sees them.
func newTablets(t *testing.T, count int, maker member, others ...*catalog.Catalog) (ids []catalog.TabletID) {
	t.Helper()
	must(t, maker.Commit(t.Context(), catalog.Change{Meta: true, Build: func(e *catalog.Edit) error {
		e.Meta.Tables["1"] = &catalog.Table{ID: "1", Namespace: catalog.DefaultNamespace, Name: "t"}
		created := []*catalog.Tablet{{Table: "1"}}
		for i := 1; i < count; i++ {
			created[i-1].Rows.EndRow = []byte(rowName(i))
			created = append(created, &catalog.Tablet{Table: "1", Rows: catalog.Rows{PrevEndRow: []byte(rowName(i))}})
		}
		e.Replace(nil, created)
		return nil
	}}))
	for _, other := range others {
		must(t, other.Refresh(t.Context()))
	}
	for _, tablet := range maker.Tablets("1", cell.Extent{}) {
		ids = append(ids, tablet.ID)
	}
	return ids
}

func shareOf(joint catalog.JointID, settled func(bool), ids ...catalog.TabletID) catalog.Change {
	return catalog.Change{Joint: joint, Tablets: ids, Settled: settled, Build: func(e *catalog.Edit) error {
		for _, current := range e.Tablets {
			e.Update(current).Files = []catalog.Ref{{File: jointFile}}
		}
		return nil
	}}
}

// As a clone does, or the manager, on a server that has yet to stage its share.
func TestClusterChangeThatAwaitsAJointOperationDoesNotBlockIt(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t, 0, onPrivateDisks), t.Context()
	first, second := c.joinCatalog(), c.joinCatalog()
	ids := newTablets(t, 2, first, second.Catalog)
	cloned, files := make(chan error, 1), 0
	must(t, first.Jointly(ctx, func(joint catalog.JointID) error {
		must(t, first.Commit(ctx, shareOf(joint, nil, ids[0])))
		must(t, second.Refresh(ctx))
		go func() {
			cloned <- second.Commit(ctx, catalog.Change{Meta: true, Tablets: ids, Build: func(e *catalog.Edit) error {
				files = len(e.Tablets[0].Files) + len(e.Tablets[1].Files)
				return nil
			}})
		}()
		eventually(t, "the clone has begun", second.CopyingFiles)
		soon, cancel := context.WithTimeout(ctx, 20*time.Second) // before the first share is withdrawn
		defer cancel()
		must(t, second.Update(soon, func(*catalog.Meta) error { return nil }))
		return second.Commit(soon, shareOf(joint, nil, ids[1]))
	}, func(bool) {}))
	must(t, <-cloned)
	wantPrinted(t, files, "2")
}

// deafEtcd drops events while deaf, and then breaks its watch.
type deafEtcd struct {
	catalog.Shared
	deaf atomic.Bool
}

func (s *deafEtcd) Watch(ctx context.Context, prefix string, after catalog.Version) <-chan catalog.Event {
	heard := make(chan catalog.Event)
	go func() {
		defer close(heard)
		missed := false
		for event := range s.Shared.Watch(ctx, prefix, after) {
			if s.deaf.Load() {
				missed = true
				continue
			} else if missed {
				return
			}
			select {
			case heard <- event:
			case <-ctx.Done():
			}
		}
	}()
	return heard
}

func TestClusterOwnerThatMissesTheDecisionStillLearnsIt(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t, 0, onPrivateDisks), t.Context()
	decider := c.joinCatalog()
	opened := result(etcd.Open(ctx, etcd.Options{Endpoints: []string{c.etcd}, Instance: c.instance, Lease: patience, Logger: slog.New(slog.DiscardHandler)})).of(t)
	t.Cleanup(func() { _ = opened.Close() })
	store := &deafEtcd{Shared: opened}
	owner := result(catalog.Open(ctx, store)).of(t)
	t.Cleanup(owner.Close)
	result(owner.Join(ctx, catalog.Member{}, catalog.Run{})).of(t)
	ids, settled := newTablets(t, 2, decider, owner), make(chan bool, 1)
	must(t, decider.Jointly(ctx, func(joint catalog.JointID) error {
		defer store.deaf.Store(true)
		must(t, owner.Refresh(ctx))
		return owner.Commit(ctx, shareOf(joint, func(applied bool) { settled <- applied }, ids[0]))
	}, func(bool) {}))

	// The manager edits the record, which takes its mark off, and sweeps the key away.
	touch := catalog.Change{Tablets: ids[:1], Build: func(e *catalog.Edit) error {
		e.Update(e.Tablets[0]).FlushID++
		return nil
	}}
	must(t, decider.Commit(ctx, touch))
	result(decider.Sweep(ctx)).of(t)
	store.deaf.Store(false)
	must(t, decider.Commit(ctx, touch))
	wantPrinted(t, <-settled, "true")
}

// The marks of an import are taken off in the background, which a shutdown waits for.
func TestClusterClosedCatalogDoesNotWaitForItsMirror(t *testing.T) {
	t.Parallel()
	m := startCluster(t, 0, onPrivateDisks).joinCatalog()
	m.Close()
	wantError(t, m.Reach(t.Context(), math.MaxInt64), "the catalog is closed")
}

// A cleaner forgets a candidate that a mark still refers to.
func TestClusterFailedJointOperationGivesUpItsFilesOnceWithdrawn(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t, 0, onPrivateDisks), t.Context()
	decider, view := c.joinCatalog(), c.joinCatalog()
	ids, used := newTablets(t, 2, decider), make(chan bool, 1)
	wantError(t, decider.Jointly(ctx, func(joint catalog.JointID) error {
		must(t, decider.Commit(ctx, shareOf(joint, nil, ids[0])))
		return errors.New("no longer allowed")
	}, func(bool) {
		usage, err := view.Usage(ctx)
		used <- err != nil || usage.Files[jointFile]
	}), "no longer allowed")
	wantPrinted(t, <-used, "false")
}

func TestClusterRecalledRunKeepsTheVolumesOfItsImports(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t, 0, onPrivateDisks), t.Context()
	evicted, next := c.joinCatalog(), c.joinCatalog()
	must(t, next.Update(ctx, func(meta *catalog.Meta) error {
		meta.EditRun(evicted.Run()).Volumes = []catalog.VolumeID{"own", "theirs"}
		meta.EditRun(next.Run()).Volumes = []catalog.VolumeID{"own", "shared"}
		return nil
	}))
	must(t, next.Recall(ctx, evicted.Run()))
	wantPrinted(t, next.Meta().Runs[evicted.Run()].Volumes, "[own shared theirs]")
}
