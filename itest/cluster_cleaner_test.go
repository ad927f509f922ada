//go:build cluster

package itest

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/services"
)

func (c *testCluster) awaitOnlyListedFiles(view *catalog.Catalog) {
	c.t.Helper()
	eventually(c.t, "the volume has just the files that tablets list", func() bool {
		usage := result(view.Usage(c.t.Context())).of(c.t)
		var listed []string
		for file := range usage.Files {
			listed = append(listed, file.Name)
		}
		slices.Sort(listed)
		return len(usage.Candidates) == 0 && slices.Equal(listed, slices.Concat(c.stored("files"), c.stored("spills")))
	})
}

// The manager cleans, the second server reads, and the third compacts.
func TestClusterKeepsAFileThatAnotherServerIsReading(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, onSharedFiles, "table.scan.max.memory=1K", "table.file.compress.blocksize=256", "tserver.cache.data.size=0")
	manager, reader, view := c.nodes[0], c.nodes[1], c.catalog()
	manager.create("t")
	want := manager.writeWideRow("t", "wide")
	manager.move("t", "wide", reader)
	manager.flush("t")
	read := c.stored("files")
	finish := c.nodes[2].beginScan("t")

	manager.move("t", "wide", c.nodes[2])
	manager.compactFully("t")
	// Once later garbage has gone, the cleaner has passed over the file.
	between := slices.DeleteFunc(c.stored("files"), func(name string) bool { return name == read[0] })
	manager.compactFully("t")
	eventually(t, "the file in between is gone", func() bool { return !slices.Contains(c.stored("files"), between[0]) })
	if !slices.Contains(c.stored("files"), read[0]) {
		t.Fatal("the file that a scan holds was removed")
	}
	wantSame(t, finish(), want)
	c.awaitOnlyListedFiles(view)
}

func TestClusterRemovesWhatAnEndedRunLeftButItsFence(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	a, b, view := c.nodes[0], c.nodes[1], c.catalog()
	a.create("t")
	c.spread("t", rowName(10))
	want := a.fill("t", 0, 20)
	a.flush("t")
	want = append(want, a.fill("t", 20, 30)...)
	must(t, view.Refresh(a.ctx))
	ended, live := view.Members()[0].Run, view.Members()[1].Run
	uncommitted := func(run catalog.RunID) string {
		path := filepath.Join(c.shared, datadir.FileName(false, "1", run, 1000))
		must(t, os.WriteFile(path, nil, 0o600))
		return path
	}
	uncommitted(ended)
	underWay := uncommitted(live)

	c.evict(a)
	b.wantCells("t", want)
	eventually(t, "the ended run is forgotten", func() bool { return view.Meta().Runs[ended] == nil })
	must(t, os.Remove(underWay)) // which must still be there
	c.awaitOnlyListedFiles(view)
	if left := c.stored("wal/" + string(ended)); len(left) != 1 || filepath.Base(left[0]) != "fence" {
		t.Fatalf("the ended run's log has %q, want its fence alone", left)
	}
}

func TestClusterRemovesWhatARunWroteAfterItWasForgotten(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, onSharedFiles)
	link := result(services.NewProxy(c.etcd)).of(t)
	t.Cleanup(link.Close)
	o, view := c.options(), c.catalog()
	o.Etcd = []string{link.Address}
	n := start(t, o)
	n.create("t")
	c.nodes[0].wantCells("t", c.nodes[0].fill("t", 0, 3))
	n.flush("t")
	must(t, view.Refresh(n.ctx))
	cutOff := view.Members()[1].Run

	link.Cut()
	must(t, view.Evict(n.ctx, cutOff))
	eventually(t, "the ended run is forgotten", func() bool { return view.Meta().Runs[cutOff] == nil })
	must(t, os.WriteFile(filepath.Join(c.shared, datadir.FileName(false, "1", cutOff, 1000)), nil, 0o600))
	link.Mend()
	c.awaitOnlyListedFiles(view)
}
