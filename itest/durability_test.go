package itest

import (
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

var durabilityLevels = []proxy.Durability{proxy.Durability_NONE, proxy.Durability_LOG, proxy.Durability_FLUSH, proxy.Durability_SYNC}

// writeAtLevel writes one cell through a writer that chooses its durability.
func (n *node) writeAtLevel(c *thrift.Client, table, row string, level proxy.Durability) error {
	writer, err := c.Proxy.CreateWriter(n.ctx, c.Credential, table, &proxy.WriterOptions{Durability: &level})
	if err != nil {
		return err
	}
	if err := c.Proxy.Update(n.ctx, writer, rowUpdates(row, "1")); err != nil {
		return err
	}
	return c.Proxy.CloseWriter(n.ctx, writer)
}

// Each level is tried as the table's, and as a writer's that overrides the table's.
func TestWhatEachDurabilitySurvives(t *testing.T) {
	t.Parallel()
	disk := faultfs.NewMem()
	n := start(t, server.Options{FS: disk})
	n.create("overridden", "table.durability=none", failingMincs)
	for _, level := range durabilityLevels {
		n.create(level.String(), "table.durability="+level.String(), failingMincs)
	}
	writeAt := func(level proxy.Durability) {
		n.write(level.String(), put("a", "1"))
		must(t, n.writeAtLevel(n.Client, "overridden", level.String(), level))
		n.wantCells(level.String(), []string{"a f:q 1"})
	}
	survivedOn := func(disk *faultfs.Mem, level proxy.Durability, want bool) {
		t.Helper()
		next := start(t, server.Options{FS: disk})
		for table, row := range map[string]string{level.String(): "a", "overridden": level.String()} {
			cells, err := next.tryScan(table, nil)
			must(t, err)
			if strings.Contains(strings.Join(cells, "\n"), row+" f:q 1") != want {
				t.Fatalf("level %v: table %s has %q", level, table, cells)
			}
		}
	}

	// The strongest goes first, since a write also carries those before it.
	writeAt(proxy.Durability_SYNC)
	random := seeded(t)
	for range 3 {
		survivedOn(disk.Crash(random.Uint64()), proxy.Durability_SYNC, true)
	}
	writeAt(proxy.Durability_FLUSH)
	survivedOn(disk.Clone(), proxy.Durability_FLUSH, true)

	// With mincs failing, only the log can bring these through a shutdown.
	writeAt(proxy.Durability_LOG)
	writeAt(proxy.Durability_NONE)
	wantError(t, n.stop(), "table LOG", "table NONE")
	survivedOn(disk.Crash(random.Uint64()), proxy.Durability_LOG, true)
	survivedOn(disk.Clone(), proxy.Durability_NONE, false)
}

func TestUnloggedWritesSurviveACleanShutdown(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", "table.durability=none")
	before := n.metric("tabletd_wal_bytes")
	want := n.fill("t", 0, 1000)
	n.wantMetricAt(int(before), "tabletd_wal_bytes")
	n.restart().wantCells("t", want)
}

// L1. With one kind of I/O on the log held up, the weaker levels are acknowledged,
// and the level that needs it is neither acknowledged nor visible.
func TestWhatEachDurabilityWaitsFor(t *testing.T) {
	t.Parallel()
	for level, needs := range map[proxy.Durability]faultfs.Kind{proxy.Durability_FLUSH: faultfs.Write, proxy.Durability_SYNC: faultfs.Sync} {
		t.Run(level.String(), func(t *testing.T) {
			t.Parallel()
			disk := faultfs.Wrap(faultfs.NewMem())
			n := start(t, server.Options{FS: disk})
			n.create("weaker")
			n.create("t", "table.durability=none")
			hold := newLatch(t)
			disk.Inject(func(op faultfs.Op) faultfs.Fault {
				if op.Kind == needs && strings.HasSuffix(op.Path, ".seg") {
					hold.pass()
				}
				return faultfs.Fault{}
			})
			weakerCells := []string{"LOG f:q 1", "NONE f:q 1"}
			if needs == faultfs.Sync { // it goes first: once a sync is under way, the log writes nothing
				must(t, n.writeAtLevel(n.Client, "weaker", "FLUSH", proxy.Durability_FLUSH))
				weakerCells = append([]string{"FLUSH f:q 1"}, weakerCells...)
			}
			call := n.aside(func(c *thrift.Client) error { return n.writeAtLevel(c, "t", "a", level) })
			eventually(t, "the log is held up", hold.isReached)
			for _, weaker := range durabilityLevels[:2] {
				must(t, n.writeAtLevel(n.Client, "weaker", weaker.String(), weaker))
			}
			n.wantCells("weaker", weakerCells)
			n.wantCells("t", nil)
			call.wantUnfinished()
			hold.open()
			must(t, call.result())
			n.wantCells("t", []string{"a f:q 1"})
		})
	}
}

func TestConcurrentWritesShareASync(t *testing.T) {
	t.Parallel()
	disk := faultfs.Wrap(faultfs.NewMem())
	n := start(t, server.Options{FS: disk})
	n.create("t")
	hold := newLatch(t)
	var syncs atomic.Int64
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".seg") {
			syncs.Add(1)
			hold.pass()
		}
		return faultfs.Fault{}
	})
	const writers = 16
	var calls []asideCall
	for i := range writers {
		calls = append(calls, n.aside(func(c *thrift.Client) error { return c.Write(n.ctx, "t", []cell.Mutation{put(rowName(i), "1")}) }))
	}
	eventually(t, "every write is in the log's buffer", func() bool { return n.metric("tabletd_wal_tablet_anchors") == writers })
	hold.open()
	for _, call := range calls {
		must(t, call.result())
	}
	if syncs.Load() > 2 {
		t.Fatalf("%d writes took %d syncs; want one for the first and one for the rest", writers, syncs.Load())
	}
}

// rowUpdates is put for the calls that take Thrift's own types.
func rowUpdates(row, value string) map[string][]*proxy.ColumnUpdate {
	return map[string][]*proxy.ColumnUpdate{row: {{ColFamily: []byte("f"), ColQualifier: []byte("q"), Value: []byte(value)}}}
}
