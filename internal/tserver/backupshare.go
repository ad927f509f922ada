package tserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/signal"
)

const (
	// A backup waits this many leases for a server that does not answer to leave.
	shareLeases     = 2
	shareRetryPause = 100 * time.Millisecond
)

// Sharer is a server that keeps a share of another's backup: a copy of its own log,
// and what only it can read. A share is a backup that pins nothing else.
type Sharer interface {
	BeginShare(ctx context.Context, id string) (*Backup, error)
	ExtendShare(ctx context.Context, id string, w Wanted) ([]Piece, error)
	ChecksumPiece(ctx context.Context, id, name string) ([]byte, error)
	ReadPiece(ctx context.Context, id, name string, offset int64, length int) ([]byte, error)
	ReleaseBackupLogs(id string) error
	EndBackup(id string)
}

// Wanted is files and ended logs that a backup has pinned.
type Wanted struct {
	Files []WantedFile
	Logs  []catalog.RunID
}

// WantedFile is a file with its length.
type WantedFile struct {
	catalog.File
	Size int64
}

// ShareBackupsWith sets how a backup reaches a cluster's other members. It comes before Start.
func (s *Server) ShareBackupsWith(reach func(*catalog.Member) Sharer) { s.backups.reach = reach }

// BeginShare copies this run's log, and lists that as the pieces.
func (s *Server) BeginShare(ctx context.Context, id string) (*Backup, error) {
	return s.begin(ctx, id, func(_ context.Context, _ *backup, c instant, info *Backup) error {
		info.Pieces = logPieces(s.run, s.volumes.Log.ID, c.logFiles)
		return nil
	})
}

// ExtendShare adds pieces to a share. Wanting none only keeps it from expiring.
func (s *Server) ExtendShare(ctx context.Context, id string, w Wanted) ([]Piece, error) {
	b, err := s.backups.enter(id)
	if err != nil {
		return nil, err
	}
	defer s.backups.leave(b)
	pieces := s.storedPieces(ctx, w)
	s.backups.mu.Lock()
	defer s.backups.mu.Unlock()
	b.addLocked(pieces)
	return pieces, nil
}

// share is another server's part in a backup of this one's.
type share struct {
	member *catalog.Member
	server Sharer
	id     string
	begun  *Backup
}

func (sh *share) blame(err error) error {
	if err == nil || errors.Is(err, ErrUnreadablePiece) {
		return err
	}
	return fmt.Errorf("the backup needs the server at %s: %w", sh.member.Address, err)
}

// adopt marks pieces that the server has listed as being its to read.
func (sh *share) adopt(pieces []Piece) []Piece {
	for i := range pieces {
		pieces[i].share = sh
	}
	return pieces
}

func (sh *share) extend(ctx context.Context, w Wanted) ([]Piece, error) {
	if len(w.Files)+len(w.Logs) == 0 {
		return nil, nil
	}
	pieces, err := sh.server.ExtendShare(ctx, sh.id, w)
	return sh.adopt(pieces), sh.blame(err)
}

// keep makes the share last, and give up its log, as b does. A failure shows when
// one of its pieces is read.
func (sh *share) keep(b *backup) {
	defer sh.server.EndBackup(sh.id)
	if sh.begun == nil {
		return // only the reply may have been lost
	}
	ticker := time.NewTicker(max(sh.begun.Idle/4, time.Millisecond))
	defer ticker.Stop()
	for released := b.logsReleased; ; {
		select {
		case <-ticker.C:
		case <-released:
			released = nil
		case <-b.life.Done():
			return
		}
		if released == nil {
			_ = sh.server.ReleaseBackupLogs(sh.id)
		} else {
			_, _ = sh.server.ExtendShare(b.life, sh.id, Wanted{})
		}
	}
}

// shareWith returns a share whose server reaches a volume, unless this one does.
func (s *Server) shareWith(shares []*share, id catalog.VolumeID) *share {
	if !s.mounts(id) {
		for _, sh := range shares {
			if slices.Contains(sh.member.Volumes, id) {
				return sh
			}
		}
	}
	return nil
}

