package faultfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// Clone returns a copy as kill -9 leaves it: every write is there, what was
// unsynced is still unsynced, and no file is open or locked. m is unaffected.
func (m *Mem) Clone() *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	copies := nodeCopies{}
	clone := &Mem{root: copies.of(m.root), capacity: m.capacity, used: m.used}
	for _, c := range m.unsynced {
		copied := dirChange{}
		for s, n := range c {
			copied[slot{copies.of(s.dir), s.name}] = copies.of(n)
		}
		clone.unsynced = append(clone.unsynced, copied)
	}
	return clone
}

type nodeCopies map[*node]*node

func (copies nodeCopies) of(n *node) *node {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	c := &node{data: n.data.clone()}
	copies[n] = c
	c.entries, c.durableEntries = copies.ofEntries(n.entries), copies.ofEntries(n.durableEntries)
	return c
}

func (copies nodeCopies) ofEntries(entries map[string]*node) map[string]*node {
	entries = maps.Clone(entries)
	for name, n := range entries {
		entries[name] = copies.of(n)
	}
	return entries
}

// Crash returns a copy as a power cut leaves it. The seed decides, for each
// file, which unsynced sectors reached the disk (none, all, the earliest, or any
// few), and likewise for unsynced changes to directories. m is unaffected.
func (m *Mem) Crash(seed uint64) *Mem {
	c := m.Clone()
	rng := rand.New(rand.NewPCG(seed, 0x9e3779b97f4a7c15))
	survives := pickSurvivors(rng, len(c.unsynced))
	lost := slotSet{}
	for i, change := range c.unsynced {
		if survives(i) && !change.touches(lost.has) {
			change.makeDurable()
		} else {
			lost.add(change)
		}
	}
	c.unsynced, c.used = nil, 0
	c.crashDir(c.root, rng)
	return c
}

func (m *Mem) crashDir(dir *node, rng *rand.Rand) {
	dir.entries = maps.Clone(dir.durableEntries)
	for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
		if n := dir.entries[name]; n.isDir() {
			m.crashDir(n, rng)
		} else {
			n.data.crash(rng)
			m.used += n.data.current.size
		}
	}
}

// pickSurvivors decides which of n unsynced steps reach the disk.
func pickSurvivors(rng *rand.Rand, n int) func(i int) bool {
	switch rng.IntN(5) {
	case 0:
		return func(int) bool { return false }
	case 1:
		return func(int) bool { return true }
	case 2:
		prefix := rng.IntN(n + 1)
		return func(i int) bool { return i < prefix }
	default:
		share := rng.Float64()
		return func(int) bool { return rng.Float64() < share }
	}
}

// persist makes durable the changes to the wanted slots, and the earlier ones
// that they build on.
func (m *Mem) persist(wanted func(slot) bool) {
	needed := slotSet{}
	var due, rest []dirChange
	for _, c := range slices.Backward(m.unsynced) {
		if c.touches(wanted) || c.touches(needed.has) {
			needed.add(c)
			due = append(due, c)
		} else {
			rest = append(rest, c)
		}
	}
	for _, c := range slices.Backward(due) {
		c.makeDurable()
	}
	slices.Reverse(rest)
	m.unsynced = rest
}

func (c dirChange) makeDurable() {
	for s, n := range c {
		setEntry(s.dir.durableEntries, s.name, n)
	}
}

func (c dirChange) touches(match func(slot) bool) bool {
	for s := range c {
		if match(s) {
			return true
		}
	}
	return false
}

type slotSet map[slot]bool

func (set slotSet) has(s slot) bool { return set[s] }

func (set slotSet) add(c dirChange) {
	for s := range c {
		set[s] = true
	}
}
