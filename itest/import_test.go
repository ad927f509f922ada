package itest

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func TestImportOfAccumulosOwnFiles(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	names := []string{"I2abcdef01.rf", "I3abcdef01.rf", "all-splits.rf", "captured.rf", "ver_3.rf", "ver_7.rf"}
	copyShared(t, dir+"/in", names...)
	n.createBare("t", proxy.TimeType_MILLIS, "table.groups.enabled=a,b", "table.group.a=cf_000002,cf_000003", "table.group.b=tf")
	n.split("t", "20000101", "r_000333", "r_000666")
	must(t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "t", dir+"/in", "", false))

	// An export shows all that is stored, whatever its label.
	n.export("t", dir+"/out")
	var got, want []string
	for i := range 4 {
		cells, _ := readRFile(t, fmt.Sprintf("%s/out/A%07d.rf", dir, i))
		got = append(got, cells...)
	}
	for _, name := range names {
		cells, _ := readRFile(t, dir+"/in/"+name)
		want = append(want, cells...)
	}
	wantPrinted(t, len(got), "24694")
	wantSame(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	n.wantScan("t", &proxy.ScanOptions{Range: rowsFromTo("r_000500", "r_000501"), Columns: []*proxy.ScanColumn{{ColFamily: []byte("cf_000003")}}},
		"r_000500 cf_000003:cq_000000 500", "r_000500 cf_000003:cq_000000 500")
}

func TestImportedKeysAreLaterThanEarlierWritesAndEarlierThanLaterOnes(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	n.createBare("t", proxy.TimeType_MILLIS, "table.compaction.major.ratio=100")
	n.split("t", "b")
	n.writeEntries("t", "a f:q [] 5 flushed", "c f:q [] 5 doomed", "d f:q [] 9 -")
	n.flush("t")
	n.writeEntries("t", "a f:q [] 5 unflushed")
	writeRFile(t, dir+"/1.rf", "a f:q [] 5 second", "a f:q [] 5 first", "c f:q [] 6 -", "d f:q [] 8 hidden")
	writeRFile(t, dir+"/2.rf", "a f:q [] 5 third", "c f:q [] 7 kept")
	before := treeOf(t, dir)
	done := n.importFiles("t", dir)
	wantPrinted(t, []any{done.Operation, done.Files, done.Tablets, done.Cells}, "[importDirectory 2 2 6]")
	n.writeEntries("t", "a f:q [] 5 later")

	var want []string
	for _, value := range strings.Fields("later third second first unflushed flushed") {
		want = append(want, "a f:q [] 5 "+value)
	}
	want = append(want, "c f:q [] 7 kept")
	for _, step := range []func(){func() {}, func() { n = n.restart() }, func() { n.mergeAll("t") }, func() { n.compactFully("t") }} {
		step()
		wantSame(t, n.detailed("t"), want)
	}
	wantSame(t, treeOf(t, dir), before)
}

func TestImportOfMoreFilesThanAreMergedAtOnce(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	n.createBare("t", proxy.TimeType_MILLIS, "table.compaction.major.ratio=100")
	var want []string
	for i := range 150 {
		want = slices.Insert(want, 0, fmt.Sprintf("a f:q [] 1 %d", i))
		writeRFile(t, fmt.Sprintf("%s/%03d.rf", dir, i), want[0])
	}
	n.importFiles("t", dir)
	wantSame(t, n.detailed("t"), want)
	wantPrinted(t, n.tablets("t")[0].Files, "3")
}

func TestImportOfALargeTabletIsSharedByWorkers(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	n.createBare("t", proxy.TimeType_MILLIS, "table.groups.enabled=g", "table.group.g=f")
	large, small := numbered(0, 200, "f:q [] 1 "+strings.Repeat("v", 100<<10)), numbered(0, 200, "other:q [] 1 v")
	writeRFile(t, dir+"/1.rf", large...)
	writeRFile(t, dir+"/2.rf", small...)
	n.importFiles("t", dir)
	wantPrinted(t, n.tablets("t")[0].Files, fmt.Sprint(min(runtime.GOMAXPROCS(0), 2)))
	wantSame(t, n.detailed("t"), slices.Sorted(slices.Values(slices.Concat(large, small))))
}

