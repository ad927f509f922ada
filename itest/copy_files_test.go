//go:build cluster

package itest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

func (n *node) rot(name string) {
	n.t.Helper()
	path := filepath.Join(n.options.DataDir, name)
	flipByteOf(n.t, volume.Local(), path, int(result(os.Stat(path)).of(n.t).Size()/2))
}

func TestAMoveTrustsNoFileThatTheTargetHasForAnotherTablet(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fillBulky("t", 0, 50)
	must(t, a.Proxy.CloneTable(a.ctx, a.Credential, "t", "clone", true, nil, nil))
	a.set("t", "table.standby.count=1")
	r.awaitStandbys("t", 1)
	file := r.records("t")[0].Files[0]
	b.rot("copies/" + file.Base()) // a standby's
	a.move("clone", "", b)
	a.compactFully("t")
	a.wantCells("clone", want)

	must(t, a.Proxy.CloneTable(a.ctx, a.Credential, "t", "other", true, map[string]string{"table.standby.count": "0"}, nil))
	r.awaitStandbys("other", 0)
	a.move("other", "", b)
	a.rot(r.records("t")[0].Files[0].Name) // one of its own
	a.move("other", "", a)
	a.wantCells("other", want)
}

func TestACopyThatWaitsForAnothersFileHasNotStalled(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.copy.idle.timeout=1s", "tserver.copy.rate.max=32K")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fillBulky("t", 0, 300)
	a.split("t", rowName(150))
	b.slow(100*time.Millisecond, writesPiece) // so the one file takes two seconds
	move := a.moveAside("t", b)
	a.move("t", rowName(151), b)
	must(t, move.result())
	r.wantOwners("t", b, b)
	a.wantCells("t", want)
	if expired := a.metric("tabletd_copy_sessions_expired_total"); expired != 0 {
		t.Errorf("%v sessions have expired", expired)
	}
}

// Or a disk that is full would stay so.
func TestAStandbyThatCannotCatchUpKeepsNoFilesOfItsEarlierTries(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.standby.count=1")
	r.awaitStandbys("t", 1)
	b.refuse(writesPiece)
	for round := range 2 {
		a.fill("t", round, round+1)
		a.compactFully("t")
		latest := []string{"copies/" + r.records("t")[0].Files[0].Base() + ".part"}
		eventually(t, "it has only the latest file", func() bool { return slices.Equal(b.onDisk("copies"), latest) })
	}
}

// Writers are held once a tablet has too many files.
func TestATabletCompactsWhileTheTargetOfItsMoveHasMuchToFetch(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.memory.maps.max=128K")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	want := a.fillBulky("t", 0, 200)
	a.compactFully("t")
	reached, lift := b.stall(1, writesPiece)
	move := a.moveAside("t", b)
	for range 3 {
		reached()
		fetching, liftLast := r.records("t")[0].Files[0], lift
		must(t, a.Proxy.CompactTable(a.ctx, a.Credential, "t", nil, nil, nil, false, false, nil, nil))
		eventually(t, "it is compacted", func() bool { return r.records("t")[0].Files[0].File != fetching.File })
		reached, lift = b.stall(1, func(op faultfs.Op) bool { return writesPiece(op) && !strings.Contains(op.Path, fetching.Base()) })
		liftLast()
	}
	lift()
	must(t, move.result())
	b.wantCells("t", want)
}

func TestNoAnchorKeepsTheSpaceThatABrokenLogNeeds(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.wal.max.size=16K")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.standby.count=1")
	want := a.fillBulky("t", 0, 10)
	a.awaitCurrent("t")
	a.flush("t")
	// The disk is full until the log has let go of its one segment.
	last := filepath.Join(a.options.DataDir, a.onDisk(a.onDisk("wal")[0])[0])
	var freed atomic.Bool
	a.refuse(func(op faultfs.Op) bool {
		if op.Path == last && op.Kind == faultfs.Remove {
			freed.Store(true)
		}
		return !freed.Load() && op.Kind == faultfs.Write && strings.HasSuffix(op.Path, ".seg")
	})
	wantError(t, a.Write(a.ctx, "t", []cell.Mutation{put("refused", "1")}), "no space left")
	eventually(t, "writes are taken again", func() bool { return a.Write(a.ctx, "t", []cell.Mutation{put("z", "1")}) == nil })
	a.awaitCurrent("t")
	r.kill(a)
	b.promote("t")
	b.wantCells("t", append(want, "z f:q 1"))
}
