package itest

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
)

func TestStalledAttemptIsAbandonedAndCounted(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(*rig) (repair func()){
		"iterator": func(r *rig) func() {
			r.breakMincs("t", "mode=stall")
			return func() { r.repairMincs("t") }
		},
		"volume": func(r *rig) func() {
			return r.hang(func(op faultfs.Op) bool { return op.Kind == faultfs.Sync && strings.HasPrefix(op.Path, rigFiles) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.table("t")
			r.change("t", 0, 10)
			r.set("", "tserver.compaction.stall.timeout=50ms")
			repair := stall(r)
			wantError(t, r.unload("t"), "refused", "stalled", "tserver.compaction.stall.timeout")
			if r.metric("tabletd_minc_failed_total", "table=t", "reason=stalled") == 0 {
				t.Fatal("the attempt is not counted")
			}
			eventually(t, "the reservation is released", func() bool { return r.metric("tabletd_minc_reserved_bytes") == 0 })
			r.change("t", 0, 10)
			r.wantData()
			repair()
			r.unset("", "tserver.compaction.stall.timeout")
			eventually(t, "a retry works", func() bool { return r.tablets("t")[0].Failure == nil })
			r.audit() // the abandoned attempts have returned by now, and committed nothing
		})
	}
}

// deafIterator hangs, heeding no context, until the test ends.
type deafIterator struct {
	iterator.Iterator
	hung *atomic.Int32
	end  context.Context
}

func (d deafIterator) Next() (*cell.Entry, error) {
	d.hung.Add(1)
	<-d.end.Done()
	return nil, d.end.Err()
}

func (r *rig) registerDeaf() (hung *atomic.Int32) {
	hung = new(atomic.Int32)
	must(r.t, r.classes.Register("test.Deaf", func(source iterator.Iterator, _ map[string]string, _ iterator.Env) (iterator.Iterator, error) {
		return deafIterator{source, hung, r.t.Context()}, nil
	}))
	return hung
}

// mostHung is a table's limit of abandoned attempts, plus those that ran when it
// was reached. The change that breaks the table may, if noticed late, allow as many again.
const mostHung = 2 * (8 + 4)

func TestMincsThatNeverReturnDoNotPileUp(t *testing.T) {
	t.Parallel()
	for name, hang := range map[string]func(*rig) (hung *atomic.Int32, repair func()){
		"iterator": func(r *rig) (*atomic.Int32, func()) {
			hung := r.registerDeaf()
			r.set("t", "table.iterator.minc.deaf=5,test.Deaf")
			return hung, func() { r.unset("t", "table.iterator.minc.deaf") }
		},
		"volume": func(r *rig) (*atomic.Int32, func()) {
			hung := new(atomic.Int32)
			return hung, r.hang(func(op faultfs.Op) bool {
				return op.Kind == faultfs.Create && strings.HasPrefix(op.Path, rigFiles) && hung.Add(1) > 0
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.table("t")
			r.split("t", rowNames(1, 6, 1)...)
			r.change("t", 0, 10)
			r.set("", "tserver.compaction.stall.timeout=20ms")
			hung, repair := hang(r)
			eventually(t, "many attempts have failed", func() bool {
				wantError(t, r.flushOnce("t"), "stalled")
				return r.metric("tabletd_minc_failed_total", "table=t") > 3*mostHung
			})
			if n := hung.Load(); n == 0 || n > mostHung {
				t.Fatalf("%d attempts hang", n)
			}
			r.change("t", 0, 10)
			repair()
			r.unset("", "tserver.compaction.stall.timeout")
			eventually(t, "the table heals", func() bool { return r.status().Tables[0].FailingTablets == 0 })
			must(t, r.unload("t"))
			must(t, r.load("t"))
			r.wantData()
		})
	}
}

func TestMajcsThatNeverReturnDoNotPileUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	hung := r.registerDeaf()
	r.table("t")
	r.table("healthy")
	r.split("t", rowNames(1, 2*mostHung, 1)...)
	r.change("t", 0, 2*mostHung+1)
	r.change("healthy", 0, 10)
	r.flush("t")
	r.flush("healthy")
	r.set("", "tserver.compaction.stall.timeout=20ms")
	r.set("t", "table.iterator.majc.deaf=5,test.Deaf")
	must(t, r.Proxy.CompactTable(r.ctx, r.Credential, "t", nil, nil, nil, false, false, nil, nil))
	eventually(t, "the limit is reached", func() bool {
		return hung.Load() >= 8 && r.metric("tabletd_majc_failed_total", "table=t", "reason=stalled") >= 8
	})
	must(t, r.compact("healthy", nil, nil))
	if hung.Load() > mostHung || r.metric("tabletd_majc_queued") < mostHung {
		t.Fatalf("%d majcs hang, or the others do not wait", hung.Load())
	}

	r.unset("t", "table.iterator.majc.deaf")
	r.unset("", "tserver.compaction.stall.timeout")
	eventually(t, "the table heals", func() bool { return r.metric("tabletd_majc_completed_total", "table=t") >= 2*mostHung })
	r.wantData()
}
