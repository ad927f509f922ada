package rpc

import (
	"context"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/thrift/admin"
)

// Admin returns the TabletAdmin service, for callers in this process.
func (s *Server) Admin() admin.TabletAdmin { return adminHandler{s.handler.manager} }

func (h adminHandler) Status(ctx context.Context, credential []byte) (*admin.ServerStatus, error) {
	return askAdmin(ctx, h, credential, func(who security.Principal) (*admin.ServerStatus, error) {
		s, err := h.manager.Status(ctx, who)
		if err != nil {
			return nil, err
		}
		status := &admin.ServerStatus{
			InstanceId: s.InstanceID, Server: s.Address, Version: s.Version,
			StartedMs: s.Started.UnixMilli(), NowMs: time.Now().UnixMilli(),
			MemoryBudgetBytes: s.BudgetBytes, MemoryUsedBytes: s.MemoryBytes, MemoryReservedBytes: s.ReservedBytes,
			HeldWrites: int32(s.HeldWrites), LogBytes: s.LogBytes, LogLimitBytes: s.LogLimitBytes, LogSegments: int32(s.LogSegments),
			CompletedMincs: int64(s.CompletedMincs), FailedMincs: int64(s.FailedMincs),
			CompletedMajcs: int64(s.CompletedMajcs), FailedMajcs: int64(s.FailedMajcs), QueuedMajcs: int32(s.QueuedMajcs),
			Tables: each(s.Tables, tableToAdmin), Problems: each(s.Troubles, troubleToAdmin),
		}
		if s.Servers != nil {
			status.Servers, status.Copies = each(s.Servers, serverToAdmin), copySummaryToAdmin(s.Copies)
		}
		if s.LogFailure != nil {
			status.LogFailure = new(text(s.LogFailure.Error()))
		}
		names := make(map[catalog.TableID]string, len(s.Tables))
		for _, t := range s.Tables {
			names[t.Record.ID] = t.Name
		}
		for _, c := range s.Compactions {
			if name, exists := names[c.Table]; exists {
				status.Compactions = append(status.Compactions, compactionToAdmin(name, c))
			}
		}
		return status, nil
	})
}

func (h adminHandler) Servers(ctx context.Context, credential []byte) ([]*admin.ServerInfo, error) {
	return askAdmin(ctx, h, credential, func(who security.Principal) ([]*admin.ServerInfo, error) {
		servers, err := h.manager.DescribeServers(ctx, who)
		return each(servers, serverToAdmin), err
	})
}

func serverToAdmin(s manager.Server) *admin.ServerInfo {
	info := &admin.ServerInfo{
		Address: s.Address, HttpAddress: s.HTTPAddress, State: s.State, Manager: s.Manager, Version: s.Version,
		Tablets: int32(s.Tablets), FailingTablets: int32(s.FailingTablets),
		MemoryUsedBytes: s.MemoryBytes, MemoryBudgetBytes: s.BudgetBytes, LogBytes: s.LogBytes, LogLimitBytes: s.LogLimitBytes,
	}
	if !s.Started.IsZero() {
		info.StartedMs, info.UptimeMs = s.Started.UnixMilli(), max(time.Since(s.Started).Milliseconds(), 0)
	}
	if s.Err != nil {
		info.Error = new(text(s.Err.Error()))
	}
	return info
}

func tableToAdmin(t tserver.TableStatus) *admin.TableStatus {
	state := "online"
	switch {
	case t.Record.Offline:
		state = "offline"
	case t.Record.GoingOffline:
		state = "going offline"
	}
	return &admin.TableStatus{
		Name: t.Name, ID: string(t.Record.ID), State: state, TabletStates: t.States,
		Tablets: int32(t.Tablets), FailingTablets: int32(t.FailingTablets), FailedMincs: int64(t.FailedMincs),
		MemtableBytes: t.MemoryBytes, SpilledBytes: t.SpilledBytes, SpillQuotaBytes: t.SpillQuotaBytes,
		Files: int32(t.Files), FileBytes: t.FileBytes, LogSegments: int32(t.LogSegments),
		Invalid: problemToAdmin(t.Name, t.Invalid),
	}
}

func troubleToAdmin(t *manager.Trouble) *admin.Problem {
	return &admin.Problem{
		Kind: t.Kind, Failure: failureToAdmin(t.Failure), Tables: t.Tables, Servers: t.Servers,
		Tablets: int32(t.Tablets), Examples: each(t.Examples, tabletToAdmin),
		MemtableBytes: t.MemoryBytes, SpilledBytes: t.SpilledBytes,
		LogSegments: int32(t.LogSegments), EarlierLogs: int32(t.EarlierLogs), HeldWrites: t.HeldWrites,
	}
}

func repairToAdmin(r *manager.Repair) *admin.Repair {
	if r == nil {
		return nil
	}
	table, namespace := r.Scope.Names()
	return &admin.Repair{
		Scope:  &admin.ConfigScope{Table: table, NamespaceName: namespace},
		Change: &admin.ConfigChange{ToSet: r.Change.Set, ToUnset: r.Change.Unset},
	}
}

func compactionToAdmin(table string, c manager.Compaction) *admin.Compaction {
	kind := "majc"
	if c.Minor {
		kind = "minc"
	}
	running := &admin.Compaction{
		Table: table, PrevEndRow: c.Rows.PrevEndRow, EndRow: c.Rows.EndRow, Kind: kind,
		StartedMs: c.Started.UnixMilli(), EntriesRead: c.EntriesRead, EntriesWritten: c.EntriesWritten,
	}
	if c.Server != "" {
		running.Server = &c.Server
	}
	return running
}