func TestImportSetsTime(t *testing.T) {
	t.Parallel()
	dir := newImportDir(t)
	n := startOnMem(t, "general.import.dirs="+dir)
	writeRFile(t, dir+"/1.rf", "a f:q [] 900 new", "a f:q [] 800 old", "a f:q [] 700 -", "a f:q [] 600 deleted",
		"b f:q [] 900 -", "b f:q [] 800 deleted", "z f:q [] 900 z")
	n.createBare("logical", proxy.TimeType_LOGICAL)
	n.split("logical", "m")
	n.write("logical", put("a", "covered"), put("b", "covered"), put("c", "c"))
	must(t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "logical", dir, "", true))
	for _, n := range []*node{n.afterKill(), n} {
		n.write("logical", put("y", "next"))
		wantSame(t, n.detailed("logical"), []string{"a f:q [] 4 new", "a f:q [] 4 old", "c f:q [] 3 c", "y f:q [] 2 next", "z f:q [] 1 z"})
	}

	n.create("millis")
	n.write("millis", erase("z"))
	began := time.Now().UnixMilli()
	must(t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "millis", dir, "", true))
	n.wantCells("millis", []string{"a f:q new", "z f:q z"})
	if stamp := entryOf(n.detailed("millis")[0]).Key.Timestamp; stamp < began || stamp > time.Now().UnixMilli()+1 {
		t.Fatalf("an import that began at %d is stamped %d", began, stamp)
	}

	// While a tablet's clock is ahead of the wall's, it stands still.
	writeExportMetadata(t, dir+"/ahead", "", "1< srv time M9000000000000", "1< ~tab ~pr \x00")
	n.importFiles("ahead", dir+"/ahead")
	must(t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "ahead", dir, "", true))
	n.write("ahead", put("b", "later"))
	n.wantCells("ahead", []string{"a f:q new", "a f:q old", "b f:q later", "z f:q z"})
}

func TestImportFollowsSplitsMergesAndWritesThatOvertakeIt(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	n.createBare("t", proxy.TimeType_MILLIS)
	n.split("t", rowName(20), rowName(40))
	want := numbered(0, 60, "f:q [] 1 imported")
	writeRFile(t, dir+"/1.rf", want...)
	held := n.holdNextFile()
	importing := n.importAside("t", dir)
	eventually(t, "the import writes", held.isReached)

	running := result(n.Admin.Transfers(n.ctx, n.Credential)).of(t)
	wantPrinted(t, fmt.Sprint(len(running), running[0].Operation, running[0].Stage, running[0].ExpectedCells), "1importDirectoryrewriting60")
	other := n.newUser("other")
	wantPrinted(t, len(result(other.Admin.Transfers(n.ctx, other.Credential)).of(t)), "0")
	n.mergeAll("t")
	n.split("t", rowName(10), rowName(30))
	n.writeEntries("t", "z f:q [] 1 written")
	n.compactFully("t") // which has the cleaner look
	wantSame(t, n.detailed("t"), []string{"z f:q [] 1 written"})

	held.open()
	must(t, importing.result())
	want = append(want, "z f:q [] 1 written")
	wantSame(t, n.detailed("t"), want)
	wantSame(t, n.restart().detailed("t"), want)
}

func TestImportedDeletesSurviveAFullMajcThatWasRunning(t *testing.T) {
	t.Parallel()
	dir, held := newImportDir(t), newLatch(t)
	n := startWithClass(t, held.factory(), "general.import.dirs="+dir)
	n.createBare("t", proxy.TimeType_MILLIS)
	n.writeEntries("t", "a f:q [] 1 doomed", "b f:q [] 1 written")
	n.flush("t")
	compacting := n.aside(func(c *thrift.Client) error {
		return c.Proxy.CompactTable(n.ctx, c.Credential, "t", nil, nil, []*proxy.IteratorSetting{iteratorAt(5, "held", "test.Class")}, false, true, nil, nil)
	})
	eventually(t, "the majc runs", held.isReached)
	writeRFile(t, dir+"/1.rf", "a f:q [] 2 -", "b f:q [] 1 imported")
	n.importFiles("t", dir)
	held.open()
	must(t, compacting.result())
	wantSame(t, n.detailed("t"), []string{"b f:q [] 1 imported", "b f:q [] 1 written"})
}

