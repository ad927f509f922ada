package itest

import (
	"fmt"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

func TestScannerCalls(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	want, ctx := n.fill("t", 0, 4), n.ctx
	elsewhere := n.through(n.dial("root", rootPassword))

	id := n.newScanner("t", nil)
	wantSame(t, append(n.page(id, 0), n.page(id, -1)...), nil)
	wantSame(t, append(n.page(id, 1), elsewhere.page(id, 3)...), want) // page checks more
	wantSame(t, append(n.page(id, 1), n.page(id, 1)...), nil)
	must(t, n.Proxy.CloseScanner(ctx, id))
	for _, unknown := range []string{id, "not a UUID", ""} {
		for _, method := range []string{"CloseScanner", "HasNext", "NextEntry", "NextK"} {
			wantRaised[*proxy.UnknownScanner](t, n.invoke(method, nil, unknown))
		}
	}

	id = n.newScanner("t", &proxy.ScanOptions{})
	for i := range want {
		wantPrinted(t, result(n.Proxy.HasNext(ctx, id)).of(t), "true")
		next := result(n.Proxy.NextEntry(ctx, id)).of(t)
		if key := next.KeyValue.Key; string(key.Row) != rowName(i) || key.ColVisibility == nil || next.HasNext != (i < len(want)-1) {
			t.Fatalf("entry %d is %v", i, next)
		}
	}
	wantPrinted(t, result(n.Proxy.HasNext(ctx, id)).of(t), "false")
	wantRaised[*proxy.NoMoreEntriesException](t, errorOf(n.Proxy.NextEntry(ctx, id)))

	// A broken iterator shows only on reading, and never as the end.
	id = n.newScanner("t", scanningWith(iteratorAt(1, "i", "com.example.Missing")))
	wantError(t, errorOf(n.Proxy.HasNext(ctx, id)), "com.example.Missing")
	wantRaised[securityException](t, errorOf(n.Proxy.NextK(ctx, id, 1)), "com.example.Missing")
	wantRaised[*proxy.UnknownScanner](t, errorOf(n.Proxy.NextK(ctx, id, 1)))
	id = n.newScanner("t", nil)
	must(t, n.Proxy.DeleteTable(ctx, n.Credential, "t"))
	wantRaised[securityException](t, errorOf(n.Proxy.NextK(ctx, id, 1)), "Table t does not exist")
}

func TestScanOptions(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	ctx, root := n.ctx, n.Credential
	n.write("t", stamped(put("a", "1"), 5), stamped(put("b", "2"), 5), putColumn("c", "f", "", "", "3"))
	exact := func(row string) *proxy.Key {
		return &proxy.Key{Row: []byte(row), ColFamily: []byte("f"), ColQualifier: []byte("q"), Timestamp: 5}
	}
	flipped := &proxy.Range{Start: exact("a"), Stop: exact("b"), StopInclusive: true}
	n.wantScan("t", &proxy.ScanOptions{Range: flipped}, "b f:q 2")
	batch := result(n.Proxy.CreateBatchScanner(ctx, root, "t", &proxy.BatchScanOptions{Ranges: []*proxy.Range{flipped}})).of(t)
	wantSame(t, n.page(batch, 9), []string{"a f:q 1"}) // it ignores the flags
	n.wantScan("t", &proxy.ScanOptions{Range: &proxy.Range{Stop: firstKeyOf("b"), StopInclusive: true}}, "a f:q 1")
	n.wantScan("t", &proxy.ScanOptions{Range: result(n.Proxy.GetRowRange(ctx, []byte("b"))).of(t)}, "b f:q 2")
	n.wantScan("t", &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: []byte("f"), ColQualifier: []byte{}}}}, "c f: 3")
	n.wantScan("t", &proxy.ScanOptions{Columns: []*proxy.ScanColumn{}}, "a f:q 1", "b f:q 2", "c f: 3")
	n.wantScan("t", scanningWith(iteratorAt(1, "i", userIterators+"RegExFilter", `rowRegex=(?!a)(\w)\1?`)), "b f:q 2", "c f: 3")

	for cause, options := range map[string]*proxy.ScanOptions{
		"Start key must be less":     {Range: rowsFromTo("b", "a")},
		"less than end key":          {Range: &proxy.Range{Start: exact("a"), Stop: exact("a"), StopInclusive: true}},
		"name is already in use":     scanningWith(summingAt(1), summingAt(2)),
		"priority is already in use": scanningWith(summingAt(1), iteratorAt(1, "other", "X")),
		"authorization is empty":     {Authorizations: byteRows("")},
	} {
		wantRaised[plainException](t, errorOf(n.Proxy.CreateScanner(ctx, root, "t", options)), cause)
	}
	wantRaised[*proxy.TableNotFoundException](t, errorOf(n.Proxy.CreateScanner(ctx, root, "missing", nil)))
	wantRaised[plainException](t, errorOf(n.Proxy.CreateBatchScanner(ctx, root, "t", nil)), "options")
	wantRaised[plainException](t, errorOf(n.Proxy.CreateBatchScanner(ctx, root, "t", &proxy.BatchScanOptions{Ranges: []*proxy.Range{}})), "ranges")
}

