package rpc

import (
	"context"
	"math"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/minc"
	"tabletd/thrift/admin"
)

// adminHandler is the TabletAdmin service.
type adminHandler struct{ manager *manager.Manager }

func askAdmin[T any](ctx context.Context, h adminHandler, credential []byte, call func(security.Principal) (T, error)) (T, error) {
	result, err := asCaller(ctx, h.manager, credential, call)
	return result, adminError(err)
}

func (h adminHandler) do(ctx context.Context, credential []byte, call func(security.Principal) error) error {
	_, err := askAdmin(ctx, h, credential, func(who security.Principal) (struct{}, error) { return struct{}{}, call(who) })
	return err
}

// doWaiting runs a call that may wait for a repair.
func (h adminHandler) doWaiting(ctx context.Context, credential []byte, waitMs int64, call func(security.Principal, time.Duration) error) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		if waitMs < 0 {
			return manager.Invalidf("waitMs is %d: it must not be negative", waitMs)
		}
		return call(who, milliseconds(waitMs))
	})
}

func (h adminHandler) Flush(ctx context.Context, credential []byte, table string, options *admin.TabletOptions) error {
	return h.doWaiting(ctx, credential, options.GetWaitMs(), func(who security.Principal, wait time.Duration) error {
		return h.manager.FlushTablets(ctx, who, table, options.Row, wait)
	})
}

func (h adminHandler) Unload(ctx context.Context, credential []byte, table string, options *admin.TabletOptions) error {
	return h.doWaiting(ctx, credential, options.GetWaitMs(), func(who security.Principal, wait time.Duration) error {
		return h.manager.Unload(ctx, who, table, options.Row, wait)
	})
}

func (h adminHandler) Load(ctx context.Context, credential []byte, table string, options *admin.TabletOptions) error {
	return h.doWaiting(ctx, credential, options.GetWaitMs(), func(who security.Principal, wait time.Duration) error {
		return h.manager.Load(ctx, who, table, options.Row, wait)
	})
}

func (h adminHandler) Split(ctx context.Context, credential []byte, table string, rows [][]byte, waitMs int64) error {
	return h.doWaiting(ctx, credential, waitMs, func(who security.Principal, wait time.Duration) error {
		return h.manager.Split(ctx, who, table, rows, wait)
	})
}

func (h adminHandler) Move(ctx context.Context, credential []byte, table string, row []byte, server string, waitMs int64) error {
	return h.doWaiting(ctx, credential, waitMs, func(who security.Principal, wait time.Duration) error {
		return h.manager.Move(ctx, who, table, row, server, wait)
	})
}

func (h adminHandler) Drain(ctx context.Context, credential []byte, server string, options *admin.DrainOptions) error {
	return h.doWaiting(ctx, credential, options.GetWaitMs(), func(who security.Principal, wait time.Duration) error {
		if options.GetCancel() {
			return h.manager.Undrain(ctx, who, server)
		}
		return h.manager.Drain(ctx, who, server, wait)
	})
}

func (h adminHandler) Tablets(ctx context.Context, credential []byte, table string) ([]*admin.TabletInfo, error) {
	return askAdmin(ctx, h, credential, func(who security.Principal) ([]*admin.TabletInfo, error) {
		tablets, err := h.manager.Tablets(ctx, who, table)
		return each(tablets, tabletToAdmin), err
	})
}

