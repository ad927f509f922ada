package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// oneOrAll has the argument of a command on one table or on all.
type oneOrAll struct {
	Table *string `arg:"" optional:"" help:"Only this table. Without it, all."`
}

// name is empty for all, which an unset variable in a script must not come to mean.
func (o oneOrAll) name() (string, error) {
	if o.Table == nil {
		return "", nil
	} else if *o.Table == "" {
		return "", usageError(errors.New("the table's name is empty text"))
	}
	return *o.Table, nil
}

type copiesCommand struct {
	oneOrAll
	JSON bool `name:"json" help:"Print one JSON object."`
	connection
}

func (c *copiesCommand) Run(ctx context.Context, out io.Writer) error {
	table, err := c.name()
	if err != nil {
		return err
	}
	return c.with(ctx, func(client *thrift.Client) error {
		found, err := client.Admin.Copies(ctx, client.Credential, table)
		if err != nil {
			return err
		} else if c.JSON {
			return cli.WriteJSON(out, status.NewCopies(found))
		}
		_, err = io.WriteString(out, status.NewCopies(found).Text())
		return err
	})
}

type promoteCommand struct {
	oneOrAll
	Row        cli.Escaped `placeholder:"ROW" help:"Only the tablet that holds this row."`
	To         *string     `placeholder:"HOST:PORT" help:"The standby's server. Without it, for each tablet the one that has most."`
	AcceptLoss bool        `help:"Do it, and give up the writes that the standbys lack."`
	JSON       bool        `name:"json" help:"Print a JSON array, in order of table and row."`
	connection
}

func (*promoteCommand) Help() string {
	return "It is for tablets on the private disk of a server that is gone for good. Standbys follow asynchronously, so they may lack " +
		"the last acknowledged writes. Without --accept-loss it says how far behind each may be, changes nothing and exits 1."
}

func (c *promoteCommand) Validate() error {
	switch {
	case c.Row != nil && c.Table == nil:
		return errors.New("--row needs a table")
	case c.To != nil && *c.To == "":
		return errors.New("--to is empty text")
	}
	return nil
}

func (c *promoteCommand) Run(ctx context.Context, out io.Writer) error {
	table, err := c.name()
	if err != nil {
		return err
	}
	return c.with(ctx, func(client *thrift.Client) error {
		var found []*admin.Promotion
		err := cli.WithProgress(ctx, "promote", func(context.Context) string { return "waiting for the standbys" }, func() (err error) {
			found, err = client.Admin.Promote(ctx, client.Credential, table, &admin.PromoteOptions{Row: c.Row, To: c.To, AcceptLoss: c.AcceptLoss})
			return err
		})
		if err != nil {
			return err
		}
		all := viewEach(found, status.NewPromotion)
		if c.JSON {
			err = cli.WriteJSON(out, all)
		} else {
			_, err = io.WriteString(out, strings.Join(viewEach(all, status.Promotion.Text), ""))
		}
		// A reader that leaves early must not turn a failure into exit code 0.
		if verdict := c.verdict(all); verdict != nil {
			return verdict
		}
		return err
	})
}

// verdict is nil if every tablet has been promoted, and serves or rests as it did.
func (c *promoteCommand) verdict(all []status.Promotion) error {
	var possible, left, unserved status.Count
	for _, p := range all {
		if p.To != "" {
			possible++
		}
		if !p.Promoted {
			left++
		} else if p.Error != "" {
			unserved++
		}
	}
	const restart = "If a server's data directory is intact, start the server with it instead: that loses nothing."
	tablets := status.Count(len(all)).Of("tablet")
	switch {
	case possible == 0:
		return cli.Advise(errors.New("nothing was changed: no standby can take over"), restart)
	case !c.AcceptLoss:
		return cli.Advise(fmt.Errorf("nothing was changed: standbys can take over %v of %s", possible, tablets), restart,
			"If it is gone for good, run this command again with --accept-loss. That cannot be undone.")
	case left > 0:
		return cli.Advise(fmt.Errorf("no standby took over %v of %s", left, tablets), "Run the command again to try those once more.")
	case unserved > 0:
		return cli.Advise(fmt.Errorf("standbys took over, but %v of %s did not load", unserved, tablets), "For the cause and the repair: tabletd status")
	}
	return nil
}
