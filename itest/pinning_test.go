package itest

import (
	"strings"
	"testing"

	"tabletd/thrift/proxy"
)

// A scanner left within a large row keeps the memtable that it was reading.
func TestIdleScannersKeepOnlySoMuchFlushedMemory(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "tserver.memory.maps.max=1M", "general.server.session.idle.max=2m")
	n.create("t", "table.scan.max.memory=1K")
	row := wideMutation("a", 300, strings.Repeat("v", 1000))
	want := shownCells(row)
	leave := func() string {
		id := n.newScanner("t", nil)
		wantSame(t, n.page(id, 1), want[:1])
		return id
	}
	n.write("t", row)
	n.flush("t")
	ofFiles := leave()
	var own, sharing []string
	for range 5 {
		n.write("t", row)
		own = append(own, leave())
		n.flush("t")
	}
	n.write("t", row)
	for range 10 {
		sharing = append(sharing, leave())
	}
	n.flush("t")

	// Three of the six memtables fit in the budget.
	eventually(t, "the oldest scanners make way", func() bool {
		return len(result(n.Proxy.GetActiveScans(n.ctx, n.Credential, n.address)).of(t)) <= 1+2+len(sharing)
	})
	for _, id := range own[:3] {
		wantRaised[*proxy.UnknownScanner](t, errorOf(n.Proxy.NextK(n.ctx, id, 1)), "made way")
	}
	for _, id := range append(sharing, ofFiles, own[3], own[4]) {
		wantSame(t, n.page(id, 300), want[1:])
	}
}
