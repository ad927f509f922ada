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

// ErrOrder is the error for a key below the one before it.
var ErrOrder = errors.New("keys were added out of order")

var (
	errFinished  = errors.New("the file is already finished")
	errNoSection = errors.New("an entry was added before any section was started")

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
	// converted is room for the last key in its other form.
	converted []byte
}

// output counts what is written, and keeps the first error.
type output struct {
	buffer *bufio.Writer
	offset int64
	err    error
}

func (o *output) write(p []byte) {
	_, o.err = o.buffer.Write(p) // a bufio.Writer repeats its first error
	o.offset += int64(len(p))
}

// sectionWriter is the state of the section being written.
type sectionWriter struct {
	section
	table   *tableWriter // nil until the first entry
	tracker familyTracker
	filter  filterBuilder
	// stored is the last key as it was written, and previous the same without
	// its repeat number.
	stored, previous []byte
	repeats          uint64 // how often previous was added after its first time
	scratch          []byte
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
	var fields cell.Key
	if w.err == nil {
		w.converted, w.err = cell.DecodeKey(&fields, encodedKey, w.converted)
	}
	if w.err == nil {
		w.err = w.add(encodedKey, &fields, value)
	}
	return w.err
}

// AddEntry is [Writer.Add] for a key that is not encoded.
func (w *Writer) AddEntry(e *cell.Entry) error {
	if w.err == nil {
		w.converted = cell.AppendKey(w.converted[:0], &e.Key)
		w.err = w.add(w.converted, &e.Key, e.Value)
	}
	return w.err
}

func (w *Writer) add(key []byte, fields *cell.Key, value []byte) error {
	s := w.open
	if s == nil {
		return errNoSection
	}
	if size := len(key) + len(value); size > maxEntryBytes {
		return fmt.Errorf("an entry of %d bytes is over the limit of %d", size, maxEntryBytes)
	}
	if s.table == nil {
		w.startTable(key)
	}

	stored, shared := key, sharedLen(key, s.stored)
	switch {
	case shared >= len(key) && len(key) == len(s.previous):
		s.repeats++
		s.scratch = appendRepeat(append(s.scratch[:0], key...), s.repeats)
		stored = s.scratch
		shared = sharedLen(stored, s.stored)
	case shared == len(key) || shared < len(s.stored) && key[shared] < s.stored[shared]:
		return ErrOrder
	default:
		if row := rowOf(key); shared < len(row) {
			s.filter.add(row, s.previous)
		}
		s.tracker.add(fields.Family)
		s.repeats = 0
	}
	s.table.add(stored, value, s.stored, shared)
	s.stored = append(s.stored[:0], stored...)
	s.previous = s.stored[:len(key)]
	if s.table.index.size() > maxIndexBytes {
		return fmt.Errorf("a section's index is over the limit of %d bytes", maxIndexBytes)
	}
	s.entries++
	if fields.Deleted {
		s.deletes++
	}
	return w.out.err
}

// rowOf returns the [cell.AppendRow] form of an encoded key's row.
func rowOf(key []byte) []byte { return key[:bytes.IndexByte(key, 0)+1] }

func (w *Writer) startTable(firstKey []byte) {
	s := w.open
	s.first, s.codec = bytes.Clone(cutBound(firstKey)), codecSnappy
	if w.options.Uncompressed {
		s.codec = codecNone
	}
	s.table = &tableWriter{out: &w.out, start: s.start, blockBytes: w.options.BlockBytes, codec: byte(s.codec)}
}

func (w *Writer) finishSection() error {
	s := w.open
	if w.open = nil; s == nil || s.table == nil {
		return nil
	}
	s.metaindex, s.index = s.table.finish(s.stored)
	s.end = w.out.offset
	s.filter.finishPart()
	for _, bits := range s.filter.bits {
		w.out.write(bits)
	}
	s.last, s.families, s.filters = bytes.Clone(cutBound(s.previous)), s.tracker.families(), s.filter.parts
	w.trailer.sections = append(w.trailer.sections, s.section)
	return w.out.err
}

// Finish writes the trailer and flushes. It does not sync or close.
func (w *Writer) Finish() (Info, error) {
	err := w.err
	if err == nil {
		err = w.finishSection()
	}
	if err == nil {
		w.out.write(w.trailer.encode())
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
