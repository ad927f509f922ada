package sstable

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"tabletd/cell"
	"tabletd/volume"
)

// File is a sorted file, opened on demand. It is safe for concurrent use.
type File struct {
	cache *Cache
	name  string
	size  int64
	open  func(context.Context) (volume.Object, error)

	items   map[int64]*item // by offset
	handle  *handle
	opening chan struct{} // closed when the open in progress ends
	closed  bool
}

// File returns a handle on a file of a known size, without any I/O. name is for
// errors. The object that open returns must outlive the context it was given.
func (c *Cache) File(name string, size int64, open func(context.Context) (volume.Object, error)) *File {
	return &File{cache: c, name: name, size: size, open: open}
}

// Close evicts the file from the cache. Its cursors may finish, and the last of
// them closes the object.
func (f *File) Close() {
	c := f.cache
	c.mu.Lock()
	f.closed = true
	for _, it := range f.items {
		c.removeLocked(it)
	}
	h := f.handle
	unused := h != nil && h.users == 0
	if unused {
		c.unidleLocked(h)
		f.handle = nil
	}
	c.mu.Unlock()
	if unused {
		closeObject(h.object)
	}
}

// Info describes the whole file.
func (f *File) Info(ctx context.Context) (Info, error) {
	r := reader{ctx: ctx, file: f}
	defer r.close()
	t, err := r.trailer()
	if err != nil {
		return Info{}, r.fail(err)
	}
	return t.info(f.size), nil
}

// Estimate returns the stored bytes of the blocks that end within rows, so the
// estimates of adjacent ranges add up exactly. mayHold is false only if the file
// surely has none of those rows; it can be true when size is 0.
func (f *File) Estimate(ctx context.Context, rows cell.Extent) (size int64, mayHold bool, err error) {
	r := reader{ctx: ctx, file: f}
	defer r.close()
	t, err := r.trailer()
	if err != nil {
		return 0, false, r.fail(err)
	}
	lower, upper := afterRow(rows.PrevEndRow), afterRow(rows.EndRow)
	for i := range t.sections {
		s := &t.sections[i]
		if !s.overlaps(lower, upper) {
			continue
		}
		start, end := s.start, s.metaindex
		cutStart, cutEnd := !s.noneBelow(lower), upper != nil && !s.allBelow(upper)
		if cutStart || cutEnd {
			index, err := r.index(s)
			if err != nil {
				return 0, false, r.fail(err)
			}
			if cutStart {
				start = index.offsets[index.find(lower)]
			}
			if cutEnd {
				end = index.offsets[index.find(upper)]
			}
		}
		size, mayHold = size+end-start, true
	}
	return size, mayHold, nil
}

// afterRow returns a bound above the keys of row and below those of every later
// row, or nil for a nil row.
func afterRow(row []byte) []byte {
	if row == nil {
		return nil
	}
	bound := cell.AppendRow(make([]byte, 0, len(row)+1), row)
	bound[len(bound)-1]++
	return bound
}

// reader is one caller's access to a file. It holds the object open from its
// first read until close.
type reader struct {
	ctx    context.Context
	file   *File
	handle *handle
	// fresh bypasses the cache even for metadata.
	fresh bool
	// suspect says that a read went wrong, so the object should not be reused.
	suspect bool
	err     error
}

// fail records the reader's first error, with the file's name, and returns it.
func (r *reader) fail(err error) error {
	if r.err == nil {
		r.err = Named(r.file.name, err)
		r.suspect = !errors.Is(err, r.ctx.Err())
	}
	return r.err
}

// Named makes the error of a read say which file it was, unless it does already.
func Named(name string, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == name {
		return err
	}
	return fmt.Errorf("read %s: %w", name, err)
}

func (r *reader) close() {
	if r.handle != nil {
		r.file.cache.release(r.handle, r.suspect)
		r.handle = nil
	}
}

func (r *reader) hold() (err error) {
	if err = r.ctx.Err(); err == nil && r.handle == nil {
		r.handle, err = r.file.cache.acquire(r.ctx, r.file)
	}
	return err
}

// isRemote is for a reader that holds its object.
func (r *reader) isRemote() bool { return r.handle != nil && r.handle.remote != nil }

// readAt fills p or fails.
func (r *reader) readAt(p []byte, offset int64) error {
	if err := r.hold(); err != nil {
		return err
	}
	n, err := r.handle.readAt(r.ctx, p, offset)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("at offset %d: %w", offset, err)
	case n < len(p):
		return corruptf("got %d of the %d bytes at offset %d", n, len(p), offset)
	}
	return nil
}

// read returns the bytes in [start, end), which the caller has found to lie
// within the file.
func (r *reader) read(start, end int64) ([]byte, error) {
	p := make([]byte, end-start)
	return p, r.readAt(p, start)
}

func (r *reader) readBlock(start, end int64) ([]byte, error) {
	stored, err := r.read(start, end)
	if err != nil {
		return nil, err
	}
	return unpackBlock(nil, stored, start)
}

func (r *reader) cached(offset int64) *item {
	if r.fresh {
		return nil
	}
	return r.file.cache.get(r.file, offset)
}

func (r *reader) keep(offset int64, it *item, size int64) {
	if !r.fresh {
		r.file.cache.put(r.file, offset, it, size, metadata)
	}
}

func (r *reader) trailer() (*trailer, error) {
	size := r.file.size
	if it := r.cached(size); it != nil {
		return it.trailer, nil
	}
	if err := r.hold(); err != nil {
		return nil, err
	}
	if size < footerLen {
		return nil, corruptf("%d bytes are too few for a footer", size)
	}
	// One read gets the footer and, as a rule, the trailer before it.
	const usualTailBytes = 4 << 10
	tail, err := r.read(max(size-usualTailBytes, 0), size)
	if err != nil {
		return nil, err
	}
	body, footer := tail[:len(tail)-footerLen], tail[len(tail)-footerLen:]
	length, sum, err := decodeFooter(footer, size)
	if err != nil {
		return nil, err
	}
	start := size - footerLen - length
	if length <= int64(len(body)) {
		body = bytes.Clone(body[len(body)-int(length):])
	} else if body, err = r.read(start, start+length); err != nil {
		return nil, err
	}
	if checksum(body) != sum {
		return nil, corruptf("checksum mismatch in the trailer")
	}
	t, err := decodeTrailer(body, start)
	if err != nil {
		return nil, err
	}
	r.keep(size, &item{trailer: t}, length+t.memory())
	return t, nil
}

func (r *reader) index(s *section) (*blockIndex, error) {
	if it := r.cached(s.index); it != nil {
		return it.index, nil
	}
	block, err := r.readBlock(s.index, s.end-tableFooterLen)
	if err != nil {
		return nil, err
	}
	index, err := decodeIndex(block, s)
	if err != nil {
		return nil, err
	}
	r.keep(s.index, &item{index: index}, index.memory())
	return index, nil
}

func (r *reader) filter(part *filterPart) ([]byte, error) {
	if it := r.cached(part.offset); it != nil {
		return it.data, nil
	}
	bits, err := r.read(part.offset, part.offset+part.size)
	if err != nil {
		return nil, err
	}
	if checksum(bits) != part.checksum {
		return nil, corruptf("checksum mismatch in the row filter at offset %d", part.offset)
	}
	r.keep(part.offset, &item{data: bits}, part.size)
	return bits, nil
}
