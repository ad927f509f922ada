package thrift_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apache "github.com/apache/thrift/lib/go/thrift"
	"go.uber.org/goleak"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/internal/rpc/wire"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fake is a server with one table, whose scans return numbered entries.
type fake struct {
	proxy.AccumuloProxy
	entries, valueBytes int
	failAt, stallAt     int // a scan that gets this far fails or waits; 0 is never

	position, openScanners, waits atomic.Int64
	received                      chan []any
}

func (f *fake) Login(_ context.Context, user string, properties map[string]string) ([]byte, error) {
	if properties["password"] != "right" {
		return nil, &proxy.AccumuloSecurityException{Msg: "BAD_CREDENTIALS"}
	}
	return []byte("token of " + user), nil
}

func (f *fake) ListTables(_ context.Context, credential []byte) ([]string, error) {
	return []string{string(credential)}, nil
}

func (f *fake) ListLocalUsers(context.Context, []byte) ([]string, error) { return nil, nil }

func (f *fake) GetMaxRow(_ context.Context, _ []byte, _ string, auths [][]byte, start []byte, _ bool, end []byte, _ bool) ([]byte, error) {
	f.received <- []any{auths, start, end}
	return end, nil
}

func (f *fake) AddSplits(_ context.Context, _ []byte, _ string, splits [][]byte) error {
	f.received <- []any{splits}
	return nil
}

func (f *fake) UpdateAndFlush(_ context.Context, credential []byte, table string, cells map[string][]*proxy.ColumnUpdate) error {
	if table != "t" {
		return &proxy.TableNotFoundException{Msg: "no " + table}
	}
	f.received <- []any{string(credential), cells}
	return nil
}

func (f *fake) Update(_ context.Context, writer string, _ map[string][]*proxy.ColumnUpdate) error {
	if writer == "undeliverable" {
		return wire.ErrCloseConnection
	}
	return nil
}

func (f *fake) Flush(context.Context, string) error       { return nil }
func (f *fake) CloseWriter(context.Context, string) error { return nil }

func (f *fake) PingTabletServer(ctx context.Context, _ []byte, _ string) error {
	f.waits.Add(1)
	f.received <- nil
	<-ctx.Done()
	return ctx.Err()
}

func (f *fake) CreateScanner(_ context.Context, _ []byte, table string, options *proxy.ScanOptions) (string, error) {
	switch table {
	case "missing":
		return "", &proxy.TableNotFoundException{Msg: "no " + table}
	case "options":
		f.received <- []any{options}
	}
	f.position.Store(0)
	f.openScanners.Add(1)
	return "scanner", nil
}

func (f *fake) CreateBatchScanner(ctx context.Context, _ []byte, table string, options *proxy.BatchScanOptions) (string, error) {
	if options == nil {
		return "", &proxy.AccumuloException{Msg: "no options"}
	}
	return f.CreateScanner(ctx, nil, table, nil)
}

func (f *fake) CloseScanner(context.Context, string) error {
	f.openScanners.Add(-1)
	return nil
}

func (f *fake) nextK(ctx context.Context, call *wire.Call) error {
	_, k, err := codec.DecodeNext(call.Protocol, call.Args)
	if err != nil {
		return err
	}
	start := int(f.position.Load())
	if f.stallAt > 0 && start >= f.stallAt {
		<-ctx.Done()
	}
	if f.failAt > 0 && start >= f.failAt {
		return &proxy.AccumuloSecurityException{Msg: "broken iterator"}
	}
	page := codec.NewEntries()
	defer page.Free()
	e := cell.Entry{Key: cell.Key{Row: []byte("0123456789abcdef")}, Value: make([]byte, f.valueBytes)}
	for i := start; i < min(start+int(k), f.entries); i++ {
		e.Key.Timestamp = int64(i)
		if page.Add(&e); page.Size() > call.MaxReply {
			return &proxy.AccumuloSecurityException{Msg: "nextK: " + codec.ReplyTooLarge}
		}
	}
	f.position.Add(int64(page.Len()))
	call.Reply = codec.AppendPage(call.Reply, call.Protocol, []codec.Span{page.Span(0, page.Len())}, page.Len() == int(k))
	return nil
}

