//go:build cluster

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/cell"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// The table of the sessions, which has one tablet. Each row has a column that never changes.
const (
	sessionsTable = "sessions"
	sessionRows   = 90
	// A scanner's batches hold a few rows each, so it keeps going back to the tablets.
	rowBytes, batchProperty = 400, "table.scan.max.memory=1K"
	// callsPerStep are made by each client between the steps of a restart.
	callsPerStep = 3
	// callPause leaves the other tests some CPU.
	callPause = 20 * time.Millisecond
)

func sessionRow(i int) []byte { return fmt.Appendf(nil, "row%04d", i%sessionRows) }

// sessions are a scanner, a writer and a conditional writer that stay open while servers come and go.
type sessions struct {
	client                       *thrift.Client
	scanner, writer, conditional string
	// column is the qualifier that these writers use.
	column                 []byte
	read, written, swapped int
}

func openSessions(ctx context.Context, c *thrift.Client, column string) (s *sessions, err error) {
	s = &sessions{client: c, column: []byte(column)}
	fixed := &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: []byte("fixed")}}}
	if s.scanner, err = c.Proxy.CreateScanner(ctx, c.Credential, sessionsTable, fixed); err != nil {
		return nil, err
	}
	if s.writer, err = c.Proxy.CreateWriter(ctx, c.Credential, sessionsTable, nil); err != nil {
		return nil, err
	}
	s.conditional, err = c.Proxy.CreateConditionalWriter(ctx, c.Credential, sessionsTable, &proxy.ConditionalWriterOptions{})
	return s, err
}

// readTo reads the rows before end.
func (s *sessions) readTo(ctx context.Context, end int) error {
	for ; s.read < end; s.read++ {
		next, err := s.client.Proxy.NextEntry(ctx, s.scanner)
		if err != nil {
			return err
		}
		if row := next.KeyValue.Key.Row; !slices.Equal(row, sessionRow(s.read)) || next.HasNext != (s.read < sessionRows-1) {
			return fmt.Errorf("entry %d of the open scanner is of row %s, and hasNext is %t", s.read, row, next.HasNext)
		}
	}
	return nil
}

// write gives one row a new column through the writer, and counts that in the last row with the conditional writer.
func (s *sessions) write(ctx context.Context) error {
	update := &proxy.ColumnUpdate{ColFamily: append([]byte("written by "), s.column...), ColQualifier: []byte(strconv.Itoa(s.written)), Value: []byte{}}
	if err := s.client.Proxy.Update(ctx, s.writer, map[string][]*proxy.ColumnUpdate{string(sessionRow(s.written * 37)): {update}}); err != nil {
		return err
	}
	if s.written++; s.written%3 == 0 {
		if err := s.client.Proxy.Flush(ctx, s.writer); err != nil {
			return err
		}
	}
	row, count := string(sessionRow(sessionRows-1)), &proxy.Condition{Column: &proxy.Column{ColFamily: []byte("count"), ColQualifier: s.column}}
	if s.swapped > 0 {
		count.Value = []byte(strconv.Itoa(s.swapped))
	}
	s.swapped++
	statuses, err := s.client.Proxy.UpdateRowsConditionally(ctx, s.conditional, map[string]*proxy.ConditionalUpdates{row: {
		Conditions: []*proxy.Condition{count},
		Updates:    []*proxy.ColumnUpdate{{ColFamily: []byte("count"), ColQualifier: s.column, Value: []byte(strconv.Itoa(s.swapped))}},
	}})
	if status, ok := statuses[row]; err == nil && (!ok || status != proxy.ConditionalStatus_ACCEPTED) {
		return fmt.Errorf("conditional write %d has the statuses %v", s.swapped, statuses)
	}
	return err
}

// finish requires that the table has each of the writer's updates.
func (s *sessions) finish(ctx context.Context) error {
	if err := s.client.Proxy.CloseWriter(ctx, s.writer); err != nil {
		return err
	}
	found := 0
	for _, err := range s.client.Scan(ctx, sessionsTable, &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: append([]byte("written by "), s.column...)}}}) {
		if found++; err != nil {
			return err
		}
	}
	if found != s.written {
		return fmt.Errorf("the table has %d of the writer's %d updates", found, s.written)
	}
	return s.readTo(ctx, sessionRows)
}

