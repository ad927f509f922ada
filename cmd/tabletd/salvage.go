package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"tabletd/internal/cli"
	"tabletd/internal/offline"
)

type salvageCommand struct {
	storage
	DropFile []string `placeholder:"NAME" sep:"none" help:"Give up a missing or damaged file, named as check names it. May be repeated."`
	DropLog  []string `placeholder:"ID" sep:"none" help:"Give up a log whose volume is gone for good. May be repeated."`
	DryRun   bool     `help:"Say what would be lost, and change nothing."`
}

func (*salvageCommand) Help() string {
	return "It replaces each damaged or missing log with what can be read of it, so that its tablets load again. " +
		"It says what is lost before it changes anything, keeps the originals, and is safe to kill and to repeat."
}

func (c *salvageCommand) Run(ctx context.Context, out io.Writer) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	var plan *offline.Plan
	err = offline.Salvage(ctx, offline.SalvageOptions{Options: options, DropFiles: c.DropFile, DropLogs: c.DropLog, DryRun: c.DryRun},
		func(p *offline.Plan) error {
			plan = p
			if err := c.print(out, viewPlan(p)); err != nil {
				// Not wrapped: a closed output must not pass for success here.
				return errors.New("nothing was salvaged, since the report could not be printed: " + err.Error())
			}
			return nil
		})
	if err != nil {
		return err
	}
	if !c.JSON {
		_, _ = fmt.Fprintln(out, c.outcome(plan)) // it is done, read or not
	}
	if len(plan.Unrepaired) > 0 {
		return cli.Advise(errors.New("some logs could not be read, and are left as they are"), repairsFor(plan.Unrepaired)...)
	}
	return nil
}

func (c *salvageCommand) outcome(plan *offline.Plan) string {
	switch {
	case len(plan.Logs)+len(plan.Files) == 0:
		return "Nothing was salvaged or dropped. To look at the files too, run: tabletd check"
	case c.DryRun:
		return "This was a dry run: nothing was changed."
	}
	return "Done. Keep this report: it cannot be printed again."
}

type planView struct {
	Logs       []logRepairView `json:"logs"`
	Tablets    []recoveryView  `json:"tablets"`
	Files      []fileDropView  `json:"files"`
	Unused     []string        `json:"unused"`
	Unrepaired []damageView    `json:"unrepaired"`
}

type logRepairView struct {
	ID      string     `json:"id"`
	KeptAs  string     `json:"keptAs,omitempty"`
	Losses  []lossView `json:"losses"`
	Records int        `json:"records"`
	Surplus int        `json:"surplus"`
}

type recoveryView struct {
	affectedView
	FlushedSeq uint64    `json:"flushedSeq"`
	LastSeq    uint64    `json:"lastSeq"`
	LastClock  int64     `json:"lastClock"`
	Missing    []gapView `json:"missing"`
}

type gapView struct {
	First     uint64 `json:"first"`
	Last      uint64 `json:"last"`
	FromClock int64  `json:"fromClock"`
	ToClock   int64  `json:"toClock"`
}

type fileDropView struct {
	Path    string         `json:"path"`
	KeptAs  string         `json:"keptAs,omitempty"`
	Cause   string         `json:"cause"`
	Tablets []affectedView `json:"tablets"`
}

func viewPlan(p *offline.Plan) *planView {
	return &planView{
		Logs: viewEach(p.Logs, func(l offline.LogRepair) logRepairView {
			return logRepairView{cli.Printable(string(l.ID)), cli.Printable(l.KeptAs), viewEach(l.Losses, viewLoss), l.Records, l.Surplus}
		}),
		Tablets: viewEach(p.Tablets, func(r offline.Recovery) recoveryView {
			return recoveryView{viewAffected(r.Tablet), r.FlushedSeq, r.LastSeq, r.LastClock, viewEach(r.Missing, func(g offline.Gap) gapView { return gapView(g) })}
		}),
		Files: viewEach(p.Files, func(f offline.FileDrop) fileDropView {
			return fileDropView{cli.Printable(f.Path), cli.Printable(f.KeptAs), cli.Printable(f.Cause), viewEach(f.Tablets, viewAffected)}
		}),
		Unused: viewEach(p.Unused, cli.Printable), Unrepaired: viewEach(p.Unrepaired, viewDamage),
	}
}

const (
	gapsNote = `Each write to a tablet takes one sequence number. Two things cannot be known:
  - whether a tablet had writes after the last one recovered;
  - whether a missing number was an acknowledged write, since one that failed or was not logged takes a number too.
`
	dropNote = "The cells of a dropped file are lost, and older cells that it deleted or overwrote may show again.\n"
)

func (v *planView) writeText(text *bytes.Buffer) {
	writeKept := func(path string) {
		if path != "" {
			fmt.Fprintf(text, "  the original is kept as %s\n", path)
		}
	}
	for _, l := range v.Logs {
		fmt.Fprintf(text, "log %s: unflushed records recovered: %d; repeated or failed ones left out: %d\n", l.ID, l.Records, l.Surplus)
		for _, loss := range l.Losses {
			fmt.Fprintf(text, "  %v\n", loss)
		}
		writeKept(l.KeptAs)
	}
	for _, t := range v.Tablets {
		fmt.Fprintf(text, "%v: flushed through %d, recovered through %d (timestamp %d)\n", t.affectedView, t.FlushedSeq, t.LastSeq, t.LastClock)
		for _, g := range t.Missing {
			fmt.Fprintf(text, "  missing %d to %d (timestamps %d to %d)\n", g.First, g.Last, g.FromClock, g.ToClock)
		}
	}
	if len(v.Tablets) > 0 {
		text.WriteString(gapsNote)
	}
	for _, f := range v.Files {
		fmt.Fprintf(text, "drop %s\n  %s\n", f.Path, f.Cause)
		writeKept(f.KeptAs)
		for _, t := range f.Tablets {
			fmt.Fprintf(text, "  affects %v\n", t)
		}
	}
	if len(v.Files) > 0 {
		text.WriteString(dropNote)
	}
	for _, name := range v.Unused {
		fmt.Fprintf(text, "no tablet refers to %s: it was dropped already, or the name is wrong\n", name)
	}
	for _, p := range v.Unrepaired {
		p.writeText(text)
	}
}
