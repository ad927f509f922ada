package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"tabletd/internal/cli"
	"tabletd/internal/stress"
)

// soakFlags are those of both soaks.
type soakFlags struct {
	Seed *uint64 `help:"Fixes the cells and the plan, though not the timing; random if not given."`
	Dir  string  `placeholder:"DIR" help:"An empty directory for the data and the servers' log. If not given, a temporary one, which is removed if the soak passes."`
	JSON bool    `name:"json" help:"Print the counts as a JSON object, and the progress on standard error."`
}

// soakRun is what a soak is given.
type soakRun struct {
	program, dir string
	seed         uint64
	progress     io.Writer
}

// run prints the summary that soak returns, and with it what has passed.
func (f soakFlags) run(ctx context.Context, out io.Writer, passed string, soak func(context.Context, soakRun) (fmt.Stringer, error)) (err error) {
	ctx, cancel := untilInterrupt(ctx)
	defer cancel()
	r := soakRun{dir: f.Dir, seed: seedOrRandom(f.Seed), progress: out}
	if r.program, err = os.Executable(); err != nil {
		return err
	}
	if r.dir == "" {
		r.dir, err = os.MkdirTemp("", "tabletd-soak-")
	} else {
		err = os.MkdirAll(r.dir, 0o700)
	}
	if err != nil {
		return err
	}
	if f.JSON {
		r.progress = os.Stderr
	}
	if _, err := fmt.Fprintf(r.progress, "Soaking with seed %d in %s\n", r.seed, cli.Printable(r.dir)); err != nil {
		return err
	}
	summary, err := soak(ctx, r)
	if err != nil {
		return inLines(err, "The data and the servers' log are kept in "+r.dir)
	}
	if f.Dir == "" {
		if err := os.RemoveAll(r.dir); err != nil {
			return err
		}
	}
	if f.JSON {
		return cli.WriteJSON(out, summary)
	}
	_, err = fmt.Fprintf(out, "%v\nPassed: %s.\n", summary, passed)
	return err
}

type soakCommand struct {
	Kills uint16 `default:"1000" help:"How many times to kill -9 the server."`
	Cells uint64 `default:"100000000" help:"How many cells to have acknowledged. Each takes about 40 bytes of disk."`
	soakFlags
}

func (c *soakCommand) Validate() error {
	if c.Cells < 1 || c.Cells > stress.MaxCells {
		return fmt.Errorf("--cells is 1 to %d", uint64(stress.MaxCells))
	}
	return nil
}

func (c *soakCommand) Run(ctx context.Context, out io.Writer) error {
	return c.run(ctx, out, "none lost, none doubled", func(ctx context.Context, r soakRun) (fmt.Stringer, error) {
		summary, err := stress.Soak(ctx, stress.SoakOptions{
			Program: r.program, Env: os.Environ(), Dir: r.dir, Kills: int(c.Kills), Cells: c.Cells, Seed: r.seed, Progress: r.progress,
		})
		return struct {
			stress.Summary
			Seconds float64 `json:"seconds"`
		}{summary, summary.Took.Seconds()}, err
	})
}

type clusterSoakCommand struct {
	Faults uint16 `default:"200" help:"How many faults to inflict. Each takes about 4 seconds."`
	Volume string `default:"s3" enum:"s3,file,private" help:"Where files and logs go: s3, a SeaweedFS of its own; file, a directory that the servers share; or private, a directory for each, between which tablets are moved all the time."`
	soakFlags
}

func (c *clusterSoakCommand) Validate() error {
	if c.Faults < 1 {
		return errors.New("--faults is at least 1")
	}
	return nil
}

func (c *clusterSoakCommand) Run(ctx context.Context, out io.Writer) error {
	return c.run(ctx, out, "none lost, none doubled, linearizable, nothing leaked", func(ctx context.Context, r soakRun) (fmt.Stringer, error) {
		summary, err := stress.SoakCluster(ctx, stress.ClusterOptions{
			Program: r.program, Env: os.Environ(), Dir: r.dir, S3: c.Volume == "s3", Private: c.Volume == "private",
			Faults: int(c.Faults), Seed: r.seed, Progress: r.progress,
		})
		return struct {
			stress.ClusterSummary
			Seconds float64 `json:"seconds"`
		}{summary, summary.Took.Seconds()}, err
	})
}
