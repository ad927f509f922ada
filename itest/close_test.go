package itest

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// closers are the calls that close the tablet with row 50. Each makes one attempt.
var closers = map[string]func(n *node, c *thrift.Client, table string) error{
	"unload": func(n *node, c *thrift.Client, table string) error {
		return c.Admin.Unload(n.ctx, c.Credential, table, &admin.TabletOptions{})
	},
	"split": func(n *node, c *thrift.Client, table string) error {
		return c.Admin.Split(n.ctx, c.Credential, table, byteRows(rowName(50)), 0)
	},
}

// C1.
func TestSecondFlushOfACloseFails(t *testing.T) {
	t.Parallel()
	for name, closeTablet := range closers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			firstFlush := newLatch(t)
			n := startWithClass(t, firstFlush.factory())
			n.create("t", append(summingEverywhere(), "table.iterator.minc.hold=40,test.Class",
				failingMincs, mincFaultKey+".opt.skip=1", mincFaultKey+".opt.times=1")...)
			writers := n.startIncrementers("t", 2, seeded(t), nil)
			writers.awaitProgress()

			call := n.aside(func(c *thrift.Client) error { return closeTablet(n, c, "t") })
			eventually(t, "the first flush runs", firstFlush.isReached)
			writers.awaitProgress()
			firstFlush.open()
			wantRaised[*admin.Refused](t, call.result(), name+" refused", "injected fault")
			n.wantMetricAt(1, "tabletd_minc_failed_total", "table=t")
			if tablets := n.tablets("t"); len(tablets) != 1 || tablets[0].State != "open" || tablets[0].Files == 0 {
				t.Fatalf("want an open tablet with the first flush's file: %v", tablets)
			}
			writers.awaitProgress()

			eventually(t, "the failed minc is retried", func() bool { return n.tablets("t")[0].Files == 2 })
			n.set("t", "table.compaction.major.ratio=1")
			eventually(t, "the files are merged", func() bool { return n.tablets("t")[0].Files == 1 })
			writers.stop()
			writers.check(n)
			must(t, closeTablet(n, n.Client, "t"))
			must(t, n.Admin.Load(n.ctx, n.Credential, "t", &admin.TabletOptions{}))
			writers.check(n)
		})
	}
}

// C2, with one worker of each kind, so that a waiter who kept it would show.
func TestWaitingSplitBlocksNothing(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "tserver.compaction.minor.concurrent.max=1", "tserver.compaction.major.concurrent.max=1")
	n.create("repaired", failingMincs)
	n.create("deleted", failingMincs)
	n.split("repaired", "m")
	want := n.fill("repaired", 0, 100)
	n.fill("deleted", 0, 100)
	repaired, twin, deleted := n.splitAside("repaired", rowName(50)), n.splitAside("repaired", rowName(70)), n.splitAside("deleted", rowName(50))
	n.wantWaitingForRepair(repaired, "repaired", "split")
	n.wantWaitingForRepair(deleted, "deleted", "split")

	n.create("other")
	other := n.fill("other", 0, 100)
	n.split("other", rowName(50))
	n.compactFully("other")
	must(t, n.Proxy.MergeTablets(n.ctx, n.Credential, "other", nil, nil))
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "other", true))
	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "other", true))
	n.wantCells("other", other)
	n.split("repaired", "c") // this tablet has nothing to flush

	deleted.wantUnfinished()
	must(t, n.Proxy.DeleteTable(n.ctx, n.Credential, "deleted"))
	wantRaised[*proxy.TableNotFoundException](t, deleted.result(), "deleted")

	repaired.wantUnfinished()
	must(t, n.Proxy.RemoveIterator(n.ctx, n.Credential, "repaired", "fault", []proxy.IteratorScope{proxy.IteratorScope_MINC}))
	must(t, repaired.result())
	must(t, twin.result())
	n.wantSplitRows("repaired", "c", "m", rowName(50), rowName(70))
	n.wantCells("repaired", want)
}

