// Package migrate turns a stopped embedded instance into a cluster.
//
// It claims the name, copies what is private to the shared volumes, fills the
// catalog, retires the data directory, publishes the catalog, and only then deletes.
//
// Invariants:
//   - It can be killed anywhere and run again.
//   - No server starts on the catalog before it is published, and no embedded
//     server on the directory after.
//   - The catalog names a copy only once that is durable and has been read back.
//
// It holds the data directory's lock, and no other.
package migrate

import (
	"context"
	"errors"
	"fmt"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/volume"
)

// Options says what to migrate, and where to.
type Options struct {
	FS      volume.FS
	DataDir string
	// Store is the cluster's. The caller closes it.
	Store catalog.Store
	// Limits names the cluster's shared volumes.
	Limits config.Server
	// Progress, if set, is told how many bytes of files are copied, from several goroutines.
	Progress func(done, total int64)
}

// Report is what a migration did.
type Report struct {
	Instance string
	// Repeated says that an earlier run had published the catalog. The rest is then zero.
	Repeated        bool
	Tables, Tablets int
	// Files, of FileBytes in all, and Logs were copied to shared volumes.
	Files, Logs int
	FileBytes   int64
	// PrivateFiles and PrivateLogs stay in the data directory.
	PrivateFiles, PrivateLogs int
	// Former are the volumes whose data was copied, and which are no longer used.
	Former []string
}

var errElsewhere = errors.New("has begun to migrate to another name or another etcd, or from another path; nothing was changed: give the same --etcd and --instance as then, and the same --data-dir")

// Run migrates, or finishes a migration that was cut short.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	dir, err := datadir.OpenMigrating(ctx, o.FS, o.DataDir, o.Limits)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	target, err := catalog.PlanMigration(ctx, o.Store, dir.Instance, dir.Path)
	if err != nil {
		return nil, err
	}
	report := &Report{Instance: dir.Instance, Repeated: target.Published()}
	switch {
	case dir.Stage == datadir.Embedded && target.Published():
		return nil, fmt.Errorf("the name is taken by instance %s, of which %s is a copy; nothing was changed", dir.Instance, dir.Path)
	case dir.Stage == datadir.Retired && !target.Begun():
		return nil, fmt.Errorf("data directory %s %w", dir.Path, errElsewhere)
	case dir.Stage == datadir.Clustered && !target.Published():
		return nil, fmt.Errorf("data directory %s belongs to a cluster already, under another name or in another etcd; nothing was changed", dir.Path)
	case !target.Published():
		if err := move(ctx, o, dir, target, report); err != nil {
			return nil, err
		}
	}
	if dir.Stage == datadir.Retired {
		err = tidy(ctx, o.Store, dir)
	}
	if errors.Is(err, errElsewhere) {
		return nil, fmt.Errorf("data directory %s %w", dir.Path, err)
	} else if err == nil {
		err = dir.Finish()
	}
	if err != nil {
		return nil, fmt.Errorf("the cluster's catalog is published, but %s is not yet ready for its server: %w", dir.Path, err)
	}
	return report, nil
}

func move(ctx context.Context, o Options, dir *datadir.Migrating, target *catalog.Migration, report *Report) error {
	if err := dir.CheckVolumes(ctx, target.Begun()); err != nil {
		return err
	}
	if err := target.Claim(ctx); err != nil {
		return err
	}
	p, err := makePlan(ctx, dir, report)
	if err != nil {
		return err
	}
	if err := p.copy(ctx, o.Progress); err != nil {
		return err
	}
	if err := target.Fill(ctx, p.result()); err != nil {
		return err
	}
	if err := dir.Retire(); err != nil {
		return fmt.Errorf("retire the embedded catalog: %w", err)
	}
	return target.Publish(ctx)
}

// tidy deletes the data directory's originals, and the garbage that the embedded
// server had yet to clean up, which the cluster does not know of. It goes by the
// published catalog, since this run may have other settings than the one that published it.
func tidy(ctx context.Context, store catalog.Store, dir *datadir.Migrating) error {
	published, err := catalog.Open(ctx, store)
	if err != nil {
		return err
	}
	defer published.Close()
	now, err := published.Usage(ctx)
	if err != nil {
		return err
	}
	volumes, err := dir.Mount(ctx, false)
	if err != nil {
		return err
	}
	// A cluster made from a copy of the directory has the same instance and volume ids.
	home := volumes.All[0]
	if from := published.Meta().Volumes[home.ID]; from == nil || from.URI != home.URI {
		return errElsewhere
	}
	before, wasUsed, candidates := dir.Snapshot.Meta, map[string]bool{}, map[catalog.File]bool{}
	for file := range dir.Snapshot.Files() {
		wasUsed[file.Name] = true // wherever it is now
	}
	for _, group := range dir.Usage.Candidates {
		for _, file := range group {
			candidates[file] = true
		}
	}
	for _, v := range volumes.All {
		if before.Volumes[v.ID] == nil {
			continue
		}
		names, err := v.Files(ctx)
		if err != nil {
			return err
		}
		for _, name := range names {
			file := catalog.File{Volume: v.ID, Name: name}
			ours := dir.Usage.Files[file] || candidates[file] || before.Runs[datadir.WriterOf(name)] != nil
			// A shared file that the cluster has dropped may still have readers.
			if ours && !now.Files[file] && (!wasUsed[name] || !v.Shared) {
				if err := v.Remove(ctx, name); err != nil {
					return err
				}
			}
		}
	}
	for id, run := range before.Runs {
		v, _ := volumes.Get(run.LogVolume)
		kept := published.Meta().Runs[id]
		if v != nil && (kept == nil || kept.LogVolume != v.ID) && (!dir.Usage.Logs[id] || !v.Shared) {
			if err := v.Log(id).Remove(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
