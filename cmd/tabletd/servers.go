package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// copyTimeout is long, since the servers themselves end a copy that stalls.
const copyTimeout = 7 * 24 * time.Hour

type serversCommand struct {
	JSON bool `name:"json" help:"Print a JSON array, in the order of the addresses."`
	connection
}

func (c *serversCommand) Run(ctx context.Context, out io.Writer) error {
	return c.with(ctx, func(client *thrift.Client) error {
		found, err := client.Admin.Servers(ctx, client.Credential)
		if err != nil {
			return err
		}
		servers := status.NewServers(found)
		if c.JSON {
			return cli.WriteJSON(out, servers)
		}
		text := status.ServersText(servers)
		for _, s := range servers {
			if s.Error != "" {
				text += fmt.Sprintf("\n%s does not answer: %s\n", s.Address, s.Error)
			}
		}
		_, err = io.WriteString(out, text)
		return err
	})
}

// copying is with, for a call that may copy tablets. A signal hangs up, which cancels the call.
func (w *waiting) copying(ctx context.Context, afterSignal []string, calls func(context.Context, *thrift.Client) error) error {
	signalled, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithDeadline(signalled, time.Now().Add(time.Duration(w.Wait)).Add(copyTimeout))
	defer cancel()
	err := w.with(ctx, func(client *thrift.Client) error { return calls(ctx, client) })
	if err != nil && signalled.Err() != nil {
		return cli.Advise(errors.New("stopped by a signal"), afterSignal...)
	}
	return err
}

type moveCommand struct {
	Table string      `arg:""`
	Row   cli.Escaped `required:"" placeholder:"ROW" help:"Move the tablet that holds this row."`
	To    string      `required:"" placeholder:"HOST:PORT" help:"The new server, as tabletd servers lists it."`
	waiting
}

func (c *moveCommand) Run(ctx context.Context) error {
	afterSignal := []string{
		"The tablet stays where it was, unless it had just been handed over. To see: tabletd tablets " + status.ShellWord(c.Table),
		"What was copied is kept for tserver.copy.keep.time. Run the command again to go on.",
	}
	return c.copying(ctx, afterSignal, func(ctx context.Context, client *thrift.Client) error {
		return cli.WatchMove(ctx, c.dialAgain, client.Credential, c.Table, c.Row, func() error {
			return cli.ExplainRefusal(client.Admin.Move(ctx, client.Credential, c.Table, c.Row, c.To, time.Duration(c.Wait).Milliseconds()), c.Table)
		})
	})
}

type drainCommand struct {
	Address string `arg:"" name:"server" help:"The server to empty, as tabletd servers lists it."`
	Cancel  bool   `help:"End the drain instead, so that the server takes tablets again."`
	waiting
}

func (c *drainCommand) Validate() error {
	if c.Cancel && c.Wait != 0 {
		return errors.New("--cancel takes no --wait")
	}
	return nil
}

func (c *drainCommand) Run(ctx context.Context) error {
	afterSignal := []string{"A drain that has begun goes on without this command. To end it: tabletd drain --cancel " + status.ShellWord(c.Address)}
	return c.copying(ctx, afterSignal, func(ctx context.Context, client *thrift.Client) error {
		options := &admin.DrainOptions{WaitMs: new(time.Duration(c.Wait).Milliseconds()), Cancel: &c.Cancel}
		return cli.WatchDrain(ctx, c.dialAgain, client.Credential, c.Address, func() error {
			err := client.Admin.Drain(ctx, client.Credential, c.Address, options)
			if _, failed := errors.AsType[*admin.Unavailable](err); failed && !c.Cancel && c.draining(ctx, client) {
				_, said := cli.ServerError(err)
				return cli.Advise(said, cli.StillDraining(c.Address))
			}
			return cli.ExplainRefusedDrain(err, c.Address)
		})
	})
}

// draining is false if it cannot tell.
func (c *drainCommand) draining(ctx context.Context, client *thrift.Client) bool {
	servers, _ := client.Admin.Servers(ctx, client.Credential)
	return slices.ContainsFunc(servers, func(s *admin.ServerInfo) bool { return s.Address == c.Address && s.State == "draining" })
}