// C3.
func TestWritersAreReroutedAroundCloses(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "tserver.memory.maps.max=256K", "tserver.wal.max.size=64K")
	n.create("t", append(summingEverywhere(), "table.scan.max.memory=1K")...)
	n.split("t", "m")
	random := seeded(t)
	anyRow := func() string { return rowName(random.IntN(100)) }
	neighbour := &admin.TabletOptions{Row: []byte("a")}
	writers := n.startIncrementers("t", 3, random, nil)
	const rounds = 15
	for range rounds {
		writers.awaitProgress()
		n.write("t", put("a", "1"))
		must(t, n.Admin.Unload(n.ctx, n.Credential, "t", neighbour))
		split := n.splitAside("t", anyRow())
		merge := n.aside(func(c *thrift.Client) error { return c.Proxy.MergeTablets(n.ctx, c.Credential, "t", []byte("m"), nil) })
		n.split("t", anyRow(), anyRow(), anyRow())
		writers.check(n)
		must(t, split.result())
		must(t, merge.result())
		must(t, n.Admin.Load(n.ctx, n.Credential, "t", neighbour))
	}
	writers.stop()
	writers.check(n)
	n.wantMetricAt(0, "tabletd_close_refused_total", "table=t")
	n.wantMetricAt(0, "tabletd_minc_failed_total", "table=t")
	n.wantMetricAt(0, "tabletd_majc_failed_total", "table=t")

	n = n.afterKill()
	writers.check(n)
	cells, err := n.tryScan("t", nil)
	must(t, err)
	wantSame(t, cells[:1], []string{fmt.Sprint("a f:q ", rounds)})
}

// writeWideRow writes one row that is far larger than a scan batch of 1K.
func (n *node) writeWideRow(table, row string) (want []string) {
	n.t.Helper()
	m := cell.Mutation{Row: []byte(row)}
	for i := range 1000 {
		m.Updates = append(m.Updates, cell.Update{Family: []byte("f"), Qualifier: fmt.Appendf(nil, "q%04d", i), Value: []byte("v")})
		want = append(want, fmt.Sprintf("%s f:q%04d v", row, i))
	}
	n.write(table, m)
	return want
}

// beginScan reads a table's first cell, and returns a function that reads on and gives all.
func (n *node) beginScan(table string) (finish func() []string) {
	n.t.Helper()
	id, err := n.Proxy.CreateScanner(n.ctx, n.Credential, table, nil)
	must(n.t, err)
	var cells []string
	read := func(k int32) (more bool) {
		n.t.Helper()
		page, err := n.Proxy.NextK(n.ctx, id, k)
		must(n.t, err)
		for _, kv := range page.Results {
			cells = append(cells, fmt.Sprintf("%s %s:%s %s", kv.Key.Row, kv.Key.ColFamily, kv.Key.ColQualifier, kv.Value))
		}
		return page.More
	}
	read(1)
	return func() []string {
		n.t.Helper()
		for read(500) {
		}
		return cells
	}
}

// closeEveryWay splits, merges, unloads and takes offline a table, and leaves it as it was.
func (n *node) closeEveryWay(table string, before func()) {
	n.t.Helper()
	before()
	n.split(table, rowName(50))
	before()
	must(n.t, n.Proxy.MergeTablets(n.ctx, n.Credential, table, nil, nil))
	before()
	must(n.t, n.Admin.Unload(n.ctx, n.Credential, table, &admin.TabletOptions{}))
	must(n.t, n.Admin.Load(n.ctx, n.Credential, table, &admin.TabletOptions{}))
	before()
	must(n.t, n.Proxy.OfflineTable(n.ctx, n.Credential, table, true))
	must(n.t, n.Proxy.OnlineTable(n.ctx, n.Credential, table, true))
}

