//go:build cluster

package chaos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"tabletd/cell"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// tally records the calls on a summing table. Each adds 1 to a row of its own, so the row
// says how often it was applied.
type tally struct {
	table string

	mu sync.Mutex
	// acknowledged has a time for each write that was sent, which is zero if it is in doubt.
	acknowledged []time.Time
	// winners counts the accepted claims of each row but the last, which is still open.
	winners []int
}

// Writes take turns among the lanes, which splits can part.
const lanes = "ab"

// anyRow selects the tablet of a table that has one.
var anyRow = []byte("a")

func writeRow(n int) string { return fmt.Sprintf("%c%08d", lanes[n%len(lanes)], n) }
func claimRow(n int) string { return fmt.Sprintf("claim%08d", n) }

// newTally makes a table on a server. Its files are never compacted.
func (c *cluster) newTally(s *rig.Server, table string) *tally {
	c.t.Helper()
	c.await(s, "create a table", func(ctx context.Context, client *thrift.Client) error {
		err := client.Proxy.CreateTable(ctx, client.Credential, table, true, proxy.TimeType_MILLIS)
		if _, exists := errors.AsType[*proxy.TableExistsException](err); exists {
			return nil
		}
		return err
	})
	settings := map[string]string{"table.compaction.major.ratio": "1000", "table.file.max": "1000"}
	for _, scope := range []string{"scan", "minc", "majc"} {
		key := "table.iterator." + scope + ".sum"
		settings[key] = "10,org.apache.accumulo.core.iterators.user.SummingCombiner"
		settings[key+".opt.columns"], settings[key+".opt.type"] = "sum", "STRING"
	}
	c.configure(s, table, &admin.ConfigChange{ToSet: settings})
	must(c.t, s.Take(c.ctx, table, anyRow))
	return &tally{table: table, winners: []int{0}}
}

// addStandby gives each of a table's tablets one, and returns the server of one of those.
func (c *cluster) addStandby(table string) *rig.Server {
	c.t.Helper()
	c.configure(c.Servers[0], table, &admin.ConfigChange{ToSet: map[string]string{"table.standby.count": "1"}})
	for {
		l, err := c.AwaitStandbys(c.ctx, table, 1)
		must(c.t, err)
		for _, s := range c.Servers {
			if m := l.Member(s); m != nil && l.Of(table)[0].Standby(m.Home()) != nil {
				return s
			}
		}
		must(c.t, c.AwaitWhole(c.ctx))
	}
}

// add returns a call that makes one write, with about so many bytes that do not compress.
func (y *tally) add(bytes int) func(context.Context, *thrift.Client) error {
	return func(ctx context.Context, c *thrift.Client) error {
		y.mu.Lock()
		n := len(y.acknowledged)
		y.acknowledged = append(y.acknowledged, time.Time{})
		y.mu.Unlock()
		filler := make([]byte, bytes)
		_, _ = rand.Read(filler)
		err := c.Write(ctx, y.table, []cell.Mutation{{Row: []byte(writeRow(n)), Updates: []cell.Update{
			{Family: []byte("filler"), Value: filler}, {Family: []byte("sum"), Value: []byte("1")},
		}}})
		if err == nil {
			y.mu.Lock()
			defer y.mu.Unlock()
			y.acknowledged[n] = time.Now()
		}
		return err
	}
}

// claim competes for the open row. Two servers that both had the tablet would both accept.
func (y *tally) claim(ctx context.Context, c *thrift.Client) error {
	y.mu.Lock()
	n := len(y.winners) - 1
	y.mu.Unlock()
	status, err := c.Proxy.UpdateRowConditionally(ctx, c.Credential, y.table, []byte(claimRow(n)), &proxy.ConditionalUpdates{
		Conditions: []*proxy.Condition{{Column: &proxy.Column{ColFamily: []byte("sum")}}},
		Updates:    []*proxy.ColumnUpdate{{ColFamily: []byte("sum"), Value: []byte("1")}},
	})
	if err != nil {
		return err
	} else if status != proxy.ConditionalStatus_ACCEPTED && status != proxy.ConditionalStatus_REJECTED {
		return fmt.Errorf("a conditional write has status %v", status)
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	if status == proxy.ConditionalStatus_ACCEPTED {
		y.winners[n]++
	}
	if n == len(y.winners)-1 {
		y.winners = append(y.winners, 0)
	}
	return nil
}

func (y *tally) delete(ctx context.Context, c *thrift.Client) error {
	if exists, err := c.Proxy.TableExists(ctx, c.Credential, y.table); err != nil || !exists {
		return err
	}
	return c.Proxy.DeleteTable(ctx, c.Credential, y.table)
}

func (y *tally) sent() int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return len(y.acknowledged)
}

// rowsOf returns the rows that a table has, and fails if one was written twice.
func (c *cluster) rowsOf(s *rig.Server, table string) (rows map[string]bool) {
	c.t.Helper()
	c.await(s, "scan table "+table, func(ctx context.Context, client *thrift.Client) error {
		rows = map[string]bool{}
		for e, err := range client.Scan(ctx, table, nil) {
			if err != nil {
				return err
			} else if string(e.Key.Family) != "sum" {
				continue
			} else if string(e.Value) != "1" || rows[string(e.Key.Row)] {
				return fmt.Errorf("%w: doubled: row %s has the sum %s", rig.ErrWrong, e.Key.Row, e.Value)
			}
			rows[string(e.Key.Row)] = true
		}
		return nil
	})
	return rows
}

// judge requires all claims and, but for the first excused, all acknowledged writes. No call may be under way.
func (y *tally) judge(rows map[string]bool, excused int) error {
	unexplained := maps.Clone(rows)
	for n, at := range y.acknowledged {
		if delete(unexplained, writeRow(n)); n >= excused && !at.IsZero() && !rows[writeRow(n)] {
			return fmt.Errorf("lost: row %s of table %s, acknowledged at %v", writeRow(n), y.table, at)
		}
	}
	for n, winners := range y.winners {
		if delete(unexplained, claimRow(n)); winners > 1 {
			return fmt.Errorf("%d claims of row %s of table %s were accepted", winners, claimRow(n), y.table)
		} else if n < len(y.winners)-1 && !rows[claimRow(n)] {
			return fmt.Errorf("lost: row %s of table %s", claimRow(n), y.table)
		}
	}
	for row := range unexplained {
		return fmt.Errorf("invented: row %q of table %s", row, y.table)
	}
	return nil
}
