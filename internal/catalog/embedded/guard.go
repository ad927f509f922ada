package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"tabletd/volume"
)

// guard is the store's directory as one database sees it. It turns panics into
// errors, and after the first error it refuses everything: goleveldb's own
// reactions are unsafe. It would sync again a file whose sync failed, and
// remove the new manifest when CURRENT may already name it.
type guard struct {
	fs   volume.FS
	dir  string
	ctx  context.Context // ends, with the cause, when I/O must stop
	trip context.CancelCauseFunc

	mu    sync.Mutex
	files map[*guardedFile]struct{} // open ones; goleveldb leaks some on errors
}

func newGuard(ctx context.Context, fs volume.FS, dir string) *guard {
	g := &guard{fs: fs, dir: dir, files: map[*guardedFile]struct{}{}}
	g.ctx, g.trip = context.WithCancelCause(ctx)
	return g
}

// err returns why the guard tripped, or nil.
func (g *guard) err() error { return context.Cause(g.ctx) }

func (g *guard) do(op func() error) error {
	if err := g.err(); err != nil {
		return err
	}
	return g.doEvenIfTripped(op)
}

func (g *guard) doEvenIfTripped(op func() error) error {
	err := catchPanic(op)
	if err != nil {
		g.trip(err)
	}
	return err
}

func catchPanic(op func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return op()
}

// close stops all I/O and closes what is still open.
func (g *guard) close() {
	g.trip(errClosed)
	g.mu.Lock()
	files := maps.Clone(g.files)
	g.mu.Unlock()
	for f := range files {
		_ = f.Close() // whatever matters was synced
	}
}

func (g *guard) path(name string) string { return filepath.Join(g.dir, name) }

func (g *guard) syncDir() error { return g.do(func() error { return g.fs.SyncDir(g.dir) }) }

func (g *guard) remove(name string) error {
	return g.do(func() error { return ignoreMissing(g.fs.Remove(g.path(name))) })
}

func (g *guard) list() (entries []volume.DirEntry, err error) {
	err = g.do(func() error {
		entries, err = g.fs.ReadDir(g.dir)
		return ignoreMissing(err)
	})
	return entries, err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (g *guard) open(name string, flag int) (*guardedFile, error) {
	f := &guardedFile{guard: g, name: name}
	err := g.do(func() (err error) {
		f.file, err = g.fs.OpenFile(g.path(name), flag)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w: %s is missing", ErrDamaged, name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.files[f] = struct{}{}
	return f, nil
}

func (g *guard) create(name string) (*guardedFile, error) {
	return g.open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
}

// fileReader reads a file that no longer changes.
type fileReader struct {
	*io.SectionReader
	io.Closer
}

func (g *guard) openReader(name string) (fileReader, error) {
	f, err := g.open(name, os.O_RDONLY)
	if err != nil {
		return fileReader{}, err
	}
	var size int64
	err = g.do(func() error {
		size, err = f.file.Size()
		return err
	})
	return fileReader{io.NewSectionReader(f, 0, size), f}, err
}

// readStart returns the first bytes of a file, up to limit.
func (g *guard) readStart(name string, limit int64) ([]byte, error) {
	r, err := g.openReader(name)
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(limit, r.Size()))
	_, err = io.ReadFull(r, data)
	return data, errors.Join(err, r.Close())
}

// replace gives a file new contents, atomically and durably.
func (g *guard) replace(name string, data []byte) error {
	temp := name + ".new"
	f, err := g.create(temp)
	if err != nil {
		return err
	}
	// After a failed step the guard refuses the rest.
	_ = f.writeAt(data, 0)
	_ = f.sync()
	_ = f.Close()
	_ = g.do(func() error { return g.fs.Rename(g.path(temp), g.path(name)) })
	return g.syncDir()
}

type guardedFile struct {
	guard *guard
	name  string
	file  volume.File
}

// ReadAt must not be asked for bytes past the end. It never returns io.EOF,
// which goleveldb would take for the end of a journal, or ignore in a table.
func (f *guardedFile) ReadAt(p []byte, off int64) (int, error) {
	err := f.guard.do(func() error {
		n, err := f.file.ReadAt(p, off)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return fmt.Errorf("read %s at offset %d: %w", f.name, off, err)
		case n < len(p):
			return fmt.Errorf("read %s at offset %d: got %d of %d bytes", f.name, off, n, len(p))
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *guardedFile) writeAt(p []byte, off int64) error {
	return f.guard.do(func() error {
		_, err := f.file.WriteAt(p, off)
		return err
	})
}

func (f *guardedFile) sync() error { return f.guard.do(f.file.Sync) }

// Close may be called twice.
func (f *guardedFile) Close() error {
	f.guard.mu.Lock()
	_, open := f.guard.files[f]
	delete(f.guard.files, f)
	f.guard.mu.Unlock()
	if !open {
		return nil
	}
	return f.guard.doEvenIfTripped(f.file.Close)
}
