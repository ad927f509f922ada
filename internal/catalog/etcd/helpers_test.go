//go:build cluster

package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"tabletd/internal/catalog"
	"tabletd/internal/services"
)

const (
	testTimeout = 2 * time.Minute
	// longLease is for tests in which none may end, however slow the machine.
	longLease = 10 * time.Minute
)

// common serves the tests that need nothing special of etcd, each as another instance.
var common *services.Etcd

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "etcd")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if common, err = services.StartEtcd(context.Background(), dir); err != nil {
		return err
	}
	code := m.Run()
	common.Stop()
	if code != 0 {
		return errors.New("tests failed")
	}
	return goleak.Find()
}

var instances atomic.Int64

// fixture is one instance in an etcd.
type fixture struct {
	*testing.T
	ctx     context.Context
	etcd    *services.Etcd
	options Options
	log     *logBuffer
}

func inCommonEtcd(t *testing.T) *fixture { return in(t, common) }

func inOwnEtcd(t *testing.T, flags ...string) *fixture {
	e, err := services.StartEtcd(t.Context(), t.TempDir(), flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Stop)
	return in(t, e)
}

func in(t *testing.T, e *services.Etcd) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	f := &fixture{T: t, ctx: ctx, etcd: e, log: new(logBuffer)}
	f.options = Options{
		Endpoints: []string{e.Address}, Instance: fmt.Sprint("i", instances.Add(1)), Lease: longLease,
		NoCompaction: true, Logger: slog.New(slog.NewTextHandler(f.log, nil)),
	}
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) tryOpen(ctx context.Context, changes ...func(*Options)) (*Store, error) {
	o := f.options
	for _, change := range changes {
		change(&o)
	}
	s, err := Open(ctx, o)
	if err == nil {
		f.Cleanup(func() { _ = s.Close() })
	}
	return s, err
}

func (f *fixture) open(changes ...func(*Options)) *Store {
	f.Helper()
	s, err := f.tryOpen(f.ctx, changes...)
	f.must(err)
	return s
}

func (f *fixture) join(key string, changes ...func(*Options)) *Store {
	f.Helper()
	s := f.open(changes...)
	_, err := s.Join(f.ctx, key, []byte("here"))
	f.must(err)
	return s
}

func leaseOf(d time.Duration) func(*Options) { return func(o *Options) { o.Lease = d } }

func through(proxies ...*services.Proxy) func(*Options) {
	return func(o *Options) {
		o.Endpoints = nil
		for _, p := range proxies {
			o.Endpoints = append(o.Endpoints, p.Address)
		}
	}
}

// intercepted has between stand in for each call that is no stream. It calls send to pass one on.
func intercepted(between func(ctx context.Context, request any, send func(context.Context) error) error) func(*Options) {
	return func(o *Options) {
		o.dial = []grpc.DialOption{grpc.WithChainUnaryInterceptor(
			func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
				return between(ctx, request, func(ctx context.Context) error { return invoke(ctx, method, request, reply, cc, options...) })
			})}
	}
}

func (f *fixture) proxy() *services.Proxy {
	p, err := services.NewProxy(f.etcd.Address)
	f.must(err)
	f.Cleanup(p.Close)
	return p
}

// admin reaches etcd without the store.
func (f *fixture) admin(user ...string) *clientv3.Client {
	config := clientv3.Config{Endpoints: []string{f.etcd.Address}, Logger: zap.NewNop(), Context: f.ctx}
	if len(user) > 0 {
		config.Username, config.Password = user[0], user[1]
	}
	c, err := clientv3.New(config)
	f.must(err)
	f.Cleanup(func() { _ = c.Close() })
	return c
}

func setting(key, value string) catalog.Txn {
	return catalog.Txn{Then: []catalog.Write{{Key: key, Value: []byte(value)}}}
}

func (f *fixture) set(s *Store, key, value string) catalog.Version {
	f.Helper()
	version, err := s.Commit(f.ctx, setting(key, value))
	f.must(err)
	return version
}

// item returns a zero Item for a key that is absent.
func (f *fixture) item(s *Store, key string) catalog.Item {
	f.Helper()
	items, _, err := s.Read(f.ctx, key)
	f.must(err)
	if len(items) == 0 || items[0].Key != key {
		return catalog.Item{}
	}
	return items[0]
}

func (f *fixture) next(events <-chan catalog.Event) catalog.Event {
	f.Helper()
	e, ok := <-events
	if !ok {
		f.Fatalf("the watch closed; the log has:\n%s", f.log)
	}
	return e
}

func (f *fixture) await(what string, holds func() bool) {
	f.Helper()
	for !holds() {
		select {
		case <-f.ctx.Done():
			f.Fatalf("timed out waiting until %s; the log has:\n%s", what, f.log)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (f *fixture) wantError(err error, parts ...string) {
	f.Helper()
	if !says(err, parts...) {
		f.Fatalf("got the error %v, want one with %q", err, parts)
	}
}

// wantTimeout calls with ever more time until the error has all the parts.
func (f *fixture) wantTimeout(call func(context.Context) error, parts ...string) error {
	f.Helper()
	for limit := 50 * time.Millisecond; ; limit *= 2 {
		ctx, cancel := context.WithTimeout(f.ctx, limit)
		err := call(ctx)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || limit > openTimeout && !says(err, parts...) {
			f.Fatalf("got the error %v, want a timeout with %q", err, parts)
		}
		if says(err, parts...) {
			return err
		}
	}
}

func says(err error, parts ...string) bool {
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			return false
		}
	}
	return true
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
