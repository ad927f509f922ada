package itest

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func (n *node) ownProperties(table string) (lines []string) {
	n.t.Helper()
	own := result(n.Admin.GetConfig(n.ctx, n.Credential, scopeOf(table))).of(n.t).Own
	for _, key := range slices.Sorted(maps.Keys(own)) {
		lines = append(lines, key+"="+own[key])
	}
	return lines
}

func TestImportOfAccumulosOwnExport(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	copyShared(t, dir, "A0000008.rf", "A0000009.rf", "A000000a.rf", "A000000b.rf", "distcp.txt", "exportMetadata.zip")
	must(t, n.Proxy.ImportTable(n.ctx, n.Credential, "t", dir))
	var want []string
	for _, name := range []string{"8", "9", "a", "b"} {
		cells, _ := readRFile(t, dir+"/A000000"+name+".rf")
		want = append(want, cells...)
	}
	wantPrinted(t, len(want), "7")
	wantSame(t, n.detailed("t"), want)
	n.wantSplitRows("t", "2", "4", "6")
	n.create("default")
	wantSame(t, n.ownProperties("t"), n.ownProperties("default"))
}

func TestExportThenImportIsTheIdentity(t *testing.T) {
	t.Parallel()
	rng := seeded(t)
	n, dir := startImporting(t)
	n.authorize("root", "a", "b")
	n.createBare("t", proxy.TimeType_LOGICAL, "table.groups.enabled=g,unused", "table.group.g=f1,f3", "table.group.unused=f9",
		"table.compaction.major.ratio=100", "table.spill.max=1G", "table.custom.note=two\nlines = é")
	row := func() []byte { return fmt.Appendf(nil, "%c;%d", rune(rng.IntN(4)), rng.IntN(5)) }
	change := func(table string) {
		var mutations []cell.Mutation
		for range 150 {
			mutations = append(mutations, cell.Mutation{Row: row(), Updates: []cell.Update{{
				Family: fmt.Append(nil, "f", rng.IntN(4)), Visibility: []byte([]string{"", "a&b", "c"}[rng.IntN(3)]),
				Timestamp: rng.Int64N(6) - 3, HasTimestamp: rng.IntN(4) > 0, Delete: rng.IntN(8) == 0, Value: fmt.Append(nil, rng.Int()),
			}}})
		}
		n.write(table, mutations...)
	}
	for range 3 {
		change("t")
		n.split("t", string(row()), string(row()))
	}
	must(t, n.Proxy.DeleteRows(n.ctx, n.Credential, "t", []byte("\x01;1"), []byte("\x01;3")))
	n.cloneFlushed("t", "clone")
	change("clone")
	n.split("clone", "")
	change("t")
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "t", true))
	must(t, n.Proxy.ExportTable(n.ctx, n.Credential, "t", dir+"/t"))
	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "t", true))
	wantWarnings(t, n.export("clone", dir+"/clone"), `["table.custom.note" "table.spill.max"]`)

	for _, table := range []string{"t", "clone"} {
		imported := table + "2"
		must(t, n.Proxy.ImportTable(n.ctx, n.Credential, imported, dir+"/"+table))
		wantSame(t, n.splitPoints(imported, 100), n.splitPoints(table, 100))
		wantSame(t, n.ownProperties(imported), n.ownProperties(table))
		// What no scan shows is the same too: deletes, and what they or a label hide.
		n.export(imported, dir+"/"+imported)
		listed := strings.Fields(string(result(os.ReadFile(dir + "/" + table + "/distcp.txt")).of(t)))
		wantPrinted(t, listed[len(listed)-1], "file://"+dir+"/"+table+"/exportMetadata.zip")
		for _, uri := range listed[:len(listed)-1] {
			path := strings.TrimPrefix(uri, "file://")
			want, groups := readRFile(t, path)
			got, _ := readRFile(t, strings.Replace(path, "/"+table+"/A", "/"+imported+"/A", 1))
			wantSame(t, got, want)
			wantSame(t, groups, []string{"g", "unused", ""})
		}
	}
	// So later writes fare alike: the clocks go on, and old timestamps meet the same deletes.
	n.authorize("root", "a", "b", "c")
	for _, table := range []string{"t", "clone"} {
		var later []cell.Mutation
		for range 50 {
			later = append(later, put(string(row()), "next"), stamped(putColumn(string(row()), "f1", "", "", "old"), -2))
		}
		n.write(table, later...)
		n.write(table+"2", later...)
		want := n.detailed(table)
		if wantSame(t, n.detailed(table+"2"), want); len(want) < 100 {
			t.Fatalf("the table has only %d cells", len(want))
		}
	}
}

