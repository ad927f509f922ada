// Package datadir opens a data directory: its lock, its catalog and the volumes
// that the instance stores files on.
//
// Invariants:
//   - One process at a time has a data directory open.
//   - A directory that has ever held an instance is never given a new one, and a
//     volume serves only the instance that its marker names (K5).
//   - A cluster's server shares every volume that is configured, and never its data
//     directory. Servers that mark a shared volume at once agree on one marker.
//   - A directory serves either an embedded catalog or a cluster, and only a
//     migration turns the first into the second.
//   - A newer format, or another instance's volume, is refused with nothing changed.
//
// Only Open and Mount change a Dir, so the package holds no locks.
package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/config"
	"tabletd/internal/guard"
	"tabletd/internal/s3"
	"tabletd/volume"
)

// What a data directory holds besides being a volume.
const (
	lockName   = "LOCK"
	catalogDir = "catalog"
	// RootPasswordFile holds the password that the first start generated, if it did.
	RootPasswordFile = "root-password"
)

// Dir is an open data directory.
type Dir struct {
	Path    string
	FS      volume.FS
	Catalog *catalog.Catalog

	store catalog.Store
	lock  io.Closer
	// clustered says that the configured volumes are shared, and address is then the server's.
	clustered bool
	address   string
	// objects is opened for the first s3:// volume.
	objects *s3.Store
	// beforeMarking, if set, is told the id that a new volume is about to get.
	beforeMarking func(catalog.VolumeID) error
}

// Options says how to open a directory.
type Options struct {
	FS   volume.FS
	Path string
	// SetUp fills in a new instance. If it is nil, there must be one already.
	SetUp func(*catalog.Meta) error
	// ReadOnly takes the lock, and writes nothing else.
	ReadOnly bool
	// Limits names the volumes that will be mounted, so that a wrong one is
	// refused before the directory is changed.
	Limits config.Server
	// Cluster, if set, holds the catalog. Dir.Close closes it, as does an Open that fails.
	Cluster catalog.Shared
	// Address is that of a cluster's server, to which the directory is private.
	Address string
}

// Open locks a directory and opens its catalog.
func Open(ctx context.Context, o Options) (*Dir, error) {
	d := &Dir{FS: guard.FS(o.FS), store: o.Cluster, clustered: o.Cluster != nil, address: o.Address}
	opened := false
	defer func() {
		if !opened {
			_ = d.Close() // the first error says more
		}
	}()
	var err error
	if d.Path, err = filepath.Abs(o.Path); err != nil {
		return nil, err
	}
	open := d.openEmbedded
	if d.clustered {
		open = d.openClustered
	}
	if err := open(ctx, o); err != nil {
		return nil, err
	}
	opened = true
	return d, nil
}

func (d *Dir) openEmbedded(ctx context.Context, o Options) (err error) {
	if o.SetUp != nil {
		err = d.FS.MkdirAll(d.Path)
	} else {
		_, err = d.FS.ReadDir(filepath.Join(d.Path, catalogDir))
		if errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(checkRestored(d.FS, d.Path), d.checkEmbedded(), fmt.Errorf("%s is not a tabletd data directory: it has no catalog", d.Path))
		}
	}
	if err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	if err := d.takeLock(); err != nil {
		return err
	}
	if err := d.checkEmbedded(); err != nil {
		return err
	}
	if !o.ReadOnly {
		if err := d.vet(ctx, o.Limits); err != nil {
			return err
		}
	}
	if err := d.openCatalog(ctx, o); err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	return nil
}

func (d *Dir) takeLock() (err error) {
	if d.lock, err = d.FS.Lock(filepath.Join(d.Path, lockName)); errors.Is(err, volume.ErrLocked) {
		return fmt.Errorf("data directory %s is in use by another tabletd; stop that one, or choose another directory: %w", d.Path, volume.ErrLocked)
	} else if err != nil {
		return fmt.Errorf("lock data directory %s: %w", d.Path, err)
	}
	return nil
}

func (d *Dir) openCatalog(ctx context.Context, o Options) error {
	used, err := holdsData(d.FS, d.Path)
	if err != nil {
		return err
	}
	open := embedded.Open
	if o.ReadOnly {
		open = embedded.OpenReadOnly
	} else if !used && o.SetUp != nil {
		open = embedded.Create
	}
	store, err := open(d.FS, filepath.Join(d.Path, catalogDir))
	if err == nil {
		d.store = store
		d.Catalog, err = catalog.Open(ctx, store)
	}
	if !errors.Is(err, embedded.ErrMissing) && !errors.Is(err, catalog.ErrEmpty) {
		return err
	}
	if used {
		return fmt.Errorf("it holds an instance's data, but the catalog in %s/ is missing; nothing was deleted: restore the catalog, or start with an empty directory", catalogDir)
	}
	if o.SetUp == nil {
		return err
	}
	if err := catalog.Initialize(ctx, store, o.SetUp); err != nil {
		return fmt.Errorf("create the instance: %w", err)
	}
	d.Catalog, err = catalog.Open(ctx, store)
	return err
}

// holdsData reports whether dir has been a volume.
func holdsData(fsys volume.FS, dir string) (bool, error) {
	entries, err := fsys.ReadDir(dir)
	for _, e := range entries {
		switch e.Name {
		case markerName, filesDir, spillsDir, logsDir:
			return true, nil
		}
	}
	return false, err
}

// Close closes the catalog and its store, and gives up the lock.
func (d *Dir) Close() error {
	var err error
	if d.Catalog != nil {
		d.Catalog.Close()
	}
	if d.store != nil {
		err = d.store.Close()
	}
	if d.objects != nil {
		d.objects.Close()
	}
	if d.lock != nil {
		err = errors.Join(err, d.lock.Close())
	}
	return err
}
