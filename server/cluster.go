package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"tabletd/internal/catalog/etcd"
	"tabletd/internal/config"
)

const (
	// joinTimeout bounds the reading of a cluster's catalog at a start.
	joinTimeout = time.Minute

	firstRejoinPause = 100 * time.Millisecond
	maxRejoinPause   = 2 * time.Second
)

func (o *Options) clustered() bool { return len(o.Etcd) > 0 }

func (o *Options) checkCluster() error {
	switch {
	case o.clustered() && o.Instance == "":
		return errors.New("a cluster needs a name: give --instance with --etcd")
	case !o.clustered() && (o.Instance != "" || o.Advertise != ""):
		return errors.New("--instance and --advertise are for a cluster: give --etcd too")
	}
	return nil
}

// openClustered listens first, since the catalog records whose the directory is.
func (r *run) openClustered(ctx context.Context, o Options, limits config.Server) error {
	options, err := etcd.OptionsFrom(limits)
	if err == nil {
		err = r.listenBoth(ctx, o)
	}
	if err == nil {
		r.advertised, err = advertise(o.Advertise, r.address)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	options.Endpoints, options.Instance, options.Logger = o.Etcd, o.Instance, o.Logger
	store, err := etcd.Open(ctx, options)
	if err != nil {
		return err
	}
	return r.openDir(ctx, o, limits, store)
}

func advertise(asked, listening string) (string, error) {
	host, port, err := net.SplitHostPort(cmp.Or(asked, listening))
	number, badPort := strconv.ParseUint(port, 10, 16)
	switch {
	case err != nil || badPort != nil:
		return "", fmt.Errorf("--advertise %.100q is not HOST:PORT", asked)
	case unspecified(host):
		return "", fmt.Errorf("other servers cannot reach this one at %s: give --advertise HOST:PORT", cmp.Or(asked, listening))
	case number == 0:
		_, port, _ = net.SplitHostPort(listening)
	}
	return net.JoinHostPort(host, port), nil
}

func unspecified(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// httpAdvertised is the HTTP address for people, who cannot browse to 0.0.0.0.
func (r *run) httpAdvertised() string {
	host, port, _ := net.SplitHostPort(r.httpAddress)
	if unspecified(host) {
		host, _, _ = net.SplitHostPort(r.advertised)
	}
	return net.JoinHostPort(host, port)
}

// leave lets the other servers take at once whatever this one could not close.
func (r *run) leave(ctx context.Context) error {
	if err := r.dir.Catalog.Leave(context.WithoutCancel(ctx)); err != nil {
		r.logger.Warn("could not end the lease, which will run out by itself", "error", err)
	}
	return nil
}

// rejoin begins a new run, at the same addresses, each time that one's lease ends.
func (s *Server) rejoin(ctx context.Context, o Options, limits config.Server) {
	for lost := uint64(1); ; lost++ {
		select {
		case <-s.current.dir.Catalog.Evicted():
		case <-ctx.Done():
			return
		}
		evicted := s.current.dir.Catalog.Run()
		o.Logger.Error("the lease in etcd has ended; other servers take this one's tablets, and it joins again", "run", evicted)
		_ = s.current.stop(ended(ctx)) // its log is fenced by now, or soon will be
		var logged time.Time
		for pause := firstRejoinPause; ; pause = min(2*pause, maxRejoinPause) {
			r, err := startRun(ctx, o, limits, lost)
			if err == nil {
				s.current = r
				if err := r.dir.Catalog.Recall(ctx, evicted); err != nil && ctx.Err() == nil {
					o.Logger.Warn("unused files of the ended run may be left on the volumes", "run", evicted, "error", err)
				}
				break
			}
			if time.Since(logged) > time.Minute && ctx.Err() == nil {
				logged = time.Now()
				o.Logger.Error("cannot join the cluster; trying again", "error", err)
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
		}
	}
}
