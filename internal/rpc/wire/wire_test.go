package wire

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"tabletd/internal/codec"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func TestRoutesEveryProtocolOnOneConnection(t *testing.T) {
	f := start(t, Options{})
	c := f.dial(t)
	for _, factory := range protocols {
		p := factory.GetProtocol(framed(c))
		for _, named := range []thrift.TProtocol{p, thrift.NewTMultiplexedProtocol(p, "AccumuloProxy")} {
			more, err := proxyOver(named).HasNext(t.Context(), "ok")
			wantEqual(t, []any{more, err}, []any{true, nil})
			must(t, proxyOver(named).CloseScanner(t.Context(), "ok"))
		}
		wantText(t, proxyOver(thrift.NewTMultiplexedProtocol(p, "Other")).CloseScanner(t.Context(), ""), `unknown method "Other:closeScanner"`)
		tablets := admin.NewTabletAdminClient(thrift.NewTStandardClient(p, thrift.NewTMultiplexedProtocol(p, "TabletAdmin")))
		wantEqual(t, tablets.Flush(t.Context(), nil, "t", nil), &admin.NotFound{Msg: "from the admin"})
		wantText(t, admin.NewTabletAdminClient(thrift.NewTStandardClient(p, p)).Load(t.Context(), nil, "t", nil), "multiplexed")
	}
	wantEqual(t, f.observed.String(), strings.Repeat(strings.Repeat("hasNext ok;closeScanner ok;", 2)+"TabletAdmin:flush exception;", 3))
	wantText(t, client(c).CloseScanner(t.Context(), "address"), c.LocalAddr().String())
}

func TestAFailureEndsOnlyItsCall(t *testing.T) {
	for _, test := range []struct{ what, text, outcome, logged string }{
		{"declared", "no such scanner", "exception", ""},
		{"undeclared", "the cause", "error", ""},
		{"error", "the cause", "error", ""},
		{"panic", "crashed", "panic", "the bug"},
		{"goexit", "crashed", "panic", "(*fake).act"},
	} {
		f := start(t, Options{})
		c := f.dial(t)
		_, generated := client(c).HasNext(t.Context(), test.what)
		for _, err := range []error{generated, client(c).CloseScanner(t.Context(), test.what)} {
			wantText(t, err, test.text)
			raised, internal := errors.AsType[thrift.TApplicationException](err)
			wantEqual(t, internal && raised.TypeId() == thrift.INTERNAL_ERROR, test.what != "declared")
		}
		wantEqual(t, f.observed.String(), "hasNext "+test.outcome+";closeScanner "+test.outcome+";")
		wantText(t, &f.log, test.logged)
		wantUsable(t, c)
	}
}

func TestAbsentEnumArguments(t *testing.T) {
	f := start(t, Options{})
	c := f.dial(t)
	for _, method := range []string{"createTable", "grantSystemPermission"} {
		send(t, c, frame(method, thrift.CALL, "credential"))
		receive(t, c)
	}
	wantEqual(t, f.calls.String(), "MILLIS;-1;")
}

func TestUpdateRunsInOrderUnanswered(t *testing.T) {
	f := start(t, Options{})
	c := f.dial(t)
	send(t, c, frame("update", thrift.CALL, "1"), frame("update", thrift.ONEWAY, "2"), frame("hasNext", thrift.CALL, "3"))
	h, _ := receive(t, c)
	wantEqual(t, string(h.Name), "hasNext")
	wantEqual(t, f.calls.String(), "1;2;3;")
	send(t, c, frame("update", thrift.CALL, "close"))
	wantClosed(t, c)
}

func TestFailedUpdateRefusesTheNextCall(t *testing.T) {
	cut := frame("update", thrift.ONEWAY, "w")
	oversized := codec.AppendHeader(codec.StartFrame(nil), codec.Compact, "update", thrift.CALL, 1)
	oversized = codec.EndFrame(append(codec.AppendUpdate(oversized, codec.Compact, "w", nil), make([]byte, 1<<20)...))
	for cause, test := range map[string]struct {
		frame []byte
		calls string
	}{
		"the cause":                       {frame("update", thrift.ONEWAY, "error"), "error;"},
		"crashed":                         {frame("update", thrift.CALL, "panic"), "panic;"},
		"malformed":                       {codec.EndFrame(cut[:len(cut)-1]), ""},
		"unknown method":                  {frame("upsert", thrift.ONEWAY, ""), ""},
		"general.server.message.size.max": {oversized, "lost w;"},
	} {
		f := start(t, Options{MaxFrameBytes: 1000})
		c := f.dial(t)
		send(t, c, test.frame)
		wantText(t, client(c).CloseScanner(t.Context(), "must not run"), cause)
		wantClosed(t, c)
		wantEqual(t, f.calls.String(), test.calls)
	}
}

