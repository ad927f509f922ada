// Command tabletd runs a tablet server, and operates one from a terminal.
//
// Invariants:
//   - Results go to standard output; logs and errors go to standard error.
//   - Text from a server or a user is printed only through cell.Escape or cli.Printable.
//   - No secret is taken as an argument, where ps would show it.
//
// The package holds no locks.
package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"tabletd/internal/cli"
)

// commands has one field for each command. The Run method of a field may ask
// for a context.Context and an io.Writer, which is standard output.
type commands struct {
	Serve serveCommand `cmd:"" group:"server" help:"Run a server."`

	Status  statusCommand  `cmd:"" group:"client" help:"Show what is wrong and how to repair it, then tables, memory, log and compactions."`
	Shell   shellCommand   `cmd:"" group:"client" help:"Run the everyday commands of Accumulo's shell."`
	Create  createCommand  `cmd:"" group:"client" help:"Create a table."`
	Put     putCommand     `cmd:"" group:"client" help:"Write one cell."`
	Scan    scanCommand    `cmd:"" group:"client" help:"Print a table's cells."`
	Tablets tabletsCommand `cmd:"" group:"client" help:"Show a table's tablets, and why any of them fail."`
	Flush   flushCommand   `cmd:"" group:"client" help:"Write tablets' memtables to files."`
	Unload  unloadCommand  `cmd:"" group:"client" help:"Flush and close tablets, until load."`
	Load    loadCommand    `cmd:"" group:"client" help:"Open unloaded tablets."`
	Split   splitCommand   `cmd:"" group:"client" help:"Split tablets so that each row ends one."`
	Import  importCommand  `cmd:"" group:"client" help:"Import an export of Accumulo's or tabletd's, or a directory of RFiles."`
	Export  exportCommand  `cmd:"" group:"client" help:"Write a table as RFiles, in a form that Accumulo imports."`
	Config  configCommand  `cmd:"" group:"client" help:"Change, show and check properties."`

	Servers serversCommand `cmd:"" group:"cluster" help:"Show each server's state, tablets, memory and log."`
	Move    moveCommand    `cmd:"" group:"cluster" help:"Move a tablet to another server."`
	Drain   drainCommand   `cmd:"" group:"cluster" help:"Move all tablets off a server, so that it can stop unnoticed."`
	Copies  copiesCommand  `cmd:"" group:"cluster" help:"Show standbys and moves under way, with their progress and lag."`
	Promote promoteCommand `cmd:"" group:"cluster" help:"Give the tablets of a server that is gone for good to their standbys."`

	Check         checkCommand         `cmd:"" group:"offline" help:"Verify the catalog, the files and the logs, and list orphans."`
	Salvage       salvageCommand       `cmd:"" group:"offline" help:"Recover what is left of damaged logs, or give up a lost file."`
	ResetPassword resetPasswordCommand `cmd:"" group:"offline" help:"Set a user's password, from TABLETD_PASSWORD or standard input."`
	Migrate       migrateCommand       `cmd:"" group:"offline" help:"Turn an embedded instance into a cluster."`

	Dump dumpCommand `cmd:"" group:"file" help:"Print, describe or verify an RFile, or one of tabletd's own files."`

	Backup       backupCommand       `cmd:"" group:"backup" help:"Copy a running server into a directory."`
	VerifyBackup verifyBackupCommand `cmd:"" group:"backup" help:"Read all of a backup, and report damage."`
	Restore      restoreCommand      `cmd:"" group:"backup" help:"Fill an empty data directory from a backup."`

	Bench  benchCommand  `cmd:"" group:"testing" help:"Measure a running server's ingest, scans and lookups, in a table of its own."`
	Stress stressCommand `cmd:"" group:"testing" help:"Show that no acknowledged write is lost or doubled."`

	Version    versionCommand    `cmd:"" group:"about" help:"Print the version, and those of the stored formats."`
	Completion completionCommand `cmd:"" group:"about" help:"Print a completion script for bash, zsh or fish."`
}

func main() {
	// A write to a closed pipe then returns EPIPE: a scan can close its scanner,
	// and a server outlives whatever read its log.
	signal.Ignore(syscall.SIGPIPE)
	os.Exit(cli.Report(os.Stderr, run(context.Background(), os.Args[1:], os.Stdout)))
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	parser := kong.Must(new(commands),
		kong.Name("tabletd"),
		kong.Description("A tablet server that speaks Accumulo's Thrift proxy protocol.\n\n"+
			`Type any byte of a row or a cell as \xNN, and a backslash as \\. `+
			"Exit codes: 0 done, 1 failed, 2 wrong usage, 3 refused because minor compactions fail."),
		kong.Groups{"server": "Server:", "client": "With a running server:", "cluster": "With a cluster:", "offline": "With the server stopped:", "file": "With a file:", "backup": "Backups:", "testing": "Testing:", "about": "About this program:", "connection": "Connection:"},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Vars{"data_dir": "./tabletd-data", "address": defaultAddress},
		kong.WithHyphenPrefixedParameters(true),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.BindTo(cli.Output{Writer: stdout}, (*io.Writer)(nil)),
		cli.ExactStrings,
	)
	args, err := translateShellFlags(args)
	if err != nil {
		return usageError(err)
	}
	command, err := parser.Parse(cli.EscapeNegativeNumbers(args))
	if err != nil {
		return usageError(err)
	}
	return command.Run()
}

func usageError(err error) error {
	help := "tabletd --help"
	if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil && parse.Context.Selected() != nil {
		help = parse.Context.Selected().FullPath() + " --help"
	}
	return &cli.ExitError{Err: err, Code: cli.ExitUsage, Advice: []string{"For usage, run: " + help}}
}