func TestImportIntoATableWhoseMincsFail(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	breakMincs := func() { n.set("t", rigFaultProperty+"=5,"+iterator.FaultClass) }
	n.createBare("t", proxy.TimeType_MILLIS)
	writeRFile(t, dir+"/1.rf", "a f:q [] 1 imported")
	breakMincs()
	n.writeEntries("t", "a f:q [] 1 before")
	wantRaised[*admin.Refused](t, errorOf(n.tryImport("t", dir)), "fault")
	wantSame(t, n.detailed("t"), []string{"a f:q [] 1 before"})

	waiting := n.aside(func(c *thrift.Client) error { return c.Proxy.ImportDirectory(n.ctx, c.Credential, "t", dir, "", false) })
	n.awaitFailedMincs("t", n.failedMincCount("t")+1)
	waiting.wantUnfinished()
	n.unset("t", rigFaultProperty)
	must(t, waiting.result())

	// Once past its flush an import needs no minc, and goes beneath what is spilled meanwhile.
	writeRFile(t, dir+"/1.rf", "a f:q [] 1 again")
	held := n.holdNextFile()
	importing := n.importAside("t", dir)
	eventually(t, "the import writes", held.isReached)
	breakMincs()
	during := "a f:q [] 1 " + strings.Repeat("x", 20<<10)
	n.writeEntries("t", during)
	n.set("", "tserver.memory.maps.max=16K")
	eventually(t, "the table spills", func() bool { return n.tablets("t")[0].Spills > 0 })
	held.open()
	must(t, importing.result())
	want := []string{during, "a f:q [] 1 again", "a f:q [] 1 imported", "a f:q [] 1 before"}
	wantSame(t, n.detailed("t"), want)
	n.unset("t", rigFaultProperty)
	n.flush("t")
	wantSame(t, n.detailed("t"), want)
}

// watchAtomicity scans until the import has ended, and fails if a cell is missing after one was seen.
func watchAtomicity(n *node, table string, importing asideCall, want []string) {
	n.t.Helper()
	var ended atomic.Bool
	failure := make(chan error, 1)
	go func() {
		failure <- importing.result()
		ended.Store(true)
	}()
	for last, seen := false, false; !last; {
		last = ended.Load()
		got := n.detailed(table)
		if wantSame(n.t, got, want[len(want)-len(got):]); last {
			must(n.t, <-failure)
		}
		if (seen || last) && len(got) != len(want) {
			n.t.Fatalf("a scan after the import found %d cells of %d", len(got), len(want))
		}
		seen = len(got) > 0
	}
}

func TestImportIntoMoreTabletsThanOneCatalogWriteHolds(t *testing.T) {
	t.Parallel()
	dir := newImportDir(t)
	n := startOnMem(t, "general.import.dirs="+dir)
	n.create("t")
	n.split("t", rowNames(0, 300, 1)...)
	want := numbered(0, 300, "f:q [] 1 v")
	writeRFile(t, dir+"/1.rf", want...)
	watchAtomicity(n, "t", n.importAside("t", dir), want)
	wantSame(t, n.afterKill().detailed("t"), want)
}