func TestOversizedFrame(t *testing.T) {
	f := start(t, Options{})
	c := f.dial(t)
	for _, factory := range protocols {
		err := proxyOver(factory.GetProtocol(framed(c))).CloseScanner(t.Context(), strings.Repeat("x", 17<<20))
		wantText(t, err, "limit of 16777216 set by general.server.message.size.max")
	}
	wantUsable(t, c)
	wantEqual(t, f.observed.String(), strings.Repeat("closeScanner oversized;", 3)+"closeScanner ok;")

	exact := frame("hasNext", thrift.CALL, "fits")
	c = start(t, Options{MaxFrameBytes: len(exact) - codec.FramePrefix}).dial(t)
	send(t, c, frame("hasNext", thrift.CALL, "fits!"), exact)
	wantException(t, c, "over the limit")
	h, _ := receive(t, c)
	wantEqual(t, h.Type, thrift.REPLY)
}

func TestMalformedArgumentsKeepTheConnection(t *testing.T) {
	f := start(t, Options{})
	c := f.dial(t)
	for _, method := range []string{"hasNext", "closeScanner"} {
		b := codec.AppendHeader(codec.StartFrame(nil), codec.Compact, method, thrift.CALL, 1)
		send(t, c, codec.EndFrame(append(b, 0x18, 0xff, 0xff, 0xff, 0xff, 0x07)))
		wantException(t, c, "longer than the rest of the frame")
	}
	wantUsable(t, c)
	wantEqual(t, f.observed.String(), "hasNext malformed;closeScanner malformed;closeScanner ok;")
}

func TestBadFramesEndOnlyTheirConnection(t *testing.T) {
	f := start(t, Options{IOTimeout: 300 * time.Millisecond})
	idle := f.dial(t)
	wantUsable(t, idle)
	for _, test := range [][2]string{
		{"\x00\x00\x00\x00", "unexpected end"},
		{"\x00\x00\x00\x03abc", "neither the compact nor the binary"},
		{"\x00\x00\x00\x03\x82\x29\x00", "unknown version"},
		{"\x7f\xff\xff\xff", "general.server.message.size.max"},
		{"\xff\xff\xff\xffjunk", "general.server.message.size.max"},
		{"\x00\x00", "not finished within"},
		{"\x00\x00\x10\x00\x82", "not finished within"},
		{string(frame("hasNext", thrift.REPLY, "")), "not a call"},
	} {
		c := f.dial(t)
		send(t, c, []byte(test[0]))
		wantException(t, c, test[1])
		wantClosed(t, c)
	}
	wantUsable(t, idle) // though it has outwaited IOTimeout
}

func TestForeignClients(t *testing.T) {
	f := start(t, Options{})
	for _, factory := range protocols {
		unframed := factory.GetProtocol(thrift.NewStreamTransportRW(f.dial(t)))
		_, err := proxy.NewAccumuloProxyClient(anySequence{unframed}).HasNext(t.Context(), "")
		wantText(t, err, "framed transport")
	}
	for _, transport := range []thrift.TTransport{framed(f.dial(t)), thrift.NewStreamTransportRW(f.dial(t))} {
		wantText(t, proxyOver(thrift.NewTJSONProtocol(transport)).CloseScanner(t.Context(), ""), "not JSON")
	}

	c := f.dial(t)
	send(t, c, []byte("POST /metrics HTTP/1.1\r\nHost: x\r\nContent-Length: 8000000\r\n\r\n"), make([]byte, 8_000_000))
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	must(t, err)
	body, err := io.ReadAll(response.Body)
	must(t, errors.Join(err, response.Body.Close()))
	wantEqual(t, response.StatusCode, http.StatusBadRequest)
	wantText(t, string(body), "speaks Thrift, not HTTP")

	wantText(t, tls.Client(f.dial(t), &tls.Config{ServerName: "x"}).Handshake(), "does not look like a TLS handshake")
	wantText(t, &f.log, "does not use TLS")
	wantEqual(t, f.calls.String(), "")
	wantUsable(t, f.dial(t))
}

