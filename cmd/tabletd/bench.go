package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"tabletd/internal/cells"
	"tabletd/internal/cli"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

const (
	benchTablePrefix    = "tabletd_bench_"
	maxBenchCells       = 1_000_000_000
	maxBenchConnections = 64
	// benchTableTimeout limits creating and removing the table, which Ctrl-C does not cut short.
	benchTableTimeout = time.Minute
)

type benchCommand struct {
	Cells       int  `default:"3000000" help:"How many cells to write and scan; ${default} if not given. A tenth of their rows are looked up."`
	Connections int  `default:"4" help:"How many connections write, or look up, at once; ${default} if not given."`
	JSON        bool `name:"json" help:"Print one JSON object."`
	connection
}

type benchReport struct {
	Table       string     `json:"table"`
	Connections int        `json:"connections"`
	Ingest      benchPhase `json:"ingest"`
	Scan        benchPhase `json:"scan"`
	Lookup      benchPhase `json:"lookup"`
}

type benchPhase struct {
	Cells     int     `json:"cells"`
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"perSecond"`
}

func (c *benchCommand) Validate() error {
	if c.Cells < 1 || c.Cells > maxBenchCells || c.Connections < 1 || c.Connections > maxBenchConnections {
		return fmt.Errorf("--cells is 1 to %d, and --connections 1 to %d", maxBenchCells, maxBenchConnections)
	}
	return nil
}

func (c *benchCommand) Run(ctx context.Context, out io.Writer) error {
	ctx, cancel := untilInterrupt(ctx)
	defer cancel()
	context.AfterFunc(ctx, cancel) // so that a second Ctrl-C ends the process
	report := benchReport{Table: benchTablePrefix + strings.ToLower(rand.Text()), Connections: c.Connections}
	err := c.withMany(ctx, c.Connections, func(clients []*thrift.Client) error {
		return withOwnTable(ctx, clients[0], report.Table, func() error {
			err := report.measure(ctx, clients, cells.Set{Count: c.Cells})
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		})
	})
	switch {
	case err != nil:
		return err
	case c.JSON:
		return cli.WriteJSON(out, report)
	}
	_, err = fmt.Fprintf(out, "ingest %v\nscan   %v\nlookup %v\nEvery read had the right count and checksum.\n", report.Ingest, report.Scan, report.Lookup)
	return err
}

// withOwnTable creates a table, and removes it however work ends.
func withOwnTable(ctx context.Context, c *thrift.Client, table string, work func() error) error {
	regardless := func(call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), benchTableTimeout)
		defer cancel()
		return call(ctx)
	}
	remove := func(ctx context.Context) error { return c.Proxy.DeleteTable(ctx, c.Credential, table) }
	err := regardless(func(ctx context.Context) error {
		return c.Proxy.CreateTable(ctx, c.Credential, table, true, proxy.TimeType_MILLIS)
	})
	if err != nil {
		if _, taken := errors.AsType[*proxy.TableExistsException](err); !taken {
			_ = regardless(remove) // in case only the answer was lost
		}
		return err
	}
	err = work()
	removal := regardless(remove)
	if _, gone := errors.AsType[*proxy.TableNotFoundException](removal); gone || removal == nil {
		return err
	}
	return errors.Join(err, fmt.Errorf("table %s may be left, and can be deleted: %w", table, removal))
}

func (r *benchReport) measure(ctx context.Context, clients []*thrift.Client, set cells.Set) error {
	var done atomic.Int64
	table := cells.Table{Name: r.Table, Clients: clients, Progress: func(n int) { done.Add(int64(n)) }}
	timed := func(name string, phase *benchPhase, count int, work func() error) error {
		done.Store(0)
		return cli.WithProgress(ctx, name, func(context.Context) string { return cli.ProgressBar(done.Load(), int64(count)) }, func() error {
			began := time.Now()
			err := work()
			seconds := time.Since(began).Seconds()
			*phase = benchPhase{Cells: count, Seconds: seconds, PerSecond: float64(count) / seconds}
			return err
		})
	}
	checked := func(name string, phase *benchPhase, want cells.Set, read func() (cells.Digest, error)) error {
		var got cells.Digest
		if err := timed(name, phase, want.Count, func() (err error) {
			got, err = read()
			return err
		}); err != nil {
			return err
		}
		if err := got.Check(digestUnlessInterrupted(ctx, want)); err != nil {
			return cli.Advise(fmt.Errorf("%s: %w", name, err), "An iterator that is set for the whole system or the default namespace may hide or change cells.")
		}
		return nil
	}

	if err := timed("ingest", &r.Ingest, set.Count, func() error {
		_, err := table.Ingest(ctx, set, len(clients))
		return err
	}); err != nil {
		return err
	}
	if err := checked("scan", &r.Scan, set, func() (cells.Digest, error) { return table.Scan(ctx) }); err != nil {
		return err
	}
	picks := set.Pick(0, max(set.Count/10, 1))
	return checked("lookup", &r.Lookup, picks, func() (cells.Digest, error) { return table.Lookup(ctx, picks, len(clients)) })
}

// digestUnlessInterrupted goes a part at a time, since the largest set takes a minute.
func digestUnlessInterrupted(ctx context.Context, set cells.Set) (d cells.Digest) {
	part := set
	for ; d.Count < set.Count && ctx.Err() == nil; part.First += part.Count {
		part.Count = min(set.Count-d.Count, 10*cells.PerBatch)
		d.Merge(part.Digest())
	}
	return d
}

func (p benchPhase) String() string {
	return fmt.Sprintf("%10d cells in %8.3f s: %9.0f a second", p.Cells, p.Seconds, p.PerSecond)
}
