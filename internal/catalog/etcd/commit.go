package etcd

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"tabletd/internal/catalog"
)

// errTryAgain says that a transaction has not landed and cannot, for a reason that has passed.
var errTryAgain = errors.New("try again")

// Commit implements [catalog.Store]. While ctx lasts it settles a lost reply
// itself, and sends again what did not land.
func (s *Store) Commit(ctx context.Context, txn catalog.Txn) (catalog.Version, error) {
	return s.commit(ctx, txn, false)
}

// commit puts the writes under the lease if leased is set.
func (s *Store) commit(ctx context.Context, txn catalog.Txn, leased bool) (catalog.Version, error) {
	if _, err := txn.Check(); err != nil {
		return 0, err
	}
	if err := s.committing.acquire(ctx); err != nil {
		return 0, fmt.Errorf("%s: the write was not started: %w", s.etcd, err)
	}
	defer s.committing.release()
	for {
		if s.evicted.Load() {
			return 0, catalog.ErrEvicted
		}
		joined := s.joined.Load() // first, so that the slot is of its lease
		slot, err := s.takeSlot(ctx)
		if err != nil {
			return 0, err
		}
		a := &attempt{store: s, slot: slot, joined: joined, settling: newLock()}
		if version, err := a.run(ctx, a.request(txn, leased)); !errors.Is(err, errTryAgain) {
			return version, err
		}
	}
}

// attempt is one sending of a transaction. It keeps its slot until its outcome is known.
type attempt struct {
	store  *Store
	slot   *slot
	joined *membership // nil before Join

	settling lock // guards the rest
	settled  bool
	landedAt catalog.Version
}

func (a *attempt) request(txn catalog.Txn, leased bool) *pb.TxnRequest {
	keys, slot := a.store.keys, a.slot
	r := &pb.TxnRequest{
		Compare: []*pb.Compare{writtenAt(slot.key, slot.revision)},
		Success: []*pb.RequestOp{put(slot.key, []byte(slotCommitted), slot.lease.id), put(keys.head(), []byte(formatVersion), 0)},
		Failure: []*pb.RequestOp{get(slot.key)},
	}
	if a.joined != nil {
		r.Compare = append(r.Compare, createdAt(a.joined.key, a.joined.revision))
		r.Failure = append(r.Failure, get(a.joined.key))
	}
	for _, c := range txn.If {
		r.Compare = append(r.Compare, writtenAt(keys.record(c.Key), int64(c.Version)))
	}
	var lease int64
	if leased {
		lease = slot.lease.id
	}
	for _, w := range txn.Then {
		if w.Value == nil {
			r.Success = append(r.Success, remove(keys.record(w.Key)))
		} else {
			r.Success = append(r.Success, put(keys.record(w.Key), w.Value, lease))
		}
	}
	return r
}

func (a *attempt) run(ctx context.Context, r *pb.TxnRequest) (catalog.Version, error) {
	s := a.store
	reply, inDoubt, err := a.send(ctx, r)
	switch {
	case inDoubt:
		return a.resolve(ctx, err)
	case is(err, rpctypes.ErrLeaseNotFound):
		return 0, a.leaseEnded()
	case err != nil:
		return a.finish(a.slot.revision, false), err
	case reply.Succeeded:
		return a.finish(reply.Header.Revision, true), nil
	}
	// Something on the way may have sent it twice.
	slot := got(reply, 0)
	if slot == nil && a.slot.revision != 0 {
		return 0, a.leaseEnded()
	}
	if version := a.finishAs(slot); version != 0 {
		return version, nil
	}
	if a.joined != nil && !s.stillJoined(a.joined, got(reply, 1)) {
		return 0, catalog.ErrEvicted
	}
	return 0, catalog.ErrConflict
}

// send tries until etcd answers, or may have the request.
func (a *attempt) send(ctx context.Context, r *pb.TxnRequest) (reply *pb.TxnResponse, inDoubt bool, err error) {
	s := a.store
	err = s.etcd.callUntil(ctx, &inDoubt, func(ctx context.Context, member *grpc.ClientConn) (err error) {
		var sentTo peer.Peer
		reply, err = pb.NewKVClient(member).Txn(ctx, r, grpc.Peer(&sentTo))
		if sentTo.Addr != nil {
			s.commits.Add(1)
			s.commitBytes.Add(uint64(proto.Size(r)))
			inDoubt = err != nil && !refused(err)
		}
		return err
	})
	return reply, inDoubt, err
}

// resolve finds out what became of a request that failed with cause.
func (a *attempt) resolve(ctx context.Context, cause error) (catalog.Version, error) {
	if is(cause, rpctypes.ErrNoSpace) {
		// No fence can be written, and none is needed: etcd is done with the request.
		if slot, err := a.store.get(ctx, a.slot.key); err == nil && slot.GetModRevision() >= a.slot.revision {
			if version := a.finishAs(slot); version != 0 {
				return version, nil
			}
			return 0, cause
		}
	}
	version, err := a.settle(ctx)
	switch {
	case err != nil:
		return 0, &catalog.UnknownOutcome{Err: cause, Settle: a.settle}
	case version != 0:
		return version, nil
	case transient(cause):
		return 0, errTryAgain
	}
	return 0, cause
}

// settle races the request for its slot.
func (a *attempt) settle(ctx context.Context) (catalog.Version, error) {
	s, slot := a.store, a.slot
	if err := a.settling.acquire(ctx); err != nil {
		return 0, fmt.Errorf("%s: %w", s.etcd, err)
	}
	defer a.settling.release()
	if a.settled {
		return a.landedAt, nil
	}
	reply, err := s.etcd.txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{writtenAt(slot.key, slot.revision)},
		Success: []*pb.RequestOp{put(slot.key, []byte(slotFenced), slot.lease.id)},
		Failure: []*pb.RequestOp{get(slot.key)},
	})
	switch {
	case is(err, rpctypes.ErrLeaseNotFound), err == nil && !reply.Succeeded && got(reply, 0) == nil:
		_ = a.leaseEnded()
		return 0, catalog.ErrEvicted
	case err != nil:
		return 0, err
	case reply.Succeeded:
		return a.finish(reply.Header.Revision, false), nil
	}
	return a.finishAs(got(reply, 0)), nil
}

// finishAs is finish, given the slot as it is once the request cannot land any more.
func (a *attempt) finishAs(slot *mvccpb.KeyValue) catalog.Version {
	revision := slot.GetModRevision()
	return a.finish(revision, revision > a.slot.revision && string(slot.GetValue()) == slotCommitted)
}

// finish gives back the slot, now at that revision, and returns the commit's version or zero.
func (a *attempt) finish(revision int64, landed bool) catalog.Version {
	if a.settled = true; landed {
		a.landedAt = catalog.Version(revision)
	}
	a.store.returnSlot(&slot{lease: a.slot.lease, key: a.slot.key, revision: revision})
	return a.landedAt
}

// leaseEnded returns the error for a request that was refused because its slot's lease is gone.
func (a *attempt) leaseEnded() error {
	s := a.store
	if a.joined != nil {
		s.evicted.Store(true)
		return catalog.ErrEvicted
	}
	s.lease.CompareAndSwap(a.slot.lease, nil)
	return errTryAgain
}
