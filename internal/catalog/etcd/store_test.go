//go:build cluster

package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/storetest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) catalog.Store { return inCommonEtcd(t).open() })
}

func TestSharedContract(t *testing.T) {
	t.Parallel()
	storetest.RunShared(t, func(t *testing.T) storetest.Opener {
		f := inCommonEtcd(t)
		return func(lease time.Duration) catalog.Shared { return f.open(leaseOf(lease)) }
	})
}

// A change here is a change of format: see docs/formats/etcd.md.
func TestKeysAreGolden(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	s := f.join("member/a")
	f.set(s, "table/1", "{}")
	f.must(s.compactIfDue(f.ctx, new(mark)))
	reply, err := f.admin().Get(f.ctx, "/tabletd/"+f.options.Instance+"/", clientv3.WithPrefix())
	f.must(err)
	var stored strings.Builder
	for _, kv := range reply.Kvs {
		fmt.Fprintf(&stored, "%s %q leased=%v\n", kv.Key, kv.Value, kv.Lease != 0)
	}
	want := fmt.Sprintf(`/tabletd/%[1]s/compaction "" leased=false
/tabletd/%[1]s/head "1" leased=false
/tabletd/%[1]s/record/member/a "here" leased=true
/tabletd/%[1]s/record/table/1 "{}" leased=false
/tabletd/%[1]s/slot/%016[2]x/1 "committed" leased=true
`, f.options.Instance, s.lease.Load().id)
	if stored.String() != want {
		t.Fatalf("etcd holds:\n%swant:\n%s", &stored, want)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	_, err := f.admin().Put(f.ctx, "/tabletd/"+f.options.Instance+"/head", "2")
	f.must(err)
	_, err = f.tryOpen(f.ctx)
	f.wantError(err, `format version "2"`, "reads version 1")
}

func TestInstancesAreApart(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	a, b := f.join("member"), f.join("member", func(o *Options) { o.Instance += "0.b" })
	first := f.set(a, "k", "a")
	events := a.Watch(f.ctx, "", first)
	f.set(b, "k", "b")
	f.must(b.Leave(f.ctx))
	if latest, err := a.Latest(f.ctx); latest != first || err != nil {
		t.Fatalf("Latest = %d, %v; want %d", latest, err, first)
	}
	if items, _, _ := a.Read(f.ctx, ""); len(items) != 2 || string(items[0].Value) != "a" {
		t.Fatalf("read %v", items)
	}
	if second := f.set(a, "k", "again"); f.next(events).Version != second {
		t.Fatal("the watch saw the other instance")
	}
}

func TestTheLargestWriteFitsEtcdsDefaults(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	f.options.Instance += strings.Repeat("x", 64-len(f.options.Instance))
	s := f.join("member/" + strings.Repeat("x", 100))
	var seed, txn catalog.Txn
	for i := range catalog.MaxTxnOps {
		seed.Then = append(seed.Then, catalog.Write{Key: fmt.Sprintf("%0200d", i), Value: []byte{}})
	}
	version, err := s.Commit(f.ctx, seed)
	f.must(err)
	for _, w := range seed.Then {
		txn.If = append(txn.If, catalog.Condition{Key: w.Key, Version: version})
		txn.Then = append(txn.Then, catalog.Write{Key: w.Key, Value: make([]byte, catalog.MaxTxnBytes/catalog.MaxTxnOps-2*len(w.Key))})
	}
	_, err = s.Commit(f.ctx, txn)
	f.must(err)
}

func TestLoweredLimitsAreNamed(t *testing.T) {
	t.Parallel()
	f := inOwnEtcd(t, "--max-request-bytes", "1000")
	s := f.open()
	// gRPC refuses the second before etcd sees it.
	for _, size := range []int{2000, 1 << 20} {
		_, err := s.Commit(f.ctx, setting("k", strings.Repeat("v", size)))
		if f.wantError(err, "--max-request-bytes"); !errors.Is(err, catalog.ErrTooLarge) {
			t.Fatalf("got %v, want %v", err, catalog.ErrTooLarge)
		}
	}
}

func TestALargeReadIsOfOneRevision(t *testing.T) {
	t.Parallel()
	const batches, perBatch = 1000, 100
	f := inOwnEtcd(t)
	writer, admin := f.open(), f.admin()
	key := func(i int) string { return fmt.Sprintf("tablet/%06d", i) }
	value := bytes.Repeat([]byte("v"), 1000)
	for batch := range batches {
		var txn catalog.Txn
		for i := range perBatch {
			txn.Then = append(txn.Then, catalog.Write{Key: key(batch*perBatch + i), Value: value})
		}
		_, err := writer.Commit(f.ctx, txn)
		f.must(err)
	}

	// The first and last records change together before every page. A compaction
	// spoils the first try.
	var pages atomic.Int64
	reader := f.open(intercepted(func(ctx context.Context, request any, send func(context.Context) error) error {
		if r, ok := request.(*pb.RangeRequest); ok && r.Limit > 0 {
			version, err := writer.Commit(ctx, catalog.Txn{Then: []catalog.Write{{Key: key(0), Value: value}, {Key: key(batches*perBatch - 1), Value: value}}})
			if err == nil && pages.Add(1) == 2 {
				_, err = admin.Compact(ctx, int64(version))
			}
			if err != nil {
				return err
			}
		}
		return send(ctx)
	}))
	items, revision, err := reader.Read(f.ctx, "tablet/")
	f.must(err)
	if len(items) != batches*perBatch || items[0].Version != revision || items[len(items)-1].Version != revision {
		t.Fatalf("read %d records at %d, the first of %d and the last of %d", len(items), revision, items[0].Version, items[len(items)-1].Version)
	}
	for i, item := range items {
		if item.Key != key(i) || !bytes.Equal(item.Value, value) {
			t.Fatalf("record %d is %s, of %d bytes", i, item.Key, len(item.Value))
		}
	}
}

func TestTraffic(t *testing.T) {
	t.Parallel()
	f := inCommonEtcd(t)
	s := f.open()
	_, start, err := s.Read(f.ctx, "")
	f.must(err)
	f.set(s, "k", strings.Repeat("v", 10_000))
	f.next(s.Watch(f.ctx, "", start))
	_, err = s.Latest(f.ctx)
	f.must(err)
	got := s.Traffic()
	got.CommitBytes, got.EventBytes = got.CommitBytes/1000, got.EventBytes/1000
	if want := (Traffic{Commits: 1, CommitBytes: 10, Latests: 1, Events: 1, EventBytes: 10}); got != want {
		t.Fatalf("got %+v, want %+v, in thousands of bytes", got, want)
	}
}
