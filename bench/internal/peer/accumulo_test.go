//go:build accumulo

package peer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"tabletd/internal/cells"
)

func TestAccumulo(t *testing.T) {
	build, err := BuildAccumulo(t.Context(), "../../accumulo", t.TempDir())
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	a, err := StartAccumulo(ctx, build, t.TempDir(), os.Stderr)
	must(t, err)
	pids := append([]int{a.Client()}, a.Processes()...)
	defer func() {
		must(t, a.Close())
		for _, pid := range pids {
			if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
				t.Errorf("process %d is left: %v", pid, err)
			}
		}
	}()

	// The warm-up has more cells, so any that it left would show.
	must(t, a.WarmUp(ctx, cells.Set{Count: 5000}, 2))
	set := cells.Set{Count: 3500}
	log, err := a.Ingest(ctx, set, 2)
	must(t, err)
	state, err := a.State(ctx)
	if must(t, err); state.FileBytes < int64(set.Count)*16 || state.SortedRuns != 1 || len(log.Calls) != 4 {
		t.Errorf("%d batches left %+v", len(log.Calls), state)
	}
	scanned, err := a.Scan(ctx)
	must(t, errors.Join(err, scanned.Check(set.Digest())))

	listeners := listenersOf(t, pids)
	if len(pids) != 5 || len(listeners) < 3 {
		t.Errorf("%d processes have %d listeners", len(pids), len(listeners))
	}
	for _, l := range listeners {
		if !l.LocalAddr.IsLoopback() {
			t.Errorf("it listens on %v, port %d", l.LocalAddr, l.LocalPort)
		}
	}
}

func listenersOf(t *testing.T, pids []int) (listeners procfs.NetTCP) {
	const stateListen = 10
	proc, err := procfs.NewDefaultFS()
	must(t, err)
	var open []string
	for _, pid := range pids {
		p, err := proc.Proc(pid)
		must(t, err)
		targets, err := p.FileDescriptorTargets()
		must(t, err)
		open = append(open, targets...)
	}
	v4, err := proc.NetTCP() //nolint:staticcheck // its successor needs another library
	must(t, err)
	v6, err := proc.NetTCP6() //nolint:staticcheck // its successor needs another library
	if !errors.Is(err, os.ErrNotExist) {
		must(t, err)
	}
	for _, s := range slices.Concat(v4, v6) {
		if s.St == stateListen && slices.Contains(open, fmt.Sprintf("socket:[%d]", s.Inode)) {
			listeners = append(listeners, s)
		}
	}
	return listeners
}
