package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
)

// placement is where a cluster's tablets are at one moment, and would be after the
// moves planned so far. It decides, and touches nothing.
type placement struct {
	meta *catalog.Meta
	// members are those that may be given tablets.
	members []*catalog.Member
	// homeless should have a server, and have none.
	homeless []*catalog.Tablet
	// resting are out of service, and have their files on a member's private volume.
	resting map[catalog.RunID][]*catalog.Tablet
	tables  map[catalog.TableID]map[catalog.RunID][]*catalog.Tablet
	// arriving counts the tablets that are planned to come, which are not moved again.
	arriving map[catalog.TableID]map[catalog.RunID]int
	total    map[catalog.RunID]int
	// copying says that some tablet has a copy, which makes the best one to move worth a search.
	copying bool
}

type move struct {
	tablet   *catalog.Tablet
	from, to catalog.RunID
}

func (h *Host) placement() *placement {
	var members []*catalog.Member
	s := h.catalog.Snapshot(func() { members = h.catalog.Members() })
	return newPlacement(s, members)
}

func newPlacement(s *catalog.Snapshot, members []*catalog.Member) *placement {
	p := &placement{
		meta: s.Meta, members: slices.Clone(members), total: map[catalog.RunID]int{}, resting: map[catalog.RunID][]*catalog.Tablet{},
		tables: map[catalog.TableID]map[catalog.RunID][]*catalog.Tablet{}, arriving: map[catalog.TableID]map[catalog.RunID]int{},
	}
	runAt := map[catalog.VolumeID]catalog.RunID{}
	for _, m := range members {
		p.total[m.Run], runAt[m.Home()] = 0, m.Run
	}
	for id := range s.Meta.Tables {
		p.tables[id], p.arriving[id] = map[catalog.RunID][]*catalog.Tablet{}, map[catalog.RunID]int{}
	}
	for _, t := range s.Tablets {
		if _, live := p.total[t.Owner]; t.Unloaded || s.Meta.Tables[t.Table].Offline {
			if run := runAt[s.Meta.HomeOf(t)]; run != "" && !live {
				p.resting[run] = append(p.resting[run], t)
			}
			continue
		} else if !live {
			p.homeless = append(p.homeless, t)
			continue
		}
		p.tables[t.Table][t.Owner] = append(p.tables[t.Table][t.Owner], t)
		p.total[t.Owner]++
		p.copying = p.copying || len(t.Standbys) > 0 || t.MovingTo != ""
	}
	return p
}

func (p *placement) leaveOut(runs []catalog.RunID) {
	p.members = slices.DeleteFunc(p.members, func(m *catalog.Member) bool { return slices.Contains(runs, m.Run) })
}

func (p *placement) tabletsOf(run catalog.RunID) (all []*catalog.Tablet) {
	for _, id := range slices.Sorted(maps.Keys(p.tables)) {
		all = append(all, p.tables[id][run]...)
	}
	return all
}

func (p *placement) count(table catalog.TableID, run catalog.RunID) int {
	return len(p.tables[table][run]) + p.arriving[table][run]
}

// lighter orders members by their share of a table, then by their share of all.
func (p *placement) lighter(table catalog.TableID) func(a, b *catalog.Member) int {
	return func(a, b *catalog.Member) int {
		return cmp.Or(p.count(table, a.Run)-p.count(table, b.Run), p.total[a.Run]-p.total[b.Run])
	}
}

func (p *placement) staying() []*catalog.Member {
	return slices.DeleteFunc(slices.Clone(p.members), func(m *catalog.Member) bool { return draining(p.meta, m.Run) })
}

// fit says why a member cannot have a tablet: [tserver.CanHost] or [tserver.CanReceive].
type fit func(*catalog.Meta, *catalog.Member, *catalog.Tablet) error

// lightest returns the member to give a tablet to, or why none of these can have it. One
// that has a copy, or is making one, comes before the others.
func (p *placement) lightest(t *catalog.Tablet, among []*catalog.Member, can fit) (best *catalog.Member, cause error) {
	lighter := p.lighter(t.Table)
	cause = errors.New("no other server can take tablets")
	for _, m := range among {
		if best == nil || cmp.Or(headStart(t, best)-headStart(t, m), lighter(m, best)) < 0 {
			if cause = can(p.meta, m, t); cause == nil {
				best = m
			}
		}
	}
	return best, cause
}

