package itest

import (
	"fmt"
	"testing"

	"tabletd/thrift/proxy"
)

func TestWriterCalls(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	ctx, root := n.ctx, n.Credential
	id := result(n.Proxy.CreateWriter(ctx, root, "t", &proxy.WriterOptions{})).of(t)
	cells := cellsOf("a=old", "b=kept", "c=deleted")
	cells["b"][0].DeleteCell = new(false)
	cells["d"] = []*proxy.ColumnUpdate{{ColFamily: []byte{}, ColQualifier: []byte{}}}
	must(t, n.Proxy.Update(ctx, id, cells))
	must(t, n.Proxy.Update(ctx, id, cellsOf("a=new")))
	must(t, n.Proxy.Flush(ctx, id))
	n.wantScan("t", nil, "a f:q new", "b f:q kept", "c f:q deleted", "d : ")

	// An id outlives its connection.
	other := n.through(n.dial("root", rootPassword))
	must(t, other.Proxy.Update(ctx, id, map[string][]*proxy.ColumnUpdate{"c": swapValue("", "").Updates}))
	must(t, other.tryToken(root))
	must(t, other.Close())
	must(t, n.Proxy.CloseWriter(ctx, id))
	for _, unknown := range []string{id, "not a UUID"} {
		wantRaised[*proxy.UnknownWriter](t, n.Proxy.Flush(ctx, unknown))
		wantRaised[*proxy.UnknownWriter](t, n.Proxy.CloseWriter(ctx, unknown))
	}
	n = n.killAndStart()
	n.wantScan("t", nil, "a f:q new", "b f:q kept", "d : ")

	id = result(n.Proxy.CreateWriter(ctx, root, "t", &proxy.WriterOptions{LatencyMs: 1})).of(t)
	must(t, n.Proxy.Update(ctx, id, cellsOf("e=unflushed")))
	eventually(t, "the latency sends the update", func() bool { return len(result(n.tryScan("t", nil)).of(t)) == 4 })
	wantRaised[*proxy.TableNotFoundException](t, errorOf(n.Proxy.CreateWriter(ctx, root, "missing", nil)))
	wantRaised[*proxy.TableNotFoundException](t, n.Proxy.UpdateAndFlush(ctx, root, "missing", cells))
	must(t, n.Proxy.DeleteTable(ctx, root, "t"))
	must(t, n.Proxy.Update(ctx, id, cellsOf("f=homeless")))
	wantRaised[rejectedException](t, n.Proxy.CloseWriter(ctx, id), "Table t does not exist")
}

func TestNoBadUpdateVanishes(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	badLabel := settingValue("1")
	badLabel[0].ColVisibility = []byte("A&B|C")
	for i, bad := range []struct {
		updates       []*proxy.ColumnUpdate
		cause, absent string
	}{
		{settingValue("x"), "NumericValueConstraint", ""},
		{append(settingValue("1"), badLabel...), "malformed visibility label", ""},
		{[]*proxy.ColumnUpdate{{ColQualifier: []byte("q")}}, "family", "colFamily"},
		{[]*proxy.ColumnUpdate{{ColFamily: []byte("f")}}, "qualifier", "colQualifier"},
		{[]*proxy.ColumnUpdate{}, "no updates", ""},
	} {
		n := n.omitting(bad.absent)
		table := fmt.Sprint("t", i)
		n.create(table, "table.constraint.2="+numericValues)
		id, cells := n.newWriter(table), cellsOf("a=1", "z=1")
		cells["m"] = bad.updates
		must(t, n.Proxy.Update(ctx, id, cells))
		must(t, n.Proxy.Update(ctx, id, cellsOf("later=1")))
		for _, method := range []string{"Flush", "CloseWriter", "CloseWriter"} {
			wantRaised[rejectedException](t, n.invoke(method, nil, id), bad.cause)
		}
		n.wantScan(table, nil, "a f:q 1", "z f:q 1")

		cells["a"] = settingValue("2")
		if err := n.Proxy.UpdateAndFlush(ctx, root, table, cells); i == 0 {
			wantRaised[rejectedException](t, err, bad.cause)
		} else {
			wantRaised[plainException](t, err, bad.cause)
		}
		n.wantScan(table, nil, "a f:q 2", "z f:q 1")
	}
}

