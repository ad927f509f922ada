// Package server starts and stops a tabletd server, for a program or a test
// that embeds one.
//
// Invariant: parts stop in the reverse of the order they started in, whether
// the start failed, a cluster's lease ended or Shutdown was called.
// The package holds no locks.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/config"
	"tabletd/internal/tracing"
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

	// Etcd, the HOST:PORT of its members, makes the server one of a cluster, whose
	// catalog is there under the name Instance. DataDir is then private to it.
	Etcd     []string
	Instance string
	// Advertise is the HOST:PORT at which the cluster's other servers reach Listen.
	// It defaults to that address, and port 0 to that port.
	Advertise string
}

// Server is a running server.
type Server struct {
	address, httpAddress string
	// current belongs to the goroutine that rejoins a cluster, until that has ended.
	current       *run
	stopRejoining context.CancelFunc
	rejoining     sync.WaitGroup

	stopOnce sync.Once
	stopErr  error
}

// Start returns once the tablets are loaded or, in a cluster, once the server has
// joined it. ctx bounds the start alone.
func Start(ctx context.Context, o Options) (*Server, error) {
	o.setDefaults()
	limits, err := o.check()
	if err != nil {
		return nil, err
	}
	r, err := startRun(ctx, o, limits, 0)
	if err != nil {
		return nil, err
	}
	s := &Server{address: r.address, httpAddress: r.httpAddress, current: r}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	if s.stopRejoining = stop; o.clustered() {
		o.Listen, o.HTTPListen = r.address, r.httpAddress
		s.rejoining.Go(func() { s.rejoin(life, o, limits) })
	}
	return s, nil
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
	if err := o.checkCluster(); err != nil {
		return config.Server{}, err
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
		s.stopRejoining()
		s.rejoining.Wait()
		s.stopErr = s.current.stop(ctx)
	})
	return s.stopErr
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
