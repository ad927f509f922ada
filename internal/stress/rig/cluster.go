// Package rig runs tabletd servers as processes on loopback: one alone, or a
// cluster on a real etcd, with a shared volume or none. Soaks, tests and the benchmark use it.
//
// Invariants:
//   - A server keeps its addresses and its data directory across restarts.
//   - A server that exits unasked is a failure.
//
// One goroutine starts and stops a cluster's servers; any may dial them. The package holds no locks.
package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tabletd/internal/services"
	"tabletd/thrift"
)

// Size is how many servers a cluster has.
const Size = 3

// Options configures [Start].
type Options struct {
	// Program is a tabletd executable, and Env its environment.
	Program string
	Env     []string
	// Dir gets etcd/, a data directory and a log for each server and, without a Store, volume/.
	Dir string
	// Store holds the files and logs, under a prefix of the cluster's own.
	Store *services.S3
	// Private leaves each server its data directory as its only volume.
	Private bool
	// Breakable gives each server links of its own to etcd and the store.
	Breakable bool
	// Properties are site properties, as KEY=VALUE.
	Properties []string
	// Fail is told of a server that exits unasked, on a goroutine of its own.
	Fail func(error)
}

// Cluster is an etcd and its servers.
type Cluster struct {
	Options
	Instance string
	Etcd     *services.Etcd
	Servers  []*Server

	// token is root's, from the first server. Every connection uses it.
	password, token string
	closers         []func()
}

// Server is one of a cluster's. Its Process is that of its latest start.
type Server struct {
	*Process
	Name, Address string
	// The links are nil unless the cluster is Breakable.
	EtcdLink  *services.Proxy
	StoreLink *services.HTTPProxy

	cluster   *Cluster
	arguments []string
}

// Start returns once every server is a member. The caller must Close the cluster.
func Start(ctx context.Context, o Options) (_ *Cluster, err error) {
	c := &Cluster{Options: o, Instance: "rig" + strings.ToLower(rand.Text()[:8]), password: rand.Text()}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return nil, err
	}
	if c.Etcd, err = services.StartEtcd(ctx, filepath.Join(c.Dir, "etcd")); err != nil {
		return nil, err
	}
	c.closers = append(c.closers, c.Etcd.Stop)
	for i := range Size {
		s := &Server{Name: fmt.Sprint("server", i+1), cluster: c}
		if err := s.configure(); err != nil {
			return nil, err
		}
		c.Servers = append(c.Servers, s)
		if err := s.Launch(); err != nil { // all at once, so that they race to make the instance
			return nil, err
		}
	}
	for _, s := range c.Servers {
		if err := s.AwaitReady(ctx); err != nil {
			return nil, err
		}
	}
	err = Await(ctx, "log in", func(ctx context.Context) error {
		client, err := thrift.Dial(ctx, c.Servers[0].Address, thrift.Options{User: "root", Password: c.password})
		if err != nil {
			return err
		}
		c.token = string(client.Credential)
		return client.Close()
	})
	if err != nil {
		return nil, err
	}
	return c, c.AwaitWhole(ctx)
}

// Close kills the servers and etcd. The store is the caller's.
func (c *Cluster) Close() {
	for _, s := range c.Servers {
		if s.Process != nil {
			s.Kill()
		}
	}
	for _, release := range c.closers {
		release()
	}
}

// Password returns root's.
func (c *Cluster) Password() string { return c.password }

func (c *Cluster) sharedDir() string { return filepath.Join(c.Dir, "volume") }

// At returns the server with a Thrift address, or nil.
func (c *Cluster) At(address string) *Server {
	if i := slices.IndexFunc(c.Servers, func(s *Server) bool { return s.Address == address }); i >= 0 {
		return c.Servers[i]
	}
	return nil
}

// Others returns all the servers but these.
func (c *Cluster) Others(these ...*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(c.Servers), func(s *Server) bool { return slices.Contains(these, s) })
}