type fakeAdmin struct{ admin.TabletAdmin }

func (fakeAdmin) Flush(_ context.Context, _ []byte, _ string, options *admin.TabletOptions) error {
	return &admin.Refused{Msg: "mincs fail", Failure: &admin.Failure{Reason: "iterator", SinceMs: options.GetWaitMs()}}
}

func serve(t testing.TB, f *fake, options wire.Options) string {
	f.received = make(chan []any, 16)
	options.Proxy, options.Admin, options.Logger = f, fakeAdmin{}, slog.New(slog.DiscardHandler)
	if options.Direct == nil {
		options.Direct = map[string]wire.DirectFunc{"nextK": f.nextK}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, served := wire.New(options), make(chan error)
	go func() { served <- server.Serve(listener) }()
	t.Cleanup(func() {
		_ = server.Shutdown(t.Context()) // already ended, so waiting calls are cancelled
		must(t, <-served)
	})
	return listener.Addr().String()
}

func dial(t testing.TB, address string, options thrift.Options) *thrift.Client {
	options.User, options.Password = "root", "right"
	c, err := thrift.Dial(t.Context(), address, options)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func connect(t testing.TB, f *fake) *thrift.Client {
	return dial(t, serve(t, f, wire.Options{}), thrift.Options{})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func wantUsable(t *testing.T, c *thrift.Client) {
	t.Helper()
	tables, err := c.Proxy.ListTables(t.Context(), []byte("x"))
	must(t, err)
	wantEqual(t, tables, []string{"x"})
}

func TestDial(t *testing.T) {
	address := serve(t, &fake{}, wire.Options{})
	wantEqual(t, string(dial(t, address, thrift.Options{Binary: true}).Credential), "token of root")
	wantEqual(t, string(dial(t, address, thrift.Options{SharedSecret: "s"}).Credential), "s")

	_, err := thrift.Dial(t.Context(), address, thrift.Options{User: "root", Password: "wrong"})
	wantEqual(t, err, &proxy.AccumuloSecurityException{Msg: "BAD_CREDENTIALS"})
	_, err = thrift.Dial(t.Context(), address, thrift.Options{})
	wantError(t, err, "needs a user")

	full := serve(t, &fake{}, wire.Options{MaxConnections: 1})
	dial(t, full, thrift.Options{})
	_, err = thrift.Dial(t.Context(), full, thrift.Options{User: "root"})
	wantError(t, err, "general.server.connections.max")
}

func TestTLS(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	trusting := web.Client().Transport.(*http.Transport).TLSClientConfig
	f := &fake{}
	address := serve(t, f, wire.Options{TLS: &tls.Config{Certificates: web.TLS.Certificates}})
	wantUsable(t, dial(t, address, thrift.Options{TLS: trusting}))

	_, err := thrift.Dial(t.Context(), address, thrift.Options{User: "root"})
	wantError(t, err, "needs TLS")
	_, err = thrift.Dial(t.Context(), serve(t, &fake{}, wire.Options{}), thrift.Options{User: "root", TLS: trusting})
	wantError(t, err, "does not look like a TLS handshake")
}

func TestAbsentDiffersFromEmpty(t *testing.T) {
	for _, binary := range []bool{false, true} {
		f := &fake{}
		c := dial(t, serve(t, f, wire.Options{}), thrift.Options{Binary: binary})
		for _, args := range [][]any{{[][]byte(nil), []byte(nil), []byte(nil)}, {[][]byte{}, []byte{}, []byte{}}} {
			row, err := c.Proxy.GetMaxRow(t.Context(), c.Credential, "t", args[0].([][]byte), args[1].([]byte), true, args[2].([]byte), true)
			must(t, err)
			wantEqual(t, <-f.received, args)
			wantEqual(t, row, args[2])
		}
		for _, options := range []*proxy.ScanOptions{
			nil, {}, {Authorizations: [][]byte{}, Range: &proxy.Range{}},
			{Columns: []*proxy.ScanColumn{{ColFamily: []byte("f")}, {ColFamily: []byte("f"), ColQualifier: []byte{}}}},
		} {
			_, err := c.Proxy.CreateScanner(t.Context(), c.Credential, "options", options)
			must(t, err)
			wantEqual(t, <-f.received, []any{options})
		}
		users, err := c.Proxy.ListLocalUsers(t.Context(), c.Credential)
		must(t, err)
		wantEqual(t, users, []string{})
	}
}

func TestAdminErrorsAreTyped(t *testing.T) {
	c := connect(t, &fake{})
	err := c.Admin.Flush(t.Context(), c.Credential, "t", nil)
	wantEqual(t, err, &admin.Refused{Msg: "mincs fail", Failure: &admin.Failure{Reason: "iterator"}})
	wantEqual(t, err.Error(), "mincs fail")
}

// The compiler's own code would refuse the repeat, after 5 billion comparisons.
func TestLargeSetIsNotCheckedForDuplicates(t *testing.T) {
	f := &fake{}
	c := connect(t, f)
	splits := make([][]byte, 100_001)
	for i := range splits {
		splits[i] = fmt.Appendf(nil, "%06d", min(i, 99_999))
	}
	must(t, c.Proxy.AddSplits(t.Context(), c.Credential, "t", splits))
	if !reflect.DeepEqual(<-f.received, []any{splits}) {
		t.Fatal("the splits changed on the way")
	}
}

func TestWrite(t *testing.T) {
	f := &fake{}
	c := dial(t, serve(t, f, wire.Options{MaxFrameBytes: 1 << 20}), thrift.Options{})
	put := func(value []byte) []cell.Mutation {
		return []cell.Mutation{{Row: []byte("r"), Updates: []cell.Update{{Family: []byte("f"), Value: value}}}}
	}
	wantError(t, c.Write(t.Context(), "t", put(make([]byte, 20<<20))), "general.server.message.size.max")
	wantEqual(t, c.Write(t.Context(), "u", put(nil)), &proxy.TableNotFoundException{Msg: "no u"})
	must(t, c.Write(t.Context(), "t", put([]byte("v"))))
	wantEqual(t, <-f.received, []any{"token of root", map[string][]*proxy.ColumnUpdate{
		"r": {{ColFamily: []byte("f"), ColQualifier: []byte{}, Value: []byte("v")}},
	}})
}

func TestContextAndTimeoutEndACall(t *testing.T) {
	f := &fake{}
	address := serve(t, f, wire.Options{})
	c := dial(t, address, thrift.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-f.received; cancel() }()
	if err := c.Proxy.PingTabletServer(ctx, nil, ""); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	wantUsable(t, c)
	wantEqual(t, f.waits.Load(), int64(1))

	c = dial(t, address, thrift.Options{Timeout: 500 * time.Millisecond})
	if err := c.Proxy.PingTabletServer(t.Context(), nil, ""); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

func TestCloseEndsACall(t *testing.T) {
	f := &fake{}
	c := connect(t, f)
	go func() { <-f.received; _ = c.Close() }()
	for range 2 {
		if err := c.Proxy.PingTabletServer(t.Context(), nil, ""); !errors.Is(err, net.ErrClosed) {
			t.Fatal(err)
		}
	}
	wantEqual(t, f.waits.Load(), int64(1))
}

func TestFlushFailsAfterLostUpdates(t *testing.T) {
	c, ctx := connect(t, &fake{}), t.Context()
	must(t, c.Proxy.Update(ctx, "safe", nil))
	must(t, c.Proxy.Flush(ctx, "safe"))
	must(t, c.Proxy.Update(ctx, "undeliverable", nil))
	if _, err := c.Proxy.ListTables(ctx, nil); err == nil {
		t.Fatal("a call on a closed connection was retried")
	}
	wantUsable(t, c)
	must(t, c.Proxy.Flush(ctx, "safe"))
	wantError(t, c.Proxy.Flush(ctx, "undeliverable"), "may be lost")
	wantError(t, c.Proxy.CloseWriter(ctx, "undeliverable"), "may be lost")
}

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	c := connect(t, &fake{})
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			for range 50 {
				want := fmt.Sprint(i)
				if got, err := c.Proxy.ListTables(t.Context(), []byte(want)); err != nil || got[0] != want {
					t.Errorf("got %v, %v; want %s", got, err, want)
				}
			}
		})
	}
	callers.Wait()
}