// C3. Nothing here ends by itself, so a close that waited would never return.
func TestScansDoNotDelayAClose(t *testing.T) {
	t.Parallel()
	hold := newLatch(t)
	n := startWithClass(t, hold.factory(), "tserver.scan.stall.timeout=1h")
	n.create("t", "table.scan.max.memory=1K")
	narrow := n.fill("t", 0, 1000)
	betweenRows := n.beginScan("t")
	want := append(n.writeWideRow("t", "a"), narrow...)
	withinARow := n.beginScan("t")
	var hungCells []string
	hung := n.aside(func(c *thrift.Client) (err error) {
		own := &node{Client: c, ctx: n.ctx}
		hungCells, err = own.tryScan("t", &proxy.ScanOptions{Iterators: []*proxy.IteratorSetting{{Priority: 30, Name: "hold", IteratorClass: "test.Class"}}})
		return err
	})
	eventually(t, "a scan hangs in an iterator", hold.isReached)

	n.closeEveryWay("t", hung.wantUnfinished)
	n.split("t", rowName(300), rowName(600))
	n.compactFully("t")
	hold.open()
	must(t, hung.result())
	wantSame(t, hungCells, want)
	wantSame(t, betweenRows(), narrow)
	wantSame(t, withinARow(), want)
}

// C3.
func TestStalledMajcDoesNotDelayAClose(t *testing.T) {
	t.Parallel()
	hold := newLatch(t)
	var hanging atomic.Int64
	n := startWithClass(t, mapEntries(func(e *cell.Entry) (*cell.Entry, error) {
		hanging.Add(1)
		hold.pass()
		return e, nil
	}), "tserver.compaction.stall.timeout=1h")
	n.create("t", "table.iterator.majc.hold=30,test.Class", "table.compaction.major.ratio=1")
	var want []string
	for range 2 {
		want = n.fill("t", 0, 100)
		n.flush("t")
	}
	// Each tablet that a close leaves starts a majc of its own, and none returns.
	var started int64
	n.closeEveryWay("t", func() {
		started += int64(len(n.tablets("t")))
		eventually(t, "every tablet's majc hangs", func() bool { return hanging.Load() == started })
	})
	n.wantMetricAt(0, "tabletd_majc_completed_total", "table=t")
	n.wantMetricAt(0, "tabletd_majc_failed_total", "table=t")

	hold.open()
	eventually(t, "one merged file is all that is left", func() bool { return n.tablets("t")[0].Files == 1 && len(n.sortedFiles()) == 1 })
	n.wantCells("t", want)
}

// C5.
func TestDeleteTableNeedsNoFlush(t *testing.T) {
	t.Parallel()
	hold := newLatch(t)
	n := startWithClass(t, hold.factory(), "tserver.compaction.stall.timeout=1h")
	n.create("failing", failingMincs)
	n.create("hanging", mincFaultKey+"=30,test.Class")
	n.create("healthy")
	tables := []string{"failing", "hanging", "healthy"}
	for _, table := range tables {
		n.fill(table, 0, 100)
	}
	wantRaised[*admin.Refused](t, n.flushOnce("failing"))
	flush := n.aside(func(c *thrift.Client) error {
		return c.Proxy.FlushTable(n.ctx, c.Credential, "hanging", nil, nil, true)
	})
	eventually(t, "a minc hangs", hold.isReached)

	for _, table := range tables {
		must(t, n.Proxy.DeleteTable(n.ctx, n.Credential, table))
	}
	wantRaised[*proxy.TableNotFoundException](t, flush.result())
	eventually(t, "memory and log are let go", func() bool {
		return n.metric("tabletd_memtable_bytes")+n.metric("tabletd_minc_reserved_bytes")+n.metric("tabletd_wal_tablet_anchors") == 0
	})
	hold.open()
	eventually(t, "no file is left", func() bool { return len(n.sortedFiles()) == 0 })

	// The old writes are still in the log, and must not reach a table of the same name.
	n.create("failing")
	n.afterKill().wantCells("failing", nil)
	must(t, n.stop())
	if log := n.log.String(); strings.Contains(log, "deleted table") {
		t.Fatal("a minc that the deletion cancelled was logged as a failure")
	}
}
