//go:build cluster

package itest

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// shuffle moves, splits and merges a table's tablets, through any server.
func (c *testCluster) shuffle(table string, rounds int, between func()) {
	rng := seeded(c.t)
	for round := range rounds {
		n, row := oneOf(rng, c.nodes...), rowName(rng.IntN(incrementedRows))
		switch round % 6 {
		case 1:
			n.split(table, row)
		case 5:
			must(c.t, n.Proxy.MergeTablets(n.ctx, n.Credential, table, []byte(row), nil))
		default:
			n.move(table, row, oneOf(rng, c.nodes...))
		}
		between()
	}
}

func TestClusterWritersAndScansSeeNoMoves(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, onSharedFiles, "manager.balance.interval=50ms")
	c.nodes[0].createBare("t", proxy.TimeType_LOGICAL, summingEverywhere()...)
	c.spread("t", rowName(30), rowName(60))
	writers := c.nodes[1].startIncrementers("t", 4, seeded(t), nil)
	c.shuffle("t", 30, func() {
		writers.awaitProgress()
		writers.check(c.nodes[2])
	})
	writers.stop()
	writers.check(c.nodes[0])
}

func TestClusterConditionalWritesCountEachOnceUnderMoves(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, onSharedFiles)
	c.nodes[0].create("t")
	row := rowName(50)
	c.nodes[0].write("t", put(row, "0"))
	var accepted atomic.Int64
	var done atomic.Bool
	var calls []asideCall
	for _, n := range c.nodes {
		calls = append(calls, n.aside(func(client *thrift.Client) error {
			// Each value can be replaced once, and one that is refused has been.
			for value := 0; !done.Load(); value++ {
				status, err := client.Proxy.UpdateRowConditionally(n.ctx, client.Credential, "t", []byte(row), swapValue(strconv.Itoa(value), strconv.Itoa(value+1)))
				if err == nil && status == proxy.ConditionalStatus_ACCEPTED {
					accepted.Add(1)
				} else if err != nil || status != proxy.ConditionalStatus_REJECTED {
					return errors.Join(err, errors.New(status.String()))
				}
			}
			return nil
		}))
	}
	c.shuffle("t", 24, func() {
		before := accepted.Load()
		eventually(t, "another write is accepted", func() bool { return accepted.Load() > before })
	})
	done.Store(true)
	for _, call := range calls {
		must(t, call.result())
	}
	c.nodes[1].wantCells("t", []string{row + " f:q " + strconv.FormatInt(accepted.Load(), 10)})
}

// A tablet that leaves and comes back between a condition's test and its write has
// not been under that server's row lock all along.
func TestClusterConditionIsTestedAgainAfterItsTabletHasBeenAway(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onSharedFiles)
	held := newLatch(t)
	for range 2 {
		o := c.options()
		o.Registry = iterator.NewRegistry()
		must(t, o.Registry.Register("test.Class", held.factory()))
		c.nodes = append(c.nodes, start(t, o))
	}
	a, b := c.nodes[0], c.nodes[1]
	a.create("t")
	a.move("t", "r", a)
	a.write("t", put("r", "0"))
	slow := swapValue("0", "slow")
	slow.Conditions[0].Iterators = []*proxy.IteratorSetting{iteratorAt(50, "held", "test.Class")}
	call := a.aside(func(client *thrift.Client) error {
		status, err := client.Proxy.UpdateRowConditionally(a.ctx, client.Credential, "t", []byte("r"), slow)
		return errors.Join(err, errors.New(status.String()))
	})
	eventually(t, "the condition is being tested", held.isReached)
	a.move("t", "r", b)
	wantPrinted(t, result(b.Proxy.UpdateRowConditionally(b.ctx, b.Credential, "t", []byte("r"), swapValue("0", "quick"))).of(t), "ACCEPTED")
	b.move("t", "r", a)
	held.open()
	wantPrinted(t, call.result(), "REJECTED")
	a.wantCells("t", []string{"r f:q quick"})
}

func TestClusterRefusesEveryCloseOfAFailingTabletAndLeavesAllServing(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, onSharedFiles, "general.operation.wait.max=1s")
	n, view := c.nodes[0], c.catalog()
	n.create("t")
	c.spread("t", rowName(100), rowName(200))
	n.set("t", failingMincs, mincFaultKey+".opt.message=out of order")
	want := n.fill("t", 210, 220) // only the third server's tablet has anything to flush

	for name, err := range map[string]error{
		"move":   n.tryMove("t", rowName(210), c.nodes[1]),
		"flush":  n.flushOnce("t"),
		"unload": n.Admin.Unload(n.ctx, n.Credential, "t", &admin.TabletOptions{}),
		"split":  n.Admin.Split(n.ctx, n.Credential, "t", byteRows(rowName(215)), 0),
		"drain":  n.Admin.Drain(n.ctx, n.Credential, c.nodes[2].address, &admin.DrainOptions{}),
	} {
		if refused, ok := errors.AsType[*admin.Refused](err); !ok || refused.Failure.GetIterator() != "fault" || !strings.Contains(refused.Msg, "out of order") {
			t.Errorf("%s gave %v", name, err)
		}
	}
	wantError(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "t", true), "out of order")
	if !slices.Equal(c.owners(view, "t"), c.nodes) {
		t.Fatal("a refused close took a tablet from its server")
	}
	wantError(t, n.Proxy.MergeTablets(n.ctx, n.Credential, "t", nil, nil), "out of order")
	n.wantSplitRows("t", rowName(100), rowName(200))
	want = append(want, c.nodes[1].fill("t", 220, 230)...)
	c.nodes[1].wantCells("t", want)

	// The manager goes on with the drain by itself.
	n.unset("t", mincFaultKey, mincFaultKey+".opt.message")
	must(t, n.Admin.Drain(n.ctx, n.Credential, c.nodes[2].address, &admin.DrainOptions{WaitMs: new(patience.Milliseconds())}))
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "t", true))
	if owners := c.owners(view, "t"); slices.ContainsFunc(owners, func(n *node) bool { return n != nil }) {
		t.Fatal("a server has a tablet of the offline table")
	}
	must(t, c.nodes[1].Proxy.OnlineTable(n.ctx, n.Credential, "t", true))
	c.nodes[2].wantCells("t", want)
}

