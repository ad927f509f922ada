package datadir

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/logrecord"
	"tabletd/internal/sstable"
	"tabletd/internal/wal"
	"tabletd/volume"
)

const (
	// A start gives up looking at a volume's versions once that has hung for the
	// first of these, or has taken the second. Each reader checks versions too.
	versionStallTimeout = 2 * markerTimeout
	versionTimeout      = 10 * time.Second
)

// vetVersions refuses a file or a log of a newer format, if a tablet needs it and
// it is on one of these volumes. What cannot be read is for its tablet to report.
func (d *Dir) vetVersions(ctx context.Context, s *catalog.Snapshot, dirs map[catalog.VolumeID]string) error {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	files := s.Files()
	var volumes errgroup.Group
	for id, dir := range dirs {
		volumes.Go(func() error {
			var progress guard.Progress
			var newer error
			if guard.Run(ctx, versionStallTimeout, &progress, func() error {
				newer = d.versionsOn(ctx, &Volume{Volume: volume.OnFS(d.FS, dir), ID: id, Dir: dir}, s, files, &progress)
				return nil
			}) != nil {
				return nil
			}
			return newer
		})
	}
	if err := volumes.Wait(); err != nil {
		return fmt.Errorf("%w; nothing was changed: use the release that wrote it, or a later one", err)
	}
	return nil
}

func (d *Dir) versionsOn(ctx context.Context, v *Volume, s *catalog.Snapshot, files map[catalog.File]int64, progress *guard.Progress) error {
	for _, id := range s.Logs() {
		if run := s.Meta.Runs[id]; run != nil && run.LogVolume == v.ID && ctx.Err() == nil {
			if err := wal.CheckVersion(d.FS, v.LogDir(id), string(id), logrecord.CheckVersion); err != nil {
				return err
			}
			progress.Tick()
		}
	}
	for file := range files {
		if file.Volume != v.ID {
			continue
		}
		progress.Tick()
		if object, err := v.Open(ctx, file.Name); err == nil {
			err = sstable.CheckVersion(object)
			_ = object.Close() // only read
			if err != nil {
				return fmt.Errorf("%s/%s: %w", v.Dir, file.Name, err)
			}
		}
	}
	return nil
}
