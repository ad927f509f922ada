package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/volume"
)

// The directories of a volume.
const (
	filesDir  = "files"
	spillsDir = "spills"
	logsDir   = "wal"

	fileSuffix = ".tsf"
)

// Volume is a volume whose marker is checked before its files are touched.
type Volume struct {
	volume.Volume
	ID       catalog.VolumeID
	URI, Dir string
}

// LogsDir returns the directory that holds the logs.
func (v *Volume) LogsDir() string { return filepath.Join(v.Dir, logsDir) }

// LogDir returns the directory of a run's log.
func (v *Volume) LogDir(run catalog.RunID) string { return filepath.Join(v.LogsDir(), string(run)) }

// FileName names the nth file that a run writes.
func FileName(spill bool, table catalog.TableID, run catalog.RunID, n uint64) string {
	dir := filesDir
	if spill {
		dir = spillsDir
	}
	return fmt.Sprintf("%s/%s_%s_%d%s", dir, table, run, n, fileSuffix)
}

// WriterOf returns the run that wrote a file, or "" if the name is none of ours.
func WriterOf(name string) catalog.RunID {
	if parts := strings.Split(path.Base(name), "_"); len(parts) == 3 && strings.HasSuffix(name, fileSuffix) {
		return catalog.RunID(parts[1])
	}
	return ""
}

// Volumes is the volumes that a server can reach.
type Volumes struct {
	// All holds each volume once, the data directory among them.
	All []*Volume
	// ForFiles are those that new files may go to.
	ForFiles []*Volume
	// Log takes the log and the spills.
	Log *Volume
	// Missing says why configured volumes are left out.
	Missing []error

	catalog *catalog.Catalog
}

// Get returns a volume, or an error that says where it was last seen.
func (vs *Volumes) Get(id catalog.VolumeID) (*Volume, error) {
	for _, v := range vs.All {
		if v.ID == id {
			return v, nil
		}
	}
	where := "an unknown place"
	if known := vs.catalog.Meta().Volumes[id]; known != nil {
		where = known.URI
	}
	return nil, fmt.Errorf("volume %s, last seen at %s, is not available: mount it, name it in instance.volumes or tserver.wal.volume, and restart", id, where)
}

// errUnmounted is a place where a volume in use was, and nothing is now.
var errUnmounted = errors.New("it had data in use and now has no marker: is its disk mounted?")

// Mount checks the markers of the configured volumes. With claim, it marks the
// new ones and records them all in the catalog; without, it writes nothing.
func (d *Dir) Mount(ctx context.Context, limits config.Server, claim bool) (*Volumes, error) {
	m := &mounter{dir: d, claim: claim, volumes: &Volumes{catalog: d.Catalog}}
	home, err := m.mount(d.Path)
	if err != nil {
		return nil, err
	}
	vs := m.volumes
	if vs.Log = home; limits.LogVolume != "" {
		if vs.Log, err = m.mount(limits.LogVolume); err != nil {
			return nil, fmt.Errorf("tserver.wal.volume: %w", err)
		}
	}
	if len(limits.Volumes) == 0 {
		vs.ForFiles = []*Volume{home}
	}
	for _, uri := range limits.Volumes {
		switch v, err := m.mountForFiles(ctx, uri); {
		case errors.Is(err, errUnmounted) || !claim && errors.Is(err, fs.ErrNotExist):
			vs.Missing = append(vs.Missing, err) // the tablets that need it say so; the others serve
		case err != nil:
			return nil, fmt.Errorf("instance.volumes: %w", err)
		case !slices.Contains(vs.ForFiles, v):
			vs.ForFiles = append(vs.ForFiles, v)
		}
	}
	if !claim {
		return vs, nil
	}
	return vs, d.Catalog.Update(ctx, func(meta *catalog.Meta) error {
		for _, v := range vs.All {
			if known := meta.Volumes[v.ID]; known == nil || known.URI != v.URI {
				meta.Volumes[v.ID] = &catalog.Volume{ID: v.ID, URI: v.URI}
			}
		}
		return nil
	})
}

type mounter struct {
	dir     *Dir
	claim   bool
	volumes *Volumes
}

func resolve(location string) (uri, dir string, err error) {
	if uri, err = volume.CanonicalURI(location); err == nil {
		dir, err = volume.LocalPath(uri)
	}
	return uri, dir, err
}

