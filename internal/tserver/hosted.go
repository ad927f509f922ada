package tserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/majc"
	"tabletd/internal/tracing"
	"tabletd/tablet"
)

// hosted is a tablet on this server.
type hosted struct {
	*tablet.Tablet
	server *Server
	table  *table
	id     catalog.TabletID
	rows   cell.Extent
	majc   *majc.Task
	// epoch, arrival (its table's count of arrivals) and since are set before the tablet is published.
	epoch, arrival uint64
	since          time.Time
	// depth is depthOf its record, and 0 once it is unhosted.
	depth atomic.Int32
	// unmergeableAge is the age up to which spills are left out of merges.
	unmergeableAge atomic.Uint64
	// doubts counts the conditional writes that gave up on the log, and doubtsEnded
	// those of them that a minc has since put out of any replay's reach.
	doubts, doubtsEnded atomic.Uint64
	// arriving is one of the references of an import that is being committed.
	arriving atomic.Pointer[catalog.Ref]
	// searching says that a search for a split point has yet to return.
	searching atomic.Bool
	// leaving counts the hand-overs that keep majcs from committing.
	leaving   atomic.Int32
	imports   atomic.Uint64
	unapplied unapplied

	mu struct {
		sync.Mutex
		// spilledBytes is the tablet's share of the table's.
		spilledBytes int64
		// oldestSpilled is the time of the oldest write in a spill, or of the load
		// that found spills. It is zero if there are none.
		oldestSpilled time.Time
		// userCompaction is the request that the running majc serves, or 0.
		userCompaction uint64
		splitting      bool
		// splitAgain is when a refused split by size may be tried again.
		splitAgain time.Time
		gone       bool
	}
}

// newHosted returns a tablet that is loading.
func (t *table) newHosted(record *catalog.Tablet) *hosted {
	s := t.server
	h := &hosted{server: s, table: t, id: record.ID, rows: record.Rows.Extent()}
	h.majc = t.majcs.NewTask(h.compactOnce)
	h.Tablet = tablet.New(tablet.Config{
		ID: uint64(record.ID), LogicalTime: t.logical,
		FlushedSeq: record.FlushedSeq, Clock: record.Clock, Files: h.pin(record),
		Log: tabletLog{s.log}, Store: store{h}, Budget: t, Mincs: t.mincs, Unapplied: h.unapplied.add,
	})
	return h
}

func (h *hosted) pin(record *catalog.Tablet) *fileSet {
	return h.server.files.pin(record.Files, func() bool {
		settings, err := h.table.settings()
		return err == nil && settings.CacheBlocks
	})
}

// record is nil once the tablet is split, merged or deleted.
func (h *hosted) record() *catalog.Tablet { return h.server.catalog.Tablet(h.id) }

// nameSpan says which tablet the context's span is about.
func (h *hosted) nameSpan(ctx context.Context) {
	tracing.Annotate(ctx, tracing.Table.String(h.table.name()), tracing.Tablet.String(h.id.String()))
}

// host opens a tablet whose record now names this run, and publishes it.
func (h *hosted) host(record *catalog.Tablet) {
	s := h.server
	h.epoch, h.arrival, h.since = record.Epoch, h.table.arrivals.Load(), time.Now()
	h.depth.Store(int32(depthOf(record)))
	h.noteSpills(record)
	err := h.Open(record.Epoch)
	s.mu.Lock()
	// Deleting a table locks none of its tablets, so it may have happened since.
	wanted := err == nil && s.mu.tables[h.table.id] == h.table && !s.mu.stopping
	if wanted {
		s.mu.hosted[h.id], h.table.tablets[h.id] = h, h
		delete(s.mu.failed, h.id)
		delete(h.table.unloadedAt, h.id)
	}
	s.mu.Unlock()
	if !wanted {
		h.unhost()
		h.Discard()
		return
	}
	if len(record.Logs) > 1 || len(record.Spills()) > 0 {
		h.Mincs().Request()
	}
	h.review()
}

// unhost makes the tablet unreachable. The caller then closes it.
func (h *hosted) unhost() {
	s := h.server
	s.mu.Lock()
	if s.mu.hosted[h.id] == h {
		delete(s.mu.hosted, h.id)
		delete(h.table.tablets, h.id)
	}
	s.mu.Unlock()
	h.majc.Stop()
	h.depth.Store(0)
	h.noteSpills(&catalog.Tablet{})
	h.mu.Lock()
	h.mu.gone = true
	h.mu.Unlock()
}

// noteSpills comes before the memory that was spilled is freed.
func (h *hosted) noteSpills(record *catalog.Tablet) {
	bytes, oldestInMemory := catalog.TotalBytes(record.Spills()), h.Status().OldestWrite
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.mu.oldestSpilled = cmp.Or(h.mu.oldestSpilled, oldestInMemory, time.Now()); len(record.Spills()) == 0 {
		h.mu.oldestSpilled = time.Time{}
	}
	if !h.mu.gone {
		h.table.spilledBytes.Add(bytes - h.mu.spilledBytes)
		h.mu.spilledBytes = bytes
	}
}

