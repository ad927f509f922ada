package tserver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/majc"
	"tabletd/internal/tracing"
	"tabletd/iterator"
	"tabletd/minc"
)

// logEvery is how often a table logs a failure that keeps recurring (M4).
const logEvery = time.Minute

// table is what a server keeps for each table.
type table struct {
	server  *Server
	id      catalog.TableID
	logical bool
	mincs   *minc.Group
	majcs   *majc.Group
	rows    rowLocks

	resolved                  atomic.Pointer[resolvedSettings]
	memoryBytes, spilledBytes atomic.Int64
	// held counts the writers that wait, and heldForOwn those of them that wait for
	// this table's memory to be freed.
	held, heldForOwn atomic.Int32
	tidying          atomic.Bool
	hungScans        hungScans
	// arrivals counts the loads of its tablets.
	arrivals atomic.Uint64

	// Server.mu guards these.
	tablets    map[catalog.TabletID]*hosted
	unloadedAt map[catalog.TabletID]time.Time

	mu struct {
		sync.Mutex
		counts map[counter]uint64
		logged map[counter]time.Time
		// pacedUntil is when the writes that throttle has slowed will all have gone.
		pacedUntil time.Time
		// seen is what the table's tablets were last told of.
		seenSettings *Settings
		seenRecord   *catalog.Table
		// invalid is the result of a dry run of checked, once checkEnded is closed.
		// Until then it is that of earlier settings.
		checked    *Settings
		checkEnded chan struct{}
		invalid    *minc.Error
		// recheckAt is zero unless a dry run of checked has failed and awaits its
		// repeat. checkReturned is then false while that one's code hangs.
		recheckAt     time.Time
		checkReturned *atomic.Bool
	}
}

// table returns a table's state, making it on first use.
func (s *Server) table(id catalog.TableID) (*table, error) {
	s.mu.RLock()
	t := s.mu.tables[id]
	s.mu.RUnlock()
	if t != nil {
		return t, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	record := s.catalog.Meta().Tables[id]
	if record == nil {
		return nil, ErrTableGone
	}
	if t = s.mu.tables[id]; t == nil {
		t = &table{server: s, id: id, logical: record.LogicalTime, tablets: map[catalog.TabletID]*hosted{}}
		t.unloadedAt = map[catalog.TabletID]time.Time{}
		traced := tracing.With(context.Background(), s.traces)
		t.mincs, t.majcs = s.mincs.NewGroup(traced, t.noteMinc), s.majcs.NewGroup(traced, t.noteMajc)
		t.mu.counts, t.mu.logged = map[counter]uint64{}, map[counter]time.Time{}
		s.mu.tables[id] = t
	}
	return t, nil
}

func (s *Server) allTables() []*table {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.mu.tables))
}

func (s *Server) allHosted() []*hosted {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.mu.hosted))
}

func (t *table) hosted() []*hosted {
	t.server.mu.RLock()
	defer t.server.mu.RUnlock()
	return slices.Collect(maps.Values(t.tablets))
}

// record is nil once the table is deleted.
func (t *table) record() *catalog.Table { return t.server.catalog.Meta().Tables[t.id] }

func (t *table) name() string {
	meta := t.server.catalog.Meta()
	if record := meta.Tables[t.id]; record != nil {
		return meta.FullName(record)
	}
	return "deleted table " + string(t.id)
}

func (t *table) count(c counter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mu.counts[c]++
}

func (t *table) counts() map[counter]uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.mu.counts)
}

func (t *table) noteMinc(ctx context.Context, o minc.Outcome) {
	switch t.server.mincTimes.observe(o); {
	case o.Cause == nil:
	case o.Spill:
		t.noteFailure(ctx, "spill failed", counter{metric: spillFailed}, o.Cause)
	default:
		t.noteFailure(ctx, "minor compaction failed", counter{mincFailed, string(o.Cause.Reason)}, o.Cause)
	}
}

func (t *table) noteMajc(ctx context.Context, o minc.Outcome) {
	if t.server.majcTimes.observe(o); o.Cause != nil {
		t.noteFailure(ctx, "major compaction failed", counter{majcFailed, string(o.Cause.Reason)}, o.Cause)
	}
}

func (t *table) noteFailure(ctx context.Context, message string, c counter, cause *minc.Error) {
	t.mu.Lock()
	t.mu.counts[c]++
	failures, due := t.mu.counts[c], time.Since(t.mu.logged[c]) >= logEvery
	if due {
		t.mu.logged[c] = time.Now()
	}
	t.mu.Unlock()
	if !due {
		return
	}
	attributes := []any{"table", t.name(), "reason", cause.Reason, "failures", failures, "error", guard.Redact(cause)}
	if p, ok := errors.AsType[*guard.Panic](cause); ok {
		attributes = append(attributes, "stack", string(p.Stack))
	} else if e, ok := errors.AsType[*iterator.Error](cause); ok && e.Panicked {
		attributes = append(attributes, "stack", string(e.Stack))
	}
	t.server.logger.ErrorContext(ctx, message, attributes...)
}
