// Package server starts and stops a tabletd server, for a program or a test
// that embeds one.
//
// Invariant: parts stop in the reverse of the order they started in, whether
// the start failed or Shutdown was called. The package holds no locks.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/manager"
	"tabletd/internal/rpc"
	"tabletd/internal/tracing"
	"tabletd/internal/tserver"
	"tabletd/internal/web"
	"tabletd/iterator"
	"tabletd/volume"
)

const (
	anyLoopbackPort = "127.0.0.1:0"
	// callGrace is how long running calls get at shutdown. One that waits for a
	// repair must not use up the time that tablets have to close.
	callGrace = 2 * time.Second
	// defaultGrace bounds a shutdown whose context does not.
	defaultGrace = 30 * time.Second
)

// Options configures a server. Only DataDir is required.
type Options struct {
	// DataDir holds the catalog and, unless Properties name other volumes, the
	// log and the files. It is made if it is missing.
	DataDir string
	// Listen is the Thrift address and HTTPListen that of metrics, health and the
	// status page. Each defaults to a free port on loopback.
	Listen, HTTPListen string
	// Properties is the site configuration.
	Properties map[string]string
	// RootPassword counts only at the first start. Without it, one is generated
	// into the file root-password in DataDir.
	RootPassword string
	// SharedSecret, if set, is accepted as a credential in place of a login.
	SharedSecret string
	// Registry holds the program's own iterators, constraints and contexts. Nil
	// gives the built-in ones.
	Registry *iterator.Registry
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// TracerProvider gets the spans of calls, closes and compactions, and stays the
	// program's to shut down. With nil nothing is traced: OpenTelemetry's global
	// provider is neither read nor set.
	TracerProvider trace.TracerProvider
	// FS carries all the server's storage I/O. It defaults to volume.Local().
	FS volume.FS
}

// Server is a running server.
type Server struct {
	address, httpAddress string
	logger               *slog.Logger
	ready                atomic.Bool
	// stops undo the steps of the start, and are listed in the start's order.
	stops    []func(context.Context) error
	stopOnce sync.Once
	stopErr  error
}

// Start returns once the tablets are loaded. ctx bounds the start alone.
func Start(ctx context.Context, o Options) (*Server, error) {
	o.setDefaults()
	s := &Server{logger: o.Logger}
	defer func() {
		if !s.ready.Load() {
			ended, cancel := context.WithCancel(ctx)
			cancel()
			_ = s.Shutdown(ended) // the start's own error says more
		}
	}()
	if err := s.start(ctx, o); err != nil {
		return nil, err
	}
	s.ready.Store(true)
	return s, nil
}

func (s *Server) start(ctx context.Context, o Options) error {
	limits, err := o.check()
	if err != nil {
		return err
	}
	tlsConfig, err := loadTLS(limits)
	if err != nil {
		return err
	}
	dir, err := datadir.Open(ctx, datadir.Options{FS: o.FS, Path: o.DataDir, SetUp: o.addRoot, Limits: limits})
	if err != nil {
		return err
	}
	s.onStop(func(context.Context) error { return dir.Close() })
	httpListener, err := s.listen(ctx, "HTTP", o.HTTPListen)
	if err != nil {
		return err
	}
	thriftListener, err := s.listen(ctx, "Thrift", o.Listen)
	if err != nil {
		return err
	}
	s.address, s.httpAddress = thriftListener.Addr().String(), httpListener.Addr().String()

	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	page := web.NewPage(tlsConfig, o.Logger)
	httpServer := web.New(metrics, s.ready.Load, page, o.Logger)
	s.serve("HTTP", func() error { return httpServer.Serve(httpListener) }, func(context.Context) error { return httpServer.Close() })

	volumes, err := dir.Mount(ctx, limits, true)
	if err != nil {
		return err
	}
	for _, missing := range volumes.Missing {
		o.Logger.Error("a volume is left out", "error", missing)
	}
	host, err := tserver.New(ctx, tserver.Options{
		Dir: dir, Volumes: volumes, Site: o.Properties, Registry: o.Registry, Logger: o.Logger, Traces: o.TracerProvider,
	})
	if err != nil {
		return err
	}
	s.onStop(host.Shutdown)
	metrics.MustRegister(host.Collectors()...)

	tables := manager.New(manager.Options{
		Catalog: dir.Catalog, Host: host, Registry: o.Registry,
		Address: s.address, HTTPAddress: s.httpAddress, Version: version(), SharedSecret: o.SharedSecret, Logger: o.Logger,
	})
	s.onStop(func(context.Context) error { tables.Close(); return nil })
	// Calls are taken during recovery, so that no table waits for another's.
	calls := rpc.New(rpc.Options{Manager: tables, Limits: limits, Logger: o.Logger, Metrics: metrics, Traces: o.TracerProvider, TLS: tlsConfig})
	s.serve("Thrift", func() error { return calls.Serve(thriftListener) }, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callGrace)
		defer cancel()
		if err := calls.Shutdown(ctx); err != nil {
			// None of that was acknowledged, so it does not fail the shutdown.
			o.Logger.Warn("calls or buffered updates were cut short", "error", guard.Redact(err))
		}
		return nil
	})
	stopCharts := page.Open(web.Source{Login: tables.Login, Admin: calls.Admin(), Totals: host.Totals})
	s.onStop(func(context.Context) error { stopCharts(); return nil })
	return host.Start(ctx)
}

