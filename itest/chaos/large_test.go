//go:build cluster

package chaos

import (
	"context"
	"flag"
	"fmt"
	"math"
	"testing"

	"tabletd/cell"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

var largeTable = flag.Int("tablets", 1000, "the tablets of the table that is split, cloned and deleted")

// Each kill comes once the operation has begun to write. Whether it has finished by then is left to chance.
func TestAKillDuringALargeSplitCloneOrDeleteLeavesAllOrNothing(t *testing.T) {
	manyTablets := *largeTable
	c := start(t, rig.Options{Properties: []string{longLease, noBalancing}})
	victim, witness := c.Servers[0], c.Servers[1]
	var points [][]byte
	for i := 1; i < manyTablets; i++ {
		points = append(points, fmt.Appendf(nil, "%05d", i))
	}
	c.await(witness, "create the table", func(ctx context.Context, client *thrift.Client) error {
		if err := client.Proxy.CreateTable(ctx, client.Credential, "large", true, proxy.TimeType_MILLIS); err != nil {
			return err
		}
		return client.Write(ctx, "large", []cell.Mutation{{Row: points[manyTablets/2], Updates: []cell.Update{{Value: []byte("v")}}}})
	})
	count := func(table string) (tablets int) {
		c.await(witness, "count the tablets", func(ctx context.Context, client *thrift.Client) error {
			exists, err := client.Proxy.TableExists(ctx, client.Credential, table)
			if tablets = 0; err != nil || !exists {
				return err
			}
			splits, err := client.Proxy.ListSplits(ctx, client.Credential, table, math.MaxInt32)
			tablets = len(splits) + 1
			return err
		})
		return tablets
	}
	edited := func(ctx context.Context, prefix string) (latest int64, err error) {
		records, err := c.Records(ctx, prefix)
		for _, r := range records {
			latest = max(latest, int64(r.Version))
		}
		return latest, err
	}
	// interrupt kills the server once a record under prefix has been written, and
	// repeats the operation if that has undone it.
	interrupt := func(table, prefix string, before, after int, operation func(context.Context, *thrift.Client) error) {
		was, err := edited(c.ctx, prefix)
		must(t, err)
		ended := make(chan error, 1)
		go func() { ended <- victim.With(c.ctx, operation) }()
		must(t, rig.Await(c.ctx, "see the operation begin", func(ctx context.Context) error {
			if now, err := edited(ctx, prefix); err != nil || now <= was {
				return fmt.Errorf("no record is newer than %d: %v", was, err) //nolint:errorlint // it may be nil
			}
			return nil
		}))
		victim.Kill()
		err = <-ended
		must(t, victim.Start(c.ctx))
		got := count(table)
		t.Logf("%s has %d tablets after: %v", table, got, err)
		if got == before && err != nil {
			must(t, witness.With(c.ctx, operation))
			got = count(table)
		}
		if got != after {
			t.Fatalf("%s has %d tablets, want %d", table, got, after)
		}
	}
	must(t, victim.Take(c.ctx, "large", points[0]))
	c.await(victim, "flush", flush("large"))
	interrupt("large", "tablet/", 1, manyTablets, func(ctx context.Context, client *thrift.Client) error {
		return client.Proxy.AddSplits(ctx, client.Credential, "large", points)
	})
	interrupt("copy", "edit", 0, manyTablets, func(ctx context.Context, client *thrift.Client) error {
		return client.Proxy.CloneTable(ctx, client.Credential, "large", "copy", false, nil, nil)
	})
	drop := func(table string) func(context.Context, *thrift.Client) error {
		return func(ctx context.Context, client *thrift.Client) error {
			return client.Proxy.DeleteTable(ctx, client.Credential, table)
		}
	}
	interrupt("large", "edit", manyTablets, 0, drop("large"))
	c.await(victim, "read the clone's one cell", func(ctx context.Context, client *thrift.Client) error {
		for e, err := range client.Scan(ctx, "copy", &proxy.ScanOptions{Range: &proxy.Range{Start: &proxy.Key{Row: points[manyTablets/2-1]}}}) {
			if err != nil || string(e.Value) == "v" {
				return err
			}
		}
		return rig.ErrWrong
	})
	c.await(witness, "delete the clone", drop("copy"))
	c.wantNoLeak(witness)
}
