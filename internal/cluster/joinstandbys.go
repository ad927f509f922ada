package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/standby"
)

// prepareStandbys leaves the standbys that a joined tablet inherits with all that the
// others had. The flush gives them what no log brings: all of it, if the log is shared.
func (h *Host) prepareStandbys(ctx context.Context, table catalog.TableID, rows cell.Extent) {
	failed := h.alignStandbys(ctx, table, rows, nil)
	// A flush that fails refuses the operation next.
	if records := h.catalog.Tablets(table, rows); len(records) > 1 && len(records[0].Standbys) > 0 && h.FlushHealthy(ctx, idsOf(records)) == nil {
		h.alignStandbys(ctx, table, rows, failed)
	}
}

// alignStandbys gives tablets the same standbys, so that one of those could take over at
// any moment of their joining. It avoids some if it can, and returns those that fail,
// which are no reason to refuse the operation.
func (h *Host) alignStandbys(ctx context.Context, table catalog.TableID, rows cell.Extent, avoid []catalog.VolumeID) (failed []catalog.VolumeID) {
	records := h.catalog.Tablets(table, rows)
	if len(records) < 2 || !slices.ContainsFunc(records, func(r *catalog.Tablet) bool { return len(r.Standbys) > 0 }) {
		return nil
	}
	wanted := h.WantedStandbys(h.catalog.Meta(), records[0])
	common := commonStandbys(records, wanted, func(id catalog.VolumeID) bool { return h.isUp(id) && !slices.Contains(avoid, id) })
	if len(common) == 0 {
		common = commonStandbys(records, wanted, h.isUp)
	}
	err := h.edit(ctx, records, func(e *catalog.Edit, r *catalog.Tablet) {
		if list := endingWith(r.Standbys, common); !slices.Equal(list, r.Standbys) {
			e.Update(r).Standbys = list
		}
	})
	if len(common) == 0 && wanted > 0 {
		err = cmp.Or(err, errors.New("the servers of all their standbys are down"))
	}
	for i, failure := range each(common, func(id catalog.VolumeID) error { return h.catchUpOn(ctx, id, records) }) {
		if failure != nil {
			err, failed = cmp.Or(err, failure), append(failed, common[i])
		}
	}
	if err != nil && ctx.Err() == nil {
		h.logger.Warn("a standby lacks some of the tablets that are to be joined", "error", guard.Redact(err))
	}
	return failed
}

func (h *Host) catchUpOn(ctx context.Context, private catalog.VolumeID, records []*catalog.Tablet) error {
	member := h.catalog.MemberAt(private)
	if member == nil {
		return errors.New("its server is down")
	}
	for _, r := range records {
		if _, err := catchUp.call(ctx, h, member, &standby.CatchUp{Tablet: r.ID, Backlog: true}); err != nil {
			return err
		}
	}
	return nil
}

// commonStandbys returns those of the first tablet that are up and, while they are too
// few, those of the others.
func commonStandbys(records []*catalog.Tablet, wanted int, up func(catalog.VolumeID) bool) (common []catalog.VolumeID) {
	for i, r := range records {
		for _, s := range r.Standbys {
			if (i == 0 || len(common) < wanted) && up(s.Volume) && !slices.Contains(common, s.Volume) {
				common = append(common, s.Volume)
			}
		}
	}
	return common
}

// endingWith puts some standbys last in a list, since those are the ones that the manager keeps.
func endingWith(list []catalog.Standby, last []catalog.VolumeID) []catalog.Standby {
	result := slices.DeleteFunc(slices.Clone(list), func(s catalog.Standby) bool { return slices.Contains(last, s.Volume) })
	for _, id := range last {
		result = append(result, catalog.Standby{Volume: id, Ready: slices.Contains(list, catalog.Standby{Volume: id, Ready: true})})
	}
	return result
}
