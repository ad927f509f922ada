// Package rpc serves the AccumuloProxy and TabletAdmin services. It converts
// arguments, keeps scanners and writers between calls, and turns errors into
// exceptions. What a call means is for the manager to say.
//
// Invariants:
//   - Credentials are checked before arguments, and before large ones are decoded.
//   - No write vanishes: a failed update is raised by every later flush and
//     closeWriter, and one that no writer can report closes its connection.
//   - A failed, expired or oversized read never looks like the end of a scan.
//   - The calls on one scanner or writer run one at a time, in order of arrival.
//   - In a cluster such a call is relayed to the run that its id names, and runs at
//     most once. If its fate is unknown the client is told, and a scanner or writer
//     that may have lost cells by it is spoiled.
//   - A session reads and writes by permissions that are at most a second old.
//
// Lock order: a session's turn, then sessions.mu. The locks of the relay are held
// alone. Only the turn is held across I/O.
package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/manager"
	"tabletd/internal/peer"
	"tabletd/internal/rpc/wire"
)

// lastWriteTime is what writers get for their buffers at shutdown.
const lastWriteTime = 5 * time.Second

// Options configures a [Server].
type Options struct {
	Manager *manager.Manager
	Limits  config.Server
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Traces, if not nil, gets a span for each call.
	Traces trace.TracerProvider
	// TLS, if not nil, is required of every client.
	TLS *tls.Config
	// Peers, in a cluster, gets the connections of other servers, and handlers
	// for the calls that they relay. Its owner shuts it down.
	Peers *peer.Network
	// Catalog is needed with Peers. Its run must have begun.
	Catalog *catalog.Catalog
}

// Server serves Thrift connections.
type Server struct {
	wire    *wire.Server
	handler *proxyHandler

	// stop ends the expiry of sessions, and the writes that no call waits for.
	stop       context.CancelFunc
	background sync.WaitGroup
}

// New returns a server that is not yet listening. Shutdown frees it.
func New(o Options) *Server { return newServer(o, o.Catalog) }

func newServer(o Options, cluster roster) *Server {
	life, stop := context.WithCancel(context.Background())
	var run catalog.RunID
	if o.Peers != nil {
		run = cluster.Run()
	}
	prefix, idle := idPrefix(run), o.Limits.SessionIdle
	h := &proxyHandler{
		manager:      o.Manager,
		maxRanges:    o.Limits.MaxScanRanges,
		scanners:     newSessions[*scanner](scannerKind, prefix, o.Limits.MaxScanners, idle),
		writers:      newWriters(life, newSessions[*writer](writerKind, prefix, o.Limits.MaxWriters, idle), o.Logger),
		conditionals: newSessions[conditionalWriter](conditionalKind, prefix, o.Limits.MaxWriters, idle),
	}
	s := &Server{handler: h, stop: stop}
	options := wire.Options{
		Proxy: h,
		Admin: adminHandler{o.Manager},
		Direct: map[string]wire.DirectFunc{
			"update":             h.update,
			"updateAndFlush":     h.updateAndFlush,
			"createBatchScanner": h.createBatchScanner,
			"nextK":              h.nextK,
			"nextEntry":          h.nextEntry,
		},
		Screen:         h.screen,
		TLS:            o.TLS,
		Peers:          o.Peers,
		MaxFrameBytes:  o.Limits.MaxFrameBytes,
		MaxConnections: o.Limits.MaxConnections,
		Logger:         o.Logger,
		Traces:         o.Traces,
		Observe:        newMetrics(o.Metrics).observe,
		UpdateLost:     func(id string, cause error) { _ = h.writers.update(life, id, nil, cause) }, // the connection is told too
	}
	if o.Peers != nil {
		h.relay, h.currency = newRelay(life, s, o, cluster), &currency{catalog: cluster}
		options.Relay, options.UpdateLost = h.relay.divert, h.relay.updateLost
	}
	s.wire = wire.New(options)
	s.background.Go(func() { s.expireSessions(life, idle, o.Limits.MemoryBytes) })
	return s
}

// Serve accepts connections until Shutdown, when it returns nil. It closes the listener.
func (s *Server) Serve(listener net.Listener) error { return s.wire.Serve(listener) }

// Shutdown lets running calls finish until ctx ends, then cancels them. After
// that it writes what writers still buffer, which takes at most 5 s more.
func (s *Server) Shutdown(ctx context.Context) error {
	err := s.wire.Shutdown(ctx)
	if relay := s.handler.relay; relay != nil {
		relay.guests.drain(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteTime)
	defer cancel()
	err = errors.Join(err, s.handler.writers.closeAll(ctx))
	s.handler.scanners.closeAll(ctx)
	s.stop()
	if relay := s.handler.relay; relay != nil {
		relay.wait()
	}
	s.background.Wait()
	return err
}

func (s *Server) expireSessions(life context.Context, idle time.Duration, maxPinnedBytes int64) {
	tick := time.NewTicker(min(max(idle/4, time.Millisecond), time.Second))
	defer tick.Stop()
	for {
		select {
		case <-life.Done():
			return
		case <-tick.C:
			s.handler.scanners.expire(life, &s.background)
			s.handler.endPinningScanners(life, maxPinnedBytes)
			s.handler.writers.sessions.expire(life, &s.background)
			s.handler.conditionals.expire(life, &s.background)
		}
	}
}
