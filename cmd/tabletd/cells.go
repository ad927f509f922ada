package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/cli"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

type createCommand struct {
	Table string `arg:"" help:"Letters, digits and underscores, after NAMESPACE. if it is in one."`
	connection
}

func (c *createCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(client *thrift.Client) error {
		const keepOneVersion = true
		return client.Proxy.CreateTable(ctx, client.Credential, c.Table, keepOneVersion, proxy.TimeType_MILLIS)
	})
}

type putCommand struct {
	Table      string      `arg:""`
	Row        cli.Escaped `arg:""`
	Family     cli.Escaped `arg:""`
	Qualifier  cli.Escaped `arg:""`
	Value      cli.Escaped `arg:""`
	Visibility cli.Escaped `placeholder:"LABEL" help:"Who may read the cell, such as 'staff&(red|blue)'."`
	Timestamp  *int64      `placeholder:"NUMBER" help:"Without it, the server assigns one."`
	connection
}

func (*putCommand) Help() string {
	return `Type any byte as \xNN, and a backslash as \\. Put -- before arguments that start with a dash and are not numbers.`
}

func (c *putCommand) Run(ctx context.Context) error {
	update := cell.Update{Family: c.Family, Qualifier: c.Qualifier, Visibility: c.Visibility, Value: c.Value}
	if c.Timestamp != nil {
		update.Timestamp, update.HasTimestamp = *c.Timestamp, true
	}
	return c.with(ctx, func(client *thrift.Client) error {
		return client.Write(ctx, c.Table, []cell.Mutation{{Row: c.Row, Updates: []cell.Update{update}}})
	})
}

type scanCommand struct {
	Table string      `arg:""`
	Begin cli.Escaped `placeholder:"ROW" help:"The first row to print."`
	End   cli.Escaped `placeholder:"ROW" help:"The last row to print."`
	Auths *string     `placeholder:"A,B" help:"Read with these authorizations, or with '' none, instead of all the user's."`
	JSON  bool        `name:"json" help:"Print one JSON object for each cell, a line each."`
	connection
}

func (c *scanCommand) Run(ctx context.Context, out io.Writer) error {
	options, err := c.options()
	if err != nil {
		return usageError(err)
	}
	return c.with(ctx, func(client *thrift.Client) error {
		buffered := bufio.NewWriter(out)
		show := cli.CellPrinter(buffered, c.JSON)
		for entry, err := range client.Scan(ctx, c.Table, options) {
			if err == nil {
				err = show(entry)
			}
			if err != nil {
				return cmp.Or(err, buffered.Flush())
			}
		}
		return buffered.Flush()
	})
}

func (c *scanCommand) options() (*proxy.ScanOptions, error) {
	if c.End != nil && bytes.Compare(c.Begin, c.End) > 0 {
		return nil, errors.New("--begin sorts after --end")
	}
	options := &proxy.ScanOptions{Range: &proxy.Range{StartInclusive: true}}
	if c.Begin != nil {
		options.Range.Start = &proxy.Key{Row: c.Begin, Timestamp: cell.MaxTimestamp}
	}
	if c.End != nil {
		nextRow := slices.Concat(c.End, cli.Escaped{0})
		options.Range.Stop = &proxy.Key{Row: nextRow, Timestamp: cell.MaxTimestamp}
	}
	if c.Auths == nil {
		return options, nil
	}
	options.Authorizations = [][]byte{}
	for _, text := range strings.FieldsFunc(*c.Auths, func(r rune) bool { return r == ',' }) {
		authorization, err := cell.Unescape(text)
		if err != nil {
			return nil, fmt.Errorf("--auths: %w", err)
		}
		options.Authorizations = append(options.Authorizations, authorization)
	}
	slices.SortFunc(options.Authorizations, bytes.Compare)
	options.Authorizations = slices.CompactFunc(options.Authorizations, bytes.Equal) // Thrift refuses a set with repeats
	return options, nil
}
