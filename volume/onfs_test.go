package volume_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/internal/volumetest"
	"tabletd/volume"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// store writes an object that holds its own name.
func store(v volume.Volume, name string) error {
	w, err := v.Create(context.Background(), name)
	if err != nil {
		return err
	}
	_, _ = io.WriteString(w, name[:1]) // Commit must report a failure here
	_, _ = io.WriteString(w, name[1:])
	return errors.Join(w.Commit(), w.Abort())
}

func wantObjects(t *testing.T, v volume.Volume, dir string, names ...string) {
	t.Helper()
	var want []volume.ObjectInfo
	for _, name := range names {
		want = append(want, volume.ObjectInfo{Name: name, Size: int64(len(name))})
		o := must(v.Open(t.Context(), name))
		if text := must(io.ReadAll(io.NewSectionReader(o, 0, o.Size()))); string(text) != name {
			t.Errorf("%s holds %q", name, text)
		}
		check(o.Close())
	}
	if got := must(v.List(t.Context(), dir)); !slices.Equal(got, want) {
		t.Errorf("List(%q) = %v, want %v", dir, got, want)
	}
}

func TestObjects(t *testing.T) {
	root := t.TempDir() + "/volume"
	v := volume.OnFS(volume.Local(), root)
	wantObjects(t, v, "")
	for _, name := range []string{"t/1/b", "t/1.x", "t/2/a", "top"} {
		check(store(v, name))
	}
	wantObjects(t, v, "", "t/1.x", "t/1/b", "t/2/a", "top")
	wantObjects(t, v, "t/1/", "t/1/b")
	wantErr(t, store(v, "top"), fs.ErrExist)
	if mode := must(os.Stat(root + "/top")).Mode().Perm(); mode != 0o600 {
		t.Errorf("mode %v", mode)
	}

	w := must(v.Create(t.Context(), "t/1/aborted"))
	check(errors.Join(w.Abort(), w.Abort()))
	wantErr(t, w.Commit(), fs.ErrClosed)
	check(errors.Join(v.Remove(t.Context(), "t/2/a"), v.Remove(t.Context(), "t/2/a")))
	wantErr(t, errOf(v.Open(t.Context(), "t/2/a")), fs.ErrNotExist)
	wantErr(t, errOf(os.Stat(root+"/t/2")), fs.ErrNotExist)
	wantObjects(t, v, "t", "t/1.x", "t/1/b")
}

func TestContract(t *testing.T) {
	volumetest.Run(t, func(t *testing.T) volume.Volume { return volume.OnFS(volume.Local(), t.TempDir()) })
}

func TestCommitAndRemoveAreDurable(t *testing.T) {
	mem := faultfs.NewMem()
	v := volume.OnFS(mem, "/v")
	check(errors.Join(store(v, "a/b/kept"), store(v, "c/removed"), v.Remove(t.Context(), "c/removed")))
	for seed := range uint64(50) {
		wantObjects(t, volume.OnFS(mem.Crash(seed), "/v"), "", "a/b/kept")
	}
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	for _, kind := range []faultfs.Kind{faultfs.Write, faultfs.Sync, faultfs.Close, faultfs.SyncDir, faultfs.MkdirAll} {
		mem := faultfs.NewMem()
		disk := faultfs.Wrap(mem)
		failed := false
		disk.Inject(func(op faultfs.Op) faultfs.Fault {
			fail := op.Kind == kind && !failed
			failed = failed || fail
			return faultfs.Fault{Short: fail}
		})
		wantErr(t, store(volume.OnFS(disk, "/v"), "a/b"), faultfs.ErrInjected)
		if wantObjects(t, volume.OnFS(mem, "/v"), ""); mem.OpenFiles() != 0 {
			t.Errorf("a failed %v left a file open", kind)
		}
	}
}

func TestTidyingNeverFailsACreate(t *testing.T) {
	v := volume.OnFS(faultfs.NewMem(), "/v")
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			name := fmt.Sprint("dir/", i)
			for range 2000 {
				if err := errors.Join(store(v, name), v.Remove(t.Context(), name)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

// An operator may have moved a directory to a larger disk.
func TestTidyingKeepsALinkToADirectory(t *testing.T) {
	root, elsewhere := t.TempDir(), t.TempDir()
	check(os.Symlink(elsewhere, root+"/d"))
	v := volume.OnFS(volume.Local(), root)
	check(store(v, "d/a"))
	check(store(v, "d/b"))
	check(v.Remove(t.Context(), "d/a"))
	wantObjects(t, v, "d", "d/b")
	check(v.Remove(t.Context(), "d/b"))
	check(errOf(os.Readlink(root + "/d")))
}
