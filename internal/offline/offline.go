// Package offline checks and repairs the storage of a stopped server.
//
// Invariants:
//   - Checking, and planning a salvage, write nothing.
//   - A salvage destroys nothing. It renames what it replaces, to a name that the
//     server's clean-up does not know.
//   - Each step of a salvage leaves the tablets either repaired or unable to
//     load, never loading with less than could be recovered; so it can be killed
//     and repeated.
//   - Only what is shown to be damaged or missing is given up. Any other error,
//     such as a newer format or a denied permission, repairs nothing.
//   - Nothing in an object store is changed, since nothing there can be renamed.
//   - A cluster's directory is refused: only etcd knows which files are in use.
//
// It holds the data directory's lock, and no other.
package offline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/volume"
)

// keptMark is in the name of whatever a salvage has set aside.
const keptMark = ".damaged"

// Options names a server's storage.
type Options struct {
	FS      volume.FS
	DataDir string
	// Properties is the site configuration, which names the other volumes.
	Properties map[string]string
}

// Tablet is a tablet, or with narrower Rows, a part of one.
type Tablet struct {
	Table string
	ID    catalog.TabletID
	Rows  cell.Extent
}

// instance is an open data directory.
type instance struct {
	*datadir.Dir
	volumes *datadir.Volumes
	s3      config.S3
	// tablets are in order of table name, then row.
	tablets []*catalog.Tablet
}

func (o Options) limits() (config.Server, error) {
	if _, err := config.CheckSite(o.Properties); err != nil {
		return config.Server{}, err
	}
	return config.ParseServer(config.Merge(config.Defaults(), o.Properties))
}

// isClustered is true of the refusal of a directory whose catalog is, or may be, in etcd.
func isClustered(err error) bool {
	return errors.Is(err, datadir.ErrClustered) || errors.Is(err, datadir.ErrMigrating)
}

func mount(ctx context.Context, dir *datadir.Dir, limits config.Server) (*instance, error) {
	volumes, err := dir.Mount(ctx, limits, false)
	if err != nil {
		return nil, err
	}
	in, meta := &instance{Dir: dir, volumes: volumes, s3: limits.S3}, dir.Catalog.Meta()
	byName := func(a, b *catalog.Table) int { return cmp.Compare(meta.FullName(a), meta.FullName(b)) }
	for _, table := range slices.SortedFunc(maps.Values(meta.Tables), byName) {
		in.tablets = append(in.tablets, dir.Catalog.Tablets(table.ID, cell.Extent{})...)
	}
	return in, nil
}

func (in *instance) describe(t *catalog.Tablet, rows catalog.Rows) Tablet {
	meta := in.Catalog.Meta()
	return Tablet{meta.FullName(meta.Tables[t.Table]), t.ID, rows.Extent()}
}

func (in *instance) describeAll(tablets []*catalog.Tablet) (all []Tablet) {
	for _, t := range tablets {
		all = append(all, in.describe(t, t.Rows))
	}
	return all
}