func TestImportTableClipsSharedFilesAndAppliesTheirTimes(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	writeRFile(t, dir+"/F1.rf", "a f:q [] 1 first", "c f:q [] 1 stale", "e f:q [] 1 last")
	writeRFile(t, dir+"/I2.rf", "a f:q [] 99 bulk", "c f:q [] 99 bulk", "c f:q [] 98 -", "c f:q [] 97 deleted")
	writeRFile(t, dir+"/unlisted.rf", "b f:q [] 1 unlisted")
	writeExportMetadata(t, dir, "\ufefftable.custom.a=b=c\r\n\r\n",
		"2a;b file ../1/t-01/F1.rf 1,1", "2a;b file /b-02/I2.rf 1,1,5", "2a;b srv time L7", "2a;b ~tab ~pr \x00",
		"2a;d file /b-02/I2.rf 1,1,3", "2a;d srv time L3", "2a;d ~tab ~pr \x01b",
		"2a< file hdfs://namenode/accumulo/tables/1/t-01/F1.rf 1,1,-1", "2a< srv time L1", "2a< ~tab ~pr \x01d")
	done := n.importFiles("t", dir)
	wantPrinted(t, []any{done.Operation, done.Files, done.Tablets, done.Cells, done.Warnings}, "[importTable 2 3 5 []]")
	n.write("t", put("b", "next"))
	n.mergeAll("t")
	wantSame(t, n.detailed("t"), []string{"a f:q [] 5 bulk", "a f:q [] 1 first", "b f:q [] 8 next", "c f:q [] 3 bulk", "e f:q [] 1 last"})
	wantSame(t, n.ownProperties("t"), []string{"table.custom.a=b=c"})
}

func TestImportSaysWhatWillNotWork(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	writeRFile(t, dir+"/1.rf", "a f:q [] 1 v")
	writeExportMetadata(t, dir, strings.Join([]string{
		"table.iterator.scan.vers=20," + userIterators + "VersioningIterator",
		"table.iterator.scan.one=1,com.example.One", "table.iterator.majc.one=1,com.example.One", "table.iterator.minc.two=2,com.example.Two",
		"table.constraint.1=" + coreConstraints + "DefaultKeySizeConstraint", "table.constraint.2=com.example.Rule",
		"table.classpath.context=app", "table.file.replication=3", "table.file.max=many",
	}, "\n"), "1< file /1.rf 1,1", "1< srv time M0", "1< ~tab ~pr \x00")
	try := func(o admin.ImportOptions) (*admin.Transferred, error) {
		return n.Admin.ImportFiles(n.ctx, n.Credential, "t", dir, &o)
	}
	wantRaised[*admin.InvalidArgument](t, errorOf(try(admin.ImportOptions{})), "table.file.max", "--set")
	wantRaised[*admin.InvalidArgument](t, errorOf(try(admin.ImportOptions{ToUnset: []string{"table.file.mx"}})), "no property")
	o := admin.ImportOptions{ToSet: pairs("table.file.max=20"), DryRun: new(true)}
	problems := []string{"context will not work", "com.example.One", "com.example.Two", "com.example.Rule", `no effect here: ["table.file.replication"]`}
	wantWarnings(t, result(try(o)).of(t), problems...)
	wantPrinted(t, len(n.sortedFiles()), "0")

	// The table is made all the same, and has its cells once it is repaired.
	o.DryRun = nil
	wantWarnings(t, result(try(o)).of(t), problems...)
	wantError(t, errorOf(n.tryScan("t", nil)), "one")
	n.unset("t", "table.iterator.scan.one")
	n.wantCells("t", []string{"a f:q v"})
}

