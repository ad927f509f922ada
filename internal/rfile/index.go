package rfile

import (
	"bytes"
	"sort"

	"tabletd/cell"
)

// shortestIndexEntry is an empty key and a count.
const shortestIndexEntry = 6 + 4

// indexEntry describes a data block or, above the leaves, a node.
type indexEntry struct {
	// key is no lower than any in the block, and no higher than any after it.
	key     cell.Key
	entries int64
	region
}

// node is one block of a group's index. Its entries are known to be well formed and in order.
type node struct {
	level, blocksBefore int
	hasNext             bool
	table               []byte
	starts              []int32
	// listed has each entry's region, in the versions whose entries lack them.
	listed []region
	flat   bool
}

func (n *node) len() int { return len(n.starts) }

func (n *node) entry(i int) indexEntry {
	e := n.decodeEntry(&decoder{b: n.table, at: int(n.starts[i])})
	if n.flat {
		e.region = n.listed[i]
	}
	return e
}

func (n *node) decodeEntry(d *decoder) indexEntry {
	e := indexEntry{key: d.key(), entries: d.int32()}
	if !n.flat {
		e.region = d.region()
	}
	return e
}

func (n *node) decode(d *decoder) {
	n.level, n.blocksBefore, n.hasNext = int(d.int32()), int(d.int32()), d.bool()
	if n.level < 0 || n.level >= maxLevels || n.blocksBefore < 0 {
		d.fail()
	}
	n.decodeTable(d, true)
}

// decodeFlat reads the whole index of a group of version 3 or 4.
func (n *node) decodeFlat(d *decoder, hasPositions bool, listed []region, startBlock int64) {
	n.flat = true
	n.decodeTable(d, hasPositions)
	if startBlock < 0 || startBlock+int64(n.len()) > int64(len(listed)) {
		d.fail()
		return
	}
	n.listed = listed[startBlock:]
}

func (n *node) decodeTable(d *decoder, hasPositions bool) {
	count := d.count(shortestIndexEntry)
	var positions decoder
	table := decoder{b: d.b[d.at:]}
	if hasPositions {
		positions.b = d.take(4 * int64(count))
		table.b = d.take(d.int32())
	}
	n.starts = n.starts[:0]
	var previous cell.Key
	for i := 0; i < count && !d.bad; i++ {
		start := table.at
		e := n.decodeEntry(&table)
		if table.bad || hasPositions && positions.int32() != int64(start) ||
			e.entries < 0 || (e.entries == 0) != (n.level > 0) || i > 0 && e.key.Compare(&previous) < 0 {
			d.fail()
		}
		n.starts, previous = append(n.starts, int32(start)), e.key
	}
	if !hasPositions {
		table.b = d.take(int64(table.at))
	} else if table.left() > 0 {
		d.fail()
	}
	n.table = table.b
}

// indexWalk lists a group's data blocks in order, and checks the nodes against
// each other. Blocks may not overlap, so no index can make it outlast the file.
type indexWalk struct {
	loader *loader
	group  *Group
	// path runs from the root to a leaf; its first depth steps are in use.
	path  []step
	depth int
	// after is the row to begin after. It is nil once a block has been found.
	after []byte
	// skipped is whether that passed over any block.
	skipped bool

	// block is the current one, and number its place in the group, or -1 if unknown.
	block  indexEntry
	number int
	// floor is the index key of the block before it or, for the first, the group's first key.
	floor cell.Key
	err   error
}

type step struct {
	node
	raw  []byte
	next int
}

func (f *File) walkIndex(group int, l *loader, after []byte) *indexWalk {
	g := &f.info.Groups[group]
	w := &indexWalk{loader: l, group: g, path: make([]step, g.IndexLevels), depth: 1, after: after, number: -1}
	w.path[0].node = f.roots[group]
	if g.First != nil {
		w.block.key = *g.First
	}
	return w
}

// next moves to the next block, and reports whether there is one.
func (w *indexWalk) next() bool {
	w.setFloor(&w.block.key) // before its node is overwritten
	for w.depth > 0 && w.err == nil {
		s := &w.path[w.depth-1]
		if w.after != nil {
			w.seek(s)
		}
		if s.next == s.len() {
			w.depth--
			continue
		}
		e := s.entry(s.next)
		s.next++
		if s.level > 0 {
			w.err = w.descend(s, &e)
			continue
		}
		previous := w.block.region
		w.block, w.number, w.after = e, s.blocksBefore+s.next-1, nil
		if e.offset < previous.offset+previous.storedBytes || e.storedBytes <= 0 || e.storedBytes > w.loader.blocksEnd-e.offset {
			w.err = corruptf("the index puts a block at offset %d, where there is no room for it", e.offset)
		} else if last := !s.hasNext && s.next == s.len(); last != w.atLast() {
			w.err = corruptf("the index does not have the %d blocks that it claims for a group", w.group.Blocks)
		}
		return w.err == nil
	}
	return false
}

func (w *indexWalk) atLast() bool { return w.number == w.group.Blocks-1 }

func (w *indexWalk) setFloor(k *cell.Key) {
	for _, field := range fieldsOf(&w.floor) {
		*field = reuse(*field, 0)
	}
	w.floor.Set(k)
}

// seek passes over the entries that end at or before the row in after.
func (w *indexWalk) seek(s *step) {
	s.next = sort.Search(s.len(), func(i int) bool { return bytes.Compare(s.entry(i).key.Row, w.after) > 0 })
	if s.next > 0 {
		w.setFloor(new(s.entry(s.next - 1).key))
		w.skipped = true
	}
}

func (w *indexWalk) descend(parent *step, e *indexEntry) (err error) {
	child := &w.path[w.depth]
	if child.raw, err = w.loader.swap(child.raw, e.region); err != nil {
		return err
	}
	d := decoder{b: child.raw}
	if child.decode(&d); d.bad || d.left() > 0 || child.len() == 0 {
		return corruptf("the index node at offset %d is malformed", e.offset)
	}
	first, last := child.entry(0), child.entry(child.len()-1)
	// A seek does not count the blocks that it passes over.
	counted := w.after == nil || !w.skipped
	if child.level != parent.level-1 || child.hasNext != (parent.hasNext || parent.next < parent.len()) ||
		counted && child.blocksBefore != w.number+1 ||
		first.key.Compare(&w.floor) < 0 || last.key.Compare(&e.key) != 0 {
		return corruptf("the index node at offset %d does not fit its place in the index", e.offset)
	}
	child.next = 0
	w.depth++
	return nil
}
