package tserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/logrecord"
	"tabletd/internal/signal"
	"tabletd/internal/wal"
	"tabletd/volume"
)

const (
	// asideDir, in a data directory, has what its server had of tablets that were
	// promoted elsewhere. The server never reads or removes it.
	asideDir = "aside"
	// asidesAtOnce share one reading of each log.
	asidesAtOnce = 256
)

// setAside puts out of the way what this server had of tablets that were promoted while
// it was gone. Until then the catalog keeps it where it is.
func (s *Server) setAside(ctx context.Context) {
	for {
		made := s.catalog.GarbageMade()
		asides, meta := s.catalog.Asides(), s.catalog.Meta()
		maps.DeleteFunc(asides, func(_ string, t *catalog.Tablet) bool { return meta.HomeOf(t) != s.Home() })
		rest := houseKeepingEvery
		for names := range slices.Chunk(slices.Sorted(maps.Keys(asides)), asidesAtOnce) {
			attempt, cancel := context.WithCancel(ctx)
			var progress guard.Progress
			err := guard.Run(attempt, s.limits().StallTimeout, &progress, func() error { return s.putAside(attempt, names, asides, progress.Tick) })
			if cancel(); err != nil && ctx.Err() == nil {
				s.logger.Error("could not set aside the data of tablets that were promoted elsewhere; it stays where it is", "error", guard.Redact(err))
				made, rest = nil, logEvery
			}
		}
		if signal.Pause(ctx, rest, nil) != nil || made != nil && await(ctx, made) != nil {
			return
		}
	}
}

// aside is one tablet's directory there.
type aside struct {
	record *catalog.Tablet
	dir    string
	*replayWriter
}

func (s *Server) putAside(ctx context.Context, names []string, records map[string]*catalog.Tablet, progress func()) error {
	home := s.volumes.All[0]
	var all []*aside
	var tablets []*catalog.Tablet
	for _, name := range names {
		a := &aside{record: records[name], dir: path.Join(asideDir, name)}
		a.replayWriter = &replayWriter{progress: progress, last: a.record.FlushedSeq, written: func(int64) {}, place: func(age uint64) (volume.Volume, string) {
			file := fmt.Sprintf("%s/unflushed-%d.tsf", a.dir, age)
			_ = s.fs.Remove(home.Path(file)) // an earlier try's; if it stays, the write fails
			return home, file
		}}
		if err := s.fs.MkdirAll(home.Path(a.dir)); err != nil {
			return err
		}
		for _, ref := range a.record.Files {
			if err := s.linkAside(home.Path(ref.Name), home.Path(a.dir)); err != nil {
				return err
			}
		}
		all, tablets = append(all, a), append(tablets, a.record)
		progress()
	}
	for _, run := range catalog.LogsOf(tablets) {
		if err := s.replayAside(ctx, run, all); err != nil {
			return err
		}
	}
	for i, a := range all {
		text, err := json.MarshalIndent(struct {
			Format int             `json:"format"`
			At     time.Time       `json:"at"`
			Record *catalog.Tablet `json:"record"`
		}{catalog.FormatVersion, time.Now(), a.record}, "", "\t")
		if err = errors.Join(err, a.flush(ctx)); err == nil {
			err = datadir.WriteFile(s.fs, home.Path(a.dir+"/tablet.json"), append(text, '\n')) // which also syncs the links
		}
		if err == nil {
			err = s.catalog.DropAside(ctx, names[i])
		}
		if err != nil {
			return err
		}
		s.logger.Warn("a tablet was promoted elsewhere while this server was gone; what it had is set aside", "tablet", a.record.ID, "directory", home.Path(a.dir))
		progress()
	}
	return nil
}

// linkAside passes over a file that is lost, or already there.
func (s *Server) linkAside(file, dir string) error {
	if err := guard.Link(s.fs, file, filepath.Join(dir, filepath.Base(file))); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (s *Server) replayAside(ctx context.Context, run catalog.RunID, all []*aside) error {
	byTablet := map[uint64][]*aside{}
	for _, a := range all {
		if slices.Contains(a.record.Logs, run) {
			byTablet[uint64(a.record.ID)] = append(byTablet[uint64(a.record.ID)], a)
		}
	}
	place, end, err := s.EndedLog(ctx, run)
	if err == nil {
		err = place.Replay(ctx, end, func(payload []byte) error {
			all[0].progress()
			header, cells, err := logrecord.Parse(payload)
			for _, a := range byTablet[header.Tablet] {
				if err == nil && header.Seq > a.last {
					err = a.add(ctx, header, cells)
				}
			}
			return err
		})
	}
	if _, damaged := errors.AsType[*wal.DamageError](err); !damaged && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// What cannot be read is kept as it is.
	home := s.volumes.All[0]
	dir := home.Path(path.Join(asideDir, "wal-"+string(run)))
	entries, err := s.fs.ReadDir(home.LogDir(run))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = s.fs.MkdirAll(dir)
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		err = s.linkAside(filepath.Join(home.LogDir(run), entries[i].Name), dir)
	}
	return errors.Join(err, s.fs.SyncDir(dir))
}