func (s *Server) mounts(id catalog.VolumeID) bool {
	return slices.ContainsFunc(s.volumes.All, func(v *datadir.Volume) bool { return v.ID == id })
}

// cutCluster has the other members copy their logs, and then takes a snapshot. It
// leaves in copies the logs that were running at the snapshot.
//
// What a log had released before its copy is in the snapshot's files, so each tablet
// gets a prefix of its writes, with all that were acknowledged before the backup. A
// log that had ended by the snapshot must be read to its End instead, since its
// tablets' later logs go on from there.
func (s *Server) cutCluster(ctx context.Context, b *backup, copies map[catalog.RunID][]Piece, info *Backup) (*catalog.Snapshot, []*share, error) {
	begun, failures := map[catalog.RunID]*share{}, map[catalog.RunID]error{}
	until := time.Now().Add(shareLeases * s.limits().Lease)
	for attempt := 1; ; attempt++ {
		s.beginShares(ctx, b, begun, failures)
		if err := s.catalog.Refresh(ctx); err != nil {
			var late []error
			if ctx.Err() != nil { // members may have used up the time, or nearly all of it
				for _, m := range s.catalog.Members() {
					late = append(late, (&share{member: m}).blame(failures[m.Run]))
				}
			}
			return nil, nil, cmp.Or(errors.Join(late...), err)
		}
		var members []*catalog.Member
		snapshot := s.catalog.Snapshot(func() { members = s.catalog.Members() })
		if !slices.ContainsFunc(members, func(m *catalog.Member) bool { return m.Run == s.run }) {
			return nil, nil, catalog.ErrEvicted
		}
		var shares []*share
		var lacking error
		for _, m := range members {
			if sh := begun[m.Run]; sh != nil {
				shares = append(shares, sh)
			} else if m.Run != s.run && s.needs(snapshot, m) {
				lacking = (&share{member: m}).blame(cmp.Or(failures[m.Run], errors.New("it has only just joined")))
			}
		}
		if lacking == nil {
			for _, sh := range shares {
				copies[sh.member.Run] = sh.adopt(sh.begun.Pieces)
				for _, warning := range sh.begun.Warnings {
					info.Warnings = append(info.Warnings, sh.member.Address+": "+warning)
				}
			}
			return snapshot, shares, nil
		}
		if attempt >= cutAttempts && time.Now().After(until) || signal.Pause(ctx, shareRetryPause, nil) != nil {
			return nil, nil, lacking
		}
	}
}

// needs reports whether a snapshot has anything that only a member can give.
func (s *Server) needs(snapshot *catalog.Snapshot, m *catalog.Member) bool {
	its := func(id catalog.VolumeID) bool { return !s.mounts(id) && slices.Contains(m.Volumes, id) }
	return slices.ContainsFunc(snapshot.Tablets, func(t *catalog.Tablet) bool {
		return slices.ContainsFunc(t.Files, func(ref catalog.Ref) bool { return its(ref.Volume) }) ||
			slices.ContainsFunc(t.Logs, func(id catalog.RunID) bool { return id == m.Run || its(logVolume(snapshot.Meta, id)) })
	})
}

// beginShares asks all the other members that have no share yet, at once.
func (s *Server) beginShares(ctx context.Context, b *backup, begun map[catalog.RunID]*share, failures map[catalog.RunID]error) {
	asked := slices.DeleteFunc(slices.Clone(s.catalog.Members()), func(m *catalog.Member) bool { return m.Run == s.run || begun[m.Run] != nil })
	var mu sync.Mutex
	_ = forAll(asked, len(asked), func(m *catalog.Member) (err error) {
		sh := &share{member: m, server: s.backups.reach(m), id: uuid.NewString()}
		sh.begun, err = sh.server.BeginShare(ctx, sh.id)
		s.goBackground(func(context.Context) { sh.keep(b) }) // on a server that is stopping, the share expires
		mu.Lock()
		defer mu.Unlock()
		if failures[m.Run] = err; err == nil {
			begun[m.Run] = sh
		}
		return nil
	})
}
