package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"testing"

	"tabletd/internal/peer"
)

func network(t *testing.T, run string, config *tls.Config) *peer.Network {
	n := peer.New(peer.Options{Secret: []byte("secret"), Self: run, TLS: config, Logger: slog.New(slog.DiscardHandler)})
	n.Handle("who", func(_ context.Context, from string, _ []byte) ([]byte, error) { return []byte(from), nil })
	t.Cleanup(func() { n.Shutdown(t.Context()) })
	return n
}

func TestAPeerPassesTheLimitAndOutlastsShutdown(t *testing.T) {
	serverTLS, clientTLS := tlsConfigs()
	for name, c := range map[string]struct {
		serving, dialling *tls.Config
		refusing          int
	}{
		"plain": {}, "TLS": {serverTLS, clientTLS, 0}, "past the refusals too": {refusing: maxRefusals},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, Options{MaxConnections: 1, TLS: c.serving, Peers: network(t, "b", nil)})
			call := func(from *peer.Network) {
				t.Helper()
				reply, err := from.Call(t.Context(), peer.Peer{Run: "b", Address: f.address}, "who")
				must(t, err)
				wantEqual(t, string(reply), "a")
			}
			first := network(t, "a", c.dialling)
			call(first)
			wantEqual(t, f.server.Connections(), 0)
			if only := f.dial(t); c.serving == nil {
				wantUsable(t, only)
			} else {
				wantUsable(t, tls.Client(only, clientTLS))
			}
			f.server.mu.Lock()
			f.server.mu.refusing += c.refusing
			f.server.options.MaxConnections -= c.refusing // as those are not among its connections
			f.server.mu.Unlock()
			call(network(t, "a", c.dialling))
			must(t, f.server.Shutdown(t.Context()))
			call(first)
		})
	}
}

func TestAPeerIsToldWhyAServerWillNotDo(t *testing.T) {
	serverTLS, _ := tlsConfigs()
	for _, options := range []Options{{}, {TLS: serverTLS, Peers: network(t, "b", nil)}} {
		_, err := network(t, "a", nil).Call(t.Context(), peer.Peer{Run: "b", Address: start(t, options).address}, "who")
		wantText(t, err, "does not answer as a server of a cluster, or only one side uses TLS")
		wantEqual(t, errors.Is(err, peer.ErrNotSent), true)
	}
}
