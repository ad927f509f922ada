package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
)

// HandOver closes tablets of one table, each by itself, and gives them to another
// server of the cluster. It passes over those that are no longer this server's.
func (s *Server) HandOver(ctx context.Context, ids []catalog.TabletID, to *catalog.Member, wait time.Duration) error {
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		var tablets []*hosted
		for _, id := range ids {
			if h := s.hostedNow(id); h != nil {
				tablets = append(tablets, h)
			}
		}
		return tablets, forAll(ids, tabletsAtOnce, func(id catalog.TabletID) error {
			switch h, err := s.find(ctx, id); {
			case err == nil:
				return h.handOver(ctx, to)
			case errors.Is(err, ErrNotLoaded):
				return s.disown(ctx, id, to) // it may fare better there
			case errors.Is(err, ErrElsewhere) || errors.Is(err, catalog.ErrGone):
				return nil
			default:
				return err
			}
		})
	})
}

func (h *hosted) handOver(ctx context.Context, to *catalog.Member) error {
	s := h.server
	// This spares a flush that could only be in vain. The commit checks again.
	if record := h.record(); record != nil {
		var needed []catalog.VolumeID
		for _, ref := range record.Flushed() {
			needed = append(needed, ref.Volume)
		}
		if h.Status().MemoryBytes > 0 && len(s.volumes.ForFiles) == 1 {
			needed = append(needed, s.volumes.ForFiles[0].ID)
		}
		if err := reaches(s.catalog.Meta(), to, needed); err != nil {
			return err
		}
	}
	return s.close(ctx, closing{operation: opMove, tablets: []*hosted{h}, build: func(e *catalog.Edit) error {
		record := e.Update(e.Tablets[0])
		record.Owner, record.Logs = to.Run, nil
		return CanHost(e.Meta, to, record)
	}})
}

// disown gives up a tablet that is not loaded, to a member or, with nil, to nobody.
func (s *Server) disown(ctx context.Context, id catalog.TabletID, to *catalog.Member) error {
	return s.catalog.Commit(ctx, catalog.Change{
		Tablets: []catalog.TabletID{id},
		Build: func(e *catalog.Edit) error {
			if !s.Mine(e.Tablets[0]) {
				return nil
			} else if s.hostedNow(id) != nil {
				return catalog.ErrGone // it has loaded after all, and must be closed
			}
			record := e.Update(e.Tablets[0])
			if record.Owner = ""; to == nil {
				return nil
			}
			record.Owner = to.Run
			return CanHost(e.Meta, to, record)
		},
		Settled: func(applied bool) {
			if applied {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.mu.failed, id)
			}
		},
	})
}

// CanHost returns ErrPrivate unless a member reaches all of a tablet's files and logs.
func CanHost(meta *catalog.Meta, member *catalog.Member, record *catalog.Tablet) error {
	return reaches(meta, member, VolumesOf(meta, record))
}

// VolumesOf returns the volume of each of a tablet's files and logs.
func VolumesOf(meta *catalog.Meta, record *catalog.Tablet) []catalog.VolumeID {
	needed := make([]catalog.VolumeID, 0, 8)
	for _, ref := range record.Files {
		needed = append(needed, ref.Volume)
	}
	for _, id := range record.Logs {
		if run := meta.Runs[id]; run != nil {
			needed = append(needed, run.LogVolume)
		}
	}
	return needed
}

func reaches(meta *catalog.Meta, member *catalog.Member, volumes []catalog.VolumeID) error {
	for _, id := range volumes {
		if !slices.Contains(member.Volumes, id) {
			return &unreachable{meta.Volumes[id], id, member.Address}
		}
	}
	return nil
}

// unreachable puts off its words, since the manager asks about many tablets.
type unreachable struct {
	volume *catalog.Volume
	id     catalog.VolumeID
	from   string
}

func (e *unreachable) Unwrap() error { return ErrPrivate }

func (e *unreachable) Error() string {
	switch v := e.volume; {
	case v == nil:
		return fmt.Sprintf("the tablet needs volume %s, which the catalog does not know", e.id)
	case v.Server != "":
		return fmt.Sprintf("%v: only the server at %s can reach %s", ErrPrivate, v.Server, v.URI)
	default:
		return fmt.Sprintf("the tablet needs %s, which the server at %s has not mounted", v.URI, e.from)
	}
}

// PrepareClose takes the first step of a close on this server's tablets of a table,
// so that a refusal comes before any server has closed one.
func (s *Server) PrepareClose(ctx context.Context, id catalog.TableID, offline bool, wait time.Duration) error {
	op := opUnload
	if offline {
		op = opOffline
	}
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		t, err := s.table(id)
		if err != nil {
			return nil, err
		}
		tablets := t.hosted()
		return tablets, s.closeStep(ctx, op, tablets, func(ctx context.Context) error { return flushAll(ctx, tablets) })
	})
}

// CloseOffline gives up this server's tablets of a cluster's table that is marked offline.
func (s *Server) CloseOffline(ctx context.Context, id catalog.TableID, wait time.Duration) error {
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		t, err := s.table(id)
		if err != nil {
			return nil, err
		}
		return t.hosted(), forAll(s.own(s.catalog.Tablets(id, cell.Extent{})), tabletsAtOnce, func(r *catalog.Tablet) error {
			if table := t.record(); table == nil || !table.Offline {
				return nil
			} else if h := s.hostedNow(r.ID); h != nil {
				return h.release(ctx, opOffline)
			}
			return s.disown(ctx, r.ID, nil)
		})
	})
}

// leaveOffline finishes an offlineTable whose caller has gone.
func (t *table) leaveOffline() {
	s := t.server
	failure, _ := t.mincs.Failure()
	if failure == nil && slices.ContainsFunc(s.catalog.Tablets(t.id, cell.Extent{}), s.Mine) && t.tidying.CompareAndSwap(false, true) {
		s.goBackground(func(ctx context.Context) {
			defer t.tidying.Store(false)
			_ = s.CloseOffline(ctx, t.id, 0) // tried again next time
		})
	}
}

// Stuck returns the failure that would refuse a close of a tablet here, if any.
func (s *Server) Stuck(id catalog.TabletID) error {
	if h := s.hostedNow(id); h != nil {
		if failure := h.Mincs().Failure(); failure != nil {
			return failure
		}
	}
	return nil
}

// CheckFit returns why this server should not be given tablets just now, if there is a reason.
func (s *Server) CheckFit(ctx context.Context) error {
	s.mu.RLock()
	stopping := s.mu.stopping
	s.mu.RUnlock()
	if stopping {
		return ErrStopping
	}
	if err := s.log.Broken(); err != nil {
		return err
	}
	return guard.Run(ctx, loadCheckTimeout, nil, func() error {
		for _, v := range append([]*datadir.Volume{s.volumes.Log}, s.volumes.ForFiles...) {
			if _, err := v.Space(ctx); err != nil {
				return fmt.Errorf("volume %s: %w", v.URI, err)
			}
		}
		return nil
	})
}
