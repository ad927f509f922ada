package itest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/proxy"
)

// M6. Each round leaves some increments in files and some in the log alone.
func TestRecoveryCountsEachWriteOnce(t *testing.T) {
	t.Parallel()
	random := seeded(t)
	n := startOnMem(t, "tserver.wal.max.size=4K")
	n.create("t", summingEverywhere()...)
	total := 0
	increment := func() {
		for range 20 {
			n.write("t", put("a", "1"), put("z", "1"))
			total++
		}
	}
	for _, step := range []func(){
		func() {},
		func() { n.flush("t") },
		func() { n.split("t", "m") },
		func() { must(t, n.Proxy.FlushTable(n.ctx, n.Credential, "t", nil, []byte("m"), true)) },
		func() { n.set("t", failingMincs) }, // from here on a tablet needs several runs' logs
		func() {},
		func() { n.unset("t", mincFaultKey); must(t, n.Proxy.MergeTablets(n.ctx, n.Credential, "t", nil, nil)) },
	} {
		increment()
		step()
		increment()
		o := n.options
		o.FS = o.FS.(*faultfs.Mem).Crash(random.Uint64())
		n = start(t, o)
		n.wantCells("t", []string{fmt.Sprint("a f:q ", total), fmt.Sprint("z f:q ", total)})
	}
}

// L2. A clock that fell back would hide the later write behind the delete.
func TestRecoveryKeepsDeletesAndTheClock(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	must(t, n.Proxy.CreateTable(n.ctx, n.Credential, "t", true, proxy.TimeType_LOGICAL))
	n.write("t", put("a", "flushed"), put("b", "flushed"))
	n.flush("t")
	n.write("t", erase("a"), erase("b"))
	n = n.afterKill()
	n.wantCells("t", nil)
	n.write("t", put("b", "later"))
	n.wantCells("t", []string{"b f:q later"})
	for e, err := range n.Scan(n.ctx, "t", nil) {
		if must(t, err); e.Key.Timestamp != 5 {
			t.Fatalf("the fifth mutation has time %d", e.Key.Timestamp)
		}
	}
}

// L4.
func TestDamagedLogIsReportedAndKept(t *testing.T) {
	t.Parallel()
	disk := faultfs.NewMem()
	n := start(t, server.Options{FS: disk})
	n.create("t")
	want := n.fill("t", 0, 100)
	disk = disk.Clone()
	paths := pathsUnder(t, disk, "/data/wal")
	segment := paths[slices.IndexFunc(paths, func(p string) bool { return strings.HasSuffix(p, ".seg") })]
	flipByte := func() {
		file, err := disk.OpenFile(segment, os.O_RDWR)
		must(t, err)
		b := []byte{0}
		_, err = file.ReadAt(b, 200)
		must(t, err)
		_, err = file.WriteAt([]byte{^b[0]}, 200)
		must(t, err)
		must(t, file.Close())
	}
	flipByte()

	n = start(t, server.Options{FS: disk})
	n.wantTabletStates("t", "error")
	_, err := n.tryScan("t", nil)
	wantError(t, err, segment, "offset")
	wantError(t, n.Write(n.ctx, "t", []cell.Mutation{put("a", "refused")}), segment)
	n = n.restart()

	flipByte()
	must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "t", true))
	n.wantCells("t", want)
}
