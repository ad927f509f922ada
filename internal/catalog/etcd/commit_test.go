//go:build cluster

package etcd

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tabletd/internal/catalog"
	"tabletd/internal/services"
)

// isCommit tells a commit from a fence or a read.
func isCommit(request any) bool {
	r, ok := request.(*pb.TxnRequest)
	return ok && len(r.Success) > 1 && string(r.Success[0].GetRequestPut().GetValue()) == slotCommitted
}

func (f *fixture) wantUnknown(err error) *catalog.UnknownOutcome {
	f.Helper()
	unknown, ok := errors.AsType[*catalog.UnknownOutcome](err)
	if !ok {
		f.Fatalf("got %v, want an unknown outcome", err)
	}
	return unknown
}

func (f *fixture) wantSettled(unknown *catalog.UnknownOutcome, want catalog.Version) {
	f.Helper()
	if got, err := unknown.Settle(f.ctx); got != want || err != nil {
		f.Fatalf("Settle = %d, %v; want %d", got, err, want)
	}
}

func (f *fixture) revoke(s *Store) {
	f.Helper()
	_, err := f.admin().Revoke(f.ctx, clientv3.LeaseID(s.lease.Load().id))
	f.must(err)
}

func TestSettleFindsAWriteWhoseReplyWasLost(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	proxy := f.proxy()
	s, other := f.join("member", through(proxy)), f.open()
	proxy.CutReplies()
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		_, err := s.Commit(ctx, setting("k", "mine"))
		failed <- err
	}()
	f.await("the write lands", func() bool { return f.item(other, "k").Version != 0 })
	landed := f.item(other, "k").Version
	cancel()
	unknown := f.wantUnknown(<-failed)
	_ = f.wantTimeout(func(ctx context.Context) error { _, err := unknown.Settle(ctx); return err }, "etcd at "+proxy.Address)

	// No trace of it is left in the records, and its author is evicted.
	_, err := other.Commit(f.ctx, catalog.Txn{Then: []catalog.Write{{Key: "k"}, {Key: "member"}}})
	f.must(err)
	proxy.Mend()
	f.wantSettled(unknown, landed)
	f.wantSettled(unknown, landed)
}

// byFirstProxy opens a store with two ways to etcd. The second is cut, and the store has never got through it.
func (f *fixture) byFirstProxy() (s *Store, first, second *services.Proxy) {
	first, second = f.proxy(), f.proxy()
	second.Cut()
	return f.join("member", through(first, second)), first, second
}

func TestSettleStopsAWriteThatIsHeldUp(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	s, first, second := f.byFirstProxy()
	first.Cut()
	var unknown *catalog.UnknownOutcome
	f.await("a write has been sent", func() bool {
		ctx, cancel := context.WithTimeout(f.ctx, 100*time.Millisecond)
		defer cancel()
		_, err := s.Commit(ctx, setting("k", "held up"))
		return errors.As(err, &unknown)
	})
	second.Mend()
	f.wantSettled(unknown, 0)
	first.Mend()
	if f.set(s, "later", ""); f.item(s, "k").Version != 0 {
		t.Fatal("it landed")
	}
}

func TestAWriteToASilentEndpointIsSentToTheNext(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	s, first, second := f.byFirstProxy()
	first.Cut()
	second.Mend()
	if version := f.set(s, "k", "v"); f.item(s, "k").Version != version {
		t.Fatalf("the key is not at %d", version)
	}
}

// withhold commits k through a connection that drops the request, and returns a
// function that delivers it to etcd later and says whether it landed.
func (f *fixture) withhold(prepare func(*Store)) (s *Store, unknown *catalog.UnknownOutcome, deliver func() bool) {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var held *pb.TxnRequest
	var armed atomic.Bool
	s = f.open(intercepted(func(ctx context.Context, request any, send func(context.Context) error) error {
		if !isCommit(request) || !armed.CompareAndSwap(true, false) {
			return send(ctx)
		}
		// Another request goes in its place, so that gRPC reports one as sent.
		r := request.(*pb.TxnRequest)
		held = &pb.TxnRequest{Compare: r.Compare, Success: r.Success, Failure: r.Failure}
		r.Success = nil
		err := send(ctx)
		cancel()
		return cmp.Or(err, status.Error(codes.Canceled, "withheld"))
	}))
	prepare(s)
	armed.Store(true)
	_, err := s.Commit(ctx, setting("k", "late"))
	direct := pb.NewKVClient(f.admin().ActiveConnection())
	return s, f.wantUnknown(err), func() bool {
		reply, err := direct.Txn(f.ctx, held)
		if !is(err, rpctypes.ErrLeaseNotFound) {
			f.must(err)
		}
		return reply.GetSucceeded()
	}
}

