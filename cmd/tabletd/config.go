package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"tabletd/internal/cli"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

type configCommand struct {
	Set   configSetCommand   `cmd:"" help:"Set properties in one write, after a dry run of the result."`
	Unset configUnsetCommand `cmd:"" help:"Remove properties in one write, after a dry run of the result."`
	Get   configGetCommand   `cmd:"" help:"Print the properties in effect."`
	Check configCheckCommand `cmd:"" help:"Dry-run tables' settings, and exit 1 if any cannot work."`
}

// scoped has the flags that say whose properties are meant. They are pointers,
// so that an empty name, as from an unset shell variable, is not the system.
type scoped struct {
	Table     *string `xor:"scope" placeholder:"TABLE" help:"A table's properties."`
	Namespace *string `xor:"scope" placeholder:"NAMESPACE" help:"A namespace's properties. With neither flag, the system's."`
	connection
}

func (s *scoped) scope() *admin.ConfigScope {
	return &admin.ConfigScope{Table: s.Table, NamespaceName: s.Namespace}
}

// changing has the flags of set and unset.
type changing struct {
	Force bool `help:"Skip the dry run of the context, iterators and volume chooser."`
	scoped
}

type configSetCommand struct {
	Properties []cli.Property `arg:"" name:"key=value"`
	changing
}

func (c *configSetCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(client *thrift.Client) error {
		change := &admin.ConfigChange{ToSet: cli.PropertyMap(c.Properties), Force: c.Force}
		if err := client.Admin.UpdateConfig(ctx, client.Credential, c.scope(), change); err != nil {
			return err
		}
		cli.WarnOfUnknownKeys(change.ToSet)
		return nil
	})
}

type configUnsetCommand struct {
	Keys []string `arg:"" name:"key"`
	changing
}

func (c *configUnsetCommand) Validate() error {
	if i := slices.IndexFunc(c.Keys, func(key string) bool { return strings.Contains(key, "=") }); i >= 0 {
		return fmt.Errorf("want a key without a value, not %q", c.Keys[i])
	}
	return nil
}

func (c *configUnsetCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(client *thrift.Client) error {
		return cli.Unset(ctx, client, c.scope(), c.Keys, c.Force)
	})
}

type configGetCommand struct {
	Keys []string `arg:"" optional:"" name:"key" help:"Print only these, and exit 1 if one has no value."`
	Own  bool     `help:"Leave out defaults and inherited properties."`
	JSON bool     `name:"json" help:"Print one JSON object."`
	scoped
}

func (c *configGetCommand) Run(ctx context.Context, out io.Writer) error {
	return c.with(ctx, func(client *thrift.Client) error {
		found, err := client.Admin.GetConfig(ctx, client.Credential, c.scope())
		if err != nil {
			return err
		}
		properties := found.Effective
		if c.Own {
			properties = found.Own
		}
		for _, key := range c.Keys {
			if _, ok := properties[key]; !ok {
				return fmt.Errorf("property %s has no value here, or may hold a secret", key)
			}
		}
		shown := map[string]string{}
		for key, value := range properties {
			if len(c.Keys) == 0 || slices.Contains(c.Keys, key) {
				shown[cli.Printable(key)] = cli.Printable(value)
			}
		}
		if c.JSON {
			return cli.WriteJSON(out, shown)
		}
		for _, key := range slices.Sorted(maps.Keys(shown)) {
			if _, err := fmt.Fprintf(out, "%s=%s\n", key, shown[key]); err != nil {
				return err
			}
		}
		return nil
	})
}

type configCheckCommand struct {
	JSON bool `name:"json" help:"Print a JSON array of what cannot work."`
	scoped
}

func (c *configCheckCommand) Run(ctx context.Context, out io.Writer) error {
	return c.with(ctx, func(client *thrift.Client) error {
		problems, err := client.Admin.CheckConfig(ctx, client.Credential, c.scope())
		if err != nil {
			return err
		}
		if err := c.print(out, problems); len(problems) == 0 { // otherwise the verdict matters more than a failure to print
			return err
		}
		return cli.Advise(errors.New("some settings cannot work"), "Correct them with config set, or remove them with config unset.")
	})
}

func (c *configCheckCommand) print(out io.Writer, problems []*admin.ConfigProblem) error {
	type view struct {
		Table   string `json:"table"`
		Reason  string `json:"reason"`
		Message string `json:"message"`
	}
	views, lines := []view{}, []string{}
	for _, p := range problems {
		views = append(views, view{cli.Printable(p.Table), cli.Printable(p.Reason), cli.Printable(p.Message)})
		lines = append(lines, cli.FormatProblem(p))
	}
	if c.JSON {
		return cli.WriteJSON(out, views)
	}
	_, err := fmt.Fprintln(out, cmp.Or(strings.Join(lines, "\n"), "ok"))
	return err
}
