package faultfs

import (
	"io"
	"io/fs"
	"os"
	"syscall"
)

type memFile struct {
	mem       *Mem
	node      *node
	path      string
	access    int
	holdsLock bool
	closed    bool
}

// do runs f under the lock if the file is open.
func (f *memFile) do(op string, run func() error) error {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	if f.closed {
		return pathError(op, f.path, fs.ErrClosed)
	}
	return run()
}

func (f *memFile) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.do("read", func() error {
		switch {
		case f.access == os.O_WRONLY:
			return pathError("read", f.path, syscall.EBADF)
		case off < 0:
			return pathError("read", f.path, syscall.EINVAL)
		}
		if n = f.node.data.current.read(p, off); n < len(p) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *memFile) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.do("write", func() error {
		switch {
		case f.access == os.O_RDONLY:
			return pathError("write", f.path, syscall.EBADF)
		case off < 0:
			return pathError("write", f.path, syscall.EINVAL)
		}
		data := &f.node.data
		before := data.current.size
		n = int(max(0, min(int64(len(p)), before+f.mem.freeBytes()-off)))
		data.write(p[:n], off)
		if !f.node.unlinked {
			f.mem.used += data.current.size - before
		}
		if n < len(p) {
			return pathError("write", f.path, syscall.ENOSPC)
		}
		return nil
	})
	return n, err
}

func (f *memFile) Size() (size int64, err error) {
	err = f.do("stat", func() error {
		size = f.node.data.current.size
		return nil
	})
	return size, err
}

func (f *memFile) Sync() error {
	return f.do("sync", func() error {
		f.node.data.sync()
		return nil
	})
}

func (f *memFile) markClean() {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	f.node.data.dirty = nil
}

func (f *memFile) Close() error {
	return f.do("close", func() error {
		f.closed = true
		f.mem.openFiles--
		if f.holdsLock {
			f.node.locked = false
		}
		return nil
	})
}
