// Package sstable writes and reads a tablet's sorted files: one LevelDB table
// for each locality group, then a trailer. docs/formats/file.md has the layout.
//
// Invariants:
//   - No byte is used before its checksum has passed, and no length before it
//     has been checked against the bytes that exist.
//   - Identical keys are all kept, and read back in the order added.
//   - What the trailer says of a section is true of its contents, whatever the
//     writer's caller meant to put there.
//   - Errors hold no keys or values. Failures are not cached.
//
// Cache.mu is the only lock. It is never held across I/O.
package sstable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"tabletd/cell"
)

// ErrCorrupt means that a file's bytes are not what was written.
var ErrCorrupt = errors.New("corrupt file")

func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

const (
	FormatVersion = 1
	magic         = "tabletdF"
	footerLen     = 8 + 4 + 4 + 4 + 8

	flagRaw = 1 << 0

	codecNone   = 0
	codecSnappy = 1

	// maxBoundLen is how much of a section's first and last key is recorded.
	maxBoundLen = 512
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// Info describes a whole file.
type Info struct {
	// Bytes is the file's size. Entries includes Deletes.
	Bytes, Entries, Deletes int64
	// Raw marks a spill.
	Raw bool
}

// trailer is a file's table of contents.
type trailer struct {
	raw      bool
	sections []section
}

// section is one locality group: a LevelDB table, then its row filters.
type section struct {
	group string
	codec uint64
	// These are offsets in the file. The data blocks begin at start, and the
	// table ends at end.
	start, metaindex, index, end int64
	entries, deletes             int64
	first, last                  []byte        // cut to maxBoundLen
	families                     cell.Families // selects every family present; sorted
	filters                      []filterPart
}

func (t *trailer) info(size int64) Info {
	info := Info{Bytes: size, Raw: t.raw}
	for i := range t.sections {
		info.Entries += t.sections[i].entries
		info.Deletes += t.sections[i].deletes
	}
	return info
}

func cutBound(key []byte) []byte { return key[:min(len(key), maxBoundLen)] }

// allBelow reports whether every key of s is surely below bound.
func (s *section) allBelow(bound []byte) bool { return bytes.Compare(s.last, cutBound(bound)) < 0 }

// noneBelow reports whether surely no key of s is below bound.
func (s *section) noneBelow(bound []byte) bool { return bytes.Compare(bound, s.first) <= 0 }

// overlaps reports whether s may have keys in [lower, upper).
func (s *section) overlaps(lower, upper []byte) bool {
	return !s.allBelow(lower) && (upper == nil || !s.noneBelow(upper) && bytes.Compare(lower, upper) < 0)
}

func (s *section) mayHaveFamily(family []byte) bool {
	_, listed := slices.BinarySearchFunc(s.families.Names, family, bytes.Compare)
	return listed == s.families.Only
}

// mayHaveAny reports whether s may hold a family that wanted selects.
func (s *section) mayHaveAny(wanted cell.Families) bool {
	if wanted.Only {
		return slices.ContainsFunc(wanted.Names, s.mayHaveFamily)
	}
	return !s.families.Only || slices.ContainsFunc(s.families.Names, wanted.Has)
}

// encoder builds a trailer from varints and length-prefixed strings.
type encoder []byte

func (e *encoder) number(n int64) { *e = binary.AppendUvarint(*e, uint64(n)) }

func (e *encoder) bytes(b []byte) {
	e.number(int64(len(b)))
	*e = append(*e, b...)
}

func (e *encoder) flag(set bool) {
	if set {
		e.number(1)
	} else {
		e.number(0)
	}
}

// encode returns the trailer and the footer that follows it.
func (t *trailer) encode() []byte {
	var e encoder
	e.flag(t.raw)
	e.number(int64(len(t.sections)))
	for i := range t.sections {
		s := &t.sections[i]
		e.bytes([]byte(s.group))
		for _, n := range [...]int64{
			int64(s.codec), s.metaindex - s.start, s.index - s.metaindex, s.end - s.index, s.entries, s.deletes,
		} {
			e.number(n)
		}
		e.bytes(s.first)
		e.bytes(s.last)
		e.flag(s.families.Only)
		e.number(int64(len(s.families.Names)))
		for _, name := range s.families.Names {
			e.bytes(name)
		}
		e.number(int64(len(s.filters)))
		for _, part := range s.filters {
			e.bytes(part.lower)
			e.number(part.size)
			e.number(int64(part.checksum))
		}
	}
	return appendFooter(e, FormatVersion)
}

func appendFooter(body []byte, version uint32) []byte {
	b := binary.LittleEndian.AppendUint64(body, uint64(len(body)))
	b = binary.LittleEndian.AppendUint32(b, checksum(body))
	b = binary.LittleEndian.AppendUint32(b, version)
	b = binary.LittleEndian.AppendUint32(b, checksum(b[len(body):]))
	return append(b, magic...)
}

// decodeFooter returns the length and checksum of the trailer.
func decodeFooter(footer []byte, fileSize int64) (length int64, sum uint32, err error) {
	if string(footer[20:]) != magic {
		return 0, 0, corruptf("it does not end as a tabletd file does")
	}
	if checksum(footer[:16]) != binary.LittleEndian.Uint32(footer[16:]) {
		return 0, 0, corruptf("checksum mismatch in the footer")
	}
	if version := binary.LittleEndian.Uint32(footer[12:]); version != FormatVersion {
		return 0, 0, fmt.Errorf("it has file format version %d, and this tabletd reads only version %d", version, FormatVersion)
	}
	claimed := binary.LittleEndian.Uint64(footer)
	if claimed > uint64(fileSize-footerLen) {
		return 0, 0, corruptf("the trailer is longer than the file")
	}
	return int64(claimed), binary.LittleEndian.Uint32(footer[8:]), nil
}

// decoder reads what encoder wrote. After a fault it returns zeros.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.bad = nil, true
	}
}

