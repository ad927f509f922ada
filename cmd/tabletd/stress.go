package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"tabletd/internal/cli"
	"tabletd/internal/stress"
	"tabletd/thrift"
	"tabletd/volume"
)

type stressCommand struct {
	Ingest  ingestCommand      `cmd:"" help:"Write linked lists of cells to a running server, and record which were acknowledged."`
	Verify  verifyCommand      `cmd:"" help:"Show that no cell of an ingest was lost or doubled."`
	Soak    soakCommand        `cmd:"" help:"Ingest into servers of its own while killing and misconfiguring them, and verify."`
	Cluster clusterSoakCommand `cmd:"" help:"Work on a cluster of its own while killing, pausing and cutting off its servers, and verify. Needs etcd and, for S3, SeaweedFS."`
}

type stateFile struct {
	State string `default:"./tabletd-stress.json" placeholder:"FILE" help:"The record of what was sent and acknowledged; ${default} if not given."`
}

// locked keeps two ingests from sending the same cells, and a verifier from
// meeting cells that are newer than its record.
func (f stateFile) locked(do func() error) error {
	lock, err := volume.Local().Lock(f.State + ".lock")
	if errors.Is(err, volume.ErrLocked) {
		return fmt.Errorf("another `tabletd stress` is using %s", f.State)
	} else if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }() // exiting gives it up too
	return do()
}

func untilInterrupt(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
}

func seedOrRandom(seed *uint64) uint64 {
	if seed == nil {
		return rand.Uint64()
	}
	return *seed
}

type ingestCommand struct {
	Table    string       `default:"stress" help:"The table to create. With a state file that exists, its table is used."`
	Cells    uint64       `default:"1000000" help:"How many more cells to have acknowledged."`
	Writers  int          `default:"4" help:"How many connections write at once."`
	Batch    int          `default:"1000" help:"The cells in one write."`
	Seed     *uint64      `help:"Fixes the rows of a new state file; random if not given."`
	Patience cli.Duration `default:"5m" help:"How long to go on with no write acknowledged."`
	JSON     bool         `name:"json" help:"Print the counts as a JSON object."`
	stateFile
	connection
}

func (c *ingestCommand) Validate() error {
	if c.Writers < 1 || c.Writers > stress.MaxWriters || c.Batch < 1 || c.Batch > stress.MaxBatchCells || c.Cells > stress.MaxCells {
		return fmt.Errorf("--writers is 1 to %d, --batch 1 to %d, and --cells at most %d", stress.MaxWriters, stress.MaxBatchCells, uint64(stress.MaxCells))
	}
	return nil
}

func (c *ingestCommand) Run(ctx context.Context, out io.Writer) error {
	ctx, cancel := untilInterrupt(ctx)
	defer cancel()
	return c.locked(func() error {
		return c.withMany(ctx, c.Writers, func(clients []*thrift.Client) error {
			ledger, err := c.openLedger(ctx, clients[0])
			if err != nil {
				return err
			}
			before, _ := ledger.Counts()
			began := time.Now()
			err = stress.Ingest(ctx, ledger, clients, stress.IngestOptions{
				Cells: c.Cells, BatchCells: c.Batch, Patience: time.Duration(c.Patience),
				Failed: func(err error) { cli.Warn("going on with new cells: %v", err) },
			})
			return cmp.Or(err, c.report(out, ledger, before, time.Since(began)))
		})
	})
}

func (c *ingestCommand) report(out io.Writer, ledger *stress.Ledger, before uint64, took time.Duration) error {
	acknowledged, inDoubt := ledger.Counts()
	table, wrote := cli.Printable(ledger.Table()), acknowledged-before
	if c.JSON {
		return cli.WriteJSON(out, map[string]any{"table": table, "wrote": wrote, "seconds": took.Seconds(), "acknowledged": acknowledged, "inDoubt": inDoubt})
	}
	_, err := fmt.Fprintf(out, "Wrote %d cells in %v. Table %s has %d acknowledged, and %d in doubt.\n",
		wrote, took.Round(time.Millisecond), table, acknowledged, inDoubt)
	return err
}

func (c *ingestCommand) openLedger(ctx context.Context, client *thrift.Client) (*stress.Ledger, error) {
	ledger, err := stress.LoadLedger(c.State)
	if !errors.Is(err, fs.ErrNotExist) {
		return ledger, err
	}
	ledger = stress.NewLedger(c.Table, seedOrRandom(c.Seed), c.State)
	if err := ledger.CreateTable(ctx, client); err != nil {
		return nil, err
	}
	return ledger, ledger.Save()
}

type verifyCommand struct {
	JSON bool `name:"json" help:"Print the counts as a JSON object."`
	stateFile
	connection
}

func (c *verifyCommand) Run(ctx context.Context, out io.Writer) error {
	return c.locked(func() error {
		ledger, err := stress.LoadLedger(c.State)
		if err != nil {
			return err
		}
		return c.with(ctx, func(client *thrift.Client) error {
			v, err := stress.Verify(ctx, ledger, client)
			if err != nil {
				return err
			}
			var printErr error
			if c.JSON {
				printErr = cli.WriteJSON(out, map[string]any{
					"table": cli.Printable(ledger.Table()), "acknowledged": v.Acknowledged, "inDoubt": v.InDoubt, "landed": v.Landed,
					"lost": v.Lost, "doubled": v.Doubled, "corrupt": v.Corrupt, "invented": v.Invented, "outOfOrder": v.OutOfOrder,
				})
			}
			if err := v.Err(); err != nil {
				return inLines(err)
			} else if c.JSON {
				return printErr
			}
			_, err = fmt.Fprintf(out, "None lost, none doubled: table %s has all %d acknowledged cells, and %d of the %d in doubt.\n",
				cli.Printable(ledger.Table()), v.Acknowledged, v.Landed, v.InDoubt)
			return err
		})
	})
}

// inLines prints the further lines of an error under its first.
func inLines(err error, advice ...string) error {
	lines := strings.Split(err.Error(), "\n")
	return cli.Advise(errors.New(lines[0]), append(lines[1:], advice...)...)
}
