package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/internal/cli"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// waiting has the flags of a command that failing minor compactions can refuse.
type waiting struct {
	Wait cli.Duration `placeholder:"DURATION" help:"Keep trying this long for a repair. Without it, make one attempt."`
	connection
}

func (w *waiting) attempt(ctx context.Context, operation, table string, call func(ctx context.Context, client *thrift.Client, waitMs int64) error) error {
	ctx, cancel := context.WithDeadline(ctx, time.Now().Add(time.Duration(w.Wait)).Add(callTimeout))
	defer cancel()
	return w.with(ctx, func(client *thrift.Client) error {
		return cli.Watch(ctx, w.dialAgain, client.Credential, operation, table, func() error {
			return cli.ExplainRefusal(call(ctx, client, time.Duration(w.Wait).Milliseconds()), table)
		})
	})
}

// selection has the arguments of a command on some of a table's tablets.
type selection struct {
	Table string      `arg:""`
	Row   cli.Escaped `placeholder:"ROW" help:"Only the tablet that holds this row. Without it, all."`
	waiting
}

type tabletCall func(*admin.TabletAdminClient, context.Context, []byte, string, *admin.TabletOptions) error

func (s *selection) apply(ctx context.Context, operation string, call tabletCall) error {
	return s.attempt(ctx, operation, s.Table, func(ctx context.Context, client *thrift.Client, waitMs int64) error {
		return call(client.Admin, ctx, client.Credential, s.Table, &admin.TabletOptions{Row: s.Row, WaitMs: &waitMs})
	})
}

type (
	flushCommand  struct{ selection }
	unloadCommand struct{ selection }
	loadCommand   struct{ selection }
)

func (c *flushCommand) Run(ctx context.Context) error {
	return c.apply(ctx, "flush", (*admin.TabletAdminClient).Flush)
}

func (c *unloadCommand) Run(ctx context.Context) error {
	var unloaded int
	err := c.apply(ctx, "unload", func(service *admin.TabletAdminClient, ctx context.Context, credential []byte, table string, options *admin.TabletOptions) error {
		err := service.Unload(ctx, credential, table, options)
		if _, refused := errors.AsType[*admin.Refused](err); refused && c.Row == nil {
			// Tablets close one by one, so a late refusal can leave some out of service.
			tablets, _ := service.Tablets(ctx, credential, table) // only for the advice
			unloaded = len(slices.DeleteFunc(tablets, func(t *admin.TabletInfo) bool { return t.State != "unloaded" }))
		}
		return err
	})
	if exit, ok := errors.AsType[*cli.ExitError](err); ok && unloaded > 0 {
		exit.Advice = append(exit.Advice, fmt.Sprintf("Other tablets are unloaded (%d). To serve them meanwhile: tabletd load %s", unloaded, c.Table))
	}
	return err
}

func (c *loadCommand) Run(ctx context.Context) error {
	return c.apply(ctx, "load", (*admin.TabletAdminClient).Load)
}

type splitCommand struct {
	Table  string        `arg:""`
	Rows   []cli.Escaped `arg:"" optional:"" name:"row"`
	File   *string       `placeholder:"FILE" help:"Take the rows from this file, one on each line."`
	Base64 bool          `name:"base64" help:"The file's rows are in base64."`
	waiting
}

func (c *splitCommand) Validate() error {
	switch {
	case (c.File == nil) == (len(c.Rows) == 0):
		return errors.New("give either rows or --file")
	case c.Base64 && c.File == nil:
		return errors.New("--base64 needs --file")
	}
	return nil
}

func (c *splitCommand) Run(ctx context.Context) (err error) {
	rows := make([][]byte, len(c.Rows))
	for i, row := range c.Rows {
		rows[i] = row
	}
	if c.File != nil {
		if rows, err = cli.ReadRows(*c.File, c.Base64); err != nil {
			return err
		}
	}
	return c.attempt(ctx, "split", c.Table, func(ctx context.Context, client *thrift.Client, waitMs int64) error {
		return client.Admin.Split(ctx, client.Credential, c.Table, rows, waitMs)
	})
}
