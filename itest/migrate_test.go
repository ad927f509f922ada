//go:build cluster

package itest

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tabletd/internal/services"
	"tabletd/thrift/admin"
)

// runProgram runs a command to its end, and returns all that it printed.
func runProgram(t *testing.T, wantCode int, arguments ...string) string {
	t.Helper()
	program, err := buildProgram()
	must(t, err)
	command := exec.CommandContext(t.Context(), program, arguments...)
	command.Env = []string{}
	output, err := command.CombinedOutput()
	if command.ProcessState.ExitCode() != wantCode {
		t.Fatalf("tabletd %s: %v, want exit code %d:\n%s", arguments[0], err, wantCode, output)
	}
	return string(output)
}

func wantOutput(t *testing.T, output string, parts ...string) {
	t.Helper()
	wantError(t, errors.New(output), parts...)
}

func TestMigrate(t *testing.T) {
	t.Parallel()
	etcd, err := services.StartEtcd(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(etcd.Stop)
	cluster := func(name string, properties ...string) []string {
		flags := []string{"--etcd", etcd.Address, "--instance", name}
		for _, p := range properties {
			flags = append(flags, "--set", p)
		}
		return flags
	}
	migrate := func(t *testing.T, wantCode int, dir string, flags []string) string {
		t.Helper()
		return runProgram(t, wantCode, slices.Concat([]string{"migrate", "--data-dir", dir}, flags)...)
	}

	t.Run("format 1 to S3", func(t *testing.T) {
		t.Parallel()
		s3, err := services.StartS3(t.Context(), t.TempDir())
		must(t, err)
		t.Cleanup(s3.Stop)
		dir, uri := copyOfFixtureV1(t), "s3://"+s3.Bucket+"/v1"
		flags := cluster("s3", "instance.volumes="+uri, "tserver.wal.volume="+uri,
			"instance.s3.endpoint="+s3.Endpoint, "instance.s3.access.key="+s3.AccessKey, "instance.s3.secret.key="+s3.SecretKey)
		wantOutput(t, migrate(t, 0, dir, flags), "Tables: 5, tablets: 7", "files: 6", "logs: 1")
		wantOutput(t, migrate(t, 0, dir, flags), "already migrated")
		wantOutput(t, migrate(t, 1, copyOfFixtureV1(t), flags), "the name is taken")

		// A server that has never seen the directory serves it all.
		other := startServe(t, t.TempDir(), flags...)
		other.awaitTablets("spilled", "shop.items", "sums")
		want := wantFixtureV1(other.node)
		first := startServe(t, dir, flags...)
		first.unset("spilled", loaderContext)
		for table, cells := range want {
			first.compactFully(table)
			first.wantCells(table, cells)
		}
		site, err := first.Proxy.GetSiteConfiguration(t.Context(), first.Credential)
		must(t, err)
		system, err := first.Proxy.GetSystemConfiguration(t.Context(), first.Credential)
		must(t, err)
		if shown := fmt.Sprint(site, system, first.log); strings.Contains(shown, s3.SecretKey) || site["instance.s3.endpoint"] != s3.Endpoint {
			t.Error("the settings should show the endpoint, and they and the log no secret key")
		}
	})

	t.Run("a killed server with nothing shared", func(t *testing.T) {
		t.Parallel()
		dir, flags := t.TempDir(), cluster("private")
		alone := startServe(t, dir)
		alone.create("t")
		want := alone.fill("t", 0, 20)
		alone.split("t", rowName(9))
		want = append(want, alone.fill("t", 20, 30)...)
		wantOutput(t, migrate(t, 1, dir, flags), "in use by another tabletd")
		alone.endWith(syscall.SIGKILL)
		serve := []string{"serve", "--data-dir", dir, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"}
		wantOutput(t, runProgram(t, 1, slices.Concat(serve, flags)...), "tabletd migrate")

		wantOutput(t, migrate(t, 0, dir, flags), "Private to the data directory", "logs: 1")
		wantOutput(t, runProgram(t, 1, serve...), "--etcd")
		wantOutput(t, runProgram(t, 1, "check", "--data-dir", dir), "cluster")
		first := startServe(t, dir, flags...)
		first.Credential = alone.Credential // a token from before
		first.awaitTablets("t")
		first.wantCells("t", want)
		first.wantSplitRows("t", rowName(9))
	})
}

func (n *node) awaitTablets(tables ...string) {
	n.t.Helper()
	for _, table := range tables {
		eventually(n.t, "the tablets of "+table+" are open", func() bool {
			return !slices.ContainsFunc(n.tablets(table), func(t *admin.TabletInfo) bool { return t.State != "open" })
		})
	}
}
