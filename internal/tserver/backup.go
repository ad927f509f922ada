package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"tabletd/internal/catalog"
	"tabletd/internal/signal"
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
	// Run is the server's. For a cluster it is the number of the latest to have begun.
	Run   catalog.RunID
	Taken time.Time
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
	// reach is how a cluster's server calls another.
	reach func(*catalog.Member) Sharer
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
	// life lasts until it has ended, and logsReleased is closed once its logs have gone.
	life         context.Context
	ended        context.CancelFunc
	logsReleased chan struct{}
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

// BeginBackup pins the instance as it is at one instant or, in a cluster, each tablet
// as it is at some instant during the call. It needs no minc, and holds no writer.
// The pins last until EndBackup, or until the backup goes unused.
func (s *Server) BeginBackup(ctx context.Context) (*Backup, error) {
	info, err := s.begin(ctx, uuid.NewString(), func(ctx context.Context, b *backup, c instant, info *Backup) (err error) {
		copies := map[catalog.RunID][]Piece{s.run: logPieces(s.run, s.volumes.Log.ID, c.logFiles)}
		var shares []*share
		if s.catalog.Clustered() {
			if c.snapshot, shares, err = s.cutCluster(ctx, b, copies, info); err != nil {
				return err
			}
			// Backups through different servers must still be in order.
			info.Run = catalog.RunID(fmt.Sprintf("%06d", c.snapshot.Meta.Instance.LastRun))
		}
		info.Instance = c.snapshot.Meta.Instance.ID
		files, logs := c.snapshot.Files(), c.snapshot.Logs()
		s.backups.mu.Lock()
		b.files, b.logs = files, logs
		s.backups.mu.Unlock()
		info.Pieces, err = s.listPieces(ctx, c.snapshot, copies, shares)
		return err
	})
	if err == nil {
		s.logger.InfoContext(ctx, "a backup began", "pieces", len(info.Pieces))
	}
	return info, err
}

// begin registers a backup, copies this run's log, and has list fill in the pieces.
func (s *Server) begin(ctx context.Context, id string, list func(context.Context, *backup, instant, *Backup) error) (_ *Backup, err error) {
	info := &Backup{ID: id, Run: s.run, Idle: s.limits().SessionIdle}
	b := &backup{calls: 1, pieces: map[string]Piece{}, logsReleased: make(chan struct{})}
	b.life, b.ended = context.WithCancel(s.life)
	if err := s.backups.add(id, b); err != nil {
		b.ended()
		return nil, err
	}
	defer func() {
		if s.backups.leave(b); err != nil {
			s.EndBackup(id)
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
	if info.Taken = c.taken; !c.log.Whole() {
		info.Warnings = append(info.Warnings, "the server's log is failing: its last writes with durability log or flush may be missing")
	}
	if err = list(ctx, b, c, info); err == nil {
		err = s.backups.list(id, b, c.log, info.Pieces)
	}
	if err != nil {
		c.log.Release()
		return nil, err
	}
	s.cleaner.wake()
	if !s.goBackground(func(context.Context) { s.expireBackup(b.life, id, b, info.Idle) }) {
		return nil, ErrStopping
	}
	return info, nil
}

// list takes over the copy, unless the backup has been ended meanwhile.
func (all *backups) list(id string, b *backup, running *wal.Copy, pieces []Piece) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID[id] != b {
		return ErrNoBackup
	}
	b.listed, b.running = true, running
	b.addLocked(pieces)
	return nil
}

func (b *backup) addLocked(pieces []Piece) {
	for _, p := range pieces {
		b.pieces[p.Name] = p
	}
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
	mark := func() {
		c.taken = time.Now()
		c.log, err = s.log.BeginCopy()
	}
	if s.catalog.Clustered() {
		mark() // the snapshot comes after every member's mark
	} else {
		c.snapshot = s.catalog.Snapshot(mark)
	}
	if err != nil {
		return c, err
	}
	if c.logFiles, err = c.log.Files(ctx); err != nil {
		c.log.Release()
	}
	return c, err
}

// expireBackup ends a backup whose client has gone quiet, or whose server stops.
func (s *Server) expireBackup(ctx context.Context, id string, b *backup, idle time.Duration) {
	defer s.EndBackup(id)
	for left := idle; signal.Pause(ctx, left, nil) == nil; {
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
		close(b.logsReleased)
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
