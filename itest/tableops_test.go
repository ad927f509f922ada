package itest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/proxy"
	"tabletd/volume"
)

// dataFileOps counts what a server does to its data files.
type dataFileOps struct {
	volume.FS
	creates, reads, bytesRead atomic.Int64
}

type countedFile struct {
	volume.File
	ops *dataFileOps
}

func (ops *dataFileOps) OpenFile(path string, flag int) (volume.File, error) {
	file, err := ops.FS.OpenFile(path, flag)
	if err != nil || !strings.Contains(path, "/files/") {
		return file, err
	}
	if flag&os.O_CREATE != 0 {
		ops.creates.Add(1)
	}
	return countedFile{file, ops}, nil
}

func (f countedFile) ReadAt(p []byte, offset int64) (int, error) {
	f.ops.reads.Add(1)
	f.ops.bytesRead.Add(int64(len(p)))
	return f.File.ReadAt(p, offset)
}

func startCounting(t *testing.T, properties ...string) (*node, *dataFileOps) {
	ops := &dataFileOps{FS: faultfs.NewMem()}
	return start(t, server.Options{FS: ops, Properties: pairs(properties...)}), ops
}

func growthOf(counter *atomic.Int64, during func()) int64 {
	before := counter.Load()
	during()
	return counter.Load() - before
}

func TestReshapingWritesNoDataFile(t *testing.T) {
	t.Parallel()
	n, ops := startCounting(t)
	ctx, root := n.ctx, n.Credential
	n.create("t")
	want := n.fill("t", 0, 1000)
	n.flush("t")
	wantPrinted(t, ops.creates.Load(), "1")
	n.split("t", rowName(100), rowName(300), rowName(500), rowName(700))
	must(t, n.Proxy.MergeTablets(ctx, root, "t", []byte{}, []byte(rowName(300))))
	wantSame(t, n.splitPoints("t", 9), []string{rowName(300), rowName(500), rowName(700)})
	n.cloneFlushed("t", "clone")
	must(t, n.Proxy.DeleteRows(ctx, root, "t", []byte(rowName(199)), []byte(rowName(599))))
	n.mergeAll("t")
	must(t, n.Proxy.RenameTable(ctx, root, "t", "renamed"))
	n = n.restart()
	n.wantCells("renamed", slices.Concat(want[:200], want[600:]))
	must(t, n.Proxy.DeleteTable(ctx, root, "renamed"))
	n.wantCells("clone", want)
	wantPrinted(t, ops.creates.Load(), "1")
	for _, method := range []string{"MergeTablets", "DeleteRows", "FlushTable", "CompactTable"} {
		wantRaised[plainException](t, n.invoke(method, root, "clone", "m", "m"), "start row must be less than end row")
	}
}

func TestScanOfAFamilyReadsOnlyItsGroup(t *testing.T) {
	t.Parallel()
	n, ops := startCounting(t, "table.cache.block.enable=false", "table.file.compress.type=none")
	ctx, root := n.ctx, n.Credential
	var small, large []cell.Mutation
	for i := range 300 {
		small, large = append(small, put(rowName(i), "v")), append(large, putColumn(rowName(i), "large", "q", "", strings.Repeat("v", 1000)))
	}
	n.create("alone")
	n.write("alone", small...)
	n.create("t")
	n.write("t", append(small, large...)...)
	reads := func(table string) int64 {
		n.compactAll(table)
		scan := func() {
			cells, err := n.tryScan(table, &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: []byte("f")}}})
			wantPrinted(t, len(result(cells, err).of(t)), "300")
		}
		scan() // opens the file
		return growthOf(&ops.bytesRead, scan)
	}
	alone, mixed := reads("alone"), reads("t")
	if alone == 0 || mixed < 10*alone {
		t.Fatalf("%d bytes read of the family alone, and %d among the other", alone, mixed)
	}
	for _, groups := range []map[string][]string{{"small": {"f", "a,\\b"}}, {"large": {"large"}}} {
		must(t, n.Proxy.SetLocalityGroups(ctx, root, "t", groups))
		for _, families := range groups {
			slices.Sort(families)
		}
		wantPrinted(t, result(n.Proxy.GetLocalityGroups(ctx, root, "t")).of(t), fmt.Sprint(groups))
		if grouped := reads("t"); grouped > alone {
			t.Errorf("%d bytes read with the groups %v, and %d of the family alone", grouped, groups, alone)
		}
	}
	for _, bad := range []map[string][]string{{"empty": {}}, {"a": {"f"}, "b": {"f"}}} {
		wantRaised[plainException](t, n.Proxy.SetLocalityGroups(ctx, root, "t", bad))
	}
}

func TestLookupSkipsTheFilesThatLackTheRow(t *testing.T) {
	t.Parallel()
	n, ops := startCounting(t, "table.cache.block.enable=false", "table.compaction.major.ratio=100")
	const files, rows = 8, 400
	n.create("t")
	for file := range files {
		var mutations []cell.Mutation
		for i := file; i < rows; i += files {
			mutations = append(mutations, put(rowName(i), "v"))
		}
		n.write("t", mutations...)
		n.flush("t")
	}
	wantPrinted(t, n.tablets("t")[0].Files, "8")
	lookUp := func() {
		for i := range rows {
			n.wantScan("t", &proxy.ScanOptions{Range: rowsFromTo(rowName(i), rowName(i)+"\x00")}, rowName(i)+" f:q v")
		}
	}
	lookUp() // opens the files
	if reads := growthOf(&ops.reads, lookUp); reads < rows || reads > rows*3/2 {
		t.Fatalf("%d lookups in %d files took %d reads", rows, files, reads)
	}
}

