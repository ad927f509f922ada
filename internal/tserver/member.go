package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/signal"
	"tabletd/internal/wal"
)

// assignmentPause lets a burst of assignments be loaded together, since each load
// reads the logs of its tablets whole.
const assignmentPause = 50 * time.Millisecond

func (s *Server) beginRun(ctx context.Context, member catalog.Member) (catalog.RunID, error) {
	if !s.catalog.Clustered() {
		return s.catalog.BeginRun(ctx, s.volumes.Log.ID)
	}
	for _, other := range s.catalog.Members() {
		if slices.Contains(other.Volumes, s.Home()) {
			if err := s.succeed(ctx, other, member.Address); err != nil {
				return "", err
			}
		}
	}
	run := catalog.Run{LogVolume: s.volumes.Log.ID, Volumes: []catalog.VolumeID{s.volumes.Log.ID}}
	for _, v := range s.volumes.ForFiles {
		if v != s.volumes.Log {
			run.Volumes = append(run.Volumes, v.ID)
		}
	}
	for _, v := range s.volumes.All {
		member.Volumes = append(member.Volumes, v.ID)
	}
	member.Started = s.started
	s.warnIfAlonePrivate(run)
	return s.catalog.Join(ctx, member, run)
}

// warnIfAlonePrivate catches a server that was started without the cluster's volumes. It
// is no error, since a cluster changes its volumes one server at a time.
func (s *Server) warnIfAlonePrivate(run catalog.Run) {
	if !slices.Contains(run.Volumes, s.Home()) {
		return
	}
	meta := s.catalog.Meta()
	for _, other := range s.catalog.Members() {
		if theirs := meta.Runs[other.Run]; theirs != nil && !meta.WritesPrivately(theirs) {
			s.logger.Warn("this server writes to its private data directory, so its tablets cannot fail over; "+
				"give it the instance.volumes and tserver.wal.volume of the others", "other", other.Address)
			return
		}
	}
}

// succeed returns once a member that has this data directory is one no more. This
// process holds the directory's lock, so that run is dead, or has a copy.
func (s *Server) succeed(ctx context.Context, earlier *catalog.Member, address string) error {
	if earlier.Address == address {
		return s.catalog.Evict(ctx, earlier.Run) // its tablets need not wait for its lease
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 3*s.limits().Lease, fmt.Errorf(
		"the server at %s runs on a copy of this data directory: start each server with an empty one of its own", earlier.Address))
	defer cancel()
	for {
		changed := s.catalog.MetaChanged()
		if s.catalog.Member(earlier.Run) == nil {
			return nil
		} else if err := await(ctx, changed); err != nil {
			return err
		}
	}
}

// Home is the data directory's volume, which is private.
func (s *Server) Home() catalog.VolumeID { return s.volumes.All[0].ID }

// Mine reports whether a tablet is this server's to serve. Embedded, every one is.
func (s *Server) Mine(record *catalog.Tablet) bool {
	return record.Owner == s.run || !s.catalog.Clustered()
}

// own drops the records that are not Mine, in place.
func (s *Server) own(records []*catalog.Tablet) []*catalog.Tablet {
	return slices.DeleteFunc(records, func(r *catalog.Tablet) bool { return !s.Mine(r) })
}

// Resting reports whether no server of a cluster has a tablet, and none is to.
func (s *Server) Resting(record *catalog.Tablet) bool {
	table := s.catalog.Meta().Tables[record.Table]
	return (record.Unloaded || table == nil || table.Offline) && s.catalog.Member(record.Owner) == nil
}

// followAssignments loads the tablets that this run is given.
func (s *Server) followAssignments(ctx context.Context) {
	s.goBackground(func(ctx context.Context) {
		for await(ctx, s.recoveries) == nil && signal.Pause(ctx, assignmentPause, nil) == nil {
			_ = s.load(ctx, s.allWanted(), false) // failures are kept as the tablets' state
		}
	})
	for {
		changed, began := s.catalog.OwnersChanged(), time.Now()
		if clean := s.leaveToRecovery(s.allWanted()); len(clean) > 0 {
			s.goBackground(func(ctx context.Context) { _ = s.load(ctx, clean, false) })
		}
		if signal.Pause(ctx, restFactor*min(time.Since(began), assignmentPause/5), nil) != nil || await(ctx, changed) != nil {
			return
		}
	}
}

// leaveToRecovery has a cluster's tablets with logs loaded together, so that no log is
// read once for each table. It returns the rest, which wait for no other's recovery.
func (s *Server) leaveToRecovery(records []*catalog.Tablet) []*catalog.Tablet {
	return slices.DeleteFunc(records, func(r *catalog.Tablet) bool {
		recovers := s.catalog.Clustered() && len(r.Logs) > 0
		if recovers {
			signal.Nudge(s.recoveries)
		}
		return recovers
	})
}

func (s *Server) allWanted() (records []*catalog.Tablet) {
	for id := range s.catalog.Meta().Tables {
		records = append(records, s.wanted(id)...)
	}
	return records
}

// EndedLog returns an ended run's log, and where every reading of it stops. It first
// fences the log and records that end, if nobody has yet (L5). An embedded server's
// has a fence only in an object store, where a dead process's PUT can land late.
func (s *Server) EndedLog(ctx context.Context, id catalog.RunID) (wal.Place, wal.End, error) {
	place, err := s.volumes.FindLog(id)
	if err != nil {
		return nil, wal.End{}, err
	}
	if s.catalog.Member(id) != nil {
		return nil, wal.End{}, fmt.Errorf("log %s is still being written", id)
	}
	if run := s.catalog.Meta().Runs[id]; run != nil && run.End != (catalog.LogEnd{}) {
		return place, wal.End(run.End), nil
	}
	end, err := place.Fence(ctx)
	if err != nil {
		return nil, end, fmt.Errorf("fence the log: %w", err)
	}
	if end == (wal.End{}) {
		return place, end, nil
	}
	var agreed catalog.LogEnd
	err = s.catalog.Update(ctx, func(m *catalog.Meta) error {
		run := m.Runs[id]
		if run == nil {
			return errors.New("the log is no longer in the catalog")
		}
		if agreed = run.End; agreed == (catalog.LogEnd{}) {
			agreed = catalog.LogEnd(end)
			m.EditRun(id).End = agreed
		}
		return nil
	})
	return place, wal.End(agreed), err
}
