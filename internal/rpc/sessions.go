package rpc

import (
	"container/list"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"tabletd/internal/catalog"
)

// sessionKind names a kind of session, and the property that limits their number.
type sessionKind struct{ name, property string }

var (
	scannerKind     = sessionKind{"scanner", "general.server.scanners.max"}
	writerKind      = sessionKind{"writer", "general.server.writers.max"}
	conditionalKind = sessionKind{"conditional writer", "general.server.writers.max"}
)

// unknownSession does not quote the id, which is as good as a credential.
type unknownSession struct{ kind sessionKind }

func (e *unknownSession) Error() string {
	return fmt.Sprintf("unknown %s: it was closed, was unused for longer than general.server.session.idle.max, "+
		"made way for others, or ended with the run of the server that opened it", e.kind.name)
}

const idBytes, idPrefixBytes = 36, 8

// idPrefix returns the first group of the UUIDs of a run's sessions, by which any
// server can tell whose they are. It is the run's number, which no other run of
// the instance has. The other 90 bits are random.
func idPrefix(run catalog.RunID) string {
	digits, _, _ := strings.Cut(string(run), "-")
	number, _ := strconv.ParseUint(digits, 10, 64) // 0 for no run
	return fmt.Sprintf("%0*x", idPrefixBytes, uint32(number))
}

// resource is what a session holds.
type resource interface {
	// free is called once, when no call is using the resource.
	free(ctx context.Context)
}

// The requests that the sessions of one kind keep may take maxHeldBytes together.
// One of at most smallRequestBytes is not counted, and so is never refused.
const (
	maxHeldBytes      = 1 << 30
	smallRequestBytes = 64 << 10
)

// session is a resource that clients name by an id, on any connection.
type session[R resource] struct {
	id       string
	resource R
	held     int64 // its share of maxHeldBytes
	// turn is a lock whose waiters are served in order. It guards resource and closed.
	turn   chan struct{}
	closed bool

	// These are guarded by sessions.mu.
	calls    int // running or waiting
	lastUsed time.Time
	spent    *list.Element
	// bloated says that the last call left it holding a reply that could not be sent.
	bloated bool
}

// sessions holds the sessions of one kind.
type sessions[R resource] struct {
	kind   sessionKind
	prefix string
	limit  int
	idle   time.Duration

	mu struct {
		sync.Mutex
		byID map[string]*session[R]
		held int64
		// spent lists, oldest first, those with nothing left to give or to lose.
		// They make way at the limit, since some clients never close them.
		spent list.List
	}
}

func newSessions[R resource](kind sessionKind, prefix string, limit int, idle time.Duration) *sessions[R] {
	t := &sessions[R]{kind: kind, prefix: prefix, limit: limit, idle: idle}
	t.mu.byID = map[string]*session[R]{}
	return t
}

// open returns the id of a new session. At the limit it frees r instead.
func (t *sessions[R]) open(ctx context.Context, r R) (string, error) { return t.openHolding(ctx, r, 0) }

// openHolding is open for a resource that keeps that many bytes of its request.
func (t *sessions[R]) openHolding(ctx context.Context, r R, requestBytes int64) (string, error) {
	s := &session[R]{id: t.prefix + uuid.NewString()[len(t.prefix):], resource: r, turn: make(chan struct{}, 1), lastUsed: time.Now()}
	if requestBytes > smallRequestBytes {
		s.held = requestBytes
	}
	evicted, err := t.add(s)
	for _, old := range evicted {
		old.resource.free(ctx)
	}
	if err != nil {
		r.free(ctx)
		return "", err
	}
	return s.id, nil
}

func (t *sessions[R]) add(s *session[R]) (evicted []*session[R], err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tooMany := func() bool { return len(t.mu.byID) >= t.limit }
	tooLarge := func() bool { return t.mu.held+s.held > maxHeldBytes }
	for e := t.mu.spent.Front(); e != nil && (tooMany() || tooLarge()); {
		old := e.Value.(*session[R])
		if e = e.Next(); old.calls == 0 && (tooMany() || old.held > 0) {
			t.removeLocked(old)
			evicted = append(evicted, old)
		}
	}
	switch {
	case tooMany():
		return evicted, fmt.Errorf("%d %ss are open, which is the limit set by %s: close some", t.limit, t.kind.name, t.kind.property)
	case tooLarge():
		return evicted, fmt.Errorf("this %s's options take %d bytes and those of the open ones %d, which together is over the limit of %d: close some",
			t.kind.name, s.held, t.mu.held, maxHeldBytes)
	}
	t.mu.byID[s.id] = s
	t.mu.held += s.held
	return evicted, nil
}

