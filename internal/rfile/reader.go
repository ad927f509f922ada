package rfile

import (
	"bytes"
	"container/heap"

	"tabletd/cell"
)

// Reader streams cells in key order, deletes and old versions included. Identical
// keys come in the order stored. It holds one block of each group, needs no
// closing, and is for one goroutine.
type Reader struct {
	loader loader
	// groups is a heap of those with an entry left, once started.
	groups  groupHeap
	started bool
	entry   cell.Entry
	err     error
}

// Reader reads some rows of all groups, merged. It finds the first of them
// through the index, and reads nothing until Next. The zero extent is every row.
// A group's counts of entries by family are checked only if all of it is read.
func (f *File) Reader(rows cell.Extent) *Reader { return f.reader(rows, 0, len(f.roots)) }

// GroupReader is [File.Reader] for one group, by its place in [Info.Groups].
func (f *File) GroupReader(group int, rows cell.Extent) *Reader {
	return f.reader(rows, group, group+1)
}

func (f *File) reader(rows cell.Extent, from, to int) *Reader {
	r := &Reader{loader: loader{container: f.container}}
	for group := from; group < to; group++ {
		r.groups = append(r.groups, &groupReader{
			blockDecoder: blockDecoder{hasPrefixes: f.info.Version >= 7},
			file:         f, number: group, rows: rows,
			index:  f.walkIndex(group, &r.loader, rows.PrevEndRow),
			counts: make([]int64, len(f.info.Groups[group].Families)),
		})
	}
	return r
}

// Next returns the next cell, or nil at the end or after an error. It is valid
// until the next call. The caller may assign to its fields, but not to their bytes.
func (r *Reader) Next() *cell.Entry {
	switch {
	case !r.started:
		r.start()
	case len(r.groups) == 0:
	case !r.groups[0].advance():
		r.err = heap.Pop(&r.groups).(*groupReader).err
	case len(r.groups) > 1:
		heap.Fix(&r.groups, 0)
	}
	if r.err != nil || len(r.groups) == 0 {
		r.groups = nil
		return nil
	}
	r.entry = r.groups[0].entry
	return &r.entry
}

func (r *Reader) start() {
	all := r.groups
	r.groups, r.started = all[:0], true
	for _, g := range all {
		if g.advance() {
			r.groups = append(r.groups, g)
		} else if r.err = g.err; r.err != nil {
			return
		}
	}
	heap.Init(&r.groups)
}

// Err returns the error that ended the reader, if any. Damage can come to light
// after the cells that it spoiled, so keep nothing from a reader that failed.
func (r *Reader) Err() error { return r.err }

// BytesRead is how much of the file has been read. Any goroutine may ask.
func (r *Reader) BytesRead() int64 { return r.loader.readBytes.Load() }

// groupHeap has no ties: a family is in one group.
type groupHeap []*groupReader

func (h *groupHeap) Len() int { return len(*h) }
func (h *groupHeap) Less(i, j int) bool {
	return (*h)[i].entry.Key.Compare(&(*h)[j].entry.Key) < 0
}
func (h *groupHeap) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *groupHeap) Push(g any)    { *h = append(*h, g.(*groupReader)) }
func (h *groupHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// groupReader reads one group, and checks its entries against its index.
type groupReader struct {
	blockDecoder
	file   *File
	number int
	rows   cell.Extent
	index  *indexWalk
	// remaining is the number of entries left in the block.
	remaining int64
	// counts has the entries seen of each recorded family, and family is the current one.
	counts []int64
	family int
	err    error
}

// advance moves to the next entry within rows, and reports whether there is one.
func (g *groupReader) advance() bool {
	for g.step() {
		row := g.entry.Key.Row
		if g.rows.PrevEndRow != nil {
			if bytes.Compare(row, g.rows.PrevEndRow) <= 0 {
				continue
			}
			g.rows.PrevEndRow = nil
		}
		if g.rows.EndRow == nil || bytes.Compare(row, g.rows.EndRow) <= 0 {
			return true
		}
		// Only the rest of the block can show that damage did not make this row look so high.
		for g.remaining > 0 && g.step() {
		}
		break
	}
	return false
}

func (g *groupReader) step() bool {
	first := g.remaining == 0
	if first && !g.nextBlock() {
		return false
	}
	g.remaining--
	fault := g.next()
	if fault == "" {
		fault = g.check(first)
	}
	if fault != "" {
		g.err = corruptf("the block at offset %d has %s", g.index.block.offset, fault)
	} else if keyBytes(&g.entry.Key) > maxKeyBytes {
		g.err = unsupportedf("the block at offset %d has a key of more than %d MiB", g.index.block.offset, maxKeyBytes>>20)
	}
	return g.err == nil
}

func (g *groupReader) nextBlock() bool {
	if !g.index.next() {
		if g.err = g.index.err; g.err == nil && !g.index.skipped {
			g.err = g.checkCounts()
		}
		return false
	}
	var block []byte
	block, g.err = g.index.loader.swap(g.b, g.index.block.region)
	g.reset(block)
	g.remaining = g.index.block.entries
	return g.err == nil
}

// check says what is wrong with the entry just decoded, if anything.
func (g *groupReader) check(firstInBlock bool) (fault string) {
	k, index := &g.entry.Key, g.index
	recorded := index.group.Families != nil
	if g.newFamily {
		place, listed := g.file.families[string(k.Family)]
		if listed != recorded || listed && place.group != g.number {
			return "a family that is not of its group"
		}
		g.family = place.number
	}
	if recorded {
		g.counts[g.family]++
	}
	if firstInBlock {
		if order := k.Compare(&index.floor); order < 0 || order > 0 && index.number == 0 {
			return "another first key than the index allows"
		}
	}
	if (g.remaining == 0) != (g.left() == 0) {
		return "another number of entries than the index says"
	}
	if g.remaining == 0 {
		// Later writers may put a shorter key in the index, except at the group's end.
		exact := g.file.info.Version < 7 || index.atLast()
		if order := k.Compare(&index.block.key); order > 0 || order < 0 && exact {
			return "another last key than the index allows"
		}
	}
	return ""
}

func (g *groupReader) checkCounts() error {
	for i, family := range g.index.group.Families {
		if g.counts[i] != family.Entries {
			return corruptf("a family has %d entries, and the index says %d", g.counts[i], family.Entries)
		}
	}
	return nil
}
