package itest

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/faultfs"
)

func readsAFile(op faultfs.Op) bool {
	return op.Kind == faultfs.Read && strings.HasPrefix(op.Path, rigFiles)
}

func TestSplitSearchesThatNeverReturnDoNotPileUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, "table.file.compress.type=none", "table.file.compress.blocksize=1K")
	r.table("t")
	r.change("t", 0, 100)
	r.flush("t")
	var hung atomic.Int32
	release := r.hang(func(op faultfs.Op) bool { return readsAFile(op) && hung.Add(1) > 0 })
	r.set("", "general.operation.wait.max=1s")
	r.set("t", "table.split.threshold=8K")
	eventually(t, "a second try has failed", func() bool { return r.metric("tabletd_split_failed_total", "table=t") >= 2 })
	if hung.Load() != 1 {
		t.Fatalf("%d searches hang", hung.Load())
	}
	release()
	r.wantData()
}

// K5. A search reads the files that its tablet has when its turn comes.
func TestSplitSearchThatWaitedOutAMajcDoesNotFail(t *testing.T) {
	t.Parallel()
	const searchesAtOnce = 4
	r := newRig(t, "table.file.compress.type=none", "table.file.compress.blocksize=1K")
	r.table("slow")
	r.split("slow", rowNames(100, 100*searchesAtOnce, 100)...)
	r.change("slow", 0, 100*searchesAtOnce)
	r.flush("slow")
	slowFiles := strings.Join(r.stored(rigFiles), " ")
	r.table("t")
	r.change("t", 0, 100)
	r.flush("t")

	var hung atomic.Int32
	release := r.hang(func(op faultfs.Op) bool {
		return readsAFile(op) && strings.Contains(slowFiles, op.Path) && hung.Add(1) > 0
	})
	r.set("slow", "table.split.threshold=8K")
	eventually(t, "every search hangs", func() bool { return hung.Load() == searchesAtOnce })
	r.set("t", "table.split.threshold=8K")
	must(t, r.compact("t", nil, nil))
	eventually(t, "the majc's input is removed", func() bool { return len(r.stored(rigFiles)) == searchesAtOnce+1 })
	release()
	eventually(t, "the tablet splits", func() bool { return len(r.tablets("t")) > 1 })
	r.wantMetricAt(0, "tabletd_split_failed_total", "table=t")
	r.wantData()
}

// C1. A split reads file indexes behind the gate, and a volume may be slow without stalling.
func TestSlowVolumeDoesNotKeepASplitsGateClosed(t *testing.T) {
	t.Parallel()
	const files = 12
	r := newRig(t, noMajcs, "tserver.hold.time.max=8s")
	r.table("t")
	for range files {
		r.change("t", 0, 10)
		r.flush("t")
	}
	must(t, r.halt()) // so that no file is open
	must(t, r.boot())
	var opened atomic.Int32
	r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind != faultfs.Open || !strings.HasPrefix(op.Path, rigFiles) {
			return faultfs.Fault{}
		}
		opened.Add(1)
		answered := make(chan struct{})
		time.AfterFunc(time.Second, func() { close(answered) })
		return faultfs.Fault{Stall: answered}
	})
	r.split("t", rowName(5))
	if n := opened.Load(); n == 0 || n >= files {
		t.Fatalf("the split waited for %d of %d files", n, files)
	}
	r.repairDisk()
	r.wantData()
}
