package guard

import (
	"fmt"
	"io"

	"tabletd/volume"
)

// FS returns fs with its panics, and those of its files, turned into errors. A
// short write becomes an error too. Callers then need only their usual paths for
// errors, on whichever goroutine they run.
func FS(fs volume.FS) volume.FS {
	if _, guarded := fs.(guardedFS); guarded {
		return fs
	}
	return guardedFS{fs}
}

type guardedFS struct{ fs volume.FS }

type guardedFile struct {
	file volume.File
	path string
}

type guardedLock struct {
	lock io.Closer
	path string
}

func catch(err *error, op, path string) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%s %s: panic: %v", op, path, p)
	}
}

func (g guardedFS) Lock(path string) (_ io.Closer, err error) {
	defer catch(&err, "lock", path)
	lock, err := g.fs.Lock(path)
	if err != nil {
		return nil, err
	}
	return guardedLock{lock, path}, nil
}

func (g guardedLock) Close() (err error) {
	defer catch(&err, "unlock", g.path)
	return g.lock.Close()
}

func (g guardedFS) Space(dir string) (_ volume.Space, err error) {
	defer catch(&err, "measure", dir)
	return g.fs.Space(dir)
}

func (g guardedFS) OpenFile(path string, flag int) (_ volume.File, err error) {
	defer catch(&err, "open", path)
	f, err := g.fs.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	return guardedFile{f, path}, nil
}

func (g guardedFS) Rename(oldPath, newPath string) (err error) {
	defer catch(&err, "rename", oldPath)
	return g.fs.Rename(oldPath, newPath)
}

func (g guardedFS) Remove(path string) (err error) {
	defer catch(&err, "remove", path)
	return g.fs.Remove(path)
}

func (g guardedFS) MkdirAll(dir string) (err error) {
	defer catch(&err, "mkdir", dir)
	return g.fs.MkdirAll(dir)
}

func (g guardedFS) ReadDir(dir string) (_ []volume.DirEntry, err error) {
	defer catch(&err, "list", dir)
	return g.fs.ReadDir(dir)
}

func (g guardedFS) SyncDir(dir string) (err error) {
	defer catch(&err, "sync", dir)
	return g.fs.SyncDir(dir)
}

func (g guardedFile) ReadAt(p []byte, offset int64) (_ int, err error) {
	defer catch(&err, "read", g.path)
	return g.file.ReadAt(p, offset)
}

func (g guardedFile) WriteAt(p []byte, offset int64) (n int, err error) {
	defer catch(&err, "write", g.path)
	if n, err = g.file.WriteAt(p, offset); err == nil && n < len(p) {
		err = fmt.Errorf("write %s: %w", g.path, io.ErrShortWrite)
	}
	return n, err
}

func (g guardedFile) Size() (_ int64, err error) {
	defer catch(&err, "stat", g.path)
	return g.file.Size()
}

func (g guardedFile) Sync() (err error) {
	defer catch(&err, "sync", g.path)
	return g.file.Sync()
}

func (g guardedFile) Close() (err error) {
	defer catch(&err, "close", g.path)
	return g.file.Close()
}
