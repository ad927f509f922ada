package etcd

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"tabletd/internal/catalog"
)

const (
	openTimeout = 10 * time.Second
	pageKeys    = 2000
	// maxCommits bounds the commits under way. Others wait.
	maxCommits = 64
)

// Store is a [catalog.Shared] in etcd.
type Store struct {
	options Options
	keys    layout
	etcd    *connection

	life       context.Context
	close      func() error
	background sync.WaitGroup

	committing, granting lock
	joining              atomic.Bool
	joined               atomic.Pointer[membership]
	// evicted is set for good once the joined key is gone, or is given up.
	evicted atomic.Bool
	lease   atomic.Pointer[lease]

	// mu guards the slots of every lease.
	mu sync.Mutex

	commits, commitBytes, latests, events, eventBytes atomic.Uint64
}

var _ catalog.Shared = (*Store)(nil)

// Open returns once etcd has answered, or fails after ten seconds. It writes nothing.
func Open(ctx context.Context, o Options) (*Store, error) {
	if err := o.complete(); err != nil {
		return nil, err
	}
	s := &Store{options: o, keys: layoutOf(o.Instance), committing: make(lock, maxCommits), granting: newLock()}
	life, end := context.WithCancel(context.Background())
	var err error
	if s.etcd, err = connect(life, &s.options); err != nil {
		end()
		return nil, err
	}
	s.life = life
	s.close = sync.OnceValue(func() error {
		end()
		s.background.Wait()
		return s.etcd.close()
	})
	s.background.Go(s.keepInTouch)
	if err := s.checkFormat(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	if !o.NoCompaction {
		s.background.Go(s.boundHistory)
	}
	return s, nil
}

func (s *Store) checkFormat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	head, err := s.get(ctx, s.keys.head())
	if head != nil && string(head.Value) != formatVersion {
		return fmt.Errorf("instance %s in %s has format version %.20q, and this tabletd reads version %s: use the release that wrote it, or a later one",
			s.options.Instance, s.etcd, head.Value, formatVersion)
	}
	return err
}

// Close waits for no answer from etcd. Without Leave, the lease runs out by itself.
func (s *Store) Close() error { return s.close() }

// get returns nil for a key that is absent.
func (s *Store) get(ctx context.Context, key []byte) (*mvccpb.KeyValue, error) {
	reply, err := s.etcd.read(ctx, &pb.RangeRequest{Key: key})
	return found(reply), err
}

// Read implements [catalog.Store]. The revision is etcd's, so it can be one that
// no watch delivers.
func (s *Store) Read(ctx context.Context, prefix string) ([]catalog.Item, catalog.Version, error) {
	for {
		items, revision, err := s.readPages(ctx, prefix)
		if !is(err, rpctypes.ErrCompacted) {
			return items, revision, err
		}
	}
}

func (s *Store) readPages(ctx context.Context, prefix string) ([]catalog.Item, catalog.Version, error) {
	var items []catalog.Item
	page := &pb.RangeRequest{Limit: pageKeys}
	page.Key, page.RangeEnd = s.keys.records(prefix)
	for {
		reply, err := s.etcd.read(ctx, page)
		if err != nil {
			return nil, 0, err
		}
		if page.Revision == 0 {
			page.Revision = reply.Header.Revision
		}
		for _, kv := range reply.Kvs {
			key, _ := s.keys.catalogKey(kv.Key)
			items = append(items, catalog.Item{Key: key, Value: valueOf(kv), Version: catalog.Version(kv.ModRevision)})
		}
		if !reply.More {
			return items, catalog.Version(page.Revision), nil
		}
		page.Key = s.keys.record(items[len(items)-1].Key + "\x00")
	}
}

// Traffic is what a store has exchanged with etcd. Bytes are those of etcd's
// messages, hidden keys included.
type Traffic struct {
	// Commits counts the transactions sent, whether or not they landed.
	Commits, CommitBytes uint64
	// Latests counts the calls of Latest that reached etcd.
	Latests uint64
	// Events counts the revisions that watches received.
	Events, EventBytes uint64
}

// Traffic returns the totals since Open.
func (s *Store) Traffic() Traffic {
	return Traffic{s.commits.Load(), s.commitBytes.Load(), s.latests.Load(), s.events.Load(), s.eventBytes.Load()}
}
