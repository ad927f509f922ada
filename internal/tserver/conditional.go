package tserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/visibility"
	"tabletd/tablet"
)

// WriteIf writes each mutation whose conditions hold. Their rows must differ.
// After an error nothing was written.
func (s *Server) WriteIf(ctx context.Context, id catalog.TableID, mutations []Conditional, authorizations [][]byte, d cell.Durability) ([]Outcome, error) {
	t, err := s.table(id)
	if err != nil {
		return nil, err
	}
	rows := make([]string, len(mutations))
	for i := range mutations {
		rows[i] = string(mutations[i].Mutation.Row)
	}
	slices.Sort(rows)
	if rows = slices.Compact(rows); len(rows) != len(mutations) {
		return nil, fmt.Errorf("%w: two conditional mutations of one call have the same row", ErrInvalid)
	}
	// A rejection touches no log (L5).
	if err := s.catalog.Refresh(ctx); err != nil {
		return nil, err
	}
	lockCtx, cancel := context.WithTimeoutCause(ctx, s.limits().HoldTimeout,
		fmt.Errorf("%w: other conditional writes hold its rows", errHoldTime))
	defer cancel()
	unlock, err := t.rows.lock(lockCtx, rows)
	if err != nil {
		return nil, err
	}
	defer unlock()

	outcomes := make([]Outcome, len(mutations))
	w := writer{table: t, options: tablet.WriteOptions{Durability: d, AfterDeletes: true}, arrivals: math.MaxUint64}
	if s.catalog.Clustered() {
		w.arrivals = t.arrivals.Load()
	}
	for i := range mutations {
		if outcomes[i], err = s.evaluate(ctx, id, &mutations[i], authorizations); errors.Is(err, ErrElsewhere) {
			outcomes[i] = Elsewhere
		} else if err != nil {
			return nil, err
		}
		if outcomes[i] == Accepted && len(mutations[i].Mutation.Updates) > 0 {
			w.rest = append(w.rest, mutations[i].Mutation)
		}
	}
	if err = w.run(ctx); err != nil && !w.begun {
		return nil, err
	}
	for i := range outcomes {
		if w.leftRows[string(mutations[i].Mutation.Row)] {
			outcomes[i] = Elsewhere
		} else if err != nil && outcomes[i] == Accepted {
			outcomes[i] = Unknown
		}
	}
	return outcomes, nil
}

func (s *Server) evaluate(ctx context.Context, id catalog.TableID, m *Conditional, authorizations [][]byte) (Outcome, error) {
	for _, c := range m.Conditions {
		if visible, err := visibility.Evaluate(c.Visibility, authorizations); err != nil {
			return 0, fmt.Errorf("%w: a condition's label: %w", ErrInvalid, err)
		} else if !visible {
			return InvisibleVisibility, nil
		}
	}
	// All conditions read one snapshot, so that none sees part of a plain write.
	h, snapshot, err := s.snapshotAt(ctx, id, m.Mutation.Row)
	if err != nil {
		return 0, err
	}
	if err := h.endDoubts(ctx); err != nil {
		snapshot.Release()
		return 0, err
	}
	holds := true
	err = s.guardScan(ctx, snapshot.Release, func(ctx context.Context, progress func()) error {
		for i := 0; holds && i < len(m.Conditions); i++ {
			c := &m.Conditions[i]
			spec := &ScanSpec{Table: id, Iterators: c.Iterators, Authorizations: authorizations, User: m.User}
			var err error
			if holds, err = h.test(ctx, snapshot, spec, progress, m.Mutation.Row, c); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case err != nil:
		return 0, err
	case !holds:
		return Rejected, nil
	case m.Violates:
		return Violated, nil
	}
	return Accepted, nil
}

// endDoubts comes before a condition is tested. A write that gave up on the log may
// be there all the same, unseen until a crash brings it back beneath this one.
func (h *hosted) endDoubts(ctx context.Context) error {
	doubts := h.doubts.Load()
	if doubts == h.doubtsEnded.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, h.server.limits().HoldTimeout, errHoldTime)
	defer cancel()
	if err := flushAll(ctx, []*hosted{h}); err != nil && !moved(err) {
		return fmt.Errorf("an earlier conditional write timed out in the log, and conditions wait for the tablet to flush: %w", err)
	}
	h.doubtsEnded.Store(doubts)
	return nil
}

func (h *hosted) test(ctx context.Context, snapshot *tablet.Snapshot, spec *ScanSpec, progress func(), row []byte, c *Condition) (bool, error) {
	stack, sources, err := h.scanStack(ctx, snapshot, spec, progress)
	if err != nil {
		return false, err
	}
	defer sources.Close()
	first := cell.Key{Row: row, Family: c.Family, Qualifier: c.Qualifier, Visibility: c.Visibility, Timestamp: cell.MaxTimestamp}
	last := first
	if last.Timestamp = math.MinInt64; c.HasTimestamp {
		first.Timestamp, last.Timestamp = c.Timestamp, c.Timestamp
	}
	if err := stack.Seek(cell.Range{Start: &first, Stop: &last, StartInclusive: true, StopInclusive: true}, cell.Families{}); err != nil {
		return false, err
	}
	e, err := stack.Next()
	if e == nil {
		return !c.HasValue, err
	}
	return c.HasValue && bytes.Equal(e.Value, c.Value), err
}

// rowLocks orders the conditional writes to each of a table's rows. They belong
// to the table, so a split does not disturb them.
type rowLocks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

// lock takes sorted rows.
func (l *rowLocks) lock(ctx context.Context, rows []string) (unlock func(), err error) {
	released, taken := make(chan struct{}), 0
	unlock = func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, row := range rows[:taken] {
			delete(l.held, row)
		}
		close(released)
	}
	for taken < len(rows) {
		l.mu.Lock()
		other := l.held[rows[taken]]
		if other == nil {
			if l.held == nil {
				l.held = map[string]chan struct{}{}
			}
			l.held[rows[taken]] = released
			taken++
		}
		l.mu.Unlock()
		if other != nil {
			if err := await(ctx, other); err != nil {
				unlock()
				return nil, err
			}
		}
	}
	return unlock, nil
}
