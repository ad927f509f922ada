//go:build cluster

package chaos

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/stress"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
)

// runOf returns a server's run, or "" if it has none.
func (c *cluster) runOf(s *rig.Server) catalog.RunID {
	runs, err := c.Runs(c.ctx)
	must(c.t, err)
	for run, address := range runs {
		if address == s.Address {
			return run
		}
	}
	return ""
}

func (c *cluster) isListed(file string) bool {
	tablets, err := c.Records(c.ctx, "tablet/")
	must(c.t, err)
	return slices.ContainsFunc(tablets, func(item catalog.Item) bool { return strings.Contains(string(item.Value), file) })
}

// holdMinc leaves a server with a minc whose file is in the store, and which
// would commit that at once if it heard so. It returns "" if the server lost its lease first.
func (c *cluster) holdMinc(s *rig.Server) (run catalog.RunID, file string) {
	must(c.t, c.AwaitWhole(c.ctx))
	run = c.runOf(s)
	c.give(s, 0)
	c.writeThrough(s)
	before, err := c.Objects(c.ctx)
	must(c.t, err)
	s.StoreLink.CutReplies()
	c.await(c.Others(s)[0], "ask for a flush", func(ctx context.Context, client *thrift.Client) error {
		return client.Proxy.FlushTable(ctx, client.Credential, stress.RegistersTable, nil, nil, false)
	})
	must(c.t, rig.Await(c.ctx, "see the file", func(ctx context.Context) error {
		objects, err := c.Objects(ctx)
		for _, name := range objects {
			if datadir.IsSortedFile(name) && datadir.WriterOf(name) == run && !slices.Contains(before, name) {
				file = name
			}
		}
		if file != "" || run == "" || c.runOf(s) != run {
			return nil
		}
		return errors.Join(err, errors.New("it is not there"))
	}))
	return run, file
}

func TestAServerThatWakesAfterItsFailoverDoesNoHarmAndRejoins(t *testing.T) {
	// With no majc, a file that was committed stays listed.
	c := start(t, rig.Options{Store: store, Breakable: true, Properties: []string{shortLease, noBalancing, "table.compaction.major.ratio=1000", "table.file.max=1000"}})
	victim, other := c.Servers[0], c.Servers[1]
	var run catalog.RunID
	var file string
	must(t, rig.Await(c.ctx, "hold a minc", func(context.Context) error {
		if run, file = c.holdMinc(victim); file == "" {
			victim.StoreLink.Mend()
			return errors.New("the lease ended first")
		}
		return nil
	}))

	must(t, stress.Strand(c.ctx, victim, c.workload.NewUser(), victim.Pause, victim.Resume, func(int) error {
		err := c.AwaitEviction(c.ctx, victim)
		c.writeThrough(other)
		victim.StoreLink.Mend()
		return err
	}))
	must(t, c.AwaitWhole(c.ctx))
	if c.runOf(victim) == run {
		t.Errorf("run %s has a lease again", run)
	}
	c.verify(other)
	c.give(victim, 0)
	c.writeThrough(victim)
	c.wantNoLeak(victim)
	if c.isListed(file) {
		t.Errorf("%s was committed after its server had been replaced", file)
	}
	c.verify(victim)
}
