package peer

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/trace"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// guarded returns a server that fails the test if its method "never" runs.
func guarded(t *testing.T, secret []byte, serving *tls.Config) *node {
	return start(t, Options{Secret: secret, Self: "b"}, serving, map[string]Handler{
		"never": func(context.Context, string, []byte) ([]byte, error) { t.Error("a call got through"); return nil, nil },
	})
}

func TestOnlyTheWantedRunOfTheInstanceIsCalled(t *testing.T) {
	for want, c := range map[string]struct {
		caller, server []byte
		run            string
	}{
		"not of one instance":      {[]byte("another"), secret, "b"},
		"is run b, not run before": {secret, secret, "before"},
		"handshake: this server":   {nil, secret, "b"},
		`refused: "this server`:    {secret, nil, "b"},
	} {
		a, b := start(t, Options{Secret: c.caller, Self: "a"}, nil, nil), guarded(t, c.server, nil)
		_, err := a.Call(t.Context(), Peer{c.run, b.Address}, "never")
		wantError(t, err, true, want)
	}
}

// greeted connects to a server, and reads its challenge.
func greeted(t *testing.T, n *node) (*link, []byte) {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", n.Address)
	must(t, err)
	l := newLink(conn)
	t.Cleanup(l.close)
	_, err = io.WriteString(conn, Magic)
	must(t, err)
	greeting, err := l.expect(kindGreeting)
	must(t, err)
	return &l, greeting[1:]
}

func TestAHandshakeTakesOnlyAFreshProof(t *testing.T) {
	b := guarded(t, secret, nil)
	l, challenge := greeted(t, b)
	hello := (&transcript{challenge: challenge, nonce: newNonce(), from: "a", to: "b"}).hello(secret)
	must(t, l.write(kindHello, hello))
	_, err := l.expect(kindWelcome)
	must(t, err)

	for want, send := range map[string]func(*link) error{
		"not of one instance": func(l *link) error { return l.write(kindHello, hello) },
		"versions 1 and 2":    func(l *link) error { return l.write(kindHello, []byte{2}, hello[1:]) },
		"malformed":           func(l *link) error { return l.write(kindCall, appendCallHead(nil, "never", trace.SpanContext{})) },
		"a malformed":         func(l *link) error { _, err := l.stream.Write([]byte{byte(kindHello), 0, 0, 4, 1}); return err },
	} {
		l, _ := greeted(t, b)
		must(t, send(l))
		_, err := l.expect(kindWelcome)
		wantError(t, err, false, want)
	}
}

// serveOnce hands the first connection to a new address to serve.
func serveOnce(t *testing.T, serve func(net.Conn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if conn, err := listener.Accept(); err == nil {
			serve(conn)
			_ = conn.Close()
		}
	})
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	return listener.Addr().String()
}

func TestNoRequestGoesToAServerWithoutTheSecret(t *testing.T) {
	a := start(t, Options{Secret: secret, Self: "a"}, nil, nil)
	address := serveOnce(t, func(conn net.Conn) {
		l := newLink(conn)
		_, _ = l.in.Discard(len(Magic))
		_ = l.write(kindGreeting, []byte{version}, newNonce())
		hello, _ := l.expect(kindHello)
		if bytes.Contains(hello, secret) {
			t.Error("the secret was sent")
		}
		_ = l.write(kindWelcome, hello[len(hello)-32:]) // the caller's own proof
		if rest, _ := io.ReadAll(l.in); len(rest) > 0 {
			t.Errorf("it was sent %q", rest)
		}
	})
	_, err := a.Call(t.Context(), Peer{"b", address}, "echo", []byte("cells"))
	wantError(t, err, true, "not of one instance")
}

func TestASilentServerEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	address := serveOnce(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	})
	_, err := start(t, Options{Secret: secret, Self: "a"}, nil, nil).Call(ctx, Peer{"b", address}, "echo")
	if !errors.Is(err, ErrNotSent) || !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func TestTheProofIsBoundToItsTLSSession(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	serving, dialling := &tls.Config{Certificates: web.TLS.Certificates}, web.Client().Transport.(*http.Transport).TLSClientConfig
	a, b := start(t, Options{Secret: secret, Self: "a", TLS: dialling}, nil, nil), guarded(t, secret, serving)
	long := bytes.Repeat([]byte("cell"), 25_000)
	for range 2 {
		if reply, err := a.Call(t.Context(), b.Peer, "echo", []byte("cell"), long[4:]); !bytes.Equal(reply, long) || b.accepted.Load() != 1 {
			t.Fatalf("%d bytes came back over %d connections: %v", len(reply), b.accepted.Load(), err)
		}
	}

	// This one has a certificate that the caller trusts, and passes on every byte.
	between := serveOnce(t, func(conn net.Conn) {
		near := tls.Server(conn, serving)
		far, err := (&tls.Dialer{Config: dialling}).DialContext(t.Context(), "tcp", b.Address)
		if err != nil {
			t.Error(err)
			return
		}
		go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		_, _ = io.Copy(near, far)
	})
	_, err := a.Call(t.Context(), Peer{"b", between}, "never")
	wantError(t, err, true, "not of one instance")
}

var (
	goldenTranscript = transcript{
		challenge: bytes.Repeat([]byte{1}, 32), nonce: bytes.Repeat([]byte{2}, 32), from: "a", to: "b", binding: []byte{3},
	}
	goldenSpan = trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{4}, SpanID: trace.SpanID{5}, TraceFlags: 1})
)

// recorder is a connection that keeps what is written to it.
type recorder struct {
	net.Conn
	written bytes.Buffer
}

func (r *recorder) Write(b []byte) (int, error) { return r.written.Write(b) }

func frameOf(k kind, head []byte, parts ...[]byte) []byte {
	pipe, _ := net.Pipe()
	r := &recorder{Conn: pipe}
	l := newLink(r)
	defer l.close()
	_ = l.write(k, head, parts...)
	return r.written.Bytes()
}

func TestFramesAreAsDocumented(t *testing.T) {
	for want, got := range map[string][]byte{
		"ff54424c50454552": []byte(Magic),
		"0200000046" + "01" + "20" + hex.EncodeToString(goldenTranscript.nonce) + "0161" + "0162" +
			"6b06ea8cca79bde344ae0bb586b99396f91755b6745ae3e7ab0ab9dea8f2e955": frameOf(kindHello, goldenTranscript.hello([]byte("k"))),
		"0300000020" + "8e3014c83f151a72f26456d71907bffcdec048d84a9d79c6eeba9a98de050c75": frameOf(kindWelcome, goldenTranscript.proof([]byte("k"), kindWelcome)),
		"040000001e" + "016d" + "19" + "04000000000000000000000000000000" + "0500000000000000" + "01" +
			"7879": frameOf(kindCall, appendCallHead(nil, "m", goldenSpan), []byte("x"), []byte("y")),
		"0500000000060000000007000000000800000000": slices.Concat(
			frameOf(kindReply, nil), frameOf(kindFailed, nil), frameOf(kindRefused, nil), frameOf(kindGoodbye, nil)),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(frameOf(kindHello, goldenTranscript.hello([]byte("another"))))
	f.Add(frameOf(kindCall, appendCallHead(nil, "m", goldenSpan), []byte("x")))
	f.Fuzz(func(t *testing.T, b []byte) {
		l := link{in: bufio.NewReader(bytes.NewReader(b))}
		_, body, err := l.read(nil, maxHandshakeBytes)
		if err != nil {
			return
		}
		if (&transcript{challenge: goldenTranscript.challenge}).checkHello(secret, body) == nil {
			t.Error("a hello passed without the secret")
		}
		if method, caller, request, err := parseCall(body); err == nil && caller.IsValid() {
			if again := append(appendCallHead(nil, string(method), caller), request...); !bytes.Equal(again, body) {
				t.Errorf("%x came back as %x", body, again)
			}
		}
	})
}
