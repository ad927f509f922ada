// Package memtable holds a tablet's newest cells in memory, in order.
//
// A [Batch] is encoded and sorted outside any lock. [Table.Apply] copies its
// cells to an arena and adds its index as a run. Each run is kept at least
// twice as long as the next, so there are few. Tiny batches collect in an unsorted
// tail first.
//
// Invariants:
//   - Identical keys are all kept, and read later first.
//   - A snapshot holds all of a batch or none of it, and never changes.
//   - Memory is reused only when no table, snapshot or cursor refers to it.
//
// Lock order: Table.writeMu, then Table.mu. Readers take only Table.mu, which
// is never held while cells are copied or runs merged.
package memtable

import (
	"slices"
	"sync"
)

const (
	// tailEntries is the most that the tail holds. Every snapshot sorts a copy.
	tailEntries = 48
	// tinyCells is the most that a batch has if it goes to the tail.
	tinyCells = 12
)

// Table is a sorted collection of cells. It is safe for concurrent use.
type Table struct {
	writeMu sync.Mutex
	arena   arena

	// mu's fields change under both locks, so either lock is enough to read them.
	mu struct {
		sync.Mutex
		chunks   chunks
		runs     []*run  // oldest first
		tail     []place // oldest first, and newer than every run
		released bool
	}
}

// New returns an empty table, which holds no memory for cells yet.
func New() *Table {
	t := new(Table)
	t.arena.refs.Store(1)
	return t
}

// Apply adds a copy of b's cells, sorting b first if the caller has not. It
// must not be called after Release.
func (t *Table) Apply(b *Batch) {
	if b.cells == 0 {
		return
	}
	b.Sort()
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	if t.mu.released {
		panic("memtable: Apply after Release")
	}
	if b.cells <= tinyCells {
		t.addToTail(b)
		return
	}
	r := newRun(b.cells)
	r.shared = t.store(b, r.pages)
	if len(t.mu.tail) > 0 {
		r = t.absorb(r, sortedRun(t.arena.chunks, t.mu.tail))
	}
	t.push(r)
}

// store copies b's records in key order, which lets a scan use each cache line
// it fetches in full. It writes their entries to pages, and returns the bytes
// that their keys share.
func (t *Table) store(b *Batch, pages [][]entry) (shared []byte) {
	order, coming := b.order, len(b.records)
	for _, page := range pages {
		for i, e := range order[:len(page)] {
			record := b.records[e.place:]
			_, _, end := recordSpan(record)
			page[i] = entry{e.prefix, t.arena.store(record[:end], coming)}
			coming -= end
		}
		order = order[len(page):]
	}
	return t.arena.chunks.key(pages[0][0].place)[:b.skip]
}

// addToTail reads nothing that is stored. With many tablets each takes a cell or
// two of a call, and all of that is out of the processor's cache.
func (t *Table) addToTail(b *Batch) {
	if len(t.mu.tail)+b.cells > tailEntries {
		t.push(sortedRun(t.arena.chunks, t.mu.tail))
	}
	tail := t.mu.tail // readers stop at its old length
	for rest := b.records; len(rest) > 0; {
		_, _, end := recordSpan(rest)
		tail, rest = append(tail, t.arena.store(rest[:end], len(rest))), rest[end:]
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mu.chunks, t.mu.tail = t.arena.chunks, tail
}

// absorb merges two runs, and drops newer.
func (t *Table) absorb(newer, older *run) *run {
	defer newer.unref()
	return mergeRuns(t.arena.chunks, newer, older)
}

// push adds a run that has the tail's cells in it.
func (t *Table) push(last *run) {
	old := t.mu.runs
	kept := len(old)
	for ; kept > 0 && old[kept-1].len < 2*last.len; kept-- {
		last = t.absorb(last, old[kept-1])
	}
	runs := append(slices.Clip(old[:kept]), last)

	t.mu.Lock()
	t.mu.chunks, t.mu.runs, t.mu.tail = t.arena.chunks, runs, t.mu.tail[:0]
	t.mu.Unlock()
	for _, r := range old[kept:] {
		r.unref()
	}
}

// Snapshot returns the cells applied so far. It stays valid after the table's
// Release. The cursors of one taken later than that report an error.
func (t *Table) Snapshot() *Snapshot {
	s := new(Snapshot)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mu.released {
		s.released.Store(true)
		return s
	}
	s.refs.Store(1)
	t.arena.refs.Add(1)
	s.arena, s.chunks, s.runs = &t.arena, t.mu.chunks, t.mu.runs
	for _, r := range s.runs {
		r.refs.Add(1)
	}
	if len(t.mu.tail) > 0 {
		s.runs = append(slices.Clip(s.runs), sortedRun(s.chunks, t.mu.tail))
	}
	return s
}

// Release gives up the table's memory, which is reused once its snapshots are
// released too. Calling it again does nothing.
func (t *Table) Release() {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	if t.mu.released {
		return
	}
	runs := t.mu.runs
	t.mu.Lock()
	t.mu.released, t.mu.chunks, t.mu.runs, t.mu.tail = true, nil, nil, nil
	t.mu.Unlock()
	for _, r := range runs {
		r.unref()
	}
	t.arena.unref()
}
