package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/dustin/go-humanize"

	"tabletd/internal/backup"
	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/volume"
)

// backupFlags are those of every command on a backup.
type backupFlags struct {
	Directory string `arg:"" help:"The backup's directory, on this machine."`
	JSON      bool   `name:"json" help:"Print the report as one JSON object."`
}

// run carries out an operation until a signal, shows its progress on a terminal,
// and prints its report.
func (f *backupFlags) run(ctx context.Context, out io.Writer, allowDamage bool, afterSignal string,
	operation func(context.Context, backup.Options) (*backup.Report, error), summary func(*backup.Report) string,
) error {
	if f.Directory == "" {
		return usageError(errors.New("the backup's directory is empty text"))
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends one that hangs
	options := backup.Options{FS: volume.Local(), Dir: f.Directory, AllowDamage: allowDamage}
	var progress atomic.Value
	progress.Store("starting")
	options.Progress = func(stage string, done, total int64) {
		progress.Store(fmt.Sprintf("%s, %s of %s", stage, humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total))))
	}
	var r *backup.Report
	err := cli.WithProgress(ctx, f.Directory, func(context.Context) string { return progress.Load().(string) }, func() (err error) {
		r, err = operation(ctx, options)
		return err
	})
	if r == nil && ctx.Err() != nil {
		return cli.Advise(errors.New("stopped by a signal"), afterSignal)
	} else if r == nil {
		return err
	}
	r.Warnings = viewEach(r.Warnings, cli.Printable)
	r.Problems = viewEach(r.Problems, func(p backup.Problem) backup.Problem {
		return backup.Problem{Name: cli.Printable(p.Name), Message: cli.Printable(p.Message)}
	})
	r.Instance = cli.Printable(r.Instance)
	var printErr error
	if f.JSON {
		printErr = cli.WriteJSON(out, r)
	} else {
		for _, warning := range r.Warnings {
			cli.Warn("%s", warning)
		}
		lines := viewEach(r.Problems, backup.Problem.Error)
		if err == nil {
			lines = append(lines, summary(r))
		}
		_, printErr = fmt.Fprintln(out, strings.Join(lines, "\n"))
	}
	return cmp.Or(err, printErr) // whether or not anyone read the report
}

func describeBackup(r *backup.Report) string {
	return fmt.Sprintf("instance %s as of %s. Tables: %d, tablets: %d, pieces: %d (%s).",
		r.Instance, cli.FormatTime(r.Taken.UnixMilli()), r.Tables, r.Tablets, r.Pieces, humanize.IBytes(uint64(r.Bytes)))
}

type backupCommand struct {
	backupFlags
	Replace     bool `help:"Take the place of a backup of another instance, or of a later state of this one."`
	AllowDamage bool `help:"Finish even if the server has missing or damaged files or logs."`
	connection
}

func (*backupCommand) Help() string {
	return "The copy is of one instant, needs no flush, and holds no write back. What the directory already has is not copied again. " +
		"The directory keeps one backup, and the previous one stays whole until the new one is. It needs the system permission."
}

func (c *backupCommand) Run(ctx context.Context, out io.Writer) error {
	const afterSignal = "An earlier backup in the directory is whole. Run the command again to go on."
	return c.with(ctx, func(client *thrift.Client) error {
		err := c.run(ctx, out, c.AllowDamage, afterSignal, func(ctx context.Context, o backup.Options) (*backup.Report, error) {
			return backup.Take(ctx, backup.TakeOptions{Options: o, Server: client.Admin, Credential: client.Credential, Replace: c.Replace})
		}, func(r *backup.Report) string {
			return fmt.Sprintf("Backed up %s\nCopied pieces: %d (%s). The rest were there already.", describeBackup(r), r.CopiedPieces, humanize.IBytes(uint64(r.CopiedBytes)))
		})
		switch {
		case errors.Is(err, backup.ErrDamage):
			return cli.Advise(err, "Repair the server, or copy what is left with --allow-damage.",
				"Give that a new directory if this one has a backup: it may hold what the server has lost.")
		case errors.Is(err, backup.ErrNotItsBackup):
			return cli.Advise(err, "Choose another directory, or give up that backup with --replace.")
		}
		return err
	})
}

type verifyBackupCommand struct{ backupFlags }

func (*verifyBackupCommand) Help() string {
	return "It reads every byte of the backup, needs no server, and changes nothing. It exits with 1 if anything is missing or damaged."
}

func (c *verifyBackupCommand) Run(ctx context.Context, out io.Writer) error {
	err := c.run(ctx, out, false, "Nothing was changed.", backup.Verify, func(r *backup.Report) string { return "Verified " + describeBackup(r) })
	if errors.Is(err, backup.ErrDamage) {
		return cli.Advise(err, "Another backup into the same directory replaces damaged pieces.",
			"If the server is gone, `tabletd restore --allow-damage` restores what is left.")
	}
	return err
}

type restoreCommand struct {
	backupFlags
	DataDir     string `default:"${data_dir}" help:"The data directory to fill. It must be empty, or not exist."`
	AllowDamage bool   `help:"Restore what is left of a backup with missing or damaged pieces."`
}

func (*restoreCommand) Help() string {
	return "It verifies the whole backup first. The result is a new instance with the same tables, users and passwords, " +
		"and with all its files in the data directory."
}

func (c *restoreCommand) Run(ctx context.Context, out io.Writer) error {
	const afterSignal = "Empty the data directory, and run the command again."
	err := c.run(ctx, out, c.AllowDamage, afterSignal, func(ctx context.Context, o backup.Options) (*backup.Report, error) {
		return backup.Restore(ctx, o, c.DataDir)
	}, func(r *backup.Report) string {
		next := "serve"
		if len(r.Problems) > 0 {
			next = "check"
		}
		return fmt.Sprintf("Restored %s\nIt is now instance %s, with the same users and passwords.\n"+
			"If root's password is lost: tabletd reset-password --data-dir %[3]s\nNext: tabletd %[4]s --data-dir %[3]s",
			describeBackup(r), r.NewInstance, status.ShellWord(c.DataDir), next)
	})
	if errors.Is(err, backup.ErrDamage) {
		return cli.Advise(err, "Use another backup, or restore what is left with --allow-damage.")
	}
	return err
}
