//go:build cluster

package chaos

import (
	"context"
	"errors"
	"sync"
	"testing"

	"tabletd/internal/stress"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

// wantFailures makes calls through every server at once. Each must be answered, with the cause.
func (c *cluster) wantFailures(cause string, calls func() map[string]stress.Call) {
	var callers sync.WaitGroup
	for _, s := range c.Servers {
		for name, call := range calls() {
			callers.Go(func() {
				err := s.With(c.ctx, call)
				if wantError(c.t, name+" through "+s.Name, err, cause); errors.Is(err, context.DeadlineExceeded) {
					c.t.Errorf("%s through %s had no answer", name, s.Name)
				}
			})
		}
	}
	callers.Wait()
}

func scan(table string) stress.Call {
	return func(ctx context.Context, client *thrift.Client) error {
		for _, err := range client.Scan(ctx, table, nil) {
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func TestWithEtcdDownCallsFailAndServiceResumes(t *testing.T) {
	c := start(t, rig.Options{Store: store, Properties: []string{shortLease}})
	c.writeThrough(c.Servers...)
	c.Etcd.Stop()
	c.wantFailures("etcd", func() map[string]stress.Call {
		return map[string]stress.Call{
			"a write": c.workload.NewUser().Link, "a swap": c.workload.NewUser().Advance, "a scan": scan(stress.LinksTable), "a flush": flush(stress.SumsTable),
			"createTable": func(ctx context.Context, client *thrift.Client) error {
				return client.Proxy.CreateTable(ctx, client.Credential, "new", true, proxy.TimeType_MILLIS)
			},
		}
	})
	must(t, c.Etcd.Restart(c.ctx))
	must(t, c.AwaitWhole(c.ctx))
	c.writeThrough(c.Servers...)
	c.wantNoLeak(c.Servers[0])
	c.verify(c.Servers[1])
}

func TestWithTheStoreDownCallsFailAndServiceResumes(t *testing.T) {
	c := start(t, rig.Options{Store: store, Breakable: true, Properties: []string{longLease, noBalancing, "table.cache.block.enable=false"}})
	c.writeThrough(c.Servers...)
	c.await(c.Servers[0], "flush", flush(stress.LinksTable))
	c.writeThrough(c.Servers...)
	for _, s := range c.Servers {
		s.StoreLink.Cut()
	}
	// Readers of one file take turns to try it, as do a tablet's mincs, so these go through one server.
	var callers sync.WaitGroup
	through := c.Servers[1]
	callers.Go(func() { wantError(t, "a scan", through.With(c.ctx, scan(stress.LinksTable)), "s3://") })
	callers.Go(func() { wantError(t, "a flush", through.With(c.ctx, flush(stress.LinksTable)), "s3://") })
	// A conditional write's status has no room for a cause.
	callers.Go(func() { wantError(t, "a swap", through.With(c.ctx, c.user.Advance), "status UNKNOWN") })
	c.wantFailures("s3://", func() map[string]stress.Call { return map[string]stress.Call{"a write": c.workload.NewUser().Add} })
	callers.Wait()
	for _, s := range c.Servers {
		s.StoreLink.Mend()
	}
	c.writeThrough(c.Servers...)
	c.wantNoLeak(c.Servers[0])
	c.verify(c.Servers[1])
}