// anySequence reads an exception whatever its number, as Python and Java do.
type anySequence struct{ thrift.TProtocol }

func (p anySequence) Call(ctx context.Context, method string, args, _ thrift.TStruct) (meta thrift.ResponseMeta, err error) {
	if err := new(thrift.TStandardClient).Send(ctx, p, 1, method, args); err != nil {
		return meta, err
	}
	raised := thrift.NewTApplicationException(0, "")
	_, _, _, err = p.ReadMessageBegin(ctx)
	return meta, errors.Join(err, raised.Read(ctx, p), raised)
}

func TestConnectionLimit(t *testing.T) {
	f := start(t, Options{MaxConnections: 1})
	first := f.dial(t)
	wantUsable(t, first)
	for _, factory := range protocols {
		wantText(t, proxyOver(factory.GetProtocol(framed(f.dial(t)))).CloseScanner(t.Context(), "refused"), "general.server.connections.max")
	}
	wantException(t, f.dial(t), "general.server.connections.max")
	must(t, first.Close())
	eventually(t, func() bool { return f.server.Connections() == 0 })
	wantUsable(t, f.dial(t))
	wantEqual(t, f.calls.String(), "ok;ok;")
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	f := start(t, Options{IOTimeout: 100 * time.Millisecond})
	send(t, f.dial(t), frame("systemNamespace", thrift.CALL, ""))
	eventually(t, func() bool {
		return strings.Contains(f.log.String(), "did not read its reply") && f.server.Connections() == 0
	})
}

func tlsConfigs() (server, client *tls.Config) {
	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	client = web.Client().Transport.(*http.Transport).TLSClientConfig
	client.ServerName = "127.0.0.1"
	return &tls.Config{Certificates: web.TLS.Certificates}, client
}

func TestTLSHandshakeHasADeadline(t *testing.T) {
	config, _ := tlsConfigs()
	f := start(t, Options{TLS: config, IOTimeout: 100 * time.Millisecond})
	wantClosed(t, f.dial(t))
	wantText(t, &f.log, "TLS handshake")
}

func TestHangUpCancelsOnlyAnAbandonedCall(t *testing.T) {
	serverTLS, clientTLS := tlsConfigs()
	for name, config := range map[string]*tls.Config{"plain": nil, "TLS": serverTLS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := start(t, Options{TLS: config})
			call := func(method string) net.Conn {
				c := net.Conn(f.dial(t))
				if config != nil {
					c = tls.Client(c, clientTLS)
				}
				send(t, c, frame(method, thrift.CALL, "wait"))
				<-f.waiting
				return c
			}
			must(t, call("update").Close())
			patient, pipelining := call("hasNext"), call("hasNext")
			eventually(t, func() bool { return f.watched() == 2 })
			send(t, pipelining, frame("update", thrift.CALL, "pipelined"))
			must(t, call("hasNext").Close())
			wantEqual(t, <-f.cancelled, errHungUp)

			for range 3 {
				f.release <- struct{}{}
			}
			for _, c := range []net.Conn{patient, pipelining} {
				h, _ := receive(t, c)
				wantEqual(t, h.Type, thrift.REPLY)
				wantUsable(t, c)
			}
			wantText(t, &f.calls, "pipelined")
			wantEqual(t, len(f.cancelled), 0)
		})
	}
}

func TestShutdownLetsCallsFinish(t *testing.T) {
	f := start(t, Options{})
	idle, busy := f.dial(t), f.dial(t)
	wantUsable(t, idle)
	send(t, busy, frame("hasNext", thrift.CALL, "wait"))
	<-f.waiting
	stopped := make(chan error, 1)
	go func() { stopped <- f.server.Shutdown(t.Context()) }()
	wantClosed(t, idle)
	wantEqual(t, len(stopped), 0)
	f.release <- struct{}{}
	h, _ := receive(t, busy)
	wantEqual(t, h.Type, thrift.REPLY)
	wantClosed(t, busy)
	must(t, <-stopped)
	must(t, f.server.Serve(listen(t)))
}

