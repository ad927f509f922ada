package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/tracing"
	"tabletd/tablet"
)

// operation is what a close is for, as the metric's label has it.
type operation string

const (
	opUnload     operation = "unload"
	opOffline    operation = "offline"
	opSplit      operation = "split"
	opMerge      operation = "merge"
	opDeleteRows operation = "deleteRows"
	opShutdown   operation = "shutdown"
	opMove       operation = "move"
)

// closing is one use of tablet.InitiateClose.
type closing struct {
	operation operation
	// tablets are of one table, in row order.
	tablets []*hosted
	// afterFlush, if set, follows each flush before the gates, and prepare runs behind
	// them before the commit. They may do I/O, and their errors refuse the close.
	afterFlush, prepare func(context.Context) error
	// editsMeta, others and build make the catalog change. others are records to
	// lock besides those of tablets, which come first in the edit.
	editsMeta bool
	others    []catalog.TabletID
	build     func(*catalog.Edit) error
	// applied, if set, runs once the change is certain, before the tablets close.
	applied func()
}

func (s *Server) close(ctx context.Context, c closing) error {
	return s.closeStep(ctx, c.operation, c.tablets, func(ctx context.Context) error { return s.initiateClose(ctx, c) })
}

// closeStep traces a close, or a part of one, and counts its refusal.
func (s *Server) closeStep(ctx context.Context, op operation, tablets []*hosted, step func(context.Context) error) error {
	return tracing.Step(tracing.With(ctx, s.traces), "close", func(ctx context.Context) error {
		tracing.Annotate(ctx, tracing.Operation.String(string(op)), tracing.Tablets.Int(len(tablets)))
		if len(tablets) > 0 {
			tablets[0].nameSpan(ctx)
		}
		return refuse(ctx, op, tablets, step(ctx))
	})
}

func (s *Server) initiateClose(ctx context.Context, c closing) error {
	tablets := make([]*tablet.Tablet, len(c.tablets))
	ids := make([]catalog.TabletID, len(c.tablets))
	for i, h := range c.tablets {
		tablets[i], ids[i] = h.Tablet, h.id
		// If an earlier close is unsettled, this names the cause, which a wait at its gate would not.
		if h.Status().State == tablet.Closing {
			if err := s.catalog.Await(ctx, h.id); err != nil {
				return refuse(ctx, c.operation, c.tablets, err)
			}
		}
	}
	// Half the hold time, so that a refused close lets its writers go on without an error.
	gateTimeout := max(s.limits().HoldTimeout/2, minWait)
	var afterFlush []func(context.Context) error
	if c.afterFlush != nil {
		afterFlush = append(afterFlush, c.afterFlush)
	}
	return tablet.InitiateClose(ctx, tablets, gateTimeout, func(ctx context.Context, settled func(bool)) error {
		if err := c.runPrepare(ctx, gateTimeout/2); err != nil {
			settled(false)
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, gateTimeout+time.Duration(len(ids))*time.Millisecond)
		defer cancel()
		return s.catalog.Commit(ctx, catalog.Change{
			Meta: c.editsMeta, Tablets: append(ids, c.others...),
			Build: func(e *catalog.Edit) error {
				for i, h := range c.tablets {
					if err := h.owns(e.Tablets[i]); err != nil {
						return err
					}
				}
				return c.build(e)
			},
			Settled: func(applied bool) {
				if applied {
					for _, h := range c.tablets {
						h.unhost()
					}
					if c.applied != nil {
						c.applied()
					}
				}
				settled(applied)
			},
		})
	}, afterFlush...)
}

