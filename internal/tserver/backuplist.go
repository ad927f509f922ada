package tserver

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/wal"
)

// listPieces lists what a snapshot needs, given the copies of the logs that were running.
func (s *Server) listPieces(ctx context.Context, snapshot *catalog.Snapshot, copies map[catalog.RunID][]Piece, shares []*share) ([]Piece, error) {
	var pieces []Piece
	// What no share reaches is this server's to read, or to say why it cannot.
	wanted := map[*share]*Wanted{nil: {}}
	for _, sh := range shares {
		wanted[sh] = &Wanted{}
	}
	for _, id := range slices.Backward(snapshot.Logs()) {
		copied, running := copies[id]
		if pieces = append(pieces, copied...); !running {
			w := wanted[s.shareWith(shares, logVolume(snapshot.Meta, id))]
			w.Logs = append(w.Logs, id)
		}
	}
	for file, size := range snapshot.Files() {
		w := wanted[s.shareWith(shares, file.Volume)]
		w.Files = append(w.Files, WantedFile{file, size})
	}
	pieces = append(pieces, s.storedPieces(ctx, *wanted[nil])...)
	for _, sh := range shares {
		more, err := sh.extend(ctx, *wanted[sh])
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, more...)
	}
	var logs, files []Piece
	for _, p := range pieces {
		if p.log() {
			logs = append(logs, p)
		} else {
			files = append(files, p)
		}
	}
	slices.SortFunc(files, func(a, b Piece) int { return cmp.Compare(a.Name, b.Name) })
	// Servers that have copies of one file have it by one name.
	files = slices.CompactFunc(files, func(a, b Piece) bool { return a.Name == b.Name })
	export := snapshot.Export()
	return slices.Concat(logs, []Piece{{Name: datadir.CatalogExportName, Size: int64(len(export)), contents: export}}, files), nil
}

func logVolume(meta *catalog.Meta, id catalog.RunID) catalog.VolumeID {
	if run := meta.Runs[id]; run != nil {
		return run.LogVolume
	}
	return ""
}

// storedPieces lists files and ended logs that this server is to read.
func (s *Server) storedPieces(ctx context.Context, w Wanted) (pieces []Piece) {
	for _, id := range w.Logs {
		files, err := s.endedLogFiles(ctx, id)
		if err != nil {
			pieces = append(pieces, Piece{Name: datadir.LogFileName(id, "range"), err: err})
		}
		pieces = append(pieces, logPieces(id, logVolume(s.catalog.Meta(), id), files)...)
	}
	for _, f := range w.Files {
		pieces = append(pieces, Piece{Name: f.Name, Size: f.Size, volume: f.Volume})
	}
	return pieces
}

func logPieces(id catalog.RunID, home catalog.VolumeID, files []wal.CopyFile) (pieces []Piece) {
	for _, f := range files {
		pieces = append(pieces, Piece{Name: datadir.LogFileName(id, f.Name), Size: f.Size, volume: home, contents: f.Contents})
	}
	return pieces
}

func (s *Server) endedLogFiles(ctx context.Context, id catalog.RunID) ([]wal.CopyFile, error) {
	var files []wal.CopyFile
	if err := guard.Run(ctx, loadCheckTimeout, nil, func() error {
		place, end, err := s.EndedLog(ctx, id)
		// A log too damaged to have an end is copied as it is.
		if _, damaged := errors.AsType[*wal.DamageError](err); damaged {
			place, err = s.volumes.FindLog(id)
		}
		if err == nil {
			files, err = place.EndedFiles(ctx, end)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return files, nil
}
