package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"tabletd/internal/catalog"
)

// lease holds a store's slots and its joined key. It is granted for the first
// commit. Until Join, one that has ended is replaced.
type lease struct {
	id int64
	// Store.mu guards these.
	free  []*slot
	slots int
}

// slot is a hidden key as it was last written, or at revision 0 if it has not been.
type slot struct {
	lease    *lease
	key      []byte
	revision int64
}

// membership is the joined key.
type membership struct {
	key      []byte
	revision int64
}

func (s *Store) takeSlot(ctx context.Context) (*slot, error) {
	l, err := s.grant(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(l.free) - 1; last >= 0 {
		taken := l.free[last]
		l.free = l.free[:last]
		return taken, nil
	}
	l.slots++
	return &slot{lease: l, key: s.keys.slot(l.id, l.slots)}, nil
}

func (s *Store) returnSlot(free *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	free.lease.free = append(free.lease.free, free)
}

// grant returns the store's lease, asking for one if need be. One whose reply is lost runs out unused.
func (s *Store) grant(ctx context.Context) (*lease, error) {
	l := s.lease.Load()
	if l != nil {
		return l, nil
	}
	if err := s.granting.acquire(ctx); err != nil {
		return nil, fmt.Errorf("%s: no lease was granted: %w", s.etcd, err)
	}
	defer s.granting.release()
	if l = s.lease.Load(); l != nil {
		return l, nil
	}
	err := s.etcd.call(ctx, func(ctx context.Context, member *grpc.ClientConn) error {
		reply, err := pb.NewLeaseClient(member).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(s.options.Lease / time.Second)})
		if err == nil {
			l = &lease{id: reply.ID}
			s.lease.Store(l)
		}
		return err
	})
	return l, err
}

// Join implements [catalog.Shared]. It fails with [catalog.ErrConflict] if the key
// exists. If it cannot tell whether the key was written, the store counts as evicted.
func (s *Store) Join(ctx context.Context, key string, value []byte) (catalog.Version, error) {
	if !s.joining.CompareAndSwap(false, true) {
		return 0, errors.New("this store has joined already")
	}
	txn := catalog.Txn{If: []catalog.Condition{{Key: key}}, Then: []catalog.Write{{Key: key, Value: append([]byte{}, value...)}}}
	version, err := s.commit(ctx, txn, true)
	if unknown, ok := errors.AsType[*catalog.UnknownOutcome](err); ok {
		s.evicted.Store(true)
		return 0, fmt.Errorf("join the cluster: %w", unknown.Err)
	}
	if err != nil {
		s.joining.Store(false)
		return 0, fmt.Errorf("join the cluster: %w", err)
	}
	s.joined.Store(&membership{key: s.keys.record(key), revision: int64(version)})
	return version, nil
}

// stillJoined takes etcd's word on the joined key, as of a revision no older than the joining.
func (s *Store) stillJoined(joined *membership, now *mvccpb.KeyValue) bool {
	if now.GetCreateRevision() != joined.revision {
		s.evicted.Store(true)
		return false
	}
	return true
}

// Latest implements [catalog.Shared].
func (s *Store) Latest(ctx context.Context) (catalog.Version, error) {
	if s.evicted.Load() {
		return 0, catalog.ErrEvicted
	}
	joined := s.joined.Load()
	head, self, err := s.readHead(ctx, joined)
	if err != nil {
		return 0, err
	}
	s.latests.Add(1)
	if joined != nil && !s.stillJoined(joined, self) {
		return 0, catalog.ErrEvicted
	}
	return catalog.Version(head.GetModRevision()), nil
}

func (s *Store) readHead(ctx context.Context, joined *membership) (head, self *mvccpb.KeyValue, err error) {
	if joined != nil {
		reply, err := s.etcd.txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{get(s.keys.head()), get(joined.key)}})
		if err == nil {
			return got(reply, 0), got(reply, 1), nil
		}
		// An etcd 3.4 that is over its quota refuses even a transaction that only reads.
		if !is(err, rpctypes.ErrNoSpace) {
			return nil, nil, err
		}
	}
	if head, err = s.get(ctx, s.keys.head()); err == nil && joined != nil {
		self, err = s.get(ctx, joined.key)
	}
	return head, self, err
}

// Leave implements [catalog.Shared]. Even if it fails, the lease is renewed no more.
func (s *Store) Leave(ctx context.Context) error {
	s.evicted.Store(true)
	if joined := s.joined.Load(); joined != nil {
		// Ending the lease would remove the key too, but Latest would not cover that.
		_, err := s.etcd.txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{createdAt(joined.key, joined.revision)},
			Success: []*pb.RequestOp{remove(joined.key), put(s.keys.head(), []byte(formatVersion), 0)},
		})
		if err != nil && !is(err, rpctypes.ErrNoSpace) {
			return err
		}
	}
	l := s.lease.Load()
	if l == nil {
		return nil
	}
	err := s.etcd.call(ctx, func(ctx context.Context, member *grpc.ClientConn) error {
		_, err := pb.NewLeaseClient(member).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: l.id})
		return err
	})
	if is(err, rpctypes.ErrLeaseNotFound) {
		return nil
	}
	return err
}

// keepInTouch renews the lease. It goes on without one, since its timeouts are what
// move the connection away from a silent member.
func (s *Store) keepInTouch() {
	every := s.options.renewEvery()
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	timeout, failures := every, 0
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		ctx, cancel := context.WithTimeout(s.life, timeout)
		err := s.touch(ctx)
		cancel()
		switch {
		case s.life.Err() != nil:
		case err == nil:
			if failures > 1 {
				s.options.Logger.Info("etcd answers again")
			}
			timeout, failures = every, 0
		default:
			if failures++; failures == 2 {
				s.options.Logger.Warn("etcd does not answer; still trying", "error", err)
			}
			// Once every member has been tried, they may just be slow.
			if failures >= len(s.options.Endpoints) {
				timeout = min(2*timeout, 5*every)
			}
		}
	}
}

func (s *Store) touch(ctx context.Context) error {
	if l := s.lease.Load(); l != nil && !s.evicted.Load() {
		if err := s.etcd.call(ctx, l.renew); err != nil {
			return err
		}
	}
	// A member answers this by itself, so its copy may be too old to tell.
	r, joined := &pb.RangeRequest{Key: s.keys.head(), Serializable: true, KeysOnly: true}, s.joined.Load()
	if joined != nil {
		r.Key = joined.key
	}
	reply, err := s.etcd.read(ctx, r)
	if err == nil && joined != nil && reply.Header.Revision >= joined.revision {
		s.stillJoined(joined, found(reply))
	}
	return err
}

// renew ignores an answer that the lease has ended: the keys say so with more authority.
func (l *lease) renew(ctx context.Context, member *grpc.ClientConn) error {
	stream, err := pb.NewLeaseClient(member).LeaseKeepAlive(ctx)
	if err != nil {
		return err
	}
	// After EOF, Recv has the cause.
	if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: l.id}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := stream.Recv(); err != nil {
		return err
	}
	// etcd logs a warning for a stream that is just dropped.
	_ = stream.CloseSend()
	_, _ = stream.Recv()
	return nil
}
