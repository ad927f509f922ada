package wal

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testDir = "/wal/run"
	testID  = "run-1"

	atLog   = cell.DurabilityLog
	atFlush = cell.DurabilityFlush
	atSync  = cell.DurabilitySync
)

var testLog = logDir{path: testDir, id: testID}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start creates a log on a new disk. It is closed when the test ends.
func start(t *testing.T, opts Options) (*Log, *faultfs.Mem, *faultfs.FS) {
	t.Helper()
	disk := faultfs.NewMem()
	fs := faultfs.Wrap(disk)
	l, err := InDir(fs, testDir, testID, false).Create(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() { _ = l.Close(context.Background()) })
	return l, disk, fs
}

// payload is record number i, of the given size or a little more.
func payload(i, size int) []byte {
	word := fmt.Appendf(nil, "%d;", i)
	return bytes.Repeat(word, size/len(word)+1)
}

func add(t testing.TB, l *Log, d cell.Durability, p []byte) *Entry {
	t.Helper()
	e, err := l.Append(t.Context(), d, p[:len(p)/2], p[len(p)/2:])
	must(t, err)
	return e
}

func put(t testing.TB, l *Log, d cell.Durability, p []byte) *Entry {
	t.Helper()
	e := add(t, l, d, p)
	must(t, e.Wait(t.Context()))
	return e
}

type readFunc func(context.Context, volume.FS, string, string, func([]byte) error) error

func replay(ctx context.Context, fs volume.FS, dir, id string, fn func([]byte) error) error {
	return InDir(fs, dir, id, false).Replay(ctx, End{}, fn)
}

func collect(read readFunc, fs volume.FS) ([]string, error) {
	var got []string
	err := read(context.Background(), fs, testDir, testID, func(p []byte) error {
		got = append(got, string(p))
		return nil
	})
	return got, err
}

func salvage(fs volume.FS) (got []string, losses []Loss, err error) {
	losses, err = Salvage(context.Background(), fs, testDir, testID, func(p []byte) error {
		got = append(got, string(p))
		return nil
	})
	return got, losses, err
}

func wantRecords(t *testing.T, fs volume.FS, want ...string) {
	t.Helper()
	got, err := collect(replay, fs)
	must(t, err)
	if len(got) != len(want) {
		t.Fatalf("replayed %d records %.12q, want %d %.12q", len(got), got, len(want), want)
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("record %d is %.20q, want %.20q", i, got[i], want[i])
		}
	}
}

func load(t testing.TB, fs volume.FS, path string) []byte {
	t.Helper()
	f, err := fs.OpenFile(path, os.O_RDONLY)
	must(t, err)
	size, err := f.Size()
	must(t, err)
	data := make([]byte, size)
	must(t, readFull(f, path, data, 0))
	must(t, f.Close())
	return data
}

func store(t testing.TB, fs volume.FS, path string, data []byte) {
	t.Helper()
	f, err := fs.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	must(t, err)
	must(t, writeAndSync(f, data, 0))
	must(t, f.Close())
}

// edited returns a copy of disk with one file changed.
func edited(t testing.TB, disk *faultfs.Mem, path string, edit func([]byte) []byte) *faultfs.Mem {
	t.Helper()
	disk = disk.Clone()
	store(t, disk, path, edit(load(t, disk, path)))
	return disk
}

func flip(offset int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[offset] ^= 1 << (offset % 8)
		return data
	}
}

func segmentFiles(t *testing.T, fs volume.FS) int {
	t.Helper()
	entries, err := fs.ReadDir(testDir)
	must(t, err)
	return len(entries) - 1
}

func onSegment(op faultfs.Op, kind faultfs.Kind) bool {
	return op.Kind == kind && strings.HasSuffix(op.Path, segmentSuffix)
}

// once injects a fault into the next such operation on a segment.
func once(fs *faultfs.FS, kind faultfs.Kind, fault faultfs.Fault) {
	var used atomic.Bool
	fs.Inject(func(op faultfs.Op) faultfs.Fault {
		if onSegment(op, kind) && !used.Swap(true) {
			return fault
		}
		return faultfs.Fault{}
	})
}

// count counts the matching operations from now on.
func count(fs *faultfs.FS, match func(faultfs.Op) bool) *atomic.Int64 {
	var n atomic.Int64
	fs.Inject(func(op faultfs.Op) faultfs.Fault {
		if match(op) {
			n.Add(1)
		}
		return faultfs.Fault{}
	})
	return &n
}

var faultModes = map[string]faultfs.Fault{
	"before": {Err: faultfs.ErrInjected},
	"after":  {After: true},
	"short":  {Short: true},
	"panic":  {Panic: true},
}
