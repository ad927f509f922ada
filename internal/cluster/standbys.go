package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/signal"
	"tabletd/internal/tserver"
)

const (
	standbysEvery = time.Second
	// drainPatience keeps a server's standbys from being replaced when it only restarts.
	drainPatience = 10 * time.Second
	// lagSlack is how much further behind a standby may be than one that it replaces.
	lagSlack = time.Second
)

// standbyPlan says which servers are to keep standbys. It decides, and touches nothing.
type standbyPlan struct {
	meta *catalog.Meta
	// members are those that may be given standbys.
	members []*catalog.Member
	// leaving says whether a server has been down, or draining, for too long to count.
	leaving func(catalog.VolumeID) bool
	down    func(catalog.VolumeID) bool
	counts  map[catalog.VolumeID]int
}

// revise returns the standbys that a tablet with a live source is to have. One is dropped
// only once enough others are ready, so a tablet is never less safe for it.
func (p *standbyPlan) revise(t *catalog.Tablet, source *catalog.Member, wanted int) []catalog.Standby {
	list := slices.DeleteFunc(slices.Clone(t.Standbys), func(s catalog.Standby) bool {
		return wanted == 0 || s.Volume == source.Home() || p.leaving(s.Volume) && !s.Ready && p.down(s.Volume)
	})
	staying := slices.DeleteFunc(slices.Clone(list), func(s catalog.Standby) bool { return p.leaving(s.Volume) })
	for missing := wanted - len(staying); missing > 0; missing-- {
		var best *catalog.Member
		for _, m := range p.members {
			taken := m.Run == source.Run || slices.ContainsFunc(list, func(s catalog.Standby) bool { return s.Volume == m.Home() })
			if !taken && tserver.CanReceive(p.meta, m, t) == nil && (best == nil || p.counts[m.Home()] < p.counts[best.Home()]) {
				best = m
			}
		}
		if best == nil {
			break
		}
		p.counts[best.Home()]++
		list = append(list, catalog.Standby{Volume: best.Home()})
	}
	ready := slices.DeleteFunc(slices.Clone(staying), func(s catalog.Standby) bool { return !s.Ready || p.down(s.Volume) })
	copying := slices.ContainsFunc(staying, func(s catalog.Standby) bool { return !s.Ready && !p.down(s.Volume) })
	if len(ready) >= wanted && !copying {
		return ready[len(ready)-wanted:] // the latest, which a merge may have asked for
	}
	return list
}

// WantedStandbys returns how many a tablet is to have: none unless it needs a private
// volume, or its owner writes to one.
func (h *Host) WantedStandbys(meta *catalog.Meta, t *catalog.Tablet) int {
	settings, err := h.Settings(t.Table)
	if err != nil || settings.Standbys == 0 || meta.HomeOf(t) == "" && !meta.WritesPrivately(meta.Runs[t.Owner]) {
		return 0
	}
	return settings.Standbys
}

// placeStandbys keeps the tablets' lists of standbys right, whenever this is the manager.
func (h *Host) placeStandbys(ctx context.Context) {
	// absentSince has the private volumes whose servers are down or draining.
	absentSince := map[catalog.VolumeID]time.Time{}
	for {
		changed, began := h.catalog.OwnersChanged(), time.Now()
		busy := false
		var rest time.Duration
		if h.catalog.Manages() {
			revised := h.reviseStandbys(absentSince, nil)
			if rest, busy = min(restFactor*time.Since(began), standbysEvery), revised != nil; len(revised) > 0 {
				revised = h.reviseStandbys(absentSince, h.unfit(ctx, h.catalog.Members()))
				h.holdBackLosses(ctx, revised)
			}
			if err := h.storeStandbys(ctx, revised); err != nil && ctx.Err() == nil {
				h.logger.Debug("could not place standbys", "error", guard.Redact(err))
			}
		}
		wait := time.Hour
		if busy {
			wait = standbysEvery
		}
		if signal.Pause(ctx, rest, nil) != nil || signal.Pause(ctx, wait, changed) != nil {
			return
		}
	}
}

