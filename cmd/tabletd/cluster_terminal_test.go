//go:build cluster

package main

import (
	"context"
	"crypto/rand"
	"os/exec"
	"strings"
	"testing"

	"tabletd/internal/services"
)

func TestAMoveAndADrainShowABarAndEndOnCtrlC(t *testing.T) {
	t.Parallel()
	etcd, err := services.StartEtcd(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Stop)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	d := &desk{t: t, ctx: ctx, dir: t.TempDir()}
	join := func(dataDir string) string {
		d.serve("--data-dir", dataDir, "--etcd", etcd.Address, "--instance", "bars", "--set", "manager.balance.interval=0", "--set", "instance.lease.time=60s")
		return d.server.Thrift
	}
	from := join("tabletd-data") // where the commands find root's password
	d.run("create", "t")
	var value strings.Builder
	for value.Len() < 120_000 {
		value.WriteString(rand.Text())
	}
	for _, row := range strings.Split("abcdefghijkl", "") { // more than the throttle lets through at once
		d.run("put", "t", row, "f", "q", value.String())
	}
	d.run("flush", "t")
	d.run("config", "set", "tserver.copy.rate.max=4K")
	to := join("other")

	watch := func(command *exec.Cmd, label string) *terminal {
		term := d.onTerminal(command)
		term.expect(label, "[#", "%, ", " of 1.4 MiB")
		return term
	}
	term := watch(d.command("move", "t", "--row", "a", "--to", to), "move t, ")
	if shown := d.run("tablets", "t"); !strings.Contains(shown, "(-inf, +inf] is moving to "+to) {
		t.Errorf("the move does not show:\n%s", shown)
	}
	term.press(ctrlC, "stopped by a signal", "stays where it was")
	term.wantExit(1)
	for strings.Contains(d.run("tablets", "t"), "is moving") { // until d.ctx ends
	}
	if shown := d.run("tablets", "t"); !strings.Contains(shown, from) {
		t.Errorf("the tablet has left:\n%s", shown)
	}

	term = watch(d.command("drain", from), "drain "+from)
	term.expect("draining; tablets left 1")
	term.press(ctrlC, "stopped by a signal", "tabletd drain --cancel "+from)
	term.wantExit(1)
	d.run("config", "set", "tserver.copy.rate.max=0")
	d.run("drain", from, "--wait", "5m")
	if shown := d.run("tablets", "t"); !strings.Contains(shown, to) {
		t.Errorf("the tablet has stayed:\n%s", shown)
	}
}
