//go:build cluster

package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"tabletd/internal/catalog"
)

func keeping(history time.Duration) func(*Options) {
	return func(o *Options) { o.History, o.NoCompaction = history, false }
}

func (f *fixture) compacted(s *Store, version catalog.Version) bool {
	_, err := s.etcd.read(f.ctx, &pb.RangeRequest{Key: s.keys.head(), Revision: int64(version)})
	if !is(err, rpctypes.ErrCompacted) {
		f.must(err)
	}
	return err != nil
}

func TestHistoryIsBounded(t *testing.T) {
	t.Parallel()
	f := inOwnEtcd(t)
	a, b := f.join("a", keeping(40*time.Millisecond)), f.join("b", keeping(40*time.Millisecond))
	for range 3 {
		version := f.set(a, "k", "v")
		f.await("it is compacted", func() bool { return f.compacted(b, version) })
		if f.item(b, "k").Version != version {
			t.Fatal("the record went with its history")
		}
	}
	if strings.Contains(f.log.String(), "compact") {
		t.Fatalf("the log has:\n%s", f.log)
	}
}

func TestOnlyOldHistoryIsCompacted(t *testing.T) {
	t.Parallel()
	f := inOwnEtcd(t)
	s := f.join("member", func(o *Options) { o.History = time.Hour })
	var first, second mark
	old := f.set(s, "k", "old")
	f.must(s.compactIfDue(f.ctx, &first))
	recent := f.set(s, "k", "recent")
	f.must(errors.Join(s.compactIfDue(f.ctx, &first), s.compactIfDue(f.ctx, &second)))
	if f.compacted(s, old) {
		t.Fatal("compacted at once")
	}
	// An hour passes for two servers. The second finds that the first has done the work.
	first.seen, second.seen = first.seen.Add(-time.Hour), second.seen.Add(-time.Hour)
	f.must(errors.Join(s.compactIfDue(f.ctx, &first), s.compactIfDue(f.ctx, &second)))
	if !f.compacted(s, old) || f.compacted(s, recent) {
		t.Fatalf("compacted: the old write %v, the recent one %v", f.compacted(s, old), f.compacted(s, recent))
	}
}

// etcd 3.4 lets any user compact, so the refusal of later ones is injected.
func TestCompactionCanBeRefusedOrTurnedOff(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	refusing := func(count *atomic.Int64) func(*Options) {
		return intercepted(func(ctx context.Context, request any, send func(context.Context) error) error {
			if _, ok := request.(*pb.CompactionRequest); ok {
				count.Add(1)
				return rpctypes.ErrGRPCPermissionDenied
			}
			return send(ctx)
		})
	}
	var tried, unwanted atomic.Int64
	f.join("off", refusing(&unwanted), func(o *Options) { o.History = time.Millisecond })
	f.open(refusing(&unwanted), keeping(time.Millisecond))
	s := f.join("on", refusing(&tried), keeping(20*time.Millisecond))
	f.await("it has tried often", func() bool { return tried.Load() > 5 })
	f.set(s, "k", "v")
	if log := f.log.String(); strings.Count(log, "cannot compact") != 1 || unwanted.Load() != 0 {
		t.Fatalf("%d unwanted compactions; the log has:\n%s", unwanted.Load(), log)
	}
}

func TestAWatchClosesRatherThanSkips(t *testing.T) {
	t.Parallel()
	f := inOwnEtcd(t)
	s := f.open()
	written := f.set(s, "k", "v")
	removed, err := s.Commit(f.ctx, catalog.Txn{Then: []catalog.Write{{Key: "k"}}})
	f.must(err)
	_, err = f.admin().Compact(f.ctx, int64(removed), clientv3.WithCompactPhysical())
	f.must(err)
	last := f.set(s, "last", "")
	for _, after := range []catalog.Version{written - 1, written, last + 1} {
		if e, ok := <-s.Watch(f.ctx, "", after); ok || f.ctx.Err() != nil {
			t.Fatalf("the watch after %d did not close, and gave %v", after, e)
		}
	}
	if e := f.next(s.Watch(f.ctx, "", removed)); e.Version != last {
		t.Fatalf("event %v, want that of %d", e, last)
	}
}

func TestAFullQuota(t *testing.T) {
	t.Parallel()
	f := inOwnEtcd(t, "--quota-backend-bytes", "2000000")
	s, admin := f.join("member"), f.admin()
	// Writes that arrive together can pass etcd's first check of the quota and fail
	// its second. Those are applied all the same.
	value := strings.Repeat("v", 200_000)
	var full error
	for round := 0; full == nil; round++ {
		const writers = 8
		type outcome struct {
			key     string
			version catalog.Version
			err     error
		}
		outcomes := make(chan outcome, writers)
		for i := range writers {
			go func() {
				key := fmt.Sprint(round, "/", i)
				version, err := s.Commit(f.ctx, setting(key, value))
				outcomes <- outcome{key, version, err}
			}()
		}
		for range writers {
			o := <-outcomes
			if _, unknown := errors.AsType[*catalog.UnknownOutcome](o.err); unknown || f.item(s, o.key).Version != o.version {
				t.Fatalf("Commit = %d, %v, and the key is at %d", o.version, o.err, f.item(s, o.key).Version)
			}
			if o.err != nil {
				full = o.err
			}
		}
	}
	f.wantError(full, "NOSPACE", "etcdctl alarm disarm")
	_, err := s.Latest(f.ctx)
	f.must(err)

	// The repair in docs/formats/etcd.md, once there is something to free.
	removal, err := admin.Delete(f.ctx, string(s.keys.record("0")), clientv3.WithRange(string(s.keys.record(":"))))
	f.must(err)
	_, err = admin.Compact(f.ctx, removal.Header.Revision, clientv3.WithCompactPhysical())
	f.must(err)
	_, err = admin.Defragment(f.ctx, f.etcd.Address)
	f.must(err)
	// etcd raises the alarm in the background, once for each such write.
	f.await("writes work again", func() bool {
		_, err := admin.AlarmDisarm(f.ctx, &clientv3.AlarmMember{})
		f.must(err)
		_, err = s.Commit(f.ctx, setting("k", "v"))
		return err == nil
	})
}
