package services

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMissingProgramsAreNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("ETCD", "")
	t.Setenv("WEED", "/absent/weed")
	err := Installed()
	for _, want := range []string{"$ETCD", "apt install etcd-server", "/absent/weed", "conda-forge seaweedfs"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestACutProxyHoldsWhatWasSent(t *testing.T) {
	target, err := net.Listen("tcp", address("0"))
	check(t, err)
	defer func() { _ = target.Close() }()
	p, err := NewProxy(target.Addr().String())
	check(t, err)
	defer p.Close()
	client, err := net.Dial("tcp", p.Address)
	check(t, err)
	defer func() { _ = client.Close() }()
	server, err := target.Accept()
	check(t, err)
	defer func() { _ = server.Close() }()

	send := func(c net.Conn) {
		_, err := c.Write([]byte("x"))
		check(t, err)
	}
	receive := func(c net.Conn, patience time.Duration, want error) {
		t.Helper()
		check(t, c.SetReadDeadline(time.Now().Add(patience)))
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	const glance = 20 * time.Millisecond
	p.CutReplies()
	send(client)
	receive(server, time.Minute, nil)
	send(server)
	receive(client, glance, os.ErrDeadlineExceeded)

	p.Cut()
	send(client)
	check(t, client.(*net.TCPConn).CloseWrite())
	receive(server, glance, os.ErrDeadlineExceeded)

	p.Mend()
	receive(client, time.Minute, nil)
	receive(server, time.Minute, nil)
	receive(server, time.Minute, io.EOF)
}

func TestRequestsFailBeforeAndAfterTheyTakeEffect(t *testing.T) {
	var arrived atomic.Int64
	var host atomic.Value
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		arrived.Add(1)
		host.Store(r.Host)
	}))
	defer target.Close()
	p, err := NewHTTPProxy(target.URL)
	check(t, err)
	defer p.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	p.Fail(0.5, 1)
	var worked, before, after int
	for range 40 {
		switch err := wantOK(ctx, p.Endpoint); {
		case err == nil:
			worked++
		case strings.HasPrefix(err.Error(), "503"):
			before++
		case strings.HasPrefix(err.Error(), "500"):
			after++
		default:
			t.Fatal(err)
		}
	}
	if min(worked, before, after) == 0 || int(arrived.Load()) != worked+after || p.Failed() != before+after || host.Load() != p.Address {
		t.Fatalf("%d worked, %d failed before and %d after; %d arrived, for %v", worked, before, after, arrived.Load(), host.Load())
	}
}
