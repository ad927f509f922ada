//go:build cluster

package itest

import (
	"encoding/base64"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/thrift"
	"tabletd/thrift/admin"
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

// memberOf refreshes the view, and returns a live server's entry in it.
func (r *copyRig) memberOf(n *node) *catalog.Member {
	r.t.Helper()
	must(r.t, r.view.Refresh(r.t.Context()))
	members := r.view.Members()
	return members[slices.IndexFunc(members, func(m *catalog.Member) bool { return m.Address == n.address })]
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

// fillBulky writes rows whose values do not compress, a KiB each.
func (n *node) fillBulky(table string, first, end int) (want []string) {
	n.t.Helper()
	var mutations []cell.Mutation
	for i := first; i < end; i++ {
		noise := make([]byte, 768)
		_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(noise)
		value := base64.StdEncoding.EncodeToString(noise)
		mutations, want = append(mutations, put(rowName(i), value)), append(want, rowName(i)+" f:q "+value)
	}
	for batch := range slices.Chunk(mutations, 20) {
		n.write(table, batch...)
	}
	return want
}

// stall holds the operations that match, from the nth on, until it is lifted or the test ends.
func (n *node) stall(nth int64, match func(faultfs.Op) bool) (reached func(), lift func()) {
	gate := make(chan struct{})
	var seen atomic.Int64
	n.disk().Inject(func(op faultfs.Op) faultfs.Fault {
		if match(op) && seen.Add(1) >= nth {
			return faultfs.Fault{Stall: gate}
		}
		return faultfs.Fault{}
	})
	lift = sync.OnceFunc(func() { close(gate) })
	n.t.Cleanup(lift)
	return func() { eventually(n.t, "the stall is reached", func() bool { return seen.Load() >= nth }) }, lift
}

// slow makes the operations that match take longer, as on a busy disk.
func (n *node) slow(by time.Duration, match func(faultfs.Op) bool) {
	n.disk().Inject(func(op faultfs.Op) faultfs.Fault {
		if !match(op) {
			return faultfs.Fault{}
		}
		done := make(chan struct{})
		time.AfterFunc(by, func() { close(done) })
		return faultfs.Fault{Stall: done}
	})
}

// refuse fails the operations that match.
func (n *node) refuse(match func(faultfs.Op) bool) {
	n.disk().Inject(func(op faultfs.Op) faultfs.Fault {
		if match(op) {
			return faultfs.Fault{Err: syscall.ENOSPC}
		}
		return faultfs.Fault{}
	})
}

func writesPiece(op faultfs.Op) bool {
	return op.Kind == faultfs.Write && strings.HasSuffix(op.Path, ".part")
}

func (n *node) moveAside(table string, to *node) asideCall {
	return n.aside(func(c *thrift.Client) error { return c.Admin.Move(n.ctx, c.Credential, table, []byte{}, to.address, 0) })
}

// awaitCurrent waits until a table's standbys have all the writes of this server's tablets.
func (n *node) awaitCurrent(table string) {
	n.t.Helper()
	n.awaitMetric(0, "tabletd_standbys_missing", "table="+table)
	n.awaitMetric(0, "tabletd_standby_lag_seconds", "table="+table)
}

// kill ends a server as a crash would: it stores nothing more, and no standby hears of it again.
func (r *copyRig) kill(n *node, stalls ...func()) {
	r.t.Helper()
	n.refuse(func(op faultfs.Op) bool { return op.Kind.Mutates() || op.Kind == faultfs.Open })
	must(r.t, r.view.Evict(n.ctx, r.memberOf(n).Run))
	for _, lift := range stalls {
		lift()
	}
	_ = n.stop()
	n.disk().Inject(nil)
}

func (r *copyRig) revive(n *node) *node {
	r.t.Helper()
	n.options.Listen = n.address
	i := slices.Index(r.nodes, n)
	r.nodes[i] = start(r.t, n.options)
	return r.nodes[i]
}

func (n *node) askPromote(table string, options admin.PromoteOptions) ([]*admin.Promotion, error) {
	return n.Admin.Promote(n.ctx, n.Credential, table, &options)
}

func (n *node) promote(table string) []*admin.Promotion {
	n.t.Helper()
	promotions := result(n.askPromote(table, admin.PromoteOptions{AcceptLoss: true})).of(n.t)
	for _, p := range promotions {
		if !p.Promoted || p.Error != nil {
			n.t.Fatalf("tablet %x was not promoted: %s", p.TabletId, p.GetError())
		}
	}
	return promotions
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
	self := r.memberOf(n)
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