// mountForFiles does not let a known volume that hangs or fails stop a server's
// start. Only the tablets that need it wait, and they load once it works.
func (m *mounter) mountForFiles(ctx context.Context, location string) (*Volume, error) {
	uri, dir, err := resolve(location)
	if err != nil {
		return nil, err
	}
	id, fsys := m.expectedAt(uri), m.dir.FS
	mounted := slices.ContainsFunc(m.volumes.All, func(v *Volume) bool { return v.ID == id })
	if !m.claim || id == "" || mounted || !unreachable(ctx, fsys, dir) {
		return m.mount(location)
	}
	expected := marker{Format: MarkerFormat, Instance: m.dir.Catalog.Meta().Instance.ID, Volume: id}
	v := &Volume{Volume: &unverified{Volume: volume.OnFS(fsys, dir), fs: fsys, dir: dir, expected: expected}, ID: id, URI: uri, Dir: dir}
	m.volumes.All = append(m.volumes.All, v)
	return v, nil
}

// expectedAt returns the volume that should be at uri, or "" if that is not clear.
func (m *mounter) expectedAt(uri string) (expected catalog.VolumeID) {
	seen := 0
	for id, v := range m.dir.Catalog.Meta().Volumes {
		if v.URI != uri {
			continue
		}
		if m.inUse(func(used catalog.VolumeID) bool { return used == id }) {
			return id
		}
		expected, seen = id, seen+1
	}
	if seen > 1 {
		return ""
	}
	return expected
}

func (m *mounter) mount(location string) (*Volume, error) {
	uri, dir, err := resolve(location)
	if err != nil {
		return nil, err
	}
	mark, err := m.marker(uri, dir)
	if err != nil {
		return nil, fmt.Errorf("volume %s: %w", uri, err)
	}
	for _, v := range m.volumes.All {
		if v.ID != mark.Volume {
			continue
		}
		if v.URI != uri {
			return nil, fmt.Errorf("%s and %s are one volume, or copies of one: name it in one way only", v.URI, uri)
		}
		return v, nil
	}
	v := &Volume{Volume: volume.OnFS(m.dir.FS, dir), ID: mark.Volume, URI: uri, Dir: dir}
	m.volumes.All = append(m.volumes.All, v)
	return v, nil
}

func (m *mounter) marker(uri, dir string) (marker, error) {
	instance := m.dir.Catalog.Meta().Instance.ID
	mark, err := readMarker(m.dir.FS, dir)
	switch {
	case err == nil:
		return mark, mark.checkOwner(instance)
	case !errors.Is(err, fs.ErrNotExist):
		return mark, err
	case m.inUseAt(uri):
		return mark, errUnmounted
	case !m.claim:
		return mark, err
	}
	mark = marker{Format: MarkerFormat, Instance: instance, Volume: catalog.VolumeID(uuid.NewString()[:8])}
	return mark, writeMarker(m.dir.FS, dir, mark)
}

// inUseAt reports whether a tablet needs a volume that was last seen at uri.
func (m *mounter) inUseAt(uri string) bool {
	meta := m.dir.Catalog.Meta()
	return m.inUse(func(id catalog.VolumeID) bool { return meta.Volumes[id] != nil && meta.Volumes[id].URI == uri })
}

func (m *mounter) inUse(matches func(catalog.VolumeID) bool) bool {
	meta := m.dir.Catalog.Meta()
	for table := range meta.Tables {
		for _, t := range m.dir.Catalog.Tablets(table, cell.Extent{}) {
			if slices.ContainsFunc(t.Files, func(r catalog.Ref) bool { return matches(r.Volume) }) ||
				slices.ContainsFunc(t.Logs, func(id catalog.RunID) bool { return meta.Runs[id] != nil && matches(meta.Runs[id].LogVolume) }) {
				return true
			}
		}
	}
	return false
}

// FindLog returns the directory of a run's log.
func (vs *Volumes) FindLog(id catalog.RunID) (string, error) {
	run := vs.catalog.Meta().Runs[id]
	if run == nil {
		return "", fmt.Errorf("the catalog does not say where log %s is", id)
	}
	v, err := vs.Get(run.LogVolume)
	if err != nil {
		return "", fmt.Errorf("log %s: %w", id, err)
	}
	return v.LogDir(id), nil
}

// Files lists the volume's sorted files and spills.
func (v *Volume) Files(ctx context.Context) (names []string, err error) {
	for _, dir := range []string{filesDir, spillsDir} {
		objects, err := v.List(ctx, dir)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			names = append(names, o.Name)
		}
	}
	return names, nil
}