func (s *Server) configure() (err error) {
	c := s.cluster
	port, portErr := services.FreePort()
	httpPort, httpErr := services.FreePort()
	if err := errors.Join(portErr, httpErr); err != nil {
		return err
	}
	s.Address = net.JoinHostPort("127.0.0.1", port)
	etcd := c.Etcd.Address
	if c.Breakable {
		if s.EtcdLink, err = services.NewProxy(etcd); err != nil {
			return err
		}
		etcd, c.closers = s.EtcdLink.Address, append(c.closers, s.EtcdLink.Close)
	}
	var properties []string
	volume := "file://" + c.sharedDir()
	if c.Store != nil {
		endpoint := c.Store.Endpoint
		if c.Breakable {
			if s.StoreLink, err = services.NewHTTPProxy(endpoint); err != nil {
				return err
			}
			endpoint, c.closers = s.StoreLink.Endpoint, append(c.closers, s.StoreLink.Close)
		}
		volume = "s3://" + c.Store.Bucket + "/" + c.Instance
		properties = []string{"instance.s3.endpoint=" + endpoint, "instance.s3.access.key=" + c.Store.AccessKey, "instance.s3.secret.key=" + c.Store.SecretKey}
	}
	if !c.Private {
		properties = append(properties, "instance.volumes="+volume, "tserver.wal.volume="+volume)
	}
	// The store's key stays off the command line, where any user could read it.
	file := filepath.Join(c.Dir, s.Name+".properties")
	s.arguments = []string{
		"serve", "--data-dir", s.DataDir(), "--config", file, "--etcd", etcd, "--instance", c.Instance,
		"--listen", s.Address, "--http-listen", net.JoinHostPort("127.0.0.1", httpPort),
	}
	return os.WriteFile(file, []byte(strings.Join(append(properties, c.Properties...), "\n")+"\n"), 0o600)
}

// LogFile has the standard error of all the server's lives.
func (s *Server) LogFile() string { return filepath.Join(s.cluster.Dir, s.Name+".log") }

// Launch starts a server that is not running, and does not wait for it.
func (s *Server) Launch() error {
	c := s.cluster
	log, err := os.OpenFile(s.LogFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the child has its own
	command := exec.Command(c.Program, s.arguments...)
	command.Env = append(slices.Clip(c.Env), "TABLETD_ROOT_PASSWORD="+c.password)
	command.Stderr, command.SysProcAttr = log, services.ChildAttributes()
	process, err := StartProcess(command, func(err error) { c.Fail(fmt.Errorf("%s: %w", s.Name, err)) })
	if err == nil {
		s.Process = process
	}
	return err
}

// AwaitReady waits for the server to say that it is.
func (s *Server) AwaitReady(ctx context.Context) error {
	select {
	case <-s.Ready:
		return nil
	case <-s.Exited:
		return fmt.Errorf("%s ended with %v while starting", s.Name, s.Command.ProcessState)
	case <-time.After(Patience):
		return fmt.Errorf("%s took more than %v to start", s.Name, Patience)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Start is Launch and AwaitReady.
func (s *Server) Start(ctx context.Context) error {
	if err := s.Launch(); err != nil {
		return err
	}
	return s.AwaitReady(ctx)
}

// Stop sends SIGTERM, and requires a clean exit.
func (s *Server) Stop(ctx context.Context) error {
	s.Terminate()
	select {
	case <-s.Exited:
	case <-time.After(Patience):
		return fmt.Errorf("%s took more than %v to shut down", s.Name, Patience)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if state := s.Command.ProcessState; !state.Success() {
		return fmt.Errorf("%s shut down with %v", s.Name, state)
	}
	return nil
}

// Dial connects as root.
func (s *Server) Dial(ctx context.Context) (*thrift.Client, error) {
	return thrift.Dial(ctx, s.Address, thrift.Options{SharedSecret: s.cluster.token, Timeout: Patience})
}

// With runs do on a connection of its own.
func (s *Server) With(ctx context.Context, do func(context.Context, *thrift.Client) error) error {
	client, err := s.Dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }() // no call is under way
	return do(ctx, client)
}

// Await repeats [Server.With] as [Await] does.
func (s *Server) Await(ctx context.Context, what string, do func(context.Context, *thrift.Client) error) error {
	return Await(ctx, what+" through "+s.Name, func(ctx context.Context) error { return s.With(ctx, do) })
}
