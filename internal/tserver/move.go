package tserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/signal"
	"tabletd/internal/standby"
)

// maxCatchUps bounds a move's chase after compactions that keep up with its copy.
const maxCatchUps = 6

var (
	errMoving       = errors.New("another move of the tablet is under way")
	errFilesChanged = errors.New("the tablet's files changed during its hand-over")
)

// Move says where tablets are to go.
type Move struct {
	To   *catalog.Member
	Wait time.Duration
	// Linger lets a copy go on for a while after its caller has left, for one that comes back.
	// Such a caller does not wait for another's move.
	Linger bool
	// CatchUp is To's [standby.Keeper.CatchUp], and Seed this server's [standby.Keeper.Seed].
	CatchUp func(context.Context, *standby.CatchUp) ([]catalog.Ref, error)
	Seed    func(context.Context, *catalog.Tablet, time.Time) error
}

// moving is why a tablet's record may have MovingTo set. copies.mu guards it.
type moving struct {
	// claimed is set while a caller works on it, and closes then. Otherwise the move is
	// given up at until.
	claimed chan struct{}
	until   time.Time
}

// claimMove returns nil or, if another caller has the tablet, what tells of its end.
func (c *copies) claimMove(id catalog.TabletID) (busy <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.moves[id]; m != nil && m.claimed != nil {
		return m.claimed
	}
	c.moves[id] = &moving{claimed: make(chan struct{})}
	return nil
}

// hasMove reports whether a tablet's MovingTo is this server's doing, and so its to clear.
func (c *copies) hasMove(id catalog.TabletID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moves[id] != nil
}

// endMove follows claimMove. It has the copy given up, at once or after a while.
func (s *Server) endMove(ctx context.Context, id catalog.TabletID, linger time.Duration) {
	ended := linger == 0
	if ended {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopStepTimeout)
		defer cancel()
		err := s.setMovingTo(ctx, id, "")
		ended = err == nil || errors.Is(err, catalog.ErrGone) || errors.Is(err, ErrElsewhere)
		s.reviewSessions()
	}
	c := &s.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.moves[id].claimed)
	if c.moves[id] = (&moving{until: time.Now().Add(linger)}); ended {
		delete(c.moves, id)
	}
}

// adoptAbandonedMoves finds those that an earlier run left.
func (s *Server) adoptAbandonedMoves() {
	for id := range s.catalog.Meta().Tables {
		for _, record := range s.catalog.Tablets(id, cell.Extent{}) {
			if record.MovingTo != "" && s.isSource(record) && s.copies.claimMove(record.ID) == nil {
				s.endMove(s.life, record.ID, time.Nanosecond)
			}
		}
	}
}

func (s *Server) endAbandonedMoves(ctx context.Context) {
	c := &s.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, m := range c.moves {
		if m.claimed == nil && time.Now().After(m.until) {
			m.claimed = make(chan struct{})
			go s.endMove(ctx, id, 0) // a catalog that is down must not hold up the sessions' expiry
		}
	}
}

func (s *Server) setMovingTo(ctx context.Context, id catalog.TabletID, target catalog.VolumeID) error {
	return s.catalog.Commit(ctx, catalog.Change{Tablets: []catalog.TabletID{id}, Build: func(e *catalog.Edit) error {
		if !s.isSource(e.Tablets[0]) {
			return ErrElsewhere
		} else if e.Tablets[0].MovingTo != target {
			e.Update(e.Tablets[0]).MovingTo = target
		}
		return nil
	}})
}

// needsCopy reports whether a tablet has private files, or will once it is flushed.
func (s *Server) needsCopy(record *catalog.Tablet) bool {
	h := s.hostedNow(record.ID)
	unflushed := h != nil && (h.Status().MemoryBytes > 0 || len(record.Spills()) > 0)
	return s.catalog.Meta().HomeOf(&catalog.Tablet{Files: record.Flushed()}) != "" || unflushed && slices.Contains(s.volumes.ForFiles, s.volumes.All[0])
}

