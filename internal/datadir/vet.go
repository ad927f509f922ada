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
	// The marker comes first: a newer release may keep its catalog elsewhere.
	home, err := readMarker(d.FS, d.Path)
	marked := err == nil
	if !marked && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	instance, err := d.identify(ctx)
	if errors.Is(err, embedded.ErrMissing) || errors.Is(err, catalog.ErrEmpty) {
		instance, err = home.Instance, nil // a lost catalog is reported when it is opened
	}
	if err == nil && marked {
		err = home.checkOwner(instance)
	}
	if err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	if limits.LogVolume != "" {
		if err := d.vetVolume(limits.LogVolume, instance); err != nil {
			return fmt.Errorf("tserver.wal.volume: %w", err)
		}
	}
	for _, location := range limits.Volumes {
		if dir, err := volume.LocalPath(location); err == nil && instance != "" && unreachable(ctx, d.FS, dir) {
			continue // Mount decides whether the server can start without it
		}
		if err := d.vetVolume(location, instance); err != nil {
			return fmt.Errorf("instance.volumes: %w", err)
		}
	}
	return nil
}

func (d *Dir) identify(ctx context.Context) (string, error) {
	store, err := embedded.OpenReadOnly(d.FS, filepath.Join(d.Path, catalogDir))
	if err != nil {
		return "", err
	}
	defer func() { _ = store.Close() }() // only read
	return catalog.Identify(ctx, store)
}

func (d *Dir) vetVolume(location, instance string) error {
	dir, err := volume.LocalPath(location)
	if err != nil {
		return err
	}
	mark, err := readMarker(d.FS, dir)
	if err == nil {
		err = mark.checkOwner(instance)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("volume %s: %w", location, err)
	}
	return nil
}
