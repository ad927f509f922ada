package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
)

// joinRequest is a merge or a deleteRows. Either is one commit of one server, which
// first has the tablets handed over to it.
type joinRequest struct {
	Table  catalog.TableID
	Rows   cell.Extent
	Delete bool
	Wait   time.Duration
}

func (r *joinRequest) reach() cell.Extent {
	if r.Delete {
		return tserver.DeletionReach(r.Rows)
	}
	return r.Rows
}

// Merge is [tserver.Server.Merge] for tablets on any servers.
func (h *Host) Merge(ctx context.Context, id catalog.TableID, rows cell.Extent, wait time.Duration) error {
	return h.join(ctx, &joinRequest{Table: id, Rows: rows, Wait: wait})
}

// DeleteRows is [tserver.Server.DeleteRows] for tablets on any servers.
func (h *Host) DeleteRows(ctx context.Context, id catalog.TableID, rows cell.Extent, wait time.Duration) error {
	return h.join(ctx, &joinRequest{Table: id, Rows: rows, Delete: true, Wait: wait})
}

func (h *Host) join(ctx context.Context, r *joinRequest) error {
	began, wait := time.Now(), r.Wait
	for p := (patience{host: h, until: began.Add(wait)}); ; {
		at, err := h.meetingPlace(h.catalog.Tablets(r.Table, r.reach()))
		if err == nil {
			r.Wait = left(wait, began)
			err = gather.do(ctx, h, at, r)
		}
		if r.Delete && errors.Is(err, errNoAnswer) {
			// A second one would take the rows that have been written since.
			return fmt.Errorf("the rows may or may not have been deleted: %w", err)
		} else if !repeatable(err) {
			return err
		} else if err := p.wait(ctx, err); err != nil {
			return err
		}
	}
}

// meetingPlace picks the owner that can host all the tablets and has most of them.
func (h *Host) meetingPlace(records []*catalog.Tablet) (*catalog.Member, error) {
	if len(records) == 0 {
		return nil, tserver.ErrTableGone
	}
	shares, err := h.shareOut(records)
	if err != nil {
		return nil, err
	}
	meta := h.catalog.Meta()
	slices.SortStableFunc(shares, func(a, b *share) int { return len(b.records) - len(a.records) })
	for _, s := range shares {
		if !slices.ContainsFunc(records, func(r *catalog.Tablet) bool {
			err = tserver.CanReceive(meta, s.member, r)
			return err != nil
		}) {
			return s.member, nil
		}
	}
	return nil, fmt.Errorf("the tablets cannot be brought to one server: %w", err)
}

var gather = newAction("gather", func(h *Host, ctx context.Context, r *joinRequest) error {
	defer h.stays.gather(r.Table)()
	began, self := time.Now(), h.catalog.Member(h.run)
	if self == nil {
		return catalog.ErrEvicted
	}
	elsewhere := h.tabletsWhere(r.Table, r.reach(), func(t *catalog.Tablet) bool { return !h.Mine(t) })
	err := h.visit(ctx, r.Wait, false, elsewhere, func(s *share) error {
		return handOver.do(ctx, h, s.member, &handOverRequest{Table: r.Table, Tablets: idsOf(s.records), To: h.run, Why: forJoin, Wait: s.wait})
	})
	if err != nil {
		return err
	}
	if h.prepareStandbys(ctx, r.Table, r.reach()); r.Delete {
		return h.Server.DeleteRows(ctx, r.Table, r.Rows, left(r.Wait, began))
	}
	return h.Server.Merge(ctx, r.Table, r.Rows, left(r.Wait, began))
})