func TestScan(t *testing.T) {
	for name, test := range map[string]struct {
		f       *fake
		stopAt  int
		want    int
		wantErr string
	}{
		"empty":            {f: &fake{}},
		"one full page":    {f: &fake{entries: 1000}, want: 1000},
		"many pages":       {f: &fake{entries: 30_000, valueBytes: 70}, want: 30_000},
		"halves its pages": {f: &fake{entries: 100, valueBytes: 300 << 10}, want: 100},
		"entry too large":  {f: &fake{entries: 1, valueBytes: 2 << 20}, wantErr: "reply too large"},
		"fails midway":     {f: &fake{entries: 5000, failAt: 1000}, want: 1000, wantErr: "broken iterator"},
		"left early":       {f: &fake{entries: 5000}, stopAt: 10, want: 10},
		"left while stuck": {f: &fake{entries: 5000, stallAt: 1000}, stopAt: 10, want: 10},
	} {
		t.Run(name, func(t *testing.T) {
			c := dial(t, serve(t, test.f, wire.Options{MaxFrameBytes: 1 << 20}), thrift.Options{Binary: len(name)%2 == 0})
			n, failure := 0, error(nil)
			for e, err := range c.Scan(t.Context(), "t", nil) {
				if failure = err; err != nil {
					continue
				}
				if n == 500 {
					wantUsable(t, c)
				}
				if e.Key.Timestamp != int64(n) || len(e.Value) != test.f.valueBytes {
					t.Fatalf("entry %d is %v", n, &e.Key)
				}
				if n++; n == test.stopAt {
					break
				}
			}
			if test.wantErr != "" {
				wantError(t, failure, test.wantErr)
			} else {
				must(t, failure)
			}
			wantEqual(t, n, test.want)
			wantEqual(t, test.f.openScanners.Load(), int64(0))
		})
	}
}

