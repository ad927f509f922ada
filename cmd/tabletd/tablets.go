package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

type tabletsCommand struct {
	Table string `arg:""`
	JSON  bool   `name:"json" help:"Print a JSON array, in row order."`
	connection
}

func (c *tabletsCommand) Run(ctx context.Context, out io.Writer) error {
	return c.with(ctx, func(client *thrift.Client) error {
		tablets, err := client.Admin.Tablets(ctx, client.Credential, c.Table)
		if err != nil {
			return err
		}
		if !c.JSON {
			return writeTablets(out, tablets)
		}
		views := make([]status.Tablet, len(tablets))
		for i, t := range tablets {
			views[i] = status.NewTablet(t)
		}
		return cli.WriteJSON(out, views)
	})
}

func writeTablets(out io.Writer, tablets []*admin.TabletInfo) error {
	var text, failures bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	heading := "TABLET\tROWS\tSTATE\tFILES\tSPILLS\tSERVER\tFAILING"
	withStandbys := slices.ContainsFunc(tablets, func(t *admin.TabletInfo) bool {
		return t.GetWantedStandbys() > 0 || slices.ContainsFunc(t.Copies, (*admin.TabletCopy).GetStandby)
	})
	if withStandbys {
		heading += "\tSTANDBYS"
	}
	_, _ = fmt.Fprintln(columns, heading) // into memory, as below
	var reasons []string
	var notes status.Notes
	for _, info := range tablets {
		t, failing := status.NewTablet(info), "-"
		if f := t.MajcFailure; f != nil {
			failing = "majc"
			fmt.Fprintf(&failures, "\n%s fails major compactions %s\n  %s\n", t.Range(), f.History(), f.Message)
		}
		if f := t.Failure; f != nil {
			failing = f.Reason
			fmt.Fprintf(&failures, "\n%s fails %s\n  %s\n  To repair: %s\n", t.Range(), f.History(), f.Message, status.RepairTablet(info))
		}
		// Many tablets wait for one server, so each reason is given once.
		if t.Reason != "" && !slices.Contains(reasons, t.Reason) {
			reasons = append(reasons, t.Reason)
			fmt.Fprintf(&failures, "\n%s: %s\n", t.State, t.Reason)
		}
		line := fmt.Sprintf("%s\t%s\t%s\t%d\t%d\t%s\t%s", t.ID, t.Range(), t.State, t.Files, t.Spills, cmp.Or(t.Server, "-"), failing)
		if withStandbys {
			line += "\t" + t.DescribeStandbys()
		}
		_, _ = fmt.Fprintln(columns, line)
		if m := t.Move; m != nil {
			notes.Add(fmt.Sprintf("%s is moving to %s: %s, %s", t.Range(), m.Target, m.State, m.Progress()))
		}
		for _, c := range info.Copies {
			notes.Add(status.NewCopy(c).Failure())
		}
	}
	failures.WriteString(notes.String())
	_ = columns.Flush()
	_, err := io.Copy(out, io.MultiReader(&text, &failures))
	return err
}
