package tserver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/logrecord"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
	"tabletd/internal/standby"
	"tabletd/internal/wal"
)

const (
	// pollTime is how long a poll waits for writes, and pollRest how often it looks.
	pollTime = time.Second
	pollRest = 10 * time.Millisecond
	// A shipment ends at either of these, though it has room for any one record.
	shipmentBytes, shipmentScanBytes = 8 << 20, 256 << 20
	// lastShipmentTime is how long a shutdown lets standbys catch up.
	lastShipmentTime = 2 * time.Second

	maxUnappliedRuns = 1024
)

// unapplied is the writes that a tablet gave up on, and that its log may hold. They
// are not shipped: a standby could take over with one beneath a later conditional write.
type unapplied struct {
	mu sync.Mutex
	// runs are the first and last of consecutive sequence numbers, in order. Those up
	// to forgotten are not known.
	runs      [][2]uint64
	forgotten uint64
}

func (u *unapplied) add(seq uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if n := len(u.runs); n > 0 && u.runs[n-1][1]+1 == seq {
		u.runs[n-1][1] = seq
		return
	}
	if u.runs = append(u.runs, [2]uint64{seq, seq}); len(u.runs) > maxUnappliedRuns {
		u.forgotten, u.runs = u.runs[0][1], u.runs[1:]
	}
}

func (u *unapplied) forgottenThrough() uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.forgotten
}

func (u *unapplied) after(seq uint64) (runs [][2]uint64, known bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(u.runs), func(run [2]uint64) bool { return run[1] <= seq }), u.forgotten <= seq
}

// offer is a batch that awaits its acknowledgement.
type offer struct {
	through uint64
	// next is before the first record above through.
	next wal.Position
	// currentAt is zero unless the batch has all that was settled then.
	currentAt time.Time
}

// shipping is one session's share of a shipment.
type shipping struct {
	session *copySession
	from    wal.Position
	batch   standby.Batch
	// settled bounds the batch, since a later write may yet fail.
	settled uint64
	skipped [][2]uint64
	// stop is the position of the first record past that, once one is found.
	stop wal.Position
}

// PollCopies implements [standby.Source]. One reading of the log serves all of a target's sessions.
func (s *Server) PollCopies(ctx context.Context, p *standby.Poll) (standby.Shipment, error) {
	arrived := time.Now()
	s.copies.acknowledge(p)
	for {
		committed, changed := s.log.Committed(), s.copies.changed.Next()
		lookedAt, longest := time.Now(), min(pollTime, s.limits().Copy.Idle/4)
		shipment, due := s.due(p, s.log.Head(), lookedAt)
		if shipment.Waited = lookedAt.Sub(arrived); len(due) > 0 || shipment.Roll != p.Known || shipment.Waited >= longest {
			return shipment, s.ship(ctx, &shipment, due, lookedAt)
		}
		select {
		case <-committed:
		case <-changed:
		case <-time.After(longest - shipment.Waited):
		case <-ctx.Done():
		}
		if err := signal.Pause(ctx, pollRest, nil); err != nil {
			return shipment, err
		} else if s.life.Err() != nil {
			return shipment, ErrStopping
		}
	}
}

// acknowledge lets each anchor follow what its standby has made durable.
func (c *copies) acknowledge(p *standby.Poll) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, through := range p.Durable {
		cs := c.byID[id]
		if cs == nil || cs.anchor == nil || cs.target != p.Target {
			continue
		}
		if cs.acked = max(cs.acked, through); through >= cs.offered.through {
			cs.anchor.Advance(cs.offered.next)
			c.noteCurrentLocked(cs, cs.offered.currentAt)
		}
	}
	for _, id := range p.Unwanted {
		if cs := c.byID[id]; cs != nil && !cs.lost && cs.target == p.Target {
			c.loseLocked(cs)
		}
	}
}

func (c *copies) noteCurrentLocked(cs *copySession, at time.Time) {
	if at.After(c.currentAt[cs.copyKey]) {
		c.currentAt[cs.copyKey] = at
	}
}

