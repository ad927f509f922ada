package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/signal"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

const (
	firstRetryPause = 2 * time.Millisecond
	maxRetryPause   = 250 * time.Millisecond
)

var (
	errUnserved = errors.New("no server has the tablet yet")
	errGaveUp   = errors.New("gave up waiting for the tablet's server")
)

// owner returns the member that serves a tablet, or is loading it.
func (h *Host) owner(record *catalog.Tablet) (*catalog.Member, error) {
	if table := h.catalog.Meta().Tables[record.Table]; table != nil && table.Offline {
		return nil, tserver.ErrOffline // though it may have yet to close
	}
	return h.holder(record)
}

// holder is owner for a call that also concerns a table that is going offline.
func (h *Host) holder(record *catalog.Tablet) (*catalog.Member, error) {
	if m := h.catalog.Member(record.Owner); m != nil {
		return m, nil
	}
	switch table := h.catalog.Meta().Tables[record.Table]; {
	case table == nil:
		return nil, tserver.ErrTableGone
	case table.Offline:
		return nil, tserver.ErrOffline
	case record.Unloaded:
		return nil, tserver.Unloaded(record.ID)
	}
	err := h.Waiting(record)
	if !errors.Is(err, errUnserved) {
		err = fmt.Errorf("%w (tablet %s): %w", tserver.ErrNotLoaded, record.ID, err)
	}
	return nil, err
}

// Waiting says why no server has a tablet that should have one.
func (h *Host) Waiting(record *catalog.Tablet) error {
	var cause error
	meta := h.catalog.Meta()
	for _, m := range h.catalog.Members() {
		if cause = tserver.CanHost(meta, m, record); cause == nil {
			break
		}
	}
	if cause == nil || len(record.Former) > 0 && h.isUp(meta.HomeOf(tserver.Returned(record))) {
		return errUnserved
	} else if len(record.Standbys) > 0 {
		return fmt.Errorf("it waits for a server that is down, or for `tabletd promote`: %w", cause)
	}
	return fmt.Errorf("it waits for a server that is down: %w", cause)
}

// patience paces the tries of a call whose tablets are between servers.
type patience struct {
	host *Host
	// until is the earliest that the call gives up.
	until, progressed time.Time
	pause             time.Duration
}

// advance starts the wait anew.
func (p *patience) advance() { p.progressed, p.pause = time.Time{}, 0 }

// wait returns when it is time to try again, or fails with the cause.
func (p *patience) wait(ctx context.Context, cause error) error {
	if err := p.exhausted(cause); err != nil {
		return err
	}
	return p.rest(ctx, cause)
}

// exhausted fails with the cause once the call has waited for long enough.
func (p *patience) exhausted(cause error) error {
	limits := p.host.Limits()
	if p.progressed.IsZero() || time.Since(p.progressed) <= max(limits.HoldTimeout, 3*limits.Lease) || !time.Now().After(p.until) {
		return nil
	}
	return fmt.Errorf("%w after %v: %w", errGaveUp, time.Since(p.progressed).Round(time.Second), cause)
}

// rest pauses, and brings the catalog up to date.
func (p *patience) rest(ctx context.Context, cause error) error {
	if p.progressed.IsZero() {
		p.progressed = time.Now()
	}
	if err := signal.Pause(ctx, p.pause, nil); err != nil {
		return fmt.Errorf("%w (%w): %w", errGaveUp, err, cause)
	}
	p.pause = min(max(2*p.pause, firstRetryPause), maxRetryPause)
	// This also ends the wait of a server that is itself cut off or evicted.
	if err := p.host.catalog.Refresh(ctx); err != nil {
		return fmt.Errorf("%w: %w", errGaveUp, err)
	}
	return nil
}

// share is the tablets that one member has.
type share struct {
	member  *catalog.Member
	records []*catalog.Tablet
	// wait is what is left of the call's.
	wait time.Duration
}

