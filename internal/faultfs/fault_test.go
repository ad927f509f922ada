package faultfs_test

import (
	"io"
	"os"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"

	"tabletd/internal/faultfs"
)

func always(fault faultfs.Fault) func(faultfs.Op) faultfs.Fault {
	return func(faultfs.Op) faultfs.Fault { return fault }
}

func TestFaultsOnAWrite(t *testing.T) {
	for want, fault := range map[string]faultfs.Fault{"": {Err: faultfs.ErrInjected}, "abcd": {After: true}, "ab": {Short: true}} {
		mem := faultfs.NewMem()
		disk := faultfs.Wrap(mem)
		f := create(disk, "f", "")
		disk.Inject(always(fault))
		n, err := f.WriteAt([]byte("abcd"), 0)
		wantErr(t, err, faultfs.ErrInjected)
		if wantText(t, mem, "f", want); n != len(want) {
			t.Errorf("%+v reported %d bytes", fault, n)
		}
		wantErr(t, errOf(disk.OpenFile("f", os.O_RDONLY)), faultfs.ErrInjected)
		wantErr(t, errOf(disk.Lock("f")), faultfs.ErrInjected)
		wantErr(t, f.Close(), faultfs.ErrInjected)
		if mem.OpenFiles() != 0 {
			t.Errorf("%+v left %d files open", fault, mem.OpenFiles())
		}
	}
}

func TestShortRead(t *testing.T) {
	disk := faultfs.Wrap(faultfs.NewMem())
	f := create(disk, "f", "abcd")
	disk.Inject(always(faultfs.Fault{Short: true}))
	buf := []byte("....")
	n, err := f.ReadAt(buf, 0)
	if wantErr(t, err, io.EOF); n != 2 || string(buf) != "ab.." {
		t.Errorf("read %d bytes, %q", n, buf)
	}
}

func TestStallThenPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faultfs.Wrap(faultfs.NewMem())
		release, panicked := make(chan struct{}), make(chan any, 1)
		disk.Inject(always(faultfs.Fault{Stall: release, Panic: true, Err: syscall.EIO}))
		go func() {
			defer func() { panicked <- recover() }()
			_ = disk.SyncDir("/")
		}()
		if synctest.Wait(); len(panicked) > 0 {
			t.Error("the call did not stall")
		}
		close(release)
		wantErr(t, (<-panicked).(error), syscall.EIO)
	})
}

func TestEveryOperationIsOffered(t *testing.T) {
	disk := faultfs.Wrap(faultfs.NewMem())
	var got []string
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		got = append(got, op.Kind.String()+" "+op.Path+map[bool]string{true: "!"}[op.Kind.Mutates()])
		return faultfs.Fault{}
	})
	check(disk.MkdirAll("d"))
	createDurable(disk, "a", "x")
	check(disk.Rename("a", "b"))
	textOf(disk, "b")
	check(disk.Remove("b"))
	must(disk.ReadDir("d"))
	must(disk.Space("d"))
	must(disk.Lock("l"))
	want := []string{"mkdirall d!", "create a!", "write a!", "sync a!", "syncdir /!", "rename b!",
		"open b", "size b", "read b", "close b", "remove b!", "readdir d", "space d", "lock l!"}
	if !slices.Equal(got, want) {
		t.Errorf("operations %q, want %q", got, want)
	}
}