// due returns the start of a shipment, and the sessions that have writes to get, by tablet.
func (s *Server) due(p *standby.Poll, head wal.Position, now time.Time) (shipment standby.Shipment, due map[catalog.TabletID]*shipping) {
	c := &s.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	due = map[catalog.TabletID]*shipping{}
	var sessions []standby.SessionID
	for _, cs := range c.sessions {
		if cs.target != p.Target || cs.lost {
			continue
		}
		if sessions = append(sessions, cs.id); !cs.started {
			continue
		}
		// One with no anchor is behind by what its shared log holds.
		behind := s.overtaken(cs) || cs.anchor == nil && cs.hosted != nil
		if cs.heardAt = now; behind {
			shipment.Behind = append(shipment.Behind, cs.id)
		}
		if cs.anchor == nil || cs.catchUpLocked(head) {
			if !behind {
				c.noteCurrentLocked(cs, now)
			}
			continue
		}
		sh := &shipping{session: cs, from: cs.anchor.At(), settled: cs.hosted.Status().SettledSeq}
		sh.batch = standby.Batch{Session: cs.id, After: cs.acked, Through: cs.acked}
		var known bool
		if sh.skipped, known = cs.hosted.unapplied.after(cs.acked); known {
			due[cs.tablet] = sh
		} else {
			c.loseLocked(cs)
			sessions = sessions[:len(sessions)-1]
		}
	}
	if shipment.Roll = c.rolls[p.Target]; shipment.Roll != p.Known {
		shipment.Sessions = sessions
	}
	return shipment, due
}

// ship fills in the batches. Only what is synced leaves, so that no standby has a write
// that a restart here would lose.
func (s *Server) ship(ctx context.Context, shipment *standby.Shipment, due map[catalog.TabletID]*shipping, lookedAt time.Time) error {
	if len(due) == 0 {
		return nil
	}
	syncing, cancel := context.WithTimeout(ctx, pollTime)
	allSynced := s.log.Sync(syncing) == nil
	cancel()
	head := s.log.Head()
	from := head
	for _, sh := range due {
		if sh.from.Compare(from) < 0 {
			from = sh.from
		}
	}
	shipped, scanned := 0, 0
	reached, err := s.log.Read(ctx, from, head, func(at wal.Position, payload []byte) bool {
		if shipped > 0 && shipped+len(payload) > shipmentBytes || scanned >= shipmentScanBytes {
			return false
		}
		scanned += len(payload)
		header, _, _ := logrecord.Parse(payload) // this run wrote it
		if sh := due[catalog.TabletID(header.Tablet)]; sh != nil && sh.take(at, header, payload) {
			shipped += len(payload)
		}
		return true
	})
	if err != nil {
		if ctx.Err() == nil {
			s.copies.loseUpTo(reached, due, err)
		}
		return err
	}
	shipment.More = reached != head
	for _, sh := range due {
		sh.batch.Sum = replica.Sum(sh.batch.Records)
	}
	c := &s.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sh := range due {
		cs, o := sh.session, offer{through: sh.batch.Through, next: sh.stop}
		if o.next == (wal.Position{}) {
			o.next = reached
		}
		if sh.stop != (wal.Position{}) || reached == head && allSynced {
			o.through, o.currentAt = max(o.through, sh.settled), lookedAt
		}
		if o.currentAt.IsZero() || cs.lost {
			shipment.Behind = append(shipment.Behind, cs.id)
		}
		switch {
		case cs.lost:
		case o.through == sh.batch.After:
			cs.anchor.Advance(o.next)
			c.noteCurrentLocked(cs, o.currentAt)
		default:
			cs.offered, sh.batch.Through = o, o.through
			shipment.Batches = append(shipment.Batches, sh.batch)
		}
	}
	return nil
}

// loseUpTo keeps a record that cannot be read from stopping the sessions that are past
// it. The others begin again and, if it is damaged, get its write from a file.
func (c *copies) loseUpTo(unreadable wal.Position, due map[catalog.TabletID]*shipping, cause error) {
	_, damaged := errors.AsType[*wal.DamageError](cause)
	for _, sh := range due {
		if sh.from.Compare(unreadable) > 0 {
			continue
		}
		if damaged {
			sh.session.hosted.Mincs().Relieve()
		}
		c.mu.Lock()
		c.loseLocked(sh.session)
		c.mu.Unlock()
	}
}

// take adds one of the tablet's records to the batch, if it belongs there.
func (sh *shipping) take(at wal.Position, header logrecord.Header, payload []byte) bool {
	switch seq := header.Seq; {
	case header.Epoch != sh.session.epoch || seq <= sh.batch.Through || sh.stop != (wal.Position{}):
	case seq > sh.settled:
		sh.stop = at
	case !slices.ContainsFunc(sh.skipped, func(run [2]uint64) bool { return run[0] <= seq && seq <= run[1] }):
		sh.batch.Records, sh.batch.Through = replica.AppendRecord(sh.batch.Records, payload), seq
		return true
	}
	return false
}

// awaitStandbys gives those that follow this server's log a moment to get the rest of it.
func (s *Server) awaitStandbys(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastShipmentTime)
	defer cancel()
	c := &s.copies
	behind := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, cs := range c.sessions {
			if cs.started && cs.anchor != nil && cs.hosted.Status().SettledSeq > cs.acked && s.catalog.MemberAt(cs.target) != nil {
				return true
			}
		}
		return false
	}
	for behind() && signal.Pause(ctx, pollRest, nil) == nil {
	}
}
