package transfer

import (
	"bytes"
	"math"
	"slices"

	"tabletd/cell"
	"tabletd/internal/config"
	"tabletd/internal/rfile"
)

// stream is one locality group of one RFile.
type stream struct {
	file   File
	reader *rfile.Reader
	// rank orders identical keys.
	rank int
	head *cell.Entry
	// These are for a file whose time is set: the last key, and whether its cell had a delete.
	last            cell.Key
	began, obscured bool
}

// advance reports whether there is another entry. dropped counts those that it passes over.
//
// With one time for all, a cell's deletes would come to hide the puts that were
// later. So the first delete after a put goes just below them, and what it hid is dropped.
func (s *stream) advance(dropped func(*cell.Key)) bool {
	for {
		if s.head = s.reader.Next(); s.head == nil || !s.file.SetTime {
			return s.head != nil
		}
		key := &s.head.Key
		sameCell := s.began && key.SameCell(&s.last)
		if sameCell && s.obscured {
			dropped(key)
			continue
		}
		if key.Timestamp = s.file.Time; !sameCell {
			s.last.Set(key)
		} else if key.Deleted && key.Timestamp > math.MinInt64 {
			key.Timestamp--
		}
		s.began, s.obscured = true, key.Deleted
		return true
	}
}

// streams is a heap.
type streams []*stream

func (h *streams) Len() int      { return len(*h) }
func (h *streams) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *streams) Push(s any)    { *h = append(*h, s.(*stream)) }

func (h *streams) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	order := a.head.Key.Compare(&b.head.Key)
	return order < 0 || order == 0 && a.rank < b.rank
}

func (h *streams) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// grouping numbers a table's locality groups. The default one is the last.
type grouping struct {
	groups   []config.Group
	byFamily map[string]int
	// last is a family whose group is lastGroup, if that is not negative.
	last      []byte
	lastGroup int
}

func newGrouping(groups []config.Group) *grouping {
	g := &grouping{groups: groups, byFamily: map[string]int{}, lastGroup: -1}
	for i, group := range groups {
		for _, family := range group.Families {
			g.byFamily[string(family)] = i
		}
	}
	return g
}

func (g *grouping) len() int { return len(g.groups) + 1 }

func (g *grouping) of(family []byte) int {
	if len(g.groups) == 0 {
		return 0
	}
	if g.lastGroup < 0 || !bytes.Equal(family, g.last) {
		group, named := g.byFamily[string(family)]
		if !named {
			group = len(g.groups)
		}
		g.last, g.lastGroup = append(g.last[:0], family...), group
	}
	return g.lastGroup
}

func (g *grouping) describe(group int) (name string, families cell.Families) {
	if group < len(g.groups) {
		return g.groups[group].Name, cell.Families{Names: g.groups[group].Families, Only: true}
	}
	for _, named := range g.groups {
		families.Names = append(families.Names, named.Families...)
	}
	return "", families
}

// feeds reports whether a group of an RFile may have cells of one of ours.
func (g *grouping) feeds(from rfile.Group, group int) bool {
	return from.Families == nil || slices.ContainsFunc(from.Families, func(f rfile.Family) bool { return g.of(f.Name) == group })
}
