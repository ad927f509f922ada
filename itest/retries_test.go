package itest

import (
	"strings"
	"testing"
	"time"
)

// M4. The repair comes at the longest back-off, and nothing else prompts the flush.
func TestRepairDoesNotWaitForTheNextRetry(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", loaderContext+"=invalid")
	want := n.fill("t", 0, 100)
	call := n.splitAside("t", rowName(50))
	n.wantWaitingForRepair(call, "t", "split")
	var nextRetry time.Time
	eventually(t, "the next retry is far off", func() bool {
		wantError(t, n.flushOnce("t"), "invalid")
		nextRetry = time.UnixMilli(n.tablets("t")[0].Failure.GetNextRetryMs())
		return time.Until(nextRetry) > 9*time.Second
	})
	call.wantUnfinished()

	must(t, n.Proxy.RemoveTableProperty(n.ctx, n.Credential, "t", loaderContext))
	must(t, call.result())
	if !time.Now().Before(nextRetry) {
		t.Fatal("the split waited out the back-off")
	}
	n.wantCells("t", want)
}

// M1. Abandoned attempts that have returned count against no limit, and leave nothing behind.
func TestTableHealsAfterAnyNumberOfStalls(t *testing.T) {
	t.Parallel()
	const mostAbandonedEver = 64
	r := newRig(t)
	r.table("t")
	r.change("t", 0, 10)
	r.breakMincs("t", "mode=stall")
	r.set("", "tserver.compaction.stall.timeout=5ms")
	stalls := 0
	eventually(t, "many attempts have run and stalled", func() bool {
		err := r.flushOnce("t")
		if wantError(t, err, "stalled"); strings.Contains(err.Error(), "tserver.compaction.stall.timeout") {
			stalls++
			r.change("t", stalls, stalls+1)
		}
		return stalls > mostAbandonedEver
	})
	r.wantData()
	r.repairMincs("t")
	r.unset("", "tserver.compaction.stall.timeout")
	r.awaitFlushed("t")
	r.audit()
}
