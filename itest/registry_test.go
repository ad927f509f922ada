package itest

import (
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// stampScope appends a mark and the scope to each value.
func stampScope(mark string) iterator.Factory {
	return func(source iterator.Iterator, options map[string]string, env iterator.Env) (iterator.Iterator, error) {
		return entryMapper{source, func(e *cell.Entry) (*cell.Entry, error) {
			return &cell.Entry{Key: e.Key, Value: []byte(string(e.Value) + " " + mark + options["separator"] + string(env.Scope))}, nil
		}}, nil
	}
}

func TestRegisteredIteratorRunsInEachScope(t *testing.T) {
	t.Parallel()
	n := startWithClass(t, stampScope("own"))
	n.create("t")
	scopes := []proxy.IteratorScope{proxy.IteratorScope_MINC, proxy.IteratorScope_MAJC, proxy.IteratorScope_SCAN}
	setting := &proxy.IteratorSetting{Priority: 30, Name: "stamp", IteratorClass: "test.Class", Properties: pairs("separator=/")}
	must(t, n.Proxy.AttachIterator(n.ctx, n.Credential, "t", setting, scopes))
	n.write("t", put("a", "v"))
	n.wantCells("t", []string{"a f:q v own/scan"})
	n.flush("t")
	n.wantCells("t", []string{"a f:q v own/minc own/scan"})
	n.compactFully("t")
	must(t, n.Proxy.RemoveIterator(n.ctx, n.Credential, "t", "stamp", scopes))
	n.compactFully("t")
	n.wantCells("t", []string{"a f:q v own/minc own/majc"})
}

func TestContextSelectsTheCode(t *testing.T) {
	t.Parallel()
	registry := iterator.NewRegistry()
	for _, name := range []string{"red", "blue"} {
		must(t, registry.RegisterContext(name, iterator.Context{Iterators: map[string]iterator.Factory{"test.Stamp": stampScope(name + "/")}}))
	}
	n := start(t, server.Options{FS: faultfs.NewMem(), Registry: registry})
	for _, name := range []string{"red", "blue"} {
		n.create(name, loaderContext+"="+name, "table.iterator.minc.stamp=30,test.Stamp", "table.iterator.scan.stamp=30,test.Stamp")
		n.write(name, put("a", "v"))
		n.flush(name)
		n.wantCells(name, []string{"a f:q v " + name + "/minc " + name + "/scan"})
	}

	n.unset("red", loaderContext)
	_, err := n.tryScan("red", nil)
	wantError(t, err, "test.Stamp")
	n.write("red", put("b", "v"))
	wantRaised[*admin.Refused](t, n.flushOnce("red"), "test.Stamp")
}

func TestLateRegistrationHealsATable(t *testing.T) {
	t.Parallel()
	registry := iterator.NewRegistry()
	n := start(t, server.Options{FS: faultfs.NewMem(), Registry: registry})
	for _, c := range []struct {
		table      string
		properties []string
		register   func() error
	}{
		{"class", []string{"table.iterator.minc.stamp=30,test.Late"}, func() error { return registry.Register("test.Late", stampScope("late/")) }},
		{"context", []string{"table.iterator.minc.stamp=30,test.InContext", loaderContext + "=late"}, func() error {
			return registry.RegisterContext("late", iterator.Context{Iterators: map[string]iterator.Factory{"test.InContext": stampScope("late/")}})
		}},
	} {
		n.create(c.table, c.properties...)
		n.wantMetricAt(1, "tabletd_table_settings_invalid", "table="+c.table)
		n.write(c.table, put("a", "v"))
		call := n.splitAside(c.table, "m")
		n.wantWaitingForRepair(call, c.table, "split")

		must(t, c.register())
		must(t, call.result())
		n.wantCells(c.table, []string{"a f:q v late/minc"})
		eventually(t, "the table counts as valid", func() bool { return n.metric("tabletd_table_settings_invalid", "table="+c.table) == 0 })
	}
}
