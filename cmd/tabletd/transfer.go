package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// transferring has the arguments of import and export.
type transferring struct {
	Table     string `arg:""`
	Directory string `arg:"" help:"On the server's machine, within its general.import.dirs."`
	JSON      bool   `name:"json" help:"Print the report as one JSON object."`
	waiting
}

type transferCall func(ctx context.Context, client *thrift.Client, directory string, waitMs int64) (*admin.Transferred, error)

func (f *transferring) run(ctx context.Context, out io.Writer, operation string, call transferCall, summary func(*admin.Transferred) string) (err error) {
	directory := f.Directory
	if directory == "" {
		return usageError(errors.New("the directory is empty text"))
	} else if !strings.Contains(directory, ":/") { // the server judges a URI
		if directory, err = filepath.Abs(directory); err != nil {
			return err
		}
	}
	return f.with(ctx, func(client *thrift.Client) error {
		t, err := cli.Transfer(ctx, f.dialAgain, client.Credential, operation, f.Table, directory, func(ctx context.Context) (*admin.Transferred, error) {
			return call(ctx, client, directory, time.Duration(f.Wait).Milliseconds())
		})
		if err != nil {
			return err
		} else if f.JSON {
			t.Warnings = viewEach(t.Warnings, cli.Printable)
			return cli.WriteJSON(out, t)
		}
		_, err = fmt.Fprintln(out, summary(t))
		return err
	})
}

func cellsAndFiles(t *admin.Transferred, preposition string) string {
	return fmt.Sprintf("%s %s %s", status.Count(t.Cells).Of("cell"), preposition, status.Count(t.Files).Of("RFile"))
}

type importCommand struct {
	transferring
	SetTime bool           `help:"Give the cells of a directory of RFiles the time of the import."`
	Set     []cli.Property `sep:"none" placeholder:"KEY=VALUE" help:"Change one of an export's properties."`
	Unset   []string       `sep:"none" placeholder:"KEY" help:"Leave out one of an export's properties."`
	DryRun  bool           `help:"Read the files' indexes, say what will not work, and change nothing."`
}

func (*importCommand) Help() string {
	return "A directory with exportMetadata.zip makes a new table, with the export's splits and properties. " +
		"The *.rf files of any other are added to a table that exists. All is imported or nothing, and the directory is only read."
}

func (c *importCommand) Run(ctx context.Context, out io.Writer) error {
	return c.run(ctx, out, "import", func(ctx context.Context, client *thrift.Client, directory string, waitMs int64) (*admin.Transferred, error) {
		return client.Admin.ImportFiles(ctx, client.Credential, c.Table, directory, &admin.ImportOptions{
			SetTime: &c.SetTime, WaitMs: &waitMs, DryRun: &c.DryRun, ToSet: cli.PropertyMap(c.Set), ToUnset: c.Unset,
		})
	}, func(t *admin.Transferred) string {
		tablets := status.Count(t.Tablets).Of("tablet")
		switch creates := t.Operation == "importTable"; {
		case c.DryRun && creates:
			return fmt.Sprintf("Would create table %s, with %s and up to %s.", c.Table, tablets, cellsAndFiles(t, "from"))
		case c.DryRun:
			return fmt.Sprintf("Would add %s to table %s.", cellsAndFiles(t, "from"), c.Table)
		case creates:
			return fmt.Sprintf("Created table %s, with %s and %s (now %v).", c.Table, tablets, cellsAndFiles(t, "from"), status.Bytes(t.Bytes))
		}
		return fmt.Sprintf("Added %s (now %v) to %s of table %s.", cellsAndFiles(t, "from"), status.Bytes(t.Bytes), tablets, c.Table)
	})
}

type exportCommand struct{ transferring }

func (*exportCommand) Help() string {
	return "It writes the table's RFiles, exportMetadata.zip and distcp.txt, which `tabletd import` and Accumulo's importtable take. " +
		"An online table is flushed first, and goes on serving."
}

func (c *exportCommand) Run(ctx context.Context, out io.Writer) error {
	return c.run(ctx, out, "export", func(ctx context.Context, client *thrift.Client, directory string, waitMs int64) (*admin.Transferred, error) {
		return client.Admin.ExportFiles(ctx, client.Credential, c.Table, directory, waitMs)
	}, func(t *admin.Transferred) string {
		return fmt.Sprintf("Exported table %s, with %s and %s (%v).", c.Table, status.Count(t.Tablets).Of("tablet"), cellsAndFiles(t, "in"), status.Bytes(t.Bytes))
	})
}
