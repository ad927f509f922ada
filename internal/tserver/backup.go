package tserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/wal"
)

const (
	// maxBackups bounds what backups pin: each has at most what was in use when it began.
	maxBackups = 8
	// cutAttempts lets a backup begin across a failure of the log. By the last, the
	// log has either moved on or is refusing writes.
	cutAttempts = 3
)

// ErrNoBackup says that a backup's id is not, or no longer, known.
var ErrNoBackup = errors.New("unknown backup: it has ended, was unused for longer than general.server.session.idle.max, " +
	"or was not begun in this run of this server")

// Backup is the instance at one instant, as a list of pieces to copy.
type Backup struct {
	ID, Instance string
	Run          catalog.RunID
	Taken        time.Time
	// Idle is how long it lasts without a call.
	Idle time.Duration
	// Pieces has the logs first, since they can be released first.
	Pieces   []Piece
	Warnings []string
}

// backups are those under way. The zero value is ready.
type backups struct {
	mu   sync.Mutex
	byID map[string]*backup
}

// backup keeps the pieces of a Backup from the cleaner. backups.mu guards it.
type backup struct {
	// listed says that the pins are known. Until then everything counts as pinned:
	// what the cleaner chose to remove before that was in no later snapshot.
	listed bool
	files  map[catalog.File]int64
	logs   []catalog.RunID
	// running is the copy of this run's log, until it is released.
	running *wal.Copy
	pieces  map[string]Piece

	calls    int
	lastUsed time.Time
	// ended stops the watch for its expiry.
	ended context.CancelFunc
}

func (all *backups) count(matches func(*backup) bool) (n int64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, b := range all.byID {
		if matches(b) {
			n++
		}
	}
	return n
}

func (all *backups) pinFile(file catalog.File) bool {
	return 0 < all.count(func(b *backup) bool {
		_, pinned := b.files[file]
		return pinned || !b.listed
	})
}

func (all *backups) pinLog(id catalog.RunID) bool {
	return 0 < all.count(func(b *backup) bool { return !b.listed || slices.Contains(b.logs, id) })
}

// logHolders counts the backups that have yet to release their logs.
func (all *backups) logHolders() int64 {
	return all.count(func(b *backup) bool { return b.running != nil })
}

// BeginBackup pins the instance as it is at one instant. It needs no minc, and
// holds no writer. The pins last until EndBackup, or until the backup goes unused.
func (s *Server) BeginBackup(ctx context.Context) (_ *Backup, err error) {
	info := &Backup{ID: uuid.NewString(), Run: s.run, Idle: s.limits().SessionIdle}
	watch, ended := context.WithCancel(s.life)
	b := &backup{calls: 1, ended: ended}
	if err := s.backups.add(info.ID, b); err != nil {
		ended()
		return nil, err
	}
	defer func() {
		if s.backups.leave(b); err != nil {
			s.EndBackup(info.ID)
		}
	}()

	ctx, cancel := context.WithTimeoutCause(ctx, s.limits().StallTimeout, errors.New("no answer within tserver.compaction.stall.timeout"))
	defer cancel()
	c, err := s.cut(ctx)
	for attempt := 1; err != nil && ctx.Err() == nil && attempt < cutAttempts; attempt++ {
		c, err = s.cut(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("sync the log for a backup: %w", err)
	}
	info.Instance, info.Taken = c.snapshot.Meta.Instance.ID, c.taken
	if !c.log.Whole() {
		info.Warnings = append(info.Warnings, "the server's log is failing: its last writes with durability log or flush may be missing")
	}
	files, logs := c.snapshot.Files(), c.snapshot.Logs()
	info.Pieces = s.listPieces(ctx, c, files, logs)
	pieces := make(map[string]Piece, len(info.Pieces))
	for _, p := range info.Pieces {
		pieces[p.Name] = p
	}
	s.backups.mu.Lock()
	b.listed, b.files, b.logs, b.running, b.pieces = true, files, logs, c.log, pieces
	s.backups.mu.Unlock()
	s.cleaner.wake()
	if !s.goBackground(func(context.Context) { s.expireBackup(watch, info.ID, b, info.Idle) }) {
		return nil, ErrStopping
	}
	s.logger.InfoContext(ctx, "a backup began", "pieces", len(pieces))
	return info, nil
}

func (all *backups) add(id string, b *backup) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byID) >= maxBackups {
		return fmt.Errorf("%d backups are under way, which is the limit; one whose command was killed ends after general.server.session.idle.max", maxBackups)
	}
	if all.byID == nil {
		all.byID = map[string]*backup{}
	}
	all.byID[id] = b
	return nil
}

