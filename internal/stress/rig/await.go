package rig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	// Patience bounds every wait, and every call that has no deadline of its own.
	Patience = 2 * time.Minute
	// A try is followed by a rest of some times its length, so that a costly one leaves the servers their CPU.
	restFactor         = 5
	pollEvery, maxRest = 25 * time.Millisecond, 250 * time.Millisecond
)

// ErrWrong marks a wrong answer, which no fault excuses and no retry mends.
var ErrWrong = errors.New("wrong result")

// Await repeats try until it succeeds or fails with [ErrWrong].
func Await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, Patience, fmt.Errorf("gave up after %v", Patience))
	defer cancel()
	var last error
	for {
		began := time.Now()
		err := try(ctx)
		if err == nil {
			return nil
		} else if errors.Is(err, ErrWrong) {
			return fmt.Errorf("%s: %w", what, err)
		} else if last == nil || ctx.Err() == nil { // being cut short says less
			last = err
		}
		select {
		case <-time.After(min(max(restFactor*time.Since(began), pollEvery), maxRest)):
		case <-ctx.Done():
			return fmt.Errorf("%s: %w: %w", what, context.Cause(ctx), last)
		}
	}
}

// AwaitWhole waits until each server says that all are up.
func (c *Cluster) AwaitWhole(ctx context.Context) error {
	for _, s := range c.Servers {
		err := s.Await(ctx, "see every server up", func(ctx context.Context, client *thrift.Client) error {
			servers, err := client.Admin.Servers(ctx, client.Credential)
			if err == nil && (len(servers) != len(c.Servers) || slices.ContainsFunc(servers, func(s *admin.ServerInfo) bool { return s.State != "up" })) {
				err = fmt.Errorf("the servers are %v", servers)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// AwaitEviction waits until a server holds no lease.
func (c *Cluster) AwaitEviction(ctx context.Context, s *Server) error {
	return Await(ctx, "see the lease of "+s.Name+" end", func(ctx context.Context) error {
		runs, err := c.Runs(ctx)
		for run, address := range runs {
			if address == s.Address {
				return fmt.Errorf("run %s has one", run)
			}
		}
		return err
	})
}

// Manager asks a server which is the manager.
func (s *Server) Manager(ctx context.Context) (manager *Server, err error) {
	err = s.Await(ctx, "find the manager", func(ctx context.Context, client *thrift.Client) error {
		servers, err := client.Admin.Servers(ctx, client.Credential)
		for _, info := range servers {
			if manager = s.cluster.At(info.Address); info.Manager && manager != nil {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the servers are %v", servers))
	})
	return manager, err
}

// Take moves the tablet that holds a row to the server.
func (s *Server) Take(ctx context.Context, table string, row []byte) error {
	return s.Await(ctx, "move a tablet of table "+table, func(ctx context.Context, client *thrift.Client) error {
		return client.Admin.Move(ctx, client.Credential, table, row, s.Address, 0)
	})
}
