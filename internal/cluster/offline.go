package cluster

import (
	"context"
	"errors"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

var errPointless = errors.New("the table is not to go offline")

// Offline is [tserver.Server.Offline] for a table on several servers. All flush
// while they serve, which is where failing mincs refuse. One write then takes the
// whole table out of service, and its servers close its tablets.
func (h *Host) Offline(ctx context.Context, id catalog.TableID, wait time.Duration, wanted func(*catalog.Table) bool) error {
	check := func(t *catalog.Table) error {
		if t == nil {
			return tserver.ErrTableGone
		} else if t.Offline || wanted != nil && !wanted(t) {
			return errPointless
		}
		return nil
	}
	// One that waits for its server goes offline as it is, like one in state error.
	served := h.tabletsWhere(id, cell.Extent{}, func(r *catalog.Tablet) bool {
		_, err := h.holder(r)
		return err == nil || declined(err)
	})
	began, requested := time.Now(), false
	err := check(h.catalog.Meta().Tables[id])
	if err == nil {
		err = h.visit(ctx, wait, true, served, h.ask(ctx, prepareClose, tableRequest{Table: id, Offline: true}))
	}
	if err == nil {
		err = h.catalog.Update(ctx, func(meta *catalog.Meta) error {
			if err := check(meta.Tables[id]); err != nil {
				return err
			}
			t := meta.EditTable(id)
			requested, t.Offline, t.GoingOffline = t.GoingOffline, true, false
			return nil
		})
	}
	if errors.Is(err, errPointless) {
		return nil
	} else if err != nil {
		return err
	}
	err = h.visit(ctx, left(wait, began), false, h.tabletsWhere(id, cell.Extent{}, func(r *catalog.Tablet) bool {
		table := h.catalog.Meta().Tables[id]
		return table != nil && table.Offline && h.active(r)
	}), h.ask(ctx, closeOffline, tableRequest{Table: id}))
	if _, refused := errors.AsType[*minc.Failure](err); !refused {
		return err
	}
	// Mincs have begun to fail since the flush, so the table goes back to how it was (C1).
	return errors.Join(err, h.catalog.Update(context.WithoutCancel(ctx), func(meta *catalog.Meta) error {
		if t := meta.Tables[id]; t != nil && t.Offline {
			t = meta.EditTable(id)
			t.Offline, t.GoingOffline = false, requested
		}
		return nil
	}))
}
