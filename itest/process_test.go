package itest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"tabletd/internal/security"
	"tabletd/thrift/admin"
)

// programDir holds the program for the length of the test run.
var programDir string

func TestMain(m *testing.M) {
	security.UseCheapHashes()
	var err error
	if programDir, err = os.MkdirTemp("", "tabletd-itest-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer func() { _ = os.RemoveAll(programDir) }()
	m.Run()
}

// buildProgram builds cmd/tabletd once, if a test needs it.
var buildProgram = sync.OnceValues(func() (path string, err error) {
	const source = "../cmd/tabletd"
	// Listing the source makes go test's cache of results depend on it.
	if _, err := os.ReadDir(source); err != nil {
		return "", err
	}
	path = filepath.Join(programDir, "tabletd")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, source).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the program: %w\n%s", err, output)
	}
	return path, nil
})

// serveProcess is `tabletd serve`, running as a process of its own.
type serveProcess struct {
	*node
	command *exec.Cmd
	// firstLine gets the first line of standard output, or "" if there is none.
	firstLine chan string
	exited    chan struct{}
}

// launchServe starts a process, which is killed when the test ends.
func launchServe(t *testing.T, dataDir string, flags ...string) *serveProcess {
	t.Helper()
	return launchServeWith(t, nil, dataDir, flags...)
}

// launchServeWith adds NAME=VALUE pairs to the process's environment.
func launchServeWith(t *testing.T, environment []string, dataDir string, flags ...string) *serveProcess {
	t.Helper()
	program, err := buildProgram()
	must(t, err)
	p := &serveProcess{node: &node{t: t, ctx: t.Context(), log: newLogBuffer(t)}, firstLine: make(chan string, 1), exited: make(chan struct{})}
	p.command = exec.CommandContext(t.Context(), program,
		append([]string{"serve", "--data-dir", dataDir, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"}, flags...)...)
	p.command.Env, p.command.Stderr = append(environment, "TABLETD_ROOT_PASSWORD="+rootPassword), p.log
	stdout, err := p.command.StdoutPipe()
	must(t, err)
	must(t, p.command.Start())
	go func() {
		defer close(p.exited)
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		p.firstLine <- line
		_ = p.command.Wait() // exitCode tells
	}()
	t.Cleanup(func() { <-p.exited })
	return p
}

// startServe starts a process, waits until it is ready, and logs in.
func startServe(t *testing.T, dataDir string, flags ...string) *serveProcess {
	t.Helper()
	return launchServe(t, dataDir, flags...).awaitReady()
}

func (p *serveProcess) awaitReady() *serveProcess {
	t := p.t
	t.Helper()
	eventually(t, "the server prints its addresses", func() bool { return len(p.firstLine) > 0 })
	var addresses struct{ Thrift, HTTP string }
	must(t, json.Unmarshal([]byte(<-p.firstLine), &addresses))
	p.address, p.httpAddress = addresses.Thrift, addresses.HTTP
	p.Client = p.dial("root", rootPassword)
	return p
}

// exitCode waits for the process to end. It is -1 if a signal ended it.
func (p *serveProcess) exitCode() int {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	select {
	case <-p.exited:
	case <-ctx.Done():
		p.t.Fatal("the server did not exit")
	}
	return p.command.ProcessState.ExitCode()
}

func (p *serveProcess) endWith(signal syscall.Signal) (exitCode int) {
	p.t.Helper()
	must(p.t, p.command.Process.Signal(signal))
	return p.exitCode()
}

// The kills land among writes, mincs, majcs, splits and new log segments.
func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	dir, random := t.TempDir(), seeded(t)
	small := []string{"--set", "tserver.memory.maps.max=32K", "--set", "tserver.wal.max.size=8K"}
	p := startServe(t, dir, small...)
	levels := []string{"sync", "flush"}
	for _, level := range levels {
		p.create(level, append(summingEverywhere(), "table.durability="+level)...)
	}
	counts := map[string]*incrementers{}
	for range 4 {
		for _, level := range levels {
			counts[level] = p.startIncrementers(level, 2, random, counts[level])
		}
		for _, w := range counts {
			goal := int64(30 + random.IntN(100))
			for w.batches.Load() < goal {
				w.awaitProgress()
			}
		}
		split := p.splitAside("sync", rowName(random.IntN(100)))
		counts["flush"].awaitProgress()
		if code := p.endWith(syscall.SIGKILL); code != -1 {
			t.Fatalf("the server had ended by itself, with code %d", code)
		}
		_ = split.result() // it may or may not have happened
		for _, w := range counts {
			for _, call := range w.calls {
				wantError(t, call.result())
			}
		}

		p = startServe(t, dir, small...)
		for _, w := range counts {
			w.settle(p.node)
		}
	}
	if files := p.tablets("flush")[0].Files; files == 0 {
		t.Fatal("no minc ran between the kills")
	}
}

// C4.
func TestSIGTERMWhileMincsFail(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := startServe(t, dir, "--shutdown-grace", "1s")
	p.create("healthy")
	p.create("broken", "table.durability=log")
	p.split("broken", "m", rowName(50))
	p.set("broken", loaderContext+"=nowhere")
	p.fill("healthy", 0, 100)
	want := p.fill("broken", 0, 100)
	wantRaised[*admin.Refused](t, p.flushOnce("broken"))
	tablets := p.tablets("broken")

	began := time.Now()
	if code := p.endWith(syscall.SIGTERM); code != 1 || time.Since(began) < time.Second {
		t.Fatalf("exit code %d after %v; want 1, after the grace", code, time.Since(began))
	}
	log := strings.TrimSpace(p.log.String())
	lastWords := log[strings.LastIndex(log, "not every tablet"):]
	for i, tablet := range tablets {
		named := strings.Contains(lastWords, fmt.Sprintf("tablet %x of table broken", tablet.ID))
		if hasWrites := i > 0; named != hasWrites || !strings.Contains(lastWords, "nowhere") || strings.Contains(lastWords, "healthy") {
			t.Fatalf("want the two tablets that have writes, and the cause; tablet %x is wrong in: %s", tablet.ID, lastWords)
		}
	}

	p = startServe(t, dir)
	p.wantTabletStates("broken", "open", "open", "open")
	p.wantFlushStates("healthy", "0/1/false")
	p.wantCells("healthy", want)
	p.wantCells("broken", want)
	p.wantHTTPStatus("/readyz", 200)
	wantRaised[*admin.Refused](t, p.flushOnce("broken"), "nowhere")
	want = append(want, p.fill("broken", 100, 110)...)

	p.unset("broken", loaderContext)
	if code := p.endWith(syscall.SIGTERM); code != 0 {
		t.Fatalf("exit code %d after the repair", code)
	}
	startServe(t, dir).wantCells("broken", want)
}

func TestSecondServerRefusesToStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := startServe(t, dir)
	first.create("t")
	want := first.fill("t", 0, 10)

	second := launchServe(t, dir)
	if code := second.exitCode(); code != 1 || <-second.firstLine != "" || !strings.Contains(second.log.String(), dir+" is in use by another tabletd") {
		t.Fatalf("the second server exited with code %d", code)
	}
	want = append(want, first.fill("t", 10, 20)...)
	first.wantCells("t", want)

	// The lock goes with its holder.
	first.endWith(syscall.SIGKILL)
	startServe(t, dir).wantCells("t", want)
}