func TestGetFollowing(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	key := &proxy.Key{Row: []byte("r"), ColFamily: []byte("f"), ColQualifier: []byte("q"), ColVisibility: []byte("v"), Timestamp: 7}
	for part, want := range []string{
		refCell{"r\x00", "", "", ""}.show(cell.MaxTimestamp, ""), refCell{"r", "f\x00", "", ""}.show(cell.MaxTimestamp, ""),
		refCell{"r", "f", "q\x00", ""}.show(cell.MaxTimestamp, ""), refCell{"r", "f", "q", "v\x00"}.show(cell.MaxTimestamp, ""),
		refCell{"r", "f", "q", "v"}.show(6, ""),
	} {
		next := result(n.Proxy.GetFollowing(n.ctx, key, proxy.PartialKey(part))).of(t)
		wantSame(t, []string{refCellOf(next).show(next.Timestamp, "")}, []string{want})
	}
	wantError(t, errorOf(n.Proxy.GetFollowing(n.ctx, key, proxy.PartialKey_ROW_COLFAM_COLQUAL_COLVIS_TIME_DEL)), "no key follows")
}

// These iterators make up keys or seek by themselves, which a scan that resumes must allow for.
func TestRowIteratorsGiveOneAnswerWhateverTheBatchesAndTablets(t *testing.T) {
	t.Parallel()
	n, rng := startOnMem(t), seeded(t)
	n.create("t")
	for i := range 60 {
		m := wideMutation(rowName(i), 2, "v")
		for document := range oneOf(rng, 1, 3, 100) {
			for _, term := range []string{"f", "g"} {
				m.Updates = append(m.Updates, cell.Update{Family: []byte(term), Qualifier: fmt.Appendf(nil, "d%d", document)})
			}
		}
		n.write("t", m)
	}
	answers := map[*proxy.ScanOptions][]string{}
	for class, options := range map[string][]string{
		"user.WholeRowIterator": nil, "user.WholeColumnFamilyIterator": nil, "FirstEntryInRowIterator": nil,
		"user.RowDeletingIterator": nil, "user.LargeRowFilter": {"max_columns=10"},
		"user.IntersectingIterator": {"columnFamilies=Zg==\nZw=="}, "user.CfCqSliceSeekingFilter": {"minCq=d2", "maxCq=d7"},
	} {
		scan := scanningWith(iteratorAt(30, "i", coreIterators+class, options...))
		if answers[scan] = result(n.tryScan("t", scan)).of(t); len(answers[scan]) == 0 {
			t.Fatalf("%s returns nothing", class)
		}
	}
	n.set("t", "table.scan.max.memory=1K", "table.group.one=g", "table.groups.enabled=one")
	n.split("t", rowName(7), rowName(8), rowName(40)+"x")
	for scan, want := range answers {
		n.wantScan("t", scan, want...)
	}
}

func TestActiveScans(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.fill("t", 0, 5)
	n.authorize("root", "A")
	servers := result(n.Proxy.GetTabletServers(n.ctx, n.Credential)).of(t)
	wantSame(t, servers, []string{n.address})
	wantRaised[plainException](t, n.Proxy.PingTabletServer(n.ctx, n.Credential, "no such server"), "getTabletServers")
	active := func() (scans []string) {
		for _, s := range result(n.Proxy.GetActiveScans(n.ctx, n.Credential, servers[0])).of(t) {
			scans = append(scans, fmt.Sprintf("%s %s %v %v %s %d", s.User, s.Table, s.Type, s.State, s.Authorizations, len(s.Iterators)))
		}
		return scans
	}
	idle := n.newScanner("t", nil)
	n.page(idle, 1)
	wantPrinted(t, active(), "[root t SINGLE IDLE [A] 0]")
	must(t, n.Proxy.CloseScanner(n.ctx, idle))

	slow := iteratorAt(1, "slow", "org.apache.accumulo.test.functional.SlowIterator", "sleepTime=3600000")
	stuck := result(n.Proxy.CreateBatchScanner(n.ctx, n.Credential, "t", &proxy.BatchScanOptions{Iterators: []*proxy.IteratorSetting{slow}})).of(t)
	reader, ended := n.dial("root", rootPassword), make(chan error, 1)
	go func() { ended <- errorOf(reader.Proxy.NextK(n.ctx, stuck, 1)) }()
	eventually(t, "the scan runs", func() bool { return fmt.Sprint(active()) == "[root t BATCH RUNNING [A] 1]" })
	must(t, n.Proxy.CloseScanner(n.ctx, stuck))
	wantError(t, <-ended)
	wantPrinted(t, active(), "[]")
}
