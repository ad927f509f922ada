package tserver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
)

// maxAsked bounds the files that one pass asks the members about.
const maxAsked = 100_000

// lateUploadTime is how long after a run's end its uploads are still looked for. A
// store can finish one that was cancelled, or whose sender has died.
const lateUploadTime = 5 * time.Second

// errInUse says that a pass left something that a reader or a backup still holds.
var errInUse = errors.New("still in use")

// Stored is some files and logs.
type Stored struct {
	Files []catalog.File
	Logs  []catalog.RunID
}

// Holding returns those of some files and logs that this server may still read or refer to.
func (s *Server) Holding(asked Stored) (held Stored) {
	copying := s.catalog.CopyingFiles()
	for _, file := range asked.Files {
		if copying || s.cleaner.pinned(file) {
			held.Files = append(held.Files, file)
		}
	}
	for _, id := range asked.Logs {
		if s.backups.pinLog(id) {
			held.Logs = append(held.Logs, id)
		}
	}
	return held
}

// AskMembersWith sets how the cleaner learns what all of a cluster's members are
// Holding. It comes before Start.
func (s *Server) AskMembersWith(ask func(context.Context, Stored) (Stored, error)) {
	s.askMembers = ask
}

// sharedPass cleans once for a cluster: the manager its shared volumes, and each
// server its private one. A file goes only if the catalog lacks it both before and
// after every member has said that it does not hold it (K5).
type sharedPass struct {
	*cleaner
	usage *catalog.Usage
	// unused are the files to remove, and then those that could not be.
	unused map[catalog.File]bool
	// listed are the volumes whose orphans are among them.
	listed []catalog.VolumeID
	logs   []catalog.RunID
	// recent are the ended runs that may have uploads under way.
	recent  []catalog.RunID
	failure error
}

func (c *cleaner) passShared(ctx context.Context) error {
	s := c.server
	if !s.catalog.Manages() && !s.catalog.HasGarbageOn(s.Home()) {
		c.oldLogBytes.Store(0)
		return nil
	}
	usage, err := s.catalog.Sweep(ctx)
	if err != nil {
		return err
	}
	p := &sharedPass{cleaner: c, usage: usage, unused: map[catalog.File]bool{}}
	for _, files := range usage.Candidates {
		for _, file := range files {
			if !usage.Files[file] && p.cleans(file.Volume) && !p.pooled(file) {
				p.unused[file] = true
			}
		}
	}
	p.lookAtEndedRuns(ctx)
	removedLogs, err := p.removeUnheld(ctx)
	if err != nil {
		return err
	}
	p.note(p.narrowCandidates(ctx))
	p.note(p.forgetRuns(ctx, removedLogs))
	return p.failure
}

// note keeps a real failure before errInUse.
func (p *sharedPass) note(err error) {
	if err != nil && (p.failure == nil || errors.Is(p.failure, errInUse)) {
		p.failure = err
	}
}

func (p *sharedPass) cleans(id catalog.VolumeID) bool {
	v, err := p.server.volumes.Get(id)
	return err == nil && (!v.Shared || p.server.catalog.Manages())
}

// pooled reports whether a file is for the keeper of standbys to remove, which may
// take it up again.
func (p *sharedPass) pooled(file catalog.File) bool {
	return file.IsCopy() && file.Volume == p.server.Home()
}

func (p *sharedPass) ended(id catalog.RunID) bool {
	return p.usage.Meta.Runs[id] != nil && !p.usage.Live(id)
}

func (p *sharedPass) lookAtEndedRuns(ctx context.Context) {
	toList, sizes := map[catalog.VolumeID]bool{}, map[catalog.RunID]int64{}
	var oldLogBytes int64
	p.findRecent()
	for id, run := range p.usage.Meta.Runs {
		if !p.ended(id) {
			continue
		}
		for _, v := range run.Volumes {
			toList[v] = true
		}
		if !p.cleans(run.LogVolume) {
			continue
		}
		if !p.usage.Logs[id] {
			p.logs = append(p.logs, id)
		} else if size, known := p.logSize(ctx, run); known {
			sizes[id], oldLogBytes = size, oldLogBytes+size
		}
	}
	p.logSizes = sizes
	p.oldLogBytes.Store(oldLogBytes)
	for id := range toList {
		if p.cleans(id) {
			p.note(p.listOrphans(ctx, id))
		}
	}
}

// findRecent also sees to a further pass for each.
func (p *sharedPass) findRecent() {
	inStore := func(id catalog.VolumeID) bool {
		v, err := p.server.volumes.Get(id)
		return err == nil && strings.HasPrefix(v.URI, "s3://")
	}
	noticed := map[catalog.RunID]time.Time{}
	for id, run := range p.usage.Meta.Runs {
		if !p.ended(id) || !slices.ContainsFunc(run.Volumes, inStore) {
			continue
		}
		if noticed[id] = p.endsNoticed[id]; noticed[id].IsZero() {
			noticed[id] = time.Now()
			time.AfterFunc(lateUploadTime, p.wake)
		}
		if time.Since(noticed[id]) < lateUploadTime {
			p.recent = append(p.recent, id)
		}
	}
	p.endsNoticed = noticed
}