func TestBatchScan(t *testing.T) {
	c := connect(t, &fake{entries: 3})
	var got []error
	for _, table := range []string{"t", "missing"} {
		for _, err := range c.BatchScan(t.Context(), table, nil) {
			got = append(got, err)
		}
	}
	wantEqual(t, got, []error{nil, nil, nil, &proxy.TableNotFoundException{Msg: "no missing"}})
}

func TestServerCrashIsAnApplicationException(t *testing.T) {
	c := connect(t, &fake{})
	_, err := c.Proxy.TableIdMap(t.Context(), nil) // the fake lacks it
	if raised, ok := errors.AsType[apache.TApplicationException](err); !ok || raised.TypeId() != apache.INTERNAL_ERROR {
		t.Fatal(err)
	}
	wantUsable(t, c)
}

func BenchmarkScanEntry(b *testing.B) {
	c := connect(b, &fake{entries: b.N, valueBytes: 70})
	b.ReportAllocs()
	for _, err := range c.Scan(b.Context(), "t", nil) {
		if err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkEmptyCall(b *testing.B) {
	c := connect(b, &fake{})
	b.ReportAllocs()
	for b.Loop() {
		must(b, c.Proxy.Flush(b.Context(), "w"))
	}
}

func BenchmarkAddSplits(b *testing.B) {
	f := &fake{}
	c := connect(b, f)
	splits := make([][]byte, 100_000)
	for i := range splits {
		splits[i] = fmt.Appendf(nil, "%016x", i)
	}
	for b.Loop() {
		must(b, c.Proxy.AddSplits(b.Context(), c.Credential, "t", splits))
		<-f.received
	}
}
