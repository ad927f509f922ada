package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"tabletd/internal/services"
	"tabletd/internal/tracing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var secret = []byte("the instance's secret")

// node is a network with a listener, as wire gives it one.
type node struct {
	*Network
	Peer
	accepted atomic.Int64
}

func start(t testing.TB, o Options, serving *tls.Config, handlers map[string]Handler) *node {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if serving != nil {
		listener = tls.NewListener(listener, serving)
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	n := &node{Network: New(o), Peer: Peer{o.Self, listener.Addr().String()}}
	n.Handle("echo", func(_ context.Context, _ string, request []byte) ([]byte, error) { return request, nil })
	for method, h := range handlers {
		n.Handle(method, h)
	}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.accepted.Add(1)
			running.Go(func() {
				magic := make([]byte, len(Magic))
				if _, _ = io.ReadFull(conn, magic); string(magic) == Magic {
					n.Accept(conn)
				} else {
					_ = conn.Close()
				}
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		n.Shutdown(t.Context())
		running.Wait()
	})
	return n
}

// pair returns a caller and the server that it calls.
func pair(t testing.TB, handlers map[string]Handler) (a, b *node) {
	b = start(t, Options{Secret: secret, Self: "b"}, nil, handlers)
	return start(t, Options{Secret: secret, Self: "a"}, nil, handlers), b
}

func (n *node) echo(t testing.TB, to *node) {
	t.Helper()
	if reply, err := n.Call(t.Context(), to.Peer, "echo", []byte("hi")); err != nil || string(reply) != "hi" {
		t.Fatalf("echo: %q, %v", reply, err)
	}
}

func wantError(t *testing.T, err error, unsent bool, text string) {
	t.Helper()
	if err == nil || errors.Is(err, ErrNotSent) != unsent || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q with ErrNotSent %v", err, text, unsent)
	}
}

func TestCallsShareAConnection(t *testing.T) {
	a, b := pair(t, map[string]Handler{
		"who":  func(_ context.Context, from string, _ []byte) ([]byte, error) { return []byte(from), nil },
		"fail": func(context.Context, string, []byte) ([]byte, error) { return nil, notSent(errors.New("further on")) },
	})
	for _, size := range []int{0, 1, readBufferBytes, 100_000, maxPooledBytes + 1} {
		part := bytes.Repeat([]byte{byte(size)}, size)
		reply, err := a.Call(t.Context(), b.Peer, "echo", []byte("<"), nil, part, []byte(">"))
		if err != nil || string(reply) != "<"+string(part)+">" {
			t.Fatalf("%d bytes came back as %d: %v", size, len(reply), err)
		}
	}
	_, err := a.Call(t.Context(), b.Peer, "fail")
	wantError(t, err, false, "further on") // this handler ran, whatever became of its own call
	_, err = a.Call(t.Context(), b.Peer, "absent")
	wantError(t, err, true, `unknown method "absent"`)
	if from, err := a.Call(t.Context(), b.Peer, "who"); string(from) != "a" {
		t.Fatalf("from %q, %v", from, err)
	}
	if n := b.accepted.Load(); n != 1 {
		t.Fatalf("%d connections, want 1", n)
	}
}

func TestACrashIsAnError(t *testing.T) {
	a, b := pair(t, map[string]Handler{
		"panic":  func(context.Context, string, []byte) ([]byte, error) { panic("a cell") },
		"goexit": func(context.Context, string, []byte) ([]byte, error) { runtime.Goexit(); return nil, nil },
	})
	for _, method := range []string{"panic", "goexit"} {
		_, err := a.Call(t.Context(), b.Peer, method)
		wantError(t, err, false, "crashed")
		a.echo(t, b)
	}
}

func TestCancellationReachesTheHandler(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	ended := make(chan error)
	a, b := pair(t, map[string]Handler{"wait": func(ctx context.Context, _ string, _ []byte) ([]byte, error) {
		cancel(notSent(errors.New("another call's failure")))
		<-ctx.Done()
		ended <- context.Cause(ctx)
		return nil, nil
	}})
	_, err := a.Call(ctx, b.Peer, "wait")
	wantError(t, err, false, "context canceled")
	if cause := <-ended; !errors.Is(cause, errHungUp) {
		t.Fatalf("the handler ended with %v", cause)
	}
	_, err = a.Call(ctx, b.Peer, "wait")
	wantError(t, err, true, "context canceled")
	a.echo(t, b)
}

