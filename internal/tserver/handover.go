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
	"tabletd/internal/standby"
)

// HandOver gives tablets of one table, each by itself, to another server of the
// cluster. It passes over those that are no longer this server's.
func (s *Server) HandOver(ctx context.Context, ids []catalog.TabletID, m *Move) error {
	return forAll(ids, tabletsAtOnce, func(id catalog.TabletID) error {
		record := s.catalog.Tablet(id)
		if record == nil || !s.isSource(record) {
			return nil
		}
		// This spares work that could only be in vain. The commit checks again.
		needs := record
		if h := s.hostedNow(id); h != nil && h.Status().MemoryBytes > 0 && len(s.volumes.ForFiles) == 1 {
			needs = &catalog.Tablet{Files: append(slices.Clone(record.Flushed()), catalog.Ref{File: catalog.File{Volume: s.volumes.ForFiles[0].ID}})}
		}
		if err := CanReceive(s.catalog.Meta(), m.To, needs); err != nil {
			return err
		}
		if CanReturn(s.catalog.Meta(), m.To, record) || !s.needsCopy(record) {
			// Unless it has been opened or written meanwhile.
			if err := s.handOver(ctx, id, m, m.Wait, false); !errors.Is(err, ErrPrivate) {
				return err
			}
		}
		return s.copyAndHandOver(ctx, id, m)
	})
}

// handOver is the close of a move. With copied, the target has a ready replica.
func (s *Server) handOver(ctx context.Context, id catalog.TabletID, m *Move, wait time.Duration, copied bool) error {
	t := &transfer{Move: m, server: s, id: id, copied: copied}
	err := s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		if record := s.catalog.Tablet(id); record != nil && s.Resting(record) && s.isSource(record) {
			return nil, t.ofClosed(ctx)
		}
		switch h, err := s.find(ctx, id); {
		case err == nil:
			return []*hosted{h}, t.ofOpen(ctx, h)
		case errors.Is(err, ErrNotLoaded):
			return nil, t.ofClosed(ctx) // it may fare better there
		case errors.Is(err, ErrElsewhere) || errors.Is(err, catalog.ErrGone):
			return nil, nil
		default:
			return nil, err
		}
	})
	if t.pinned != nil {
		defer t.pinned.Release()
	}
	if now := s.catalog.Tablet(id); err == nil && t.committed != nil && now != nil && now.Standby(s.Home()) != nil {
		if err := m.Seed(ctx, t.committed, t.builtAt); err != nil {
			s.logger.Warn("could not keep a tablet that has left as its standby; it is copied back", "tablet", id, "error", guard.Redact(err))
		}
	}
	return err
}

// transfer is one tablet's hand-over.
type transfer struct {
	*Move
	server *Server
	id     catalog.TabletID
	copied bool
	// theirs are the files that the target has last said it has.
	theirs []catalog.Ref
	// pinned keeps this server's, for its own replica.
	pinned *fileSet
	// committed is the last record that was built, at builtAt.
	committed *catalog.Tablet
	builtAt   time.Time
}

// fetch has the target get what has been flushed.
func (t *transfer) fetch(ctx context.Context) (err error) {
	if !t.copied {
		return nil
	}
	// A majc that began its commit before they were suspended ends it first.
	if err := t.server.catalog.Await(ctx, t.id); err != nil {
		return err
	}
	t.theirs, err = t.catchUp(ctx, standby.CatchUp{Tablet: t.id, Urgent: true})
	if t.server.catalog.Tablet(t.id) == nil {
		return catalog.ErrGone
	}
	return err
}

func (t *transfer) ofOpen(ctx context.Context, h *hosted) error {
	if t.copied {
		defer h.suspendMajcs()()
	}
	return t.server.close(ctx, closing{
		operation: opMove, tablets: []*hosted{h}, afterFlush: t.fetch, prepare: t.fetch,
		build: func(e *catalog.Edit) error {
			record := e.Update(e.Tablets[0])
			record.Logs = nil
			return t.give(e.Meta, record)
		},
	})
}

// ofClosed moves a tablet that is not loaded.
func (t *transfer) ofClosed(ctx context.Context) error {
	s := t.server
	if err := t.fetch(ctx); err != nil {
		return err
	}
	return s.disown(ctx, t.id, func(meta *catalog.Meta, record *catalog.Tablet) error {
		if CanReturn(meta, t.To, record) {
			*record = *Returned(record)
		}
		return t.give(meta, record)
	})
}

// give swaps a record's owner, and after a copy its epoch and files.
func (t *transfer) give(meta *catalog.Meta, record *catalog.Tablet) error {
	s, to := t.server, t.To.Home()
	resting := s.Resting(record)
	if t.pinned != nil {
		t.pinned.Release()
	}
	t.pinned, t.committed, t.builtAt = s.files.pin(record.Files, uncached), record, time.Now()
	if t.copied {
		files := meta.CopiedTo(to, record.Files)
		if record.MovingTo != to || !slices.EqualFunc(files, t.theirs, catalog.Ref.Same) {
			return errFilesChanged
		}
		// One that nobody is to open would keep its former files for good.
		if len(record.Former) == 0 && !resting {
			record.Former = record.Files
		}
		record.Files, record.Epoch = files, record.Epoch+1
	}
	if standby := record.Standby(to); standby != nil {
		*standby = catalog.Standby{Volume: s.Home()} // they change places
	}
	if record.MovingTo, record.Owner = "", t.To.Run; resting {
		record.Owner = ""
	}
	return CanHost(meta, t.To, record)
}

// Returned is a record as it would be back with the server that handed it over. Until
// its new owner has opened it, that loses nothing.
func Returned(t *catalog.Tablet) *catalog.Tablet {
	back := t.Clone()
	back.Files, back.Former, back.MovingTo, back.Epoch = slices.Clone(t.Former), nil, "", t.Epoch+1
	return back
}

// CanReturn reports whether a tablet is yet to be opened after a copy, and a member has its former files.
func CanReturn(meta *catalog.Meta, member *catalog.Member, t *catalog.Tablet) bool {
	return len(t.Former) > 0 && CanHost(meta, member, Returned(t)) == nil
}

// disown gives up a tablet that is not loaded. Unless give names another, it has no owner.
func (s *Server) disown(ctx context.Context, id catalog.TabletID, give func(*catalog.Meta, *catalog.Tablet) error) error {
	return s.catalog.Commit(ctx, catalog.Change{
		Tablets: []catalog.TabletID{id},
		Build: func(e *catalog.Edit) error {
			if !s.isSource(e.Tablets[0]) {
				return nil
			} else if s.hostedNow(id) != nil {
				return catalog.ErrGone // it has loaded after all, and must be closed
			}
			record := e.Update(e.Tablets[0])
			if record.Owner = ""; give == nil {
				return nil
			}
			return give(e.Meta, record)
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
	return reaches(meta, member, meta.VolumesOf(record))
}

// CanReceive is CanHost for a tablet whose server is up, and can have its private files copied.
func CanReceive(meta *catalog.Meta, member *catalog.Member, record *catalog.Tablet) error {
	return reaches(meta, member, slices.DeleteFunc(meta.VolumesOf(&catalog.Tablet{Files: record.Flushed()}), meta.Private))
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
