package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"tabletd/internal/cli"
	"tabletd/internal/offline"
	"tabletd/internal/status"
	"tabletd/internal/wal"
	"tabletd/volume"
)

// storage has the flags of the commands that read a stopped server's volumes.
type storage struct {
	DataDir string         `default:"${data_dir}" help:"The stopped server's data directory."`
	Config  *string        `placeholder:"FILE" help:"The server's site properties, if they name other volumes."`
	Set     []cli.Property `placeholder:"KEY=VALUE" sep:"none" help:"A site property, which overrides --config. May be repeated."`
	JSON    bool           `name:"json" help:"Print the report as one JSON object."`
}

func (s *storage) options() (offline.Options, error) {
	properties, err := (&serveCommand{Config: s.Config, Set: s.Set}).properties()
	return offline.Options{FS: volume.Local(), DataDir: s.DataDir, Properties: properties}, err
}

// print writes a report in the form asked for.
func (s *storage) print(out io.Writer, view interface{ writeText(*bytes.Buffer) }) error {
	if s.JSON {
		return cli.WriteJSON(out, view)
	}
	var text bytes.Buffer
	view.writeText(&text)
	_, err := text.WriteTo(out)
	return err
}

type checkCommand struct{ storage }

func (*checkCommand) Help() string {
	return "It reads the catalog, and every file and log that a tablet refers to, and changes nothing. " +
		"It exits with 1 if it finds damage. Orphans are no damage."
}

func (c *checkCommand) Run(ctx context.Context, out io.Writer) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	r, err := offline.Check(ctx, options)
	if err != nil {
		return err
	}
	err = c.print(out, &checkView{
		Tables: r.Tables, Tablets: r.Tablets, Files: r.Files, FileBytes: r.FileBytes, Logs: r.Logs,
		Problems: viewEach(r.Problems, viewDamage),
		Orphans:  viewEach(r.Orphans, func(o offline.Orphan) orphanView { return orphanView{cli.Printable(o.Path), o.Fate} }),
	})
	if len(r.Problems) > 0 { // whether or not anyone read the report
		return cli.Advise(errors.New("the check found damage"), repairsFor(r.Problems)...)
	}
	return err
}

var repairs = map[offline.Kind]string{
	offline.DamagedCatalog:   "For the catalog: check --data-dir, or restore the directory from a copy. Salvage cannot rebuild a catalog.",
	offline.MissingVolume:    "For a volume: mount it, and give the server's --config or --set. If it is gone for good: tabletd salvage --drop-file NAME --drop-log ID",
	offline.MissingFile:      "For a file: put back a copy, or give up its cells with: tabletd salvage --drop-file NAME",
	offline.DamagedFile:      "For a file: put back a copy, or give up its cells with: tabletd salvage --drop-file NAME",
	offline.DamagedLog:       "For a log: see what can be recovered with: tabletd salvage --dry-run",
	offline.DamagedObjectLog: "For a log in an object store, which salvage cannot repair: put back its objects. Or move the rest away, and give up its writes with: tabletd salvage --drop-log ID",
	offline.Unreadable:       "What is unreadable may be intact: remove the cause, and check again.",
}

func repairsFor(problems []offline.Problem) (advice []string) {
	for _, p := range problems {
		if !slices.Contains(advice, repairs[p.Kind]) {
			advice = append(advice, repairs[p.Kind])
		}
	}
	return advice
}

// viewEach gives an empty list, not null, for no items.
func viewEach[T, V any](items []T, view func(T) V) []V {
	views := make([]V, len(items))
	for i, item := range items {
		views[i] = view(item)
	}
	return views
}

type checkView struct {
	Tables    int          `json:"tables"`
	Tablets   int          `json:"tablets"`
	Files     int          `json:"files"`
	FileBytes int64        `json:"fileBytes"`
	Logs      int          `json:"logs"`
	Problems  []damageView `json:"problems"`
	Orphans   []orphanView `json:"orphans"`
}

type orphanView struct {
	Path string       `json:"path"`
	Fate offline.Fate `json:"fate"`
}

var fates = map[offline.Fate]string{
	offline.Removed: "the server will remove it",
	offline.Kept:    "kept by salvage; the server leaves it alone",
	offline.Unknown: "not known to the catalog; the server leaves it alone",
}

func (v *checkView) writeText(text *bytes.Buffer) {
	for _, p := range v.Problems {
		p.writeText(text)
	}
	for _, o := range v.Orphans {
		fmt.Fprintf(text, "orphan: %s (%s)\n", o.Path, fates[o.Fate])
	}
	fmt.Fprintf(text, "Checked tables: %d, tablets: %d, files: %d (%d bytes), logs: %d. Problems: %d. Orphans: %d.\n",
		v.Tables, v.Tablets, v.Files, v.FileBytes, v.Logs, len(v.Problems), len(v.Orphans))
}

type damageView struct {
	Kind    offline.Kind   `json:"kind"`
	Path    string         `json:"path"`
	Message string         `json:"message"`
	Losses  []lossView     `json:"losses"`
	Tablets []affectedView `json:"tablets"`
}

func viewDamage(p offline.Problem) damageView {
	return damageView{p.Kind, cli.Printable(p.Path), cli.Printable(p.Message), viewEach(p.Losses, viewLoss), viewEach(p.Tablets, viewAffected)}
}

func (v damageView) writeText(text *bytes.Buffer) {
	fmt.Fprintf(text, "%s: %s\n  %s\n", v.Kind, v.Path, v.Message)
	for _, loss := range v.Losses {
		fmt.Fprintf(text, "  %v\n", loss)
	}
	for _, t := range v.Tablets {
		fmt.Fprintf(text, "  affects %v\n", t)
	}
}

type lossView struct {
	File   string `json:"file"`
	Offset int64  `json:"offset"`
	Bytes  int64  `json:"bytes"`
	Reason string `json:"reason"`
}

func viewLoss(l wal.Loss) lossView {
	return lossView{cli.Printable(l.File), l.Offset, l.Bytes, cli.Printable(l.Reason)}
}

func (v lossView) String() string {
	if v.Bytes == 0 {
		return fmt.Sprintf("lost an unknown length of %s: %s", v.File, v.Reason)
	}
	return fmt.Sprintf("lost %d bytes at offset %d of %s: %s", v.Bytes, v.Offset, v.File, v.Reason)
}

type affectedView struct {
	Table string `json:"table"`
	ID    string `json:"id"`
	status.Rows

	text string
}

func viewAffected(t offline.Tablet) affectedView {
	table, rows := cli.Printable(t.Table), status.NewRows(t.Rows.PrevEndRow, t.Rows.EndRow)
	return affectedView{table, t.ID.String(), rows, fmt.Sprintf("table %s, tablet %s, rows %s", table, t.ID, rows.Range())}
}

func (v affectedView) String() string { return v.text }