func TestFailedImportChangesNothing(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	n.create("t")
	n.split("t", rowName(100))
	writeRFile(t, dir+"/a.rf", numbered(0, 100, "f:q [] 1 good")...)
	writeRFile(t, dir+"/b.rf", numbered(100, 900, "f:q [] 1 good")...)
	whole := result(os.ReadFile(dir + "/b.rf")).of(t)
	flipped := slices.Clone(whole)
	flipped[len(flipped)/3] ^= 4
	wantUntouched := func() {
		t.Helper()
		eventually(t, "the import's files are gone", func() bool {
			return len(result(n.Admin.Transfers(n.ctx, n.Credential)).of(t))+len(n.sortedFiles()) == 0
		})
		n.wantCells("t", nil)
	}
	for cause, content := range map[string][]byte{"corrupt RFile": flipped, "was it copied whole": whole[:len(whole)-9], "not an RFile": []byte(strings.Repeat("text\n", 20))} {
		saveFile(t, dir+"/b.rf", content)
		before := treeOf(t, dir)
		wantRaised[*admin.InvalidArgument](t, errorOf(n.tryImport("t", dir)), dir+"/b.rf", cause)
		wantUntouched()
		wantSame(t, treeOf(t, dir), before)
	}
	saveFile(t, dir+"/b.rf", whole)

	user := n.newUser("loader")
	for _, c := range []struct {
		cause     string
		meanwhile func(caller *thrift.Client)
	}{
		{"", func(caller *thrift.Client) {
			_ = caller.Close()
			eventually(t, "the server notices", func() bool { return n.metric("tabletd_transfers_running") == 0 })
		}},
		{"changed during the import", func(*thrift.Client) {
			for _, name := range []string{"/a.rf", "/b.rf"} {
				must(t, os.Chtimes(dir+name, time.Time{}, time.Unix(1, 0)))
			}
		}},
		{"PERMISSION_DENIED", func(*thrift.Client) {
			must(t, n.Proxy.RevokeTablePermission(n.ctx, n.Credential, "loader", "t", proxy.TablePermission_BULK_IMPORT))
		}},
		{"offline", func(*thrift.Client) { must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "t", true)) }},
	} {
		n.allow("loader", "t", proxy.TablePermission_BULK_IMPORT)
		held, caller := n.holdNextFile(), user.sameLogin()
		importing := n.aside(func(*thrift.Client) error { return errorOf(n.through(caller).tryImport("t", dir)) })
		eventually(t, "the import writes", held.isReached)
		c.meanwhile(caller)
		held.open()
		wantError(t, importing.result(), c.cause)
		must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "t", true))
		wantUntouched()
	}
	n.wantMetricAt(7, "tabletd_transfers_total", "operation=importDirectory", "outcome=failed")
	n.importFiles("t", dir)
	n.wantMetricAt(900, "tabletd_transferred_cells_total", "operation=importDirectory")
}

func TestImportDirectoryRaisesAsAccumuloDoes(t *testing.T) {
	t.Parallel()
	dir := newImportDir(t)
	n := start(t, server.Options{FS: faultfs.NewMem(), SharedSecret: "secret", Properties: pairs("general.import.dirs=" + dir)})
	n.create("t")
	n.create("offline")
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "offline", true))
	writeRFile(t, dir+"/in/1.rf", "a f:q [] 1 v", "b f:q [a&|b] 1 mislabelled")
	writeRFile(t, dir+"/in/sub/2.rf", "c f:q [] 1 skipped")
	for _, name := range []string{"in/notes.txt", "in/_SUCCESS", "in/.1.rf.crc", "in/._1.rf", "used/failed.rf"} {
		saveFile(t, dir+"/"+name, nil)
	}
	must(t, os.Mkdir(dir+"/empty", 0o700))
	try := func(table, in, failures string) error {
		return n.Proxy.ImportDirectory(n.ctx, n.Credential, table, dir+in, dir+failures, false)
	}
	wantRaised[*proxy.TableNotFoundException](t, try("missing", "/in", "/empty"))
	wantRaised[*proxy.AccumuloException](t, try("offline", "/in", "/empty"), "TableOfflineException")
	wantRaised[*proxy.AccumuloException](t, try("accumulo.metadata", "/in", "/empty"), "read-only")
	wantRaised[*proxy.AccumuloException](t, try("t", "/missing", "/empty"), "no such file")
	wantRaised[*proxy.AccumuloException](t, try("t", "/in/1.rf", "/empty"), "not a directory")
	wantRaised[*proxy.AccumuloException](t, try("t", "/empty", "/empty"), "no files named *.rf")
	wantRaised[*proxy.AccumuloException](t, try("t", "/in", "/missing"), "the failure directory", "no such file")
	wantRaised[*proxy.AccumuloException](t, try("t", "/in", "/used"), "the failure directory", "is not empty")
	must(t, syscall.Mkfifo(dir+"/used/pipe.rf", 0o600))
	must(t, os.Remove(dir+"/used/failed.rf"))
	wantRaised[*proxy.AccumuloException](t, try("t", "/used", "/empty"), "pipe.rf", "not a regular file")
	n.wantCells("t", nil)
	must(t, try("t", "/in", "/empty"))
	must(t, n.Proxy.ImportDirectory(n.ctx, []byte("secret"), "t", "file://"+dir+"/in", "hdfs://ignored", false))
	wantWarnings(t, n.importFiles("t", dir+"/in"), `(2 in all): ["notes.txt" "sub"]`, "malformed visibility label (1 in all)")
	n.authorize("root", "a", "b")
	n.wantCells("t", []string{"a f:q v"})
	if log := n.log.String(); !strings.Contains(log, "operation=importDirectory table=t directory="+dir+"/in user=root files=1 cells=2") || strings.Contains(log, "a&|b") {
		t.Fatal("the log lacks the import, or has its label")
	}
}

