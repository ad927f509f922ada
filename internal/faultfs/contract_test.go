package faultfs_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"tabletd/internal/faultfs"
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

func create(disk volume.FS, path, text string) volume.File {
	f := must(disk.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC))
	must(f.WriteAt([]byte(text), 0))
	return f
}

const missing = "(missing)"

func textOf(disk volume.FS, path string) string {
	f, err := disk.OpenFile(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return missing
	}
	check(err)
	defer func() { check(f.Close()) }()
	return string(must(io.ReadAll(io.NewSectionReader(f, 0, must(f.Size())))))
}

func wantText(t *testing.T, disk volume.FS, path, want string) {
	t.Helper()
	if got := textOf(disk, path); got != want {
		t.Errorf("%s holds %q, want %q", path, got, want)
	}
}

var contract = map[string]func(t *testing.T, disk volume.FS, at func(string) string){
	"reads and writes": func(t *testing.T, disk volume.FS, at func(string) string) {
		f := create(disk, at("f"), "hello")
		must(f.WriteAt([]byte("J"), 0))
		must(f.WriteAt([]byte("ab"), 1023))
		must(f.WriteAt(nil, 5000))
		check(f.Sync())
		wantText(t, disk, at("f"), "Jello"+string(make([]byte, 1018))+"ab")
		if n, err := f.ReadAt(make([]byte, 5), 1023); n != 2 || !errors.Is(err, io.EOF) {
			t.Errorf("read across the end: %d, %v", n, err)
		}
		wantErr(t, errOf(f.ReadAt(make([]byte, 1), 9999)), io.EOF)
		check(f.Close())
		wantErr(t, f.Close(), fs.ErrClosed)
		wantErr(t, errOf(f.WriteAt([]byte("x"), 0)), fs.ErrClosed)
		if f.Sync() == nil {
			t.Error("synced a closed file")
		}
	},
	"flags": func(t *testing.T, disk volume.FS, at func(string) string) {
		wantErr(t, errOf(disk.OpenFile(at("f"), os.O_RDWR)), fs.ErrNotExist)
		wantErr(t, errOf(disk.OpenFile(at("d/f"), os.O_RDWR|os.O_CREATE)), fs.ErrNotExist)
		check(create(disk, at("f"), "longer").Close())
		wantErr(t, errOf(disk.OpenFile(at("f"), os.O_RDWR|os.O_CREATE|os.O_EXCL)), fs.ErrExist)
		wantErr(t, errOf(disk.OpenFile(at("f/g"), os.O_RDONLY)), syscall.ENOTDIR)
		reader, writer := must(disk.OpenFile(at("f"), os.O_RDONLY)), must(disk.OpenFile(at("f"), os.O_WRONLY))
		wantErr(t, errOf(reader.WriteAt([]byte("x"), 0)), syscall.EBADF)
		wantErr(t, errOf(writer.ReadAt(make([]byte, 1), 0)), syscall.EBADF)
		check(errors.Join(reader.Close(), writer.Close(), create(disk, at("f"), "new").Close()))
		wantText(t, disk, at("f"), "new")
	},
	"rename and remove": func(t *testing.T, disk volume.FS, at func(string) string) {
		old := create(disk, at("b"), "old")
		check(create(disk, at("a"), "new").Close())
		check(disk.Rename(at("a"), at("b")))
		wantText(t, disk, at("a"), missing)
		wantText(t, disk, at("b"), "new")
		if text := must(io.ReadAll(io.NewSectionReader(old, 0, 3))); string(text) != "old" {
			t.Errorf("the replaced file reads %q", text)
		}
		check(errors.Join(old.Close(), disk.Remove(at("b"))))
		wantErr(t, disk.Remove(at("b")), fs.ErrNotExist)
		wantErr(t, disk.Rename(at("b"), at("c")), fs.ErrNotExist)
	},
	"directories": func(t *testing.T, disk volume.FS, at func(string) string) {
		check(errors.Join(disk.MkdirAll(at("d/z/deep")), disk.MkdirAll(at("d/z")), create(disk, at("d/a"), "123").Close()))
		check(disk.SyncDir(at("d")))
		if got := must(disk.ReadDir(at("d"))); !slices.Equal(got, []volume.DirEntry{{Name: "a", Size: 3}, {Name: "z", IsDir: true}}) {
			t.Errorf("listed %v", got)
		}
		wantErr(t, disk.Remove(at("d/z")), syscall.ENOTEMPTY)
		wantErr(t, disk.MkdirAll(at("d/a")), syscall.ENOTDIR)
		check(disk.Remove(at("d/z/deep")))
		wantErr(t, errOf(disk.ReadDir(at("d/z/deep"))), fs.ErrNotExist)
		wantErr(t, disk.SyncDir(at("d/z/deep")), fs.ErrNotExist)
	},
	"lock": func(t *testing.T, disk volume.FS, at func(string) string) {
		lock := must(disk.Lock(at("LOCK")))
		wantErr(t, errOf(disk.Lock(at("LOCK"))), volume.ErrLocked)
		check(lock.Close())
		check(must(disk.Lock(at("LOCK"))).Close())
	},
	"space": func(t *testing.T, disk volume.FS, at func(string) string) {
		if space := must(disk.Space(at(""))); space.FreeBytes == 0 || space.FreeBytes > space.TotalBytes {
			t.Errorf("space %+v", space)
		}
		wantErr(t, errOf(disk.Space(at("nowhere"))), fs.ErrNotExist)
	},
}

func TestContract(t *testing.T) {
	mem := faultfs.NewMem()
	for name, disk := range map[string]volume.FS{"local": volume.Local(), "mem": mem, "wrapped": faultfs.Wrap(mem)} {
		for topic, test := range contract {
			t.Run(name+"/"+topic, func(t *testing.T) {
				dir := t.TempDir()
				check(disk.MkdirAll(dir))
				test(t, disk, func(name string) string { return filepath.Join(dir, name) })
			})
		}
	}
	if n := mem.OpenFiles(); n != 0 {
		t.Errorf("%d files left open", n)
	}
}
