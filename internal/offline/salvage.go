package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/wal"
)

// buildingMark ends the name of a replacement log until it is whole.
const buildingMark = ".salvaging"

// SalvageOptions says what to give up, besides the damaged parts of logs.
type SalvageOptions struct {
	Options
	// DropFiles are missing or damaged files, by path or by name.
	DropFiles []string
	// DropLogs are logs whose volume is gone for good, or that are gone from an object store, by id.
	DropLogs []string
	DryRun   bool
}

// Plan is what a salvage does, and what that leaves lost.
type Plan struct {
	Logs []LogRepair
	// Tablets are those that list one of Logs.
	Tablets []Recovery
	Files   []FileDrop
	// Unused are names to drop that no tablet refers to, as when a salvage is repeated.
	Unused []string
	// Unrepaired are logs that could not be read, and may yet be intact.
	Unrepaired []Problem
}

// LogRepair replaces a log with one that holds what could be read of it.
type LogRepair struct {
	ID catalog.RunID
	// Path is empty for a dropped log. KeptAs is empty if there is nothing to keep.
	Path, KeptAs string
	Losses       []wal.Loss
	// Records are unflushed and recovered. Surplus ones were repeats, or failed writes.
	Records, Surplus int

	log *listedLog
}

// Recovery is what a tablet has after a salvage. Each write to it took one
// sequence number.
type Recovery struct {
	Tablet
	// FlushedSeq is the last write in its files, and LastSeq the last that it has at
	// all, made when its clock read LastClock. Whether any followed cannot be known.
	FlushedSeq, LastSeq uint64
	LastClock           int64
	// Missing lie between those two. A write that failed or was not logged leaves a gap too.
	Missing []Gap
}

// Gap is the writes from First to Last. Timestamps that the server gave them lie
// from FromClock to ToClock.
type Gap struct {
	First, Last        uint64
	FromClock, ToClock int64
}

// Salvage makes the tablets of damaged or missing logs load again, and drops
// what it is asked to. It calls announce before it changes anything, so that no
// loss goes untold if it is killed, and stops if that fails.
func Salvage(ctx context.Context, o SalvageOptions, announce func(*Plan) error) (err error) {
	limits, err := o.limits()
	if err != nil {
		return err
	}
	dir, err := datadir.Open(ctx, datadir.Options{FS: o.FS, Path: o.DataDir, Limits: limits, ReadOnly: o.DryRun})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	in, err := mount(ctx, dir, limits)
	if err != nil {
		return err
	}
	plan := new(Plan)
	if err := in.planDrops(ctx, plan, o.DropFiles); err != nil {
		return err
	}
	if err := in.planLogs(ctx, plan, o.DropLogs); err != nil {
		return err
	}
	if err := announce(plan); err != nil || o.DryRun {
		return err
	}
	// Oldest first: what is surplus in one log depends on the later ones as they were read.
	for _, repair := range plan.Logs {
		if repair.Path == "" {
			err = in.dropLog(ctx, repair.log)
		} else {
			err = in.replace(ctx, repair)
		}
		if err != nil {
			return fmt.Errorf("salvage log %s: %w", repair.ID, err)
		}
	}
	for _, drop := range plan.Files {
		if err := in.dropFile(ctx, drop); err != nil {
			return fmt.Errorf("drop %s: %w", drop.Path, err)
		}
	}
	return nil
}