func TestImportsAndExportsReachOnlyTheAllowedDirectories(t *testing.T) {
	t.Parallel()
	top := newImportDir(t)
	allowed, outside := top+"/allowed", top+"/allowed-not"
	for _, dir := range []string{outside, allowed + "/good"} {
		writeRFile(t, dir+"/1.rf", "a f:q [] 1 "+dir)
		writeExportMetadata(t, dir, "", "1< file /1.rf 1,1", "1< srv time M0", "1< ~tab ~pr \x00")
	}
	for link, target := range map[string]string{
		"absolute": outside, "relative": "../allowed-not", "within": "good",
		"files/1.rf": "../../allowed-not/1.rf", "files/exportMetadata.zip": "../good/exportMetadata.zip",
		"zip/1.rf": "../../allowed-not/1.rf", "zip/exportMetadata.zip": outside + "/exportMetadata.zip",
	} {
		must(t, os.MkdirAll(allowed+"/"+link[:max(strings.Index(link, "/"), 0)], 0o700))
		must(t, os.Symlink(target, allowed+"/"+link))
	}
	n := startOnMem(t, "general.import.dirs="+top+"/second, "+allowed)
	n.create("t")
	n.create("source")
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "source", true))
	before := treeOf(t, top)
	for path, cause := range map[string]string{
		outside: "not within general.import.dirs", top: "not within", allowed + "/../allowed-not": "not within", "file://" + outside: "not within",
		allowed + "/absolute": "escapes", allowed + "/relative": "escapes", allowed + "/relative/new": "escapes",
		"allowed/good": "not an absolute path", "": "not an absolute path", "hdfs://namenode" + allowed + "/good": "not an absolute path",
		top + "/second": "cannot be used",
	} {
		wantRaised[*proxy.AccumuloException](t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "t", path, "", false), cause)
		wantRaised[*proxy.AccumuloException](t, n.Proxy.ImportTable(n.ctx, n.Credential, "new", path), cause)
		wantRaised[*proxy.AccumuloException](t, n.Proxy.ExportTable(n.ctx, n.Credential, "source", path), cause)
		wantRaised[*admin.InvalidArgument](t, errorOf(n.tryImport("t", path)), cause)
	}
	for _, path := range []string{allowed + "/files", allowed + "/zip"} {
		wantError(t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "t", path, "", false), "escapes")
		wantError(t, n.Proxy.ImportTable(n.ctx, n.Credential, "new", path), "escapes")
		wantError(t, n.Proxy.ExportTable(n.ctx, n.Credential, "source", path), "overwrites nothing")
	}
	wantError(t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "t", allowed+"/good", outside, false), "the failure directory", "not within")
	wantSame(t, treeOf(t, top), before)

	// Of a path in the metadata only the last part counts, and that must name a file.
	for path, cause := range map[string]string{outside + "/1.rf": "no such file", "../../allowed-not/1.rf": "no such file", "/..": "not the name of a file", "/": "not the name of a file"} {
		writeExportMetadata(t, allowed+"/named", "", "1< file "+path+" 1,1", "1< srv time M0", "1< ~tab ~pr \x00")
		wantError(t, n.Proxy.ImportTable(n.ctx, n.Credential, "new", allowed+"/named"), cause)
	}
	n.wantCells("t", nil)
	n.importFiles("new", allowed+"/named/../within")
	n.wantCells("new", []string{"a f:q " + allowed + "/good"})

	// Only the site may say where.
	wantError(t, n.Proxy.SetProperty(n.ctx, n.Credential, "general.import.dirs", top), "site file")
	n.set("t", "general.import.dirs="+top)
	wantError(t, n.Proxy.ImportDirectory(n.ctx, n.Credential, "t", outside, "", false), "not within")
	o := n.options
	o.FS, o.Properties = faultfs.NewMem(), maps.Clone(o.Properties)
	o.Properties["general.import.dirs"] = "relative"
	wantError(t, errorOf(tryStart(t, o)), "general.import.dirs", "absolute")
	wantError(t, errorOf(startOnMem(t).tryImport("new", allowed+"/good")), "imports and exports are off")
}