func idsOf(records []*catalog.Tablet) []catalog.TabletID {
	ids := make([]catalog.TabletID, len(records))
	for i, r := range records {
		ids[i] = r.ID
	}
	return ids
}

// shareOut also returns why some tablets have no member.
func (h *Host) shareOut(records []*catalog.Tablet) (shares []*share, unserved error) {
	byRun := map[catalog.RunID]*share{}
	for _, r := range records {
		s := byRun[r.Owner]
		if s == nil {
			m, err := h.holder(r)
			if err != nil {
				unserved = gravest(unserved, err)
				continue
			}
			s = &share{member: m}
			byRun[r.Owner], shares = s, append(shares, s)
		}
		s.records = append(s.records, r)
	}
	return shares, unserved
}

// gravest prefers a refusal by failing mincs, then an error that trying again cannot cure.
func gravest(errs ...error) (worst error) {
	rank := func(err error) int {
		switch _, failing := errors.AsType[*minc.Failure](err); {
		case err == nil:
			return 0
		case failing:
			return 3
		case repeatable(err):
			return 1
		}
		return 2
	}
	return slices.MaxFunc(append(errs, nil), func(a, b error) int { return cmp.Compare(rank(a), rank(b)) })
}

// visit calls do, which may be repeated, for the owners of the tablets that pending
// lists, until it lists none. With once, a tablet is not visited again after a success.
func (h *Host) visit(ctx context.Context, wait time.Duration, once bool, pending func() ([]*catalog.Tablet, error), do func(*share) error) error {
	p := patience{host: h, until: time.Now().Add(wait)}
	visited := map[catalog.TabletID]bool{}
	var cause error
	for fewest, first := 0, true; ; first = false {
		records, err := pending()
		if records = slices.DeleteFunc(records, func(r *catalog.Tablet) bool { return visited[r.ID] }); err != nil || len(records) == 0 {
			return err
		}
		if first || len(records) < fewest {
			fewest = len(records)
			p.advance()
		} else if err := p.exhausted(cause); err != nil { // only here, since a long round may have finished the work
			return err
		}
		shares, unserved := h.shareOut(records)
		errs := each(shares, func(s *share) error {
			if wait > 0 {
				s.wait = max(time.Until(p.until), time.Millisecond)
			}
			return do(s)
		})
		if cause = gravest(append(errs, unserved)...); cause != nil && !repeatable(cause) {
			return cause
		}
		if once && cause == nil {
			return nil
		}
		for i, s := range shares {
			for _, r := range s.records {
				visited[r.ID] = once && errs[i] == nil
			}
		}
		cause = cmp.Or(cause, tserver.ErrElsewhere)
		if err := p.rest(ctx, cause); err != nil {
			return err
		}
	}
}

// tabletsWhere returns a pending function for visit.
func (h *Host) tabletsWhere(id catalog.TableID, rows cell.Extent, keep func(*catalog.Tablet) bool) func() ([]*catalog.Tablet, error) {
	return func() ([]*catalog.Tablet, error) {
		records := h.catalog.Tablets(id, rows)
		if len(records) == 0 {
			return nil, tserver.ErrTableGone
		}
		return slices.DeleteFunc(records, func(r *catalog.Tablet) bool { return !keep(r) }), nil
	}
}

// tabletAt is tabletsWhere for the tablet that holds row, or for all if row is nil.
func (h *Host) tabletAt(id catalog.TableID, row []byte, keep func(*catalog.Tablet) bool) func() ([]*catalog.Tablet, error) {
	if row == nil {
		return h.tabletsWhere(id, cell.Extent{}, keep)
	}
	return func() ([]*catalog.Tablet, error) {
		record := h.catalog.Locate(id, row)
		if record == nil {
			return nil, tserver.ErrTableGone
		} else if !keep(record) {
			return nil, nil
		}
		return []*catalog.Tablet{record}, nil
	}
}

func (h *Host) active(record *catalog.Tablet) bool { return !h.Resting(record) }