// reviseStandbys returns the new lists, by the records that they were planned from. It
// returns nil if no tablet has or wants a standby.
func (h *Host) reviseStandbys(absentSince map[catalog.VolumeID]time.Time, unfit []catalog.RunID) (revised map[*catalog.Tablet][]catalog.Standby) {
	var members []*catalog.Member
	s := h.catalog.Snapshot(func() { members = h.catalog.Members() })
	live := map[catalog.VolumeID]*catalog.Member{}
	p := &standbyPlan{meta: s.Meta, counts: map[catalog.VolumeID]int{}, down: func(id catalog.VolumeID) bool { return live[id] == nil }}
	for _, m := range members {
		if live[m.Home()] = m; !draining(s.Meta, m.Run) {
			if delete(absentSince, m.Home()); !slices.Contains(unfit, m.Run) {
				p.members = append(p.members, m)
			}
		}
	}
	downTime := h.Limits().StandbyDown
	p.leaving = func(id catalog.VolumeID) bool {
		if m := live[id]; m != nil && !draining(s.Meta, m.Run) {
			return false
		}
		absentSince[id] = cmp.Or(absentSince[id], time.Now())
		return time.Since(absentSince[id]) >= downTime || live[id] != nil && time.Since(absentSince[id]) >= drainPatience
	}
	for _, t := range s.Tablets {
		for _, standby := range t.Standbys {
			p.counts[standby.Volume]++
		}
	}
	for _, t := range s.Tablets {
		wanted := h.WantedStandbys(s.Meta, t)
		if wanted == 0 && len(t.Standbys) == 0 {
			continue
		} else if revised == nil {
			revised = map[*catalog.Tablet][]catalog.Standby{}
		}
		// With its source gone, a standby may be all that is left of a tablet.
		if source := h.catalog.SourceOf(t); source != nil {
			if list := p.revise(t, source, wanted); !slices.Equal(list, t.Standbys) {
				revised[t] = list
			}
		}
	}
	return revised
}

// holdBackLosses takes out the revisions that would leave a tablet with staler standbys.
// Ready says only that one has caught up once, so their sources are asked.
func (h *Host) holdBackLosses(ctx context.Context, revised map[*catalog.Tablet][]catalog.Standby) {
	bySource, going := map[*catalog.Member][]*catalog.Tablet{}, map[*catalog.Tablet][]catalog.VolumeID{}
	for t, list := range revised {
		if source := h.catalog.SourceOf(t); source != nil {
			if going[t] = replaced(t, list, source.Home(), h.isUp); len(going[t]) > 0 {
				bySource[source] = append(bySource[source], t)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, fitnessTimeout)
	defer cancel()
	var mu sync.Mutex
	each(slices.Collect(maps.Keys(bySource)), func(source *catalog.Member) error {
		copies, err := h.CopiesOf(ctx, source, "") // with no answer, none follows
		sent := map[catalog.TabletID][]tserver.CopyStatus{}
		for _, c := range copies.Sent {
			sent[c.Tablet] = append(sent[c.Tablet], c)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, t := range bySource[source] {
			if !asCurrent(revised[t], going[t], sent[t.ID]) {
				delete(revised, t)
			}
		}
		return err
	})
}

// isUp reports whether the server of a private volume is a member.
func (h *Host) isUp(private catalog.VolumeID) bool { return h.catalog.MemberAt(private) != nil }

// replaced returns the standbys that a new list drops in favour of others. One that is up
// may have much without being ready, as a former owner has.
func replaced(t *catalog.Tablet, list []catalog.Standby, source catalog.VolumeID, up func(catalog.VolumeID) bool) (dropped []catalog.VolumeID) {
	for _, s := range t.Standbys {
		if len(list) > 0 && (s.Ready || up(s.Volume)) && s.Volume != source && !slices.Contains(list, s) {
			dropped = append(dropped, s.Volume)
		}
	}
	return dropped
}

// asCurrent reports whether each standby that stays follows its source, about as closely as any that goes.
func asCurrent(staying []catalog.Standby, going []catalog.VolumeID, sent []tserver.CopyStatus) bool {
	return !slices.ContainsFunc(staying, func(s catalog.Standby) bool {
		i := slices.IndexFunc(sent, func(c tserver.CopyStatus) bool { return c.Target == s.Volume })
		return i < 0 || !sent[i].Following || slices.ContainsFunc(sent, func(c tserver.CopyStatus) bool {
			return slices.Contains(going, c.Target) && sent[i].Lag > c.Lag+lagSlack
		})
	})
}

func (h *Host) storeStandbys(ctx context.Context, revised map[*catalog.Tablet][]catalog.Standby) error {
	planned := map[catalog.TabletID]*catalog.Tablet{}
	for t := range revised {
		planned[t.ID] = t
	}
	return h.edit(ctx, slices.Collect(maps.Keys(revised)), func(e *catalog.Edit, r *catalog.Tablet) {
		if was := planned[r.ID]; r.Owner == was.Owner && slices.Equal(r.Standbys, was.Standbys) && h.catalog.SourceOf(r) != nil {
			e.Update(r).Standbys = revised[was]
		}
	})
}
