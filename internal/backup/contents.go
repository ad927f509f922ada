package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/logrecord"
	"tabletd/internal/sstable"
	"tabletd/internal/wal"
	"tabletd/volume"
)

// readCatalog returns the catalog of a backup.
func (d directory) readCatalog(ctx context.Context, m *manifest) (*catalog.Snapshot, error) {
	p, listed := m.byName()[datadir.CatalogExportName]
	if !listed {
		return nil, errors.New("the backup lists no catalog")
	}
	var export bytes.Buffer
	if err := d.read(ctx, p, &export); err != nil {
		return nil, fmt.Errorf("%s: %w", p.Name, err)
	}
	return catalog.ParseExport(export.Bytes())
}

// checkComplete returns the files that the catalog needs and m lacks, and the logs
// that do not replay. It leaves out what known has already.
func (d directory) checkComplete(ctx context.Context, m *manifest, s *catalog.Snapshot, known []Problem) (found []Problem, _ error) {
	pieces, excused := m.byName(), map[string]bool{}
	for _, p := range known {
		if excused[p.Name] = true; datadir.LogOf(p.Name) != "" {
			excused[path.Dir(p.Name)] = true
		}
	}
	for file, size := range s.Files() {
		if p, listed := pieces[file.Name]; !excused[file.Name] && (!listed || p.Size != size) {
			found = append(found, Problem{file.Name, "the catalog refers to it, and the backup does not list it with that size"})
		}
	}
	for _, id := range s.Logs() {
		dir := datadir.LogFileName(id, "")
		if excused[dir] {
			continue
		}
		err := wal.Verify(ctx, logView{d.fs, d, pieces}, dir, string(id), logrecord.CheckVersion)
		if _, damaged := errors.AsType[*wal.DamageError](err); damaged || errors.Is(err, fs.ErrNotExist) {
			found = append(found, Problem{dir, err.Error()})
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
	}
	return found, nil
}

// logView shows pieces under their names, as far as reading a log needs.
type logView struct {
	volume.FS
	dir    directory
	pieces map[string]piece
}

func (v logView) OpenFile(name string, flag int) (volume.File, error) {
	p, listed := v.pieces[name]
	if !listed {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return v.FS.OpenFile(v.dir.piecePath(p), flag)
}

func (v logView) ReadDir(dir string) (entries []volume.DirEntry, _ error) {
	for name := range v.pieces {
		if path.Dir(name) == dir {
			entries = append(entries, volume.DirEntry{Name: path.Base(name), Size: v.pieces[name].Size})
		}
	}
	slices.SortFunc(entries, func(a, b volume.DirEntry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}

// verifySortedFile checks what a checksum taken on the server cannot: that the
// file was intact there. Damage matches sstable.ErrCorrupt.
func (d directory) verifySortedFile(ctx context.Context, p piece, tick func() error) error {
	return sstable.VerifyStored(ctx, p.Name, p.Size, func(ctx context.Context) (volume.Object, error) { return d.open(ctx, p) }, tick)
}

// checkFileVersion refuses a sorted file of a newer format.
func (d directory) checkFileVersion(ctx context.Context, p piece) error {
	object, err := d.open(ctx, p)
	if err != nil {
		return err
	}
	defer func() { _ = object.Close() }() // only read
	return sstable.CheckVersion(object)
}
