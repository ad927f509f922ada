package itest

// Each test here guards against a failure that has hurt users of such stores.

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
)

const smallSegments = "tserver.wal.max.size=4K"

// rollLog writes many segments' worth to a table, and flushes it.
func (r *rig) rollLog(table string) {
	r.t.Helper()
	for first := 0; first < 200; first += 10 {
		r.change(table, first, first+10)
	}
	r.flush(table)
}

func TestLogSegmentIsKeptWhileItsMincRuns(t *testing.T) {
	t.Parallel()
	for name, at := range map[string]faultfs.Kind{"at its start": faultfs.Create, "just before its commit": faultfs.SyncDir} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, append([]string{smallSegments}, twoVolumes...)...)
			r.table("t", onBadVolume)
			r.table("other")
			r.change("t", 0, 10)
			needed := r.stored(rigLogs)
			var reached atomic.Bool
			release := r.hang(func(op faultfs.Op) bool { return op.Kind == at && underBadVolume(op) && !reached.Swap(true) })
			must(t, r.Proxy.FlushTable(r.ctx, r.Credential, "t", nil, nil, false))
			eventually(t, "the minc is under way", reached.Load)

			r.rollLog("other")
			must(t, r.checkAnchors(1))
			if logs := r.stored(rigLogs); logs[0] != needed[0] {
				t.Fatalf("%s is gone: the log is %q", needed[0], logs)
			}
			r.crash().wantData()
			release()
			r.audit()
		})
	}
}

func TestLogSegmentIsKeptWhenItsMincCannotCommit(t *testing.T) {
	t.Parallel()
	r := newRig(t, append([]string{smallSegments}, twoVolumes...)...)
	r.table("t", onBadVolume)
	r.table("other")
	r.change("t", 0, 10)
	var reached atomic.Bool
	release := r.hang(func(op faultfs.Op) bool {
		return op.Kind == faultfs.Create && underBadVolume(op) && !reached.Swap(true)
	})
	r.requestFlush("t")
	eventually(t, "the minc is under way", reached.Load)
	r.rollLog("other")

	r.failUnder(rigCatalog, faultfs.Fault{Err: faultfs.ErrInjected})
	release()
	eventually(t, "the commit has failed", func() bool { return r.metric("tabletd_minc_failed_total", "table=t", "reason=catalog") > 0 })
	must(t, r.checkAnchors(1))
	r.crash().wantData()
	r.repairDisk()
	r.audit()
}

func TestWritesAfterAReloadAreRecovered(t *testing.T) {
	t.Parallel()
	rng, r := seeded(t), newRig(t)
	r.table("t")
	for range 2 {
		r.change("t", 0, 10)
		must(t, r.unload("t"))
		must(t, r.load("t"))
	}
	r.change("t", 0, 10)

	// Each recovery is itself cut short, at a step that writes, and the next starts from there.
	image := r.killed()
	for range 6 {
		r = image.stopped(t)
		var mu sync.Mutex
		var images []diskImage
		r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind.Mutates() {
				images = append(images, r.killed())
			}
			return faultfs.Fault{}
		})
		must(t, r.boot())
		r.change("t", 0, 10)
		r.flush("t")
		r.repairDisk()
		r.wantData()
		mu.Lock()
		image = images[len(images)/3+rng.IntN(len(images)/2)] // the first third opens the catalog
		mu.Unlock()
		if rng.IntN(2) == 0 {
			image = image.powerCut(rng.Uint64())
		}
	}
	image.boot(t).audit()
}

