//go:build cluster

package itest

import (
	"testing"

	"tabletd/thrift/admin"
)

func TestATabletMovesBetweenPrivateDisksAndBack(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fill("t", 0, 100)
	a.flush("t")
	for i, to := range []*node{b, a, b, a} {
		want = append(want, a.fill("t", 100*(i+1), 100*(i+2))...)
		a.move("t", "", to)
		r.wantOwners("t", to)
		b.wantCells("t", want)
	}
	r.awaitNoLeaks(a, b)
	must(t, b.stop())
	r.restart(0).wantCells("t", want)
}

func TestFilesThatASplitAndACloneShareStayRightOnBothSides(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fill("t", 0, 100)
	a.split("t", rowName(49))
	must(t, a.Proxy.CloneTable(a.ctx, a.Credential, "t", "clone", true, nil, nil))
	a.move("t", rowName(50), b)
	a.move("clone", rowName(0), b)
	r.wantOwners("t", a, b)
	r.wantOwners("clone", b, a)
	if copies := b.onDisk("copies"); len(copies) != 1 {
		t.Errorf("the one file has come as %q", copies)
	}
	a.compactFully("t")
	r.awaitNoLeaks(a, b)
	a.wantCells("t", want)
	a.wantCells("clone", want)

	must(t, a.Proxy.MergeTablets(a.ctx, a.Credential, "clone", nil, nil))
	must(t, a.Proxy.DeleteRows(a.ctx, a.Credential, "t", []byte(rowName(39)), []byte(rowName(59))))
	r.awaitNoLeaks(a, b)
	b.wantCells("clone", want)
	b.wantCells("t", append(want[:40:40], want[60:]...))
}

func TestADrainTakesTheFilesOfOfflineTablesToo(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	var want []string
	for _, table := range []string{"on", "off"} {
		r.createOn(b, table)
		want = a.fill(table, 0, 10)
	}
	must(t, a.Proxy.OfflineTable(a.ctx, a.Credential, "off", true))
	must(t, a.drain(b, admin.DrainOptions{}))
	r.awaitNoLeaks(a, b)
	must(t, b.stop())
	must(t, a.Proxy.OnlineTable(a.ctx, a.Credential, "off", true))
	a.wantCells("on", want)
	a.wantCells("off", want)
}

func TestStandbysLastThroughSplitsMergesAndMoves(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 3)
	a := r.nodes[0]
	r.createOn(a, "t", "table.standby.count=1")
	want := a.fill("t", 0, 100)
	r.awaitStandbys("t", 1)
	a.split("t", rowName(30), rowName(60))
	r.awaitStandbys("t", 1)
	r.awaitNoLeaks(r.nodes...)

	standby := r.standbyOf(r.records("t")[0])
	want = append(want, a.fill("t", 100, 200)...)
	a.move("t", rowName(100), standby)
	if r.standbyOf(r.records("t")[2]) != a {
		t.Error("the owner and its standby have not changed places")
	}
	must(t, a.Proxy.MergeTablets(a.ctx, a.Credential, "t", nil, nil))
	for _, count := range []string{"1", "2", "0"} {
		a.set("t", "table.standby.count="+count)
		r.awaitStandbys("t", int(count[0]-'0'))
		r.awaitNoLeaks(r.nodes...)
	}
	a.wantCells("t", want)
}

func TestABackupHasTabletsThatCameByCopy(t *testing.T) {
	t.Parallel()
	c, rigs := startRigs(t, onPrivateDisks)
	r, v := rigs[0], newVault(t)
	r.table("t", "table.standby.count=1")
	r.change("t", 0, 100)
	r.split("t", rowName(49))
	r.move("t", rowName(0), c.nodes[1]) // two servers now have the one file by one name
	r.move("t", rowName(50), c.nodes[2])
	v.take(r)
	restored := v.restore(r)
	restored.wantData()
	restored.compactFully("t")
	restored.wantData()
	eventually(t, "the copy has gone", func() bool { return len(pathsUnder(t, restored.mem, rigDir+"/copies")) == 0 })
}