func TestALateRequest(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*fixture, *Store){
		"with a new slot": func(*fixture, *Store) {},
		"of a member": func(f *fixture, s *Store) {
			_, err := s.Join(f.ctx, "member", nil)
			f.must(err)
		},
	} {
		t.Run(name+" lands before Settle", func(t *testing.T) {
			f := inCommonEtcd(t)
			s, unknown, deliver := f.withhold(func(s *Store) { prepare(f, s) })
			f.set(s, "meanwhile", "")
			if !deliver() || deliver() {
				t.Fatal("it did not land exactly once")
			}
			f.wantSettled(unknown, f.item(s, "k").Version)
		})
		t.Run(name+" cannot land after Settle", func(t *testing.T) {
			f := inCommonEtcd(t)
			s, unknown, deliver := f.withhold(func(s *Store) { prepare(f, s) })
			f.wantSettled(unknown, 0)
			landed := deliver()
			f.set(s, "in the same slot", "")
			if landed || deliver() {
				t.Fatal("it landed")
			}
			f.wantSettled(unknown, 0)
		})
		t.Run(name+" cannot land after its lease", func(t *testing.T) {
			f := inCommonEtcd(t)
			s, unknown, deliver := f.withhold(func(s *Store) { prepare(f, s) })
			f.revoke(s)
			if deliver() {
				t.Fatal("it landed")
			}
			if _, err := unknown.Settle(f.ctx); !errors.Is(err, catalog.ErrEvicted) {
				t.Fatalf("Settle: %v", err)
			}
		})
	}
}

func TestACommitLandsOnceWhateverBecomesOfItsRequests(t *testing.T) {
	t.Parallel()
	failing := func(code codes.Code) func(func() error) error {
		return func(send func() error) error { return cmp.Or(send(), status.Error(code, "injected")) }
	}
	for name, spoil := range map[string]func(send func() error) error{
		"the connection breaks": failing(codes.Unavailable),
		"etcd times out":        failing(codes.DeadlineExceeded),
		"a strange error":       failing(codes.Unknown),
		"it fills the quota":    func(send func() error) error { return cmp.Or(send(), rpctypes.ErrGRPCNoSpace) },
		"it is sent twice":      func(send func() error) error { return cmp.Or(send(), send()) },
	} {
		t.Run(name, func(t *testing.T) {
			f := inCommonEtcd(t)
			s := f.open(intercepted(func(ctx context.Context, request any, send func(context.Context) error) error {
				if isCommit(request) {
					return spoil(func() error { return send(ctx) })
				}
				return send(ctx)
			}))
			f.set(s, "k", "1")
			version := f.set(s, "k", "2")
			if stored, err := s.get(f.ctx, s.keys.record("k")); err != nil || stored.Version != 2 || stored.ModRevision != int64(version) {
				t.Fatalf("after two commits, the last at %d, etcd has %v, %v", version, stored, err)
			}
		})
	}
}

func TestAJoinOfUnknownOutcomeIsGivenUp(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	s := f.open(leaseOf(time.Second), intercepted(func(ctx context.Context, request any, send func(context.Context) error) error {
		err := send(ctx)
		if err == nil && isCommit(request) {
			cancel()
			return status.Error(codes.Canceled, "lost")
		}
		return err
	}))
	if _, err := s.Join(ctx, "member", nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("Join: %v", err)
	}
	f.await("its key has gone", func() bool { return f.item(s, "member").Version == 0 })
}
