package cluster

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
)

// tableRequest asks a server to do its share of an operation on a table.
type tableRequest struct {
	Table catalog.TableID
	Rows  cell.Extent
	Wait  time.Duration
	// Each of these is for some operations only.
	Row        []byte
	Points     [][]byte
	Compaction uint64
	Offline    bool
}

var (
	syncTable = newAction("sync", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.Server.Sync(ctx, r.Table)
	})
	startFlush = newAction("startFlush", func(h *Host, _ context.Context, r *tableRequest) error {
		h.Server.StartFlush(r.Table, r.Rows)
		return nil
	})
	flush = newAction("flush", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.Server.Flush(ctx, r.Table, r.Rows, r.Wait)
	})
	split = newAction("split", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.Server.Split(ctx, r.Table, r.Points, r.Wait)
	})
	prepareClose = newAction("prepareClose", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.PrepareClose(ctx, r.Table, r.Offline, r.Wait)
	})
	unload = newAction("unload", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.Server.Unload(ctx, r.Table, r.Row, r.Wait)
	})
	load = newAction("load", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.Server.Load(ctx, r.Table, r.Rows)
	})
	closeOffline = newAction("closeOffline", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.CloseOffline(ctx, r.Table, r.Wait)
	})
	awaitCompaction = newAction("awaitCompaction", func(h *Host, ctx context.Context, r *tableRequest) error {
		return h.Server.AwaitCompaction(ctx, r.Table, r.Compaction, r.Rows, r.Wait)
	})
)

// ask returns a function for visit that sends each owner the request.
func (h *Host) ask(ctx context.Context, m *method[tableRequest, none], r tableRequest) func(*share) error {
	return func(s *share) error {
		r := r
		r.Wait = s.wait
		return m.do(ctx, h, s.member, &r)
	}
}

// Sync returns once each of the table's tablets has a server that has caught up with the catalog.
func (h *Host) Sync(ctx context.Context, id catalog.TableID) error {
	if err := h.Server.Sync(ctx, id); err != nil {
		return err
	}
	err := h.visit(ctx, 0, true, h.tabletsWhere(id, cell.Extent{}, h.active), h.ask(ctx, syncTable, tableRequest{Table: id}))
	if errors.Is(err, tserver.ErrTableGone) {
		return nil
	}
	return err
}

// StartFlush is [tserver.Server.StartFlush]. A tablet that it misses flushes as it
// moves or recovers.
func (h *Host) StartFlush(id catalog.TableID, rows cell.Extent) {
	shares, _ := h.shareOut(h.catalog.Tablets(id, rows))
	ctx, cancel := context.WithTimeout(h.life, farewellTime)
	defer cancel()
	each(shares, h.ask(ctx, startFlush, tableRequest{Table: id, Rows: rows}))
}

// Flush is [tserver.Server.Flush], on whichever servers have the tablets.
func (h *Host) Flush(ctx context.Context, id catalog.TableID, rows cell.Extent, wait time.Duration) error {
	table := h.catalog.Meta().Tables[id]
	if table == nil {
		return tserver.ErrTableGone
	}
	behind := func(r *catalog.Tablet) bool { return r.FlushID < table.FlushID }
	err := h.visit(ctx, wait, false, h.tabletsWhere(id, rows, func(r *catalog.Tablet) bool { return behind(r) && h.active(r) }),
		h.ask(ctx, flush, tableRequest{Table: id, Rows: rows}))
	if err == nil && slices.ContainsFunc(h.catalog.Tablets(id, rows), behind) {
		return h.Server.Flush(ctx, id, rows, wait) // which judges those that no server has
	}
	return err
}

// Split is [tserver.Server.Split], on whichever servers have the tablets.
func (h *Host) Split(ctx context.Context, id catalog.TableID, rows [][]byte, wait time.Duration) error {
	points, err := h.SplitPoints(id, rows)
	if err != nil {
		return err
	}
	var pointsOf map[catalog.TabletID][][]byte
	return h.visit(ctx, wait, false, func() (pending []*catalog.Tablet, _ error) {
		records := h.catalog.LocateAll(id, len(points), func(i int) []byte { return points[i] })
		if records == nil {
			return nil, tserver.ErrTableGone
		}
		pointsOf = map[catalog.TabletID][][]byte{}
		for i, r := range records {
			if r.Rows.EndRow != nil && bytes.Equal(r.Rows.EndRow, points[i]) {
				continue
			}
			if pointsOf[r.ID] == nil {
				pending = append(pending, r)
			}
			pointsOf[r.ID] = append(pointsOf[r.ID], points[i])
		}
		return pending, nil
	}, func(s *share) error {
		request := &tableRequest{Table: id, Wait: s.wait}
		for _, r := range s.records {
			request.Points = append(request.Points, pointsOf[r.ID]...)
		}
		return split.do(ctx, h, s.member, request)
	})
}

// Unload is [tserver.Server.Unload], on whichever servers have the tablets.
func (h *Host) Unload(ctx context.Context, id catalog.TableID, row []byte, wait time.Duration) error {
	loaded := h.tabletAt(id, row, func(r *catalog.Tablet) bool { return !r.Unloaded })
	began := time.Now()
	if row == nil {
		if err := h.visit(ctx, wait, true, loaded, h.ask(ctx, prepareClose, tableRequest{Table: id})); err != nil {
			return err
		}
	}
	return h.visit(ctx, left(wait, began), false, loaded, h.ask(ctx, unload, tableRequest{Table: id, Row: row}))
}

// left returns what remains of a wait. That is 0, for one attempt, only if the wait was.
func left(wait time.Duration, began time.Time) time.Duration {
	return max(wait-time.Since(began), min(wait, time.Millisecond))
}

// Load is [tserver.Server.Load], on whichever servers the manager chooses.
func (h *Host) Load(ctx context.Context, id catalog.TableID, rows cell.Extent) error {
	unloaded := h.tabletsWhere(id, rows, func(r *catalog.Tablet) bool { return r.Unloaded })
	records, err := unloaded()
	if err == nil {
		err = h.edit(ctx, records, func(e *catalog.Edit, r *catalog.Tablet) {
			if r.Unloaded {
				e.Update(r).Unloaded = false
			}
		})
	}
	if err != nil {
		return err
	}
	all := h.tabletsWhere(id, rows, func(*catalog.Tablet) bool { return true })
	return h.visit(ctx, 0, true, all, h.ask(ctx, load, tableRequest{Table: id, Rows: rows}))
}

// AwaitCompaction is [tserver.Server.AwaitCompaction], on whichever servers have the tablets.
func (h *Host) AwaitCompaction(ctx context.Context, id catalog.TableID, request uint64, rows cell.Extent, wait time.Duration) error {
	owing := h.tabletsWhere(id, rows, func(r *catalog.Tablet) bool { return r.CompactionID < request })
	return h.visit(ctx, wait, false, owing, func(s *share) error {
		// Each owner gets the whole wait, which counts from its last progress.
		return awaitCompaction.do(ctx, h, s.member, &tableRequest{Table: id, Rows: rows, Compaction: request, Wait: wait})
	})
}
