package migrate

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
)

// plan says where each file and log is to be.
type plan struct {
	dir     *datadir.Migrating
	volumes *datadir.Volumes
	former  map[catalog.VolumeID]*datadir.Volume
	// forFiles and forLogs are where copies go. Both are empty if nothing is shared.
	forFiles, forLogs []*datadir.Volume

	files []fileCopy
	logs  []logCopy
	runs  map[catalog.RunID]*catalog.Run
}

type fileCopy struct {
	name     string
	size     int64
	from, to *datadir.Volume
}

type logCopy struct {
	// run is the cluster's record, whose End the copy sets.
	run      *catalog.Run
	from, to *datadir.Volume
}

func makePlan(ctx context.Context, dir *datadir.Migrating, report *Report) (*plan, error) {
	volumes, err := dir.Mount(ctx, true)
	if err != nil {
		return nil, err
	}
	p := &plan{dir: dir, volumes: volumes, former: map[catalog.VolumeID]*datadir.Volume{}, runs: map[catalog.RunID]*catalog.Run{}}
	// With one kind of volume shared and the other not, all goes to that one.
	p.forFiles, p.forLogs = volumes.All[1:], volumes.All[1:]
	if volumes.ForFiles[0].Shared {
		p.forFiles = volumes.ForFiles
	}
	if volumes.Log.Shared {
		p.forLogs = []*datadir.Volume{volumes.Log}
	}
	if err := p.addFiles(ctx, report); err != nil {
		return nil, err
	}
	if err := p.addLogs(ctx, report); err != nil {
		return nil, err
	}
	report.Tables, report.Tablets = len(dir.Snapshot.Meta.Tables), len(dir.Snapshot.Tablets)
	for _, v := range p.former {
		report.Former = append(report.Former, v.URI)
	}
	slices.Sort(report.Former)
	return p, nil
}

func (p *plan) addFiles(ctx context.Context, report *Report) error {
	sizes := p.dir.Snapshot.Files()
	for _, file := range slices.SortedFunc(maps.Keys(sizes), func(a, b catalog.File) int { return cmp.Compare(a.Name, b.Name) }) {
		targets := p.forFiles
		if datadir.IsSpill(file.Name) {
			targets = p.forLogs
		}
		switch from, to, err := p.route(ctx, file.Volume, file.Name, targets); {
		case err != nil:
			return err
		case from != to:
			p.files = append(p.files, fileCopy{file.Name, sizes[file], from, to})
			report.Files, report.FileBytes = report.Files+1, report.FileBytes+sizes[file]
		case !to.Shared:
			report.PrivateFiles++
		}
	}
	return nil
}

func (p *plan) addLogs(ctx context.Context, report *Report) error {
	for _, id := range p.dir.Snapshot.Logs() {
		old := p.dir.Snapshot.Meta.Runs[id]
		if old == nil {
			return fmt.Errorf("the catalog does not say where log %s is", id)
		}
		from, to, err := p.route(ctx, old.LogVolume, string(id), p.forLogs)
		if err != nil {
			return err
		}
		p.runs[id] = &catalog.Run{ID: id, LogVolume: to.ID, Volumes: []catalog.VolumeID{to.ID}, End: old.End}
		if from != to {
			p.logs = append(p.logs, logCopy{p.runs[id], from, to})
			report.Logs++
		} else if !to.Shared {
			report.PrivateLogs++
		}
	}
	return nil
}

// route chooses by name, so that a second attempt finds the copies of the first.
func (p *plan) route(ctx context.Context, id catalog.VolumeID, name string, targets []*datadir.Volume) (from, to *datadir.Volume, err error) {
	if from, err = p.volumes.Get(id); err == nil && (from.Shared || len(targets) == 0) {
		return from, from, nil
	}
	if from = cmp.Or(from, p.former[id]); from == nil {
		if from, err = p.dir.Former(ctx, id); err != nil {
			return nil, nil, err
		}
		p.former[id] = from
	}
	if len(targets) == 0 {
		return nil, nil, fmt.Errorf("volume %s has data in use: name it in instance.volumes or tserver.wal.volume if every server reaches it, or name a shared volume to copy it to", from.URI)
	}
	return from, targets[crc32.ChecksumIEEE([]byte(name))%uint32(len(targets))], nil
}

// result is the cluster's catalog.
func (p *plan) result() *catalog.Snapshot {
	volumes := map[catalog.VolumeID]*catalog.Volume{}
	for _, v := range p.volumes.All {
		volumes[v.ID] = &catalog.Volume{ID: v.ID, URI: v.URI}
		if !v.Shared {
			volumes[v.ID].Server = "that has " + v.Dir // until it starts, and records its address
		}
	}
	moved := map[catalog.File]catalog.VolumeID{}
	for _, f := range p.files {
		moved[catalog.File{Volume: f.from.ID, Name: f.name}] = f.to.ID
	}
	return p.dir.Snapshot.Relocated(volumes, p.runs, moved)
}
