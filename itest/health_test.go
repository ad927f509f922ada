package itest

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift/admin"
)

func (n *node) httpStatusOf(path string) int {
	n.t.Helper()
	request, err := http.NewRequestWithContext(n.ctx, http.MethodGet, "http://"+n.httpAddress+path, nil)
	must(n.t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(n.t, err)
	must(n.t, response.Body.Close())
	return response.StatusCode
}

func (n *node) wantHTTPStatus(path string, want int) {
	n.t.Helper()
	if got := n.httpStatusOf(path); got != want {
		n.t.Fatalf("%s answers %d, want %d", path, got, want)
	}
}

func TestReadyWhileMincsFailAndNotDuringShutdown(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", failingMincs)
	n.fill("t", 0, 10)
	wantRaised[*admin.Refused](t, n.flushOnce("t"))
	n.wantHTTPStatus("/healthz", http.StatusOK)
	n.wantHTTPStatus("/readyz", http.StatusOK)

	grace, endGrace := context.WithCancel(n.ctx)
	defer endGrace()
	stopped := make(chan error, 1)
	go func() { stopped <- n.server.Shutdown(grace) }()
	eventually(t, "the server is not ready", func() bool { return n.httpStatusOf("/readyz") == http.StatusServiceUnavailable })
	n.wantHTTPStatus("/healthz", http.StatusOK)
	endGrace()
	wantError(t, <-stopped, "table t")
}

func TestNotReadyUntilTabletsAreLoaded(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	n.fill("t", 0, 10)
	disk, replay := faultfs.Wrap(n.options.FS.(*faultfs.Mem).Clone()), newLatch(t)
	var written atomic.Bool // until then, a start only looks at format versions
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		written.CompareAndSwap(false, op.Kind == faultfs.Write)
		if written.Load() && op.Kind == faultfs.Read && strings.HasSuffix(op.Path, ".seg") {
			replay.pass()
		}
		return faultfs.Fault{}
	})

	// Start names its address only once it is ready, so the test picks one. If
	// something else takes it first, it picks another.
	probe, started := &node{t: t, ctx: n.ctx}, make(chan error, 1)
	begin := func() {
		free, err := new(net.ListenConfig).Listen(n.ctx, "tcp", "127.0.0.1:0")
		must(t, err)
		probe.httpAddress = free.Addr().String()
		must(t, free.Close())
		go func() {
			probe.server, err = server.Start(n.ctx, server.Options{DataDir: "/data", FS: disk, HTTPListen: probe.httpAddress, Logger: slog.New(slog.DiscardHandler)})
			started <- err
		}()
	}
	begin()
	eventually(t, "the log is being replayed", func() bool {
		select {
		case err := <-started:
			if !errors.Is(err, syscall.EADDRINUSE) {
				t.Fatalf("Start returned before the replay: %v", err)
			}
			begin()
		default:
		}
		return replay.isReached()
	})
	probe.wantHTTPStatus("/healthz", http.StatusOK)
	probe.wantHTTPStatus("/readyz", http.StatusServiceUnavailable)
	replay.open()
	must(t, <-started)
	defer func() { must(t, probe.stop()) }()
	probe.wantHTTPStatus("/readyz", http.StatusOK)
}

func TestFailureSeriesExistAtZeroFromCreation(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	wantZeros := func() {
		t.Helper()
		for _, reason := range []string{"iterator", "context", "chooser", "io", "catalog", "panic", "stalled"} {
			n.wantMetricAt(0, "tabletd_minc_failed_total", "table=t", "reason="+reason)
		}
		n.wantMetricAt(0, "tabletd_minc_reserved_bytes")
		n.wantMetricAt(0, "tabletd_wal_anchors")
	}
	n.create("t")
	wantZeros()

	n.set("t", failingMincs)
	n.fill("t", 0, 10)
	wantRaised[*admin.Refused](t, n.flushOnce("t"))
	must(t, n.Proxy.DeleteTable(n.ctx, n.Credential, "t"))
	n.create("t")
	wantZeros()
	n = n.restart()
	wantZeros()
}
