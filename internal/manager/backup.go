package manager

import (
	"context"

	"tabletd/internal/security"
	"tabletd/internal/tserver"
)

// Backups is the part of a [Host] that serves copies of the instance.
type Backups interface {
	BeginBackup(ctx context.Context) (*tserver.Backup, error)
	ChecksumPiece(ctx context.Context, id, name string) ([]byte, error)
	ReadPiece(ctx context.Context, id, name string, offset int64, length int) ([]byte, error)
	ReleaseBackupLogs(id string) error
	EndBackup(id string)
}

// Backups returns the host's, for one call. A backup shows every cell whatever
// its label, so each call needs the system permission.
func (m *Manager) Backups(who security.Principal) (Backups, error) {
	if _, err := atSystem(m.catalog.Meta(), who, security.ToOperate); err != nil {
		return nil, err
	}
	return m.host, nil
}
