package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/minc"
	"tabletd/tablet"
)

// StartFlush asks for a minc of each tablet that overlaps rows, and does not wait.
func (s *Server) StartFlush(id catalog.TableID, rows cell.Extent) {
	for _, record := range s.catalog.Tablets(id, rows) {
		if h := s.hostedNow(record.ID); h != nil {
			h.Mincs().Request()
		}
	}
}

// Flush waits until each tablet that overlaps rows has recorded the table's
// flush id, which the caller has raised.
func (s *Server) Flush(ctx context.Context, id catalog.TableID, rows cell.Extent, wait time.Duration) error {
	table := s.catalog.Meta().Tables[id]
	if table == nil {
		return ErrTableGone
	}
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		records := s.catalog.Tablets(id, rows)
		if len(records) == 0 {
			return nil, ErrTableGone
		}
		var behind []*hosted
		var notLoaded error
		for _, record := range records {
			if record.FlushID >= table.FlushID || !s.Mine(record) && !s.Resting(record) {
				continue
			}
			switch h, err := s.find(ctx, record.ID); {
			case err == nil:
				behind = append(behind, h)
			case errors.Is(err, ErrNotLoaded):
				notLoaded = err // the others are flushed all the same
			case !errors.Is(err, ErrUnloaded) && !errors.Is(err, ErrOffline):
				return nil, err
			case s.leftUnflushed(record.ID):
				notLoaded = fmt.Errorf("%w (tablet %s): it went offline with writes that may be unflushed; onlineTable recovers them", ErrNotLoaded, record.ID)
			}
		}
		err := flushAll(ctx, behind)
		if err == nil {
			err = notLoaded
		}
		return behind, err
	})
}

// leftUnflushed reports whether a tablet that is not hosted may have writes outside
// its flushed files: one in state error goes offline without a close.
func (s *Server) leftUnflushed(id catalog.TabletID) bool {
	record := s.catalog.Tablet(id)
	earlier := func(run catalog.RunID) bool { return run != s.run }
	return record != nil && (len(record.Spills()) > 0 || slices.ContainsFunc(record.Logs, earlier))
}

// FlushHealthy waits for one minc of each of some tablets that is here, and is not backing off.
func (s *Server) FlushHealthy(ctx context.Context, ids []catalog.TabletID) error {
	var tablets []*hosted
	for _, id := range ids {
		if h := s.hostedNow(id); h != nil && h.Mincs().Failure() == nil {
			tablets = append(tablets, h)
		}
	}
	return flushAll(ctx, tablets)
}

// flushAll waits for one minc attempt of each tablet.
func flushAll(ctx context.Context, tablets []*hosted) error {
	return forAll(tablets, len(tablets), func(h *hosted) error {
		if err := h.Mincs().Flush(ctx, false); !errors.Is(err, minc.ErrStopped) {
			return err
		}
		return tablet.ErrClosed
	})
}
