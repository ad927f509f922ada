package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// step is a command of the walk-through, with what the README says it prints.
type step struct{ command, output string }

func walkThrough(t *testing.T) []step {
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	var steps []step
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)```").FindAllStringSubmatch(string(readme), -1) {
		for line := range strings.Lines(block[1]) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				steps = append(steps, step{command: strings.TrimSpace(command)})
			} else {
				steps[len(steps)-1].output += line
			}
		}
	}
	if len(steps) == 0 {
		t.Fatal("README.md has no console blocks")
	}
	return steps
}

// varying matches what depends on the clock: times, and counts of attempts other than 0.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z|(attempts|\}) [1-9]\d*`)

// grepStandIn is `grep -F TEXT`, so that the test needs no tool but sh.
const grepStandIn = `grep() { [ "$1" = -F ] && while read -r line; do case $line in *"$2"*) echo "$line";; esac; done; }`

func TestReadmeWalkThrough(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dir, env := t.TempDir(), []string{"PATH=" + os.Getenv("PATH"), noExitPause}
	server, err := startServer(ctx, dir, env)
	if err != nil {
		t.Fatal(err)
	}
	defer server.kill()

	// One shell runs all the steps. After each it prints the exit code between
	// separators, and puts it back in $?.
	const separator = "\x1e"
	steps := walkThrough(t)
	var script strings.Builder
	script.WriteString(grepStandIn + "\n")
	for _, s := range steps {
		command := strings.ReplaceAll(s.command, "127.0.0.1:9995", server.HTTP)
		fmt.Fprintf(&script, "%s\ncode=$?; printf '%s%%d%[2]s' $code; (exit $code)\n", command, separator)
	}
	shell := exec.CommandContext(ctx, "sh", "-c", script.String())
	shell.Dir, shell.Env = dir, append(env, "TABLETD_SERVER="+server.Thrift)
	printed, err := shell.CombinedOutput()
	results := strings.Split(string(printed), separator)
	if len(results) != 2*len(steps)+1 {
		t.Fatalf("the shell stopped early (%v):\n%s", err, printed)
	}
	for i, s := range steps {
		output, code := results[2*i], results[2*i+1]
		if varying.ReplaceAllString(output, "$1 _") != varying.ReplaceAllString(s.output, "$1 _") {
			t.Errorf("$ %s\nprinted:\n%s\nREADME.md shows:\n%s", s.command, output, s.output)
		}
		if shown := i+1 < len(steps) && steps[i+1].command == "echo $?"; code != "0" && !shown {
			t.Errorf("$ %s\nexited with %s, which README.md does not show", s.command, code)
		}
	}
}
