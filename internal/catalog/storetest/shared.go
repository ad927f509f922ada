package storetest

import (
	"errors"
	"testing"
	"time"

	"tabletd/internal/catalog"
)

// Opener opens one more store of the same, at first empty, catalog.
type Opener func(lease time.Duration) catalog.Shared

// RunShared tests what a [catalog.Shared] adds to a store. It closes those it opens.
func RunShared(t *testing.T, newCatalog func(t *testing.T) Opener) {
	for _, c := range []struct {
		name string
		run  func(open func(lease time.Duration) *server)
	}{
		{"the joined key is read and watched", joinedKeyShows},
		{"a store joins once, under a free key", joinsOnce},
		{"a watch reaches Latest", watchReachesLatest},
		{"a commit evicts", commitEvicts},
		{"Leave evicts", leaveEvicts},
		{"a lease that is not renewed ends", leaseEnds},
	} {
		t.Run(c.name, func(t *testing.T) {
			open := newCatalog(t)
			c.run(func(lease time.Duration) *server {
				store := open(lease)
				s := &server{newSubject(t, store), store}
				t.Cleanup(s.close)
				return s
			})
		})
	}
}

// long outlasts any case.
const long = 2 * caseTimeout

type server struct {
	*subject
	shared catalog.Shared
}

func (s *server) join(key string) catalog.Version {
	s.Helper()
	version, err := s.shared.Join(s.ctx, key, []byte("here"))
	if err != nil {
		s.Fatalf("Join: %v", err)
	}
	return version
}

func (s *server) latest() catalog.Version {
	s.Helper()
	version, err := s.shared.Latest(s.ctx)
	if err != nil {
		s.Fatalf("Latest: %v", err)
	}
	return version
}

func (s *server) wantLatestEvicted() {
	s.Helper()
	if _, err := s.shared.Latest(s.ctx); !errors.Is(err, catalog.ErrEvicted) {
		s.Fatalf("Latest: got %v, want %v", err, catalog.ErrEvicted)
	}
}

func (s *server) wantRemoval(events <-chan catalog.Event, key string) catalog.Version {
	s.Helper()
	e, _ := s.next(events)
	if len(e.Writes) != 1 || e.Writes[0].Key != key || e.Writes[0].Value != nil {
		s.Fatalf("event %v, want the removal of %s", e, key)
	}
	return e.Version
}

func joinedKeyShows(open func(time.Duration) *server) {
	a, b := open(long), open(long)
	_, start := b.read("")
	v := a.join("member/a")
	b.want("", item("member/a", "here", v))
	b.wantEvent(b.store.Watch(b.ctx, "", start), v, set("member/a", "here"))
}

func joinsOnce(open func(time.Duration) *server) {
	a, b := open(long), open(long)
	v := a.join("member/a")
	if _, err := a.shared.Join(a.ctx, "member/again", nil); err == nil {
		a.Fatal("a second Join succeeded")
	}
	if _, err := b.shared.Join(b.ctx, "member/a", nil); !errors.Is(err, catalog.ErrConflict) {
		b.Fatalf("Join under another's key: %v", err)
	}
	b.want("", item("member/a", "here", v))
	a.latest()
}

func watchReachesLatest(open func(time.Duration) *server) {
	a, b := open(long), open(long)
	reached := a.join("member/a")
	events := a.store.Watch(a.ctx, "", reached)
	for _, txn := range []catalog.Txn{
		{Then: []catalog.Write{set("k", "1")}},
		{Then: []catalog.Write{{Key: "never there"}}},
		when("never there", 0),
	} {
		committed := b.commit(txn)
		b.wantRefused(when("k", 0, set("k", "refused")), catalog.ErrConflict)
		latest := a.latest()
		if latest < committed {
			a.Fatalf("Latest is %d after a commit at %d", latest, committed)
		}
		for reached < latest {
			e, ok := a.next(events)
			if !ok {
				a.Fatal("the watch closed")
			}
			reached = e.Version
		}
	}
}

func commitEvicts(open func(time.Duration) *server) {
	committer, reader, other := open(long), open(long), open(long)
	committer.join("member/a")
	reader.join("member/b")
	other.write(catalog.Write{Key: "member/a"}, catalog.Write{Key: "member/b"})
	// Keys of the same names bring nobody back.
	v := other.write(set("member/a", "here"), set("member/b", "here"))

	// Each finds out by another call.
	committer.wantRefused(when("k", 0, set("k", "1")), catalog.ErrEvicted)
	committer.wantLatestEvicted()
	reader.wantLatestEvicted()
	reader.wantRefused(when("k", v, set("k", "1")), catalog.ErrEvicted)
	committer.want("", item("member/a", "here", v), item("member/b", "here", v))
}

func leaveEvicts(open func(time.Duration) *server) {
	a, b := open(long), open(long)
	a.join("member/a")
	kept := a.write(set("kept", "1"))
	events := b.store.Watch(b.ctx, "", kept)
	for range 2 {
		if err := a.shared.Leave(a.ctx); err != nil {
			a.Fatalf("Leave: %v", err)
		}
	}
	b.wantRemoval(events, "member/a")
	a.wantLatestEvicted()
	a.wantRefused(when("k", 0, set("k", "1")), catalog.ErrEvicted)
	b.want("", item("kept", "1", kept))
}

func leaseEnds(open func(time.Duration) *server) {
	a, b := open(time.Second), open(long)
	kept := a.write(set("kept", "1"))
	events := b.store.Watch(b.ctx, "", a.join("member/a"))
	a.close()
	b.wantRemoval(events, "member/a")
	b.want("", item("kept", "1", kept))
}
