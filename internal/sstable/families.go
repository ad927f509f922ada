package sstable

import (
	"maps"
	"slices"

	"tabletd/cell"
)

// A section lists the families it holds until there are this many, or this
// many bytes of them, beyond those its caller named.
const (
	maxUnnamedFamilies    = 64
	maxUnnamedFamilyBytes = 4 << 10
)

// familyTracker finds a short, true description of a section's families: the
// list of them or, if that is too long, those that were meant to be left out
// and were.
type familyTracker struct {
	present             map[string]struct{} // nil once too long
	absent              map[string]struct{}
	roomNames, roomSize int
}

func newFamilyTracker(intended cell.Families) familyTracker {
	t := familyTracker{
		present: map[string]struct{}{}, absent: map[string]struct{}{},
		roomNames: maxUnnamedFamilies, roomSize: maxUnnamedFamilyBytes,
	}
	for _, name := range intended.Names {
		if intended.Only {
			t.roomNames++
			t.roomSize += len(name)
		} else {
			t.absent[string(name)] = struct{}{}
		}
	}
	return t
}

func (t *familyTracker) add(family []byte) {
	if _, known := t.present[string(family)]; known {
		return
	}
	if len(t.absent) > 0 {
		delete(t.absent, string(family))
	}
	if t.present == nil {
		return
	}
	t.roomNames--
	t.roomSize -= len(family)
	if t.roomNames < 0 || t.roomSize < 0 {
		t.present = nil
		return
	}
	t.present[string(family)] = struct{}{}
}

func (t *familyTracker) families() cell.Families {
	f, names := cell.Families{Only: true}, t.present
	if names == nil {
		f.Only, names = false, t.absent
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		f.Names = append(f.Names, []byte(name))
	}
	return f
}
