package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"tabletd/internal/catalog"
	"tabletd/internal/cluster"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/manager"
	"tabletd/internal/replica"
	"tabletd/internal/rpc"
	"tabletd/internal/tserver"
	"tabletd/internal/web"
)

// run is all the parts of a server, from one start to one stop.
type run struct {
	// address and httpAddress are the listeners', and advertised is the server's name.
	address, httpAddress, advertised string
	thriftListener, httpListener     net.Listener

	dir    *datadir.Dir
	logger *slog.Logger
	ready  atomic.Bool
	// stops undo the steps of the start, and are listed in the start's order.
	stops []func(context.Context) error
}

// host is a server's tablets, or a cluster's.
type host interface {
	manager.Host
	Start(context.Context) error
	Shutdown(context.Context) error
	Collectors() []prometheus.Collector
	Totals() tserver.Totals
}

// startRun takes the count of the process's earlier runs whose leases ended.
func startRun(ctx context.Context, o Options, limits config.Server, runsLost uint64) (*run, error) {
	r := &run{logger: o.Logger}
	defer func() {
		if !r.ready.Load() {
			_ = r.stop(ended(ctx)) // the start's own error says more
		}
	}()
	if err := r.start(ctx, o, limits, runsLost); err != nil {
		return nil, err
	}
	r.ready.Store(true)
	return r, nil
}

// ended returns a context for a stop with no grace.
func ended(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

func (r *run) start(ctx context.Context, o Options, limits config.Server, runsLost uint64) error {
	tlsConfig, err := loadTLS(limits)
	if err != nil {
		return err
	}
	open := r.openEmbedded
	if o.clustered() {
		open = r.openClustered
	}
	if err := open(ctx, o, limits); err != nil {
		return err
	}

	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	page := web.NewPage(tlsConfig, o.Logger)
	httpServer := web.New(metrics, r.ready.Load, page, o.Logger)
	r.serve("HTTP", func() error { return httpServer.Serve(r.httpListener) }, func(context.Context) error { return httpServer.Close() })

	host, err := r.newHost(ctx, o, limits, tlsConfig, runsLost)
	if err != nil {
		return err
	}
	r.onStop(host.Shutdown)
	metrics.MustRegister(host.Collectors()...)

	managing := manager.Options{
		Catalog: r.dir.Catalog, Host: host, Registry: o.Registry, Address: r.advertised, HTTPAddress: r.httpAdvertised(),
		Version: version(), SharedSecret: o.SharedSecret, Logger: o.Logger,
	}
	calling := rpc.Options{Catalog: r.dir.Catalog, Limits: limits, Logger: o.Logger, Metrics: metrics, Traces: o.TracerProvider, TLS: tlsConfig}
	if member, ok := host.(*cluster.Host); ok {
		managing.Cluster, calling.Peers = member, member.Peers()
	}
	tables := manager.New(managing)
	metrics.MustRegister(tables.Collectors()...)
	r.onStop(func(context.Context) error { tables.Close(); return nil })
	// Calls are taken during recovery, so that no table waits for another's.
	calling.Manager = tables
	calls := rpc.New(calling)
	r.serve("Thrift", func() error { return calls.Serve(r.thriftListener) }, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callGrace)
		defer cancel()
		if err := calls.Shutdown(ctx); err != nil {
			// None of that was acknowledged, so it does not fail the shutdown.
			o.Logger.Warn("calls or buffered updates were cut short", "error", guard.Redact(err))
		}
		return nil
	})
	stopCharts := page.Open(web.Source{Login: tables.Login, Admin: calls.Admin(), Totals: host.Totals})
	r.onStop(func(context.Context) error { stopCharts(); return nil })
	return host.Start(ctx)
}

// openEmbedded takes the directory first: a second server on it is the likelier mistake.
func (r *run) openEmbedded(ctx context.Context, o Options, limits config.Server) error {
	if err := r.openDir(ctx, o, limits, nil); err != nil {
		return err
	}
	return r.listenBoth(ctx, o)
}

func (r *run) openDir(ctx context.Context, o Options, limits config.Server, store catalog.Shared) (err error) {
	r.dir, err = datadir.Open(ctx, datadir.Options{FS: o.FS, Path: o.DataDir, SetUp: o.addRoot, Limits: limits, Cluster: store, Address: r.advertised})
	if err == nil {
		r.onStop(func(context.Context) error { return r.dir.Close() })
	}
	return err
}

func (r *run) listenBoth(ctx context.Context, o Options) (err error) {
	if r.httpListener, err = r.listen(ctx, "HTTP", o.HTTPListen); err != nil {
		return err
	}
	if r.thriftListener, err = r.listen(ctx, "Thrift", o.Listen); err != nil {
		return err
	}
	r.address, r.httpAddress = r.thriftListener.Addr().String(), r.httpListener.Addr().String()
	r.advertised = r.address
	return nil
}

func (r *run) newHost(ctx context.Context, o Options, limits config.Server, serving *tls.Config, runsLost uint64) (host, error) {
	dialling, err := peerTLS(limits, serving)
	if err != nil {
		return nil, err
	}
	volumes, err := r.dir.Mount(ctx, limits, true)
	if err != nil {
		return nil, err
	}
	for _, missing := range volumes.Missing {
		o.Logger.Error("a volume is left out", "error", missing)
	}
	if o.clustered() {
		r.onStop(r.leave)
	}
	local, err := tserver.New(ctx, tserver.Options{
		Dir: r.dir, Volumes: volumes, Site: o.Properties, Registry: o.Registry, Logger: o.Logger, Traces: o.TracerProvider,
		Member: catalog.Member{Address: r.advertised, HTTPAddress: r.httpAdvertised(), Version: version()},
	})
	if err != nil {
		return nil, err
	} else if !o.clustered() {
		return local, nil
	}
	o.Logger.Info("joined the cluster", "instance", o.Instance, "run", r.dir.Catalog.Run(), "address", r.advertised)
	return cluster.New(cluster.Options{
		Catalog: r.dir.Catalog, Local: local, Replicas: replica.NewStore(r.dir.FS, r.dir.Path, local.Home()),
		TLS: dialling, Logger: o.Logger, Traces: o.TracerProvider, RunsLost: runsLost,
	}), nil
}

// stop does nothing the second time.
func (r *run) stop(ctx context.Context) (err error) {
	r.ready.Store(false)
	for _, stop := range slices.Backward(r.stops) {
		err = errors.Join(err, stop(ctx))
	}
	r.stops = nil
	return err
}

func (r *run) onStop(stop func(context.Context) error) { r.stops = append(r.stops, stop) }

func (r *run) listen(ctx context.Context, protocol, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s address %s: %w", protocol, address, err)
	}
	r.onStop(func(context.Context) error {
		_ = listener.Close() // its server has closed it already, if it got one
		return nil
	})
	return listener, nil
}

func (r *run) serve(protocol string, run func() error, stop func(context.Context) error) {
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := run(); err != nil && !errors.Is(err, http.ErrServerClosed) {
			r.logger.Error("stopped accepting connections", "protocol", protocol, "error", err)
		}
	})
	r.onStop(func(ctx context.Context) error {
		defer serving.Wait()
		return stop(ctx)
	})
}