// logSize measures a log once, since it has ended. One that is missing shows in its tablets' state.
func (p *sharedPass) logSize(ctx context.Context, run *catalog.Run) (int64, bool) {
	if size, known := p.logSizes[run.ID]; known {
		return size, true
	}
	var size int64
	if p.on(ctx, run.LogVolume, func(v *datadir.Volume) (err error) {
		size, err = v.Log(run.ID).Size(ctx)
		return err
	}) != nil {
		return 0, false
	}
	return size, true
}

func (p *sharedPass) listOrphans(ctx context.Context, id catalog.VolumeID) error {
	var names []string
	if err := p.on(ctx, id, func(v *datadir.Volume) (err error) {
		names, err = v.Files(ctx)
		return err
	}); err != nil {
		return err
	}
	for _, name := range names {
		if file := (catalog.File{Volume: id, Name: name}); p.ended(datadir.WriterOf(name)) && !p.usage.Files[file] && !p.pooled(file) {
			p.unused[file] = true
		}
	}
	p.listed = append(p.listed, id)
	return nil
}

func (p *sharedPass) removeUnheld(ctx context.Context) (removedLogs []catalog.RunID, err error) {
	s := p.server
	if len(p.unused)+len(p.logs) == 0 {
		return nil, nil
	}
	files := slices.Collect(maps.Keys(p.unused))
	files = files[:min(len(files), maxAsked)]
	held, err := s.askMembers(ctx, Stored{files, p.logs})
	if err != nil {
		return nil, err
	}
	// A clone that has ended since the first look has staged its references by now.
	after, err := s.catalog.Usage(ctx)
	if err != nil {
		return nil, err
	}
	for _, file := range held.Files {
		after.Files[file] = true
	}
	for _, file := range files {
		if after.Files[file] {
			continue
		}
		if err := p.remove(ctx, file); err != nil {
			p.note(err)
		} else {
			delete(p.unused, file)
		}
	}
	for _, id := range p.logs {
		if slices.Contains(held.Logs, id) {
			continue
		}
		if err := p.removeLog(ctx, p.usage.Meta.Runs[id]); err != nil {
			p.note(err)
		} else {
			removedLogs = append(removedLogs, id)
		}
	}
	if len(p.unused) > 0 || len(held.Logs) > 0 {
		p.note(errInUse)
	}
	return removedLogs, nil
}

// removeLog leaves a fence, since the writer may be only paused.
func (p *sharedPass) removeLog(ctx context.Context, run *catalog.Run) error {
	return p.on(ctx, run.LogVolume, func(v *datadir.Volume) error { return v.Log(run.ID).Remove(ctx) })
}

// narrowCandidates forgets the files that are gone, and those still referred to:
// whoever drops the last reference makes one a candidate again.
func (p *sharedPass) narrowCandidates(ctx context.Context) error {
	left := map[string][]catalog.File{}
	for group, files := range p.usage.Candidates {
		kept := slices.DeleteFunc(slices.Clone(files), func(f catalog.File) bool {
			return p.cleans(f.Volume) && !p.unused[f]
		})
		if len(kept) < len(files) {
			left[group] = kept
		}
	}
	return p.server.catalog.NarrowCandidates(ctx, p.usage, left)
}

// forgetRuns takes what is now clean off the records of ended runs, and removes
// those that have nothing left.
func (p *sharedPass) forgetRuns(ctx context.Context, removedLogs []catalog.RunID) error {
	for file := range p.unused {
		if p.ended(datadir.WriterOf(file.Name)) {
			p.listed = slices.DeleteFunc(p.listed, func(id catalog.VolumeID) bool { return id == file.Volume })
		}
	}
	cleanOf := func(run catalog.RunID) func(catalog.VolumeID) bool {
		return func(id catalog.VolumeID) bool {
			return slices.Contains(p.listed, id) && !slices.Contains(p.recent, run)
		}
	}
	var changed []catalog.RunID
	for id, run := range p.usage.Meta.Runs {
		if p.ended(id) && (slices.Contains(removedLogs, id) || slices.ContainsFunc(run.Volumes, cleanOf(id))) {
			changed = append(changed, id)
		}
	}
	for ids := range slices.Chunk(changed, catalog.MaxTxnOps-1) {
		if err := p.server.catalog.Update(ctx, func(meta *catalog.Meta) error {
			for _, id := range ids {
				run := meta.EditRun(id)
				if run == nil {
					continue
				}
				if run.Volumes = slices.DeleteFunc(run.Volumes, cleanOf(id)); slices.Contains(removedLogs, id) {
					run.LogVolume = ""
				}
				if run.LogVolume == "" && len(run.Volumes) == 0 {
					delete(meta.Runs, id)
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}
