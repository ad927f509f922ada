package main

import (
	"context"
	"io"

	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift"
)

type statusCommand struct {
	JSON bool `name:"json" help:"Print one JSON object."`
	connection
}

func (c *statusCommand) Run(ctx context.Context, out io.Writer) error {
	return c.with(ctx, func(client *thrift.Client) error {
		found, err := client.Admin.Status(ctx, client.Credential)
		if err != nil {
			return err
		}
		report := status.NewReport(found)
		if c.JSON {
			return cli.WriteJSON(out, report)
		}
		_, err = io.WriteString(out, report.Text())
		return err
	})
}