func (o *Options) setDefaults() {
	o.Listen, o.HTTPListen = cmp.Or(o.Listen, anyLoopbackPort), cmp.Or(o.HTTPListen, anyLoopbackPort)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.TracerProvider != nil {
		o.Logger = tracing.Logger(o.Logger)
	}
	if o.Registry == nil {
		o.Registry = iterator.NewRegistry()
	}
	if o.FS == nil {
		o.FS = volume.Local()
	}
}

// check refuses a bad site configuration before anything is written.
func (o *Options) check() (config.Server, error) {
	if o.DataDir == "" {
		return config.Server{}, errors.New("no data directory is given")
	}
	warnings, err := config.CheckSite(o.Properties)
	if err != nil {
		return config.Server{}, err
	}
	for _, warning := range warnings {
		o.Logger.Warn(warning)
	}
	site := config.Merge(config.Defaults(), o.Properties)
	if err := volume.CheckChooserClass(site["general.volume.chooser"]); err != nil {
		return config.Server{}, fmt.Errorf("general.volume.chooser: %w", err)
	}
	return config.ParseServer(site)
}

func (s *Server) onStop(stop func(context.Context) error) { s.stops = append(s.stops, stop) }

func (s *Server) listen(ctx context.Context, protocol, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s address %s: %w", protocol, address, err)
	}
	s.onStop(func(context.Context) error {
		_ = listener.Close() // its server has closed it already, if it got one
		return nil
	})
	return listener, nil
}

func (s *Server) serve(protocol string, run func() error, stop func(context.Context) error) {
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := run(); err != nil && !errors.Is(err, http.ErrServerClosed) {
			s.logger.Error("stopped accepting connections", "protocol", protocol, "error", err)
		}
	})
	s.onStop(func(ctx context.Context) error {
		defer serving.Wait()
		return stop(ctx)
	})
}

// Address returns the Thrift address, as host:port.
func (s *Server) Address() string { return s.address }

// HTTPAddress returns the address of metrics, health and the status page, as host:port.
func (s *Server) HTTPAddress() string { return s.httpAddress }

// Shutdown flushes and closes every healthy tablet, and retries the others until
// ctx ends, or for 30 s if it has no deadline. Those are named in the error;
// their writes are safe in the log. Later calls return the same result.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stopOnce.Do(func() {
		if _, bounded := ctx.Deadline(); !bounded {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, defaultGrace)
			defer cancel()
		}
		s.ready.Store(false)
		for _, stop := range slices.Backward(s.stops) {
			s.stopErr = errors.Join(s.stopErr, stop(ctx))
		}
	})
	return s.stopErr
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
