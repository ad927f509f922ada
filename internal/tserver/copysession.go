package tserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tabletd/internal/catalog"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
	"tabletd/internal/standby"
	"tabletd/internal/wal"
	"tabletd/tablet"
)

// A piece takes an eighth of a second at the throttle's rate, within these bounds.
const minPieceBytes, maxPieceBytes = 4 << 10, 1 << 20

var errListingOutdated = fmt.Errorf("%w: its files have just changed", standby.ErrNotYet)

// copies is the source's side of tablet copies. It has at most one session for each
// tablet and each of the targets in its record. Its lock comes before the log's, and
// is not held across I/O.
type copies struct {
	throttle *rate.Limiter
	// changed tells of a session that has begun, started or ended.
	changed signal.Broadcast

	sentBytes, expired, overrun atomic.Uint64

	mu       sync.Mutex
	sessions map[copyKey]*copySession
	byID     map[standby.SessionID]*copySession
	// last is the highest id or roll, and rolls has each target's.
	last  standby.SessionID
	rolls map[catalog.VolumeID]standby.SessionID
	// currentAt is when each standby last had all of its tablet's writes, or was first
	// seen to be listed. It outlasts sessions.
	currentAt map[copyKey]time.Time
	moves     map[catalog.TabletID]*moving
}

type copyKey struct {
	tablet catalog.TabletID
	target catalog.VolumeID
}

// copySession is one target's hold on one tablet in one epoch. copies.mu guards all that changes.
type copySession struct {
	copyKey
	id    standby.SessionID
	epoch uint64
	// hosted is nil if the tablet is not loaded, and imports is its count at the listing.
	hosted  *hosted
	imports uint64

	listing pinnedRecord
	started bool
	heardAt time.Time
	// anchor is before the first record above acked. It is nil if there is no log to
	// follow, or once lost.
	anchor *wal.Anchor
	// lost says that it only serves its files, so that a copy too slow for the log still ends.
	lost bool
	// acked is the sequence number through which the target has, or is fetching, all writes.
	acked   uint64
	offered offer
}

// pinnedRecord is one whose files are pinned.
type pinnedRecord struct {
	record  *catalog.Tablet
	files   *fileSet
	version catalog.Version
	// currentAt is when the files last held all that the tablet had acknowledged.
	currentAt time.Time
}

func (c *copies) init() {
	c.throttle = rate.NewLimiter(rate.Inf, maxPieceBytes)
	c.sessions, c.byID = map[copyKey]*copySession{}, map[standby.SessionID]*copySession{}
	c.rolls, c.currentAt = map[catalog.VolumeID]standby.SessionID{}, map[copyKey]time.Time{}
	c.moves = map[catalog.TabletID]*moving{}
}

func (c *copies) rollLocked(target catalog.VolumeID) standby.SessionID {
	c.last++
	c.rolls[target] = c.last
	c.changed.Notify()
	return c.last
}

// loseLocked releases a session's anchor, and tells its target.
func (c *copies) loseLocked(cs *copySession) {
	if cs.anchor != nil {
		cs.anchor.Release()
	}
	cs.anchor, cs.lost = nil, true
	c.rollLocked(cs.target)
}

func (c *copies) endLocked(cs *copySession) {
	c.loseLocked(cs)
	cs.listing.files.Release()
	delete(c.sessions, cs.copyKey)
	delete(c.byID, cs.id)
}

// noteImport has a tablet's targets begin again, so that none gets a later write before
// it has the import's files.
func (h *hosted) noteImport(record *catalog.Tablet) {
	c := &h.server.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	h.imports.Add(1)
	for _, target := range record.Targets() {
		if cs := c.sessions[copyKey{h.id, target}]; cs != nil {
			c.loseLocked(cs)
		}
	}
}

// isSource reports whether this server is the one that a tablet is copied from.
func (s *Server) isSource(record *catalog.Tablet) bool {
	source := s.catalog.SourceOf(record)
	return source != nil && source.Run == s.run
}

