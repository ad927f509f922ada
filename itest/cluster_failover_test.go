//go:build cluster

package itest

import (
	"testing"

	"tabletd/cell"
	"tabletd/iterator"
	"tabletd/thrift"
)

// Each eviction makes its server the youngest, so the tablet's logs are not in the order of their runs.
func TestClusterRecoversLogsInTheOrderTheyWereWritten(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	a, b, view := c.nodes[0], c.nodes[1], c.catalog()
	a.create("t")
	a.move("t", "", b)
	a.set("t", failingMincs)
	var want []string
	for i := range 3 {
		want = append(want, a.fill("t", 10*i, 10*i+10)...)
		c.evict(c.owners(view, "t")[0])
		a.wantCells("t", want)
	}
}

func TestClusterScanGoesOnWhenItsServerStopsDuringABatch(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onSharedFiles)
	held := newLatch(t)
	unchanged := func(e *cell.Entry) (*cell.Entry, error) { return e, nil }
	for _, factory := range []iterator.Factory{mapEntries(unchanged), held.factory()} {
		o := c.options()
		o.Registry = iterator.NewRegistry()
		must(t, o.Registry.Register("test.Class", factory))
		c.nodes = append(c.nodes, start(t, o))
	}
	a, b := c.nodes[0], c.nodes[1]
	a.create("t")
	a.move("t", "", b)
	want := a.fill("t", 0, 3)
	var got []string
	call := a.aside(func(client *thrift.Client) (err error) {
		through := *a
		through.Client = client
		got, err = through.tryScan("t", scanningWith(iteratorAt(50, "held", "test.Class")))
		return err
	})
	eventually(t, "the batch is being filled", held.isReached)
	must(t, b.stop())
	must(t, call.result())
	wantSame(t, got, want)
}
