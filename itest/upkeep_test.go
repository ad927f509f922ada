package itest

// What a server does to its files unasked: merging them, splitting tablets, and removal.

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/admin"
)

// addFiles flushes count files of 100 rows each.
func (n *node) addFiles(table string, count int, want []string) []string {
	n.t.Helper()
	for range count {
		want = append(want, n.fill(table, len(want), len(want)+100)...)
		n.flush(table)
	}
	return want
}

func (n *node) awaitFileCount(table string, most int32) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("table %s has at most %d files", table, most), func() bool { return n.tablets(table)[0].Files <= most })
}

func TestMajcByRatio(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	want := n.fill("t", 0, 5000)
	n.flush("t")
	large := n.sortedFiles()[0]

	// Three files cannot add up to more than three times their largest. Four like ones do.
	want = n.addFiles("t", 4, want)
	n.awaitFileCount("t", 2)
	eventually(t, "the inputs are removed", func() bool { return len(n.sortedFiles()) == 2 })
	n.wantMetricAt(1, "tabletd_majc_completed_total", "table=t")
	if !slices.Contains(n.sortedFiles(), large) {
		t.Fatal("the large file was rewritten for the sake of small ones")
	}
	n.wantCells("t", want)

	n.set("t", "table.compaction.major.ratio=1")
	n.awaitFileCount("t", 1)
	n.wantCells("t", want)
}

func TestMajcOfSomeFilesKeepsDeletes(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	want := n.fill("t", 0, 5000)
	n.flush("t")
	for i := range 4 {
		n.write("t", erase(rowName(i)))
		n.flush("t")
	}
	n.awaitFileCount("t", 2)
	n.wantCells("t", want[4:])
}

func TestMajcAboveTableFileMax(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", noMajcs, "table.file.max=5")
	want := n.addFiles("t", 5, nil)
	n.wantMetricAt(0, "tabletd_majc_completed_total", "table=t")
	want = n.addFiles("t", 1, want)
	n.awaitFileCount("t", 5)
	n.set("t", "table.file.max=1")
	n.awaitFileCount("t", 1)
	n.wantCells("t", want)
}

func TestSplitBySize(t *testing.T) {
	t.Parallel()
	const threshold = 32 << 10
	n := startOnMem(t)
	settings := []string{fmt.Sprint("table.split.threshold=", threshold), "table.file.compress.type=none", "table.file.compress.blocksize=1K"}
	n.create("one_row", settings...)
	n.set("one_row", "table.split.threshold=2K")
	oneRow := n.writeWideRow("one_row", "a")
	n.flush("one_row")

	n.create("t", settings...)
	want := n.fillKilobytes("t", 300, func() {})
	n.flush("t")
	eventually(t, "every tablet is within the threshold", func() bool {
		return !slices.ContainsFunc(n.tablets("t"), func(t *admin.TabletInfo) bool { return t.FileBytes > threshold })
	})
	tablets := n.tablets("t")
	for _, tablet := range tablets {
		if tablet.FileBytes < threshold/4 {
			t.Fatalf("a split far from the middle left %v", tablet)
		}
	}
	if files := n.sortedFiles(); len(tablets) < 10 || len(files) != 2 {
		t.Fatalf("%d tablets over files %q; a split rewrites no data", len(tablets), files)
	}
	n.wantCells("t", want)

	if tablets := n.tablets("one_row"); len(tablets) != 1 || tablets[0].FileBytes <= 2<<10 {
		t.Fatalf("want one tablet over the threshold, since a row is never cut: %v", tablets)
	}
	n.wantCells("one_row", oneRow)
	n.afterKill().wantCells("t", want)
}

func TestSplitBySizeResumesAfterARepair(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", "table.file.compress.type=none")
	want := n.fillKilobytes("t", 100, func() {})
	n.flush("t")
	want = append(want, n.fill("t", 100, 110)...)
	n.set("t", failingMincs, "table.split.threshold=80K")
	n.awaitFailedMincs("t", 2)
	n.wantTabletStates("t", "open")
	n.unset("t", mincFaultKey)
	eventually(t, "the tablet splits", func() bool { return len(n.tablets("t")) == 2 })
	n.wantCells("t", want)
}

// awaitCleaning returns once the cleaner has made a whole pass that began after the call.
func (n *node) awaitCleaning() {
	n.t.Helper()
	for range 2 {
		before := n.sortedFiles()
		n.create("litter")
		n.addFiles("litter", 1, nil)
		must(n.t, n.Proxy.DeleteTable(n.ctx, n.Credential, "litter"))
		eventually(n.t, "a deleted table's file is removed", func() bool {
			return !slices.ContainsFunc(n.sortedFiles(), func(path string) bool { return !slices.Contains(before, path) })
		})
	}
}