func tabletToAdmin(t manager.Tablet) *admin.TabletInfo {
	files, spills := t.Record.Flushed(), t.Record.Spills()
	info := &admin.TabletInfo{
		ID: int64(t.Record.ID), PrevEndRow: t.Record.Rows.PrevEndRow, EndRow: t.Record.Rows.EndRow,
		Table: t.Table, Server: t.Server, State: t.State, FlushId: int64(t.Record.FlushID),
		Files: int32(len(files)), FileBytes: catalog.TotalBytes(files),
		Spills: int32(len(spills)), SpilledBytes: catalog.TotalBytes(spills),
		MemtableBytes: t.MemoryBytes, ReservedBytes: t.ReservedBytes,
		LogSegments: int32(t.LogSegments), EarlierLogs: int32(t.EarlierLogs),
		Failure: failureToAdmin(t.Failure), MajcFailure: failureToAdmin(t.MajcFailure),
	}
	if t.Copies != nil {
		info.Copies = each(t.Copies, copyToAdmin)
	}
	if t.WantedStandbys > 0 {
		info.WantedStandbys = new(int32(t.WantedStandbys))
	}
	if t.Reason != nil {
		info.Reason = new(text(t.Reason.Error()))
	}
	return info
}

func failureToAdmin(f *manager.Failure) *admin.Failure {
	if f == nil {
		return nil
	}
	failure := &admin.Failure{
		Reason: string(f.Reason), Message: text(f.Message), Key: codec.KeyToProxy(f.Key),
		Attempts: int32(min(f.Attempts, math.MaxInt32)), Repair: repairToAdmin(f.Repair),
	}
	if !f.Since.IsZero() {
		failure.SinceMs = f.Since.UnixMilli()
	}
	if f.Property != "" {
		failure.Property = &f.Property
	}
	if f.Iterator != "" {
		failure.Iterator = &f.Iterator
	}
	if !f.NextRetry.IsZero() {
		failure.NextRetryMs = new(f.NextRetry.UnixMilli())
	}
	return failure
}

// inScope runs a call on a scope's properties.
func inScope[T any](ctx context.Context, h adminHandler, credential []byte, scope *admin.ConfigScope, call func(security.Principal, manager.Scope) (T, error)) (T, error) {
	return askAdmin(ctx, h, credential, func(who security.Principal) (none T, _ error) {
		switch {
		case scope.Table != nil && scope.NamespaceName != nil:
			return none, manager.Invalidf("the scope names both a table and a namespace")
		case scope.Table != nil:
			return call(who, manager.TableScope(*scope.Table))
		case scope.NamespaceName != nil:
			return call(who, manager.NamespaceScope(*scope.NamespaceName))
		}
		return call(who, manager.SystemScope())
	})
}

func (h adminHandler) UpdateConfig(ctx context.Context, credential []byte, scope *admin.ConfigScope, change *admin.ConfigChange) error {
	_, err := inScope(ctx, h, credential, scope, func(who security.Principal, scope manager.Scope) (none struct{}, _ error) {
		for _, key := range change.ToUnset {
			if _, both := change.ToSet[key]; both {
				return none, manager.Invalidf("property %.120q is both set and unset", key)
			}
		}
		return none, h.manager.Configure(ctx, who, scope, manager.PropertyChange{Set: change.ToSet, Unset: change.ToUnset, Force: change.Force})
	})
	return err
}

func (h adminHandler) GetConfig(ctx context.Context, credential []byte, scope *admin.ConfigScope) (*admin.Config, error) {
	return inScope(ctx, h, credential, scope, func(who security.Principal, scope manager.Scope) (*admin.Config, error) {
		effective, own, err := h.manager.Properties(who, scope)
		return &admin.Config{Effective: effective, Own: own}, err
	})
}

func (h adminHandler) CheckConfig(ctx context.Context, credential []byte, scope *admin.ConfigScope) ([]*admin.ConfigProblem, error) {
	return inScope(ctx, h, credential, scope, func(who security.Principal, scope manager.Scope) ([]*admin.ConfigProblem, error) {
		problems, err := h.manager.Problems(ctx, who, scope)
		return each(problems, func(p manager.Problem) *admin.ConfigProblem { return problemToAdmin(p.Table, p.Err) }), err
	})
}

func problemToAdmin(table string, err *minc.Error) *admin.ConfigProblem {
	if err == nil {
		return nil
	}
	return &admin.ConfigProblem{Table: table, Reason: string(err.Reason), Message: text(err.Error())}
}
