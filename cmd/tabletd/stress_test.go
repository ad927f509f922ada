package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"tabletd/internal/stress"
)

// soakWith runs a soak whose servers each start with a shell command, in which
// $3 is the data directory.
func soakWith(t *testing.T, beforeServing string, o stress.SoakOptions) (stress.Summary, error) {
	program, err := exec.LookPath("tabletd")
	if err != nil {
		t.Fatal(err)
	}
	if beforeServing != "" {
		program = filepath.Join(t.TempDir(), "tabletd.sh")
		script := "#!/bin/sh\nif [ $1 = serve ]; then\n" + beforeServing + "\nfi\nexec tabletd \"$@\"\n"
		if err := os.WriteFile(program, []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Parallel() // only now: a fork elsewhere while the script is open would make it "busy"
	// A server that is killed has no exit code to report a race with, so it must halt at one.
	o.Env = append(os.Environ(), noExitPause+" halt_on_error=1")
	o.Program, o.Dir, o.Progress = program, t.TempDir(), t.Output()
	t.Cleanup(func() {
		if log, _ := os.ReadFile(filepath.Join(o.Dir, "server.log")); t.Failed() {
			t.Logf("the servers' log ends:\n%s", log[max(0, len(log)-16<<10):])
		}
	})
	return stress.Soak(t.Context(), o)
}

func TestShortSoak(t *testing.T) {
	s, err := soakWith(t, "", stress.SoakOptions{Kills: 16, Cells: 200_000, Seed: 1})
	t.Log("\n", s)
	if err != nil {
		t.Fatal(err)
	}
	if s.Kills != 16 || s.Cells < 200_000 || s.Faults == 0 || s.Mincs == 0 || s.Verifications < s.Tables || s.Checks < 2 {
		t.Error("the soak left something out")
	}
}

func TestSoakCanFail(t *testing.T) {
	for name, c := range map[string]struct{ beforeServing, want string }{
		"a server that exits": {"exit 7", "exit status 7"},
		"a tablet in error":   {`rm -rf "$3"/wal/*`, "state error"},
		"lost writes":         {`rm -rf "$3"/wal/*; tabletd salvage --data-dir "$3" >&2`, "lost: "},
	} {
		t.Run(name, func(t *testing.T) {
			// No life of this seed is killed at its start, where it could leave a log missing for the check to find.
			_, err := soakWith(t, c.beforeServing, stress.SoakOptions{Kills: 4, Cells: 20_000, Seed: 2})
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want an error that says %q", err, c.want)
			}
		})
	}
}
