//go:build cluster

package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"tabletd/internal/services"
	"tabletd/internal/stress"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	shortLease  = "instance.lease.time=2s"
	longLease   = "instance.lease.time=60s"
	noBalancing = "manager.balance.interval=0"
	// testsAtOnce is more than the cores, since the tests mostly wait.
	testsAtOnce  = "10"
	logTailBytes = 8 << 10
)

// All tests share these.
var (
	program string
	store   *services.S3
)

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	if director := os.Getenv(directorVariable); director != "" {
		return serveStepping(director, os.Args[1:])
	}
	if err := flag.Set("test.parallel", testsAtOnce); err != nil { // the command line is parsed later
		return err
	}
	dir, err := os.MkdirTemp("", "tabletd-chaos-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	program = filepath.Join(dir, "tabletd")
	if out, err := exec.Command("go", "build", "-o", program, "tabletd/cmd/tabletd").CombinedOutput(); err != nil {
		return fmt.Errorf("build tabletd: %w\n%s", err, out)
	}
	if store, err = services.StartS3(context.Background(), filepath.Join(dir, "s3")); err != nil {
		return err
	}
	defer store.Stop()
	m.Run()
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%s: got %v, want an error that says %q", what, err, part)
		}
	}
}

func seed(t *testing.T) uint64 {
	seed := rand.Uint64()
	if text := os.Getenv("TABLETD_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		must(t, err)
	}
	t.Logf("TABLETD_SEED=%d", seed)
	return seed
}

// clusterDir shows the ends of the servers' logs in it if the test fails.
func clusterDir(t *testing.T) string {
	dir := t.TempDir()
	t.Cleanup(func() {
		logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
		for _, name := range logs {
			if log, _ := os.ReadFile(name); t.Failed() {
				t.Logf("%s ends:\n%s", filepath.Base(name), log[max(0, len(log)-logTailBytes):])
			}
		}
	})
	return dir
}

// cluster has a workload's tables, with a tablet of each on each server.
type cluster struct {
	*rig.Cluster
	t        *testing.T
	ctx      context.Context
	workload *stress.Workload
	user     *stress.User
}

// startEmpty makes no tables.
func startEmpty(t *testing.T, o rig.Options) *cluster {
	t.Parallel()
	ctx, fail := context.WithCancelCause(t.Context())
	o.Dir = clusterDir(t)
	o.Fail = func(err error) {
		t.Error(err)
		fail(err)
	}
	started, err := rig.Start(ctx, o)
	must(t, err)
	t.Cleanup(func() {
		started.Close()
		must(t, started.FindCrash())
	})
	return &cluster{Cluster: started, t: t, ctx: ctx}
}

func start(t *testing.T, o rig.Options) *cluster {
	o.Program, o.Env = program, os.Environ()
	c := startEmpty(t, o)
	c.workload = stress.NewWorkload(seed(t))
	c.user = c.workload.NewUser()
	c.await(c.Servers[0], "create the tables", c.workload.Create)
	for i, s := range c.Servers {
		if !o.Private {
			c.give(s, i)
		}
	}
	return c
}

// give moves to a server the tablets of each table that have a register's row.
func (c *cluster) give(s *rig.Server, register int) {
	c.t.Helper()
	for _, table := range stress.Tables {
		must(c.t, s.Take(c.ctx, table, c.workload.RegisterRow(register)))
	}
}

func (c *cluster) await(s *rig.Server, what string, call stress.Call) {
	c.t.Helper()
	must(c.t, s.Await(c.ctx, what, call))
}

// writeThrough changes every table through each of the servers.
func (c *cluster) writeThrough(servers ...*rig.Server) {
	c.t.Helper()
	for _, s := range servers {
		c.await(s, "write", c.user.Advance)
	}
}

func (c *cluster) verify(s *rig.Server) (found stress.Findings) {
	c.t.Helper()
	c.await(s, "verify", func(ctx context.Context, client *thrift.Client) (err error) {
		found, err = c.workload.Verify(ctx, client)
		return err
	})
	return found
}

// awaitTablet waits for a tablet of a table that is as described.
func (c *cluster) awaitTablet(s *rig.Server, table, what string, is func(*admin.TabletInfo) bool) (found *admin.TabletInfo) {
	c.t.Helper()
	c.await(s, "see a tablet "+what, func(ctx context.Context, client *thrift.Client) error {
		tablets, err := client.Admin.Tablets(ctx, client.Credential, table)
		if err != nil {
			return err
		}
		for _, found = range tablets {
			if is(found) {
				return nil
			}
		}
		return fmt.Errorf("the tablets are %v", tablets)
	})
	return found
}

func (c *cluster) configure(s *rig.Server, table string, change *admin.ConfigChange) {
	c.t.Helper()
	c.await(s, "configure", func(ctx context.Context, client *thrift.Client) error {
		return client.Admin.UpdateConfig(ctx, client.Credential, &admin.ConfigScope{Table: &table}, change)
	})
}

func flush(table string) stress.Call {
	return func(ctx context.Context, client *thrift.Client) error {
		return client.Admin.Flush(ctx, client.Credential, table, &admin.TabletOptions{})
	}
}

func (c *cluster) wantNoLeak(s *rig.Server) {
	c.t.Helper()
	for _, table := range stress.Tables {
		c.await(s, "flush", flush(table))
	}
	must(c.t, c.AwaitNoLeak(c.ctx))
}
