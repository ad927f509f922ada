package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"text/tabwriter"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/cli"
	"tabletd/internal/codec"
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
			return c.writeText(out, tablets)
		}
		views := make([]tabletView, len(tablets))
		for i, t := range tablets {
			views[i] = viewTablet(t)
		}
		return cli.WriteJSON(out, views)
	})
}

func (c *tabletsCommand) writeText(out io.Writer, tablets []*admin.TabletInfo) error {
	var text, failures bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(columns, "TABLET\tROWS\tSTATE\tFILES\tSPILLS\tFAILING") // into memory, as below
	for _, t := range tablets {
		rows, failing := "("+cli.FormatEnd(t.PrevEndRow, "-inf")+", "+cli.FormatEnd(t.EndRow, "+inf")+"]", "-"
		if f := t.MajcFailure; f != nil {
			failing = "majc"
			fmt.Fprintf(&failures, "\n%s fails major compactions %s\n  %s\n", rows, cli.Printable(cli.FailureHistory(f)), cli.Printable(f.Message))
		}
		if f := t.Failure; f != nil {
			failing = cli.Printable(f.Reason)
			fmt.Fprintf(&failures, "\n%s fails %s\n  %s\n  %s\n", rows, cli.Printable(cli.FailureHistory(f)), cli.Printable(f.Message), cli.Printable(cli.RepairAdvice(f, c.Table)))
		}
		_, _ = fmt.Fprintf(columns, "%s\t%s\t%s\t%d\t%d\t%s\n", catalog.TabletID(t.ID), rows, cli.Printable(t.State), t.Files, t.Spills, failing)
	}
	_ = columns.Flush()
	_, err := io.Copy(out, io.MultiReader(&text, &failures))
	return err
}

type tabletView struct {
	ID            string       `json:"id"`
	PrevEndRow    *string      `json:"prevEndRow"`
	EndRow        *string      `json:"endRow"`
	Server        string       `json:"server"`
	State         string       `json:"state"`
	Files         int32        `json:"files"`
	FileBytes     int64        `json:"fileBytes"`
	Spills        int32        `json:"spills"`
	SpilledBytes  int64        `json:"spilledBytes"`
	MemtableBytes int64        `json:"memtableBytes"`
	ReservedBytes int64        `json:"reservedBytes"`
	FlushID       int64        `json:"flushId"`
	Failure       *failureView `json:"failure"`
	MajcFailure   *failureView `json:"majcFailure"`
}

type failureView struct {
	Reason    string       `json:"reason"`
	Message   string       `json:"message"`
	Since     string       `json:"since"`
	Attempts  int32        `json:"attempts"`
	NextRetry *string      `json:"nextRetry"`
	Property  string       `json:"property,omitempty"`
	Iterator  string       `json:"iterator,omitempty"`
	Key       *cli.KeyView `json:"key,omitempty"`
}

func viewTablet(t *admin.TabletInfo) tabletView {
	return tabletView{
		ID: catalog.TabletID(t.ID).String(), PrevEndRow: viewEnd(t.PrevEndRow), EndRow: viewEnd(t.EndRow),
		Server: cli.Printable(t.Server), State: cli.Printable(t.State), FlushID: t.FlushId,
		Files: t.Files, FileBytes: t.FileBytes, Spills: t.Spills, SpilledBytes: t.SpilledBytes,
		MemtableBytes: t.MemtableBytes, ReservedBytes: t.ReservedBytes,
		Failure: viewFailure(t.Failure), MajcFailure: viewFailure(t.MajcFailure),
	}
}

func viewEnd(row []byte) *string {
	if row == nil {
		return nil
	}
	return new(cell.Escape(row))
}

func viewFailure(f *admin.Failure) *failureView {
	if f == nil {
		return nil
	}
	v := &failureView{
		Reason: cli.Printable(f.Reason), Message: cli.Printable(f.Message), Since: cli.FormatTime(f.SinceMs), Attempts: f.Attempts,
		Property: cli.Printable(f.GetProperty()), Iterator: cli.Printable(f.GetIterator()),
	}
	if f.NextRetryMs != nil {
		v.NextRetry = new(cli.FormatTime(*f.NextRetryMs))
	}
	if f.Key != nil {
		v.Key = new(cli.ViewKey(codec.KeyFromProxy(f.Key)))
	}
	return v
}
