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
	h.alignStandbys(ctx, table, rows)
	// A flush that fails refuses the operation next.
	if records := h.catalog.Tablets(table, rows); len(records) > 1 && len(records[0].Standbys) > 0 && h.FlushHealthy(ctx, idsOf(records)) == nil {
		h.alignStandbys(ctx, table, rows)
	}
}

// alignStandbys gives tablets the same standbys, so that one of those could take over at
// any moment of their joining. A standby that fails is no reason to refuse that.
func (h *Host) alignStandbys(ctx context.Context, table catalog.TableID, rows cell.Extent) {
	records := h.catalog.Tablets(table, rows)
	if len(records) < 2 || !slices.ContainsFunc(records, func(r *catalog.Tablet) bool { return len(r.Standbys) > 0 }) {
		return
	}
	common := commonStandbys(records, h.WantedStandbys(h.catalog.Meta(), records[0]), func(id catalog.VolumeID) bool { return h.catalog.MemberAt(id) != nil })
	err := h.edit(ctx, records, func(e *catalog.Edit, r *catalog.Tablet) {
		if list := endingWith(r.Standbys, common); !slices.Equal(list, r.Standbys) {
			e.Update(r).Standbys = list
		}
	})
	if len(common) == 0 {
		err = errors.New("the servers of all their standbys are down")
	}
	err = cmp.Or(err, cmp.Or(each(common, func(id catalog.VolumeID) error {
		member := h.catalog.MemberAt(id)
		if member == nil {
			return errors.New("its server is down")
		}
		for _, r := range records {
			if _, err := catchUp.call(ctx, h, member, &standby.CatchUp{Tablet: r.ID, Backlog: true}); err != nil {
				return err
			}
		}
		return nil
	})...))
	if err != nil && ctx.Err() == nil {
		h.logger.Warn("tablets are joined before a standby has them all", "error", guard.Redact(err))
	}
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
