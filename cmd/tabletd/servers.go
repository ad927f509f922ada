package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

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

type moveCommand struct {
	Table string      `arg:""`
	Row   cli.Escaped `required:"" placeholder:"ROW" help:"Move the tablet that holds this row."`
	To    string      `required:"" placeholder:"HOST:PORT" help:"The new server, as tabletd servers lists it."`
	waiting
}

func (c *moveCommand) Run(ctx context.Context) error {
	return c.attempt(ctx, "move", c.Table, func(ctx context.Context, client *thrift.Client, waitMs int64) error {
		return client.Admin.Move(ctx, client.Credential, c.Table, c.Row, c.To, waitMs)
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
	return c.within(ctx, func(ctx context.Context, client *thrift.Client) error {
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
