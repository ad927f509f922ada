package sstable

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"sort"

	"github.com/cespare/xxhash/v2"
)

// A section's row filter is a Bloom filter in parts, each for a range of rows,
// so that neither a writer nor a lookup needs memory for all of a large one.
// All the bits of a row are in one cache line.
const (
	filterPartRows   = 32 << 10
	filterBitsPerRow = 10
	filterProbes     = 6
	filterLineBytes  = 64
)

// filterPart locates the filter of the rows from lower up to the next part's.
type filterPart struct {
	lower        []byte
	offset, size int64
	checksum     uint32
}

// filterFor returns the part that answers for a row in its encoded form.
func (s *section) filterFor(row []byte) *filterPart {
	later := s.filters[1:]
	return &s.filters[sort.Search(len(later), func(i int) bool { return bytes.Compare(later[i].lower, row) > 0 })]
}

func hashRow(row []byte) uint64 { return xxhash.Sum64(row) }

func filterLine(filter []byte, hash uint64) *[filterLineBytes]byte {
	line := (hash >> 32) * uint64(len(filter)/filterLineBytes) >> 32
	return (*[filterLineBytes]byte)(filter[line*filterLineBytes:])
}

// nextProbe returns a state whose top nine bits number a bit of the line.
func nextProbe(state uint32) uint32 { return state * 0x9E3779B9 }

func buildFilter(hashes []uint64) []byte {
	const lineBits = 8 * filterLineBytes
	filter := make([]byte, (len(hashes)*filterBitsPerRow+lineBits-1)/lineBits*filterLineBytes)
	for _, hash := range hashes {
		line, state := filterLine(filter, hash), uint32(hash)
		for range filterProbes {
			state = nextProbe(state)
			line[state>>26] |= 1 << (state >> 23 & 7)
		}
	}
	return filter
}

func filterMayHold(filter, row []byte) bool {
	hash := hashRow(row)
	line, state := filterLine(filter, hash), uint32(hash)
	for range filterProbes {
		if state = nextProbe(state); line[state>>26]&(1<<(state>>23&7)) == 0 {
			return false
		}
	}
	return true
}

// filterBuilder collects a section's rows.
type filterBuilder struct {
	hashes []uint64 // of the open part
	lower  []byte
	parts  []filterPart
	bits   [][]byte
}

// add takes a new row, and the key before its first.
func (b *filterBuilder) add(row, previousKey []byte) {
	if len(b.hashes) == filterPartRows {
		b.finishPart()
		b.lower = bytes.Clone(row[:sharedLen(row, previousKey)+1])
	}
	b.hashes = append(b.hashes, hashRow(row))
}

func (b *filterBuilder) finishPart() {
	filter := buildFilter(b.hashes)
	b.parts = append(b.parts, filterPart{lower: b.lower, size: int64(len(filter)), checksum: checksum(filter)})
	b.bits, b.hashes = append(b.bits, filter), b.hashes[:0]
}

// sharedLen returns how many bytes a and b begin with in common.
func sharedLen(a, b []byte) int {
	i, n := 0, min(len(a), len(b))
	for ; i+8 <= n; i += 8 {
		if differing := binary.LittleEndian.Uint64(a[i:]) ^ binary.LittleEndian.Uint64(b[i:]); differing != 0 {
			return i + bits.TrailingZeros64(differing)/8
		}
	}
	for i < n && a[i] == b[i] {
		i++
	}
	return i
}
