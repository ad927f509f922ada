package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"tabletd/internal/catalog"
	"tabletd/volume"
)

const (
	writeBufferBytes = 1 << 20
	closeTimeout     = 10 * time.Second
)

var (
	// ErrMissing says that a directory holds no store, or only the start of one.
	ErrMissing = errors.New("there is no catalog")
	// ErrDamaged says that the files no longer hold all that was acknowledged.
	ErrDamaged = errors.New("the catalog is damaged")

	errClosed   = errors.New("the catalog is closed")
	errReadOnly = errors.New("the catalog is open for reading only")
)

// Store is a [catalog.Store] in a local directory.
type Store struct {
	location location
	readOnly bool

	requests chan *request // unbuffered: the queue is the callers themselves
	closing  chan struct{}
	close    func() error
	// life ends when the writer has stopped or Close has given up on it. No I/O
	// starts after that.
	life    context.Context
	endLife context.CancelCauseFunc

	db *database // the writer's own; nil after a failure

	// mu guards the rest. Only the writer changes it, and so reads it unlocked.
	mu       sync.Mutex
	contents contents
	pending  *group // being written, or of unknown fate
	history  history
}

var _ catalog.Store = (*Store)(nil)

// Create opens the store in dir, first making an empty one if there is none, or
// if a crash cut an earlier Create short. The caller holds a lock that keeps
// other processes out of dir.
func Create(fs volume.FS, dir string) (*Store, error) {
	return open(location{fs, dir, writeBufferBytes}, createIfMissing)
}

// Open opens the store in dir, under the caller's lock. It changes nothing if
// it fails with [ErrMissing] or [ErrDamaged].
func Open(fs volume.FS, dir string) (*Store, error) {
	return open(location{fs, dir, writeBufferBytes}, mustExist)
}

// OpenReadOnly checks and loads the store as [Open] does, but writes nothing
// and refuses commits.
func OpenReadOnly(fs volume.FS, dir string) (*Store, error) {
	return open(location{fs, dir, writeBufferBytes}, readOnly)
}

func open(at location, mode openMode) (*Store, error) {
	s := &Store{location: at, readOnly: mode == readOnly, requests: make(chan *request), closing: make(chan struct{})}
	s.life, s.endLife = context.WithCancelCause(context.Background())
	var err error
	if s.db, s.contents, err = at.open(s.life, mode); err != nil {
		s.endLife(err)
		return nil, err
	}
	s.history.grown = make(chan struct{})
	s.close = sync.OnceValue(s.stopWriter)
	go s.runWriter()
	return s, nil
}

// Close waits for the write under way, for ten seconds at most. Calls after the
// first return the same result.
func (s *Store) Close() error { return s.close() }

func (s *Store) stopWriter() error {
	close(s.closing)
	select {
	case <-s.life.Done():
		return nil
	case <-time.After(closeTimeout):
		s.endLife(errClosed)
		return fmt.Errorf("close the catalog in %s: the disk has not answered in %v", s.location.dir, closeTimeout)
	}
}

// Read implements [catalog.Store]. It first waits out a write whose fate is not
// yet known, and fails if that cannot be settled.
func (s *Store) Read(ctx context.Context, prefix string) ([]catalog.Item, catalog.Version, error) {
	if err := s.checkUsable(ctx); err != nil {
		return nil, 0, err
	}
	s.mu.Lock()
	inDoubt := s.pending != nil
	s.mu.Unlock()
	if inDoubt {
		if err := s.settle(ctx); err != nil {
			return nil, 0, err
		}
	}

	var items []catalog.Item
	s.mu.Lock()
	revision := s.contents.revision
	for key, it := range s.contents.items {
		if strings.HasPrefix(key, prefix) {
			items = append(items, catalog.Item{Key: key, Value: bytes.Clone(it.value), Version: it.version})
		}
	}
	s.mu.Unlock()
	slices.SortFunc(items, func(a, b catalog.Item) int { return strings.Compare(a.Key, b.Key) })
	return items, revision, nil
}

// Commit implements [catalog.Store]. A transaction without writes only checks
// its conditions, and returns the revision at which they held.
func (s *Store) Commit(ctx context.Context, txn catalog.Txn) (catalog.Version, error) {
	if s.readOnly {
		return 0, errReadOnly
	}
	r, err := newCommit(txn)
	if err != nil {
		return 0, err
	}
	if err := s.submit(ctx, r); err != nil {
		if r.claim() {
			return 0, fmt.Errorf("catalog write not started: %w", err)
		}
		return 0, s.unknownOutcome(r, err)
	}
	if r.inDoubt {
		return 0, s.unknownOutcome(r, r.err)
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.version, nil
}

func (s *Store) unknownOutcome(r *request, cause error) error {
	return &catalog.UnknownOutcome{Err: cause, Settle: func(ctx context.Context) (catalog.Version, error) {
		if version, known := s.fateOf(r); known {
			return version, nil
		}
		err := s.settle(ctx)
		if version, known := s.fateOf(r); known {
			return version, nil
		}
		return 0, err
	}}
}

func (s *Store) fateOf(r *request) (catalog.Version, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return r.settledAt, r.settled
}

// settle returns nil once the fate of every commit started before it is known.
func (s *Store) settle(ctx context.Context) error {
	r := &request{answered: make(chan struct{})}
	err := s.submit(ctx, r)
	if err == nil {
		err = r.err
	}
	if err != nil {
		return fmt.Errorf("settle the last catalog write: %w", err)
	}
	return nil
}

// submit hands r to the writer, and returns nil once r is answered.
func (s *Store) submit(ctx context.Context, r *request) error {
	if err := s.checkUsable(ctx); err != nil {
		return err
	}
	select {
	case s.requests <- r:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closing:
		return errClosed
	}
	var err error
	select {
	case <-r.answered:
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.life.Done():
		err = errClosed
	}
	if isClosed(r.answered) {
		return nil
	}
	return err
}

func (s *Store) checkUsable(ctx context.Context) error {
	if isClosed(s.closing) {
		return errClosed
	}
	return ctx.Err()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
