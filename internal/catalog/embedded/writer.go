package embedded

import (
	"fmt"
	"slices"
)

// A group takes no more requests once it has reached either limit.
const (
	maxGroupRequests = 4096
	maxGroupBytes    = 4 << 20
)

func (s *Store) runWriter() {
	defer s.endLife(errClosed)
	defer s.closeDatabase()
	for !isClosed(s.closing) {
		var failed <-chan struct{}
		if s.db != nil {
			failed = s.db.guard.ctx.Done()
		}
		select {
		case r := <-s.requests:
			s.serve(r)
		case <-failed:
			s.closeDatabase() // or goleveldb would retry its compaction for ever
		case <-s.closing:
		}
	}
}

func (s *Store) closeDatabase() {
	if s.db != nil {
		s.db.close()
		s.db = nil
	}
}

// serve answers first and the requests waiting behind it.
func (s *Store) serve(first *request) {
	err := s.reopenIfFailed()
	var commits []*request
	for _, r := range s.gather(first) {
		if err == nil && r.txn != nil {
			commits = append(commits, r)
			continue
		}
		r.err = err
		close(r.answered)
	}
	if len(commits) > 0 {
		s.commit(s.start(commits))
	}
}

// start claims the commits that have not been withdrawn. It does so under the
// lock, so that a caller too late to withdraw finds its group pending.
func (s *Store) start(commits []*request) *group {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = planGroup(s.contents, slices.DeleteFunc(commits, func(r *request) bool { return !r.claim() }))
	return s.pending
}

func (s *Store) gather(first *request) []*request {
	requests := []*request{first}
	for size := first.bytes; len(requests) < maxGroupRequests && size < maxGroupBytes; {
		select {
		case r := <-s.requests:
			requests = append(requests, r)
			size += r.bytes
		default:
			return requests
		}
	}
	return requests
}

func (s *Store) commit(g *group) {
	var err error
	if len(g.changed) > 0 {
		if err = s.db.write(g.changed, g.after); err != nil {
			s.db.guard.trip(err)
			err = fmt.Errorf("write the catalog in %s: %w", s.location.dir, err)
		}
	}
	if err == nil {
		s.resolve(g, true)
	}
	for _, r := range g.commits {
		if err != nil {
			// This replaces conflicts too: they may be with writes that are lost.
			r.err, r.inDoubt = err, r.writes()
		}
		close(r.answered)
	}
}

// reopenIfFailed leaves a working database and no pending group, or fails.
func (s *Store) reopenIfFailed() error {
	if s.db != nil && s.db.guard.err() == nil {
		return nil
	}
	s.closeDatabase()
	db, found, err := s.location.open(s.life, mustExist)
	if err != nil {
		return err
	}
	landed := s.pending != nil && found.summary == s.pending.after
	if !landed && found.summary != s.contents.summary {
		db.close()
		return fmt.Errorf("reopen the catalog in %s: %w: it was at revision %d, and its files hold other records, of revision %d",
			s.location.dir, ErrDamaged, s.contents.revision, found.revision)
	}
	s.db = db
	if s.pending != nil {
		s.resolve(s.pending, landed)
	}
	return nil
}

// resolve records a group's fate, and if it landed shows it to readers.
func (s *Store) resolve(g *group, landed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = nil
	for _, r := range g.commits {
		r.settled = true
	}
	if !landed {
		return
	}
	for key, it := range g.changed {
		if it.version == 0 {
			delete(s.contents.items, key)
		} else {
			s.contents.items[key] = it
		}
	}
	s.contents.summary = g.after
	for _, r := range g.commits {
		r.settledAt = r.version
		if r.writes() {
			s.history.add(r.txn.Then, r.bytes)
		}
	}
	s.history.wakeWatchers()
}