// BeginCopy implements [standby.Source].
func (s *Server) BeginCopy(ctx context.Context, b *standby.Begin) (standby.Listing, error) {
	if err := s.catalog.Await(ctx, b.Tablet); err != nil {
		return standby.Listing{}, err
	}
	fresh, err := s.newCopySession(ctx, copyKey{b.Tablet, b.Target})
	if err != nil {
		return standby.Listing{}, err
	}
	// The log goes on from the files that the target fetches, or from where it is.
	goesOnFrom := func(l pinnedRecord) uint64 {
		if b.Epoch == fresh.epoch {
			return max(b.Through, l.record.FlushedSeq)
		}
		return l.record.FlushedSeq
	}
	c := &s.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	cs := c.sessions[fresh.copyKey]
	switch joins := cs != nil && !cs.lost && cs.epoch == fresh.epoch; {
	case fresh.hosted != nil && (fresh.hosted.imports.Load() != fresh.imports || fresh.hosted.arriving.Load() != nil):
		fresh.release()
		return standby.Listing{}, errListingOutdated
	case joins && !cs.started && cs.acked <= goesOnFrom(cs.listing):
		fresh.release()
	case joins && cs.started && b.Epoch == cs.epoch && (b.Following == cs.id || cs.acked <= goesOnFrom(fresh.listing)):
		cs.listing, fresh.listing = fresh.listing, cs.listing
		fresh.release()
	default:
		if cs != nil {
			c.endLocked(cs)
		}
		cs, fresh.id, fresh.acked = fresh, c.rollLocked(b.Target), goesOnFrom(fresh.listing)
		c.sessions[cs.copyKey], c.byID[cs.id] = cs, cs
	}
	cs.heardAt = time.Now()
	pieceBytes := int64(maxPieceBytes)
	if limit := s.limits().Copy.BytesPerSecond; limit > 0 {
		pieceBytes = min(max(limit/8, minPieceBytes), maxPieceBytes)
	}
	return standby.Listing{
		Session: cs.id, Record: cs.listing.record, Version: cs.listing.version, Age: time.Since(cs.listing.currentAt), PieceBytes: pieceBytes,
		FilesOnly: s.volumes.Log.Shared,
	}, nil
}

// release is for a session that was never published.
func (cs *copySession) release() {
	if cs.anchor != nil {
		cs.anchor.Release()
	}
	if cs.listing.files != nil {
		cs.listing.files.Release()
	}
}

// newCopySession pins a tablet's files, and anchors the log at the first record that they lack.
func (s *Server) newCopySession(ctx context.Context, key copyKey) (_ *copySession, err error) {
	cs := &copySession{copyKey: key}
	defer func() {
		if err != nil {
			cs.release()
		}
	}()
	h := s.hostedNow(key.tablet)
	var status tablet.Status
	currentAt := time.Now()
	if h != nil {
		// A shared log outlives this server, so a standby needs no copy of it.
		if cs.hosted, cs.imports = h, h.imports.Load(); !s.volumes.Log.Shared {
			cs.anchor = s.log.Anchor()
		}
		head := s.log.Head()
		// A write in flight is in no memtable yet, and may lie before the head.
		status = h.Status()
		for inFlight := status.LastSeq; status.SettledSeq < inFlight; status = h.Status() {
			if err := signal.Pause(ctx, time.Millisecond, nil); err != nil {
				return nil, err
			}
		}
		if !status.OldestWrite.IsZero() {
			currentAt = status.OldestWrite
		}
		if status.OldestSegment != 0 && status.OldestSegment <= head.Segment {
			head = wal.StartOf(status.OldestSegment)
		}
		if cs.anchor != nil {
			cs.anchor.Advance(head)
		}
	}
	// The record is read after the tablet, so its files lack nothing before the anchor.
	version, record := s.catalog.Version(), s.catalog.Tablet(key.tablet)
	if err := s.checkCopyable(record, key.target, h); err != nil {
		return nil, err
	}
	cs.epoch, cs.listing = record.Epoch, pinnedRecord{record, s.files.pin(record.Files, uncached), version, currentAt}
	if now := s.catalog.Tablet(key.tablet); now == nil || !slices.EqualFunc(now.Files, record.Files, catalog.Ref.Same) {
		return nil, errListingOutdated // they may have gone before the pin
	}
	return cs, nil
}

func (s *Server) checkCopyable(record *catalog.Tablet, target catalog.VolumeID, h *hosted) error {
	if record == nil || !record.CopiesTo(target) || !s.isSource(record) {
		return fmt.Errorf("%w: it has just been split, deleted or moved", standby.ErrNotYet)
	}
	earlier := slices.DeleteFunc(slices.Clone(record.Logs), func(id catalog.RunID) bool { return id == s.run })
	recovering := len(earlier) > 0
	switch _, _, unserved := s.stateOf(record); {
	case h == nil && recovering && unserved == nil:
		return fmt.Errorf("%w: it is being recovered", standby.ErrNotYet)
	case h == nil && s.catalog.Meta().HomeOf(&catalog.Tablet{Logs: earlier}) != "":
		return fmt.Errorf("the tablet has writes that only a log holds: %s", unserved.Error())
	case h == nil && len(earlier) < len(record.Logs), h != nil && h.owns(record) != nil:
		return fmt.Errorf("%w: it is being loaded or closed", standby.ErrNotYet)
	case h != nil && (recovering || h.unapplied.forgottenThrough() > record.FlushedSeq):
		h.Mincs().Relieve() // which spills if it must
		return fmt.Errorf("%w: it has yet to put what it recovered in a file", standby.ErrNotYet)
	}
	return nil
}