func TestListSplitsAndSplitRangeByTablets(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.split("t", "z", "a", "m")
	n.split("t", "m")
	for limit, want := range []string{"[]", "[m]", "[m z]", "[a m z]", "[a m z]"} {
		wantPrinted(t, n.splitPoints("t", int32(limit)), want)
	}
	cut := func(r *proxy.Range, limit int32) (pieces []string) {
		row := func(k *proxy.Key) string {
			if k == nil {
				return ""
			}
			return strings.ReplaceAll(string(k.Row), "\x00", "0")
		}
		for _, p := range result(n.Proxy.SplitRangeByTablets(n.ctx, n.Credential, "t", r, limit)).of(t) {
			pieces = append(pieces, fmt.Sprintf("%s-%s", row(p.Start), row(p.Stop)))
			if p.Start != nil && !p.StartInclusive || p.Stop != nil && p.StopInclusive != p.Stop.Equals(r.Stop) {
				t.Errorf("the flags of %v are wrong", p)
			}
		}
		slices.Sort(pieces)
		return pieces
	}
	for limit, want := range []string{"[-]", "[-m0 m0-]", "[-m0 m0-z0 z0-]", "[-a0 a0-m0 m0-z0 z0-]"} {
		wantPrinted(t, cut(&proxy.Range{}, int32(limit+1)), want)
	}
	wantPrinted(t, cut(rowsFromTo("c", "p"), 9), "[c-m0 m0-p]")
	wantRaised[plainException](t, errorOf(n.Proxy.SplitRangeByTablets(n.ctx, n.Credential, "t", &proxy.Range{}, 0)), "maxSplits")
}

func TestCloneAndDiskUsage(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	n.create("a", "table.custom.kept=1", "table.custom.dropped=1")
	n.create("empty")
	n.create("unflushed")
	n.fill("unflushed", 0, 10)
	n.split("a", rowName(50))
	flushed := n.fill("a", 0, 100)
	n.flush("a")
	fileBytes := func(table string) (total int64) {
		for _, tablet := range n.tablets(table) {
			total += tablet.FileBytes
		}
		return total
	}
	shared := fileBytes("a")
	n.fill("a", 100, 110)
	must(t, n.Proxy.CloneTable(ctx, root, "a", "b", false, pairs("table.custom.set=2", "table.custom.dropped=2"), []string{"table.custom.dropped"}))
	n.wantCells("b", flushed)
	wantSame(t, n.splitPoints("b", 9), []string{rowName(50)})
	p := result(n.Proxy.GetTableProperties(ctx, root, "b")).of(t)
	wantPrinted(t, p["table.custom.kept"]+p["table.custom.set"]+p["table.custom.dropped"], "12")

	n.flush("a")
	var got []string
	for _, u := range result(n.Proxy.GetDiskUsage(ctx, root, []string{"unflushed", "b", "empty", "a"})).of(t) {
		got = append(got, fmt.Sprint(u.Tables, u.Usage))
	}
	wantSame(t, got, []string{fmt.Sprint("[a] ", fileBytes("a")-shared), fmt.Sprint("[a b] ", shared), "[empty unflushed] 0"})
	wantRaised[*proxy.TableNotFoundException](t, errorOf(n.Proxy.GetDiskUsage(ctx, root, []string{"missing"})))
}

func TestWhatAnOfflineTableAllows(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	n.create("t")
	n.split("t", "m")
	want, scanner, writer := n.fill("t", 0, 5), n.newScanner("t", nil), n.newWriter("t")
	for range 2 {
		must(t, n.Proxy.OfflineTable(ctx, root, "t", true))
	}
	for _, method := range []string{"CreateScanner", "CreateWriter", "MergeTablets", "DeleteRows", "CompactTable", "GetMaxRow"} {
		wantRaised[plainException](t, n.invoke(method, root, "t"), "TableOfflineException: Table t (", ") is offline")
	}
	wantRaised[plainException](t, n.Proxy.AddSplits(ctx, root, "t", byteRows("a")), "is offline")
	wantError(t, errorOf(n.Proxy.NextK(ctx, scanner, 1)), "is offline")
	must(t, n.Proxy.Update(ctx, writer, cellsOf("r=v")))
	wantRaised[rejectedException](t, n.Proxy.Flush(ctx, writer), "is offline")
	n.set("t", "table.custom.a=b")
	wantPrinted(t, n.splitPoints("t", 9), "[m]")
	n.cloneFlushed("t", "clone")
	n.wantCells("clone", want)
	must(t, n.Proxy.RenameTable(ctx, root, "t", "u"))
	for range 2 {
		must(t, n.Proxy.OnlineTable(ctx, root, "u", true))
	}
	n.wantCells("u", want)
}
