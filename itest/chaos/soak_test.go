//go:build cluster

package chaos

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/stress"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
)

// privateSeed begins its schedule with a kill and a pause.
const privateSeed = 17

func TestEachFaultOnceOnS3(t *testing.T) { shortSoak(t, true) }

func TestEachFaultOnceOnASharedDirectory(t *testing.T) { shortSoak(t, false) }

func TestKillsAndPausesUnderConstantMovesOnPrivateDisks(t *testing.T) {
	t.Parallel()
	s, err := stress.SoakCluster(t.Context(), stress.ClusterOptions{
		Program: program, Env: os.Environ(), Dir: clusterDir(t), Private: true, Faults: 2, Seed: privateSeed, Progress: t.Output(),
	})
	t.Log("\n", s)
	must(t, err)
	if s.Faults["kill"] != 1 || s.Faults["pause"] != 1 || s.Cells == 0 || s.Additions == 0 || s.SwapsAccepted == 0 || s.Operations["move"] < 10 {
		t.Error("the soak left something out")
	}
}

func shortSoak(t *testing.T, s3 bool) {
	t.Parallel()
	kinds := stress.FaultNames(s3)
	s, err := stress.SoakCluster(t.Context(), stress.ClusterOptions{
		Program: program, Env: os.Environ(), Dir: clusterDir(t), S3: s3, Store: store, Faults: len(kinds), Seed: 1, Progress: t.Output(),
	})
	t.Log("\n", s)
	must(t, err)
	for _, kind := range kinds {
		if s.Faults[kind] != 1 {
			t.Errorf("fault %s came %d times", kind, s.Faults[kind])
		}
	}
	if s.Cells == 0 || s.Additions == 0 || s.SwapsAccepted == 0 || s.Reads == 0 || s.StaleCalls == 0 || s.FailedCalls == 0 {
		t.Error("the soak left something out")
	}
}

func TestIngestVerifiesUnderConstantMovesOnPrivateDisks(t *testing.T) {
	const table, wantMoves = "stress", 10
	c := startEmpty(t, rig.Options{Program: program, Env: os.Environ(), Private: true, Properties: []string{longLease, "table.split.threshold=1M"}})
	state := filepath.Join(t.TempDir(), "state.json")
	command := func(s *rig.Server, arguments ...string) error {
		run := exec.CommandContext(c.ctx, program, append(append([]string{"stress"}, arguments...), "--state", state)...)
		run.Env = append(os.Environ(), "TABLETD_SERVER="+s.Address, "TABLETD_USER=root", "TABLETD_PASSWORD="+c.Password())
		out, err := run.CombinedOutput()
		if t.Logf("%s", out); err == nil && !strings.Contains(string(out), " 0 in doubt") {
			err = errors.New("a write has failed")
		}
		return err
	}
	must(t, command(c.Servers[0], "ingest", "--cells", "1000"))
	var moves atomic.Int64
	var ingested atomic.Bool
	var work errgroup.Group
	work.Go(func() (err error) {
		defer ingested.Store(true)
		for err == nil && moves.Load() < wantMoves {
			err = command(c.Servers[0], "ingest", "--cells", "20000", "--batch", "100")
		}
		return err
	})
	work.Go(func() error {
		defer moves.Store(wantMoves)
		return c.Servers[1].With(c.ctx, func(ctx context.Context, client *thrift.Client) (err error) {
			for ; err == nil && !ingested.Load(); moves.Add(1) {
				err = client.Admin.Move(ctx, client.Credential, table, []byte("8"), c.Servers[moves.Load()%rig.Size].Address, 0)
			}
			t.Log(moves.Load(), "moves")
			return err
		})
	})
	must(t, work.Wait())
	must(t, command(c.Servers[2], "verify"))
}
