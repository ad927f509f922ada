package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
)

// verified is a backup that has been read through.
type verified struct {
	manifest *manifest
	snapshot *catalog.Snapshot
	report   *Report
	// bad are the pieces that are not what the manifest says.
	bad map[string]bool
}

// Verify reads all of a backup, and changes nothing. With ErrDamage, the report
// says what is wrong.
func Verify(ctx context.Context, o Options) (*Report, error) {
	v, err := verify(ctx, o)
	if err != nil {
		return nil, err
	}
	if len(v.report.Problems) > 0 {
		err = fmt.Errorf("%w in the backup", ErrDamage)
	}
	return v.report, err
}

func verify(ctx context.Context, o Options) (*verified, error) {
	d := o.directory()
	m, err := d.readManifest(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a backup: it has no %s", o.Dir, manifestName)
	} else if err != nil {
		return nil, err
	} else if len(m.Pieces) == 0 {
		return nil, fmt.Errorf("the first backup into %s has not finished: run it again", o.Dir)
	}
	v := &verified{manifest: m, report: new(Report), bad: map[string]bool{}}
	if v.snapshot, err = d.readCatalog(ctx, m); err != nil {
		return nil, err
	}
	r := v.report
	r.describe(m, v.snapshot)
	for _, p := range m.Damage {
		r.Problems = append(r.Problems, Problem{p.Name, "when the backup was taken: " + p.Message})
	}
	progress := meter{report: o.Progress, stage: "verifying", total: r.Bytes}
	for _, p := range m.Pieces {
		err := d.read(ctx, p, writerFunc(func(b []byte) error {
			progress.add(int64(len(b)))
			return context.Cause(ctx)
		}))
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(err, fs.ErrPermission): // no damage, and no reason to do without it
			return nil, err
		case err != nil:
			v.bad[p.Name], r.Problems = true, append(r.Problems, Problem{p.Name, err.Error()})
		case datadir.IsSortedFile(p.Name):
			if err := d.checkFileVersion(ctx, p); err != nil {
				return nil, fmt.Errorf("%s: %w", p.Name, err)
			}
		}
	}
	found, err := d.checkComplete(ctx, m, v.snapshot, r.Problems)
	r.Problems = append(r.Problems, found...)
	return v, err
}

// Restore fills an empty data directory from a backup, as a new instance with the
// same tables and users. With ErrDamage it has written nothing, and the report says
// what is wrong. After any other error no server starts on what it has written.
func Restore(ctx context.Context, o Options, dataDir string) (_ *Report, err error) {
	if err := datadir.CheckRestorable(o.FS, dataDir); err != nil {
		return nil, err
	}
	v, err := verify(ctx, o)
	if err != nil {
		return nil, err
	}
	r := v.report
	if len(r.Problems) > 0 && !o.AllowDamage {
		return r, fmt.Errorf("%w in the backup, so nothing was restored", ErrDamage)
	}
	target, err := datadir.BeginRestore(o.FS, dataDir, v.snapshot)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	progress := meter{report: o.Progress, stage: "restoring", total: r.Bytes}
	for _, p := range v.manifest.Pieces {
		if p.Name == datadir.CatalogExportName {
			progress.add(p.Size)
		} else if err := v.place(ctx, o.directory(), p, target, &progress); err != nil {
			return nil, fmt.Errorf("restore %s: %w", p.Name, err)
		}
	}
	if err := target.Finish(ctx); err != nil {
		return nil, fmt.Errorf("restore the catalog: %w", err)
	}
	r.CopiedPieces, r.CopiedBytes = r.CopiedPieces+1, progress.done
	r.NewInstance, r.Warnings = target.Instance(), preferredVolumes(v.snapshot.Meta)
	return r, nil
}

// place copies a piece, checking it again. Of a bad one it copies what can be read:
// files and logs have checksums of their own, so that is never taken for data.
func (v *verified) place(ctx context.Context, d directory, p piece, target *datadir.Restoring, progress *meter) error {
	w, err := target.Create(ctx, p.Name)
	if err != nil {
		return err
	}
	var written int64
	var writeErr error
	err = d.read(ctx, p, writerFunc(func(b []byte) error {
		if writeErr = context.Cause(ctx); writeErr == nil {
			_, writeErr = w.Write(b)
		}
		written += int64(len(b))
		progress.add(int64(len(b)))
		return writeErr
	}))
	if v.bad[p.Name] && writeErr == nil {
		if err = nil; written == 0 {
			return w.Abort()
		}
	}
	if err == nil {
		v.report.CopiedPieces++
		err = w.Commit()
	}
	return errors.Join(err, w.Abort())
}

// preferredVolumes warns of the settings that name the original's volumes.
func preferredVolumes(meta *catalog.Meta) (warnings []string) {
	owners := map[string]map[string]string{"the system": meta.System.Properties}
	for _, ns := range meta.Namespaces {
		owners[fmt.Sprintf("namespace %q", ns.Name)] = ns.Properties
	}
	for _, t := range meta.Tables {
		owners["table "+meta.FullName(t)] = t.Properties
	}
	for _, owner := range slices.Sorted(maps.Keys(owners)) {
		for _, key := range slices.Sorted(maps.Keys(owners[owner])) {
			if strings.Contains(key, ".custom.volume.preferred") {
				warnings = append(warnings, fmt.Sprintf("%s has %s=%s: where a chooser reads it, minor compactions fail until it names volumes of the new server",
					owner, key, owners[owner][key]))
			}
		}
	}
	return warnings
}
