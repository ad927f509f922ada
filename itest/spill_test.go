package itest

import (
	"fmt"
	"strings"
	"testing"

	"tabletd/internal/faultfs"
)

// With this budget, a table spills once it holds spillRows rows of a ledger.
const (
	spillBudget = "tserver.memory.maps.max=32K"
	spillRows   = 80
)

// spillOnce writes spillRows rows, and waits until they have left memory.
func (r *rig) spillOnce(table string, first int) {
	r.t.Helper()
	r.change(table, first, first+spillRows)
	eventually(r.t, "the table spills", func() bool { return r.tablets(table)[0].MemtableBytes == 0 })
}

// spilledRig has a broken table t with two files and two spills, which overlap.
func spilledRig(t *testing.T, properties ...string) *rig {
	t.Parallel()
	r := newRig(t, append(properties, spillBudget)...)
	r.table("t")
	for range 2 {
		r.change("t", 0, 10)
		r.flush("t")
	}
	r.breakMincs("t")
	r.spillOnce("t", 0)
	r.spillOnce("t", 0)
	r.wantFiles("t", 2, 2)
	return r
}

func (r *rig) wantFiles(table string, files, spills int32) {
	r.t.Helper()
	if tablet := r.tablets(table)[0]; tablet.Files != files || tablet.Spills != spills {
		r.t.Fatalf("want %d files and %d spills: %v", files, spills, tablet)
	}
}

// writeUntilRefused writes further rows until a call fails, and returns its error.
func (r *rig) writeUntilRefused(table string) error {
	r.t.Helper()
	for first := 0; first < 100*spillRows; first += spillRows {
		if err := r.tryChange(table, first, first+spillRows); err != nil {
			return err
		}
	}
	r.t.Fatal("no write was refused")
	return nil
}

func TestSpillIsReadButIsNoFlush(t *testing.T) {
	r := spilledRig(t)
	r.wantData()
	succeeds(t, "the log is let go", func() error { return r.checkAnchors(0) })
	flushID := r.tablets("t")[0].FlushId

	wantError(t, r.flushOnce("t"), rigFaultMessage)
	r.spillOnce("t", 0)
	wantError(t, r.unload("t"), "refused", rigFaultMessage)
	wantError(t, r.Admin.Split(r.ctx, r.Credential, "t", byteRows(rowName(5)), 0), "refused", rigFaultMessage)
	if tablet := r.tablets("t")[0]; tablet.FlushId != flushID || tablet.State != "open" || tablet.Failure == nil {
		t.Fatalf("want an open, failing tablet with flush id %d: %v", flushID, tablet)
	}
	r.wantData()
}

func (r *rig) checkAnchors(want float64) error {
	if got := r.metric("tabletd_wal_tablet_anchors"); got != want {
		return fmt.Errorf("the log has %v anchors; want %v", got, want)
	}
	return nil
}

func TestMajcAndCloneLeaveSpillsAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, spillBudget)
	r.table("t")
	for range 2 {
		r.change("t", 0, 10)
		r.flush("t")
	}
	r.ledgers["clone"] = r.ledgers["t"].copy()
	r.breakMincs("t")
	r.spillOnce("t", 0)
	spills := r.stored(rigSpills)

	must(t, r.compact("t", nil, nil))
	r.wantFiles("t", 1, 1)
	wantSame(t, r.stored(rigSpills), spills)
	must(t, r.Proxy.CloneTable(r.ctx, r.Credential, "t", "clone", false, nil, []string{rigFaultProperty}))
	r.wantFiles("clone", 1, 0)
	r.wantData()
	r.repairMincs("t")
	r.audit()
}

func TestSpillsMergeAndDropNothing(t *testing.T) {
	r := spilledRig(t)
	const more = 40
	for i := range more {
		r.spillOnce("t", i%3*spillRows/2)
	}
	if spills := r.spills("t"); spills > more/2 {
		t.Fatalf("%d spills are left of %d", spills, more+2)
	}
	eventually(t, "the merged spills are removed", func() bool { return len(r.stored(rigSpills)) == r.spills("t") })
	r.wantData() // the deletes still hide what is in the files
}

