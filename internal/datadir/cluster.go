package datadir

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/security"
	"tabletd/volume"
)

// migratingDir is the embedded catalog's directory once a migration may have published it.
const migratingDir = "catalog.migrating"

// ErrClustered says that a data directory has no catalog of its own.
var ErrClustered = errors.New("it belongs to a server of a cluster, whose catalog is in etcd")

// ErrMigrating says that a data directory is between an embedded server and a cluster.
var ErrMigrating = errors.New("its migration to a cluster did not finish: run the same `tabletd migrate` again")

// has reports whether the directory has an entry.
func has(fsys volume.FS, dir, name string) (bool, error) {
	entries, err := fsys.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.ContainsFunc(entries, func(e volume.DirEntry) bool { return e.Name == name }), err
}

// checkEmbedded refuses a directory that has gone over to a cluster. What cannot
// be read is reported by the steps that need it.
func (d *Dir) checkEmbedded() error {
	if mark, err := readMarker(d.FS, d.Path); err == nil && mark.Private {
		return fmt.Errorf("data directory %s: %w; start it with --etcd and --instance. The commands for a stopped server need an embedded catalog, and cannot work on it", d.Path, ErrClustered)
	}
	if migrating, _ := has(d.FS, d.Path, migratingDir); migrating {
		return fmt.Errorf("data directory %s: %w", d.Path, ErrMigrating)
	}
	return nil
}

// checkNamed refuses to share a data directory.
func (d *Dir) checkNamed(s site, mark marker, marked bool) (err error) {
	if !d.clustered && !mark.Private {
		return nil
	}
	private := mark.Private || s.dir == d.Path
	if !marked && !private && s.dir != "" { // its server may be about to mark it
		private, err = has(d.FS, s.dir, lockName)
	}
	if private {
		return errors.New("it is a server's data directory, which a cluster cannot share: name a place that every server reaches, or leave it out")
	}
	return err
}

func (d *Dir) openClustered(ctx context.Context, o Options) error {
	if o.Address == "" {
		return errors.New("a cluster's server needs an address")
	}
	if err := d.FS.MkdirAll(d.Path); err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	if err := cmp.Or(d.takeLock(), checkRestored(d.FS, d.Path)); err != nil {
		return err
	}
	home, err := d.clusterMarker()
	if err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	if err := d.openShared(ctx, o, home); err != nil {
		return err
	}
	instance := d.Catalog.Meta().Instance.ID
	if !home.Private {
		err = d.dropWrongPassword(ctx)
	} else if home.Instance != instance {
		err = fmt.Errorf("it belongs to instance %s, and etcd has instance %s under this name; nothing was changed: check --etcd and --instance, or use an empty directory",
			home.Instance, instance)
	}
	if err != nil {
		return fmt.Errorf("data directory %s: %w", d.Path, err)
	}
	_, err = d.vetVolumes(ctx, o.Limits, instance)
	return err
}

// clusterMarker returns the marker of a directory that a cluster's server may use,
// which is the zero marker if the directory is new.
func (d *Dir) clusterMarker() (marker, error) {
	mark, err := readMarker(d.FS, d.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) || mark.Private {
		return mark, err
	}
	entries, err := d.FS.ReadDir(d.Path)
	for _, e := range entries { // the catalogs sort first
		switch e.Name {
		case catalogDir:
			return mark, errors.New("it holds an embedded catalog; nothing was changed: `tabletd migrate` turns that instance into a cluster, or use an empty directory")
		case migratingDir:
			return mark, ErrMigrating
		case markerName, filesDir, spillsDir, logsDir:
			return mark, errors.New("it holds a volume's data, and is not the data directory of a cluster's server; nothing was changed: give each server a directory of its own")
		}
	}
	return mark, err
}

// openShared opens the cluster's catalog, and first makes the instance if nothing says that there was one.
func (d *Dir) openShared(ctx context.Context, o Options, home marker) error {
	open := func() (err error) {
		if d.Catalog, err = catalog.Open(ctx, o.Cluster); err != nil && !errors.Is(err, catalog.ErrEmpty) {
			return cmp.Or(catalog.CheckPublished(ctx, o.Cluster), err)
		}
		return err
	}
	if err := open(); !errors.Is(err, catalog.ErrEmpty) || o.SetUp == nil {
		return err
	}
	where, owner := "data directory "+d.Path, home.Instance
	if owner == "" {
		_, err := d.vetVolumes(ctx, o.Limits, "")
		if foreign, ok := errors.AsType[*foreignError](err); ok {
			where, owner = "volume "+foreign.where, foreign.owner
		} else if err != nil {
			return err
		}
	}
	if owner != "" {
		// Another server may have made the instance, and marked the volume, since the first look.
		if err := open(); !errors.Is(err, catalog.ErrEmpty) {
			return err
		}
		return fmt.Errorf("etcd has no instance of this name, but %s belongs to instance %s; nothing was changed: check --etcd and --instance, or restore etcd if it has lost its data", where, owner)
	}
	// Whoever won, and whether or not this write landed, the instance is the one that is there now.
	created := catalog.Initialize(ctx, o.Cluster, o.SetUp)
	err := open()
	if created != nil && errors.Is(err, catalog.ErrEmpty) {
		return fmt.Errorf("create the instance: %w", created)
	}
	return err
}

// dropWrongPassword removes the password that this server generated for an
// instance that another then created. It is called until the directory has a marker,
// so a crash leaves none either.
func (d *Dir) dropWrongPassword(ctx context.Context) error {
	path := filepath.Join(d.Path, RootPasswordFile)
	file, err := d.FS.OpenFile(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	const longest = 4 << 10
	password, err := io.ReadAll(io.NewSectionReader(file, 0, longest))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	right, err := security.NewAuthenticator("", "").Verify(ctx, d.Catalog.Meta(), security.Root, bytes.TrimRight(password, "\r\n"))
	if err != nil || right {
		return err
	}
	if err := d.FS.Remove(path); err != nil {
		return err
	}
	return d.FS.SyncDir(d.Path)
}
