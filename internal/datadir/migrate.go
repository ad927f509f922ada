package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/internal/config"
	"tabletd/internal/guard"
	"tabletd/volume"
)

// Stage is how far a data directory has gone over to a cluster. Each step is one rename.
type Stage int

// The stages.
const (
	// Embedded can start only an embedded server.
	Embedded Stage = iota
	// Retired can start no server.
	Retired
	// Clustered can start only a cluster's server.
	Clustered
)

// Migrating is a locked data directory on its way to a cluster. Its embedded
// catalog is never written.
type Migrating struct {
	Path, Instance string
	Stage          Stage
	// Snapshot and Usage are the embedded catalog's, and nil once it is Clustered.
	Snapshot *catalog.Snapshot
	Usage    *catalog.Usage

	dir      *Dir
	marker   marker
	limits   config.Server
	attempts attempts
}

// OpenMigrating locks a directory. limits names the cluster's volumes. The caller closes the result.
func OpenMigrating(ctx context.Context, fsys volume.FS, dir string, limits config.Server) (_ *Migrating, err error) {
	d := &Dir{FS: guard.FS(fsys), clustered: true}
	if d.Path, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if _, err := readMarker(d.FS, d.Path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not the data directory of a server that has run: it has no %s", d.Path, markerName)
	}
	if err := d.takeLock(); err != nil {
		return nil, err
	}
	m := &Migrating{Path: d.Path, dir: d, limits: limits}
	d.beforeMarking = m.noteMarking
	if err = checkRestored(d.FS, d.Path); err == nil {
		if err = m.read(ctx); err != nil {
			err = fmt.Errorf("data directory %s: %w", d.Path, err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return m, nil
}

func (m *Migrating) read(ctx context.Context) (err error) {
	d := m.dir
	if m.marker, err = readMarker(d.FS, d.Path); err != nil {
		return err
	}
	if m.Instance = m.marker.Instance; m.marker.Private {
		m.Stage = Clustered
		return nil
	}
	if err := m.readAttempts(); err != nil {
		return err
	}
	name := catalogDir
	if retired, err := has(d.FS, d.Path, migratingDir); err != nil {
		return err
	} else if retired {
		m.Stage, name = Retired, migratingDir
	}
	store, err := embedded.OpenReadOnly(d.FS, filepath.Join(d.Path, name))
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // only read
	if d.Catalog, err = catalog.Open(ctx, store); err != nil {
		return err
	}
	m.Snapshot = d.Catalog.Snapshot(func() {})
	if m.Usage, err = d.Catalog.Usage(ctx); err != nil {
		return err
	}
	return m.marker.checkOwner(d.Path, m.Snapshot.Meta.Instance.ID)
}

// CheckVolumes refuses volumes that the cluster cannot have, and writes nothing. That
// includes one that another migration has marked. begun says that an attempt has claimed the name.
func (m *Migrating) CheckVolumes(ctx context.Context, begun bool) error {
	if _, err := m.dir.vetVolumes(ctx, m.limits, m.Instance); err != nil {
		return err
	}
	vs, err := m.dir.mount(ctx, config.Server{Volumes: m.named(), S3: m.limits.S3}, false)
	if err != nil {
		return err
	}
	return m.checkMarkers(vs, begun)
}

func (m *Migrating) checkMarkers(vs *Volumes, begun bool) error {
	for _, v := range vs.All {
		ours := m.Snapshot.Meta.Volumes[v.ID] != nil || begun && slices.Contains(m.attempts.Marked, v.ID)
		if v.Shared && !ours {
			return fmt.Errorf("volume %s was marked by another migration of this instance, or of a copy of it; nothing was changed: finish that one, or name an empty volume", v.URI)
		}
	}
	return nil
}

func (m *Migrating) named() []string {
	return slices.DeleteFunc(append([]string{m.limits.LogVolume}, m.limits.Volumes...), func(uri string) bool { return uri == "" })
}

// Mount returns the volumes as the cluster's first server will see them, the data
// directory first. With claim, it marks the new ones.
func (m *Migrating) Mount(ctx context.Context, claim bool) (*Volumes, error) {
	vs, err := m.dir.mount(ctx, m.limits, claim)
	if err == nil && claim {
		err = m.checkMarkers(vs, true) // another may have been first since the check
	}
	if err != nil {
		return nil, err
	}
	return vs, errors.Join(vs.Missing...)
}

// Former returns a volume that the cluster will not have, from where it was last seen.
func (m *Migrating) Former(ctx context.Context, id catalog.VolumeID) (*Volume, error) {
	known := m.Snapshot.Meta.Volumes[id]
	if known == nil {
		return nil, fmt.Errorf("the catalog does not say where volume %s is", id)
	}
	s, err := m.dir.locate(known.URI, m.limits.S3)
	if err != nil {
		return nil, err
	}
	mark, err := s.readMarker(ctx)
	if err == nil && (mark.Instance != m.Instance || mark.Volume != id) {
		err = errors.New("another volume is there now")
	}
	if err != nil {
		return nil, fmt.Errorf("volume %s, last seen at %s, has data in use and is not available: %w", id, known.URI, err)
	}
	return s.volume(id, false), nil
}

// Retire ends the embedded instance. It comes before the cluster's is published, so
// that the two never run at once.
func (m *Migrating) Retire() error {
	if m.Stage == Embedded {
		if err := m.dir.FS.Rename(filepath.Join(m.Path, catalogDir), filepath.Join(m.Path, migratingDir)); err != nil {
			return err
		}
		m.Stage = Retired
	}
	return m.dir.FS.SyncDir(m.Path)
}

// Finish hands the directory to the cluster, and deletes the embedded catalog.
func (m *Migrating) Finish() error {
	fsys, retired := m.dir.FS, filepath.Join(m.Path, migratingDir)
	if left, err := has(fsys, m.Path, migratingDir); err != nil || !left {
		return err
	}
	if err := fsys.Remove(m.attemptsPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	m.marker.Private = true
	if err := writeMarker(fsys, m.Path, m.marker); err != nil {
		return err
	}
	m.Stage = Clustered
	entries, err := fsys.ReadDir(retired)
	for i := 0; err == nil && i < len(entries); i++ {
		err = fsys.Remove(filepath.Join(retired, entries[i].Name))
	}
	if err == nil {
		err = fsys.Remove(retired)
	}
	if err != nil {
		return err
	}
	return fsys.SyncDir(m.Path)
}

// Close gives up the lock.
func (m *Migrating) Close() error { return m.dir.Close() }

// IsSpill reports whether a file belongs beside the log.
func IsSpill(name string) bool { return path.Dir(name) == spillsDir }
