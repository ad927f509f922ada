package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/cli"
	"tabletd/internal/faultfs"
	"tabletd/internal/rfile"
	"tabletd/internal/sstable"
	"tabletd/server"
	"tabletd/volume"
)

// saveRows writes a file with a cell in each of the rows 000 to 199.
func saveRows(t *testing.T, path string, content *bytes.Buffer, add func(*cell.Entry) error, finish func() error) {
	t.Helper()
	var err error
	for i := 0; i < 200 && err == nil; i++ {
		err = add(&cell.Entry{Key: cell.Key{Row: fmt.Appendf(nil, "%03d", i)}, Value: make([]byte, 8<<10)})
	}
	if err := errors.Join(err, finish(), os.WriteFile(path, content.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// stallSecondFile lets the operations that match go on for one sorted file, and stalls them for any other.
func stallSecondFile(t *testing.T, disk *faultfs.FS, matches func(faultfs.Op) bool) (release func()) {
	stall, release := context.WithCancel(t.Context())
	var choose sync.Once
	var first string
	disk.Inject(func(op faultfs.Op) (fault faultfs.Fault) {
		if strings.HasSuffix(op.Path, ".tsf") && matches(op) {
			if choose.Do(func() { first = op.Path }); op.Path != first {
				fault.Stall = stall.Done()
			}
		}
		return fault
	})
	return release
}

func TestAnImportAndAnExportShowABar(t *testing.T) {
	d, disk := newEmptyDesk(t), faultfs.Wrap(volume.Local())
	s, err := server.Start(d.ctx, server.Options{
		DataDir: filepath.Join(d.dir, "tabletd-data"), FS: disk, Logger: slog.New(slog.DiscardHandler),
		Properties: map[string]string{"general.import.dirs": d.dir},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Shutdown(context.WithoutCancel(d.ctx)) })
	d.server = &serverProcess{addresses: addresses{Thrift: s.Address()}}
	d.run("create", "t")
	d.run("config", "set", "--table", "t", "table.file.compress.type=none")
	d.run("split", "t", "099")
	var content bytes.Buffer
	w, err := rfile.NewWriter(&content, rfile.WriterOptions{})
	if err != nil {
		t.Fatal(err)
	}
	saveRows(t, filepath.Join(d.dir, "1.rf"), &content, w.Add, func() error { _, err := w.Finish(); return err })

	// One of the two tablets gets done.
	const half = "[###############               ] 50%, 100 cells"
	release := stallSecondFile(t, disk, func(op faultfs.Op) bool { return op.Kind == faultfs.Sync })
	term := d.onTerminal(d.command("import", "t", "."))
	term.expect("import t, ", half)
	release()
	term.expect(erased, "Added 200 cells")
	term.wantExit(0)

	// An export reads the files for its estimate before it makes its list.
	release = stallSecondFile(t, disk, func(op faultfs.Op) bool {
		_, err := os.Stat(filepath.Join(d.dir, "out", "distcp.txt"))
		return op.Kind == faultfs.Read && err == nil
	})
	term = d.onTerminal(d.command("export", "t", "out"))
	term.expect("export t, ", half)
	release()
	term.expect(erased, "Exported table t")
	term.wantExit(0)
}

// pausingContext waits for Enter at the 100th look at it. Nothing can stall the reads of
// a plain file, but whoever reads a sorted one looks at the context before each block.
type pausingContext struct {
	context.Context
	looks atomic.Int64
}

func (c *pausingContext) Err() error {
	if c.looks.Add(1) == 100 {
		_, _ = os.Stdin.Read(make([]byte, 1))
	}
	return c.Context.Err()
}

func pausingMain() {
	os.Exit(cli.Report(os.Stderr, run(&pausingContext{Context: context.Background()}, os.Args[1:], os.Stdout)))
}

func TestDumpShowsABarWhileItVerifies(t *testing.T) {
	d := newEmptyDesk(t)
	var content bytes.Buffer
	w := sstable.NewWriter(&content, sstable.WriterOptions{BlockBytes: 1, Uncompressed: true})
	if err := w.StartSection("", cell.Families{}); err != nil {
		t.Fatal(err)
	}
	saveRows(t, filepath.Join(d.dir, "file"), &content, w.AddEntry, func() error { _, err := w.Finish(); return err })

	command := exec.CommandContext(d.ctx, "pausing-tabletd", "dump", "--verify", "file")
	command.Dir, command.Env = d.dir, []string{noExitPause, "TERM=xterm"}
	term := d.onTerminal(command)
	term.expect("file, ", "[#", " ] ", "%, ", " of 1.6 MiB") // neither empty nor full
	term.press(keyEnter, erased, "No damage was found")
	term.wantExit(0)
}