// headStart ranks how much of a tablet a member has.
func headStart(t *catalog.Tablet, m *catalog.Member) int {
	switch standby := t.Standby(m.Home()); {
	case t.MovingTo == m.Home():
		return 3
	case standby != nil && standby.Ready:
		return 2
	case standby != nil:
		return 1
	}
	return 0
}

func (p *placement) plan(t *catalog.Tablet, to *catalog.Member) move {
	p.arriving[t.Table][to.Run]++
	p.total[to.Run]++
	if held := p.tables[t.Table][t.Owner]; len(held) > 0 {
		i := slices.Index(held, t)
		held[i] = held[0] // they are taken from the front, so the search is short
		p.tables[t.Table][t.Owner] = held[1:]
		p.total[t.Owner]--
	}
	return move{t, t.Owner, to.Run}
}

// assign finds servers for the homeless. A draining one is the last resort, but for the
// one that has handed a tablet to a server that died before it opened it.
func (p *placement) assign() (moves []move) {
	staying := p.staying()
	for _, t := range p.homeless {
		to, _ := p.lightest(t, staying, tserver.CanHost)
		if to == nil {
			to, _ = p.lightest(t, p.members, tserver.CanHost)
		}
		if to == nil && len(t.Former) > 0 {
			to, _ = p.lightest(tserver.Returned(t), p.members, tserver.CanHost)
		}
		if to != nil {
			moves = append(moves, p.plan(t, to))
		}
	}
	return moves
}

// drain plans for a server's tablets to leave it, and says why one cannot.
func (p *placement) drain(run catalog.RunID, stuck map[catalog.TabletID]bool) (moves []move, stranded error) {
	staying := p.staying()
	for _, t := range slices.Concat(p.tabletsOf(run), p.resting[run]) {
		if to, err := p.lightest(t, staying, tserver.CanReceive); to == nil {
			stranded = fmt.Errorf("tablet %s of table %s has nowhere to go: %w", t.ID, p.meta.FullName(p.meta.Tables[t.Table]), err)
		} else if !stuck[t.ID] {
			moves = append(moves, move{t, run, p.plan(t, to).to})
		}
	}
	return moves, stranded
}

// balance plans up to limit moves, after which no two servers differ by more than
// one in any table's tablets or in all, as far as the tablets that can move allow.
func (p *placement) balance(stuck map[catalog.TabletID]bool, limit int) (moves []move) {
	staying, tables := p.staying(), slices.Sorted(maps.Keys(p.tables))
	shift := func(table catalog.TableID, from, to *catalog.Member) bool {
		var best *catalog.Tablet
		for _, t := range p.tables[table][from.Run] {
			if (best == nil || headStart(t, to) > headStart(best, to)) && !stuck[t.ID] && tserver.CanReceive(p.meta, to, t) == nil {
				best = t
			}
			if best != nil && (!p.copying || best.MovingTo == to.Home()) {
				break
			}
		}
		if best != nil {
			moves = append(moves, p.plan(best, to))
		}
		return best != nil
	}
	for _, table := range tables {
		for len(moves) < limit && level(staying, p.lighter(table), func(from, to *catalog.Member) (uneven, moved bool) {
			uneven = p.count(table, from.Run)-p.count(table, to.Run) > 1
			return uneven, uneven && shift(table, from, to)
		}) {
		}
	}
	byTotal := func(a, b *catalog.Member) int { return p.total[a.Run] - p.total[b.Run] }
	for len(moves) < limit && level(staying, byTotal, func(from, to *catalog.Member) (uneven, moved bool) {
		uneven = p.total[from.Run]-p.total[to.Run] > 1
		return uneven, uneven && slices.ContainsFunc(tables, func(table catalog.TableID) bool {
			return p.count(table, from.Run) > p.count(table, to.Run) && shift(table, from, to)
		})
	}) {
	}
	return moves
}

// level tries pairs of members, the heaviest and the lightest first, and reports
// whether it has moved a tablet.
func level(members []*catalog.Member, lighter func(a, b *catalog.Member) int, try func(from, to *catalog.Member) (uneven, moved bool)) bool {
	slices.SortStableFunc(members, lighter)
	for _, from := range slices.Backward(members) {
		for _, to := range members {
			if uneven, moved := try(from, to); moved {
				return true
			} else if !uneven {
				break
			}
		}
	}
	return false
}
