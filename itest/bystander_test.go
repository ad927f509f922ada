package itest

// Each test here uses a healthy table while another is in trouble.

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
)

// fillLog writes several times what a log of smallSegments may hold under spillBudget.
func (r *rig) fillLog(table string) error {
	for first := 0; first < 10*spillRows; first += 10 {
		if err := r.tryChange(table, first, first+10); err != nil {
			return err
		}
	}
	return nil
}

// laboriousIterator reads its source over and over until it is let go, as a minc
// of many gigabytes would: it never looks stalled.
type laboriousIterator struct {
	iterator.Iterator
	ctx   context.Context
	runs  *atomic.Int32
	letGo <-chan struct{}
}

func (l laboriousIterator) Seek(keys cell.Range, families cell.Families) error {
	l.runs.Add(1)
	for {
		if err := l.Iterator.Seek(keys, families); err != nil {
			return err
		}
		select {
		case <-l.letGo:
			return nil
		case <-l.ctx.Done():
			return l.ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
		if _, err := l.Next(); err != nil {
			return err
		}
	}
}

func TestLongMincOfSpillsDoesNotPinTheLog(t *testing.T) {
	r := spilledRig(t, smallSegments)
	r.table("healthy")
	var runs atomic.Int32
	letGo := make(chan struct{})
	finish := sync.OnceFunc(func() { close(letGo) })
	defer finish()
	must(t, r.classes.Register("test.Laborious", func(source iterator.Iterator, _ map[string]string, env iterator.Env) (iterator.Iterator, error) {
		return laboriousIterator{source, env.Context, &runs, letGo}, nil
	}))
	r.set("t", rigFaultProperty+"=5,test.Laborious")
	eventually(t, "the minc of the spills is under way", func() bool { return runs.Load() > 0 })
	r.change("t", 0, 5)

	must(t, r.fillLog("healthy"))

	// The table's own writes now wait, or they would put off its minc for ever.
	r.set("", "tserver.hold.time.max=50ms")
	wantError(t, r.tryChange("t", 0, 5), "tserver.hold.time.max", "taking in its spills")
	r.unset("", "tserver.hold.time.max")
	written, writer := make(chan error, 1), r.connect()
	go func() { written <- r.ledgers["t"].change(r.ctx, writer, "t", rowNames(0, 5, 1)) }()
	eventually(t, "the write is held", func() bool { return r.metric("tabletd_writes_held_total", "table=t") >= 2 })
	finish()
	must(t, <-written)
	r.audit()
}

func TestTwoBrokenTablesLeaveMemoryToOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t, spillBudget)
	r.table("healthy")
	r.failUnder(rigSpills, faultfs.Fault{Stall: t.Context().Done()})
	for _, table := range []string{"a", "b"} {
		r.table(table)
		r.change(table, 0, 1)
		r.breakMincs(table)
		wantError(t, r.flushOnce(table), rigFaultMessage)
	}
	r.set("", "tserver.hold.time.max=200ms")
	for _, table := range []string{"a", "b"} {
		for row := 0; r.tryChange(table, row, row+1) == nil; row++ {
			if row > 10*spillRows {
				t.Fatal("no write was refused")
			}
		}
	}
	r.unset("", "tserver.hold.time.max")
	if status := r.status(); status.MemoryUsedBytes > status.MemoryBudgetBytes*7/8 {
		t.Fatalf("the broken tables have %d bytes of %d", status.MemoryUsedBytes, status.MemoryBudgetBytes)
	}
	must(t, r.fillLog("healthy"))
	r.wantData()
}

// The log cannot be trimmed past a write that can be neither flushed nor spilled.
func TestWriteHeldByAnotherTableNamesIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, spillBudget, smallSegments)
	r.table("healthy")
	r.table("wedged")
	r.breakMincs("wedged")
	r.change("wedged", 0, 1)
	r.failUnder(rigSpills, faultfs.Fault{Err: faultfs.ErrInjected})
	r.set("", "tserver.hold.time.max=200ms")
	eventually(t, "the log is full", func() bool {
		return r.fillLog("healthy") != nil && r.status().LogBytes >= 2*(32+4)<<10 && r.metric("tabletd_spill_failed_total", "table=wedged") > 0
	})
	wantError(t, r.tryChange("healthy", 0, 1), "the log holds", "table wedged can neither flush (iterator) nor spill (io)")

	r.repairDisk()
	r.unset("", "tserver.hold.time.max")
	must(t, r.fillLog("healthy"))
	r.wantData()
}

func TestScansThatNeverReturnDoNotPileUp(t *testing.T) {
	t.Parallel()
	const limit = 64
	for name, hang := range map[string]func(*rig) (hung *atomic.Int32, repair func()){
		"iterator": func(r *rig) (*atomic.Int32, func()) {
			hung := r.registerDeaf()
			r.set("t", "table.iterator.scan.deaf=5,test.Deaf")
			return hung, func() { r.unset("t", "table.iterator.scan.deaf") }
		},
		"volume": func(r *rig) (*atomic.Int32, func()) {
			hung := new(atomic.Int32)
			return hung, r.hang(func(op faultfs.Op) bool { return op.Kind == faultfs.Read && underBadVolume(op) && hung.Add(1) > 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, twoVolumes...)
			r.table("t", onBadVolume, "table.cache.block.enable=false")
			r.table("healthy")
			r.change("healthy", 0, 10)
			r.change("t", 0, 10)
			r.flush("t")
			r.wantData() // which opens the file
			hung, repair := hang(r)
			r.set("", "tserver.scan.stall.timeout=5ms")
			eventually(t, "scans fail at once", func() bool {
				_, err := r.tryScan("t", nil)
				wantError(t, err, "stalled")
				if hung.Load() > 8*limit {
					t.Fatalf("%d scans hang", hung.Load())
				}
				return strings.Contains(err.Error(), "abandoned scans")
			})
			if hung.Load() < limit {
				t.Fatalf("scans are refused with only %d hanging", hung.Load())
			}
			succeeds(t, "the other table is read", func() error { return r.ledgers["healthy"].compare(r.ctx, r.Client, "healthy") })
			repair()
			succeeds(t, "the table heals", func() error { return r.ledgers["t"].compare(r.ctx, r.Client, "t") })
		})
	}
}
