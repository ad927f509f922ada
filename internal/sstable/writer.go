package sstable

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/syndtr/goleveldb/leveldb/comparer"
	"github.com/syndtr/goleveldb/leveldb/opt"
	"github.com/syndtr/goleveldb/leveldb/table"

	"tabletd/cell"
)

const (
	defaultBlockBytes = 8 << 10
	writeBufferBytes  = 256 << 10

	// A block addresses its entries with 32 bits. These keep data and index
	// blocks well within that.
	maxBlockBytes = 1 << 30
	maxEntryBytes = 1 << 30
	maxIndexBytes = 1 << 30
)

var (
	errFinished  = errors.New("the file is already finished")
	errNoSection = errors.New("an entry was added before any section was started")
	errOrder     = errors.New("keys were added out of order")

	writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBufferBytes) }}
)

// WriterOptions says how a file is written.
type WriterOptions struct {
	// BlockBytes is the size of a block before compression: 8 KiB if not
	// positive, and at most 1 GiB.
	BlockBytes   int
	Uncompressed bool
	// Raw marks the file as a spill.
	Raw bool
}

// Writer writes one file. Its first error is returned by every later call. It
// is for one goroutine, and may be dropped unfinished.
type Writer struct {
	options WriterOptions
	out     output
	trailer trailer
	open    *sectionWriter
	err     error
}

// output counts what is written, and keeps what goleveldb does not tell.
type output struct {
	buffer *bufio.Writer
	offset int64
	err    error
	// tableFooter is the last write that had the size of a table's footer.
	tableFooter [tableFooterLen]byte
}

func (o *output) Write(p []byte) (n int, err error) {
	if len(p) == tableFooterLen {
		copy(o.tableFooter[:], p)
	}
	n, o.err = o.buffer.Write(p)
	o.offset += int64(n)
	return n, o.err
}

// tableError stands in for an error of goleveldb's, which may quote keys.
func (o *output) tableError() error { return cmp.Or(o.err, errOrder) }

// sectionWriter is the state of the section being written.
type sectionWriter struct {
	section
	table    *table.Writer // nil until the first entry
	order    keyOrder
	tracker  familyTracker
	filter   filterBuilder
	previous []byte
	repeats  uint64 // how often previous was added after its first time
	scratch  []byte
}

// NewWriter starts a file. It buffers its writes to w until Finish.
func NewWriter(w io.Writer, o WriterOptions) *Writer {
	if o.BlockBytes <= 0 {
		o.BlockBytes = defaultBlockBytes
	}
	o.BlockBytes = min(o.BlockBytes, maxBlockBytes)
	buffer := writeBuffers.Get().(*bufio.Writer)
	buffer.Reset(w)
	return &Writer{options: o, out: output{buffer: buffer}, trailer: trailer{raw: o.Raw}}
}

// StartSection ends the current section and begins that of a locality group.
// families is what the caller means to add; adding others is safe, and only
// makes the section harder to skip. A section with no entries is left out.
func (w *Writer) StartSection(group string, families cell.Families) error {
	if w.err == nil {
		w.err = w.finishSection()
	}
	if w.err == nil {
		w.open = &sectionWriter{section: section{group: group, start: w.out.offset}, tracker: newFamilyTracker(families)}
	}
	return w.err
}

// Add appends an entry. Within a section, keys must not decrease.
func (w *Writer) Add(encodedKey, value []byte) error {
	if w.err == nil {
		w.err = w.add(encodedKey, value)
	}
	return w.err
}

