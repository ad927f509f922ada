//go:build cluster

package itest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
)

// copyRig is a cluster on private disks. It keeps no pieces unless its site properties say so.
type copyRig struct {
	*testCluster
	view *catalog.Catalog
}

func startCopyRig(t *testing.T, servers int, site ...string) *copyRig {
	t.Helper()
	c := startCluster(t, servers, onPrivateDisks, slices.Concat([]string{"tserver.copy.keep.time=0"}, site)...)
	return &copyRig{c, c.catalog()}
}

// createOn makes a table of one tablet on a server.
func (r *copyRig) createOn(n *node, table string, properties ...string) {
	r.t.Helper()
	n.create(table, properties...)
	n.move(table, "", n)
}

func (r *copyRig) records(table string) []*catalog.Tablet {
	r.t.Helper()
	must(r.t, r.view.Refresh(r.t.Context()))
	return r.view.Tablets(r.view.Meta().TableNamed(table).ID, cell.Extent{})
}

func (r *copyRig) wantOwners(table string, want ...*node) {
	r.t.Helper()
	if got := r.owners(r.view, table); !slices.Equal(got, want) {
		r.t.Fatalf("the tablets of %s are on the servers %v, want %v", table, r.indexes(got), r.indexes(want))
	}
}

func (r *copyRig) indexes(nodes []*node) (indexes []int) {
	for _, n := range nodes {
		indexes = append(indexes, slices.Index(r.nodes, n))
	}
	return indexes
}

// awaitStandbys waits until each tablet has exactly count, and they are ready.
func (r *copyRig) awaitStandbys(table string, count int) {
	r.t.Helper()
	eventually(r.t, "the standbys are ready", func() bool {
		return !slices.ContainsFunc(r.records(table), func(t *catalog.Tablet) bool {
			return len(t.Standbys) != count || slices.ContainsFunc(t.Standbys, func(s catalog.Standby) bool { return !s.Ready })
		})
	})
}

// standbyOf returns the server of a tablet's first standby.
func (r *copyRig) standbyOf(record *catalog.Tablet) *node {
	address := r.view.Meta().Volumes[record.Standbys[0].Volume].Server
	return r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n.address == address })]
}

func (n *node) disk() *faultfs.FS { return n.options.FS.(*faultfs.FS) }

// onDisk lists a directory of the data directory.
func (n *node) onDisk(dir string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(n.options.DataDir, dir)) // it may never have been made
	for _, e := range entries {
		names = append(names, dir+"/"+e.Name())
	}
	return names
}

// ofCopies reports whether a path is one that only copies and the tablets that came by them use.
func ofCopies(path string) bool {
	return strings.Contains(path, "/replicas") || strings.Contains(path, "/"+catalog.CopiesDir)
}

// awaitNoLeaks waits until these servers have just the files, replicas and anchors that
// the catalog calls for.
func (r *copyRig) awaitNoLeaks(nodes ...*node) {
	r.t.Helper()
	for _, n := range nodes {
		var got, want []string
		var anchors, wantAnchors float64
		defer func() {
			if r.t.Failed() {
				r.t.Logf("server %v has %q and %v anchors, want %q and %v", r.indexes([]*node{n}), got, anchors, want, wantAnchors)
			}
		}()
		eventually(r.t, "nothing is leaked", func() bool {
			want, wantAnchors = r.due(n)
			got = slices.Concat(n.onDisk(catalog.CopiesDir), n.onDisk("files"), n.onDisk("replicas"), n.onDisk("spills"))
			anchors = n.metric("tabletd_wal_anchors")
			return slices.Equal(got, want) && anchors == wantAnchors
		})
	}
}

func (r *copyRig) due(n *node) (names []string, anchors float64) {
	must(r.t, r.view.Refresh(r.t.Context()))
	members := r.view.Members()
	self := members[slices.IndexFunc(members, func(m *catalog.Member) bool { return m.Address == n.address })]
	for _, record := range r.view.Snapshot(func() {}).Tablets {
		if record.MovingTo != "" || len(record.Former) > 0 {
			names = append(names, "the end of a move")
		}
		if record.Owner == self.Run {
			anchors += float64(len(record.Standbys))
		}
		files := record.Files
		if record.Standby(self.Home()) != nil {
			files, names = r.view.Meta().CopiedTo(self.Home(), files), append(names, "replicas/"+record.ID.String())
		}
		for _, ref := range files {
			if ref.Volume == self.Home() {
				names = append(names, ref.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), anchors
}
