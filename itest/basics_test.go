package itest

import (
	"testing"

	"tabletd/server"
	"tabletd/thrift/admin"
)

func TestWriteFlushSplitUnload(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{})
	n.create("t")
	want := n.fill("t", 0, 3000)
	n.wantCells("t", want)

	n.flush("t")
	if tablet := n.tablets("t")[0]; tablet.Files != 1 || tablet.MemtableBytes != 0 {
		t.Fatalf("after a flush: %v", tablet)
	}
	want = append(want, n.fill("t", 3000, 4000)...)
	n.split("t", rowName(1000), rowName(3500))
	if got := len(n.tablets("t")); got != 3 {
		t.Fatalf("%d tablets after two splits", got)
	}
	n.wantCells("t", want)

	middle := &admin.TabletOptions{Row: []byte(rowName(2000))}
	must(t, n.Admin.Unload(n.ctx, n.Credential, "t", middle))
	n = n.restart()
	if got := n.tablets("t")[1].State; got != "unloaded" {
		t.Fatalf("after a restart the unloaded tablet is %s", got)
	}
	_, err := n.tryScan("t", nil)
	wantError(t, err, "unloaded", "tabletd load")
	must(t, n.Admin.Load(n.ctx, n.Credential, "t", middle))
	n.wantCells("t", want)
}
