//go:build cluster

package itest

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/thrift"
)

// promoteWithout requires that no standby claims to be current past a write that it has lost.
func (n *node) promoteWithout(table string, acknowledged time.Time) {
	n.t.Helper()
	for _, p := range n.promote(table) {
		if claimed := time.UnixMilli(p.GetCurrentAtMs()); claimed.After(acknowledged) {
			n.t.Errorf("the standby claims to be current until %v after a write that it lacks", claimed.Sub(acknowledged))
		}
	}
}

func TestTheStandbyOfATabletThatHasSplitIsCurrentNoMore(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.standby.count=1")
	r.createOn(a, "busy", "table.standby.count=1")
	want := a.fill("t", 0, 10)
	a.awaitCurrent("t")
	a.awaitCurrent("busy")
	// These writes keep the polls coming.
	busy, stop := context.WithCancel(a.ctx)
	writer := a.aside(func(c *thrift.Client) (err error) {
		for err == nil && busy.Err() == nil {
			err = c.Write(a.ctx, "busy", []cell.Mutation{put("row", "1")})
		}
		return err
	})
	reached, lift := b.stall(1, writesPiece) // so the standby does not notice the split
	a.flush("t")
	reached()
	a.split("t", rowName(4))
	a.write("t", put(rowName(0), "lost"), put(rowName(9), "lost"))
	acknowledged := time.Now()
	for range 2 {
		logged := b.metric("tabletd_copy_log_bytes_total")
		eventually(t, "a poll is answered", func() bool { return b.metric("tabletd_copy_log_bytes_total") > logged })
	}
	stop()
	must(t, writer.result())
	r.kill(a)
	lift()
	b.promoteWithout("t", acknowledged)
	b.wantCells("t", want)
}

func TestAnOwnerThatBecomesAStandbyIsCurrentUntilItsHandOver(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[1], r.nodes[0]
	r.createOn(a, "t", "table.standby.count=1")
	want := a.fill("t", 0, 10)
	_, lift := a.stall(1, func(op faultfs.Op) bool { return op.Kind == faultfs.ReadDir && strings.HasSuffix(op.Path, "/replicas") })
	a = r.restart(1) // so it is slow to make its replica
	a.wantCells("t", want)
	move := a.moveAside("t", b)
	eventually(t, "the tablet has moved", func() bool { return r.owners(r.view, "t")[0] == b })
	b.write("t", put("row", "lost"))
	acknowledged := time.Now()
	r.kill(b)
	lift()
	a.awaitMetric(1, "tabletd_replicas", "state=ready")
	a.promoteWithout("t", acknowledged)
	_ = move.result() // it may count as moved
	a.wantCells("t", want)
}

func TestAPromotionTakesNoFileThatAPowerCutCouldUndo(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.standby.count=1")
	want := a.fill("t", 0, 10)
	a.awaitCurrent("t")
	b.refuse(func(op faultfs.Op) bool { return op.Kind == faultfs.SyncDir && strings.HasSuffix(op.Path, "/copies") })
	a.flush("t")
	r.awaitFiles("t", b)
	r.kill(a)
	b.promote("t")
	if files := r.records("t")[0].Files; slices.ContainsFunc(files, func(ref catalog.Ref) bool { return ref.IsCopy() }) {
		t.Errorf("the tablet has %v, in a directory that was never synced", files)
	}
	b.wantCells("t", want)
}

func TestWithASharedLogAStandbyLagsByItsFilesAndALosslessPromotionKeepsNoLog(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onSharedFiles, "tserver.copy.keep.time=0")
	delete(c.site, "instance.volumes")
	b, a := c.add(), c.add()
	r := &copyRig{c, c.catalog()}
	r.createOn(a, "t", "table.standby.count=1")
	a.awaitCurrent("t")
	b.refuse(writesPiece)
	want := a.fill("t", 0, 10)
	a.flush("t")
	if a.metric("tabletd_standby_lag_seconds", "table=t") == 0 {
		t.Error("no lag is shown")
	}
	b.disk().Inject(nil)
	a.awaitCurrent("t")
	want = append(want, a.fill("t", 10, 20)...)
	run := r.records("t")[0].Owner
	r.kill(a)
	if p := b.promote("t"); !p[0].Lossless {
		t.Errorf("the promotion is %v", p[0])
	}
	b.wantCells("t", want)
	eventually(t, "nothing keeps the old log", func() bool { return !result(r.view.Usage(b.ctx)).of(t).Logs[run] })
}
