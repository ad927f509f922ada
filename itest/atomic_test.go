package itest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/proxy"
)

// everyTable shows each table's name, split points and cells.
func (n *node) everyTable() (shown string) {
	for _, table := range result(n.Proxy.ListTables(n.ctx, n.Credential)).of(n.t) {
		if !strings.HasPrefix(table, "accumulo.") {
			shown += fmt.Sprintln(table, n.splitPoints(table, 100), result(n.tryScan(table, nil)).of(n.t))
		}
	}
	return shown
}

func TestCrashLeavesATableOperationWholeOrUndone(t *testing.T) {
	t.Parallel()
	for method, args := range map[string][]any{
		"MergeTablets": {"t"},
		"DeleteRows":   {"t", rowName(1), rowName(7)},
		"CloneTable":   {"t", "clone", true},
		"RenameTable":  {"t", "renamed"},
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			mem, rng := faultfs.NewMem(), seeded(t)
			disk := faultfs.Wrap(mem)
			n := start(t, server.Options{FS: disk})
			n.create("t")
			n.fill("t", 0, 10)
			n.split("t", rowName(2), rowName(5), rowName(8))
			n.fill("t", 4, 5) // so that one tablet has to flush first
			before := n.everyTable()

			var mu sync.Mutex
			var images []*faultfs.Mem
			disk.Inject(func(op faultfs.Op) faultfs.Fault {
				mu.Lock()
				defer mu.Unlock()
				if op.Kind.Mutates() && strings.Contains(op.Path, "/catalog") {
					images = append(images, mem.Clone(), mem.Crash(rng.Uint64()))
				}
				return faultfs.Fault{}
			})
			must(t, n.invoke(method, n.Credential, args...))
			disk.Inject(nil)
			after := n.everyTable()
			mu.Lock()
			defer mu.Unlock()

			var found []string
			for _, image := range append(images, mem.Crash(rng.Uint64())) {
				o := n.options
				o.FS = image
				recovered := start(t, o)
				found = append(found, recovered.everyTable())
				must(t, recovered.stop())
			}
			between := slices.DeleteFunc(slices.Clone(found), func(state string) bool { return state == before || state == after })
			if before == after || found[0] != before || found[len(found)-1] != after || len(between) > 0 {
				t.Fatalf("from\n%sto\n%scrashes left\n%s", before, after, strings.Join(found, "or\n"))
			}
		})
	}
}

func TestConditionalWriteThatFailsInTheLogIsUnknown(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.create("t")
	id := result(r.Proxy.CreateConditionalWriter(r.ctx, r.Credential, "t", &proxy.ConditionalWriterOptions{})).of(t)
	updates := map[string]*proxy.ConditionalUpdates{"holds": swapValue("", "1"), "fails": swapValue("7", "1")}
	r.failUnder(rigLogs, faultfs.Fault{Err: faultfs.ErrInjected})
	wantPrinted(t, result(r.Proxy.UpdateRowsConditionally(r.ctx, id, updates)).of(t), "map[fails:REJECTED holds:UNKNOWN]")
	r.repairDisk()
	r.wantScan("t", nil)

	var statuses map[string]proxy.ConditionalStatus
	succeeds(t, "writing resumes", func() (err error) {
		statuses, err = r.Proxy.UpdateRowsConditionally(r.ctx, id, updates)
		return err
	})
	wantPrinted(t, statuses, "map[fails:REJECTED holds:ACCEPTED]")
	r.wantScan("t", nil, "holds f:q 1") // the table sums, so a second write would show
}
