package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/signal"
	"tabletd/internal/tserver"
)

const (
	// tabletsPerWrite is how many records one catalog write of the manager changes.
	tabletsPerWrite = 64
	writesAtOnce    = 16
	// assignRetryPause follows an assignment that failed.
	assignRetryPause = 500 * time.Millisecond
	// A look at all tablets is followed by a rest of this many times its length.
	restFactor = 10

	// drainEvery paces the moves off draining servers when balancing is off.
	drainEvery = 5 * time.Second
	// maxBalancingMoves and roundTime bound one round of balancing.
	maxBalancingMoves = 512
	roundTime         = time.Minute
	// stuckRounds is how many rounds go on around a tablet that did not move.
	stuckRounds = 6
)

// edit changes records in few writes, passing over those that are gone.
func (h *Host) edit(ctx context.Context, records []*catalog.Tablet, change func(*catalog.Edit, *catalog.Tablet)) error {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(writesAtOnce)
	for some := range slices.Chunk(records, tabletsPerWrite) {
		writes.Go(func() error { return h.editTogether(ctx, some, change) })
	}
	return writes.Wait()
}

func (h *Host) editTogether(ctx context.Context, records []*catalog.Tablet, change func(*catalog.Edit, *catalog.Tablet)) error {
	err := h.catalog.Commit(ctx, catalog.Change{Tablets: idsOf(records), Build: func(e *catalog.Edit) error {
		for _, r := range e.Tablets {
			change(e, r)
		}
		return nil
	}})
	if half := len(records) / 2; half > 0 && isAny(err, catalog.ErrGone, catalog.ErrTooLarge) {
		return cmp.Or(h.editTogether(ctx, records[:half], change), h.editTogether(ctx, records[half:], change))
	} else if errors.Is(err, catalog.ErrGone) {
		return nil
	}
	return err
}

// assign gives a server to each tablet that lacks one, whenever this is the manager.
func (h *Host) assign(ctx context.Context) {
	for managing, failing := false, false; ctx.Err() == nil; {
		changed := h.catalog.OwnersChanged()
		var rest time.Duration
		if h.catalog.Manages() {
			if !managing {
				managing = true
				h.logger.Info("this server is now the manager")
			}
			began := time.Now()
			moves := h.placement().assign()
			rest = min(restFactor*time.Since(began), assignRetryPause)
			err := h.assignAll(ctx, moves)
			if err != nil && !failing && ctx.Err() == nil {
				h.logger.Warn("could not assign tablets; trying again", "error", err)
			}
			if failing = err != nil; failing {
				_ = signal.Pause(ctx, assignRetryPause, nil)
				continue
			}
		}
		_ = signal.Pause(ctx, rest, nil)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (h *Host) assignAll(ctx context.Context, moves []move) error {
	records, to := make([]*catalog.Tablet, len(moves)), map[catalog.TabletID]catalog.RunID{}
	for i, m := range moves {
		records[i], to[m.tablet.ID] = m.tablet, m.to
	}
	err := h.edit(ctx, records, func(e *catalog.Edit, r *catalog.Tablet) {
		member := h.catalog.Member(to[r.ID])
		switch {
		case member == nil || h.catalog.Member(r.Owner) != nil || !h.active(r):
		case tserver.CanHost(e.Meta, member, r) == nil:
			e.Update(r).Owner = member.Run
		case tserver.CanReturn(e.Meta, member, r):
			back := e.Update(r)
			*back = *tserver.Returned(r)
			back.Owner = member.Run
		}
	})
	recovering := 0
	for _, was := range records {
		if now := h.catalog.Tablet(was.ID); len(was.Logs) > 0 && now != nil && now.Owner != was.Owner {
			recovering++
		}
	}
	if recovering > 0 {
		h.counts.failovers.Add(uint64(recovering))
		h.logger.Warn("assigned the tablets of servers that have ended", "tablets", recovering)
	}
	return err
}

// balance empties draining servers and evens out the others, whenever this is the manager.
func (h *Host) balance(ctx context.Context) {
	// roundsLeft has the tablets that are gone around.
	roundsLeft := map[catalog.TabletID]int{}
	for {
		every := h.Limits().BalanceEvery
		for due := time.Now().Add(cmp.Or(every, drainEvery)); time.Now().Before(due) && every == h.Limits().BalanceEvery; {
			if signal.Pause(ctx, time.Until(due), h.catalog.MetaChanged()) != nil {
				return
			}
		}
		if ctx.Err() != nil {
			return
		} else if !h.catalog.Manages() {
			continue
		}
		stuck := map[catalog.TabletID]bool{}
		for id := range roundsLeft {
			roundsLeft[id]--
			stuck[id] = true
		}
		maps.DeleteFunc(roundsLeft, func(_ catalog.TabletID, rounds int) bool { return rounds == 0 })
		for _, id := range h.balanceOnce(ctx, stuck) {
			roundsLeft[id] = stuckRounds
		}
	}
}

// balanceOnce returns the tablets that stayed where they were.
func (h *Host) balanceOnce(ctx context.Context, stuck map[catalog.TabletID]bool) (stayed []catalog.TabletID) {
	plan := func(unfit []catalog.RunID) (leaving, evening []move) {
		p := h.placement()
		if len(p.homeless) > 0 && len(h.placement().assign()) > 0 {
			return nil, nil // the counts are about to change
		}
		p.leaveOut(unfit)
		for _, m := range h.catalog.Members() {
			if draining(p.meta, m.Run) {
				moves, _ := p.drain(m.Run, stuck)
				leaving = append(leaving, moves...)
			}
		}
		if h.Limits().BalanceEvery > 0 {
			evening = p.balance(stuck, maxBalancingMoves)
		}
		return leaving, evening
	}
	if leaving, evening := plan(nil); len(leaving)+len(evening) == 0 {
		return nil
	}
	leaving, evening := plan(h.unfit(ctx, h.catalog.Members()))
	round, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	err := errors.Join(h.carryOut(round, leaving, forDrain, 0), h.carryOut(round, evening, forBalance, 0), h.catalog.Refresh(ctx))
	moved := 0
	for _, m := range slices.Concat(leaving, evening) {
		if now := h.catalog.Tablet(m.tablet.ID); now == nil || h.catalog.SourceOf(now) != h.catalog.Member(m.from) {
			moved++
		} else if now.MovingTo == "" { // else its copy goes on, for the next round to find
			stayed = append(stayed, now.ID)
		}
	}
	if moved > 0 {
		h.logger.Info("moved tablets", "moved", moved, "stayed", len(stayed))
	}
	if err != nil && ctx.Err() == nil {
		h.logger.Debug("some tablets did not move", "error", guard.Redact(err))
	}
	return stayed
}