func (w *Writer) add(key, value []byte) (err error) {
	s := w.open
	if s == nil {
		return errNoSection
	}
	if size := len(key) + len(value); size > maxEntryBytes {
		return fmt.Errorf("an entry of %d bytes is over the limit of %d", size, maxEntryBytes)
	}
	var fields cell.Key
	if s.scratch, err = cell.DecodeKey(&fields, key, s.scratch); err != nil {
		return err
	}
	if s.table == nil {
		w.startTable(key)
	}

	stored := key
	switch bytes.Compare(key, s.previous) {
	case -1:
		return errOrder
	case 0:
		s.repeats++
		s.scratch = appendRepeat(append(s.scratch[:0], key...), s.repeats)
		stored = s.scratch
	default:
		if row := rowOf(key); !bytes.HasPrefix(s.previous, row) {
			s.filter.add(row, s.previous)
		}
		s.tracker.add(fields.Family)
		s.previous, s.repeats = append(s.previous[:0], key...), 0
	}
	if s.table.Append(stored, value) != nil {
		return w.out.tableError()
	}
	if s.order.indexBytes > maxIndexBytes {
		return fmt.Errorf("a section's index is over the limit of %d bytes", maxIndexBytes)
	}
	s.entries++
	if fields.Deleted {
		s.deletes++
	}
	return nil
}

// rowOf returns the [cell.AppendRow] form of an encoded key's row.
func rowOf(key []byte) []byte { return key[:bytes.IndexByte(key, 0)+1] }

func (w *Writer) startTable(firstKey []byte) {
	s := w.open
	s.first, s.codec, s.order.Comparer = bytes.Clone(cutBound(firstKey)), codecSnappy, comparer.DefaultComparer
	o := opt.Options{BlockSize: w.options.BlockBytes, Comparer: &s.order, Compression: opt.SnappyCompression}
	if w.options.Uncompressed {
		s.codec, o.Compression = codecNone, opt.NoCompression
	}
	s.table = table.NewWriter(&w.out, &o, nil, 0)
}

func (w *Writer) finishSection() error {
	s := w.open
	if w.open = nil; s == nil || s.table == nil {
		return nil
	}
	if s.table.Close() != nil {
		return w.out.tableError()
	}
	handles := decoder{rest: w.out.tableFooter[:]}
	s.end = w.out.offset
	s.metaindex = s.start + handles.number(s.end)
	handles.number(s.end)
	s.index = s.start + handles.number(s.end)

	s.filter.finishPart()
	for _, bits := range s.filter.bits {
		if _, err := w.out.Write(bits); err != nil {
			return err
		}
	}
	s.last, s.families, s.filters = bytes.Clone(cutBound(s.previous)), s.tracker.families(), s.filter.parts
	w.trailer.sections = append(w.trailer.sections, s.section)
	return nil
}

// Finish writes the trailer and flushes. It does not sync or close.
func (w *Writer) Finish() (Info, error) {
	err := w.err
	if err == nil {
		err = w.finishSection()
	}
	if err == nil {
		_, err = w.out.Write(w.trailer.encode())
	}
	if err == nil {
		err = w.out.buffer.Flush()
	}
	if w.err = cmp.Or(err, errFinished); err != nil {
		return Info{}, err
	}
	w.out.buffer.Reset(nil)
	writeBuffers.Put(w.out.buffer)
	w.out.buffer = nil
	return w.trailer.info(w.out.offset), nil
}

// keyOrder is LevelDB's bytewise order with shorter index keys. The standard
// one keeps a whole key whenever two first differ by one, as digits often do.
type keyOrder struct {
	comparer.Comparer
	indexBytes int
}

// Separator returns a short key in [a, b), or nil for a itself.
func (o *keyOrder) Separator(dst, a, b []byte) []byte {
	const indexEntryOverhead = 24
	n := sharedLen(a, b) + 1
	o.indexBytes += n + indexEntryOverhead
	if n >= len(b) {
		return nil
	}
	return append(dst, b[:n]...)
}

// LevelDB's keys are unique, so the second and later of identical keys get
// their number and then repeatMark, in which no encoded key ends. No encoded key
// is a prefix of another, so they still sort before the next one.
const (
	repeatMark = 0xFF
	repeatLen  = 8 + 1
)

func appendRepeat(key []byte, n uint64) []byte {
	return append(binary.BigEndian.AppendUint64(key, n), repeatMark)
}
