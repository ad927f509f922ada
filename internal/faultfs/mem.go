package faultfs

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"tabletd/volume"
)

const defaultCapacityBytes = 1 << 40

// Mem is a [volume.FS] in memory. Relative paths start at its root.
type Mem struct {
	mu        sync.Mutex
	root      *node
	unsynced  []dirChange // oldest first
	capacity  int64
	used      int64
	openFiles int
}

var _ volume.FS = (*Mem)(nil)

// node is a directory if it has entries, and otherwise a file.
type node struct {
	entries, durableEntries map[string]*node

	data             contents
	unlinked, locked bool
}

func newDir() *node {
	return &node{entries: map[string]*node{}, durableEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

// slot is a name in a directory.
type slot struct {
	dir  *node
	name string
}

func (s slot) node() *node {
	if s.name == "" {
		return s.dir // the root
	}
	return s.dir.entries[s.name]
}

// dirChange atomically points each slot at a node, or empties it.
type dirChange map[slot]*node

// NewMem returns an empty file system with a capacity of 1 TiB.
func NewMem() *Mem { return &Mem{root: newDir(), capacity: defaultCapacityBytes} }

// SetCapacity limits the sum of all files' lengths: a write that would pass it
// writes what fits and fails with ENOSPC. Zero is a full disk, and a negative
// number restores the default.
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if bytes < 0 {
		bytes = defaultCapacityBytes
	}
	m.capacity = bytes
}

// OpenFiles counts the files and locks that have not been closed.
func (m *Mem) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.openFiles
}

func pathError(op, path string, err error) error {
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func components(path string) []string {
	return strings.Split(filepath.Join("/", path)[1:], "/")
}

func (m *Mem) findSlot(op, path string) (slot, error) {
	names := components(path)
	dir := m.root
	for _, name := range names[:len(names)-1] {
		if dir = dir.entries[name]; dir == nil {
			return slot{}, pathError(op, path, syscall.ENOENT)
		}
		if !dir.isDir() {
			return slot{}, pathError(op, path, syscall.ENOTDIR)
		}
	}
	return slot{dir, names[len(names)-1]}, nil
}

func (m *Mem) findExisting(op, path string) (slot, error) {
	s, err := m.findSlot(op, path)
	if err == nil && s.node() == nil {
		err = pathError(op, path, syscall.ENOENT)
	}
	return s, err
}

func (m *Mem) findDir(op, path string) (*node, error) {
	s, err := m.findExisting(op, path)
	if err != nil {
		return nil, err
	}
	if !s.node().isDir() {
		return nil, pathError(op, path, syscall.ENOTDIR)
	}
	return s.node(), nil
}

func (m *Mem) change(c dirChange) {
	for s, n := range c {
		setEntry(s.dir.entries, s.name, n)
	}
	m.unsynced = append(m.unsynced, c)
}

func setEntry(entries map[string]*node, name string, n *node) {
	if n == nil {
		delete(entries, name)
	} else {
		entries[name] = n
	}
}

func (m *Mem) unlink(n *node) {
	m.used -= n.data.current.size
	n.unlinked = true
}

// OpenFile implements [volume.FS].
func (m *Mem) OpenFile(path string, flag int) (volume.File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.openNode(path, flag)
	if err != nil {
		return nil, err
	}
	m.openFiles++
	return &memFile{mem: m, node: n, path: path, access: flag & syscall.O_ACCMODE}, nil
}

func (m *Mem) openNode(path string, flag int) (*node, error) {
	s, err := m.findSlot("open", path)
	if err != nil {
		return nil, err
	}
	n := s.node()
	switch {
	case flag&os.O_APPEND != 0:
		return nil, pathError("open", path, syscall.EINVAL)
	case n == nil && flag&os.O_CREATE == 0:
		return nil, pathError("open", path, syscall.ENOENT)
	case n == nil:
		n = &node{}
		m.change(dirChange{s: n})
	case flag&os.O_CREATE != 0 && flag&os.O_EXCL != 0:
		return nil, pathError("open", path, syscall.EEXIST)
	case n.isDir():
		return nil, pathError("open", path, syscall.EISDIR)
	case flag&os.O_TRUNC != 0:
		m.used -= n.data.current.size
		n.data.truncate()
	}
	return n, nil
}

// Rename implements [volume.FS].
func (m *Mem) Rename(oldPath, newPath string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	from, err := m.findExisting("rename", oldPath)
	if err != nil {
		return err
	}
	to, err := m.findSlot("rename", newPath)
	if err != nil {
		return err
	}
	moved, replaced := from.node(), to.node()
	switch {
	case replaced != nil && replaced.isDir():
		return pathError("rename", newPath, syscall.EEXIST)
	case moved == replaced:
		return nil
	case moved == m.root || strings.HasPrefix(filepath.Join("/", newPath), filepath.Join("/", oldPath)+"/"):
		return pathError("rename", newPath, syscall.EINVAL)
	case replaced != nil && moved.isDir():
		return pathError("rename", newPath, syscall.ENOTDIR)
	case replaced != nil:
		m.unlink(replaced)
	}
	m.change(dirChange{from: nil, to: moved})
	return nil
}

// Remove implements [volume.FS].
func (m *Mem) Remove(path string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, err := m.findExisting("remove", path)
	if err != nil {
		return err
	}
	if n := s.node(); len(n.entries) > 0 || n == m.root {
		return pathError("remove", path, syscall.ENOTEMPTY)
	}
	m.unlink(s.node())
	m.change(dirChange{s: nil})
	return nil
}

// MkdirAll implements [volume.FS]. It makes no other name durable.
func (m *Mem) MkdirAll(dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	parent := m.root
	for _, name := range components(dir) {
		s := slot{parent, name}
		if s.node() == nil {
			m.change(dirChange{s: newDir()})
		}
		if parent = s.node(); !parent.isDir() {
			return pathError("mkdir", dir, syscall.ENOTDIR)
		}
		m.persist(func(changed slot) bool { return changed == s })
	}
	return nil
}

// ReadDir implements [volume.FS].
func (m *Mem) ReadDir(dir string) ([]volume.DirEntry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	d, err := m.findDir("readdir", dir)
	if err != nil {
		return nil, err
	}
	entries := make([]volume.DirEntry, 0, len(d.entries))
	for _, name := range slices.Sorted(maps.Keys(d.entries)) {
		n := d.entries[name]
		entries = append(entries, volume.DirEntry{Name: name, Size: n.data.current.size, IsDir: n.isDir()})
	}
	return entries, nil
}

// SyncDir implements [volume.FS].
func (m *Mem) SyncDir(dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	d, err := m.findDir("sync", dir)
	if err != nil {
		return err
	}
	m.persist(func(changed slot) bool { return changed.dir == d })
	return nil
}

// Lock implements [volume.FS].
func (m *Mem) Lock(path string) (io.Closer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.openNode(path, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if n.locked {
		return nil, pathError("lock", path, volume.ErrLocked)
	}
	n.locked = true
	m.openFiles++
	return &memFile{mem: m, node: n, path: path, holdsLock: true}, nil
}

// Space implements [volume.FS].
func (m *Mem) Space(dir string) (volume.Space, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := m.findExisting("statfs", dir); err != nil {
		return volume.Space{}, err
	}
	return volume.Space{FreeBytes: uint64(m.freeBytes()), TotalBytes: uint64(m.capacity)}, nil
}

func (m *Mem) freeBytes() int64 { return max(0, m.capacity-m.used) }
