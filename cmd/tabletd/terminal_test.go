package main

import (
	"bytes"
	"context"
	"os/exec"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// Scripts cannot hold raw control bytes, so this test passes them itself.
func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	env := []string{"TABLETD_SHARED_SECRET=secret", noExitPause}
	server, err := startServer(ctx, t.TempDir(), env)
	if err != nil {
		t.Fatal(err)
	}
	defer server.kill()

	const raw, shown = "\x1b[2J\r\n\x7f\u009b\u202e", `\x1B[2J\x0D\x0A\x7F\xC2\x9B\xE2\x80\xAE`
	inJSON := strings.ReplaceAll(shown, `\`, `\\`)
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"create", "t"}, ""},
		{[]string{"put", "t", raw, "f", "q", "\xff"}, ""},
		{[]string{"split", "t", raw}, ""},
		{[]string{"scan", "t"}, shown + " f:q []\t\\xFF"},
		{[]string{"put", "t", raw, "f", "q", "v"}, ""},
		{[]string{"config", "set", "--table", "t", "table.iterator.minc.f=30,tabletd.FaultIterator", "table.iterator.minc.f.opt.message=" + raw}, ""},
		{[]string{"config", "set", "--table", "t", "table." + raw + "=1"}, shown},
		{[]string{"config", "get", "--table", "t"}, "message=" + shown},
		{[]string{"config", "get", "--table", "t", "--json"}, inJSON},
		{[]string{"flush", "t"}, "at key " + shown},
		{[]string{"tablets", "t"}, "(-inf, " + shown + "]"},
		{[]string{"tablets", "t", "--json"}, inJSON},
		{[]string{"status"}, "(-inf, " + shown + "]"},
		{[]string{"status", "--json"}, inJSON},
		{[]string{"scan", "t", "--" + raw}, shown},
	} {
		command := exec.CommandContext(ctx, "tabletd", c.args...)
		command.Dir, command.Env = t.TempDir(), append(env, "TABLETD_SERVER="+server.Thrift)
		printed, err := command.CombinedOutput()
		unsafe := bytes.ContainsFunc(printed, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' })
		if unsafe || !utf8.Valid(printed) || !bytes.Contains(printed, []byte(c.want)) || c.want == "" && err != nil {
			t.Errorf("%q printed %q (%v), want %q and no control characters", c.args, printed, err, c.want)
		}
	}
}
