package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/config"
	"tabletd/volume"
)

// vet refuses a newer format or another instance's volume before anything is
// written. Even opening the catalog for writing replaces its files.
func (d *Dir) vet(ctx context.Context, limits config.Server) error {
	if err := checkRestored(d.FS, d.Path); err != nil {
		return err
	}
	// The marker comes first: a newer release may keep its catalog elsewhere.
	home, err := readMarker(d.FS, d.Path)
	marked := err == nil
	if !marked && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	var instance string
	snapshot, err := d.peek(ctx)
	if err == nil {
		instance = snapshot.Meta.Instance.ID
	} else if errors.Is(err, embedded.ErrMissing) || errors.Is(err, catalog.ErrEmpty) {
		instance, err = home.Instance, nil // a lost catalog is reported when it is opened
	}
	if err == nil && marked {
		err = home.checkOwner(instance)
	}
	if err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	dirs := map[catalog.VolumeID]string{home.Volume: d.Path}
	if limits.LogVolume != "" {
		if err := d.vetVolume(limits.LogVolume, instance, dirs); err != nil {
			return fmt.Errorf("tserver.wal.volume: %w", err)
		}
	}
	for _, location := range limits.Volumes {
		if dir, err := volume.LocalPath(location); err == nil && instance != "" && unreachable(ctx, d.FS, dir) {
			continue // Mount decides whether the server can start without it
		}
		if err := d.vetVolume(location, instance, dirs); err != nil {
			return fmt.Errorf("instance.volumes: %w", err)
		}
	}
	if snapshot == nil {
		return nil
	}
	return d.vetVersions(ctx, snapshot, dirs)
}

// peek reads the catalog, and writes nothing.
func (d *Dir) peek(ctx context.Context) (*catalog.Snapshot, error) {
	store, err := embedded.OpenReadOnly(d.FS, filepath.Join(d.Path, catalogDir))
	if err != nil {
		return nil, err
	}
	defer func() { _ = store.Close() }() // only read
	c, err := catalog.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Snapshot(func() {}), nil
}

// vetVolume adds a volume that has a marker to dirs.
func (d *Dir) vetVolume(location, instance string, dirs map[catalog.VolumeID]string) error {
	dir, err := volume.LocalPath(location)
	if err != nil {
		return err
	}
	mark, err := readMarker(d.FS, dir)
	if err == nil {
		dirs[mark.Volume], err = dir, mark.checkOwner(instance)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("volume %s: %w", location, err)
	}
	return nil
}