// owns returns ErrClosed unless the record is still this tablet's (K2).
func (h *hosted) owns(record *catalog.Tablet) error {
	if record.Owner != h.server.run || record.Epoch != h.epoch {
		return tablet.ErrClosed
	}
	return nil
}

// givenUp reports whether the tablet's record exists, and is no longer its own.
func (h *hosted) givenUp() bool {
	record := h.record()
	return record != nil && h.owns(record) != nil
}

// update commits an edit of the tablet's record. If it is applied, settled gets
// the new record, and otherwise nil.
func (h *hosted) update(ctx context.Context, edit func(*catalog.Meta, *catalog.Tablet) error, settled func(*catalog.Tablet)) error {
	var updated *catalog.Tablet
	return h.server.catalog.Commit(ctx, catalog.Change{
		Tablets: []catalog.TabletID{h.id},
		Build: func(e *catalog.Edit) error {
			if err := h.owns(e.Tablets[0]); err != nil {
				return err
			}
			updated = e.Update(e.Tablets[0])
			return edit(e.Meta, updated)
		},
		Settled: func(applied bool) {
			if !applied {
				updated = nil
			} else {
				h.depth.Store(int32(depthOf(updated)))
			}
			settled(updated)
		},
	})
}

// moved reports whether an error only says that the rows are in another tablet by now.
func moved(err error) bool {
	return errors.Is(err, tablet.ErrClosed) || errors.Is(err, catalog.ErrGone)
}

func (s *Server) hostedNow(id catalog.TabletID) *hosted {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.mu.hosted[id]
}

// locate returns the tablet that holds a row.
func (s *Server) locate(ctx context.Context, id catalog.TableID, row []byte) (*hosted, error) {
	for {
		record := s.catalog.Locate(id, row)
		if record == nil {
			return nil, ErrTableGone
		}
		if h, err := s.find(ctx, record.ID); !errors.Is(err, catalog.ErrGone) {
			return h, err
		}
	}
}

// find returns a tablet, waiting while it loads, or says why it is not served.
func (s *Server) find(ctx context.Context, id catalog.TabletID) (*hosted, error) {
	if h := s.hostedNow(id); h != nil {
		return h, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, max(s.limits().HoldTimeout, loadCheckTimeout),
		fmt.Errorf("%w yet: it is still loading", ErrNotLoaded))
	defer cancel()
	for {
		hosting, catalogChanged := s.hostingChanged.Next(), s.catalog.Changed()
		if err := s.catalog.Await(ctx, id); err != nil {
			return nil, err
		}
		record := s.catalog.Tablet(id)
		if record == nil {
			return nil, catalog.ErrGone
		}
		if h, _, err := s.stateOf(record); h != nil || err != nil {
			return h, err
		}
		select {
		case <-hosting:
		case <-catalogChanged:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// stateOf returns a hosted tablet, or the error that using it gives. A tablet
// that is loading has neither.
func (s *Server) stateOf(record *catalog.Tablet) (h *hosted, state string, err error) {
	s.mu.RLock()
	h, failure, loading, stopping := s.mu.hosted[record.ID], s.mu.failed[record.ID], s.mu.loading[record.ID], s.mu.stopping
	s.mu.RUnlock()
	switch table := s.catalog.Meta().Tables[record.Table]; {
	case h != nil && h.Status().State == tablet.Open:
		return h, StateOpen, nil
	case h != nil:
		return h, StateClosing, nil
	case table == nil:
		return nil, StateOffline, ErrTableGone
	case table.Offline:
		return nil, StateOffline, ErrOffline
	case s.catalog.Clustered() && !record.Unloaded && (stopping || !s.Mine(record)):
		return nil, StateElsewhere, ErrElsewhere
	case stopping:
		return nil, StateUnloaded, ErrStopping
	case loading:
		return nil, StateLoading, nil
	case failure != nil:
		return nil, StateError, fmt.Errorf("%w (tablet %s; `tabletd load` tries again): %w", ErrNotLoaded, record.ID, failure.Err)
	case record.Unloaded:
		return nil, StateUnloaded, Unloaded(record.ID)
	}
	return nil, StateLoading, nil
}

// Unloaded returns the error for using a tablet that a user has unloaded.
func Unloaded(id catalog.TabletID) error {
	return fmt.Errorf("%w (tablet %s; `tabletd load` or onlineTable loads it)", ErrUnloaded, id)
}

// findAll returns the tablets that overlap rows, in row order.
func (s *Server) findAll(ctx context.Context, id catalog.TableID, rows cell.Extent) ([]*hosted, error) {
	records := s.catalog.Tablets(id, rows)
	if len(records) == 0 {
		return nil, ErrTableGone
	}
	return s.findEach(ctx, records)
}

func (s *Server) findEach(ctx context.Context, records []*catalog.Tablet) ([]*hosted, error) {
	all := make([]*hosted, len(records))
	for i, record := range records {
		var err error
		if all[i], err = s.find(ctx, record.ID); err != nil {
			return nil, err
		}
	}
	return all, nil
}
