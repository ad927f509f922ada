package tserver

import (
	"cmp"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
)

// census sums up a table's tablets for a scrape, in one pass and with no I/O. In a
// cluster each is in one server's census: its owner's or else the manager's.
type census struct {
	inState              map[string]int
	failing, failingMajc int
	fileBytes            int64
	// onOldLogs counts the tablets that keep an earlier run's log.
	onOldLogs int
	// oldestSegment is the oldest of this run's log that a memtable needs, or 0.
	oldestSegment uint64
	// Each of these is the earliest among the tablets, or zero.
	oldestWrite, failingSince, unloadedSince time.Time
}

func (t *table) census(stored *catalog.Table, unloads *sightings) census {
	s, c := t.server, census{inState: map[string]int{}}
	for _, record := range s.catalog.Tablets(t.id, cell.Extent{}) {
		var h *hosted
		var state string
		switch {
		case s.Mine(record):
			h, state = s.shownState(record)
		case s.catalog.Manages() && s.catalog.Member(record.Owner) == nil:
			state = OwnerlessState(stored, record)
		default:
			continue
		}
		c.inState[state]++
		c.fileBytes += catalog.TotalBytes(record.Flushed())
		if slices.ContainsFunc(record.Logs, func(run catalog.RunID) bool { return run != s.run }) {
			c.onOldLogs++
		}
		switch {
		case h != nil:
			c.add(h)
		case state == StateUnloaded && s.catalog.Clustered():
			keepEarlier(&c.unloadedSince, unloads.first(record))
		case state == StateUnloaded:
			keepEarlier(&c.unloadedSince, t.unloadedSince(record.ID))
		}
	}
	return c
}

func (c *census) add(h *hosted) {
	status := h.Status()
	if status.OldestSegment != 0 && (c.oldestSegment == 0 || status.OldestSegment < c.oldestSegment) {
		c.oldestSegment = status.OldestSegment
	}
	keepEarlier(&c.oldestWrite, status.OldestWrite)
	h.mu.Lock()
	keepEarlier(&c.oldestWrite, h.mu.oldestSpilled)
	h.mu.Unlock()
	if failure := h.Mincs().Failure(); failure != nil {
		c.failing++
		keepEarlier(&c.failingSince, failure.Since)
	}
	if h.majc.Failure() != nil {
		c.failingMajc++
	}
}

// unloadedSince takes the server's start for a tablet that an earlier run unloaded.
func (t *table) unloadedSince(id catalog.TabletID) time.Time {
	t.server.mu.RLock()
	defer t.server.mu.RUnlock()
	if at, ok := t.unloadedAt[id]; ok {
		return at
	}
	return t.server.started
}

// sightings has the time of the first scrape that found each tablet unloaded, since
// a cluster's manager is not told when another server unloads one.
type sightings struct{ earlier, now map[sighting]time.Time }

// A sighting tells one unload from the next by the epoch, which each load raises.
type sighting struct {
	id    catalog.TabletID
	epoch uint64
}

// begin starts a scrape, and forgets the tablets that the last one did not find.
func (s *sightings) begin() { s.earlier, s.now = s.now, map[sighting]time.Time{} }

func (s *sightings) first(record *catalog.Tablet) time.Time {
	key := sighting{record.ID, record.Epoch}
	s.now[key] = cmp.Or(s.earlier[key], time.Now())
	return s.now[key]
}

// keepEarlier takes a zero time for none.
func keepEarlier(earliest *time.Time, other time.Time) {
	if !other.IsZero() && (earliest.IsZero() || other.Before(*earliest)) {
		*earliest = other
	}
}
