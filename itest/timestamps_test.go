package itest

import (
	"slices"
	"testing"
	"time"

	"tabletd/thrift/proxy"
)

// timestampsOf returns those of a row's entries, in scan order.
func (n *node) timestampsOf(table, row string) (all []int64) {
	n.t.Helper()
	for e, err := range n.Scan(n.ctx, table, &proxy.ScanOptions{Range: rowsFromTo(row, row+"\x00")}) {
		must(n.t, err)
		all = append(all, e.Key.Timestamp)
	}
	return all
}

func TestLogicalTimeAcrossSplitMergeCloneAndRestart(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.createBare("t", proxy.TimeType_LOGICAL, "table.constraint.1="+numericValues)
	n.write("t", wideMutation("a", 2, "1"))
	wantPrinted(t, n.timestampsOf("t", "a"), "[1 1]")
	n.write("t", stamped(put("z", "1"), 1000)) // takes a step, and does not set the clock
	wantError(t, n.Proxy.UpdateAndFlush(n.ctx, n.Credential, "t", cellsOf("z=refused")))
	n.split("t", "m")
	for _, row := range []string{"b", "b", "b", "z"} {
		n.write("t", put(row, "1"))
	}
	n = n.killAndStart()
	n.write("t", put("z", "1"))
	n.mergeAll("t")
	n.write("t", put("z", "1"))
	wantPrinted(t, n.timestampsOf("t", "b"), "[5 4 3]")
	wantPrinted(t, n.timestampsOf("t", "z"), "[1000 6 4 3]")

	must(t, n.Proxy.DeleteRows(n.ctx, n.Credential, "t", nil, nil))
	n.cloneFlushed("t", "clone")
	n = n.restart()
	for _, table := range []string{"t", "clone"} {
		n.write(table, put("a", "1"), put("b", "1"))
		wantPrinted(t, slices.Sorted(slices.Values(append(n.timestampsOf(table, "a"), n.timestampsOf(table, "b")...))), "[7 8]")
	}
}

func TestMillisTimeNeverRunsBackwards(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	before := time.Now().UnixMilli()
	n.write("t", stamped(put("explicit", "1"), 2*before))
	n.write("t", put("a", "1"), put("b", "1"))
	last := n.timestampsOf("t", "a")[0]
	if last < before || last > time.Now().UnixMilli() || n.timestampsOf("t", "b")[0] != last {
		t.Fatalf("a batch written after %d has the times %d and %d", before, last, n.timestampsOf("t", "b"))
	}
	// Each put after a delete takes the clock a step further, perhaps ahead of the wall's.
	swap := func(from, to string) {
		wantPrinted(t, result(n.Proxy.UpdateRowConditionally(n.ctx, n.Credential, "t", []byte("a"), swapValue(from, to))).of(t), "ACCEPTED")
	}
	for _, change := range []func(){
		func() { n.split("t", "m") }, func() { n.mergeAll("t") }, func() { n = n.killAndStart() }, func() { n = n.restart() },
	} {
		for range 100 {
			swap("1", "")
			swap("", "1")
		}
		last = n.timestampsOf("t", "a")[0]
		swap("1", "")
		change()
		swap("", "1")
		if now := n.timestampsOf("t", "a"); len(now) != 1 || now[0] <= last {
			t.Fatalf("after the time %d came %d", last, now)
		}
	}
}