func (d *decoder) number(limit int64) int64 {
	v, n := binary.Uvarint(d.rest)
	if d.require(n > 0 && limit >= 0 && v <= uint64(limit)); d.bad {
		return 0
	}
	d.rest = d.rest[n:]
	return int64(v)
}

// count reads the length of a list, each item of which takes a byte or more.
func (d *decoder) count() int64 { return d.number(int64(len(d.rest))) }

func (d *decoder) bytes() []byte {
	n := d.count()
	if d.require(n <= int64(len(d.rest))); d.bad {
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

// decodeTrailer reads a trailer that begins at offset end. The result points
// into body.
func decodeTrailer(body []byte, end int64) (*trailer, error) {
	d := decoder{rest: body}
	t := &trailer{raw: d.number(flagRaw) == flagRaw}
	var offset int64
	// advance reads the size of the next part of the file, and returns its end.
	advance := func(least int64) int64 {
		size := d.number(end - offset)
		d.require(size >= least)
		offset += size
		return offset
	}
	for n := d.count(); n > 0 && !d.bad; n-- {
		s := section{group: string(d.bytes()), codec: uint64(d.number(codecSnappy)), start: offset}
		s.metaindex = advance(blockTrailerLen)
		s.index = advance(blockTrailerLen)
		s.end = advance(blockTrailerLen + tableFooterLen)
		s.entries = d.number(math.MaxInt64)
		s.deletes = d.number(s.entries)
		s.first, s.last = d.bytes(), d.bytes()
		s.families.Only = d.number(1) == 1
		for n := d.count(); n > 0 && !d.bad; n-- {
			s.families.Names = append(s.families.Names, d.bytes())
		}
		for n := d.count(); n > 0 && !d.bad; n-- {
			part := filterPart{lower: d.bytes(), offset: offset}
			part.size = advance(filterLineBytes) - part.offset
			part.checksum = uint32(d.number(math.MaxUint32))
			d.require(part.size%filterLineBytes == 0)
			s.filters = append(s.filters, part)
		}
		d.require(len(s.filters) > 0 && slices.IsSortedFunc(s.families.Names, bytes.Compare))
		t.sections = append(t.sections, s)
	}
	if d.bad || len(d.rest) > 0 || offset != end {
		return nil, corruptf("malformed trailer")
	}
	return t, nil
}

// memory estimates what t holds beyond the bytes it was decoded from.
func (t *trailer) memory() int64 {
	const perSection, perItem = 256, 64
	var total int64
	for i := range t.sections {
		total += perSection + perItem*int64(len(t.sections[i].families.Names)+len(t.sections[i].filters))
	}
	return total
}