func TestConditions(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", "table.constraint.2="+numericValues)
	ctx, root := n.ctx, n.Credential
	n.split("t", rowName(3))
	n.authorize("root", "A")
	open := func(o *proxy.ConditionalWriterOptions) string {
		return result(n.Proxy.CreateConditionalWriter(ctx, root, "t", o)).of(t)
	}
	id := open(&proxy.ConditionalWriterOptions{Authorizations: byteRows("A")})
	is := func(qualifier, label string, value []byte, timestamp *int64, iterators ...*proxy.IteratorSetting) *proxy.Condition {
		column := &proxy.Column{ColFamily: []byte("f"), ColQualifier: []byte(qualifier), ColVisibility: []byte(label)}
		return &proxy.Condition{Column: column, Value: value, Timestamp: timestamp, Iterators: iterators}
	}
	updates, want := map[string]*proxy.ConditionalUpdates{}, map[string]string{}
	expect := func(status, value string, conditions ...*proxy.Condition) {
		row := rowName(len(updates))
		n.write("t", stamped(put(row, "1"), 1), stamped(put(row, "2"), 2), putColumn(row, "f", "empty", "", ""), putColumn(row, "f", "q", "A", "3"))
		updates[row], want[row] = &proxy.ConditionalUpdates{Conditions: conditions, Updates: settingValue(value)}, status
	}
	newest := is("q", "", []byte("2"), nil)
	expect("ACCEPTED", "9", newest, is("other", "", nil, nil), is("empty", "", []byte{}, nil), is("q", "A", []byte("3"), nil))
	expect("ACCEPTED", "9", is("q", "", []byte("2"), new(int64(2))), is("q", "", nil, new(int64(1)))) // versioning hides that one
	expect("ACCEPTED", "9", is("q", "", []byte("3"), nil, summingAt(10)))
	expect("REJECTED", "9", newest, is("empty", "", nil, nil))
	expect("REJECTED", "9", is("other", "", []byte{}, nil))
	expect("REJECTED", "9", is("q", "", []byte("1"), new(int64(1))))
	expect("REJECTED", "x", is("q", "", []byte("1"), nil))
	expect("VIOLATED", "x", newest)
	expect("INVISIBLE_VISIBILITY", "9", newest, is("q", "B", nil, nil))
	wantPrinted(t, result(n.Proxy.UpdateRowsConditionally(ctx, id, updates)).of(t), fmt.Sprint(want))
	n.wantScan("t", scanningWith(iteratorAt(30, "i", userIterators+"RegExFilter", "valueRegex=9|x")),
		rowName(0)+" f:q 9", rowName(1)+" f:q 9", rowName(2)+" f:q 9")

	// Absent authorizations are none, not all of the user's.
	labelled := map[string]*proxy.ConditionalUpdates{"r": {Conditions: []*proxy.Condition{is("q", "A", nil, nil)}, Updates: settingValue("1")}}
	wantPrinted(t, result(n.Proxy.UpdateRowsConditionally(ctx, open(&proxy.ConditionalWriterOptions{}), labelled)).of(t), "map[r:INVISIBLE_VISIBILITY]")
	wantPrinted(t, result(n.Proxy.UpdateRowConditionally(ctx, root, "t", []byte("r"), labelled["r"])).of(t), "INVISIBLE_VISIBILITY")
	wantRaised[plainException](t, errorOf(n.Proxy.CreateConditionalWriter(ctx, root, "t", nil)), "options")
	wantRaised[plainException](t, errorOf(n.Proxy.UpdateRowsConditionally(ctx, id, map[string]*proxy.ConditionalUpdates{"r": {Updates: settingValue("1")}})), "no conditions")
	for range 2 {
		must(t, n.Proxy.CloseConditionalWriter(ctx, id))
	}
	wantRaised[*proxy.UnknownWriter](t, errorOf(n.Proxy.UpdateRowsConditionally(ctx, id, labelled)))
}
