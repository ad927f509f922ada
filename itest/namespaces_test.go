package itest

import (
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

type (
	plainException    = *proxy.AccumuloException
	rejectedException = *proxy.MutationsRejectedException
)

func TestNamesOfTablesAndNamespaces(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	create := func(table string) error { return n.Proxy.CreateTable(ctx, root, table, true, proxy.TimeType_MILLIS) }
	wantPrinted(t, result(n.Proxy.NamespaceIdMap(ctx, root)).of(t), "map[:+default accumulo:+accumulo]")
	wantPrinted(t, result(n.Proxy.SystemNamespace(ctx)).of(t)+"/"+result(n.Proxy.DefaultNamespace(ctx)).of(t), "accumulo/")
	for _, name := range []string{"", "a b", "a.b.c", ".t", "é", "t\n", strings.Repeat("t", 1025), "missing.t", "accumulo.t"} {
		wantRaised[plainException](t, create(name))
	}
	must(t, create(strings.Repeat("t", 1024)))
	must(t, n.Proxy.DeleteTable(ctx, root, strings.Repeat("t", 1024)))
	must(t, n.Proxy.CreateNamespace(ctx, root, "ns"))
	wantRaised[*proxy.NamespaceExistsException](t, n.Proxy.CreateNamespace(ctx, root, "ns"))
	wantRaised[plainException](t, n.Proxy.CreateNamespace(ctx, root, "a.b"), "invalid namespace name")
	n.create("ns.a")
	n.create("ns.A")
	want, id := n.fill("ns.a", 0, 3), result(n.Proxy.TableIdMap(ctx, root)).of(t)["ns.a"]
	wantRaised[*proxy.TableExistsException](t, create("ns.a"), "org.apache.accumulo.core.client.TableExistsException: Table ns.a exists")
	wantRaised[*proxy.TableExistsException](t, n.Proxy.RenameTable(ctx, root, "ns.a", "ns.A"))
	wantRaised[*proxy.TableExistsException](t, n.Proxy.CloneTable(ctx, root, "ns.a", "ns.A", false, nil, nil))
	wantRaised[plainException](t, n.Proxy.RenameTable(ctx, root, "ns.a", "b"), "namespace")
	wantRaised[plainException](t, n.Proxy.CloneTable(ctx, root, "ns.a", "missing.a", false, nil, nil), "missing")
	wantRaised[*proxy.NamespaceNotEmptyException](t, n.Proxy.DeleteNamespace(ctx, root, "ns"))
	for _, builtIn := range []string{"", "accumulo"} {
		wantRaised[securityException](t, n.Proxy.DeleteNamespace(ctx, root, builtIn), "UNSUPPORTED_OPERATION")
		wantRaised[plainException](t, n.Proxy.RenameNamespace(ctx, root, builtIn, "x"), "cannot be renamed")
	}

	scanner := n.newScanner("ns.a", nil)
	must(t, n.Proxy.RenameTable(ctx, root, "ns.a", "ns.b"))
	must(t, n.Proxy.RenameNamespace(ctx, root, "ns", "space"))
	wantSame(t, n.page(scanner, 10), want)
	n = n.killAndStart()
	n.wantCells("space.b", want)
	wantPrinted(t, result(n.Proxy.TableIdMap(ctx, root)).of(t)["space.b"], id)
	wantPrinted(t, result(n.Proxy.ListTables(ctx, root)).of(t), "[accumulo.metadata accumulo.root space.A space.b]")
	wantPrinted(t, result(n.Proxy.ListNamespaces(ctx, root)).of(t), "[ accumulo space]")
	wantPrinted(t, result(n.Proxy.TableExists(ctx, root, "ns.b")).of(t), "false")
	wantPrinted(t, result(n.Proxy.NamespaceExists(ctx, root, "ns")).of(t), "false")
	wantRaised[*proxy.TableNotFoundException](t, n.Proxy.DeleteTable(ctx, root, "ns.b"), "TableNotFoundException: Table ns.b does not exist")
	wantRaised[*proxy.NamespaceNotFoundException](t, n.Proxy.DeleteNamespace(ctx, root, "ns"))
}

func TestPropertiesAreInherited(t *testing.T) {
	t.Parallel()
	const key = "table.file.max"
	n := startOnMem(t, key+"=20", "instance.secret=hidden")
	ctx, root := n.ctx, n.Credential
	must(t, n.Proxy.CreateNamespace(ctx, root, "ns"))
	n.create("ns.t")
	layers := func() (values []string) {
		for _, properties := range []map[string]string{
			result(n.Proxy.GetSiteConfiguration(ctx, root)).of(t), result(n.Proxy.GetSystemConfiguration(ctx, root)).of(t),
			result(n.Proxy.GetNamespaceProperties(ctx, root, "ns")).of(t), result(n.Proxy.GetTableProperties(ctx, root, "ns.t")).of(t),
		} {
			wantPrinted(t, properties["table.durability"]+properties["instance.secret"], "sync")
			values = append(values, properties[key])
		}
		return values
	}
	must(t, n.Proxy.SetProperty(ctx, root, key, "21"))
	wantPrinted(t, layers(), "[20 21 21 21]")
	must(t, n.Proxy.SetTableProperty(ctx, root, "ns.t", key, "23"))
	must(t, n.Proxy.SetNamespaceProperty(ctx, root, "ns", key, "22"))
	n = n.killAndStart()
	wantPrinted(t, layers(), "[20 21 22 23]")
	for range 2 {
		must(t, n.Proxy.RemoveTableProperty(ctx, root, "ns.t", key))
		must(t, n.Proxy.RemoveProperty(ctx, root, key))
	}
	wantPrinted(t, layers(), "[20 20 22 22]")
	must(t, n.Proxy.RemoveNamespaceProperty(ctx, root, "ns", key))
	wantPrinted(t, layers(), "[20 20 20 20]")

	must(t, n.Proxy.SetTableProperty(ctx, root, "ns.t", "table.bogus", ""))
	for key, value := range pairs("bogus=1", key+"=-1", "table.split.threshold=1T", "table.class.loader.context=missing") {
		wantRaised[plainException](t, n.Proxy.SetTableProperty(ctx, root, "ns.t", key, value), key)
	}
	wantRaised[plainException](t, n.Proxy.SetProperty(ctx, root, "instance.volumes", "/x"), "instance.volumes")
}

func TestIteratorsOfNamespaceTableAndScanShareOneOrder(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	must(t, n.Proxy.CreateNamespace(ctx, root, "ns"))
	n.create("ns.t")
	for _, value := range []string{"1", "20", "300"} {
		n.write("ns.t", put("r", value))
	}
	grep := func(priority int32, term string) *proxy.IteratorSetting {
		return iteratorAt(priority, "grep", coreIterators+"GrepIterator", "term="+term) // the 1.x name
	}
	n.wantScan("ns.t", nil, "r f:q 300")
	must(t, n.Proxy.AttachNamespaceIterator(ctx, root, "ns", summingAt(10), scanScope))
	n.wantScan("ns.t", nil, "r f:q 321")
	n.wantScan("ns.t", scanningWith(grep(5, "0")), "r f:q 320")
	n.wantScan("ns.t", scanningWith(grep(10, "0"))) // on equal priority the table's runs first
	must(t, n.Proxy.AttachIterator(ctx, root, "ns.t", grep(5, "2"), scanScope))
	n.wantScan("ns.t", nil, "r f:q 20")
	n.wantScan("ns.t", scanningWith(grep(30, "3")), "r f:q 300") // on equal names the scan's options win

	wantPrinted(t, result(n.Proxy.ListIterators(ctx, root, "ns.t")).of(t), "map[grep:[SCAN] sum:[SCAN] vers:[MINC MAJC SCAN]]")
	wantPrinted(t, result(n.Proxy.ListNamespaceIterators(ctx, root, "ns")).of(t), "map[sum:[SCAN]]")
	wantPrinted(t, result(n.Proxy.GetIteratorSetting(ctx, root, "ns.t", "grep", proxy.IteratorScope_SCAN)).of(t).Equals(grep(5, "2")), "true")
	wantPrinted(t, result(n.Proxy.GetNamespaceIteratorSetting(ctx, root, "ns", "sum", proxy.IteratorScope_SCAN)).of(t).Equals(summingAt(10)), "true")
	wantRaised[plainException](t, errorOf(n.Proxy.GetIteratorSetting(ctx, root, "ns.t", "grep", proxy.IteratorScope_MINC)), "grep")
	for _, clash := range []*proxy.IteratorSetting{summingAt(11), iteratorAt(10, "x", "X"), iteratorAt(0, "x", "X"), iteratorAt(11, "x.y", "X")} {
		wantRaised[plainException](t, n.Proxy.CheckIteratorConflicts(ctx, root, "ns.t", clash, everyScope))
		wantRaised[plainException](t, n.Proxy.CheckNamespaceIteratorConflicts(ctx, root, "ns", clash, everyScope))
		wantRaised[plainException](t, n.Proxy.AttachIterator(ctx, root, "ns.t", clash, everyScope))
	}
	for _, name := range []string{"grep", "sum", "unknown"} {
		must(t, n.Proxy.RemoveIterator(ctx, root, "ns.t", name, everyScope))
	}
	n.wantScan("ns.t", nil, "r f:q 321")
	must(t, n.Proxy.RemoveNamespaceIterator(ctx, root, "ns", "sum", everyScope))
	n.wantScan("ns.t", nil, "r f:q 300")

	// One that only compactions run changes what is stored.
	must(t, n.Proxy.AttachNamespaceIterator(ctx, root, "ns", summingAt(10), everyScope[:1]))
	must(t, n.Proxy.AttachIterator(ctx, root, "ns.t", grep(5, "0"), everyScope[1:2]))
	n.flush("ns.t")
	n.wantScan("ns.t", nil, "r f:q 321")
	n.compactAll("ns.t")
	n.wantScan("ns.t", nil)

	const anIterator = coreIterators + "SortedKeyValueIterator"
	wantPrinted(t, []bool{
		result(n.Proxy.TestClassLoad(ctx, root, userIterators+"RegExFilter", anIterator)).of(t),
		result(n.Proxy.TestTableClassLoad(ctx, root, "ns.t", numericValues, anIterator)).of(t),
		result(n.Proxy.TestNamespaceClassLoad(ctx, root, "ns", "com.example.Missing", anIterator)).of(t),
	}, "[true false false]")
}

func TestConstraintsOfTableAndNamespace(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	must(t, n.Proxy.CreateNamespace(ctx, root, "ns"))
	n.create("ns.t")
	n.createBare("bare", proxy.TimeType_MILLIS)
	write := func(mutations ...cell.Mutation) error { return n.Write(ctx, "ns.t", mutations) }
	add := func(class string) int32 { return result(n.Proxy.AddConstraint(ctx, root, "ns.t", class)).of(t) }
	hugeKey := put(strings.Repeat("k", 1<<20), "1")
	wantRaised[rejectedException](t, write(hugeKey), "constraint violation codes : [1]", "DefaultKeySizeConstraint")
	n.write("bare", hugeKey)

	wantPrinted(t, add(numericValues), "2")
	wantRaised[plainException](t, errorOf(n.Proxy.AddConstraint(ctx, root, "ns.t", numericValues)), "already exists")
	wantRaised[rejectedException](t, write(put("a", "1"), put("b", "x"), put("c", "3")), "NumericValueConstraint")
	n.wantScan("ns.t", nil, "a f:q 1", "c f:q 3")

	must(t, n.Proxy.RemoveConstraint(ctx, root, "ns.t", 1))
	wantPrinted(t, result(n.Proxy.AddNamespaceConstraint(ctx, root, "ns", "org.apache.accumulo.core.constraints.NoDeleteConstraint")).of(t), "1")
	wantRaised[rejectedException](t, write(erase("a")), "NoDeleteConstraint")
	wantPrinted(t, len(result(n.Proxy.ListNamespaceConstraints(ctx, root, "ns")).of(t)), "1")
	wantPrinted(t, len(result(n.Proxy.ListConstraints(ctx, root, "ns.t")).of(t)), "2")
	must(t, n.Proxy.RemoveNamespaceConstraint(ctx, root, "ns", 1))
	must(t, write(erase("a")))

	wantPrinted(t, add(coreConstraints+"VisibilityConstraint"), "1")
	wantRaised[rejectedException](t, write(putColumn("d", "f", "q", "A", "4")), "codes : [2]")
	n.authorize("root", "A")
	must(t, write(putColumn("d", "f", "q", "A", "4")))

	missing := add("com.example.Missing")
	wantRaised[rejectedException](t, write(put("e", "5")), "codes : [-1]", "com.example.Missing")
	must(t, n.Proxy.RemoveConstraint(ctx, root, "ns.t", missing))
	must(t, write(put("f", "6")))
	n.wantScan("ns.t", nil, "c f:q 3", "d f:q 4", "f f:q 6")
}

func TestSystemTablesShowTheCatalog(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	n.createBare("t", proxy.TimeType_LOGICAL)
	n.write("t", put("z", "1"))
	n.split("t", "m")
	ids := result(n.Proxy.TableIdMap(ctx, root)).of(t)
	id, u := ids["t"], n.newUser("u")
	wantPrinted(t, ids["accumulo.metadata"]+ids["accumulo.root"], "!0+r")
	column := func(family string, qualifier []byte) *proxy.ScanOptions {
		return &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: []byte(family), ColQualifier: qualifier}}}
	}
	u.wantScan("accumulo.metadata", column("~tab", nil), id+";m ~tab:~pr \x00", id+"< ~tab:~pr \x01m")
	u.wantScan("accumulo.metadata", column("srv", []byte("time")), id+";m srv:time L1", id+"< srv:time L1")
	u.wantScan("accumulo.root", column("~tab", nil), "!0< ~tab:~pr \x00")
	if files := result(u.tryScan("accumulo.metadata", column("file", nil))).of(t); len(files) != 1 || !strings.HasPrefix(files[0], id+"< file:") {
		t.Fatalf("the files are %q", files)
	}
	wantPrinted(t, string(result(n.Proxy.GetMaxRow(ctx, root, "accumulo.metadata", nil, nil, true, nil, true)).of(t)), id+"<")
	must(t, n.Proxy.DeleteTable(ctx, root, "t"))
	u.wantScan("accumulo.metadata", nil)
	for _, table := range []string{"accumulo.metadata", "accumulo.root"} {
		wantError(t, n.Write(ctx, table, []cell.Mutation{put("r", "v")}), "read-only")
		wantError(t, n.Proxy.RenameTable(ctx, root, table, "accumulo.x"), "read-only")
		must(t, n.Proxy.OnlineTable(ctx, root, table, true))
		for _, method := range []string{"DeleteTable", "DeleteRows", "OfflineTable", "MergeTablets"} {
			wantError(t, n.invoke(method, root, table), "read-only")
		}
	}
}
