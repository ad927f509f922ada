package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"tabletd/internal/catalog/etcd"
	"tabletd/internal/cli"
	"tabletd/internal/config"
	"tabletd/internal/migrate"
	"tabletd/volume"
)

type migrateCommand struct {
	DataDir  string         `default:"${data_dir}" help:"The stopped server's data directory, which becomes the first server's."`
	Etcd     []string       `required:"" placeholder:"HOST:PORT" help:"The members of etcd."`
	Instance string         `required:"" placeholder:"NAME" help:"The cluster's name in etcd, which must be free."`
	Config   *string        `placeholder:"FILE" help:"The cluster's site properties, which name its shared volumes."`
	Set      []cli.Property `placeholder:"KEY=VALUE" sep:"none" help:"A site property, which overrides --config. May be repeated."`
}

func (*migrateCommand) Help() string {
	return "It moves the catalog to etcd, and copies files and logs to the shared volumes, if there are any. " +
		"It can be stopped at any point, and run again. There is no way back, so take a backup first."
}

func (c *migrateCommand) Run(ctx context.Context, out io.Writer) error {
	limits, err := c.limits()
	if err != nil {
		return err
	}
	options, err := etcd.OptionsFrom(limits)
	if err != nil {
		return err
	}
	options.Endpoints, options.Instance, options.Logger = c.Etcd, c.Instance, slog.New(slog.DiscardHandler)
	store, err := etcd.Open(ctx, options)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // every write has been answered

	var progress atomic.Value
	progress.Store("starting")
	var r *migrate.Report
	err = cli.WithProgress(ctx, c.DataDir, func(context.Context) string { return progress.Load().(string) }, func() (err error) {
		r, err = migrate.Run(ctx, migrate.Options{FS: volume.Local(), DataDir: c.DataDir, Store: store, Limits: limits, Progress: func(done, total int64) {
			progress.Store(fmt.Sprintf("copied %s of %s", humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total))))
		}})
		return err
	})
	if errors.Is(err, migrate.ErrDamaged) {
		return cli.Advise(err, "See what is wrong with: tabletd check", "Repair it, and migrate again.")
	} else if err != nil {
		return err
	}
	return c.print(out, r)
}

func (c *migrateCommand) limits() (config.Server, error) {
	properties, err := (&serveCommand{Config: c.Config, Set: c.Set}).properties()
	if err != nil {
		return config.Server{}, err
	}
	// A misspelt instance.volumes would leave the data private.
	warnings, err := config.CheckSite(properties)
	for _, warning := range warnings {
		cli.Warn("%s", warning)
	}
	if err != nil {
		return config.Server{}, err
	}
	return config.ParseServer(properties)
}

func (c *migrateCommand) print(out io.Writer, r *migrate.Report) error {
	var text bytes.Buffer
	if r.Repeated {
		fmt.Fprintf(&text, "Instance %s was already migrated to %s.\n", r.Instance, c.Instance)
	} else {
		fmt.Fprintf(&text, "Migrated instance %s to %s. Tables: %d, tablets: %d.\n", r.Instance, c.Instance, r.Tables, r.Tablets)
	}
	if r.Files+r.Logs > 0 {
		fmt.Fprintf(&text, "Copied to shared volumes: files: %d (%s), logs: %d.\n", r.Files, humanize.IBytes(uint64(r.FileBytes)), r.Logs)
	}
	if r.PrivateFiles+r.PrivateLogs > 0 {
		fmt.Fprintf(&text, "Private to the data directory, whose server alone can serve them: files: %d, logs: %d.\n", r.PrivateFiles, r.PrivateLogs)
	}
	for _, uri := range r.Former {
		fmt.Fprintf(&text, "No longer used, and left as it was: %s\n", cli.Printable(uri))
	}
	fmt.Fprintln(&text, "Start the first server with the same flags, and serve in place of migrate.")
	_, err := text.WriteTo(out)
	return err
}
