package itest

import (
	"fmt"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/admin"
)

// wantFlushStates compares each tablet, as "flush id/files/whether it has memory".
func (n *node) wantFlushStates(table string, want ...string) {
	n.t.Helper()
	var got []string
	for _, tablet := range n.tablets(table) {
		got = append(got, fmt.Sprintf("%d/%d/%t", tablet.FlushId, tablet.Files, tablet.MemtableBytes > 0))
	}
	wantSame(n.t, got, want)
}

func TestRangedFlushAndFlushIDs(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", noMajcs)
	n.split("t", "b", "d", "f")
	n.write("t", put("a", "1"), put("c", "1"), put("e", "1"), put("g", "1"))

	// The range leaves out its start and takes in its end.
	must(t, n.Proxy.FlushTable(n.ctx, n.Credential, "t", []byte("b"), []byte("d"), true))
	n.wantFlushStates("t", "0/0/true", "1/1/false", "0/0/true", "0/0/true")
	// A tablet with nothing in memory records the id without a file.
	must(t, n.Proxy.FlushTable(n.ctx, n.Credential, "t", []byte("c"), []byte("e"), true))
	n.wantFlushStates("t", "0/0/true", "2/1/false", "2/1/false", "0/0/true")
	must(t, n.Admin.Flush(n.ctx, n.Credential, "t", &admin.TabletOptions{Row: []byte("b")}))
	n.wantFlushStates("t", "3/1/false", "2/1/false", "2/1/false", "0/0/true")
	must(t, n.Proxy.FlushTable(n.ctx, n.Credential, "t", []byte("f"), nil, false))
	n.awaitFlushed("t")
	n.wantFlushStates("t", "3/1/false", "2/1/false", "2/1/false", "4/1/false")

	wantError(t, n.Proxy.FlushTable(n.ctx, n.Credential, "t", []byte("d"), []byte("b"), true), "start row must be less than end row")
	n = n.restart()
	n.flush("t")
	n.wantFlushStates("t", "5/1/false", "5/1/false", "5/1/false", "5/1/false")
	n.wantCells("t", []string{"a f:q 1", "c f:q 1", "e f:q 1", "g f:q 1"})
}

func TestFlushWithoutWaitReturnsBeforeTheMinc(t *testing.T) {
	t.Parallel()
	hold := newLatch(t)
	n := startWithClass(t, hold.factory())
	n.create("t", mincFaultKey+"=30,test.Class")
	want := n.fill("t", 0, 100)
	n.requestFlush("t")
	eventually(t, "the minc runs", hold.isReached)

	// M2: what is frozen stays readable and counted, and later writes go beside it.
	frozen := n.tablets("t")[0].MemtableBytes
	want = append(want, n.fill("t", 100, 110)...)
	n.wantCells("t", want)
	n.wantMetricAt(int(frozen), "tabletd_minc_reserved_bytes")
	hold.open()
	eventually(t, "the minc is committed", func() bool { return n.metric("tabletd_minc_completed_total", "table=t") == 1 })
	n.wantFlushStates("t", "1/1/true")
	n.wantCells("t", want)
}

// fillKilobytes writes rows of 1 KiB, ten to a call, and calls each after every call.
func (n *node) fillKilobytes(table string, rows int, each func()) (want []string) {
	n.t.Helper()
	value := strings.Repeat("v", 1024)
	for first := 0; first < rows; first += 10 {
		var batch []cell.Mutation
		for i := first; i < first+10; i++ {
			batch, want = append(batch, put(rowName(i), value)), append(want, rowName(i)+" f:q "+value)
		}
		n.write(table, batch...)
		each()
	}
	return want
}

func (n *node) serverTotals() *admin.ServerStatus {
	n.t.Helper()
	status, err := n.Admin.Status(n.ctx, n.Credential)
	must(n.t, err)
	return status
}

func TestMemoryPressureStartsMincs(t *testing.T) {
	t.Parallel()
	const budget, oneCall = 256 << 10, 16 << 10
	n := startOnMem(t, fmt.Sprint("tserver.memory.maps.max=", budget))
	want := map[string][]string{}
	for _, table := range []string{"one", "two", "three"} { // they share the budget
		n.create(table)
		want[table] = n.fillKilobytes(table, 500, func() {
			if used := n.serverTotals().MemoryUsedBytes; used > budget+oneCall {
				t.Fatalf("memtables hold %d bytes", used)
			}
		})
	}
	for table, cells := range want {
		if tablet := n.tablets(table)[0]; tablet.Files == 0 || tablet.FlushId != 0 {
			t.Fatalf("table %s should have files that nobody asked for: %v", table, tablet)
		}
		n.wantCells(table, cells)
	}
}

// One cell of a quiet table holds the log's first segment, and memory is never short.
func TestLogLengthStartsMincs(t *testing.T) {
	t.Parallel()
	const budget, segment = 256 << 10, 32 << 10
	n := startOnMem(t, fmt.Sprint("tserver.memory.maps.max=", budget), fmt.Sprint("tserver.wal.max.size=", segment))
	n.create("quiet")
	n.create("busy")
	n.write("quiet", put("a", "1"))
	for round := range 40 {
		n.fillKilobytes("busy", 50, func() {
			if live := n.serverTotals().LogBytes; live > 3*segment+2*budget {
				t.Fatalf("the live log has %d bytes", live)
			}
		})
		if n.flush("busy"); round == 0 {
			n.wantFlushStates("quiet", "0/0/true")
		}
	}
	n.wantFlushStates("quiet", "0/1/false")
	n.afterKill().wantCells("quiet", []string{"a f:q 1"})
}

func TestIdlenessStartsAMinc(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("patient")
	n.create("idle", "table.compaction.minor.idle=100ms")
	n.fill("patient", 0, 10)
	want := n.fill("idle", 0, 10)
	n.awaitFlushed("idle")
	n.wantFlushStates("idle", "0/1/false")
	n.wantFlushStates("patient", "0/0/true")
	n.wantCells("idle", want)
}

func TestEveryCloseFlushes(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", noMajcs, "table.durability=none")
	var want []string
	closes := 0
	writeMore := func() {
		n.wantMetricAt(0, "tabletd_memtable_bytes")
		n.wantMetricAt(closes, "tabletd_minc_completed_total", "table=t")
		want = append(want, n.fill("t", closes, closes+1)...)
		closes++
	}
	n.closeEveryWay("t", writeMore)
	writeMore()
	n = n.restart()
	n.wantFlushStates("t", "0/5/false")
	n.wantCells("t", want)
}
