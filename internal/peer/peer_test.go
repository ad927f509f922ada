package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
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