// copyAndHandOver moves a tablet whose files the target cannot reach. Like the wait for a
// compaction, the copy takes as long as it gets on. Between tries it holds nothing (C2).
func (s *Server) copyAndHandOver(ctx context.Context, id catalog.TabletID, m *Move) error {
	// To the manager a server that stops is draining. Its copies would be cut short, and left as tombstones.
	s.mu.RLock()
	stopping := s.mu.stopping
	s.mu.RUnlock()
	if stopping {
		return ErrStopping
	}
	for began, retryPause := time.Now(), firstRetryPause; ; retryPause = min(2*retryPause, maxRetryPause) {
		// Failing mincs refuse before anything is copied.
		err := s.persist(ctx, max(m.Wait-time.Since(began), 0), func(ctx context.Context) ([]*hosted, error) {
			h := s.hostedNow(id)
			if h == nil || h.Mincs().Failure() == nil {
				return nil, nil
			}
			tablets := []*hosted{h}
			return tablets, s.closeStep(ctx, opMove, tablets, func(ctx context.Context) error { return flushAll(ctx, tablets) })
		})
		if err == nil {
			err = s.copyOnce(ctx, id, m)
		}
		switch {
		case err == nil || s.catalog.Tablet(id) == nil: // the caller finds the tablets that have replaced it
			return nil
		case lasting(err) || errors.Is(err, catalog.ErrUnsettled) || s.catalog.Member(m.To.Run) == nil:
			return err
		case time.Since(began) >= m.Wait || signal.Pause(ctx, retryPause, nil) != nil:
			return err
		}
	}
}

func (s *Server) copyOnce(ctx context.Context, id catalog.TabletID, m *Move) error {
	for busy := s.copies.claimMove(id); busy != nil; busy = s.copies.claimMove(id) {
		if m.Linger {
			return errMoving
		} else if err := await(ctx, busy); err != nil { // that caller's waits are bounded
			return fmt.Errorf("%w: %w", errMoving, err)
		}
	}
	defer func() {
		var linger time.Duration
		if m.Linger && ctx.Err() != nil {
			linger = s.limits().Copy.Idle + s.limits().BalanceEvery
		}
		s.endMove(ctx, id, linger)
	}()
	if err := s.setMovingTo(ctx, id, m.To.Home()); err != nil {
		return err
	}
	// Majcs go on while there is much to fetch, or files would pile up until writers are held.
	for range maxCatchUps {
		theirs, err := m.catchUp(ctx, standby.CatchUp{Tablet: id})
		if err != nil {
			return err
		} else if s.bytesBeyond(id, theirs) <= s.limits().MemoryBytes {
			break
		}
	}
	// What a majc committed from now on would have to be fetched with writers held.
	if h := s.hostedNow(id); h != nil {
		defer h.suspendMajcs()()
	}
	if _, err := m.catchUp(ctx, standby.CatchUp{Tablet: id}); err != nil {
		return err
	}
	return s.handOver(ctx, id, m, 0, true)
}

// bytesBeyond is the size of a tablet's private files that are not among some.
func (s *Server) bytesBeyond(id catalog.TabletID, theirs []catalog.Ref) (bytes int64) {
	for _, ref := range cmp.Or(s.catalog.Tablet(id), &catalog.Tablet{}).Files {
		if s.catalog.Meta().Private(ref.Volume) && !slices.ContainsFunc(theirs, func(r catalog.Ref) bool { return r.Base() == ref.Base() }) {
			bytes += ref.Size
		}
	}
	return bytes
}

// catchUp does not wrap: that the target cannot take the tablet says nothing of who has it.
func (m *Move) catchUp(ctx context.Context, c standby.CatchUp) ([]catalog.Ref, error) {
	files, err := m.CatchUp(ctx, &c)
	if err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("the copy to %s failed: %s", m.To.Address, err.Error())
	} else if err != nil {
		return nil, fmt.Errorf("the copy to %s did not end: %w", m.To.Address, context.Cause(ctx))
	}
	return files, nil
}

// suspendMajcs returns once none can commit.
func (h *hosted) suspendMajcs() (resume func()) {
	h.leaving.Add(1)
	h.majc.Cancel()
	return func() {
		h.leaving.Add(-1)
		h.review()
	}
}