func (c closing) runPrepare(ctx context.Context, limit time.Duration) error {
	if c.prepare == nil {
		return nil
	}
	limit = max(limit, estimateTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it may hold writes for no more than %v", limit))
	defer cancel()
	return c.prepare(ctx)
}

// refuse counts and words the error of a close, if it is a refusal.
func refuse(ctx context.Context, op operation, tablets []*hosted, err error) error {
	if err == nil || moved(err) || errors.Is(err, errNotWanted) || ctx.Err() != nil {
		return err
	}
	if len(tablets) > 0 {
		tablets[0].table.count(counter{closeRefused, string(op)})
	}
	if errors.Is(err, catalog.ErrUnsettled) {
		return fmt.Errorf("%s: %w", op, err)
	}
	return fmt.Errorf("%s refused: %w", op, err)
}

// release closes one tablet, and takes this run and its log out of its record.
func (h *hosted) release(ctx context.Context, op operation) error {
	return h.server.close(ctx, closing{operation: op, tablets: []*hosted{h}, build: func(e *catalog.Edit) error {
		record := e.Update(e.Tablets[0])
		record.Owner, record.Logs, record.Unloaded = "", nil, op == opUnload
		return nil
	}, applied: func() {
		h.server.mu.Lock()
		defer h.server.mu.Unlock()
		h.table.unloadedAt[h.id] = time.Now()
	}})
}

// Unload closes the tablet that holds row or, if row is nil, all of them. It stays
// unloaded, across restarts, until Load.
func (s *Server) Unload(ctx context.Context, id catalog.TableID, row []byte, wait time.Duration) error {
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		// Each try looks the row up anew. If its tablet has split, the other half must stay loaded.
		var records []*catalog.Tablet
		if row == nil {
			records = s.catalog.Tablets(id, cell.Extent{})
		} else if record := s.catalog.Locate(id, row); record != nil {
			records = append(records, record)
		}
		if len(records) == 0 {
			return nil, ErrTableGone
		}
		var tablets []*hosted
		for _, record := range s.own(records) {
			if h, err := s.find(ctx, record.ID); err == nil {
				tablets = append(tablets, h)
			} else if !errors.Is(err, ErrUnloaded) {
				return nil, err
			}
		}
		// Tablets close one by one. Flushing them all first keeps a refusal from leaving
		// the healthy ones out of service.
		if len(tablets) > 1 {
			if err := s.closeStep(ctx, opUnload, tablets, func(ctx context.Context) error { return flushAll(ctx, tablets) }); err != nil {
				return tablets, err
			}
		}
		return tablets, forAll(tablets, tabletsAtOnce, func(h *hosted) error { return h.release(ctx, opUnload) })
	})
}

// Offline closes all of a table's tablets and marks it offline, in one commit,
// unless wanted, if set, rejects the table's record by then.
func (s *Server) Offline(ctx context.Context, id catalog.TableID, wait time.Duration, wanted func(*catalog.Table) bool) error {
	return s.persist(ctx, wait, func(ctx context.Context) ([]*hosted, error) {
		pointless := func(t *catalog.Table) bool { return t.Offline || wanted != nil && !wanted(t) }
		table, records := s.catalog.Meta().Tables[id], s.catalog.Tablets(id, cell.Extent{})
		if table == nil || len(records) == 0 {
			return nil, ErrTableGone
		}
		if pointless(table) {
			return nil, nil
		}
		c := closing{operation: opOffline, editsMeta: true}
		for _, record := range records {
			switch h, err := s.find(ctx, record.ID); {
			case err == nil:
				c.tablets = append(c.tablets, h)
			case errors.Is(err, ErrOffline):
				return nil, nil
			case errors.Is(err, ErrUnloaded) || errors.Is(err, ErrNotLoaded):
				c.others = append(c.others, record.ID)
			default:
				return nil, err
			}
		}
		c.build = func(e *catalog.Edit) error {
			if slices.ContainsFunc(c.others, func(id catalog.TabletID) bool { return s.hostedNow(id) != nil }) {
				return catalog.ErrGone // it was loaded meanwhile, and must be closed too
			}
			table := e.Meta.EditTable(id)
			if pointless(table) {
				return errNotWanted
			}
			table.Offline, table.GoingOffline = true, false
			return nil
		}
		err := s.close(ctx, c)
		if err == nil {
			s.forgetLog(ctx, c.tablets)
		} else if errors.Is(err, errNotWanted) {
			err = nil
		}
		return c.tablets, err
	})
}

// forgetLog takes this run out of the records of closed tablets, even if the caller
// has left. The log has nothing for them, but until it is next loaded a record left
// as it was keeps the log's last segment, and after a restart looks unflushed.
func (s *Server) forgetLog(ctx context.Context, closed []*hosted) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopStepTimeout+time.Duration(len(closed))*time.Millisecond)
	defer cancel()
	_ = forAll(closed, tabletsAtOnce, func(h *hosted) error {
		return h.update(ctx, func(_ *catalog.Meta, record *catalog.Tablet) error {
			record.Owner, record.Logs = "", nil
			return nil
		}, func(*catalog.Tablet) {})
	})
}
