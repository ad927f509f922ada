package itest

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
)

// Calls that span tablets, each in its own order, are half begun when the log breaks.
func TestLogThatBreaksUnderWideWritesWedgesNoTablet(t *testing.T) {
	t.Parallel()
	const tablets, writers, breaks = 200, 4, 10
	disk := faultfs.Wrap(faultfs.NewMem())
	n := start(t, server.Options{FS: disk})
	n.create("t")
	n.split("t", rowNames(0, tablets-1, 1)...)

	var broken, done atomic.Bool
	defer done.Store(true)
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if broken.Load() && op.Kind.Mutates() && strings.HasPrefix(op.Path, rigLogs) {
			return faultfs.Fault{Err: syscall.EIO}
		}
		return faultfs.Fault{}
	})
	var stored, refused [writers]atomic.Int64
	var calls []asideCall
	random := seeded(t)
	for i := range writers {
		var mutations []cell.Mutation
		for _, row := range random.Perm(tablets) {
			mutations = append(mutations, put(rowName(row), "v"))
		}
		calls = append(calls, n.aside(func(c *thrift.Client) error {
			for !done.Load() {
				if c.Write(n.ctx, "t", mutations) == nil {
					stored[i].Add(1)
				} else {
					refused[i].Add(1)
				}
			}
			return nil
		}))
	}
	awaitEach := func(what string, counts *[writers]atomic.Int64) {
		for i := range counts {
			before := counts[i].Load()
			eventually(t, what, func() bool { return counts[i].Load() > before })
		}
	}
	for range breaks {
		broken.Store(true)
		awaitEach("each writer is refused", &refused)
		broken.Store(false)
		awaitEach("each writer goes on", &stored)
	}
	done.Store(true)
	for _, call := range calls {
		must(t, call.result())
	}
	must(t, n.stop())
}