func TestDeletedCellStaysDeletedUnderAPinnedLog(t *testing.T) {
	t.Parallel()
	r := newRig(t, smallSegments)
	r.table("pinning")
	r.table("t")
	r.change("pinning", 0, 1)
	pinned := r.stored(rigLogs)[0]
	r.change("t", 0, 1)
	r.rollLog("t")
	must(t, r.ledgers["t"].send(r.ctx, r.Client, "t", rowNames(0, 200, 1), func(string, int) bool { return true }))
	r.flush("t")
	must(t, r.compact("t", nil, nil))
	r.wantFiles("t", 0, 0) // no delete marker is left to hide a replayed put
	if r.stored(rigLogs)[0] != pinned {
		t.Fatalf("%s is not pinned", pinned)
	}

	r = r.crash()
	r.wantCells("t", nil)
	if tablet := r.tablets("t")[0]; tablet.MemtableBytes != 0 || tablet.Files != 0 {
		t.Fatalf("flushed writes were replayed: %v", tablet)
	}
	r.audit()
}

func TestFailedMincsLeaveTheMemoryCountRight(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("t")
	r.table("twin") // takes the same writes, and never tries a minc
	for _, mode := range []string{"error", "panic", "goexit", "error", "panic"} {
		r.breakMincs("t", "mode="+mode, "after=3")
		r.change("t", 0, 20)
		r.change("twin", 0, 20)
		wantError(t, r.flushOnce("t"), "failing")
		succeeds(t, "the counts agree between retries", func() error {
			status := r.status()
			own, twin := status.Tables[0].MemtableBytes, status.Tables[1].MemtableBytes
			if own == 0 || own != twin || status.MemoryUsedBytes != own+twin || status.MemoryReservedBytes != 0 || r.tablets("t")[0].MemtableBytes != own {
				return fmt.Errorf("%v", status)
			}
			return nil
		})
	}
	r.repairMincs("t")
	r.audit()
}

func TestTenCallersOfAFailingFlushAllGetAnAnswer(t *testing.T) {
	t.Parallel()
	const callers = 10
	r := newRig(t)
	r.table("t")
	r.change("t", 0, 10)
	// The first attempt fails only once all the callers have asked.
	allAsked := make(chan struct{})
	var attempts atomic.Int32
	r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind == faultfs.Sync && strings.HasPrefix(op.Path, rigFiles) && attempts.Add(1) == 1 {
			return faultfs.Fault{Stall: allAsked, Err: faultfs.ErrInjected}
		}
		return faultfs.Fault{}
	})
	answers := make(chan error, callers)
	for range callers {
		c := r.connect()
		go func() { answers <- c.Proxy.FlushTable(r.ctx, c.Credential, "t", nil, nil, true) }()
	}
	eventually(t, "all have asked", func() bool {
		stored, err := walkCatalog(r.ctx, r.mem.Clone())
		must(t, err)
		return stored.flushIDs["t"] == callers && attempts.Load() > 0
	})
	if len(answers) > 0 {
		t.Fatalf("a caller had the answer %v before any attempt ended", <-answers)
	}
	close(allAsked)
	for range callers {
		must(t, <-answers)
	}
	if failed := r.metric("tabletd_minc_failed_total", "table=t"); failed != 1 {
		t.Fatalf("%v failed attempts are counted", failed)
	}
	r.wantFiles("t", 1, 0)
	r.audit()
}

