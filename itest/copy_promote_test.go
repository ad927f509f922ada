//go:build cluster

package itest

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/internal/sstable"
	"tabletd/thrift/admin"
	"tabletd/volume"
)

func onReplicaLog(op faultfs.Op) bool { return ofCopies(op.Path) && strings.HasSuffix(op.Path, ".log") }

func readsLog(op faultfs.Op) bool {
	return op.Kind == faultfs.Read && strings.Contains(op.Path, "/wal/")
}

func TestAPromotedStandbyHasAPrefixAndTheSourceSetsTheRestAside(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 3)
	a, other := r.nodes[1], r.nodes[0]
	r.createOn(a, "t", append(summingEverywhere(), "table.standby.count=2")...)
	want := a.fill("t", 0, 100)
	a.flush("t")
	want = append(want, a.fill("t", 100, 150)...)
	a.awaitCurrent("t")
	other.refuse(onReplicaLog)
	b := r.nodes[2]
	logged := b.metric("tabletd_copy_log_bytes_total")
	want = append(want, a.fill("t", 150, 200)...)
	eventually(t, "one standby is ahead", func() bool { return b.metric("tabletd_copy_log_bytes_total") > logged })
	b.refuse(onReplicaLog)
	a.fill("t", 200, 210)
	file := r.records("t")[0].Files[0]
	r.kill(a)
	b.disk().Inject(nil)
	other.disk().Inject(nil)

	b = r.restart(2) // what it has is on its disk
	wantError(t, errorOf(other.tryScan("t", nil)), "tabletd promote")
	if p := other.promote("t"); len(p) != 1 || p[0].ToServer != b.address || p[0].Lossless {
		t.Fatalf("the promotions are %v", p)
	}
	other.wantCells("t", want)
	want = append(want, other.fill("t", 300, 310)...)

	a = r.revive(a)
	a.wantCells("t", want)
	r.wantOwners("t", b)
	r.awaitStandbys("t", 2)
	r.awaitNoLeaks(r.nodes...)
	eventually(t, "its old log has gone", func() bool { return len(a.onDisk("wal")) == 1 })
	aside := a.onDisk("aside")
	if len(aside) != 1 || !slices.Equal(a.onDisk(aside[0]), []string{aside[0] + "/" + file.Base(), aside[0] + "/tablet.json", aside[0] + "/unflushed-4.tsf"}) {
		t.Fatalf("it has set aside %q", aside)
	}
	if entries := entriesIn(a, aside[0]+"/"+file.Base()) + entriesIn(a, aside[0]+"/unflushed-4.tsf"); entries != 210 {
		t.Errorf("it has set aside %d cells", entries)
	}

	// The standby that was behind has let the old history go.
	b.awaitCurrent("t")
	r.kill(b)
	result(a.askPromote("t", admin.PromoteOptions{AcceptLoss: true, To: &other.address})).of(t)
	a.wantCells("t", want)
}

func entriesIn(n *node, name string) int64 {
	n.t.Helper()
	cache := sstable.NewCache(0, 1)
	defer cache.Close()
	object := result(volume.OnFS(volume.Local(), n.options.DataDir).Open(n.ctx, name)).of(n.t)
	file := cache.File(name, object.Size(), func(context.Context) (volume.Object, error) { return object, nil })
	defer file.Close()
	return result(file.Info(n.ctx)).of(n.t).Entries
}

