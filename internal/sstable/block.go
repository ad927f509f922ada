package sstable

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/klauspost/compress/s2"
	"github.com/syndtr/goleveldb/leveldb/util"

	"tabletd/cell"
)

// These are fixed by LevelDB's table format.
const (
	blockTrailerLen = 5
	tableFooterLen  = 48
	tableMagic      = "\x57\xfb\x80\x8b\x24\x75\x47\xdb"

	// maxSnappyRatio is more than snappy can reach: 64 bytes from 3.
	maxSnappyRatio = 22
	minKeyLen      = 4 + cell.TrailerLen
)

// unpackBlock checks the block stored at offset, and returns its contents in
// buf's memory if they fit.
func unpackBlock(buf, stored []byte, offset int64) ([]byte, error) {
	n := len(stored) - blockTrailerLen
	if util.NewCRC(stored[:n+1]).Value() != binary.LittleEndian.Uint32(stored[n+1:]) {
		return nil, corruptf("checksum mismatch in the block at offset %d", offset)
	}
	switch body := stored[:n]; stored[n] {
	case codecNone:
		return append(fit(buf, n), body...), nil
	case codecSnappy:
		if size, err := s2.DecodedLen(body); err == nil && size <= maxSnappyRatio*n {
			if contents, err := s2.Decode(fit(buf, size)[:size], body); err == nil {
				return contents, nil
			}
		}
	}
	return nil, malformedBlock(offset)
}

// fit returns an empty buffer for n bytes: buf, unless it is much too large.
func fit(buf []byte, n int) []byte {
	if n <= cap(buf) && cap(buf) <= 2*n {
		return buf[:0]
	}
	return slices.Grow([]byte(nil), n)
}

func malformedBlock(offset int64) error { return corruptf("malformed block at offset %d", offset) }

// blockReader reads a LevelDB block: entries whose keys omit what they share
// with the one before, the offsets of the restarts that omit nothing, and the
// number of those. Its methods return false for a malformed block.
type blockReader struct {
	entries, restarts []byte
	pos               int
	key, value        []byte
}

func (r *blockReader) reset(block []byte) bool {
	r.entries, r.restarts, r.pos, r.key = nil, nil, 0, r.key[:0]
	end := len(block) - 4
	if end < 0 {
		return false
	}
	start := end - 4*int(binary.LittleEndian.Uint32(block[end:]))
	if start < 0 || start == end {
		return false
	}
	r.entries, r.restarts = block[:start], block[start:end]
	return true
}

func (r *blockReader) done() bool { return r.pos >= len(r.entries) }

// splitEntry parses the entry that begins b. end is 0 if it is malformed.
func splitEntry(b []byte) (shared, keyStart, keyEnd, end int) {
	if len(b) >= 3 && b[0]|b[1]|b[2] < 0x80 {
		shared, keyStart, keyEnd = int(b[0]), 3, 3+int(b[1])
		end = keyEnd + int(b[2])
	} else {
		var lengths [3]int
		for i := range lengths {
			v, n := binary.Uvarint(b[keyStart:])
			if n <= 0 || v > maxEntryBytes+repeatLen {
				return 0, 0, 0, 0
			}
			lengths[i], keyStart = int(v), keyStart+n
		}
		shared, keyEnd = lengths[0], keyStart+lengths[1]
		end = keyEnd + lengths[2]
	}
	if end > len(b) {
		return 0, 0, 0, 0
	}
	return shared, keyStart, keyEnd, end
}

// next reads an entry into key and value.
func (r *blockReader) next() bool {
	b := r.entries[r.pos:]
	shared, keyStart, keyEnd, end := splitEntry(b)
	if end == 0 || shared > len(r.key) {
		return false
	}
	r.key, r.value = append(r.key[:shared], b[keyStart:keyEnd]...), b[keyEnd:end:end]
	r.pos += end
	return true
}

// cellKey returns key without its repeat number, or nil if it is too short.
func (r *blockReader) cellKey() []byte {
	n := len(r.key)
	if n > 0 && r.key[n-1] == repeatMark {
		n -= repeatLen
	}
	if n < minKeyLen {
		return nil
	}
	return r.key[:n:n]
}

// restart returns the position and key of a restart, or a negative position.
func (r *blockReader) restart(i int) (pos int, key []byte) {
	if pos = int(binary.LittleEndian.Uint32(r.restarts[4*i:])); pos < len(r.entries) {
		b := r.entries[pos:]
		if shared, keyStart, keyEnd, end := splitEntry(b); end > 0 && shared == 0 {
			return pos, b[keyStart:keyEnd]
		}
	}
	return -1, nil
}

// seekNear moves to the last restart below bound, or else to the beginning.
func (r *blockReader) seekNear(bound []byte) bool {
	r.pos, r.key = 0, r.key[:0]
	for low, high := 1, len(r.restarts)/4; low < high; {
		mid := (low + high) / 2
		pos, key := r.restart(mid)
		switch {
		case pos < 0:
			return false
		case bytes.Compare(key, bound) < 0:
			r.pos, low = pos, mid+1
		default:
			high = mid
		}
	}
	return true
}

// blockIndex is a section's index block, unpacked for searching. Block i lies
// between offsets i and i+1. Its keys are at most limit(i), and above limit(i-1).
type blockIndex struct {
	offsets   []int64
	limitEnds []uint32
	limits    []byte
}

func decodeIndex(block []byte, s *section) (*blockIndex, error) {
	var r blockReader
	if !r.reset(block) {
		return nil, malformedBlock(s.index)
	}
	blocks := len(r.restarts) / 4
	x := &blockIndex{offsets: append(make([]int64, 0, blocks+1), s.start), limitEnds: make([]uint32, 1, blocks+1)}
	offset := s.start
	for !r.done() {
		r.key = r.key[:0] // every entry is a restart, which bounds the memory that keys take
		if !r.next() {
			return nil, malformedBlock(s.index)
		}
		handle := decoder{rest: r.value}
		handle.require(s.start+handle.number(s.end) == offset)
		offset += handle.number(s.end) + blockTrailerLen
		if handle.bad || offset > s.metaindex || len(x.limits) > 2*maxIndexBytes {
			return nil, malformedBlock(s.index)
		}
		x.limits = append(x.limits, r.key...)
		x.offsets, x.limitEnds = append(x.offsets, offset), append(x.limitEnds, uint32(len(x.limits)))
	}
	if offset != s.metaindex {
		return nil, malformedBlock(s.index)
	}
	return x, nil
}

func (x *blockIndex) blocks() int { return len(x.offsets) - 1 }

func (x *blockIndex) limit(i int) []byte { return x.limits[x.limitEnds[i]:x.limitEnds[i+1]] }

// find returns the first block that may hold a key at or above bound.
func (x *blockIndex) find(bound []byte) int {
	return sort.Search(x.blocks(), func(i int) bool { return bytes.Compare(x.limit(i), bound) >= 0 })
}

func (x *blockIndex) memory() int64 {
	return int64(8*cap(x.offsets) + 4*cap(x.limitEnds) + cap(x.limits))
}