func TestRowLargerThanTheSplitThreshold(t *testing.T) {
	t.Parallel()
	const threshold = 16 << 10
	r := newRig(t)
	r.table("t", fmt.Sprint("table.split.threshold=", threshold), "table.file.compress.type=none", "table.file.compress.blocksize=1K")
	var want []string
	for round := range 8 {
		large := cell.Mutation{Row: []byte("m")}
		for i := range 100 {
			qualifier := fmt.Sprintf("%d%0200d", round, i)
			large.Updates = append(large.Updates, cell.Update{Family: []byte("f"), Qualifier: []byte(qualifier), Value: []byte("1")})
			want = append(want, "m f:"+qualifier+" 1")
		}
		before, after := fmt.Sprint("l", round), fmt.Sprint("n", round)
		r.write("t", put(before, "1"), large, put(after, "1"))
		want = append(want, before+" f:q 1", after+" f:q 1")
		r.flush("t")
	}
	must(t, r.compact("t", nil, nil))
	if tablets := r.tablets("t"); len(tablets) > 3 {
		t.Fatalf("%d tablets: %v", len(tablets), tablets)
	}

	// Its neighbours still split by size, and it ends up no worse than alone.
	var small []cell.Mutation
	for i := range 200 {
		row := fmt.Sprintf("z%03d%0200d", i, 0)
		small, want = append(small, put(row, "1")), append(want, row+" f:q 1")
	}
	r.write("t", small...)
	r.flush("t")
	eventually(t, "only the large row's tablet is over the threshold", func() bool {
		over := 0
		for _, tablet := range r.tablets("t") {
			if tablet.FileBytes > threshold {
				over++
			}
		}
		return over == 1 && len(r.tablets("t")) > 2
	})
	must(t, r.unload("t"))
	if tablets := len(r.tablets("t")); tablets > 12 || r.metric("tabletd_split_failed_total") != 0 {
		t.Fatalf("%d tablets, or a split failed", tablets)
	}
	must(t, r.load("t"))
	slices.Sort(want)
	r.wantCells("t", want)
}

func TestSharedFileOutlivesOneTabletsCompaction(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("t")
	r.change("t", 0, 20)
	r.flush("t")
	shared := r.stored(rigFiles)
	r.split("t", rowName(9))
	must(t, r.unload("t", rowName(15)))
	must(t, r.compact("t", nil, []byte(rowName(9))))
	r.awaitCleanUp(func() bool { return false })
	r.wantKept(shared)

	must(t, r.load("t"))
	r.wantData()
	must(t, r.compact("t", []byte(rowName(9)), nil))
	eventually(t, "the file goes with its last reference", func() bool { return !slices.Contains(r.stored(rigFiles), shared[0]) })
	r.audit()
}

func TestStartWithoutTheCatalogDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, keepDirectory := range map[string]bool{"no directory": false, "an empty directory": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.table("t")
			r.change("t", 0, 10)
			r.flush("t")
			r.change("t", 0, 10)
			r = r.killed().stopped(t)
			must(t, r.mem.Rename(rigCatalog, "/aside"))
			if keepDirectory {
				must(t, r.mem.MkdirAll(rigCatalog))
			}
			before := r.stored(rigDir)
			wantError(t, r.boot(), "catalog", "missing", "nothing was deleted")
			wantSame(t, r.stored(rigDir), before)

			if keepDirectory {
				must(t, r.mem.Remove(rigCatalog))
			}
			must(t, r.mem.Rename("/aside", rigCatalog))
			must(t, r.boot())
			r.audit()
		})
	}
}

func TestInvalidMutationIsRefusedBeforeItIsLogged(t *testing.T) {
	t.Parallel()
	r := newRig(t, "tserver.wal.max.size=64K")
	r.table("t", "table.constraint.1=org.apache.accumulo.core.data.constraints.DefaultKeySizeConstraint")
	const mark = "marked row"
	badLabel, longKey := put(mark, "1"), put(mark, "1")
	badLabel.Updates[0].Visibility = []byte("a&|b")
	longKey.Updates[0].Qualifier = make([]byte, 2<<20)
	// Each cell repeats the row, so this is small to send and too large to store.
	tooLarge := cell.Mutation{Row: bytes.Repeat([]byte(mark), 10_000), Updates: make([]cell.Update, 1000)}
	for cause, invalid := range map[string]cell.Mutation{
		"no updates": {Row: []byte(mark)}, "visibility label": badLabel, "constraint": longKey, "limit": tooLarge,
	} {
		wantError(t, r.Write(r.ctx, "t", []cell.Mutation{invalid}), cause)
	}
	if status := r.status(); status.LogBytes != 0 || status.MemoryUsedBytes != 0 {
		t.Fatalf("something was stored: %v", status)
	}
	r.change("t", 0, 10)
	segment := r.readFile(r.stored(rigLogs)[0])
	if bytes.Contains(segment, []byte(mark)) || !bytes.Contains(segment, []byte(rowName(0))) {
		t.Fatal("the log should hold the valid write alone")
	}
	r.crash().audit()
}