func TestShutdownGivesUpOnCalls(t *testing.T) {
	f := start(t, Options{})
	polite, stuck := f.dial(t), f.dial(t)
	send(t, polite, frame("hasNext", thrift.CALL, "wait"))
	send(t, stuck, frame("hasNext", thrift.CALL, "ignore the context"))
	<-f.waiting
	<-f.waiting
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	wantEqual(t, f.server.Shutdown(ctx), context.Canceled)
	wantEqual(t, <-f.cancelled, errShutdown)
	wantException(t, polite, "canceled")
	wantClosed(t, stuck)
}

// meteredListener fails its first accepts, and counts its connections' I/O.
type meteredListener struct {
	net.Listener
	failures      int
	reads, writes atomic.Int64
}

func (l *meteredListener) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, syscall.EMFILE
	}
	c, err := l.Listener.Accept()
	return meteredConn{c, l}, err
}

type meteredConn struct {
	net.Conn
	l *meteredListener
}

func (c meteredConn) Read(b []byte) (int, error) {
	defer c.l.reads.Add(1)
	return c.Conn.Read(b)
}

func (c meteredConn) Write(b []byte) (int, error) {
	c.l.writes.Add(1)
	return c.Conn.Write(b)
}

func TestAcceptErrors(t *testing.T) {
	f := startOn(t, &meteredListener{Listener: listen(t), failures: 3}, Options{})
	wantUsable(t, f.dial(t))
	wantText(t, &f.log, "retry=20ms")

	closed := listen(t)
	must(t, closed.Close())
	if err := f.server.Serve(closed); !errors.Is(err, net.ErrClosed) {
		t.Fatal(err)
	}
}

func TestCallCostsOneReadAndOneWrite(t *testing.T) {
	listener := &meteredListener{Listener: listen(t)}
	c := startOn(t, listener, Options{}).dial(t)
	for range 50 {
		send(t, c, frame("hasNext", thrift.CALL, "ok"))
		receive(t, c)
	}
	wantEqual(t, []int64{listener.reads.Load(), listener.writes.Load()}, []int64{50, 50})
}

// BenchmarkEmptyCall's client does not allocate, so the allocations are the server's.
func BenchmarkEmptyCall(b *testing.B) {
	for _, method := range []string{"flush", "closeScanner"} {
		b.Run(method, func(b *testing.B) {
			listener := listen(b)
			server := New(Options{
				Proxy: quiet{}, Logger: slog.New(slog.DiscardHandler),
				Direct: map[string]DirectFunc{"closeScanner": func(context.Context, *Call) error { return nil }},
			})
			go func() { _ = server.Serve(listener) }()
			c := (&fake{address: listener.Addr().String()}).dial(b)
			request, reply := frame(method, thrift.CALL, "id"), make([]byte, 100)
			b.ReportAllocs()
			for b.Loop() {
				_, sent := c.Write(request)
				if _, err := c.Read(reply); err != nil || sent != nil {
					b.Fatal(sent, err)
				}
			}
			must(b, server.Shutdown(b.Context()))
		})
	}
}

type quiet struct{ proxy.AccumuloProxy }

func (quiet) Flush(context.Context, string) error { return nil }

// FuzzFrames checks that any bytes end with the connection closed and the server well.
func FuzzFrames(f *testing.F) {
	for _, method := range []string{"hasNext", "closeScanner", "update", "addSplits", "TabletAdmin:flush", "unknown"} {
		f.Add(append(frame(method, thrift.CALL, "ok"), frame(method, thrift.ONEWAY, "panic")...))
	}
	f.Add([]byte("\x00\x00\x00\x11\x80\x01\x00\x01\x00\x00\x00\x04ping\x00\x00\x00\x01\x00"))
	f.Add([]byte(`[1,"hasNext",1,1,{}]`))
	s := start(f, Options{MaxFrameBytes: 200})
	close(s.release)
	f.Cleanup(func() { s.release = make(chan struct{}) })
	go func() {
		for range s.waiting {
		}
	}()
	f.Cleanup(func() { close(s.waiting) })
	bystander := s.dial(f)
	must(f, bystander.SetDeadline(time.Time{}))
	f.Fuzz(func(t *testing.T, data []byte) {
		c := s.dial(t)
		_ = c.SetLinger(0) // or the ports run out
		_, _ = c.Write(data)
		_ = c.CloseWrite()
		if _, err := io.Copy(io.Discard, c); err != nil && !errors.Is(err, syscall.ECONNRESET) {
			t.Fatal(err)
		}
		wantUsable(t, bystander)
	})
}
