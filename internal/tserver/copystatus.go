package tserver

import (
	"cmp"
	"context"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/sstable"
	"tabletd/volume"
)

// CopyStatus describes, on its source, a copy that the catalog asks for.
type CopyStatus struct {
	Table  catalog.TableID
	Tablet catalog.TabletID
	Target catalog.VolumeID
	// Move says that a hand-over waits for it.
	Move bool
	// Session says that its target has one, and Following that this is past its bootstrap.
	Session, Following bool
	// Anchored says that it holds the log, and AnchoredBytes how much beyond the live segments.
	Anchored      bool
	AnchoredBytes int64
	// Lag is how long ago the target last had every write, as far as this server knows.
	// It is zero if the target has them now.
	Lag time.Duration
}

// Copies describes those of a table that this server is the source of, in row order.
func (s *Server) Copies(id catalog.TableID) (all []CopyStatus) {
	records := slices.DeleteFunc(s.catalog.Tablets(id, cell.Extent{}), func(r *catalog.Tablet) bool {
		return len(r.Standbys) == 0 && r.MovingTo == "" || !s.isSource(r)
	})
	loaded := map[catalog.TabletID]time.Time{}
	for _, record := range records {
		if h := s.hostedNow(record.ID); h != nil {
			loaded[record.ID] = h.since
		}
	}
	c, now := &s.copies, time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range records {
		for _, target := range record.Targets() {
			key := copyKey{record.ID, target}
			since := now
			if standby := record.Standby(target); standby != nil && standby.Ready {
				since = cmp.Or(loaded[record.ID], now) // it has not been heard from in this stay
			}
			c.currentAt[key] = cmp.Or(c.currentAt[key], since)
			status := CopyStatus{Table: id, Tablet: record.ID, Target: target, Move: record.MovingTo == target, Lag: now.Sub(c.currentAt[key])}
			if cs := c.sessions[key]; cs != nil {
				status.Session, status.Following, status.Anchored = true, cs.started && !cs.lost, cs.anchor != nil
				if status.Anchored {
					status.AnchoredBytes = cs.anchor.HeldBytes()
				}
				if status.Following && record.FlushedSeq <= cs.acked && (cs.anchor == nil || cs.hosted.Status().SettledSeq <= cs.acked) {
					status.Lag, c.currentAt[key] = 0, now
				}
			}
			all = append(all, status)
		}
	}
	return all
}

// CopyTotals is a source's figures.
type CopyTotals struct {
	Sessions, Anchors int
	// AnchoredBytes is the log that only copies keep.
	AnchoredBytes int64
	// These count since the start: bytes of files, sessions whose targets went quiet,
	// and sessions that fell further behind than tserver.copy.log.max.
	SentBytes, Expired, Overrun uint64
}

// CopyTotals returns them as they are now.
func (s *Server) CopyTotals() CopyTotals {
	c := &s.copies
	t := CopyTotals{AnchoredBytes: s.log.AnchoredBytes(), SentBytes: c.sentBytes.Load(), Expired: c.expired.Load(), Overrun: c.overrun.Load()}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cs := range c.sessions {
		if t.Sessions++; cs.anchor != nil {
			t.Anchors++
		}
	}
	return t
}

// Intact reports whether a file passes its own checksums.
func (s *Server) Intact(ctx context.Context, ref catalog.Ref, progress func()) bool {
	open := func(ctx context.Context) (volume.Object, error) { return s.files.open(ctx, ref.File) }
	return sstable.VerifyStored(ctx, ref.Name, ref.Size, open, func() error { progress(); return nil }) == nil
}
