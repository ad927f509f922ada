package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

func TestBenchRemovesItsOwnTableAndNoOther(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	env := []string{"TABLETD_SHARED_SECRET=secret", noExitPause}
	server, err := startServer(ctx, t.TempDir(), env)
	check(err)
	defer server.kill()
	c, err := thrift.Dial(ctx, server.Thrift, thrift.Options{SharedSecret: "secret"})
	check(err)
	defer func() { _ = c.Close() }()

	const taken = benchTablePrefix + "taken"
	check(c.Proxy.CreateTable(ctx, c.Credential, taken, true, proxy.TimeType_MILLIS))
	before, err := c.Proxy.ListTables(ctx, c.Credential)
	check(err)
	err = withOwnTable(ctx, c, taken, func() error { return errors.New("it used a table that exists") })
	if _, ok := errors.AsType[*proxy.TableExistsException](err); !ok {
		t.Fatal(err)
	}

	var stdout, stderr strings.Builder
	bench := exec.CommandContext(ctx, "tabletd", "bench", "--cells", "1000000000", "--server", server.Thrift)
	bench.Dir, bench.Env, bench.Stdout, bench.Stderr = t.TempDir(), env, &stdout, &stderr
	check(bench.Start())
	for writing, poll := false, time.Tick(10*time.Millisecond); !writing; <-poll {
		tables, err := c.Proxy.ListTables(ctx, c.Credential)
		check(err)
		for _, table := range tables {
			if strings.HasPrefix(table, benchTablePrefix) {
				tablets, err := c.Admin.Tablets(ctx, c.Credential, table)
				check(err)
				writing = writing || tablets[0].MemtableBytes > 0
			}
		}
	}
	check(bench.Process.Signal(os.Interrupt))
	if err := bench.Wait(); bench.ProcessState.ExitCode() != 1 || stdout.Len() > 0 || !strings.Contains(stderr.String(), "interrupt") {
		t.Errorf("it ended with %v, and printed %q and %q", err, &stdout, &stderr)
	}
	if tables, err := c.Proxy.ListTables(ctx, c.Credential); !slices.Equal(tables, before) {
		t.Errorf("the tables are %q (%v), want %q", tables, err, before)
	}
}
