package embedded

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	leveldberrors "github.com/syndtr/goleveldb/leveldb/errors"
	"github.com/syndtr/goleveldb/leveldb/journal"
	"github.com/syndtr/goleveldb/leveldb/storage"
)

const (
	currentFile     = "CURRENT"
	maxCurrentBytes = 64
)

// diskStorage gives goleveldb its files, under LevelDB's usual names.
type diskStorage struct {
	guard *guard
	fresh bool // there is no database yet
}

// parseName is the inverse of FileDesc.String.
func parseName(name string) (storage.FileDesc, bool) {
	digits, _, _ := strings.Cut(strings.TrimPrefix(name, "MANIFEST-"), ".")
	num, err := strconv.ParseUint(digits, 10, 63)
	for _, kind := range []storage.FileType{storage.TypeManifest, storage.TypeJournal, storage.TypeTable, storage.TypeTemp} {
		if fd := (storage.FileDesc{Type: kind, Num: int64(num)}); err == nil && fd.String() == name {
			return fd, true
		}
	}
	return storage.FileDesc{}, false
}

// The caller of Open holds the lock.
type noLock struct{}

func (noLock) Unlock() {}

func (diskStorage) Lock() (storage.Locker, error) { return noLock{}, nil }
func (diskStorage) Log(string)                    {} // goleveldb's log quotes keys
func (diskStorage) Close() error                  { return nil }

// Rename is called only by goleveldb's repair, which would hide damage.
func (diskStorage) Rename(_, _ storage.FileDesc) error { return errors.ErrUnsupported }

func (s diskStorage) Remove(fd storage.FileDesc) error { return s.guard.remove(fd.String()) }

func (s diskStorage) SetMeta(fd storage.FileDesc) error {
	return s.guard.replace(currentFile, []byte(fd.String()+"\n"))
}

func (s diskStorage) GetMeta() (storage.FileDesc, error) {
	if s.fresh {
		return storage.FileDesc{}, os.ErrNotExist
	}
	text, err := s.guard.readStart(currentFile, maxCurrentBytes)
	if err != nil {
		return storage.FileDesc{}, err
	}
	fd, ok := parseName(strings.TrimSuffix(string(text), "\n"))
	if !ok || fd.Type != storage.TypeManifest {
		return storage.FileDesc{}, fmt.Errorf("%w: %s names no manifest", ErrDamaged, currentFile)
	}
	return fd, nil
}

func (s diskStorage) List(types storage.FileType) ([]storage.FileDesc, error) {
	entries, err := s.guard.list()
	var fds []storage.FileDesc
	for _, e := range entries {
		if fd, ok := parseName(e.Name); ok && fd.Type&types != 0 {
			fds = append(fds, fd)
		}
	}
	return fds, err
}

func (s diskStorage) Open(fd storage.FileDesc) (storage.Reader, error) {
	r, err := s.guard.openReader(fd.String())
	if err != nil {
		return nil, err
	}
	switch fd.Type {
	case storage.TypeManifest:
		r.SectionReader, err = wholeRecords(r)
	case storage.TypeTable:
		err = s.guard.do(func() error { return checkFooter(fd, r.SectionReader) })
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// wholeRecords returns a manifest up to its first record that is not intact.
// goleveldb decodes a record as it reads it, and of a torn one would keep the
// part that retires a journal and drop the table that replaces it.
func wholeRecords(manifest io.Reader) (*io.SectionReader, error) {
	var whole bytes.Buffer
	from, to := journal.NewReader(manifest, nil, true, true), journal.NewWriter(&whole)
	var err error
	for err == nil {
		err = copyRecord(to, from)
	}
	if !errors.Is(err, io.EOF) && !leveldberrors.IsCorrupted(err) {
		return nil, err
	}
	if err := to.Close(); err != nil {
		return nil, err
	}
	return io.NewSectionReader(bytes.NewReader(whole.Bytes()), 0, int64(whole.Len())), nil
}

func copyRecord(to *journal.Writer, from *journal.Reader) error {
	r, err := from.Next()
	if err != nil {
		return err
	}
	record, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	w, err := to.Next()
	if err != nil {
		return err
	}
	_, err = w.Write(record)
	return err
}

// checkFooter bounds the two offsets and lengths in a table's footer. It has no
// checksum, and goleveldb allocates whatever it says.
func checkFooter(fd storage.FileDesc, table *io.SectionReader) error {
	footer := make([]byte, 48)
	start := table.Size() - int64(len(footer))
	damaged := fmt.Errorf("%w: the footer of %v", ErrDamaged, fd)
	if start < 0 {
		return damaged
	}
	if _, err := table.ReadAt(footer, start); err != nil {
		return err
	}
	for range 4 {
		number, width := binary.Uvarint(footer)
		if width <= 0 || number > uint64(start) {
			return damaged
		}
		footer = footer[width:]
	}
	return nil
}

func (s diskStorage) Create(fd storage.FileDesc) (storage.Writer, error) {
	f, err := s.guard.create(fd.String())
	if err != nil {
		return nil, err
	}
	file := &appender{guardedFile: f}
	if fd.Type == storage.TypeTable {
		return tableWriter{bufio.NewWriterSize(file, writeBufferBytes), file}, nil
	}
	return file, nil
}

// tableWriter gathers a table's small blocks. Written one by one, they are so many
// steps that an opening would never get through on a disk that fails now and then.
// goleveldb syncs every table that it keeps, so Close need not flush.
type tableWriter struct {
	*bufio.Writer
	file *appender
}

func (w tableWriter) Sync() error {
	if err := w.Flush(); err != nil {
		return err
	}
	return w.file.Sync()
}

func (w tableWriter) Close() error { return w.file.Close() }

type appender struct {
	*guardedFile
	offset     int64
	nameSynced bool
}

func (a *appender) Write(p []byte) (int, error) {
	if err := a.writeAt(p, a.offset); err != nil {
		return 0, err
	}
	a.offset += int64(len(p))
	return len(p), nil
}

// Sync covers the file's name too, as goleveldb assumes.
func (a *appender) Sync() error {
	if err := a.sync(); err != nil || a.nameSynced {
		return err
	}
	a.nameSynced = true
	return a.guard.syncDir()
}

// dryStorage reads the disk but writes to memory, so that recovery can be tried
// without destroying evidence of damage. goleveldb's own read-only mode will
// not do: it fails when a crash has left two journals.
type dryStorage struct {
	diskStorage
	written storage.Storage
}

func (dryStorage) SetMeta(storage.FileDesc) error { return nil }
func (dryStorage) Remove(storage.FileDesc) error  { return nil }

func (s dryStorage) Create(fd storage.FileDesc) (storage.Writer, error) { return s.written.Create(fd) }

func (s dryStorage) Open(fd storage.FileDesc) (storage.Reader, error) {
	r, err := s.written.Open(fd)
	if errors.Is(err, os.ErrNotExist) {
		return s.diskStorage.Open(fd)
	}
	return r, err
}

func (s dryStorage) List(types storage.FileType) ([]storage.FileDesc, error) {
	fds, diskErr := s.diskStorage.List(types)
	written, err := s.written.List(types)
	for _, fd := range written {
		if !slices.Contains(fds, fd) {
			fds = append(fds, fd)
		}
	}
	return fds, errors.Join(diskErr, err)
}
