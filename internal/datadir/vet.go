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
		err = home.checkOwner(d.Path, instance)
	}
	if err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	dirs, err := d.vetVolumes(ctx, limits, instance)
	if err != nil || snapshot == nil {
		return err
	}
	dirs[home.Volume] = d.Path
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

// vetVolumes checks the markers of the configured volumes, and returns the directories
// of the local ones that have a marker. An empty instance is one not yet created.
func (d *Dir) vetVolumes(ctx context.Context, limits config.Server, instance string) (map[catalog.VolumeID]string, error) {
	dirs := map[catalog.VolumeID]string{}
	vet := func(location string, optional bool) error {
		s, err := d.locate(location, limits.S3)
		if err != nil || optional && s.unreachable(ctx) {
			return err // Mount decides whether the server can start without it
		}
		mark, err := s.readMarker(ctx)
		if err == nil && s.dir != "" {
			dirs[mark.Volume] = s.dir
		}
		if missing := errors.Is(err, fs.ErrNotExist); err == nil || missing {
			if err = d.checkNamed(s, mark, !missing); err == nil && !missing {
				err = mark.checkOwner(s.uri, instance)
			}
		}
		if err != nil {
			return fmt.Errorf("volume %s: %w", location, err)
		}
		return nil
	}
	if limits.LogVolume != "" {
		if err := vet(limits.LogVolume, false); err != nil {
			return nil, fmt.Errorf("tserver.wal.volume: %w", err)
		}
	}
	for _, location := range limits.Volumes {
		if err := vet(location, instance != ""); err != nil {
			return nil, fmt.Errorf("instance.volumes: %w", err)
		}
	}
	return dirs, nil
}
