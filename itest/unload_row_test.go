package itest

import (
	"fmt"
	"sync"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/admin"
)

// An unload of one row's tablet and a split of it wait for the same repair.
// Whichever goes first, a load of that row must undo the unload.
func TestUnloadOfARowSparesTheOtherHalfOfASplit(t *testing.T) {
	t.Parallel()
	n := start(t, server.Options{FS: faultfs.NewMem()})
	unloader, splitter := n.dial("root", rootPassword), n.dial("root", rootPassword)
	for i := range 10 {
		table := fmt.Sprint("t", i)
		n.create(table, "table.class.loader.context=absent")
		want := n.fill(table, 0, 10)
		wait := patience.Milliseconds()
		first := &admin.TabletOptions{Row: []byte(rowName(0)), WaitMs: &wait}
		var calls sync.WaitGroup
		var unloadErr error
		calls.Go(func() { unloadErr = unloader.Admin.Unload(n.ctx, n.Credential, table, first) })
		calls.Go(func() { _ = splitter.Admin.Split(n.ctx, n.Credential, table, byteRows(rowName(5)), wait) }) // it fails if it comes second
		eventually(t, "both are refused", func() bool {
			return n.metric("tabletd_close_refused_total", "table="+table, "operation=unload") > 0 &&
				n.metric("tabletd_close_refused_total", "table="+table, "operation=split") > 0
		})
		n.unset(table, "table.class.loader.context")
		calls.Wait()
		must(t, unloadErr)
		must(t, n.Admin.Load(n.ctx, n.Credential, table, first))
		n.wantCells(table, want)
	}
}