func TestImportTableAndExportTableRaiseAsAccumuloDoes(t *testing.T) {
	t.Parallel()
	n, dir := startImporting(t)
	must(t, n.Proxy.CreateNamespace(n.ctx, n.Credential, "ns"))
	must(t, n.Admin.UpdateConfig(n.ctx, n.Credential, &admin.ConfigScope{NamespaceName: new("ns")},
		&admin.ConfigChange{ToSet: pairs("table.custom.inherited=yes", "table.custom.password=hidden")}))
	n.createBare("ns.t", proxy.TimeType_MILLIS)
	want := n.fill("ns.t", 0, 10)
	wantRaised[*proxy.TableNotFoundException](t, n.Proxy.ExportTable(n.ctx, n.Credential, "missing", dir))
	wantRaised[*proxy.AccumuloException](t, n.Proxy.ExportTable(n.ctx, n.Credential, "ns.t", dir), "is not offline")
	wantRaised[*proxy.AccumuloException](t, n.Proxy.ImportTable(n.ctx, n.Credential, "new", dir), "exportMetadata.zip", "no such file")
	wantRaised[*admin.NotFound](t, errorOf(n.tryImport("new", dir)), "exportMetadata.zip")
	user := n.newUser("reader")
	n.allow("reader", "ns.t", proxy.TablePermission_READ)
	wantRaised[*admin.Denied](t, errorOf(user.Admin.ExportFiles(n.ctx, user.Credential, "ns.t", dir, 0))) // it may not flush
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "ns.t", true))
	must(t, user.Proxy.ExportTable(n.ctx, user.Credential, "ns.t", dir))

	before := treeOf(t, dir)
	wantRaised[*proxy.AccumuloException](t, n.Proxy.ExportTable(n.ctx, n.Credential, "ns.t", dir), "overwrites nothing")
	wantRaised[*proxy.TableExistsException](t, n.Proxy.ImportTable(n.ctx, n.Credential, "ns.t", dir))
	wantRaised[*admin.InvalidArgument](t, errorOf(n.tryImport("ns.t", dir)), "choose another name")
	wantRaised[*proxy.AccumuloException](t, n.Proxy.ImportTable(n.ctx, n.Credential, "missing.t", dir), "Namespace missing does not exist")

	// The name can be taken while the files are rewritten.
	files, held := n.sortedFiles(), n.holdNextFile()
	importing := n.aside(func(c *thrift.Client) error { return c.Proxy.ImportTable(n.ctx, c.Credential, "taken", dir) })
	eventually(t, "the import writes", held.isReached)
	n.create("taken")
	held.open()
	wantRaised[*proxy.TableExistsException](t, importing.result())
	eventually(t, "its file is gone", func() bool { return slices.Equal(n.sortedFiles(), files) })

	must(t, n.Proxy.GrantSystemPermission(n.ctx, n.Credential, "reader", proxy.SystemPermission_CREATE_TABLE))
	must(t, user.Proxy.ImportTable(n.ctx, user.Credential, "new", dir))
	user.wantCells("new", want)
	wantSame(t, user.ownProperties("new"), []string{"table.custom.inherited=yes"})
	wantSame(t, treeOf(t, dir), before)
}

func TestExportRefusesATableWithUnflushedWrites(t *testing.T) {
	t.Parallel()
	dir := newImportDir(t)
	r := newRig(t, "general.import.dirs="+dir)
	r.table("t")
	r.change("t", 0, 10)
	r.flush("t")
	r.change("t", 0, 10)
	r.breakMincs("t")
	wantRaised[*admin.Refused](t, errorOf(r.Admin.ExportFiles(r.ctx, r.Credential, "t", dir, 0)), rigFaultMessage)

	// A tablet that cannot load goes offline as it is.
	image := r.killed()
	must(t, image.mem.Remove(r.listed(rigFiles)[0]))
	r = image.boot(t)
	must(t, r.Proxy.OfflineTable(r.ctx, r.Credential, "t", true))
	wantError(t, r.Proxy.ExportTable(r.ctx, r.Credential, "t", dir), "writes that may be unflushed")
	wantSame(t, treeOf(t, dir), []string{" "})
}

func TestExportStaysOutOfTheDataDirectory(t *testing.T) {
	t.Parallel()
	top := newImportDir(t)
	n := start(t, server.Options{DataDir: top + "/data", Properties: pairs("general.import.dirs=" + top)})
	n.create("t")
	for _, within := range []string{"/data", "/data/catalog", "/data/catalog/000009.log"} {
		wantError(t, errorOf(n.Admin.ExportFiles(n.ctx, n.Credential, "t", top+within, 0)), "a data directory or a volume")
	}
	wantError(t, errorOf(os.Stat(top+"/data/catalog/000009.log")), "no such file")
	n.export("t", top+"/data-out")
}