func (c *testCluster) countsOf(view *catalog.Catalog, tables ...string) []int {
	counts := make([]int, len(c.nodes))
	for _, table := range tables {
		for _, owner := range c.owners(view, table) {
			if owner != nil {
				counts[slices.Index(c.nodes, owner)]++
			}
		}
	}
	return counts
}

func TestClusterBalancesAroundATabletThatRefuses(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, onSharedFiles, "manager.balance.interval=50ms")
	first, view := c.nodes[0], c.catalog()
	first.create("t", failingMincs)
	first.split("t", rowNames(10, 90, 10)...)
	want := first.fill("t", 0, 5) // in the first of nine tablets, which the balancer would take first
	c.add()
	c.add()
	eventually(t, "each server has three tablets", func() bool { return slices.Equal(c.countsOf(view, "t"), []int{3, 3, 3}) })
	if c.owners(view, "t")[0] != first {
		t.Fatal("the failing tablet has moved")
	}
	c.nodes[2].wantCells("t", append(want, c.nodes[1].fill("t", 5, 10)...))
}

func TestClusterGivesNoTabletToAServerThatHasLostItsVolume(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	a, b := c.nodes[0], c.nodes[1]
	a.create("t")
	a.move("t", "", a)
	b.options.FS.(*faultfs.FS).Inject(func(op faultfs.Op) (fault faultfs.Fault) {
		if strings.HasPrefix(op.Path, c.shared) {
			fault.Err = faultfs.ErrInjected
		}
		return fault
	})
	wantError(t, a.tryMove("t", "", b), "cannot take tablets", faultfs.ErrInjected.Error())
	wantError(t, a.Admin.Drain(a.ctx, a.Credential, a.address, &admin.DrainOptions{}), "nowhere to go")
	b.wantCells("t", b.fill("t", 0, 3))
}

func TestAPrivateTabletWaitsForItsServer(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onPrivateDisks)
	a, b := c.nodes[0], c.nodes[1]
	a.create("t")
	c.spread("t", rowName(9)) // empty tablets can go anywhere
	want := a.fill("t", 0, 20)
	a.flush("t")
	want = append(want, a.fill("t", 20, 30)...)
	c.evict(b)
	a.wantCells("t", want)

	must(t, b.stop())
	wantError(t, a.Write(a.ctx, "t", []cell.Mutation{put(rowName(0), "unwritten"), put(rowName(10), "x")}), "waits for a server", b.address)
	a.wantScan("t", &proxy.ScanOptions{Range: rowsFromTo(rowName(0), rowName(9))}, want[:9]...)
	c.restart(1)
	a.compactFully("t")
	a.wantCells("t", want)
	eventually(t, "the private disk has one file and one log", func() bool {
		home := c.nodes[1].options
		logs := result(home.FS.ReadDir(home.DataDir + "/wal")).of(t)
		return len(pathsUnder(t, home.FS, home.DataDir+"/files")) == 1 && len(logs) == 1
	})
}

func TestClusterWarnsAServerThatLacksTheSharedVolumes(t *testing.T) {
	t.Parallel()
	const warning = "cannot fail over"
	shared, private := startCluster(t, 2, onSharedFiles), startCluster(t, 2, onPrivateDisks)
	if logs := shared.nodes[1].log.String() + private.nodes[1].log.String(); strings.Contains(logs, warning) {
		t.Errorf("a server that is like the others is warned:\n%s", logs)
	}
	for _, forgotten := range []string{"instance.volumes", "tserver.wal.volume"} {
		o := shared.options()
		delete(o.Properties, forgotten)
		if log := start(t, o).log.String(); !strings.Contains(log, warning) {
			t.Errorf("without %s it logs:\n%s", forgotten, log)
		}
	}
}

func TestClusterRefusesACopyOfALiveServersDirectory(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, onSharedFiles)
	o := c.options()
	o.Properties["instance.lease.time"] = "2s"
	must(t, os.CopyFS(o.DataDir, os.DirFS(c.nodes[0].options.DataDir)))
	wantError(t, errorOf(tryStart(t, o)), "copy of this data directory", c.nodes[0].address)
	c.nodes[0].create("t")
}
