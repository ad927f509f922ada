package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Without this message, systemd would kill the service at the end of its start timeout.
func TestServeTellsSystemdThatItIsReady(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // t.TempDir can be too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "notify")
	systemd, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = systemd.Close() }()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	server, err := startServer(ctx, dir, []string{"NOTIFY_SOCKET=" + path, noExitPause})
	if err != nil {
		t.Fatal(err)
	}
	defer server.kill()
	if err := systemd.SetDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	message := make([]byte, 100)
	if n, _, err := systemd.ReadFrom(message); err != nil || string(message[:n]) != "READY=1" {
		t.Fatalf("systemd heard %q (%v)", message[:n], err)
	}
}
