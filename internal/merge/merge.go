// Package merge joins sorted cursors into one.
//
// Invariant: of identical keys, the one from the earlier cursor comes first, so
// callers list their sources newest first. The package holds no locks.
package merge

import (
	"bytes"
	"encoding/binary"

	"tabletd/cell"
)

// New returns a cursor over all of sources, which it closes when it is closed.
func New(sources ...cell.Cursor) cell.Cursor {
	if len(sources) == 1 {
		return sources[0]
	}
	m := &cursor{heads: make([]head, len(sources)), heap: make([]*head, 0, len(sources))}
	for i, source := range sources {
		m.heads[i] = head{source: source, rank: i}
	}
	return m
}

// head is a source with the entry it stands on.
type head struct {
	prefix     uint64 // the key's first bytes, which settle most comparisons
	key, value []byte
	source     cell.Cursor
	rank       int
}

type cursor struct {
	heads []head
	heap  []*head
	// returned says that the top's entry was handed out. Its source moves only
	// at the next call, which keeps those bytes valid until then.
	returned bool
	err      error
}

func (m *cursor) Seek(b cell.Bounds) {
	m.heap, m.returned = m.heap[:0], false
	for i := range m.heads {
		h := &m.heads[i]
		h.source.Seek(b)
		if m.advance(h) {
			m.heap = append(m.heap, h)
		}
	}
	for i := len(m.heap)/2 - 1; i >= 0; i-- {
		m.sink(i)
	}
}

func (m *cursor) Next() (key, value []byte) {
	if m.returned {
		if !m.advance(m.heap[0]) {
			last := len(m.heap) - 1
			m.heap[0] = m.heap[last]
			m.heap = m.heap[:last]
		}
		if len(m.heap) > 1 {
			m.sink(0)
		}
	}
	m.returned = len(m.heap) > 0 && m.err == nil
	if !m.returned {
		return nil, nil
	}
	return m.heap[0].key, m.heap[0].value
}

func (m *cursor) advance(h *head) bool {
	if h.key, h.value = h.source.Next(); h.key != nil {
		h.prefix = binary.BigEndian.Uint64(h.key) // every encoded key is longer
		return true
	}
	if m.err == nil {
		m.err = h.source.Err()
	}
	return false
}

func (m *cursor) sink(i int) {
	heap := m.heap
	h := heap[i]
	for child := 2*i + 1; child < len(heap); child = 2*i + 1 {
		if child+1 < len(heap) && heap[child+1].before(heap[child]) {
			child++
		}
		if h.before(heap[child]) {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i] = h
}

func (h *head) before(o *head) bool {
	if h.prefix != o.prefix {
		return h.prefix < o.prefix
	}
	return h.beforeByKey(o)
}

func (h *head) beforeByKey(o *head) bool {
	c := bytes.Compare(h.key, o.key)
	return c < 0 || c == 0 && h.rank < o.rank
}

func (m *cursor) Err() error { return m.err }

func (m *cursor) Close() {
	for i := range m.heads {
		m.heads[i].source.Close()
	}
}
