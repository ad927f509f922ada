package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"tabletd/internal/datadir"
	"tabletd/volume"
)

// maxDirEntries bounds the names in one directory.
const maxDirEntries = 1_000_000

// Dir is a directory within one that the operator has allowed.
type Dir struct {
	// Path is absolute.
	Path string
	job  *Job
	// root is the allowed directory, and within the way from there.
	root   *os.Root
	within string
}

// OpenDir takes a path or a file: URI. With create it makes the directory if need be.
func (j *Job) OpenDir(ctx context.Context, allowed []string, path string, create bool) (*Dir, error) {
	if len(allowed) == 0 {
		return nil, refusef("imports and exports are off: name a directory for them in general.import.dirs, in the site file or with --set, and restart")
	}
	local, err := volume.LocalPath(path)
	if err != nil {
		return nil, refusef("%.300q is not an absolute path on the server, or a file: URI; copy the files to or from a directory in general.import.dirs", path)
	}
	d := &Dir{Path: filepath.Clean(local), job: j}
	// The outermost comes first, since it lets links reach the furthest.
	for _, top := range slices.Sorted(slices.Values(allowed)) {
		if within, err := filepath.Rel(top, d.Path); err == nil && filepath.IsLocal(within) {
			d.within = within
			if err := j.guarded(ctx, func(context.Context, func()) error { return d.open(top, create) }); err != nil {
				return nil, err
			}
			return d, nil
		}
	}
	return nil, refusef("%.300q is not within general.import.dirs", d.Path)
}

func (d *Dir) open(top string, create bool) (err error) {
	if d.root, err = os.OpenRoot(top); err != nil {
		return refusef("a directory in general.import.dirs cannot be used: %w", err)
	}
	// A new name there could be one that the server is about to use.
	for dir, last := d.within, false; create && !last; dir, last = filepath.Dir(dir), dir == "." {
		if datadir.IsVolume(d.root, dir) {
			d.Close()
			return refusef("%.300q is a data directory or a volume: export to a place outside it", filepath.Join(top, dir))
		}
	}
	info, err := d.root.Stat(d.within)
	if create && errors.Is(err, fs.ErrNotExist) {
		if err = d.root.MkdirAll(d.within, dirMode); err == nil {
			info, err = d.root.Stat(d.within)
		}
	}
	if err == nil && !info.IsDir() {
		err = syscall.ENOTDIR
	}
	if err != nil {
		d.Close()
		return refusal{d.named("", err)}
	}
	return nil
}

// Close leaves the directory as it is.
func (d *Dir) Close() { _ = d.root.Close() } // nothing was written through it

// named words an error about one of the directory's files, or about itself.
func (d *Dir) named(name string, err error) error {
	if failed, ok := err.(*fs.PathError); ok { //nolint:errorlint // only the outermost repeats the path
		err = failed.Err
	}
	return fmt.Errorf("%.400q: %w", filepath.Join(d.Path, name), err)
}

func (d *Dir) join(name string) string { return filepath.Join(d.within, name) }

// openFile opens a regular file for reading.
func (d *Dir) openFile(name string) (*os.File, fs.FileInfo, error) {
	if name == "." || strings.ContainsRune(name, '/') || !filepath.IsLocal(name) {
		return nil, nil, refusef("%.300q is not the name of a file", name)
	}
	// Without O_NONBLOCK a pipe would wait for its writer.
	file, err := d.root.OpenFile(d.join(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, refusal{d.named(name, err)}
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = refusef("not a regular file")
	}
	if err != nil {
		_ = file.Close() // only opened
		return nil, nil, d.named(name, err)
	}
	return file, info, nil
}

// List returns the directory's entries, sorted by name.
func (d *Dir) List(ctx context.Context) ([]fs.DirEntry, error) {
	var all []fs.DirEntry
	err := d.job.guarded(ctx, func(_ context.Context, tick func()) error {
		dir, err := d.root.Open(d.within)
		if err != nil {
			return refusal{err}
		}
		defer func() { _ = dir.Close() }() // only read
		for len(all) <= maxDirEntries {
			some, err := dir.ReadDir(1000)
			if all = append(all, some...); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			tick()
		}
		return refusef("it has more than %d entries", maxDirEntries)
	})
	if err != nil {
		return nil, d.named("", err)
	}
	slices.SortFunc(all, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return all, nil
}

// HoldsExport reports whether the directory has an export's metadata.
func (d *Dir) HoldsExport(ctx context.Context) (bool, error) {
	entries, err := d.List(ctx)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == MetadataName }), err
}
