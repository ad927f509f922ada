package etcd

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

const compactTimeout = 30 * time.Second

// mark is a revision of the compaction key, and when this store first saw it.
type mark struct {
	revision int64
	seen     time.Time
}

// boundHistory compacts up to the revision of a key once that has stood for
// Options.History, and then rewrites the key. So however many servers run it, there
// is about one compaction in that time, and no two clocks are compared.
func (s *Store) boundHistory() {
	var last mark
	var failing bool
	for {
		select {
		case <-s.life.Done():
			return
		case <-time.After(s.options.History / 4):
		}
		if s.joined.Load() == nil || s.evicted.Load() {
			continue
		}
		ctx, cancel := context.WithTimeout(s.life, compactTimeout)
		err := s.compactIfDue(ctx, &last)
		cancel()
		if err != nil && !failing && s.life.Err() == nil {
			s.options.Logger.Warn("cannot compact etcd's history, which grows unless something else does; "+
				"give etcd --auto-compaction-retention and set instance.etcd.compact=false, or allow it to this user", "error", err)
		}
		failing = err != nil
	}
}

func (s *Store) compactIfDue(ctx context.Context, last *mark) error {
	key := s.keys.compaction()
	now, err := s.get(ctx, key)
	if err != nil {
		return err
	}
	if now != nil {
		if now.ModRevision != last.revision {
			*last = mark{now.ModRevision, time.Now()}
		}
		if time.Since(last.seen) < s.options.History {
			return nil
		}
		err := s.etcd.call(ctx, func(ctx context.Context, member *grpc.ClientConn) error {
			_, err := pb.NewKVClient(member).Compact(ctx, &pb.CompactionRequest{Revision: now.ModRevision})
			return err
		})
		if err != nil && !is(err, rpctypes.ErrCompacted) {
			return err
		}
	}
	_, err = s.etcd.txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{writtenAt(key, now.GetModRevision())},
		Success: []*pb.RequestOp{put(key, nil, 0)},
	})
	return err
}
