package offline

import (
	"context"
	"fmt"
	"path"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
)

// FileDrop takes a file out of the tablets that refer to it.
type FileDrop struct {
	// KeptAs is empty if there is nothing to keep.
	Path, KeptAs string
	// Cause is what is wrong with the file.
	Cause string
	// Tablets have the rows that they read from it.
	Tablets []Tablet

	file    catalog.File
	present bool
}

func (in *instance) planDrops(ctx context.Context, plan *Plan, names []string) error {
	// A file's last element has its writer's run id and a serial number, so it is unique.
	byName := map[string]*usedFile{}
	for _, f := range in.usedFiles() {
		byName[path.Base(f.Name)] = f
	}
	for _, name := range names {
		f := byName[path.Base(name)]
		if f == nil {
			plan.Unused = append(plan.Unused, name)
		} else if !slices.ContainsFunc(plan.Files, func(d FileDrop) bool { return d.file == f.File }) {
			drop, err := in.planDrop(ctx, f)
			if err != nil {
				return err
			}
			plan.Files = append(plan.Files, drop)
		}
	}
	return nil
}

func (in *instance) planDrop(ctx context.Context, f *usedFile) (FileDrop, error) {
	drop := FileDrop{Path: f.path, Tablets: f.users, file: f.File}
	problem := in.verify(ctx, f)
	if problem == nil {
		return drop, fmt.Errorf("%s is intact, so it is not dropped", f.path)
	}
	var err error
	drop.Cause = problem.Message
	if v, _ := in.volumes.Get(f.Volume); v != nil && v.Dir == "" {
		switch problem.Kind {
		case DamagedFile:
			return drop, fmt.Errorf("%s is damaged, and a salvage cannot set an object aside: move it out of the volume, and drop it then", f.path)
		case MissingFile:
			return drop, nil
		}
	}
	switch problem.Kind {
	case DamagedFile:
		drop.present = true
		_, drop.KeptAs, err = in.keptNames(f.path)
	case MissingFile:
		drop.KeptAs, _, err = in.keptNames(f.path)
	case MissingVolume:
		err = in.requireGone(ctx, f.Volume)
	default:
		err = fmt.Errorf("%s may be intact, so it is not dropped: %s", f.path, problem.Message)
	}
	return drop, err
}

// requireGone keeps a forgotten --config from costing a healthy volume's data.
func (in *instance) requireGone(ctx context.Context, id catalog.VolumeID) error {
	known := in.Catalog.Meta().Volumes[id]
	if known == nil {
		return nil
	}
	volumes, err := in.Mount(ctx, config.Server{Volumes: []string{known.URI}, S3: in.s3}, false)
	if err != nil {
		return err
	}
	if _, err := volumes.Get(id); err == nil {
		return fmt.Errorf("volume %s is still at %s, so nothing on it is dropped: give the server's --config or --set", id, known.URI)
	}
	return nil
}

// dropFile sets the file aside first, since losing its references lets the server delete it.
func (in *instance) dropFile(ctx context.Context, drop FileDrop) error {
	if drop.present {
		if err := in.rename(drop.Path, drop.KeptAs); err != nil {
			return err
		}
	}
	for _, t := range drop.Tablets {
		err := in.edit(ctx, t.ID, func(t *catalog.Tablet) {
			t.Files = slices.DeleteFunc(t.Files, func(ref catalog.Ref) bool { return ref.File == drop.file })
		})
		if err != nil {
			return err
		}
	}
	// Left as a candidate, it would have the server try for ever to reach a lost volume.
	usage, err := in.Catalog.Usage(ctx)
	if err != nil {
		return err
	}
	var groups []string
	for group, files := range usage.Candidates {
		if slices.Equal(files, []catalog.File{drop.file}) {
			groups = append(groups, group)
		}
	}
	return in.Catalog.DropCandidates(ctx, usage, groups)
}

func (in *instance) dropLog(ctx context.Context, l *listedLog) error {
	for _, t := range l.tablets {
		err := in.edit(ctx, t.ID, func(t *catalog.Tablet) {
			t.Logs = slices.DeleteFunc(t.Logs, func(id catalog.RunID) bool { return id == l.id })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (in *instance) edit(ctx context.Context, id catalog.TabletID, change func(*catalog.Tablet)) error {
	return in.Catalog.Commit(ctx, catalog.Change{Tablets: []catalog.TabletID{id}, Build: func(e *catalog.Edit) error {
		change(e.Update(e.Tablets[0]))
		return nil
	}})
}
