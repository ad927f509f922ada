//go:build cluster

package itest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
)

// spare returns a server that is none of these.
func (r *copyRig) spare(taken ...*node) *node {
	return r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return !slices.Contains(taken, n) })]
}

// wantFailingBehind checks that the second standby of t could take over, and yet does not count as ready.
func (r *copyRig) wantFailingBehind(second *node) {
	r.t.Helper()
	eventually(r.t, "it has tried twice to catch up", func() bool { return second.metric("tabletd_copies_failed_total") >= 2 })
	second.awaitMetric(1, "tabletd_replicas", "state=ready")
	if standbys := r.records("t")[0].Standbys; len(standbys) != 2 || !standbys[0].Ready || standbys[1].Ready {
		r.t.Fatalf("while the second is behind, the standbys are %v", standbys)
	}
}

func TestANewStandbyReplacesNoneUntilItHasTheLog(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 3)
	a := r.nodes[0]
	r.createOn(a, "t", "table.standby.count=1")
	want := a.fill("t", 0, 10)
	a.flush("t")
	want = append(want, a.fill("t", 10, 20)...)
	r.awaitStandbys("t", 1)
	added := r.spare(a, r.standbyOf(r.records("t")[0]))
	added.refuse(onReplicaLog)
	a.set("t", "table.standby.count=2")
	r.wantFailingBehind(added)

	a.set("t", "table.standby.count=1")
	added.disk().Inject(nil)
	r.awaitStandbys("t", 1)
	r.kill(a)
	if p := added.promote("t"); p[0].ToServer != added.address {
		t.Fatalf("the promotions are %v", p)
	}
	added.wantCells("t", want)
}

func TestANewStandbyReplacesNoneUntilItHasWhatWasFlushedDuringItsCopy(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onSharedFiles, "tserver.copy.keep.time=0")
	delete(c.site, "instance.volumes") // the log stays shared, so a standby follows only files
	a, _, _ := c.add(), c.add(), c.add()
	r := &copyRig{c, c.catalog()}
	r.createOn(a, "t", "table.standby.count=1")
	want := a.fill("t", 0, 10)
	a.flush("t")
	r.awaitStandbys("t", 1)
	record := r.records("t")[0]
	added := r.spare(a, r.standbyOf(record))
	reached, lift := added.stall(1, writesPiece)
	a.set("t", "table.standby.count=2")
	reached()
	want = append(want, a.fill("t", 10, 20)...)
	a.flush("t")
	added.refuse(func(op faultfs.Op) bool { return writesPiece(op) && !strings.Contains(op.Path, record.Files[0].Base()) })
	lift()
	r.wantFailingBehind(added)

	a.set("t", "table.standby.count=1")
	added.disk().Inject(nil)
	r.awaitStandbys("t", 1)
	r.kill(a)
	if p := added.promote("t"); p[0].ToServer != added.address || !p[0].Lossless {
		t.Fatalf("the promotions are %v", p)
	}
	added.wantCells("t", want)
}

func TestAStandbyThatHasFallenBehindReplacesNone(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 3)
	a := r.nodes[0]
	r.createOn(a, "t", "table.standby.count=2")
	r.createOn(a, "later", "table.standby.count=1")
	r.awaitStandbys("t", 2)
	r.awaitStandbys("later", 1)
	first := r.standbyOf(r.records("t")[0])
	last := r.spare(a, first)
	last.refuse(onReplicaLog)
	want := a.fill("t", 0, 10)
	eventually(t, "the first has the writes", func() bool { return first.metric("tabletd_copy_log_bytes_total") > 0 })
	eventually(t, "it is well behind", func() bool { return a.metric("tabletd_standby_lag_seconds", "table=t") > 1.5 })

	a.set("t", "table.standby.count=1")
	a.set("later", "table.standby.count=0")
	r.awaitStandbys("later", 0) // so the manager has seen both changes
	if standbys := r.records("t")[0].Standbys; len(standbys) != 2 {
		t.Fatalf("while the last is behind, the standbys are %v", standbys)
	}
	last.disk().Inject(nil)
	r.awaitStandbys("t", 1)
	r.kill(a)
	last.promote("t")
	last.wantCells("t", want)
}

func TestAStandbyThatIsLearnedAgainIsNotReadyMeanwhile(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.standby.count=1")
	want := a.fill("t", 0, 10)
	a.flush("t")
	r.awaitStandbys("t", 1)
	r.awaitFiles("t", b)
	a.awaitCurrent("t")
	must(t, b.stop())
	must(t, os.Remove(filepath.Join(b.options.DataDir, b.onDisk(catalog.CopiesDir)[0])))
	reached, lift := b.stall(1, writesPiece)
	b = r.revive(b)
	reached()
	if standbys := r.records("t")[0].Standbys; standbys[0].Ready {
		t.Errorf("the standbys are %v", standbys)
	}
	a.awaitMetric(1, "tabletd_standbys_missing", "table=t")
	lift()
	r.awaitStandbys("t", 1)
	r.kill(a)
	b.promote("t")
	b.wantCells("t", want)
}

func TestAMergeLeavesAStandbyThatCanTakeOver(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(r *copyRig, source, first *node){
		"the first is down":         func(r *copyRig, _, first *node) { r.kill(first) },
		"the first has a full disk": func(_ *copyRig, _, first *node) { first.refuse(writesPiece) },
		"the log cannot be read":    func(_ *copyRig, source, _ *node) { source.refuse(readsLog) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startCopyRig(t, 3, "tserver.copy.idle.timeout=2s")
			a := r.nodes[0]
			r.createOn(a, "t")
			a.split("t", rowName(50))
			a.set("t", "table.standby.count=1")
			want := a.fill("t", 0, 100)
			a.flush("t")
			want = append(want, a.fill("t", 100, 110)...)
			r.awaitStandbys("t", 1)
			a.awaitCurrent("t")
			records := r.records("t")
			first, second := r.standbyOf(records[0]), r.standbyOf(records[1])
			if first == second {
				t.Fatal("the standbys are not spread")
			}
			fault(r, a, first)
			must(t, a.Proxy.MergeTablets(a.ctx, a.Credential, "t", nil, nil))
			r.kill(a)
			second.promote("t")
			second.wantCells("t", want)
		})
	}
}
