package rpc

import (
	"context"
	"time"

	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/thrift/admin"
)

func (h *proxyHandler) ExportTable(ctx context.Context, credential []byte, table, dir string) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		_, err := h.manager.ExportOffline(ctx, who, table, dir)
		return err
	})
}

func (h *proxyHandler) ImportTable(ctx context.Context, credential []byte, table, dir string) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		_, err := h.manager.ImportTable(ctx, who, table, dir, manager.ImportOptions{})
		return err
	})
}

func (h *proxyHandler) ImportDirectory(ctx context.Context, credential []byte, table, dir, failureDir string, setTime bool) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		if who.BySecret() {
			failureDir = "" // the current dialect ignores it
		}
		_, err := h.manager.ImportDirectory(ctx, who, table, dir, manager.ImportOptions{SetTime: setTime, FailureDir: failureDir, Wait: h.manager.OperationWait()})
		return err
	})
}

func (h adminHandler) transfer(ctx context.Context, credential []byte, waitMs int64, call func(security.Principal, time.Duration) (*manager.Transferred, error)) (result *admin.Transferred, _ error) {
	err := h.doWaiting(ctx, credential, waitMs, func(who security.Principal, wait time.Duration) error {
		t, err := call(who, wait)
		if err == nil {
			result = &admin.Transferred{
				Operation: t.Operation, Files: int32(t.Files), Tablets: int32(t.Tablets), Cells: t.Cells, Bytes: t.Bytes, Warnings: each(t.Warnings, text),
			}
		}
		return err
	})
	return result, err
}

func (h adminHandler) ImportFiles(ctx context.Context, credential []byte, table, dir string, options *admin.ImportOptions) (*admin.Transferred, error) {
	return h.transfer(ctx, credential, options.GetWaitMs(), func(who security.Principal, wait time.Duration) (*manager.Transferred, error) {
		return h.manager.Import(ctx, who, table, dir, manager.ImportOptions{
			SetTime: options.GetSetTime(), Wait: wait, DryRun: options.GetDryRun(),
			Change: manager.PropertyChange{Set: options.ToSet, Unset: options.ToUnset},
		})
	})
}

func (h adminHandler) ExportFiles(ctx context.Context, credential []byte, table, dir string, waitMs int64) (*admin.Transferred, error) {
	return h.transfer(ctx, credential, waitMs, func(who security.Principal, wait time.Duration) (*manager.Transferred, error) {
		return h.manager.Export(ctx, who, table, dir, wait)
	})
}

func (h adminHandler) Transfers(ctx context.Context, credential []byte) ([]*admin.Transfer, error) {
	return askAdmin(ctx, h, credential, func(who security.Principal) ([]*admin.Transfer, error) {
		running, err := h.manager.RunningTransfers(who)
		return each(running, func(t manager.Transfer) *admin.Transfer {
			return &admin.Transfer{
				Operation: t.Operation, Table: t.Table, Directory: text(t.Directory), User: t.User, Stage: t.Stage,
				StartedMs: t.Started.UnixMilli(), Cells: t.Cells, ExpectedCells: t.Expected,
			}
		}), err
	})
}
