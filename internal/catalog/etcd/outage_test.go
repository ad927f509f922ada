//go:build cluster

package etcd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"tabletd/internal/catalog"
	"tabletd/internal/services"
)

func (f *fixture) slots() int64 {
	reply, err := f.admin().Get(f.ctx, "/tabletd/"+f.options.Instance+"/slot/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	f.must(err)
	return reply.Count
}

// outwait returns once a lease that nobody renews has ended, which proves that any
// other of that length has been renewed.
func (f *fixture) outwait(lease time.Duration) {
	f.Helper()
	reader := f.open()
	f.must(f.join("witness", leaseOf(lease)).Close())
	f.await("the witness's lease ends", func() bool { return f.item(reader, "witness").Version == 0 })
}

func TestALeaseOutlivesALongerOutage(t *testing.T) {
	t.Parallel()
	const lease = 4 * time.Second
	f := inOwnEtcd(t)
	s := f.join("member", leaseOf(lease))
	before := f.set(s, "k", "before")
	events := s.Watch(f.ctx, "k", before-1)
	f.next(events)

	f.etcd.Stop()
	named := []string{"etcd at " + f.etcd.Address, "connection refused"}
	_ = f.wantTimeout(func(ctx context.Context) error { _, _, err := s.Read(ctx, ""); return err }, named...)
	_ = f.wantTimeout(func(ctx context.Context) error { _, err := s.Latest(ctx); return err }, named...)
	_ = f.wantTimeout(func(ctx context.Context) error { _, err := f.tryOpen(ctx); return err }, named...)
	ctx, cancel := context.WithTimeout(f.ctx, lease)
	defer cancel()
	_, err := s.Commit(ctx, setting("k", "during"))
	if _, unknown := errors.AsType[*catalog.UnknownOutcome](err); unknown || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a write that was never sent: %v", err)
	}
	f.wantError(err, named...)
	f.await("the outage is logged", func() bool { return strings.Contains(f.log.String(), "etcd does not answer") })

	f.must(f.etcd.Restart(f.ctx))
	f.outwait(lease)
	if after := f.set(s, "k", "after"); f.next(events).Version != after {
		t.Fatal("the watch did not go on where it was")
	}
	f.await("the end is logged", func() bool { return strings.Contains(f.log.String(), "etcd answers again") })
}

func TestAServerThatIsCutOffLearnsOfItsEvictionFromEtcd(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	proxy := f.proxy()
	s, other := f.join("member", leaseOf(3*time.Second), through(proxy)), f.open()
	proxy.Cut()
	f.await("its key has gone", func() bool { return f.item(other, "member").Version == 0 })
	_ = f.wantTimeout(func(ctx context.Context) error { _, err := s.Latest(ctx); return err }, "etcd at "+proxy.Address, "no answer")
	proxy.Mend()
	if _, err := s.Commit(f.ctx, setting("k", "late")); !errors.Is(err, catalog.ErrEvicted) {
		t.Fatalf("Commit: %v", err)
	}
	if f.item(other, "k").Version != 0 || f.slots() != 0 {
		t.Fatal("it has left keys")
	}
}

func TestAnIdleStoreStopsRenewingOnceEvicted(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	f.join("member", leaseOf(time.Second))
	other := f.open()
	_, err := other.Commit(f.ctx, catalog.Txn{Then: []catalog.Write{{Key: "member"}}})
	f.must(errors.Join(err, other.Leave(f.ctx)))
	f.await("no slot is left", func() bool { return f.slots() == 0 })
}

func TestBeforeJoinAnEndedLeaseIsReplaced(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	s := f.open()
	f.set(s, "k", "1")
	f.revoke(s)
	_, err := s.Join(f.ctx, "member", nil)
	f.must(err)
	f.revoke(s)
	if _, err := s.Commit(f.ctx, setting("k", "2")); !errors.Is(err, catalog.ErrEvicted) {
		t.Fatalf("Commit: %v", err)
	}
}

func TestASilentEndpointIsLeft(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	proxies := []*services.Proxy{f.proxy(), f.proxy()}
	s, other := f.join("member", through(proxies...)), f.open()
	events := s.Watch(f.ctx, "", f.set(s, "k", "1")-1)
	f.next(events)
	proxies[s.etcd.turn.Load().member].Cut()
	if version := f.set(other, "k", "2"); f.next(events).Version != version {
		t.Fatal("the watch did not go on where it was")
	}
	_, err := s.Latest(f.ctx)
	f.must(err)
}

func startThreeMembers(t *testing.T) []*services.Etcd {
	var peers, cluster []string
	for i := range 3 {
		port, err := services.FreePort()
		if err != nil {
			t.Fatal(err)
		}
		peers = append(peers, "http://127.0.0.1:"+port)
		cluster = append(cluster, fmt.Sprintf("m%d=%s", i, peers[i]))
	}
	members := make([]*services.Etcd, len(peers))
	var starts errgroup.Group
	for i, peer := range peers {
		dir := t.TempDir()
		starts.Go(func() (err error) {
			members[i], err = services.StartEtcd(t.Context(), dir, "--name", fmt.Sprint("m", i), "--election-timeout", "400",
				"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", strings.Join(cluster, ","))
			if err == nil {
				t.Cleanup(members[i].Stop)
			}
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		t.Fatal(err)
	}
	return members
}

// Unconditional writes would show a second landing as an extra event.
func TestEveryCommitLandsOnceWhileMembersAreKilled(t *testing.T) {
	t.Parallel()
	members := startThreeMembers(t)
	f := in(t, members[0])
	f.options.Endpoints = []string{members[0].Address, members[1].Address, members[2].Address}
	s := f.join("member")
	events := s.Watch(f.ctx, "", f.set(s, "start", ""))

	var stop atomic.Bool
	var count atomic.Int64
	var acknowledged sync.Map
	var writers errgroup.Group
	for range 4 {
		writers.Go(func() error {
			for !stop.Load() {
				value := strconv.FormatInt(count.Add(1), 10)
				version, err := s.Commit(f.ctx, setting("k", value))
				if err != nil {
					return err
				}
				acknowledged.Store(version, value)
			}
			return nil
		})
	}
	progress := func() {
		goal := count.Load() + 20
		f.await("writes go on", func() bool { return count.Load() > goal })
	}
	for _, member := range members {
		progress()
		member.Stop()
		progress()
		f.must(member.Restart(f.ctx))
	}
	stop.Store(true)
	f.must(writers.Wait())

	end := f.set(s, "end", "")
	for range count.Load() {
		e := f.next(events)
		if value, _ := acknowledged.Load(e.Version); value != string(e.Writes[0].Value) {
			t.Fatalf("revision %d wrote %s, and was acknowledged for %v", e.Version, e.Writes[0].Value, value)
		}
	}
	if e := f.next(events); e.Version != end {
		t.Fatalf("an extra event, %v", e)
	}

	alone := f.open(func(o *Options) { o.Endpoints = o.Endpoints[2:] })
	members[0].Stop()
	members[1].Stop()
	_ = f.wantTimeout(func(ctx context.Context) error { _, err := alone.Latest(ctx); return err }, "no leader")
}
