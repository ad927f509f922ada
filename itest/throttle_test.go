package itest

// Writers, while major compactions are behind.

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/thrift"
)

const (
	stuckMajcs = "table.iterator.majc.hold=30,test.Class"
	// With the default table.file.max, writes are paced above the first, and held at the second.
	pacedAboveFiles, heldAtFiles = 15, 45
	majcsBehind                  = "major compactions are behind"
)

func TestWritersAreSlowedThenHeldUntilMajcsCatchUp(t *testing.T) {
	t.Parallel()
	majcs := newLatch(t)
	n := startWithClass(t, majcs.factory())
	n.create("t", stuckMajcs)
	n.split("t", "x")
	value := strings.Repeat("v", 16<<10)
	var want []string
	for files := range heldAtFiles {
		if files == pacedAboveFiles+1 {
			n.wantMetricAt(0, "tabletd_writes_slowed_total", "table=t")
		}
		began := time.Now()
		n.write("t", put(rowName(files), value))
		// A busy machine can only add to the time.
		if files > pacedAboveFiles {
			bytesPerSecond := 256 << 20 >> ((files - pacedAboveFiles) / 3)
			if took := time.Since(began); took.Seconds() < float64(len(value))/float64(bytesPerSecond) {
				t.Fatalf("with %d files a write took only %v", files, took)
			}
		}
		want = append(want, rowName(files)+" f:q "+value)
		n.flush("t")
	}
	n.write("t", put("y", "the other tablet is not slowed"))
	n.wantMetricAt(heldAtFiles-pacedAboveFiles-1, "tabletd_writes_slowed_total", "table=t")
	n.wantMetricAt(0, "tabletd_writes_held_total", "table=t")

	held := n.aside(func(c *thrift.Client) error { return c.Write(n.ctx, "t", []cell.Mutation{put("w", "held")}) })
	eventually(t, "the write shows as held", func() bool {
		held.wantUnfinished()
		return n.metric("tabletd_writes_held_total", "table=t") == 1
	})
	n.set("", "tserver.hold.time.max=20ms")
	wantError(t, n.Write(n.ctx, "t", []cell.Mutation{put("v", "refused")}), "held for too long", "45 files", majcsBehind)
	n.wantMetricAt(1, "tabletd_writes_refused_total", "table=t")
	held.wantUnfinished()

	majcs.open()
	must(t, held.result())
	n.awaitFileCount("t", pacedAboveFiles)
	slowed := n.metric("tabletd_writes_slowed_total", "table=t")
	n.write("t", put("x", "at full speed"))
	n.wantMetricAt(int(slowed), "tabletd_writes_slowed_total", "table=t")
	n.wantCells("t", append(want, "w f:q held", "x f:q at full speed", "y f:q the other tablet is not slowed"))
}

func TestPacingNeverRefusesAWrite(t *testing.T) {
	t.Parallel()
	n := startWithClass(t, newLatch(t).factory())
	n.create("t", stuckMajcs)
	want := n.addFiles("t", heldAtFiles-1, nil)
	// Sorting the write by tablet uses up this time, as a hold that had just ended would.
	n.set("", "tserver.hold.time.max=1ms")
	var batch []cell.Mutation
	for i := len(want); len(batch) < 20_000; i++ {
		batch, want = append(batch, put(rowName(i), "v")), append(want, rowName(i)+" f:q v")
	}
	n.write("t", batch...)
	n.wantCells("t", want)
}

func TestFilesStayBoundedUnderWritersThatNeverStop(t *testing.T) {
	t.Parallel()
	const writers = 4
	majcs := newLatch(t)
	n := startWithClass(t, majcs.factory(), "tserver.memory.maps.max=1M")
	n.create("t", stuckMajcs)
	value := strings.Repeat("v", 32<<10)
	acknowledged := make([][]string, writers)
	var calls []asideCall
	for w := range writers {
		calls = append(calls, n.aside(func(c *thrift.Client) error {
			for i := 0; ; i++ {
				row := fmt.Sprint(w, rowName(i))
				// A hold for memory can run out too, once the hold time is short.
				if err := c.Write(n.ctx, "t", []cell.Mutation{put(row, value)}); err == nil {
					acknowledged[w] = append(acknowledged[w], row+" f:q "+value)
				} else if !strings.Contains(err.Error(), "held for too long") || strings.Contains(err.Error(), majcsBehind) {
					return err
				}
			}
		}))
	}
	eventually(t, "the writers are slowed", func() bool { return n.metric("tabletd_writes_slowed_total", "table=t") > 0 })
	n.set("", "tserver.hold.time.max=20ms") // which also cuts the pauses short
	for _, call := range calls {
		wantError(t, call.result(), majcsBehind)
	}
	// What memory held, and each write that had been let in, may still become a file.
	n.flush("t")
	if files := n.tablets("t")[0].Files; files < heldAtFiles || files > heldAtFiles+2+writers {
		t.Fatalf("the writers stopped at %d files", files)
	}
	majcs.open()
	n.awaitFileCount("t", pacedAboveFiles)
	n.wantCells("t", slices.Concat(acknowledged...))
}