func (c *cluster) dial(s *rig.Server) *thrift.Client {
	client, err := s.Dial(c.ctx)
	must(c.t, err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestARollingRestartByDrainGivesNoClientAnError(t *testing.T) {
	c := start(t, rig.Options{Store: store, Properties: []string{longLease, batchProperty, "manager.balance.interval=1s"}})
	client := c.dial(c.Servers[0])
	must(t, client.Proxy.CreateTable(c.ctx, client.Credential, sessionsTable, true, proxy.TimeType_MILLIS))
	var rows []cell.Mutation
	for i := range sessionRows {
		rows = append(rows, cell.Mutation{Row: sessionRow(i), Updates: []cell.Update{{Family: []byte("fixed"), Value: make([]byte, rowBytes)}}})
	}
	must(t, client.Write(c.ctx, sessionsTable, rows))
	for _, s := range c.Servers {
		c.restartByDrain(s)
	}
	if found := c.verify(c.Servers[0]); found.CellsInDoubt > 0 || found.AdditionsInDoubt > 0 || found.SwapsInDoubt > 0 {
		t.Errorf("some writes are in doubt: %+v", found)
	}
	c.wantNoLeak(c.Servers[0])
}

func (c *cluster) restartByDrain(victim *rig.Server) {
	t, others := c.t, c.Others(victim)
	c.give(victim, 0)
	must(t, victim.Take(c.ctx, sessionsTable, sessionRow(0)))

	var stop atomic.Bool
	var calls []*atomic.Int64
	clients, ctx := errgroup.WithContext(c.ctx)
	keepCalling := func(call func() error) {
		made := new(atomic.Int64)
		calls = append(calls, made)
		clients.Go(func() (err error) {
			for ; err == nil && !stop.Load(); made.Add(1) {
				err = call()
				time.Sleep(callPause)
			}
			return err
		})
	}
	stopClients := func() error {
		stop.Store(true)
		return clients.Wait()
	}
	defer func() { _ = stopClients() }() // for a test that has failed
	var open []*sessions
	for _, s := range others {
		user, client := c.workload.NewUser(), c.dial(s)
		session, err := openSessions(ctx, c.dial(s), victim.Name+s.Name)
		must(t, err)
		open = append(open, session)
		keepCalling(func() error { return user.Any(ctx, client) })
		keepCalling(func() error { return session.write(ctx) })
	}

	operator := c.dial(others[0])
	steps := []func() error{
		func() error { return nil },
		func() error {
			return operator.Admin.Drain(ctx, operator.Credential, victim.Address, &admin.DrainOptions{WaitMs: new(rig.Patience.Milliseconds())})
		},
		func() error {
			servers, err := operator.Admin.Servers(ctx, operator.Credential)
			if !slices.ContainsFunc(servers, func(s *admin.ServerInfo) bool {
				return s.Address == victim.Address && s.State == "draining" && s.Tablets == 0
			}) {
				return fmt.Errorf("after the drain the servers are %v (%w)", servers, err)
			}
			return victim.Stop(ctx)
		},
		func() error { return victim.Start(ctx) },
		func() error { return victim.Take(ctx, sessionsTable, sessionRow(0)) },
	}
	for i, step := range steps {
		err := step()
		for _, made := range calls {
			enough := made.Load() + callsPerStep
			err = cmp.Or(err, rig.Await(ctx, "have the clients go on", func(context.Context) error {
				if made.Load() < enough {
					return errors.New("one has not")
				}
				return nil
			}))
		}
		for _, session := range open {
			err = cmp.Or(err, session.readTo(ctx, (i+1)*sessionRows/(len(steps)+1)))
		}
		if err != nil {
			t.Fatalf("step %d of the restart of %s: %v", i, victim.Name, errors.Join(err, stopClients()))
		}
	}
	must(t, stopClients())
	for _, session := range open {
		must(t, session.finish(c.ctx))
	}
}