func TestPoisonedCombinerIsNamedAndHeals(t *testing.T) {
	t.Parallel()
	for _, place := range []string{"memory", "a spill"} {
		for _, cure := range []string{"delete", "lossy"} {
			t.Run(cure+" heals it in "+place, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, spillBudget)
				r.table("t")
				poison := put("poisoned", "not a number")
				r.write("t", put("poisoned", "2"), poison)
				r.change("t", 0, 10)
				if place == "a spill" {
					r.spillOnce("t", 0)
				}
				wantError(t, r.unload("t"), "refused", "poisoned", "lossy")
				_, err := r.tryScan("t", nil)
				wantError(t, err, "poisoned")
				failure := r.tablets("t")[0].Failure
				if key := failure.GetKey(); key == nil || string(key.Row) != "poisoned" || string(key.ColQualifier) != "q" || failure.GetIterator() != "sum" {
					t.Fatalf("the status does not name the cell and the iterator: %v", failure)
				}
				if strings.Contains(r.log.String(), "poisoned") || strings.Contains(r.log.String(), "not a number") {
					t.Fatal("the server's log quotes the cell")
				}

				var want []string
				poison.Updates[0].Delete = true
				if cure == "delete" {
					r.write("t", poison)
				} else {
					r.set("t", "table.iterator.scan.sum.opt.lossy=true", "table.iterator.minc.sum.opt.lossy=true", "table.iterator.majc.sum.opt.lossy=true")
					want = []string{"poisoned f:q 2"}
				}
				eventually(t, "a retry works", func() bool { return r.tablets("t")[0].Failure == nil })
				must(t, r.compact("t", nil, nil))
				got, err := r.scanRow("t", "poisoned")
				must(t, err)
				wantSame(t, got, want)
				r.write("t", poison) // the ledger does not know the cell
				r.audit()
			})
		}
	}
}

func TestFailedCatalogSyncDoesNotCostTheNextWrite(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]faultfs.Fault{"before the data is on disk": {Err: faultfs.ErrInjected}, "after": {After: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.table("t")
			var failed atomic.Bool
			r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
				if op.Kind == faultfs.Sync && strings.HasPrefix(op.Path, rigCatalog) && strings.HasSuffix(op.Path, ".log") && !failed.Swap(true) {
					return fault
				}
				return faultfs.Fault{}
			})
			firstErr := r.Proxy.SetTableProperty(r.ctx, r.Credential, "t", "table.custom.first", "1")
			if r.metric("tabletd_catalog_errors_total") != 1 {
				t.Fatal("the sync did not fail")
			}
			r.table("next")
			r.change("next", 0, 10)

			for _, after := range []*rig{r.killed().boot(t), r.crash(), r} {
				after.wantData()
				properties, err := after.Proxy.GetTableProperties(r.ctx, r.Credential, "t")
				must(t, err)
				if _, set := properties["table.custom.first"]; set != (firstErr == nil) {
					t.Fatalf("the first write returned %v, and set is %v", firstErr, set)
				}
			}
		})
	}
}

// Accumulo's VersioningIterator drops the marker here, and the sum becomes 101.
func TestADeletedValueDoesNotComeBackIntoASum(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", append(summingEverywhere(), "table.compaction.major.ratio=100")...)
	n.write("t", stamped(put("r", "100"), 1))
	n.flush("t")
	n.write("t", stamped(erase("r"), 2), stamped(put("r", "1"), 3))
	n.flush("t")
	n.wantCells("t", []string{"r f:q 1"})
}
