package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/wal"
	"tabletd/volume"
)

// Kind sorts problems by their repair.
type Kind string

// The kinds.
const (
	DamagedCatalog Kind = "catalog"
	MissingVolume  Kind = "volume"
	MissingFile    Kind = "missing-file"
	DamagedFile    Kind = "damaged-file"
	DamagedLog     Kind = "damaged-log"
	// DamagedObjectLog is damaged or missing in an object store, where it cannot be replaced.
	DamagedObjectLog Kind = "damaged-object-log"
	// Unreadable may be intact: its format is newer, say, or permission is denied.
	Unreadable Kind = "unreadable"
)

// Problem is something that the server needs and cannot use.
type Problem struct {
	Kind          Kind
	Path, Message string
	// Losses are the parts of a DamagedLog that cannot be read.
	Losses  []wal.Loss
	Tablets []Tablet
}

// Fate is what becomes of an orphan.
type Fate string

// The fates.
const (
	// Removed orphans go by themselves once the server runs.
	Removed Fate = "removed"
	// Kept ones were set aside by a salvage, and Unknown ones are not known to be
	// the instance's. The server leaves both alone.
	Kept    Fate = "kept"
	Unknown Fate = "unknown"
)

// Orphan is a file or a log that no tablet refers to.
type Orphan struct {
	Path string
	Fate Fate
}

// Report is the result of a check. Orphans are no damage.
type Report struct {
	Tables, Tablets, Files, Logs int
	FileBytes                    int64
	Problems                     []Problem
	Orphans                      []Orphan
}

// Check reads the catalog, and every file and log that it refers to. The error
// is for a check that could not be made.
func Check(ctx context.Context, o Options) (*Report, error) {
	limits, err := o.limits()
	if err != nil {
		return nil, err
	}
	dir, err := datadir.Open(ctx, datadir.Options{FS: o.FS, Path: o.DataDir, ReadOnly: true})
	if errors.Is(err, volume.ErrLocked) || errors.Is(err, fs.ErrPermission) || isClustered(err) || err != nil && ctx.Err() != nil {
		return nil, err
	} else if err != nil {
		return &Report{Problems: []Problem{{Kind: DamagedCatalog, Path: o.DataDir, Message: err.Error()}}}, nil
	}
	defer func() { _ = dir.Close() }() // only read
	in, err := mount(ctx, dir, limits)
	if err != nil {
		return &Report{Problems: []Problem{{Kind: MissingVolume, Path: dir.Path, Message: err.Error()}}}, nil
	}
	r := &Report{Tables: len(dir.Catalog.Meta().Tables), Tablets: len(in.tablets)}
	for _, t := range in.tablets {
		if flaw := flawIn(t); flaw != "" {
			r.Problems = append(r.Problems, Problem{Kind: DamagedCatalog, Path: dir.Path, Message: flaw, Tablets: []Tablet{in.describe(t, t.Rows)}})
		}
	}
	files := in.usedFiles()
	in.checkFiles(ctx, files, r)
	h, err := in.readLogs(ctx, false)
	if err != nil {
		return nil, err
	}
	r.Logs = len(h.logs)
	for _, l := range h.logs {
		if p := in.problemOf(l); p != nil {
			r.Problems = append(r.Problems, *p)
		}
	}
	if r.Orphans, err = in.orphans(ctx, files, h.logs); err != nil {
		return nil, fmt.Errorf("look for orphans: %w", err)
	}
	return r, context.Cause(ctx)
}

// flawIn checks what opening the catalog does not: a tablet's references (K4).
func flawIn(t *catalog.Tablet) string {
	for i, ref := range t.Files {
		rows := ref.Rows.Extent()
		if within, ok := rows.Intersect(t.Rows.Extent()); !ok || !within.Equal(rows) {
			return fmt.Sprintf("a reference to %s has no rows, or rows outside its tablet", ref.Name)
		}
		if ref.Raw && i >= len(t.Spills()) {
			return fmt.Sprintf("spill %s is listed after a flushed file", ref.Name)
		}
	}
	byFile := map[catalog.File][]cell.Extent{}
	for _, ref := range t.Files {
		for _, other := range byFile[ref.File] {
			if _, overlap := other.Intersect(ref.Rows.Extent()); overlap {
				return fmt.Sprintf("two references to %s overlap, so its cells are read twice", ref.Name)
			}
		}
		byFile[ref.File] = append(byFile[ref.File], ref.Rows.Extent())
	}
	return ""
}

func (in *instance) checkFiles(ctx context.Context, files []*usedFile, r *Report) {
	problems := make([]*Problem, len(files))
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i, f := range files {
		r.Files, r.FileBytes = r.Files+1, r.FileBytes+f.sizes[0]
		readers.Go(func() error {
			problems[i] = in.verify(ctx, f)
			return nil
		})
	}
	_ = readers.Wait() // none returns an error
	for _, p := range problems {
		if p != nil {
			r.Problems = append(r.Problems, *p)
		}
	}
}

func (in *instance) problemOf(l *listedLog) *Problem {
	p := &Problem{Kind: DamagedLog, Path: l.dir, Losses: l.losses, Tablets: in.describeAll(l.tablets)}
	switch {
	case l.dir == "":
		p.Kind, p.Path, p.Message = MissingVolume, string(l.id), l.err.Error()
	case l.beyondRepair():
		p.Kind, p.Message = DamagedObjectLog, l.err.Error()
	case l.err != nil:
		p.Kind, p.Message = Unreadable, l.err.Error()
	case len(l.losses) > 0:
		p.Message = "the log cannot be replayed"
	case l.damaged():
		p.Message = l.disorder()
	default:
		return nil
	}
	return p
}

// orphans follows the rules of the server's clean-up (K5).
func (in *instance) orphans(ctx context.Context, files []*usedFile, logs []*listedLog) (orphans []Orphan, err error) {
	usage, err := in.Catalog.Usage(ctx)
	if err != nil {
		return nil, err
	}
	// What only dead records refer to becomes a candidate when they are swept.
	candidates, used := usage.Files, map[catalog.File]bool{}
	for _, group := range usage.Candidates {
		for _, file := range group {
			candidates[file] = true
		}
	}
	for _, f := range files {
		used[f.File] = true
	}
	add := func(path string, removed bool) {
		fate := Unknown
		if removed {
			fate = Removed
		} else if strings.Contains(filepath.Base(path), keptMark) {
			fate = Kept
		}
		orphans = append(orphans, Orphan{path, fate})
	}
	runs := in.Catalog.Meta().Runs
	for _, v := range in.volumes.All {
		names, err := v.Files(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if file := (catalog.File{Volume: v.ID, Name: name}); !used[file] {
				add(v.Path(name), candidates[file] || runs[datadir.WriterOf(name)] != nil)
			}
		}
		found, err := v.Logs(ctx)
		if err != nil {
			return nil, err
		}
		for _, id := range found {
			if dir := v.LogDir(id); !slices.ContainsFunc(logs, func(l *listedLog) bool { return l.dir == dir }) {
				add(dir, runs[id] != nil && runs[id].LogVolume == v.ID)
			}
		}
	}
	return orphans, nil
}
