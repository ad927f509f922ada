package etcd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"strconv"
	"time"

	"google.golang.org/grpc"

	"tabletd/internal/config"
)

const (
	defaultLease   = 5 * time.Second
	defaultHistory = 2 * time.Minute
)

// Options say where a catalog is. Only Endpoints and Instance are required.
type Options struct {
	// Endpoints are the HOST:PORT of etcd's members.
	Endpoints []string
	// Instance tells apart the catalogs in one etcd.
	Instance string
	// Lease is rounded up to seconds. It defaults to 5 s.
	Lease time.Duration
	// TLS is nil for none.
	TLS            *tls.Config
	User, Password string
	// History is the least time for which compaction keeps old revisions. It
	// defaults to 2 minutes. Only a store that has joined compacts.
	History time.Duration
	// NoCompaction leaves the history, which is that of all etcd's users, to others.
	NoCompaction bool
	// Logger defaults to slog.Default().
	Logger *slog.Logger

	// dial lets tests come between the store and etcd.
	dial []grpc.DialOption
}

// OptionsFrom returns the options that site properties set, reading the TLS
// files. The caller adds Endpoints, Instance and Logger.
func OptionsFrom(site config.Server) (Options, error) {
	e := site.Etcd
	o := Options{Lease: site.Lease, User: e.User, Password: e.Password, NoCompaction: !e.Compact}
	if e.CAFile == "" && e.CertFile == "" {
		return o, nil
	}
	o.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	if e.CAFile != "" {
		var err error
		if o.TLS.RootCAs, err = config.LoadAuthorities("instance.etcd.tls.ca.file", e.CAFile); err != nil {
			return Options{}, err
		}
	}
	if e.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(e.CertFile, e.KeyFile)
		if err != nil {
			return Options{}, fmt.Errorf("instance.etcd.tls.cert.file and instance.etcd.tls.key.file: %w", err)
		}
		o.TLS.Certificates = []tls.Certificate{certificate}
	}
	return o, nil
}

var (
	instanceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	hostName     = regexp.MustCompile(`^[A-Za-z0-9_.:%-]+$`)
)

// complete checks the options and fills in the defaults.
func (o *Options) complete() error {
	switch {
	case len(o.Endpoints) == 0:
		return errors.New("no etcd endpoint is given")
	case !instanceName.MatchString(o.Instance):
		return fmt.Errorf("the instance name %q must be 1 to 64 letters, digits, '_', '.' and '-', and start with a letter or digit", o.Instance)
	case o.Lease < 0 || o.History < 0:
		return errors.New("the times of the lease and of etcd's history cannot be negative")
	}
	for i, endpoint := range o.Endpoints {
		host, port, _ := net.SplitHostPort(endpoint)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || !hostName.MatchString(host) {
			// It is not quoted, since a URL may hold a password.
			return fmt.Errorf("etcd endpoint number %d is not HOST:PORT; for TLS give no https:// but set instance.etcd.tls.ca.file", i+1)
		}
	}
	o.Lease = (cmp.Or(o.Lease, defaultLease) + time.Second - 1).Truncate(time.Second)
	o.History = cmp.Or(o.History, defaultHistory)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return nil
}

// renewEvery leaves time to try several members before the lease ends.
func (o *Options) renewEvery() time.Duration { return min(o.Lease/5, time.Second) }