func TestSpillsSurviveACrashAndTheNextMincTakesThemAll(t *testing.T) {
	r := spilledRig(t)
	r.change("t", 0, 5)
	r = r.crash()
	r.wantFiles("t", 2, 2)
	r.wantData() // the log still has what was spilled, and replay must skip it

	r.repairMincs("t")
	eventually(t, "a minc works, unasked", func() bool { return r.tablets("t")[0].Failure == nil && r.spills("t") == 0 })
	r.wantFiles("t", 3, 0)
	r.audit()
}

func TestSpillQuotaHoldsThenRefusesWrites(t *testing.T) {
	r := spilledRig(t)
	r.table("healthy")
	r.change("t", 0, 5)
	r.set("t", "table.spill.max=1")
	r.set("", "tserver.hold.time.max=50ms")
	wantError(t, r.tryChange("t", 0, 5), "table.spill.max", "tserver.hold.time.max", rigFaultMessage)
	if refused := r.metric("tabletd_writes_refused_total", "table=t"); refused != 1 {
		t.Fatalf("%v writes are counted as refused", refused)
	}
	r.unset("", "tserver.hold.time.max")
	r.change("healthy", 0, 4*spillRows)

	// The quota refuses neither a load nor a spill, here of what keeps an old log that is too long.
	r.site["tserver.wal.max.size"] = "4K"
	r.set("t", "table.spill.max=1G")
	r.change("t", 0, 5)
	r.set("t", "table.spill.max=1")
	r = r.crash()
	eventually(t, "the table spills past its quota", func() bool { return r.tablets("t")[0].MemtableBytes == 0 })
	r.wantData()

	// A held write goes through by itself on the repair.
	written, writer := make(chan error, 1), r.connect()
	go func() { written <- r.ledgers["t"].change(r.ctx, writer, "t", rowNames(0, 5, 1)) }()
	eventually(t, "the write is held", func() bool { return r.metric("tabletd_writes_held_total", "table=t") == 1 })
	r.repairMincs("t")
	must(t, <-written)
	r.audit()
}

func TestFailingSpillsRefuseOnlyThatTablesWrites(t *testing.T) {
	r := spilledRig(t)
	r.table("healthy")
	r.failUnder(rigSpills, faultfs.Fault{Err: faultfs.ErrInjected})
	r.change("t", 0, spillRows)
	eventually(t, "a spill fails", func() bool { return r.metric("tabletd_spill_failed_total", "table=t") > 0 })
	r.set("", "tserver.hold.time.max=50ms")
	succeeds(t, "the refusal names both causes", func() error {
		err := r.tryChange("t", 0, 1)
		for _, part := range []string{"cannot be spilled", rigSpills, rigFaultMessage} {
			if err == nil || !strings.Contains(err.Error(), part) {
				return fmt.Errorf("it lacks %q: %w", part, err)
			}
		}
		return nil
	})
	r.unset("", "tserver.hold.time.max")
	for first := 0; first < 10*spillRows; first += spillRows / 4 {
		r.change("healthy", first, first+spillRows/4)
	}
	r.flush("healthy")
	r.wantData()

	r.repairDisk()
	r.change("t", 0, spillRows) // it is held until a spill works
	r.repairMincs("t")
	r.audit()
}

// A damaged spill stops mincs for good. If it stopped spills too, the tablet
// would pin the log, and in the end hold the writes of every table.
func TestDamagedSpillDoesNotStopLaterSpills(t *testing.T) {
	r := spilledRig(t)
	damaged := r.listed(rigSpills)[0]
	intact := r.readFile(damaged)
	r.writeFile(damaged, intact[:len(intact)/2])
	r.repairMincs("t")
	wantError(t, r.flushOnce("t"), damaged)
	const more = 40
	for i := range more {
		r.spillOnce("t", i*spillRows)
	}
	if spills := r.spills("t"); spills >= more {
		t.Fatalf("none of the %d spills were merged", spills)
	}
	r.writeFile(damaged, intact)
	r.audit()
}
