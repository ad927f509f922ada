package memtable

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	minChunkShift = 9
	maxChunkShift = 20
	// chunkFraction bounds waste twice over: a new chunk is at most this
	// fraction of the data, and a record that is more than this fraction of a
	// chunk gets an allocation of its own.
	chunkFraction = 8
)

// chunkPools holds free chunks, by the logarithm of their size.
var chunkPools [maxChunkShift + 1]sync.Pool

// place is where a record is: 32 bits for the number of its chunk, 8 for its
// reach, and 24 for its offset in the chunk.
type place uint64

const (
	chunkBit = 32
	reachBit = 24
)

// reach is the index of the record's last byte, or 255 if that is less. With it
// a scan can fetch a record ahead of time without first waiting for its header.
func (p place) reach() int { return int(byte(p >> reachBit)) }

// chunks is the memory of an arena. The list only grows and a stored record
// never changes, so a copy of the slice is a stable view.
type chunks [][]byte

func (c chunks) from(p place) []byte { return c[p>>chunkBit][p&(1<<reachBit-1):] }

func (c chunks) key(p place) []byte {
	record := c.from(p)
	keyStart, keyEnd, _ := recordSpan(record)
	return record[keyStart:keyEnd]
}

// arena stores records for one writer, and for readers that hold a reference.
type arena struct {
	refs   atomic.Int64
	chunks chunks
	pooled []*[]byte
	free   []byte // the rest of the open chunk
	next   place  // where free begins
	used   int
}

// store copies a record. coming is the size of the rest of its batch, itself
// included.
func (a *arena) store(record []byte, coming int) place {
	a.used += len(record)
	reach := place(min(len(record)-1, 255)) << reachBit
	if len(record) > len(a.free) {
		shift := min(max(bits.Len(uint(max(a.used/chunkFraction, coming)))-1, minChunkShift), maxChunkShift)
		if len(record) > max(1<<shift/chunkFraction, 1<<minChunkShift/2) {
			return a.addChunk(append([]byte(nil), record...)) | reach
		}
		a.openChunk(shift)
	}
	at, n := a.next, copy(a.free, record)
	a.free, a.next = a.free[n:], at+place(n)
	return at | reach
}

func (a *arena) openChunk(shift int) {
	chunk, ok := chunkPools[shift].Get().(*[]byte)
	if !ok {
		chunk = new(make([]byte, 1<<shift))
	}
	a.pooled = append(a.pooled, chunk)
	a.free, a.next = *chunk, a.addChunk(*chunk)
}

func (a *arena) addChunk(chunk []byte) place {
	a.chunks = append(a.chunks, chunk)
	return place(len(a.chunks)-1) << chunkBit
}

func (a *arena) unref() {
	if a.refs.Add(-1) > 0 {
		return
	}
	for _, chunk := range a.pooled {
		chunkPools[bits.TrailingZeros(uint(len(*chunk)))].Put(chunk)
	}
	a.chunks, a.pooled, a.free = nil, nil, nil
}