// heardLocked returns a session, and notes that its target is alive.
func (c *copies) heardLocked(id standby.SessionID) *copySession {
	cs := c.byID[id]
	if cs != nil {
		cs.heardAt = time.Now()
	}
	return cs
}

// StartCopy implements [standby.Source].
func (s *Server) StartCopy(id standby.SessionID) (backlog standby.Backlog, _ error) {
	c := &s.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	cs := c.heardLocked(id)
	if cs == nil || cs.lost {
		return backlog, standby.ErrNoSession
	}
	if record := s.toCopy(cs.copyKey); record != nil {
		backlog.Flushed = record.FlushedSeq
	}
	if c.currentAt[cs.copyKey] = cs.listing.currentAt; cs.anchor == nil {
		cs.acked = cs.listing.record.FlushedSeq
	} else {
		backlog.Logged = cs.hosted.Status().SettledSeq
	}
	if !cs.started {
		cs.started = true
		c.rollLocked(cs.target)
	}
	return backlog, nil
}

// ReadCopy implements [standby.Source]. It reads only files that the session lists, into buffer.
func (s *Server) ReadCopy(ctx context.Context, r *standby.Read, buffer *[]byte) (replica.Piece, error) {
	c := &s.copies
	c.mu.Lock()
	cs := c.heardLocked(r.Session)
	if cs == nil {
		c.mu.Unlock()
		return replica.Piece{}, standby.ErrNoSession
	}
	files := cs.listing.files
	files.Retain()
	c.mu.Unlock()
	defer files.Release()
	i := slices.IndexFunc(files.refs, func(ref catalog.Ref) bool { return ref.Base() == r.Base })
	if i < 0 || r.Offset < 0 || r.Length < 0 || r.Length > maxPieceBytes || r.Offset > files.refs[i].Size-r.Length {
		return replica.Piece{}, fmt.Errorf("%w: the session lists no %d bytes at offset %d of %.100q", ErrInvalid, r.Length, r.Offset, r.Base)
	}
	if limit := s.limits().Copy.BytesPerSecond; limit > 0 && !r.Urgent && !r.SumOnly {
		c.throttle.SetLimit(rate.Limit(limit))
		if err := c.throttle.WaitN(ctx, int(r.Length)); err != nil {
			return replica.Piece{}, err
		}
	}
	object, err := s.files.open(ctx, files.refs[i].File)
	if err != nil {
		return replica.Piece{}, err
	}
	defer func() { _ = object.Close() }() // only read
	*buffer = slices.Grow((*buffer)[:0], int(r.Length))
	data := (*buffer)[:r.Length]
	if n, err := object.ReadAt(data, r.Offset); n < len(data) {
		return replica.Piece{}, fmt.Errorf("read %s at offset %d: %w", s.files.path(files.refs[i].File), r.Offset+int64(n), err)
	}
	if r.SumOnly {
		return replica.Piece{Sum: replica.Sum(data)}, nil
	}
	c.sentBytes.Add(uint64(len(data)))
	return replica.Piece{Sum: replica.Sum(data), Data: data}, nil
}

// toCopy returns a tablet's record, if this server is still to copy it to that target.
func (s *Server) toCopy(key copyKey) *catalog.Tablet {
	if record := s.catalog.Tablet(key.tablet); record != nil && record.CopiesTo(key.target) && s.isSource(record) {
		return record
	}
	return nil
}

// overtaken reports whether a session's rows may have taken writes that it knows nothing
// of: in the tablet's successors, in its next epoch, or on another server.
func (s *Server) overtaken(cs *copySession) bool {
	// The state comes first, since a close ends only once the catalog shows it.
	if cs.hosted != nil && cs.hosted.Status().State == tablet.Closing {
		return true
	}
	record := s.toCopy(cs.copyKey)
	return record == nil || record.Epoch != cs.epoch
}

// catchUpLocked moves the anchor to a head that was taken before the call, if the
// tablet has no write that the target lacks. So an idle tablet pins no log.
func (cs *copySession) catchUpLocked(head wal.Position) bool {
	current := cs.hosted.Status().LastSeq <= cs.acked
	if current {
		cs.anchor.Advance(head)
	}
	return current
}

func (s *Server) addressOf(private catalog.VolumeID) string {
	return cmp.Or(s.catalog.Meta().ServerOf(private), string(private))
}
