package itest

import (
	"testing"

	"tabletd/cell"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func (n *node) awaitTableIn(table, state string) {
	n.t.Helper()
	eventually(n.t, "table "+table+" is "+state, func() bool {
		for _, tablet := range n.tablets(table) {
			if tablet.State != state {
				return false
			}
		}
		return true
	})
}

func TestOfflineAndOnline(t *testing.T) {
	t.Parallel()
	for name, wait := range map[string]bool{"waiting": true, "not_waiting": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := startOnMem(t)
			n.create("t")
			n.split("t", rowName(50))
			want := n.fill("t", 0, 100)
			for range 2 { // the second call has nothing to do
				must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "t", wait))
			}
			if !wait {
				n.awaitTableIn("t", "offline")
			}
			n.wantTabletStates("t", "offline", "offline")
			n.wantMetricAt(0, "tabletd_memtable_bytes")

			n = n.afterKill()
			n.wantTabletStates("t", "offline", "offline")
			_, err := n.tryScan("t", nil)
			wantError(t, err, "offline")
			wantError(t, n.Write(n.ctx, "t", []cell.Mutation{put("a", "refused")}), "offline")
			wantError(t, n.Proxy.AddSplits(n.ctx, n.Credential, "t", byteRows("a")), "offline")
			n.wantSplitRows("t", rowName(50))

			for range 2 {
				must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "t", wait))
			}
			if wait {
				n.wantTabletStates("t", "open", "open")
			}
			n.wantCells("t", append(want, n.fill("t", 100, 110)...))
		})
	}
}

func TestOfflineWithoutWaitOutlastsFailingMincs(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	var want []string
	for _, table := range []string{"pursued", "withdrawn"} {
		n.create(table, failingMincs)
		n.fill(table, 0, 100)
		must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, table, false))
		n.wantTabletStates(table, "open")
		want = n.fill(table, 0, 110)
	}
	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "withdrawn", true))

	n = n.afterKill()
	n.wantCells("pursued", want)
	n.unset("withdrawn", mincFaultKey)
	n.awaitFlushed("withdrawn")
	n.unset("pursued", mincFaultKey)
	n.awaitTableIn("pursued", "offline")
	n.wantTabletStates("withdrawn", "open")
	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "pursued", true))
	n.wantCells("pursued", want)
}

// The work on such a request is cancelled by its own success.
func TestOfflineThatWasPutOffLeavesItsTabletsFlushed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("t")
	r.split("t", rowNames(1, 200, 1)...) // more than are tidied at once
	r.change("t", 0, 1)
	r.breakMincs("t")
	must(t, r.Proxy.OfflineTable(r.ctx, r.Credential, "t", false))
	r.repairMincs("t")
	r.awaitTableIn("t", "offline")
	must(t, r.halt())

	must(t, r.boot())
	r.cloneFlushed("t", "clone")
	r.ledgers["clone"] = r.ledgers["t"].copy()
	r.wantData("clone")
}

func TestWaitingCallsRaiseAtTheirDeadline(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.split("t", "m")
	n.set("t", failingMincs)
	want := n.fill("t", 0, 100)
	wantRaised[*admin.Refused](t, n.flushOnce("t"))
	n.set("", "general.operation.wait.max=1s")
	second := int64(1000)
	offline := n.aside(func(c *thrift.Client) error { return c.Proxy.OfflineTable(n.ctx, c.Credential, "t", true) })
	flush := n.aside(func(c *thrift.Client) error { return c.Proxy.FlushTable(n.ctx, c.Credential, "t", nil, nil, true) })
	unload := n.aside(func(c *thrift.Client) error {
		return c.Admin.Unload(n.ctx, c.Credential, "t", &admin.TabletOptions{Row: []byte(rowName(0)), WaitMs: &second})
	})
	wantRaised[*proxy.AccumuloException](t, offline.result(), "gave up waiting", "injected fault")
	wantRaised[*proxy.AccumuloException](t, flush.result(), "gave up waiting", "injected fault")
	wantRaised[*admin.Refused](t, unload.result(), "gave up waiting", "injected fault")

	// The healthy tablet did not go offline by itself.
	n.wantTabletStates("t", "open", "open")
	n.write("t", put("a", "1"))
	n.wantCells("t", append([]string{"a f:q 1"}, want...))
}

func TestUnloadedTabletStaysUnloaded(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.split("t", rowName(49))
	want := n.fill("t", 0, 100)
	last := &admin.TabletOptions{Row: []byte(rowName(50))}
	must(t, n.Admin.Unload(n.ctx, n.Credential, "t", last))
	must(t, n.Admin.Unload(n.ctx, n.Credential, "t", last))

	for _, next := range []func(*node) *node{(*node).afterKill, (*node).restart} {
		n = next(n)
		n.set("t", "table.custom.note=a change loads nothing")
		n.flush("t")
		n.wantTabletStates("t", "open", "unloaded")
		wantError(t, n.Write(n.ctx, "t", []cell.Mutation{put("z", "refused")}), "unloaded", "tabletd load")
		wantError(t, n.Proxy.AddSplits(n.ctx, n.Credential, "t", byteRows("z")), "unloaded")
		_, err := n.tryScan("t", nil)
		wantError(t, err, "unloaded", "tabletd load")
		first, err := n.tryScan("t", &proxy.ScanOptions{Range: &proxy.Range{Stop: &proxy.Key{Row: []byte(rowName(49) + "\x00"), Timestamp: 1<<63 - 1}}})
		must(t, err)
		wantSame(t, first, want[:50])
	}

	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "t", true))
	n = n.afterKill()
	n.wantTabletStates("t", "open", "open")
	n.wantCells("t", want)
}