// The successors' own copies fail, as if the source had died before them.
func TestAStandbyTakesOverJustAfterASplitOrAMerge(t *testing.T) {
	t.Parallel()
	for name, reshape := range map[string]func(*node){
		"split": func(n *node) { n.split("t", rowName(10), rowName(120)) },
		"merge": func(n *node) { must(n.t, n.Proxy.MergeTablets(n.ctx, n.Credential, "t", nil, nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startCopyRig(t, 3)
			a := r.nodes[0]
			r.createOn(a, "t", summingEverywhere()...)
			a.split("t", rowName(50))
			a.set("t", "table.standby.count=1")
			want := a.fill("t", 0, 100)
			a.flush("t")
			a.write("t", erase(rowName(0)))
			want = append(want[1:], a.fill("t", 100, 150)...)
			r.awaitStandbys("t", 1)
			a.awaitCurrent("t")
			before := r.records("t")
			if before[0].Standbys[0].Volume == before[1].Standbys[0].Volume {
				t.Fatal("the standbys are not spread")
			}
			for _, n := range r.nodes[1:] {
				n.refuse(func(op faultfs.Op) bool {
					return writesPiece(op) && !strings.Contains(op.Path, before[0].Files[0].Base()) && !strings.Contains(op.Path, before[1].Files[0].Base())
				})
			}
			// A standby that the merge adds has the files long before the log.
			a.slow(300*time.Millisecond, readsLog)
			reshape(a)
			r.kill(a)
			for _, n := range r.nodes[1:] {
				n.disk().Inject(nil)
			}
			b := r.nodes[1]
			b.promote("t")
			b.wantCells("t", want)
			b.compactFully("t")
			b.wantCells("t", want)
			r.awaitStandbys("t", 1)
			r.awaitNoLeaks(r.nodes[1:]...)
		})
	}
}

func TestAStandbyThatIsIncompleteAtLoadIsLearnedAgainAndCannotTakeOverMeanwhile(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(b, "own")
	own := b.fill("own", 0, 10)
	r.createOn(a, "t")
	want := a.fillBulky("t", 0, 50)
	a.flush("t")
	a.set("t", "table.standby.count=1")
	for round := range 2 { // a restart begins a new log file
		a.awaitCurrent("t")
		want = append(want, a.fill("t", 50+round, 51+round)...)
		a.awaitCurrent("t")
		b = r.restart(1)
	}
	must(t, b.stop())
	replica := b.onDisk(b.onDisk("replicas")[0])
	if len(replica) != 3 {
		t.Fatalf("the replica has %q", replica)
	}
	must(t, os.Remove(filepath.Join(b.options.DataDir, replica[0])))
	r.kill(a)

	b = r.revive(b)
	b.wantCells("own", own)
	b.awaitMetric(1, "tabletd_replicas", "state=error")
	p := result(b.askPromote("t", admin.PromoteOptions{AcceptLoss: true})).of(t)
	if p[0].Promoted || !strings.Contains(p[0].GetError(), "there is a gap") {
		t.Fatalf("the promotion is %v: %s", p[0], p[0].GetError())
	}

	a = r.revive(a)
	r.awaitStandbys("t", 1)
	a.awaitCurrent("t")
	if fetched, kept := b.metric("tabletd_copy_fetched_bytes_total"), b.metric("tabletd_copy_kept_bytes_total"); fetched > 1000 || kept < 50<<10 {
		t.Errorf("it has fetched %v bytes, and kept %v", fetched, kept)
	}
	r.kill(a)
	b.promote("t")
	b.wantCells("t", want)
}

func TestNeitherACopyingNorATombstonedReplicaTakesOver(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fill("t", 0, 10)
	a.flush("t")
	reached, lift := b.stall(1, writesPiece)
	a.set("t", "table.standby.count=1")
	reached()
	r.kill(a)
	wantRefused := func(state string) {
		t.Helper()
		b.awaitMetric(1, "tabletd_replicas", "state="+state)
		r.wantPromotions(b, "t", admin.PromoteOptions{AcceptLoss: true},
			"t (-inf, +inf] A> missing 0, promoted false: the standby at B: its replica is "+state+", and only a ready one can take over")
		r.wantOwners("t", nil)
	}
	wantRefused("copying")
	lift()
	wantRefused("tombstoned")
	r.revive(a).wantCells("t", want)
}

func TestAWriteThatItsTabletGaveUpOnReachesNoStandby(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.hold.time.max=100ms")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.standby.count=1")
	a.awaitCurrent("t")
	_, lift := a.stall(1, func(op faultfs.Op) bool { return op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".seg") })
	wantError(t, a.Write(a.ctx, "t", []cell.Mutation{put("late", "1")}), "unknown")
	lift()
	want := a.fill("t", 0, 1)
	a.wantCells("t", want)
	a.awaitCurrent("t")
	r.kill(a)
	b.promote("t")
	b.wantCells("t", want)
}

func TestAStandbyOfAServerThatStoppedCleanlyLacksNothing(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[1], r.nodes[0]
	r.createOn(a, "t", "table.standby.count=1", "table.durability=log")
	a.awaitCurrent("t")
	want := a.fill("t", 0, 100)
	must(t, a.stop())
	must(t, os.RemoveAll(a.options.DataDir))
	b.promote("t")
	b.wantCells("t", want)
	r.revive(a).wantCells("t", want)
	r.awaitStandbys("t", 1)
}

func TestAStandbyWhoseServerStaysDownIsMadeAnew(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 3, "manager.standby.down.time=0")
	a := r.nodes[0]
	r.createOn(a, "t", "table.standby.count=1")
	a.fill("t", 0, 10)
	r.awaitStandbys("t", 1)
	first := r.standbyOf(r.records("t")[0])
	r.kill(first)
	eventually(t, "another server has the standby", func() bool { return r.standbyOf(r.records("t")[0]) != first })
	r.awaitStandbys("t", 1)
	r.revive(first)
	r.awaitNoLeaks(r.nodes...)
}

func TestStandbysWithPartlySharedStorage(t *testing.T) {
	t.Parallel()
	for _, private := range []string{"instance.volumes", "tserver.wal.volume"} {
		t.Run(private, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 0, onSharedFiles, "tserver.copy.keep.time=0")
			delete(c.site, private)
			a, b := c.add(), c.add()
			r := &copyRig{c, c.catalog()}
			r.createOn(b, "t", append(summingEverywhere(), "table.standby.count=1")...)
			want := a.fill("t", 0, 10)
			a.move("t", "", a)
			want = append(want, a.fill("t", 10, 20)...)
			a.compactFully("t")
			r.awaitStandbys("t", 1)
			r.awaitFiles("t", b)
			want = append(want, a.fill("t", 20, 30)...)
			a.awaitCurrent("t")
			r.kill(a)
			if p := b.promote("t"); p[0].Lossless != (private == "instance.volumes") {
				t.Errorf("the promotion is %v", p[0])
			}
			b.wantCells("t", want)
		})
	}
}

// awaitFiles waits until a standby has the private files of a table's first tablet.
func (r *copyRig) awaitFiles(table string, n *node) {
	r.t.Helper()
	eventually(r.t, "the standby has the files", func() bool {
		return !slices.ContainsFunc(r.records(table)[0].Files, func(ref catalog.Ref) bool {
			return r.view.Meta().Private(ref.Volume) && !slices.Contains(n.onDisk("copies"), "copies/"+ref.Base())
		})
	})
}

func TestTheLagOfAStandbyThatIsDownCountsFromItsSourcesRestart(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	r.createOn(r.nodes[0], "t", "table.standby.count=1")
	want := r.nodes[0].fill("t", 0, 1)
	r.awaitStandbys("t", 1)
	r.kill(r.nodes[1])
	stopped := time.Now()
	a := r.restart(0)
	a.wantCells("t", want)
	loaded := time.Now()
	a.flush("t")
	a.wantAge(stopped, loaded, "tabletd_standby_lag_seconds", "table=t")
}
