package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/google/uuid"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/embedded"
	"tabletd/volume"
)

const (
	// CatalogExportName is the catalog's name among the pieces of a backup.
	CatalogExportName = "catalog"
	// restoringDir is the catalog's directory until all else is in place.
	restoringDir = "catalog.restoring"
)

var (
	sortedFileName = regexp.MustCompile(`^(` + filesDir + `|` + spillsDir + `|` + catalog.CopiesDir + `)/\w[\w.-]*$`)
	logFileName    = regexp.MustCompile(`^` + logsDir + `/(\w[\w-]*)/\w[\w.]*$`)
)

// LogFileName returns the name, in a volume, of one file of a run's log.
func LogFileName(run catalog.RunID, file string) string { return path.Join(logsDir, string(run), file) }

// LogOf returns the run whose log has the file with a name, or "" if it is no log's.
func LogOf(name string) catalog.RunID {
	if match := logFileName.FindStringSubmatch(name); match != nil {
		return catalog.RunID(match[1])
	}
	return ""
}

// IsSortedFile reports whether name can be that of a sorted file or a spill.
func IsSortedFile(name string) bool { return sortedFileName.MatchString(name) }

// FirstEntry returns the name of something in dir, or "" if it is missing or empty.
// It overlooks a lock, and what a new file system comes with.
func FirstEntry(fsys volume.FS, dir string, overlooked ...string) (string, error) {
	entries, err := fsys.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	for _, e := range entries {
		if e.Name != lockName && e.Name != "lost+found" && !slices.Contains(overlooked, e.Name) {
			return e.Name, nil
		}
	}
	return "", err
}

// Restoring is a data directory being filled. No server starts on it until Finish
// has succeeded.
type Restoring struct {
	// Volume takes the files and the logs.
	volume.Volume
	fs       volume.FS
	path     string
	snapshot *catalog.Snapshot
	lock     io.Closer
}

// CheckRestorable refuses a directory that is not empty. It changes nothing.
func CheckRestorable(fsys volume.FS, dir string) error {
	switch name, err := FirstEntry(fsys, dir); {
	case err != nil:
		return fmt.Errorf("data directory %s: %w", dir, err)
	case name == restoringDir:
		return unfinishedRestore(dir)
	case name != "":
		return fmt.Errorf("data directory %s is not empty: it has %s; nothing was changed: restore into an empty or new directory", dir, name)
	}
	return nil
}

func unfinishedRestore(dir string) error {
	return fmt.Errorf("data directory %s holds a restore that did not finish: empty it, and restore again", dir)
}

// BeginRestore claims an empty directory for a new instance, made from a snapshot.
// The caller closes the result.
func BeginRestore(fsys volume.FS, dir string, from *catalog.Snapshot) (_ *Restoring, err error) {
	r := &Restoring{fs: fsys}
	if r.path, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := CheckRestorable(fsys, r.path); err != nil {
		return nil, err
	}
	if err := fsys.MkdirAll(r.path); err != nil {
		return nil, err
	}
	if r.lock, err = fsys.Lock(filepath.Join(r.path, lockName)); err != nil {
		return nil, fmt.Errorf("lock data directory %s: %w", r.path, err)
	}
	home := catalog.Volume{ID: catalog.VolumeID(uuid.NewString()[:8]), URI: "file://" + r.path}
	r.Volume, r.snapshot = volume.OnFS(fsys, r.path), from.AsNewInstance(home)
	if err = CheckRestorable(fsys, r.path); err == nil { // again, now that nobody else can fill it
		err = fsys.MkdirAll(filepath.Join(r.path, restoringDir))
	}
	if err == nil {
		err = writeMarker(fsys, r.path, marker{Format: MarkerFormat, Instance: r.Instance(), Volume: home.ID})
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Instance returns the new instance's id.
func (r *Restoring) Instance() string { return r.snapshot.Meta.Instance.ID }

// Finish writes the catalog, and with one rename makes the directory a server's.
func (r *Restoring) Finish(ctx context.Context) error {
	building := filepath.Join(r.path, restoringDir)
	store, err := embedded.Create(r.fs, building)
	if err != nil {
		return err
	}
	if err := errors.Join(r.snapshot.Import(ctx, store), store.Close()); err != nil {
		return err
	}
	if err := r.fs.Rename(building, filepath.Join(r.path, catalogDir)); err != nil {
		return err
	}
	return r.fs.SyncDir(r.path)
}

// Close gives up the lock.
func (r *Restoring) Close() error { return r.lock.Close() }

// checkRestored refuses what an interrupted restore has left.
func checkRestored(fsys volume.FS, dir string) error {
	if _, err := fsys.ReadDir(filepath.Join(dir, restoringDir)); err == nil {
		return unfinishedRestore(dir)
	}
	return nil
}
