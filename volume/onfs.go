package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// createAttempts bounds how often Create remakes a directory that another
// process tidies away under it.
const createAttempts = 4

// OnFS returns a volume whose objects are the files under dir. Directories are
// made on demand. Names must satisfy [fs.ValidPath]; others are errors that
// match [fs.ErrInvalid]. Writes are not buffered. A context is checked before a
// call starts, and cannot interrupt the file system.
func OnFS(fs FS, dir string) Volume {
	return &fsVolume{fs: fs, root: filepath.Clean(dir)}
}

type fsVolume struct {
	fs   FS
	root string
	// creating is held shared from the making of a directory until a file is
	// in it, and exclusively to remove an empty one.
	creating sync.RWMutex
}

func (v *fsVolume) locate(ctx context.Context, name string) (string, error) {
	if !fs.ValidPath(name) || name == "." {
		return "", fmt.Errorf("%q is not a name inside volume %s: %w", name, v.root, fs.ErrInvalid)
	}
	return filepath.Join(v.root, filepath.FromSlash(name)), ctx.Err()
}

func (v *fsVolume) Create(ctx context.Context, name string) (ObjectWriter, error) {
	file, err := v.locate(ctx, name)
	if err != nil {
		return nil, err
	}
	v.creating.RLock()
	defer v.creating.RUnlock()
	for attempt := 1; ; attempt++ {
		f, err := v.fs.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		if err == nil {
			return &fileWriter{fs: v.fs, path: file, file: f}, nil
		}
		if !errors.Is(err, fs.ErrNotExist) || attempt == createAttempts {
			return nil, err
		}
		if err := v.fs.MkdirAll(filepath.Dir(file)); err != nil {
			return nil, err
		}
	}
}

func (v *fsVolume) Open(ctx context.Context, name string) (Object, error) {
	file, err := v.locate(ctx, name)
	if err != nil {
		return nil, err
	}
	f, err := v.fs.OpenFile(file, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	size, err := f.Size()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return fileObject{f, size}, nil
}

func (v *fsVolume) Remove(ctx context.Context, name string) error {
	file, err := v.locate(ctx, name)
	if err != nil {
		return err
	}
	if err := v.fs.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The caller is about to forget the object, so it must not come back.
	parent := filepath.Dir(file)
	if err := v.fs.SyncDir(parent); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if parent != v.root && v.isPlainDir(parent) && v.creating.TryLock() {
		defer v.creating.Unlock()
		_ = v.fs.Remove(parent) // fails unless it is empty
	}
	return nil
}

// isPlainDir is false for a symbolic link, which Remove would take however much lies behind it.
func (v *fsVolume) isPlainDir(dir string) bool {
	entries, err := v.fs.ReadDir(filepath.Dir(dir))
	return err == nil && slices.ContainsFunc(entries, func(e DirEntry) bool { return e.IsDir && e.Name == filepath.Base(dir) })
}

func (v *fsVolume) List(ctx context.Context, dir string) ([]ObjectInfo, error) {
	if dir == "" {
		dir = "."
	}
	if dir != "." {
		dir = strings.TrimSuffix(dir, "/")
		if _, err := v.locate(ctx, dir); err != nil {
			return nil, err
		}
	}
	var objects []ObjectInfo
	for todo := []string{dir}; len(todo) > 0; todo = todo[1:] {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		entries, err := v.fs.ReadDir(filepath.Join(v.root, filepath.FromSlash(todo[0])))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, e := range entries {
			if name := path.Join(todo[0], e.Name); e.IsDir {
				todo = append(todo, name)
			} else {
				objects = append(objects, ObjectInfo{Name: name, Size: e.Size})
			}
		}
	}
	slices.SortFunc(objects, func(a, b ObjectInfo) int { return strings.Compare(a.Name, b.Name) })
	return objects, nil
}

func (v *fsVolume) Space(ctx context.Context) (Space, error) {
	if err := ctx.Err(); err != nil {
		return Space{}, err
	}
	return v.fs.Space(v.root)
}

type fileObject struct {
	file File
	size int64
}

func (o fileObject) ReadAt(p []byte, off int64) (int, error) { return o.file.ReadAt(p, off) }
func (o fileObject) Close() error                            { return o.file.Close() }
func (o fileObject) Size() int64                             { return o.size }

type fileWriter struct {
	fs     FS
	path   string
	file   File // nil once closed
	offset int64
	// err refuses further writes and commits. A second sync could report
	// success for data that the first one lost.
	err     error
	settled bool // committed or removed
}

func (w *fileWriter) Write(p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	n, err := w.file.WriteAt(p, w.offset)
	w.offset += int64(n)
	w.err = err
	return n, err
}

func (w *fileWriter) Commit() error {
	if w.err != nil {
		return w.err
	}
	w.finish()
	if err := w.file.Sync(); err != nil {
		return err
	}
	if err := w.close(); err != nil {
		return err
	}
	parent := filepath.Dir(w.path)
	if err := w.fs.SyncDir(parent); err != nil {
		return err
	}
	// Create may have found a directory that its maker has not synced yet.
	if err := w.fs.MkdirAll(parent); err != nil {
		return err
	}
	w.settled = true
	return nil
}

func (w *fileWriter) Abort() error {
	if w.settled {
		return nil
	}
	w.finish()
	_ = w.close() // its contents no longer matter
	if err := w.fs.Remove(w.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w.settled = true
	return nil
}

func (w *fileWriter) finish() {
	w.err = &fs.PathError{Op: "write", Path: w.path, Err: fs.ErrClosed}
}

func (w *fileWriter) close() error {
	f := w.file
	if f == nil {
		return nil
	}
	w.file = nil
	return f.Close()
}
