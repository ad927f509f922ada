package faultfs

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"tabletd/internal/guard"
	"tabletd/volume"
)

// ErrInjected is the error of a [Fault] that names none.
var ErrInjected = errors.New("injected fault")

// Kind is a method of [volume.FS] or [volume.File].
type Kind int

// The kinds of operation.
const (
	Open   Kind = iota + 1 // OpenFile with neither O_CREATE nor O_TRUNC
	Create                 // OpenFile with either
	Read
	Write
	Sync
	Size
	Close // the file is closed even if this fails, as by close(2)
	SyncDir
	Rename
	Remove
	MkdirAll
	ReadDir
	Lock
	Space
	Link
)

var kindNames = map[Kind]string{
	Open: "open", Create: "create", Read: "read", Write: "write", Sync: "sync", Size: "size", Close: "close",
	SyncDir: "syncdir", Rename: "rename", Remove: "remove", MkdirAll: "mkdirall", ReadDir: "readdir",
	Lock: "lock", Space: "space", Link: "link",
}

func (k Kind) String() string { return kindNames[k] }

// Mutates reports whether the operation can change what is on the disk.
func (k Kind) Mutates() bool {
	switch k {
	case Create, Write, Sync, SyncDir, Rename, Remove, MkdirAll, Lock, Link:
		return true
	default:
		return false
	}
}

// Op is an operation about to run.
type Op struct {
	Kind Kind
	Path string // for a Rename or a Link, the new path
}

// Fault says how an operation goes wrong. The zero value lets it run.
//
// A Sync over a [Mem] that fails without After does as Linux does: the dirty
// sectors stay readable, but no later Sync makes them durable unless they are
// written again.
type Fault struct {
	// Err fails the operation. After, Short, Late and Panic imply ErrInjected.
	Err error
	// After does the operation, then fails.
	After bool
	// Short does half of a write and fails, or half of a read and returns
	// io.EOF. Other operations just fail.
	Short bool
	// Late fails the commit of an object, which [Volume.Land] then carries out.
	Late bool
	// Panic panics with the error instead of returning it.
	Panic bool
	// Stall holds the operation until the channel yields; the other fields
	// apply then. By itself it is only a delay.
	Stall <-chan struct{}
}

// FS is a [volume.FS] that fails on demand.
type FS struct {
	injector
	inner volume.FS
}

type injector struct {
	decide atomic.Pointer[func(Op) Fault]
}

var _ volume.FS = (*FS)(nil)

// Wrap returns fs with no fault injected yet.
func Wrap(fs volume.FS) *FS { return &FS{inner: fs} }

// Inject has decide called before every later operation, on files already open
// too. Nil clears it. decide runs on the callers' goroutines, concurrently.
func (f *injector) Inject(decide func(Op) Fault) { f.decide.Store(&decide) }

// plan is a Fault whose stall is over, and whose Err is set if it fails.
type plan struct{ Fault }

func (f *injector) plan(kind Kind, path string) plan {
	var fault Fault
	if decide := f.decide.Load(); decide != nil && *decide != nil {
		fault = (*decide)(Op{kind, path})
	}
	if fault.Stall != nil {
		<-fault.Stall
	}
	if fault.Err != nil || fault.After || fault.Short || fault.Late || fault.Panic {
		fault.Err = pathError(kind.String(), path, cmp.Or(fault.Err, ErrInjected))
	}
	return plan{fault}
}

func (p plan) fail() error {
	if p.Panic {
		panic(p.Err)
	}
	return p.Err
}

func (p plan) run(op func() error) error {
	if p.Err == nil {
		return op()
	}
	if p.After {
		if err := op(); err != nil {
			return err
		}
	}
	return p.fail()
}

func query[T any](p plan, op func() (T, error)) (T, error) {
	if p.Err == nil {
		return op()
	}
	var zero T
	return zero, p.run(func() error {
		result, err := op()
		if opened, ok := any(result).(io.Closer); ok && err == nil {
			return opened.Close()
		}
		return err
	})
}

// OpenFile implements [volume.FS].
func (f *FS) OpenFile(path string, flag int) (volume.File, error) {
	kind := Open
	if flag&(os.O_CREATE|os.O_TRUNC) != 0 {
		kind = Create
	}
	inner, err := query(f.plan(kind, path), func() (volume.File, error) { return f.inner.OpenFile(path, flag) })
	if err != nil {
		return nil, err
	}
	return &file{f, inner, path}, nil
}

// Rename implements [volume.FS].
func (f *FS) Rename(oldPath, newPath string) error {
	return f.plan(Rename, newPath).run(func() error { return f.inner.Rename(oldPath, newPath) })
}

// Link makes a hard link, if the file system that it wraps can.
func (f *FS) Link(oldPath, newPath string) error {
	return f.plan(Link, newPath).run(func() error { return guard.Link(f.inner, oldPath, newPath) })
}

// Remove implements [volume.FS].
func (f *FS) Remove(path string) error {
	return f.plan(Remove, path).run(func() error { return f.inner.Remove(path) })
}

// MkdirAll implements [volume.FS].
func (f *FS) MkdirAll(dir string) error {
	return f.plan(MkdirAll, dir).run(func() error { return f.inner.MkdirAll(dir) })
}

// ReadDir implements [volume.FS].
func (f *FS) ReadDir(dir string) ([]volume.DirEntry, error) {
	return query(f.plan(ReadDir, dir), func() ([]volume.DirEntry, error) { return f.inner.ReadDir(dir) })
}

// SyncDir implements [volume.FS].
func (f *FS) SyncDir(dir string) error {
	return f.plan(SyncDir, dir).run(func() error { return f.inner.SyncDir(dir) })
}

// Lock implements [volume.FS].
func (f *FS) Lock(path string) (io.Closer, error) {
	return query(f.plan(Lock, path), func() (io.Closer, error) { return f.inner.Lock(path) })
}

// Space implements [volume.FS].
func (f *FS) Space(dir string) (volume.Space, error) {
	return query(f.plan(Space, dir), func() (volume.Space, error) { return f.inner.Space(dir) })
}

type file struct {
	fs    *FS
	inner volume.File
	path  string
}

func (f *file) ReadAt(p []byte, off int64) (int, error) {
	plan := f.fs.plan(Read, f.path)
	if plan.Short {
		plan.Err = io.EOF
	}
	return plan.transfer(f.inner.ReadAt, p, off)
}

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	return f.fs.plan(Write, f.path).transfer(f.inner.WriteAt, p, off)
}

func (p plan) transfer(op func([]byte, int64) (int, error), buf []byte, off int64) (n int, err error) {
	if p.Short {
		buf, p.After = buf[:len(buf)/2], true
	}
	err = p.run(func() (err error) {
		n, err = op(buf, off)
		return err
	})
	return n, err
}

func (f *file) Size() (int64, error) { return query(f.fs.plan(Size, f.path), f.inner.Size) }

func (f *file) Sync() error {
	plan := f.fs.plan(Sync, f.path)
	if plan.Err != nil && !plan.After {
		f.markClean()
	}
	return plan.run(f.inner.Sync)
}

// markClean forgets that a Mem's sectors await a sync, through any number of wrappers.
func (f *file) markClean() {
	if inner, ok := f.inner.(interface{ markClean() }); ok {
		inner.markClean()
	}
}

func (f *file) Close() error {
	plan := f.fs.plan(Close, f.path)
	plan.After = true
	return plan.run(f.inner.Close)
}
