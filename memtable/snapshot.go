package memtable

import (
	"bytes"
	"errors"
	"sync/atomic"

	"tabletd/cell"
)

var errReleased = errors.New("memtable read after its release")

// Snapshot is a [Table] as it was at one moment. It is safe for concurrent use.
type Snapshot struct {
	refs     atomic.Int64 // its owner and its cursors
	released atomic.Bool
	arena    *arena
	chunks   chunks
	runs     []*run // oldest first
}

// Release gives up the snapshot. Its open cursors stay valid until they are
// closed. Calling it again does nothing.
func (s *Snapshot) Release() {
	if !s.released.Swap(true) {
		s.unref()
	}
}

func (s *Snapshot) tryRef() bool {
	for {
		refs := s.refs.Load()
		if refs == 0 {
			return false
		}
		if s.refs.CompareAndSwap(refs, refs+1) {
			return true
		}
	}
}

func (s *Snapshot) unref() {
	if s.refs.Add(-1) > 0 {
		return
	}
	for _, r := range s.runs {
		r.unref()
	}
	s.arena.unref()
	s.arena, s.chunks, s.runs = nil, nil, nil
}

// Cursor returns a new cursor, which has no entries until its first Seek. After
// Release, it returns one that reports an error.
func (s *Snapshot) Cursor() cell.Cursor {
	if s.released.Load() || !s.tryRef() {
		return &cursor{err: errReleased}
	}
	c := &cursor{snapshot: s, chunks: s.chunks, heads: make([]head, len(s.runs)), order: make([]*head, 0, len(s.runs))}
	if len(s.runs) == 0 {
		return c
	}
	shared := s.runs[0].shared
	for _, r := range s.runs[1:] {
		shared = shared[:sharedLen(shared, r.shared)]
	}
	for i, r := range s.runs {
		c.heads[i] = head{run: r, rank: i, rebase: rebaseTo(r.shared, len(shared))}
	}
	return c
}

// windowEntries is how far a cursor merges ahead of its caller.
const windowEntries = 64

// cursor merges a snapshot's runs.
type cursor struct {
	snapshot *Snapshot
	chunks   chunks
	heads    []head
	// order is the heads with entries left, smallest first. Most entries are in
	// the longest run, so a head seldom moves far and a heap would be slower.
	order []*head
	upper []byte
	err   error

	window       [windowEntries]place
	next, filled int
	touched      byte // keeps the compiler from dropping fill's loads
}

// head is a position in a run.
type head struct {
	entry  // rebased to the bytes that the whole snapshot shares
	index  int
	run    *run
	rebase rebase
	rank   int // higher is newer
}

// moveTo reports whether the run has an entry at index.
func (h *head) moveTo(index int) bool {
	if index == h.run.len {
		return false
	}
	e := h.run.at(index)
	h.index, h.entry = index, entry{h.rebase.apply(e.prefix), e.place}
	return true
}

func (c *cursor) Seek(b cell.Bounds) {
	c.upper, c.next, c.filled = b.Upper, 0, 0
	order := c.order[:cap(c.order)]
	first := len(order)
	for i := range c.heads {
		if h := &c.heads[i]; h.moveTo(h.run.search(c.chunks, b.Lower)) {
			first--
			order[first] = h
			c.sink(order[first:])
		}
	}
	c.order = order[:copy(order, order[first:])]
}

// sink moves the first head back to its place among the others.
func (c *cursor) sink(order []*head) {
	h, i := order[0], 0
	for ; i+1 < len(order); i++ {
		o := order[i+1]
		if h.prefix < o.prefix || h.prefix == o.prefix && c.beforeByKey(h, o) {
			break
		}
		order[i] = o
	}
	if i > 0 {
		order[i] = h
	}
}

func (c *cursor) beforeByKey(h, o *head) bool {
	order := bytes.Compare(c.chunks.key(h.place), c.chunks.key(o.place))
	return order < 0 || order == 0 && h.rank > o.rank
}

// fill merges the next entries into the window, and touches their records so
// that the cache misses overlap. The window starts small after a Seek, because
// a lookup wants only an entry or two.
func (c *cursor) fill() {
	want, n := min(2*c.filled+2, windowEntries), 0
	for ; n < want && len(c.order) > 0; n++ {
		h := c.order[0]
		c.window[n] = h.place
		if h.moveTo(h.index + 1) {
			c.sink(c.order)
		} else {
			c.order = c.order[:copy(c.order, c.order[1:])]
		}
	}
	c.next, c.filled = 0, n

	var touched byte
	for _, at := range c.window[:n] {
		record := c.chunks.from(at)
		touched += record[0] + record[at.reach()/2] + record[at.reach()]
	}
	c.touched = touched
}

func (c *cursor) Next() (key, value []byte) {
	if c.next == c.filled {
		if c.fill(); c.filled == 0 {
			return nil, nil
		}
	}
	record := c.chunks.from(c.window[c.next])
	keyStart, keyEnd, end := recordSpan(record)
	key = record[keyStart:keyEnd:keyEnd]
	if c.upper != nil && bytes.Compare(key, c.upper) >= 0 {
		return nil, nil
	}
	c.next++
	return key, record[keyEnd:end:end]
}

func (c *cursor) Err() error { return c.err }

func (c *cursor) Close() {
	if c.snapshot != nil {
		c.snapshot.unref()
	}
	*c = cursor{err: c.err}
}