func TestACallLastsOnlyWhileItsServerAnswers(t *testing.T) {
	var way *services.Proxy
	var pings atomic.Int64
	pinged := make(chan struct{})
	a, b := pair(t, map[string]Handler{
		pingMethod: func(context.Context, string, []byte) ([]byte, error) {
			if pings.Add(1) == 3 {
				close(pinged)
			}
			return nil, nil
		},
		"slow": func(context.Context, string, []byte) ([]byte, error) { <-pinged; return nil, nil },
		"cut":  func(context.Context, string, []byte) ([]byte, error) { way.Cut(); return nil, nil },
	})
	way, err := services.NewProxy(b.Address)
	if err != nil {
		t.Fatal(err)
	}
	defer way.Close()
	to := Peer{b.Run, way.Address}
	a.pingEvery, a.pingTimeout = time.Millisecond, time.Minute
	if _, err := a.Call(t.Context(), to, "slow"); err != nil {
		t.Fatal(err)
	}

	// A busy machine can fail a ping before the call is sent.
	impatient := start(t, Options{Secret: secret, Self: "c"}, nil, nil)
	impatient.pingEvery, impatient.pingTimeout = 10*time.Millisecond, 50*time.Millisecond
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	eventually(t, "the call is sent", func() bool {
		_, err = impatient.Call(ctx, to, "cut")
		return !errors.Is(err, ErrNotSent)
	})
	wantError(t, err, false, "it has stopped answering")
}

// Each call is either answered and run once, or unsent and not run.
func TestShutdownLeavesNoOutcomeUnknown(t *testing.T) {
	for round := range 10 {
		var ran, answered atomic.Int64
		busy := make(chan struct{})
		a, b := pair(t, map[string]Handler{"count": func(context.Context, string, []byte) ([]byte, error) {
			if ran.Add(1) == 50 {
				close(busy)
			}
			return nil, nil
		}})
		var callers sync.WaitGroup
		for i := range 8 {
			callers.Go(func() {
				for request := make([]byte, i*round*10_000); ; answered.Add(1) {
					if _, err := a.Call(t.Context(), b.Peer, "count", request); err != nil {
						if !errors.Is(err, ErrNotSent) {
							t.Error(err)
						}
						return
					}
				}
			})
		}
		<-busy
		b.Shutdown(t.Context())
		if callers.Wait(); ran.Load() != answered.Load() {
			t.Fatalf("%d calls ran, and %d were answered", ran.Load(), answered.Load())
		}
	}
}

// eventually polls, for what no event tells of.
func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never: %s", what)
		}
	}
}

func (n *node) inbound() []*inbound {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.mu.inbound))
}

// kill closes the node's connections with no goodbye.
func (n *node) kill() {
	for _, c := range n.inbound() {
		c.close()
	}
}

func TestAKilledServerIsNoticedBeforeReuseButNotDuringACall(t *testing.T) {
	var ran atomic.Int64
	var a, b *node
	a, b = pair(t, map[string]Handler{"die": func(context.Context, string, []byte) ([]byte, error) {
		ran.Add(1)
		b.kill()
		return nil, nil
	}})
	a.echo(t, b)
	idle := a.mu.pools[b.Peer].idle[0]
	b.kill()
	eventually(t, "the end arrives", func() bool { return !idle.quiet() })
	a.echo(t, b)

	_, err := a.Call(t.Context(), b.Peer, "die")
	wantError(t, err, false, "no reply")
	if ran.Load() != 1 || b.accepted.Load() != 2 {
		t.Fatalf("the call ran %d times, with %d connections", ran.Load(), b.accepted.Load())
	}
}

