package cluster

import (
	"context"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

// wireStatus is a tserver.Status. It and its parts name records, which the caller's
// own catalog has.
type wireStatus struct {
	tserver.Totals
	Started    time.Time
	LogFailure *wireError `json:",omitempty"`
	Tables     []wireTable
	Running    []tserver.Compaction
}

type wireTable struct {
	ID catalog.TableID
	// Figures has no record, no errors and no tablets.
	Figures    tserver.TableStatus
	Invalid    *wireFailure `json:",omitempty"`
	WritesHeld *wireError   `json:",omitempty"`
	Failing    []wireTablet `json:",omitempty"`
}

type wireTablet struct {
	ID                         catalog.TabletID
	State                      string
	MemoryBytes, ReservedBytes int64        `json:",omitempty"`
	LogSegments, EarlierLogs   int          `json:",omitempty"`
	Failure, MajcFailure       *wireFailure `json:",omitempty"`
}

var (
	tabletsOf = newMethod("tablets", func(h *Host, _ context.Context, table *catalog.TableID) ([]wireTablet, error) {
		return packTablets(h.Tablets(*table)), nil
	})
	compactionsOf = newMethod("compactions", func(h *Host, _ context.Context, _ *none) ([]tserver.Compaction, error) {
		return h.Compactions(), nil
	})
	statusOf = newMethod("status", func(h *Host, ctx context.Context, _ *none) (wireStatus, error) {
		s := h.Status(ctx)
		w := wireStatus{Totals: s.Totals, Started: s.Started, LogFailure: packError(s.LogFailure), Running: s.Running}
		for _, t := range s.Tables {
			table := wireTable{ID: t.Record.ID, WritesHeld: packError(t.WritesHeld), Failing: packTablets(t.Failing)}
			if t.Invalid != nil {
				table.Invalid = packFailure(&minc.Failure{Reason: t.Invalid.Reason, Err: t.Invalid.Err})
			}
			t.Record, t.Invalid, t.WritesHeld, t.Failing = nil, nil, nil, nil
			table.Figures = t
			w.Tables = append(w.Tables, table)
		}
		return w, nil
	})
)

func packTablets(tablets []tserver.TabletStatus) []wireTablet {
	packed := make([]wireTablet, len(tablets))
	for i, t := range tablets {
		packed[i] = wireTablet{
			t.Record.ID, t.State, t.MemoryBytes, t.ReservedBytes, t.LogSegments, t.EarlierLogs,
			packFailure(t.Failure), packFailure(t.MajcFailure),
		}
	}
	return packed
}

// unpackTablets passes over those that this server's catalog does not show.
func (h *Host) unpackTablets(packed []wireTablet) (tablets []tserver.TabletStatus) {
	for _, w := range packed {
		if record := h.catalog.Tablet(w.ID); record != nil {
			tablets = append(tablets, tserver.TabletStatus{
				Record: record, State: w.State, MemoryBytes: w.MemoryBytes, ReservedBytes: w.ReservedBytes,
				LogSegments: w.LogSegments, EarlierLogs: w.EarlierLogs, Failure: w.Failure.unpack(), MajcFailure: w.MajcFailure.unpack(),
			})
		}
	}
	return tablets
}

// TabletsOf is [tserver.Server.Tablets] on a member.
func (h *Host) TabletsOf(ctx context.Context, member *catalog.Member, table catalog.TableID) ([]tserver.TabletStatus, error) {
	packed, err := tabletsOf.call(ctx, h, member, &table)
	return h.unpackTablets(packed), err
}

// CompactionsOf is [tserver.Server.Compactions] on a member.
func (h *Host) CompactionsOf(ctx context.Context, member *catalog.Member) ([]tserver.Compaction, error) {
	return compactionsOf.call(ctx, h, member, &none{})
}

// StatusOf is [tserver.Server.Status] on a member.
func (h *Host) StatusOf(ctx context.Context, member *catalog.Member) (tserver.Status, error) {
	w, err := statusOf.call(ctx, h, member, &none{})
	s := tserver.Status{Totals: w.Totals, Started: w.Started, LogFailure: w.LogFailure.unpack(), Running: w.Running}
	meta := h.catalog.Meta()
	for _, table := range w.Tables {
		t := table.Figures
		t.Record, t.WritesHeld, t.Failing = meta.Tables[table.ID], table.WritesHeld.unpack(), h.unpackTablets(table.Failing)
		if f := table.Invalid.unpack(); f != nil {
			t.Invalid = &minc.Error{Reason: f.Reason, Err: f.Err}
		}
		if t.Record != nil {
			s.Tables = append(s.Tables, t)
		}
	}
	return s, err
}

// Stays says why no server but its owner could take a tablet, or returns nil.
func (h *Host) Stays(t tserver.TabletStatus) error {
	p := &placement{meta: h.catalog.Meta(), members: h.catalog.Members()}
	among, can := p.members, tserver.CanHost
	if t.State != tserver.StateWaiting {
		among = slices.DeleteFunc(p.staying(), func(m *catalog.Member) bool { return m.Run == t.Record.Owner })
	}
	if h.PrivateTo(t) == "" {
		can = tserver.CanReceive
	}
	if to, cause := p.lightest(t.Record, among, can); to == nil {
		return cause
	}
	return nil
}

// PrivateTo returns the server that alone has something of a tablet which cannot be
// copied, if any: all of one that waits, and the logs of one that could not be loaded.
func (h *Host) PrivateTo(t tserver.TabletStatus) (address string) {
	meta, needs := h.catalog.Meta(), t.Record
	if t.State == tserver.StateError {
		needs = &catalog.Tablet{Logs: t.Record.Logs}
	} else if t.State != tserver.StateWaiting {
		return ""
	}
	return meta.ServerOf(meta.HomeOf(needs))
}
