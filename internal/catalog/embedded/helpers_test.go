package embedded

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

const dir = "/data/catalog"

func TestMain(m *testing.M) {
	debug.SetGCPercent(500) // the sweeps open thousands of short-lived databases
	m.Run()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// small fills its journal every few commits, so that compactions run.
func small(fs volume.FS) location { return location{fs, dir, 512} }

func bubble(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(2 * time.Second) // for goleveldb's last goroutine
		test(t)
	})
}

func put(key, value string) catalog.Txn {
	return catalog.Txn{Then: []catalog.Write{{Key: key, Value: []byte(value)}}}
}

func keysOf(s *Store) string {
	items, _, err := s.Read(context.Background(), "")
	check(err)
	var keys []string
	for _, it := range items {
		keys = append(keys, it.Key)
	}
	return strings.Join(keys, " ")
}

func wantKeys(t *testing.T, s *Store, want string) {
	t.Helper()
	if got := keysOf(s); got != want {
		t.Errorf("keys %q, want %q", got, want)
	}
}

func wantStoredKeys(t *testing.T, fs volume.FS, want string) {
	t.Helper()
	s := must(Open(fs, dir))
	wantKeys(t, s, want)
	check(s.Close())
}

func wantUnknown(t *testing.T, err error) *catalog.UnknownOutcome {
	t.Helper()
	unknown, ok := errors.AsType[*catalog.UnknownOutcome](err)
	if !ok {
		t.Fatalf("got %v, want an unknown outcome", err)
	}
	return unknown
}

func wantNotApplied(t *testing.T, err, cause error) {
	t.Helper()
	if _, unknown := errors.AsType[*catalog.UnknownOutcome](err); unknown || !errors.Is(err, cause) {
		t.Errorf("got %v, want a plain %v", err, cause)
	}
}

func onJournal(kind faultfs.Kind, fault faultfs.Fault) func(faultfs.Op) faultfs.Fault {
	return func(op faultfs.Op) faultfs.Fault {
		if op.Kind == kind && strings.HasSuffix(op.Path, ".log") {
			return fault
		}
		return faultfs.Fault{}
	}
}

func filesOf(fs volume.FS) map[string][]byte {
	files := map[string][]byte{}
	entries, err := fs.ReadDir(dir)
	check(ignoreMissing(err))
	for _, e := range entries {
		f := must(fs.OpenFile(path.Join(dir, e.Name), os.O_RDONLY))
		files[e.Name] = must(io.ReadAll(io.NewSectionReader(f, 0, e.Size)))
		check(f.Close())
	}
	return files
}

func diskWith(files map[string][]byte) *faultfs.Mem {
	mem := faultfs.NewMem()
	check(mem.MkdirAll(dir))
	for name, data := range files {
		f := must(mem.OpenFile(path.Join(dir, name), os.O_WRONLY|os.O_CREATE))
		must(f.WriteAt(data, 0))
		check(f.Close())
	}
	return mem
}

func nameLike(files map[string][]byte, pattern string) string {
	for name := range files {
		if must(path.Match(pattern, name)) {
			return name
		}
	}
	panic("no file like " + pattern)
}

func wantUnchanged(t *testing.T, mem *faultfs.Mem, files map[string][]byte) {
	t.Helper()
	if !reflect.DeepEqual(filesOf(mem), files) {
		t.Error("the files were changed")
	}
	if n := mem.OpenFiles(); n != 0 {
		t.Errorf("%d files left open", n)
	}
}
