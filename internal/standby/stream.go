package standby

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
)

const (
	// roundTime lets writes gather, so that a busy tablet costs its standby few syncs.
	roundTime     = 20 * time.Millisecond
	appendsAtOnce = 32
)

var errLogTooLong = errors.New("the standby's files are too far behind its log")

// session is a follower's with its source.
type session struct {
	follower *follower
	source   catalog.RunID
	dialled  Source
	id       SessionID
	epoch    uint64
	// started is set once the source is known to ship for it.
	started atomic.Pointer[sessionStart]
}

// stream follows one source's log for all its tablets. Keeper.mu guards sessions.
type stream struct {
	keeper   *Keeper
	run      catalog.RunID
	source   Source
	sessions map[SessionID]*session
	// joins counts the sessions that have been added.
	joins int
}

func (k *Keeper) join(s *session) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.life.Err() != nil {
		return
	}
	st := k.mu.streams[s.source]
	if st == nil {
		st = &stream{keeper: k, run: s.source, source: s.dialled, sessions: map[SessionID]*session{}}
		k.mu.streams[s.source] = st
		k.spawnLocked(st.follow)
	}
	st.sessions[s.id] = s
	st.joins++
}

func (k *Keeper) leave(s *session) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if st := k.mu.streams[s.source]; st != nil && st.sessions[s.id] == s {
		delete(st.sessions, s.id)
	}
}

// drop forgets a session. Its follower begins another, or joins this one again.
func (s *session) drop(cause error) {
	f := s.follower
	f.keeper.leave(s)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.mu.session == s {
		f.mu.session, f.mu.err = nil, cause
		wait := time.Duration(0)
		if cause != nil {
			wait = reviewEvery // or a full disk would make it spin
		}
		time.AfterFunc(wait, func() { signal.Nudge(f.woken) })
	}
}

func (f *follower) currentSession() *session {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mu.session
}

func (f *follower) endSession() {
	if s := f.currentSession(); s != nil {
		s.drop(nil)
	}
}

// current returns the sessions, and ends the stream if there are none.
func (st *stream) current(mayEnd bool) (sessions map[SessionID]*session, joins int) {
	k := st.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(st.sessions) == 0 && mayEnd {
		delete(k.mu.streams, st.run)
	}
	return maps.Clone(st.sessions), st.joins
}

func (st *stream) follow() {
	k := st.keeper
	poll := &Poll{Target: k.Home}
	for backoff, seenJoins := firstRetryPause, 0; k.life.Err() == nil; {
		sessions, joins := st.current(true)
		if len(sessions) == 0 {
			return
		} else if joins != seenJoins {
			poll.Known, seenJoins = 0, joins // the last roll may have shown the end of one that had yet to join
		}
		asked := time.Now()
		ctx, cancel := context.WithTimeout(k.life, k.Limits().Copy.Idle+reviewEvery)
		shipment, err := st.source.Poll(ctx, poll)
		cancel()
		if err == nil {
			err = st.store(shipment, asked, poll)
		}
		wait := roundTime - time.Since(asked)
		if err != nil {
			wait, backoff = backoff, min(2*backoff, reviewEvery)
			if backoff == reviewEvery && k.Catalog.Member(st.run) != nil {
				k.warn("could not follow another server's log; trying again", "run", st.run, "error", guard.Redact(err))
			}
		} else if backoff = firstRetryPause; shipment.More {
			wait = 0
		}
		_ = signal.Pause(k.life, wait, nil)
	}
}

// store gives each replica its batch, and makes poll the next one.
func (st *stream) store(shipment Shipment, asked time.Time, poll *Poll) (corrupted error) {
	k, rolled := st.keeper, shipment.Roll != poll.Known
	*poll = Poll{Target: k.Home, Known: shipment.Roll, Durable: map[SessionID]uint64{}}
	sessions, _ := st.current(false)
	slices.Sort(shipment.Sessions)
	for id, s := range sessions {
		if _, listed := slices.BinarySearch(shipment.Sessions, id); rolled && id <= shipment.Roll && !listed {
			s.drop(nil)
			delete(sessions, id)
		}
	}
	behind := map[SessionID]bool{}
	for _, id := range shipment.Behind {
		behind[id] = true
	}
	currentAt := asked.Add(shipment.Waited)
	var mu sync.Mutex
	var appends errgroup.Group
	appends.SetLimit(appendsAtOnce)
	for _, b := range shipment.Batches {
		s, batch := sessions[b.Session], replica.Batch{After: b.After, Through: b.Through, Records: b.Records}
		if !behind[b.Session] {
			batch.CurrentAt = currentAt
		}
		delete(sessions, b.Session)
		if replica.Sum(b.Records) != b.Sum {
			k.counts.corrupted.Add(1)
			corrupted = errCorrupted
		} else if s == nil {
			poll.Unwanted = append(poll.Unwanted, b.Session)
		} else {
			appends.Go(func() error {
				if through, ok := s.append(batch); ok {
					mu.Lock()
					defer mu.Unlock()
					poll.Durable[s.id] = through
				}
				return nil
			})
		}
	}
	_ = appends.Wait()
	for id, s := range sessions {
		if started := s.started.Load(); !behind[id] && started != nil && started.at.Before(asked) {
			s.follower.replica.Confirm(s.epoch, currentAt)
		}
	}
	return corrupted
}

func (s *session) append(b replica.Batch) (through uint64, ok bool) {
	f := s.follower
	k, v := f.keeper, f.replica.View()
	limits, record := k.Limits(), k.Catalog.Tablet(f.id)
	var err error
	if record != nil && v.Record != nil && record.FlushedSeq > v.Record.FlushedSeq && v.LogBytes > limits.Copy.LogBytes+2*limits.MemoryBytes {
		s.drop(errLogTooLong)
		return 0, false
	} else if through, err = f.replica.Append(s.epoch, b); err == nil {
		k.counts.logBytes.Add(uint64(len(b.Records)))
		s.noteAppend(v.Through, through)
		return through, true
	}
	if now := f.replica.View(); now.State == replica.Ready && now.Record.Epoch == s.epoch {
		k.counts.failed.Add(1)
		k.warn("a standby could not store its log; trying again", "tablet", f.id, "error", guard.Redact(err))
	}
	s.drop(fmt.Errorf("follow the log: %w", err))
	return 0, false
}