func TestSharedFileGoesWithItsLastReference(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	want := n.addFiles("t", 1, nil)
	shared := n.sortedFiles()[0]
	n.split("t", rowName(50))
	last := &admin.TabletOptions{Row: []byte("z")}
	must(t, n.Admin.Unload(n.ctx, n.Credential, "t", last))
	must(t, n.Proxy.CompactTable(n.ctx, n.Credential, "t", nil, []byte(rowName(50)), nil, false, true, nil, nil))
	n.awaitCleaning()
	if files := n.sortedFiles(); len(files) != 2 || !slices.Contains(files, shared) {
		t.Fatalf("the unloaded tablet still needs %s, and there are %q", shared, files)
	}

	must(t, n.Admin.Load(n.ctx, n.Credential, "t", last))
	n.compactFully("t")
	eventually(t, "only the two outputs are left", func() bool {
		files := n.sortedFiles()
		return len(files) == 2 && !slices.Contains(files, shared)
	})
	n.wantCells("t", want)

	must(t, n.Proxy.DeleteTable(n.ctx, n.Credential, "t"))
	eventually(t, "the deleted table's files are gone", func() bool { return len(n.sortedFiles()) == 0 })
}

func TestFileStaysWhileAScanNeedsIt(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", "table.scan.max.memory=1K", "table.file.compress.blocksize=256", "table.cache.block.enable=false")
	want := n.writeWideRow("t", "a")
	n.flush("t")
	input := n.sortedFiles()[0]
	finish := n.beginScan("t")
	n.compactFully("t")
	n.awaitCleaning()
	if files := n.sortedFiles(); len(files) != 2 || !slices.Contains(files, input) {
		t.Fatalf("a scan is within a row of %s, and there are %q", input, files)
	}
	wantSame(t, finish(), want)
	eventually(t, "the file goes once the scan is past it", func() bool { return !slices.Contains(n.sortedFiles(), input) })
}

func (n *node) logSegmentFiles() []string {
	n.t.Helper()
	return slices.DeleteFunc(pathsUnder(n.t, n.options.FS, "/data/wal"), func(path string) bool { return !strings.HasSuffix(path, ".seg") })
}

func TestLogSegmentsGoOnceNothingNeedsThem(t *testing.T) {
	t.Parallel()
	const segment, currentAndSpares = 16 << 10, 3
	n := startOnMem(t, fmt.Sprint("tserver.wal.max.size=", segment))
	fillLog := func(table string) {
		n.create(table)
		n.fillKilobytes(table, 200, func() {})
		if files := n.logSegmentFiles(); len(files) < 200<<10/segment {
			t.Fatalf("200 KiB of unflushed writes in %q", files)
		}
	}
	awaitShortLog := func() {
		t.Helper()
		eventually(t, "the log is short again", func() bool {
			return len(n.logSegmentFiles()) <= currentAndSpares && n.metric("tabletd_wal_bytes") <= segment
		})
	}
	fillLog("flushed")
	n.flush("flushed")
	awaitShortLog()
	fillLog("deleted")
	must(t, n.Proxy.DeleteTable(n.ctx, n.Credential, "deleted"))
	awaitShortLog()
	fillLog("recovered")
	n = n.afterKill()
	awaitShortLog()
	must(t, n.stop())
	wantSame(t, pathsUnder(t, n.options.FS, "/data/wal"), nil)
}

// K5.
func TestUncommittedFileGoesAfterACrash(t *testing.T) {
	t.Parallel()
	hold := newLatch(t)
	n := startWithClass(t, hold.factory())
	n.create("t", "table.iterator.majc.hold=30,test.Class")
	want := n.addFiles("t", 1, nil)
	kept := n.sortedFiles()
	must(t, n.Proxy.CompactTable(n.ctx, n.Credential, "t", nil, nil, nil, false, false, nil, nil))
	eventually(t, "a majc is writing its file", func() bool { return hold.isReached() && len(n.sortedFiles()) == 2 })
	must(t, n.Proxy.CancelCompaction(n.ctx, n.Credential, "t"))

	disk := n.options.FS.(*faultfs.Mem).Clone()
	strangers := []string{"/data/files/notes.txt", "/data/files/zz_unknownrun_1.tsf"}
	for _, path := range strangers {
		file, err := disk.OpenFile(path, os.O_WRONLY|os.O_CREATE)
		must(t, err)
		must(t, file.Close())
	}
	n = start(t, server.Options{FS: disk})
	n.awaitCleaning()
	wantSame(t, n.sortedFiles(), append(kept, strangers...))
	n.wantCells("t", want)
}
