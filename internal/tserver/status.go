package tserver

import (
	"context"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/catalog"
)

// Tablets describes a table's tablets, in row order.
func (s *Server) Tablets(id catalog.TableID) []TabletStatus {
	records := s.catalog.Tablets(id, cell.Extent{})
	all := make([]TabletStatus, len(records))
	for i, record := range records {
		h, state, _ := s.stateOf(record)
		status := TabletStatus{Record: record, State: state}
		if h != nil {
			own := h.Status()
			status.MemoryBytes, status.ReservedBytes = own.MemoryBytes, own.ReservedBytes
			status.Failure, status.MajcFailure = h.Mincs().Failure(), h.majc.Failure()
		} else if state == StateError {
			s.mu.RLock()
			status.Failure = s.mu.failed[record.ID]
			s.mu.RUnlock()
		}
		all[i] = status
	}
	return all
}

func (s *Server) logBytes() int64 { return s.log.Stats().LiveBytes + s.cleaner.oldLogBytes.Load() }

// Status describes the server and its tables.
func (s *Server) Status(ctx context.Context) Status {
	status := Status{
		Started: s.started, BudgetBytes: s.limits().MemoryBytes, LogBytes: s.logBytes(),
		MemoryBytes: s.budget.used.Load(), ReservedBytes: s.budget.reserved.Load(),
	}
	meta := s.catalog.Meta()
	for id, record := range meta.Tables {
		t, err := s.table(id)
		if err != nil {
			continue
		}
		table := TableStatus{
			Record: record, Name: meta.FullName(record), Invalid: t.invalid(ctx),
			MemoryBytes: t.memoryBytes.Load(), SpilledBytes: t.spilledBytes.Load(),
		}
		for _, tablet := range s.Tablets(id) {
			table.Tablets++
			table.FileBytes += catalog.TotalBytes(tablet.Record.Flushed())
			if tablet.Failure != nil {
				table.FailingTablets++
			}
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
