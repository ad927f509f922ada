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

	"tabletd/internal/catalog"
	"tabletd/internal/wal"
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
	ID catalog.VolumeID
	// Dir is empty for a volume in an object store.
	URI, Dir string
	// Shared says that all the servers of a cluster reach it. No volume of an
	// embedded server is shared.
	Shared bool

	fs volume.FS
}

// Path is how messages name a file: by its path, or in an object store by its URI.
func (v *Volume) Path(name string) string {
	if v.Dir == "" {
		return v.URI + "/" + name
	}
	return filepath.Join(v.Dir, name)
}

// Log returns the place of a run's log.
func (v *Volume) Log(run catalog.RunID) wal.Place {
	if v.Dir == "" {
		return wal.InObjects(v.Volume, path.Join(logsDir, string(run)), string(run))
	}
	return wal.InDir(v.fs, v.LogDir(run), string(run), v.Shared)
}

// LogsDir returns the Path of the directory that holds the logs.
func (v *Volume) LogsDir() string { return v.Path(logsDir) }

// LogDir returns the Path of a run's log.
func (v *Volume) LogDir(run catalog.RunID) string { return v.LogsDir() + "/" + string(run) }

// FileName names the nth file that a run writes.
func FileName(spill bool, table catalog.TableID, run catalog.RunID, n uint64) string {
	return WrittenName(fmt.Sprintf("%s_%s_%d%s", table, run, n, fileSuffix), spill)
}

// WrittenName returns the name that a file has on the volume that it was written to.
func WrittenName(base string, spill bool) string {
	if spill {
		return spillsDir + "/" + base
	}
	return filesDir + "/" + base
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
	if known := vs.catalog.Meta().Volumes[id]; known != nil && known.Server != "" {
		return nil, fmt.Errorf("volume %s, at %s, is private to the server %s: start that server", id, known.URI, known.Server)
	} else if known != nil {
		where = known.URI
	}
	return nil, fmt.Errorf("volume %s, last seen at %s, is not available: mount it, name it in instance.volumes or tserver.wal.volume, and restart", id, where)
}

// FindLog returns the place of a run's log.
func (vs *Volumes) FindLog(id catalog.RunID) (wal.Place, error) {
	v, err := vs.OfLog(id)
	if err != nil {
		return nil, err
	}
	return v.Log(id), nil
}

// OfLog returns the volume that holds a run's log.
func (vs *Volumes) OfLog(id catalog.RunID) (*Volume, error) {
	run := vs.catalog.Meta().Runs[id]
	if run == nil {
		return nil, fmt.Errorf("the catalog does not say where log %s is", id)
	}
	v, err := vs.Get(run.LogVolume)
	if err != nil {
		return nil, fmt.Errorf("log %s: %w", id, err)
	}
	return v, nil
}

// Files lists the volume's sorted files, spills and copies.
func (v *Volume) Files(ctx context.Context) (names []string, err error) {
	for _, dir := range []string{filesDir, spillsDir, catalog.CopiesDir} {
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

// Logs lists what is in the volume's directory of logs. In an object store it
// leaves out a log of which only the fence is left.
func (v *Volume) Logs(ctx context.Context) (runs []catalog.RunID, err error) {
	if v.Dir != "" {
		entries, err := v.fs.ReadDir(v.LogsDir())
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		for _, e := range entries {
			runs = append(runs, catalog.RunID(e.Name))
		}
		return runs, err
	}
	objects, err := v.List(ctx, logsDir)
	for _, o := range objects {
		run, _, _ := strings.Cut(strings.TrimPrefix(o.Name, logsDir+"/"), "/")
		runs = append(runs, catalog.RunID(run))
	}
	return slices.DeleteFunc(slices.Compact(runs), func(run catalog.RunID) bool {
		_, err := v.Log(run).Size(ctx)
		return errors.Is(err, fs.ErrNotExist)
	}), err
}
