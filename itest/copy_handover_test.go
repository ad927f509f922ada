//go:build cluster

package itest

import (
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

func TestAHandOverIsRefusedWhileMincsFailAndTheStandbyFollowsAllTheSame(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.memory.maps.max=128K")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.iterator.minc.fault=30,tabletd.FaultIterator")
	want := a.fill("t", 0, 10)
	for range 2 { // before the failure is known, and after
		wantRaised[*admin.Refused](t, a.tryMove("t", "", b), "FaultIterator")
		r.wantOwners("t", a)
	}
	r.awaitNoLeaks(a, b)
	a.set("t", "table.standby.count=1")
	want = append(want, a.fillBulky("t", 10, 300)...)
	if len(r.records("t")[0].Spills()) == 0 {
		t.Fatal("nothing was spilled")
	}
	a.awaitCurrent("t")
	r.kill(a)
	b.promote("t")
	b.wantCells("t", want)
	b.unset("t", "table.iterator.minc.fault")
	b.flush("t")
	b.wantCells("t", want)
	r.awaitNoLeaks(b)
}

// stallAtTheGate moves table t, and stalls the target as it fetches step 2's file.
func (r *copyRig) stallAtTheGate(from, to *node) (want []string, move asideCall, lift func()) {
	r.t.Helper()
	want = from.fill("t", 0, 10)
	reached, liftFirst := to.stall(1, writesPiece)
	move = from.moveAside("t", to)
	reached()
	want = append(want, from.fill("t", 10, 20)...) // so step 1's file is fetched with the gate open
	reached, lift = to.stall(1, writesPiece)
	liftFirst()
	reached()
	return want, move, lift
}

func TestNoMajcCommitsDuringAHandOverAndItsWritersGoOnAtTheTarget(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want, move, lift := r.stallAtTheGate(a, b)
	before := r.records("t")[0]
	held := a.aside(func(c *thrift.Client) error { return c.Write(a.ctx, "t", []cell.Mutation{put(rowName(20), "20")}) })
	must(t, a.Proxy.CompactTable(a.ctx, a.Credential, "t", nil, nil, nil, false, false, nil, nil))
	b.wantCells("t", want)
	held.wantUnfinished()
	lift()
	must(t, move.result())
	must(t, held.result())
	if a.metric("tabletd_majc_completed_total", "table=t") != 0 || len(before.Files) != 2 {
		t.Errorf("a majc has committed on the source, of the files %v", before.Files)
	}
	b.awaitMetric(1, "tabletd_majc_completed_total", "table=t")
	b.wantCells("t", append(want, rowName(20)+" f:q 20"))
	r.awaitNoLeaks(a, b)
}

func TestATargetThatHangsBehindTheGateHoldsNoWriterForLong(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.hold.time.max=5s")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want, move, lift := r.stallAtTheGate(a, b)
	want = append(want, a.fill("t", 20, 30)...)
	wantError(t, move.result(), "move refused", "may hold writes for no more than")
	r.wantOwners("t", a)
	a.compactFully("t")
	lift()
	a.move("t", "", b)
	a.wantCells("t", want)
	r.awaitNoLeaks(a, b)
}

// stallLoad holds a server when it comes to open a tablet that has been handed over to it.
func (r *copyRig) stallLoad(n *node, before *catalog.Tablet) (reached, lift func()) {
	return n.stall(1, func(op faultfs.Op) bool {
		return op.Kind == faultfs.Open && ofCopies(op.Path) && r.view.Refresh(n.ctx) == nil && r.view.Tablet(before.ID).Owner != before.Owner
	})
}

func TestAMoveThatBeginsWhileItsTabletLoadsGoesOn(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 3)
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.createOn(a, "t")
	want := a.fill("t", 0, 10)
	loading, load := r.stallLoad(b, r.records("t")[0])
	_, fetch := c.stall(1, writesPiece)
	first := a.moveAside("t", b)
	loading()
	second := b.moveAside("t", c)
	eventually(t, "the second move has begun", func() bool { return r.records("t")[0].MovingTo != "" })
	load()
	must(t, first.result())
	fetch()
	must(t, second.result())
	r.wantOwners("t", c)
	a.wantCells("t", want)
	r.awaitNoLeaks(r.nodes...)
}

func TestTheSourceKeepsItsFilesUntilTheTargetIsOpenAndTakesTheTabletBack(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	r.createOn(a, "other")
	want := a.fill("t", 0, 10)
	before := r.records("t")[0]
	reached, lift := r.stallLoad(b, before)
	move := a.moveAside("t", b)
	reached()
	handed := r.records("t")[0]
	if len(handed.Former) != 1 || handed.Epoch <= before.Epoch || handed.Files[0].Volume == handed.Former[0].Volume {
		t.Fatalf("the record is %+v", handed)
	}
	// The cleaner has been through since.
	a.fill("other", 0, 1)
	a.flush("other")
	must(t, a.Proxy.DeleteTable(a.ctx, a.Credential, "other"))
	eventually(t, "only the former file is left", func() bool { return slices.Equal(a.onDisk("files"), []string{handed.Former[0].Name}) })

	r.kill(b, lift)
	_ = move.result() // it may count as moved
	a.wantCells("t", want)
	r.wantOwners("t", a)
	r.awaitNoLeaks(a, r.revive(b))
}

func TestAStandbysRottenFileIsMendedBeforeItTakesOver(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fillBulky("t", 0, 50)
	a.flush("t")
	a.set("t", "table.standby.count=1")
	r.awaitStandbys("t", 1)
	file := r.records("t")[0].Files[0]
	b.rot("copies/" + file.Base())
	a.move("t", "", b)
	a.wantCells("t", want)

	// The other way round, the standby keeps what it has.
	r.awaitStandbys("t", 1)
	b.rot("copies/" + file.Base())
	a.move("t", "", a)
	a.compactFully("t")
	a.wantCells("t", want)
	if !strings.Contains(a.log.String(), "damaged on the source") {
		t.Error("the source's damage is not logged")
	}
}

func TestTheBalancerMovesPrivateTablets(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 1, "manager.balance.interval=50ms")
	a := r.nodes[0]
	a.create("t", summingEverywhere()...)
	a.split("t", rowName(9), rowName(19), rowName(29))
	want := a.fill("t", 0, 40)
	b := r.add()
	b.awaitMetric(2, "tabletd_tablets", "table=t", "state=open")
	a.wantCells("t", want)
	r.awaitNoLeaks(a, b)
}

// C2.
func TestAMoveThatWaitsForARepairHoldsUpNoCompactionAndNoOtherMove(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fill("t", 0, 10)
	a.flush("t")
	want = append(want, a.fill("t", 10, 20)...)
	a.set("t", "table.iterator.minc.fault=30,tabletd.FaultIterator")
	move := a.aside(func(c *thrift.Client) error {
		return c.Admin.Move(a.ctx, c.Credential, "t", []byte{}, b.address, patience.Milliseconds())
	})
	a.awaitMetric(2, "tabletd_close_refused_total", "table=t", "operation=move")
	must(t, a.Proxy.CompactTable(a.ctx, a.Credential, "t", nil, nil, nil, false, true, nil, nil))
	wantRaised[*admin.Refused](t, a.tryMove("t", "", b))
	a.unset("t", "table.iterator.minc.fault")
	must(t, move.result())
	r.wantOwners("t", b)
	a.wantCells("t", want)
}