func (t *sessions[R]) removeLocked(s *session[R]) {
	delete(t.mu.byID, s.id)
	t.mu.held -= s.held
	if s.spent != nil {
		t.mu.spent.Remove(s.spent)
		s.spent = nil
	}
}

// use runs work in the session's turn.
func (t *sessions[R]) use(ctx context.Context, id string, work func(*session[R]) error) error {
	t.mu.Lock()
	s := t.mu.byID[id]
	if s != nil {
		s.calls, s.bloated = s.calls+1, false
	}
	t.mu.Unlock()
	if s == nil {
		return &unknownSession{t.kind}
	}
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		s.calls--
		s.lastUsed = time.Now()
	}()
	select {
	case s.turn <- struct{}{}:
	default: // a free turn is taken even after ctx has ended, and costs less this way
		select {
		case s.turn <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	defer func() { <-s.turn }()
	if s.closed {
		return &unknownSession{t.kind}
	}
	return work(s)
}

// close ends a session, in its turn.
func (t *sessions[R]) close(ctx context.Context, s *session[R]) {
	s.closed = true
	t.mu.Lock()
	t.removeLocked(s)
	t.mu.Unlock()
	s.resource.free(ctx)
}

// closeID waits for a session's turn, and ends it.
func (t *sessions[R]) closeID(ctx context.Context, id string) error {
	return t.use(ctx, id, func(s *session[R]) error {
		t.close(ctx, s)
		return nil
	})
}

// find returns a session's resource without waiting for its turn.
func (t *sessions[R]) find(id string) (r R, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.mu.byID[id]; s != nil {
		return s.resource, true
	}
	return r, false
}

// markSpent lets an open session make way for a new one.
func (t *sessions[R]) markSpent(s *session[R]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.spent == nil {
		s.spent = t.mu.spent.PushBack(s)
	}
}

// A client that means to go on after a refused reply does so within bloatedGrace.
// Of the others, only the latest maxBloated keep their sessions.
const (
	bloatedGrace = 2 * time.Second
	maxBloated   = 2
)

// markBloated keeps a client that asks for too much again and again, each time
// in a new session, from filling the memory before they expire.
func (t *sessions[R]) markBloated(ctx context.Context, s *session[R]) {
	var left []*session[R]
	t.mu.Lock()
	s.bloated = true
	for _, other := range t.mu.byID {
		if other.bloated && other.calls == 0 && time.Since(other.lastUsed) > bloatedGrace {
			left = append(left, other)
		}
	}
	slices.SortFunc(left, func(a, b *session[R]) int { return a.lastUsed.Compare(b.lastUsed) })
	left = left[:max(0, len(left)-maxBloated)]
	for _, other := range left {
		t.removeLocked(other)
	}
	t.mu.Unlock()
	for _, other := range left {
		other.resource.free(ctx)
	}
}

// expire ends the idle sessions, each on its own goroutine of group, so that
// one table's held writes delay no other's.
func (t *sessions[R]) expire(ctx context.Context, group *sync.WaitGroup) {
	t.mu.Lock()
	defer t.mu.Unlock()
	oldest := time.Now().Add(-t.idle)
	for _, s := range t.mu.byID {
		if s.calls == 0 && !s.lastUsed.After(oldest) {
			t.removeLocked(s)
			group.Go(func() { s.resource.free(ctx) })
		}
	}
}

// closeAll ends every session whose turn comes before ctx ends.
func (t *sessions[R]) closeAll(ctx context.Context) {
	t.mu.Lock()
	ids := slices.Collect(maps.Keys(t.mu.byID))
	t.mu.Unlock()
	var group sync.WaitGroup
	for _, id := range ids {
		group.Go(func() { _ = t.closeID(ctx, id) }) // one that is gone or stuck is not ours to free
	}
	group.Wait()
}

// activity is a session as seen from outside its turn.
type activity[R resource] struct {
	id       string
	resource R
	running  bool
	lastUsed time.Time
}

// active returns the sessions that are not spent.
func (t *sessions[R]) active() []activity[R] {
	t.mu.Lock()
	defer t.mu.Unlock()
	var all []activity[R]
	for _, s := range t.mu.byID {
		if s.spent == nil {
			all = append(all, activity[R]{s.id, s.resource, s.calls > 0, s.lastUsed})
		}
	}
	return all
}

// closeIfUnused ends a session, unless a call has come since it was seen.
func (t *sessions[R]) closeIfUnused(ctx context.Context, seen activity[R]) {
	t.mu.Lock()
	s := t.mu.byID[seen.id]
	unused := s != nil && s.calls == 0 && s.lastUsed.Equal(seen.lastUsed)
	if unused {
		t.removeLocked(s)
	}
	t.mu.Unlock()
	if unused {
		s.resource.free(ctx)
	}
}
