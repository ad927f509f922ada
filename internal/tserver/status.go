package tserver

import (
	"context"
	"slices"
	"strings"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
)

// checkPatience is how long a status waits for dry runs, of all tables together.
const checkPatience = 500 * time.Millisecond

// shownState is stateOf for a tablet that is Mine.
func (s *Server) shownState(record *catalog.Tablet) (*hosted, string) {
	h, state, _ := s.stateOf(record)
	if state == StateElsewhere {
		state = StateClosing // the server is stopping
	}
	return h, state
}

// OwnerlessState is the state of a cluster's tablet that no live server has.
func OwnerlessState(table *catalog.Table, record *catalog.Tablet) string {
	switch {
	case table.Offline:
		return StateOffline
	case record.Unloaded:
		return StateUnloaded
	}
	return StateWaiting
}

// Tablets describes this server's tablets of a table, in row order.
func (s *Server) Tablets(id catalog.TableID) (all []TabletStatus) {
	for _, record := range s.own(s.catalog.Tablets(id, cell.Extent{})) {
		h, state := s.shownState(record)
		status := TabletStatus{Record: record, State: state, EarlierLogs: len(record.Logs)}
		if slices.Contains(record.Logs, s.run) {
			status.EarlierLogs--
		}
		if h != nil {
			own := h.Status()
			status.MemoryBytes, status.ReservedBytes = own.MemoryBytes, own.ReservedBytes
			if own.OldestSegment != 0 {
				status.LogSegments = int(s.log.Stats().Current - own.OldestSegment + 1)
			}
			status.Failure, status.MajcFailure = h.Mincs().Failure(), h.majc.Failure()
		} else if state == StateError {
			s.mu.RLock()
			status.Failure = s.mu.failed[record.ID]
			s.mu.RUnlock()
		}
		all = append(all, status)
	}
	return all
}

func (s *Server) logBytes() int64 { return s.log.Stats().LiveBytes + s.cleaner.oldLogBytes.Load() }

// Status describes the server and its tables.
func (s *Server) Status(ctx context.Context) Status {
	status := Status{Totals: s.Totals(), Started: s.started, LogFailure: s.log.Broken(), Running: s.Compactions()}
	ctx, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	meta := s.catalog.Meta()
	for id, record := range meta.Tables {
		t, err := s.table(id)
		if err != nil {
			continue
		}
		_ = await(ctx, t.check(ctx)) // past the deadline, the one before it serves
		table := TableStatus{
			Record: record, Name: meta.FullName(record), Invalid: t.invalid(),
			MemoryBytes: t.memoryBytes.Load(), SpilledBytes: t.spilledBytes.Load(), States: map[string]int32{},
		}
		if settings, err := t.settings(); err == nil {
			table.SpillQuotaBytes = settings.SpillQuotaBytes
		}
		for _, tablet := range s.Tablets(id) {
			table.add(tablet)
		}
		// The cause is joined with the failure, which Failing has already.
		if held, ok := t.obstacle(cell.DurabilitySync).cause.(interface{ Unwrap() []error }); ok {
			table.WritesHeld = held.Unwrap()[0]
		}
		for c, n := range t.counts() {
			if c.metric == mincFailed {
				table.FailedMincs += n
			}
		}
		status.Tables = append(status.Tables, table)
	}
	slices.SortFunc(status.Tables, func(a, b TableStatus) int { return strings.Compare(a.Name, b.Name) })
	return status
}

func (t *TableStatus) add(tablet TabletStatus) {
	files := tablet.Record.Flushed()
	t.Tablets++
	t.States[tablet.State]++
	t.Files += len(files)
	t.FileBytes += catalog.TotalBytes(files)
	t.LogSegments = max(t.LogSegments, tablet.LogSegments)
	if tablet.Failure != nil {
		t.FailingTablets++
	}
	if tablet.Failure != nil || tablet.MajcFailure != nil {
		t.Failing = append(t.Failing, tablet)
	}
}