// instant is the catalog and this run's log at one moment.
type instant struct {
	taken    time.Time
	snapshot *catalog.Snapshot
	log      *wal.Copy
	logFiles []wal.CopyFile
}

// cut marks the log while the catalog's mirror stands still. A flush releases
// its segments, and a new tablet takes writes, only after the mirror shows it. So
// each write appended by then is in a file of the snapshot or is replayed to one
// of its tablets, and no later write is in either.
func (s *Server) cut(ctx context.Context) (c instant, err error) {
	c.snapshot = s.catalog.Snapshot(func() {
		c.taken = time.Now()
		c.log, err = s.log.BeginCopy()
	})
	if err != nil {
		return c, err
	}
	if c.logFiles, err = c.log.Files(ctx); err != nil {
		c.log.Release()
	}
	return c, err
}

func (s *Server) listPieces(ctx context.Context, c instant, files map[catalog.File]int64, logs []catalog.RunID) (pieces []Piece) {
	for _, id := range slices.Backward(logs) {
		var home catalog.VolumeID
		if run := c.snapshot.Meta.Runs[id]; run != nil {
			home = run.LogVolume
		}
		logFiles, err := c.logFiles, error(nil)
		if id != s.run {
			logFiles, err = s.endedLogFiles(ctx, id)
		}
		if err != nil {
			pieces = append(pieces, Piece{Name: datadir.LogFileName(id, "range"), log: true, err: err})
		}
		for _, f := range logFiles {
			pieces = append(pieces, Piece{Name: datadir.LogFileName(id, f.Name), Size: f.Size, log: true, volume: home, contents: f.Contents})
		}
	}
	export := c.snapshot.Export()
	pieces = append(pieces, Piece{Name: datadir.CatalogExportName, Size: int64(len(export)), contents: export})
	for _, file := range slices.SortedFunc(maps.Keys(files), func(a, b catalog.File) int { return cmp.Compare(a.Name, b.Name) }) {
		pieces = append(pieces, Piece{Name: file.Name, Size: files[file], volume: file.Volume})
	}
	return pieces
}

func (s *Server) endedLogFiles(ctx context.Context, id catalog.RunID) ([]wal.CopyFile, error) {
	place, err := s.volumes.FindLog(id)
	if err != nil {
		return nil, err
	}
	var files []wal.CopyFile
	if err := guard.Run(ctx, loadCheckTimeout, nil, func() (err error) {
		files, err = place.EndedFiles(ctx, wal.End{})
		return err
	}); err != nil {
		return nil, err
	}
	return files, nil
}

// expireBackup ends a backup whose client has gone quiet, or whose server stops.
func (s *Server) expireBackup(ctx context.Context, id string, b *backup, idle time.Duration) {
	defer s.EndBackup(id)
	for left := idle; pause(ctx, left) == nil; {
		s.backups.mu.Lock()
		if left = idle; b.calls == 0 {
			left -= time.Since(b.lastUsed)
		}
		s.backups.mu.Unlock()
		if left <= 0 {
			s.logger.Warn("a backup was given up, because its client went quiet", "idle", idle)
			return
		}
	}
}

// enter keeps a backup from expiring until leave.
func (all *backups) enter(id string) (*backup, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.byID[id]
	if b == nil || !b.listed {
		return nil, ErrNoBackup
	}
	b.calls++
	return b, nil
}

func (all *backups) leave(b *backup) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b.calls, b.lastUsed = b.calls-1, time.Now()
}

// ReleaseBackupLogs gives up a backup's logs, whose pieces can then no longer be read.
func (s *Server) ReleaseBackupLogs(id string) error {
	b, err := s.backups.enter(id)
	if err != nil {
		return err
	}
	defer s.backups.leave(b)
	s.releaseLogs(b)
	return nil
}

func (s *Server) releaseLogs(b *backup) {
	s.backups.mu.Lock()
	running := b.running
	b.running, b.logs = nil, nil
	s.backups.mu.Unlock()
	if running != nil {
		running.Release()
	}
	s.cleaner.wake()
}

// EndBackup gives up all that a backup pins. An unknown one has ended already.
func (s *Server) EndBackup(id string) {
	s.backups.mu.Lock()
	b := s.backups.byID[id]
	delete(s.backups.byID, id)
	s.backups.mu.Unlock()
	if b != nil {
		b.ended()
		s.releaseLogs(b)
	}
}
