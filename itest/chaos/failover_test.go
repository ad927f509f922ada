//go:build cluster

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/internal/stress"
	"tabletd/internal/stress/rig"
	"tabletd/iterator"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

func TestATabletWithFailingMincsFailsOverWithItsSpills(t *testing.T) {
	const table, property = stress.LinksTable, "table.iterator.minc.fault"
	c := start(t, rig.Options{Store: store, Properties: []string{shortLease, noBalancing, "tserver.memory.maps.max=32K"}})
	first := c.Servers[0]
	c.writeThrough(first)
	c.await(first, "flush", flush(table))
	c.configure(first, table, &admin.ConfigChange{ToSet: map[string]string{property: "10," + iterator.FaultClass}, Force: true})

	var broken *admin.TabletInfo
	c.await(first, "have a tablet with files, spills and unflushed writes", func(ctx context.Context, client *thrift.Client) error {
		if err := c.user.Link(ctx, client); err != nil {
			return err
		}
		tablets, err := client.Admin.Tablets(ctx, client.Credential, table)
		for _, broken = range tablets {
			if broken.Failure != nil && broken.Files > 0 && broken.Spills > 1 && broken.MemtableBytes > 0 {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the tablets are %v", tablets))
	})
	victim := c.At(broken.Server)
	victim.Kill()

	others := c.Others(victim)
	c.awaitTablet(others[0], table, "open elsewhere, with its spills, and still failing", func(now *admin.TabletInfo) bool {
		return now.ID == broken.ID && now.State == "open" && now.Server != victim.Address && now.Spills > 0 &&
			now.Failure != nil && now.Failure.Reason == "iterator"
	})
	c.verify(others[0])
	c.writeThrough(others...)
	c.await(others[1], "have a flush refused for the iterator", func(ctx context.Context, client *thrift.Client) error {
		err := flush(table)(ctx, client)
		if refused, ok := errors.AsType[*admin.Refused](err); ok && refused.Failure != nil && refused.Failure.Reason == "iterator" {
			return nil
		}
		return fmt.Errorf("the flush gave %v", err) //nolint:errorlint // it may be nil
	})

	c.configure(others[1], table, &admin.ConfigChange{ToUnset: []string{property}})
	c.awaitTablet(others[0], table, "repaired, with no spill or old log", func(now *admin.TabletInfo) bool {
		return now.ID == broken.ID && now.State == "open" && now.Failure == nil && now.Spills == 0 && now.EarlierLogs == 0
	})
	c.wantNoLeak(others[0])
	c.verify(others[1])
}

// The second server's tablets are assigned while the recovery of the first one's is held up.
func TestALogIsNotReplayedOnceForEachTable(t *testing.T) {
	const tables = 8
	c := start(t, rig.Options{Store: store, Breakable: true, Properties: []string{shortLease, noBalancing}})
	first, second, survivor := c.Servers[0], c.Servers[1], c.Servers[2]
	for i := range tables {
		table := fmt.Sprint("t", i)
		c.await(second, "create a table", func(ctx context.Context, client *thrift.Client) error {
			err := client.Proxy.CreateTable(ctx, client.Credential, table, true, proxy.TimeType_MILLIS)
			if _, exists := errors.AsType[*proxy.TableExistsException](err); exists {
				return nil
			}
			return err
		})
		must(t, second.Take(c.ctx, table, []byte("row")))
	}
	run := c.runOf(second)
	survivor.StoreLink.Cut()
	for _, s := range []*rig.Server{first, second} {
		s.Kill()
		must(t, c.AwaitEviction(c.ctx, s))
	}
	time.Sleep(1500 * time.Millisecond) // for the survivor's housekeeping to come round, which it does not show
	survivor.StoreLink.Mend()
	for i := range tables {
		c.await(survivor, "scan", scan(fmt.Sprint("t", i)))
	}
	log, err := os.ReadFile(survivor.LogFile())
	must(t, err)
	if n := strings.Count(string(log), `"replayed a log" log=`+string(run)); run != "" && n >= tables {
		t.Errorf("the log of run %s was replayed %d times", run, n)
	}
}

func TestATabletWithPrivateStorageWaitsForItsServer(t *testing.T) {
	c := start(t, rig.Options{Private: true, Properties: []string{shortLease}})
	first := c.Servers[0]
	c.writeThrough(c.Servers...)
	c.await(first, "flush", flush(stress.LinksTable))
	c.writeThrough(c.Servers...)
	private := c.awaitTablet(first, stress.LinksTable, "with a file", func(now *admin.TabletInfo) bool {
		return now.State == "open" && now.Files > 0
	})
	victim := c.At(private.Server)
	victim.Kill()
	must(t, c.AwaitEviction(c.ctx, victim))

	other := c.Others(victim)[0]
	saysWhy := func(message string) bool {
		return strings.Contains(message, "private") && strings.Contains(message, victim.Address)
	}
	c.awaitTablet(other, stress.LinksTable, "that says what it waits for", func(now *admin.TabletInfo) bool {
		return now.ID == private.ID && now.State == "waiting" && saysWhy(now.GetReason())
	})
	c.await(other, "have a scan fail with the reason", func(ctx context.Context, client *thrift.Client) error {
		for _, err := range client.Scan(ctx, stress.LinksTable, nil) {
			if err != nil && saysWhy(err.Error()) {
				return nil
			} else if err != nil {
				return err
			}
		}
		return fmt.Errorf("%w: a scan passed over the waiting tablet", rig.ErrWrong)
	})
	c.await(other, "see the server listed as down", func(ctx context.Context, client *thrift.Client) error {
		servers, err := client.Admin.Servers(ctx, client.Credential)
		if slices.ContainsFunc(servers, func(s *admin.ServerInfo) bool {
			return s.Address == victim.Address && s.State == "down" && s.Tablets > 0
		}) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("the servers are %v", servers))
	})

	must(t, victim.Start(c.ctx))
	c.awaitTablet(other, stress.LinksTable, "back on its server", func(now *admin.TabletInfo) bool {
		return now.ID == private.ID && now.State == "open" && now.Server == victim.Address
	})
	c.writeThrough(c.Servers...)
	c.verify(other)
}