func (in *instance) planLogs(ctx context.Context, plan *Plan, drop []string) error {
	h, err := in.readLogs(ctx, true)
	if err != nil {
		return err
	}
	affected := map[catalog.TabletID]bool{}
	for _, l := range h.logs {
		repair := LogRepair{ID: l.id, Path: l.dir, Losses: l.losses, log: l}
		switch {
		case slices.Contains(drop, string(l.id)) && l.beyondRepair():
			// Once no tablet lists it, the server deletes whatever is left of it.
			if _, err := l.volume.Log(l.id).Size(ctx); !errors.Is(err, fs.ErrNotExist) {
				return cmp.Or(err, fmt.Errorf("log %s still has objects, and a salvage cannot set those aside: move them out of %s, and drop it then", l.id, l.dir))
			}
			repair.Path, repair.Losses = "", []wal.Loss{{File: l.dir, Reason: reasonMissing}}
		case slices.Contains(drop, string(l.id)):
			if l.dir != "" {
				return fmt.Errorf("the volume of log %s is there, so the log need not be dropped: salvage recovers what is left of it", l.id)
			}
			if run := in.Catalog.Meta().Runs[l.id]; run != nil {
				if err := in.requireGone(ctx, run.LogVolume); err != nil {
					return err
				}
			}
			repair.Losses = []wal.Loss{{File: string(l.id), Reason: reasonMissing}}
		case l.err != nil:
			plan.Unrepaired = append(plan.Unrepaired, *in.problemOf(l))
			continue
		case !l.damaged():
			continue
		case l.source == l.dir:
			if _, repair.KeptAs, err = in.keptNames(l.dir); err != nil {
				return err
			}
		default:
			repair.KeptAs = l.source
		}
		for _, w := range l.writes {
			if w.surplus {
				repair.Surplus++
			}
		}
		repair.Records = len(l.writes) - repair.Surplus
		plan.Logs = append(plan.Logs, repair)
		for _, t := range l.tablets {
			affected[t.ID] = true
		}
	}
	for _, id := range drop {
		if !slices.ContainsFunc(h.logs, func(l *listedLog) bool { return string(l.id) == id }) {
			plan.Unused = append(plan.Unused, id)
		}
	}
	for _, t := range in.tablets {
		if affected[t.ID] {
			plan.Tablets = append(plan.Tablets, in.recovery(t, h.writes[t.ID]))
		}
	}
	return nil
}

func (in *instance) recovery(t *catalog.Tablet, writes []*write) Recovery {
	r := Recovery{Tablet: in.describe(t, t.Rows), FlushedSeq: t.FlushedSeq, LastSeq: t.FlushedSeq, LastClock: t.Clock}
	for _, w := range writes {
		if w.Seq > r.LastSeq+1 {
			r.Missing = append(r.Missing, Gap{r.LastSeq + 1, w.Seq - 1, r.LastClock, w.Clock})
		}
		r.LastSeq, r.LastClock = w.Seq, w.Clock
	}
	return r
}

// replace builds the new log beside the old, and swaps them. Between the two
// renames the log is missing, and the next salvage reads the one set aside.
func (in *instance) replace(ctx context.Context, repair LogRepair) error {
	l, building := repair.log, repair.Path+buildingMark
	if err := wal.InDir(in.FS, building, string(l.id), false).Remove(ctx); err != nil {
		return err
	}
	if err := in.build(ctx, building, l); err != nil {
		return err
	}
	if l.source == l.dir {
		if err := in.rename(l.dir, repair.KeptAs); err != nil {
			return err
		}
	}
	return in.rename(building, l.dir)
}

func (in *instance) build(ctx context.Context, dir string, l *listedLog) error {
	log, err := wal.InDir(in.FS, dir, string(l.id), false).Create(ctx, wal.Options{})
	if err != nil {
		return err
	}
	writes := slices.DeleteFunc(slices.Clone(l.writes), func(w *write) bool { return w.surplus })
	slices.SortFunc(writes, compareWrites)
	// No entry is released, so the log keeps every segment.
	entries := make([]*wal.Entry, len(writes))
	for i := 0; i < len(writes) && err == nil; i++ {
		entries[i], err = log.Append(ctx, cell.DurabilitySync, writes[i].payload, nil)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		err = entries[i].Wait(ctx)
	}
	return errors.Join(err, log.Close(ctx))
}

// rename is within one directory, where it is atomic on every file system.
func (in *instance) rename(from, to string) error {
	if err := in.FS.Rename(from, to); err != nil {
		return err
	}
	return in.FS.SyncDir(filepath.Dir(to))
}

// namesBeside returns the paths in the directory that holds path.
func (in *instance) namesBeside(path string) (map[string]bool, error) {
	entries, err := in.FS.ReadDir(filepath.Dir(path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := map[string]bool{}
	for _, e := range entries {
		names[filepath.Join(filepath.Dir(path), e.Name)] = true
	}
	return names, nil
}
