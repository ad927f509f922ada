//go:build cluster

package itest

import (
	"slices"
	"testing"

	"tabletd/internal/faultfs"
)

func TestAPromotedStandbyHasAnImportIfItHasALaterWrite(t *testing.T) {
	t.Parallel()
	for name, copied := range map[string]bool{"copied": true, "not copied": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := newImportDir(t)
			r := startCopyRig(t, 2, "general.import.dirs="+dir)
			standby, owner := r.nodes[0], r.nodes[1]
			r.createOn(owner, "t", append(summingEverywhere(), "table.standby.count=1", "table.compaction.major.ratio=100")...)
			owner.writeEntries("t", "a f:q [] 1 1")
			owner.flush("t")
			r.awaitStandbys("t", 1)
			eventually(t, "the standby has the file", func() bool { return len(standby.onDisk("copies")) == 1 })
			owner.awaitCurrent("t")
			if !copied {
				standby.refuse(writesPiece)
			}
			writeRFile(t, dir+"/1.rf", "a f:q [] 2 10")
			standby.importFiles("t", dir)
			logged := standby.metric("tabletd_copy_log_bytes_total")
			owner.writeEntries("t", "a f:q [] 3 100")
			want := "a f:q 111"
			if copied {
				eventually(t, "the standby has the write", func() bool { return standby.metric("tabletd_copy_log_bytes_total") > logged })
			} else {
				eventually(t, "the standby has tried twice", func() bool { return standby.metric("tabletd_copies_failed_total") > 1 })
				want = "a f:q 1"
			}
			r.kill(owner)
			standby.disk().Inject(nil)
			standby.promote("t")
			standby.wantCells("t", []string{want})
		})
	}
}

func TestAnImportDuringAMoveBetweenPrivateDisksMovesToo(t *testing.T) {
	t.Parallel()
	dir := newImportDir(t)
	r := startCopyRig(t, 2, "general.import.dirs="+dir)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.compaction.major.ratio=100")
	want := a.fill("t", 0, 10)
	a.flush("t")

	// The import ends while the move copies.
	reached, lift := b.stall(1, writesPiece)
	moving := a.moveAside("t", b)
	reached()
	writeRFile(t, dir+"/1/1.rf", numbered(10, 20, "f:q [] 1 v")...)
	b.importFiles("t", dir+"/1")
	lift()
	must(t, moving.result())
	r.wantOwners("t", b)

	// The move ends while the owner copies the import's file.
	held := b.holdNextFile()
	writeRFile(t, dir+"/2/1.rf", numbered(20, 30, "f:q [] 1 v")...)
	importing := a.importAside("t", dir+"/2")
	eventually(t, "the owner copies", held.isReached)
	b.move("t", "", a)
	held.open()
	must(t, importing.result())

	r.awaitNoLeaks(a, b)
	b.refuse(func(op faultfs.Op) bool { return op.Kind == faultfs.Open })
	a.wantCells("t", slices.Concat(want, numbered(10, 30, "f:q v")))
	b.disk().Inject(nil)
}

func TestAnImportToAPrivateDiskGivesItsCallersTabletsNoStandbys(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, onPrivateDisks)
	private := c.nodes[0]
	private.create("private")
	c.site = pairs(slices.Concat(onSharedFiles(c), []string{"manager.balance.interval=0", "instance.lease.time=60s"})...)
	n, dir := c.addImporter()
	n.create("shared", "table.standby.count=1")
	n.move("shared", "", n)
	writeRFile(t, dir+"/1.rf", "a f:q [] 1 v")
	n.importFiles("private", dir)
	n.wantCells("private", []string{"a f:q v"})
	wantPrinted(t, n.tablets("shared")[0].GetWantedStandbys(), "0")
}
