package rpc

import (
	"context"
	"errors"

	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/thrift/admin"
)

func askBackups[T any](ctx context.Context, h adminHandler, credential []byte, call func(manager.Backups) (T, error)) (T, error) {
	result, err := asCaller(ctx, h.manager, credential, func(who security.Principal) (none T, _ error) {
		backups, err := h.manager.Backups(who)
		if err != nil {
			return none, err
		}
		return call(backups)
	})
	switch {
	case errors.Is(err, tserver.ErrUnreadablePiece):
		return result, &admin.NotFound{Msg: text(err.Error())}
	case errors.Is(err, tserver.ErrInvalid):
		return result, &admin.InvalidArgument{Msg: text(err.Error())}
	}
	return result, adminError(err)
}

func (h adminHandler) BeginBackup(ctx context.Context, credential []byte) (*admin.Backup, error) {
	return askBackups(ctx, h, credential, func(backups manager.Backups) (*admin.Backup, error) {
		b, err := backups.BeginBackup(ctx)
		if err != nil {
			return nil, err
		}
		return &admin.Backup{
			ID: b.ID, InstanceId: b.Instance, Run: string(b.Run), TakenMs: b.Taken.UnixMilli(), IdleMs: b.Idle.Milliseconds(),
			Pieces:   each(b.Pieces, func(p tserver.Piece) *admin.BackupPiece { return &admin.BackupPiece{Name: p.Name, Size: p.Size} }),
			Warnings: b.Warnings,
		}, nil
	})
}

func (h adminHandler) ChecksumBackupPiece(ctx context.Context, credential []byte, backup, piece string) ([]byte, error) {
	return askBackups(ctx, h, credential, func(backups manager.Backups) ([]byte, error) {
		return backups.ChecksumPiece(ctx, backup, piece)
	})
}

func (h adminHandler) ReadBackupPiece(ctx context.Context, credential []byte, backup, piece string, offset int64, length int32) ([]byte, error) {
	return askBackups(ctx, h, credential, func(backups manager.Backups) ([]byte, error) {
		return backups.ReadPiece(ctx, backup, piece, offset, int(length))
	})
}

func (h adminHandler) ReleaseBackupLogs(ctx context.Context, credential []byte, backup string) error {
	_, err := askBackups(ctx, h, credential, func(backups manager.Backups) (none struct{}, _ error) {
		return none, backups.ReleaseBackupLogs(backup)
	})
	return err
}

func (h adminHandler) EndBackup(ctx context.Context, credential []byte, backup string) error {
	_, err := askBackups(ctx, h, credential, func(backups manager.Backups) (none struct{}, _ error) {
		backups.EndBackup(backup)
		return none, nil
	})
	return err
}
