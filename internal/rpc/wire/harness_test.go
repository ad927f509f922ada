package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"go.uber.org/goleak"

	"tabletd/internal/codec"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// journal is text that many goroutines write.
type journal struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(b []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(b)
}

func (j *journal) add(format string, args ...any) { _, _ = fmt.Fprintf(j, format+";", args...) }

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

// fake is a running server whose handlers do what their string argument says.
type fake struct {
	proxy.AccumuloProxy
	server               *Server
	address              string
	log, calls, observed journal
	waiting, release     chan struct{}
	cancelled            chan error
}

func (f *fake) act(ctx context.Context, what string) error {
	f.calls.add("%.20s", what)
	switch what {
	case "declared":
		return &proxy.UnknownScanner{Msg: "no such scanner"}
	case "undeclared":
		return &proxy.TableExistsException{Msg: "the cause"}
	case "error":
		return errors.New("the cause")
	case "panic":
		panic("the bug")
	case "goexit":
		runtime.Goexit()
	case "close":
		return fmt.Errorf("no route: %w", ErrCloseConnection)
	case "address":
		return errors.New(ClientAddress(ctx))
	case "wait":
		f.waiting <- struct{}{}
		select {
		case <-f.release:
		case <-ctx.Done():
			f.cancelled <- context.Cause(ctx)
		}
		return ctx.Err()
	case "ignore the context":
		f.waiting <- struct{}{}
		<-f.release
	}
	return nil
}

func (f *fake) HasNext(ctx context.Context, what string) (bool, error) { return true, f.act(ctx, what) }

func (f *fake) Update(ctx context.Context, what string, _ map[string][]*proxy.ColumnUpdate) error {
	return f.act(ctx, what)
}

func (f *fake) CreateTable(_ context.Context, _ []byte, _ string, _ bool, time proxy.TimeType) error {
	f.calls.add("%v", time)
	return nil
}

func (f *fake) GrantSystemPermission(_ context.Context, _ []byte, _ string, perm proxy.SystemPermission) error {
	f.calls.add("%d", perm)
	return nil
}

func (f *fake) SystemNamespace(context.Context) (string, error) {
	return strings.Repeat("x", 32<<20), nil
}

func (f *fake) closeScanner(ctx context.Context, call *Call) error {
	what, _, err := codec.DecodeNext(call.Protocol, call.Args)
	if err != nil {
		return err
	}
	return f.act(ctx, string(what))
}

type fakeAdmin struct{ admin.TabletAdmin }

func (fakeAdmin) Flush(context.Context, []byte, string, *admin.TabletOptions) error {
	return &admin.NotFound{Msg: "from the admin"}
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

func start(t testing.TB, options Options) *fake { return startOn(t, listen(t), options) }

func startOn(t testing.TB, listener net.Listener, options Options) *fake {
	f := &fake{address: listener.Addr().String(), waiting: make(chan struct{}, 8), release: make(chan struct{}), cancelled: make(chan error, 8)}
	options.Proxy, options.Admin, options.Direct = f, fakeAdmin{}, map[string]DirectFunc{"closeScanner": f.closeScanner}
	options.Logger = slog.New(slog.NewTextHandler(&f.log, nil))
	options.Observe = func(method string, _ time.Duration, outcome Outcome) { f.observed.add("%s %s", method, outcome) }
	options.UpdateLost = func(writer string, _ error) { f.calls.add("lost %s", writer) }
	f.server = New(options)
	served := make(chan error)
	go func() { served <- f.server.Serve(listener) }()
	t.Cleanup(func() {
		close(f.release)
		_ = f.server.Shutdown(t.Context())
		must(t, <-served)
	})
	return f
}

func (f *fake) dial(t testing.TB) *net.TCPConn {
	c, err := net.Dial("tcp", f.address)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	must(t, c.SetDeadline(time.Now().Add(time.Minute)))
	return c.(*net.TCPConn)
}

const clientFrameBytes = 64 << 20

var protocols = map[string]thrift.TProtocolFactory{
	"compact":    thrift.NewTCompactProtocolFactoryConf(&thrift.TConfiguration{MaxFrameSize: clientFrameBytes}),
	"binary":     thrift.NewTBinaryProtocolFactoryConf(&thrift.TConfiguration{MaxFrameSize: clientFrameBytes}),
	"old binary": thrift.NewTBinaryProtocolFactoryConf(&thrift.TConfiguration{MaxFrameSize: clientFrameBytes, TBinaryStrictWrite: new(false)}),
}

func framed(c net.Conn) thrift.TTransport {
	return thrift.NewTFramedTransportConf(thrift.NewStreamTransportRW(c), nil)
}

// proxyOver is the library's own client, which sends update as CALL.
func proxyOver(p thrift.TProtocol) *proxy.AccumuloProxyClient {
	return proxy.NewAccumuloProxyClient(thrift.NewTStandardClient(p, p))
}

func client(c net.Conn) *proxy.AccumuloProxyClient {
	return proxyOver(protocols["compact"].GetProtocol(framed(c)))
}

// frame is a compact message whose one argument is text.
func frame(name string, kind thrift.TMessageType, text string) []byte {
	b := codec.AppendHeader(codec.StartFrame(nil), codec.Compact, name, kind, 1)
	b, _ = codec.Append(b, codec.Compact, &proxy.AccumuloProxyHasNextArgs{Scanner: text})
	return codec.EndFrame(b)
}

func send(t testing.TB, c net.Conn, parts ...[]byte) {
	t.Helper()
	_, err := c.Write(bytes.Join(parts, nil))
	must(t, err)
}

func receive(t testing.TB, c net.Conn) (codec.Header, string) {
	t.Helper()
	var size uint32
	must(t, binary.Read(c, binary.BigEndian, &size))
	message, err := codec.ReadMessage(c, nil, int(size))
	must(t, err)
	h, body, err := codec.ParseHeader(message)
	must(t, err)
	return h, string(body)
}

func wantException(t *testing.T, c net.Conn, text string) {
	t.Helper()
	if h, body := receive(t, c); h.Type != thrift.EXCEPTION || !strings.Contains(body, text) {
		t.Fatalf("got message type %d with %q, want an exception with %q", h.Type, body, text)
	}
}

func wantClosed(t *testing.T, c net.Conn) {
	t.Helper()
	if rest, err := io.ReadAll(c); len(rest) > 0 || err != nil {
		t.Fatalf("got %q and %v, want the end", rest, err)
	}
}

func wantUsable(t testing.TB, c net.Conn) {
	t.Helper()
	must(t, client(c).CloseScanner(t.Context(), "ok"))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got any, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), text) {
		t.Fatalf("got %v, want it to contain %q", got, text)
	}
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	poll, limit := time.Tick(time.Millisecond), time.After(time.Minute)
	for !condition() {
		select {
		case <-poll:
		case <-limit:
			t.Fatal("the condition never held")
		}
	}
}

func (f *fake) watched() (n int) {
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	for c := range f.server.mu.conns {
		c.mu.Lock()
		if c.mu.watcher != nil {
			n++
		}
		c.mu.Unlock()
	}
	return n
}