func TestShutdownWaitsForHandlersUntilItsContextEnds(t *testing.T) {
	begun, release := make(chan struct{}), make(chan struct{})
	a, b := pair(t, map[string]Handler{"wait": func(ctx context.Context, _ string, patient []byte) ([]byte, error) {
		if begun <- struct{}{}; len(patient) == 0 {
			<-release
		} else {
			<-ctx.Done()
		}
		return nil, context.Cause(ctx)
	}})
	results := make(chan error)
	for _, request := range []string{"", "patient"} {
		go func() {
			_, err := a.Call(t.Context(), b.Peer, "wait", []byte(request))
			results <- err
		}()
		<-begun
	}
	grace, endGrace := context.WithCancel(t.Context())
	var stopping sync.WaitGroup
	stopping.Go(func() { b.Shutdown(grace) })
	eventually(t, "new calls are turned away", func() bool {
		_, err := a.Call(t.Context(), b.Peer, "echo")
		return errors.Is(err, ErrNotSent)
	})
	close(release)
	if err := <-results; err != nil {
		t.Error(err)
	}
	b.echo(t, a) // it can still call
	endGrace()
	wantError(t, <-results, false, "shutting down")
	stopping.Wait()
}

func TestNestedCallsTakeConnectionsThatThenExpire(t *testing.T) {
	var a, b *node
	a, b = pair(t, map[string]Handler{"bounce": func(ctx context.Context, from string, left []byte) ([]byte, error) {
		switch {
		case len(left) == 0:
			return []byte("bottom"), nil
		case from == a.Run:
			return b.Call(ctx, a.Peer, "bounce", left[1:])
		}
		return a.Call(ctx, b.Peer, "bounce", left[1:])
	}})
	if reply, err := a.Call(t.Context(), b.Peer, "bounce", make([]byte, 39)); string(reply) != "bottom" {
		t.Fatalf("got %q, %v", reply, err)
	}
	if a.expire(idleTimeout); len(a.mu.pools[b.Peer].idle) != 20 || a.mu.expiry == nil {
		t.Fatalf("%d connections are kept, with the timer %v", len(a.mu.pools[b.Peer].idle), a.mu.expiry)
	}
	a.expire(0)
	eventually(t, "the connections close", func() bool { return len(b.inbound()) == 0 })
	if len(a.mu.pools) > 0 {
		t.Errorf("left: %v", a.mu.pools)
	}
}

func TestLimits(t *testing.T) {
	a, b := pair(t, map[string]Handler{
		"flood": func(context.Context, string, []byte) ([]byte, error) { return make([]byte, MaxMessageBytes+1), nil },
	})
	_, err := a.Call(t.Context(), b.Peer, "echo", slices.Repeat([][]byte{make([]byte, 1<<20)}, 257)...)
	wantError(t, err, true, "over the limit")
	_, err = a.Call(t.Context(), b.Peer, "flood")
	wantError(t, err, false, "over the limit")
	_, err = a.Call(t.Context(), b.Peer, strings.Repeat("m", 256))
	wantError(t, err, true, "255 bytes")

	a.mu.pools[b.Peer].busy = maxOutbound
	_, err = a.Call(t.Context(), b.Peer, "echo")
	wantError(t, err, true, "4096 calls")
	a.mu.pools[b.Peer].busy--
	a.echo(t, b)
}

func TestACallIsOneTrace(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	b := start(t, Options{Secret: secret, Self: "b", Traces: provider}, nil, map[string]Handler{
		"work": func(ctx context.Context, _ string, _ []byte) ([]byte, error) {
			return nil, tracing.Step(ctx, "step", func(context.Context) error { return nil })
		},
	})
	a := start(t, Options{Secret: secret, Self: "a"}, nil, nil)
	a.echo(t, b) // with no span to join
	if err := tracing.Step(tracing.With(t.Context(), provider), "client", func(ctx context.Context) error {
		_, err := a.Call(ctx, b.Peer, "work")
		return err
	}); err != nil {
		t.Fatal(err)
	}
	var names []string
	ended := spans.Ended()
	for i, span := range ended {
		if names = append(names, span.Name()); i > 0 && ended[i-1].Parent().SpanID() != span.SpanContext().SpanID() {
			t.Errorf("%s is not under %s", names[i-1], names[i])
		}
	}
	if want := []string{"step", "peer.serve work", "peer.call work", "client"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
}

func BenchmarkCallOf100KB(b *testing.B) {
	from, to := pair(b, map[string]Handler{"drop": func(context.Context, string, []byte) ([]byte, error) { return nil, nil }})
	request := make([]byte, 100_000)
	b.SetBytes(int64(len(request)))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := from.Call(b.Context(), to.Peer, "drop", request); err != nil {
			b.Fatal(err)
		}
	}
}
