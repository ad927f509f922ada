package codec

import (
	"bytes"
	"sync"

	"tabletd/cell"
)

// maxPooledEntriesBytes keeps the memory of an unusually large list out of the pool.
const maxPooledEntriesBytes = 2 << 20

// Entries is a list of entries, held as the compact protocol sends them. A scan
// encodes each entry while it is still in the processor's cache, and a reply then
// takes many in one copy.
type Entries struct {
	encoded []byte
	ends    []int
}

var entriesPool = sync.Pool{New: func() any { return new(Entries) }}

// NewEntries returns an empty list.
func NewEntries() *Entries { return entriesPool.Get().(*Entries) }

// Free lets the list's memory be reused. Nothing read from it stays valid.
func (l *Entries) Free() {
	if cap(l.encoded) <= maxPooledEntriesBytes {
		l.encoded, l.ends = l.encoded[:0], l.ends[:0]
		entriesPool.Put(l)
	}
}

// Add appends a copy of e, less its delete flag, which no reply carries.
func (l *Entries) Add(e *cell.Entry) {
	l.encoded = appendCompactEntry(l.encoded, e)
	l.ends = append(l.ends, len(l.encoded))
}

// Trim gives up spare room, for a list that may be kept for long.
func (l *Entries) Trim() {
	if cap(l.encoded) > len(l.encoded)+len(l.encoded)/16 {
		l.encoded = bytes.Clone(l.encoded)
	}
}

// Len returns the number of entries.
func (l *Entries) Len() int { return len(l.ends) }

// Size returns the bytes that the entries take.
func (l *Entries) Size() int { return len(l.encoded) }

// At returns an entry, whose bytes are the list's.
func (l *Entries) At(i int) (e cell.Entry) {
	r := newReader(Compact, l.Span(i, i+1).encoded())
	r.entry(&e)
	return e
}

// Span returns the entries from first up to end.
func (l *Entries) Span(first, end int) Span { return Span{l, first, end} }

// Span is consecutive entries of a list.
type Span struct {
	list       *Entries
	first, end int
}

// Len returns the number of entries.
func (s Span) Len() int { return s.end - s.first }

// Size returns the bytes that the entries take in the compact protocol.
func (s Span) Size() int { return len(s.encoded()) }

func (s Span) encoded() []byte {
	offset := func(i int) int {
		if i == 0 {
			return 0
		}
		return s.list.ends[i-1]
	}
	return s.list.encoded[offset(s.first):offset(s.end)]
}

func (p Protocol) appendSpan(dst []byte, s Span) []byte {
	if p == Compact {
		return append(dst, s.encoded()...)
	}
	for i := s.first; i < s.end; i++ {
		e := s.list.At(i)
		dst = p.appendEntry(dst, &e)
	}
	return dst
}
