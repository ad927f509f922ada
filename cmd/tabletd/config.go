package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"tabletd/internal/cli"
	"tabletd/internal/config"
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
		// Like Accumulo, the server stores unknown keys. From a person, one is likely a slip.
		for _, key := range slices.Sorted(maps.Keys(change.ToSet)) {
			if nearest, unknown := config.Unknown(key); unknown {
				cli.Warn("unknown property %s is stored, but has no effect; the nearest known one is %s", key, nearest)
			}
		}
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
		// This serves only the warnings, so the right to read is not required.
		before, unread := client.Admin.GetConfig(ctx, client.Credential, c.scope())
		change := &admin.ConfigChange{ToUnset: c.Keys, Force: c.Force}
		if err := client.Admin.UpdateConfig(ctx, client.Credential, c.scope(), change); err != nil {
			return err
		}
		if unread == nil {
			warnOfKeysNotSet(c.Keys, before)
		}
		return nil
	})
}

// warnOfKeysNotSet keeps a repair that removed nothing from looking like one that worked.
func warnOfKeysNotSet(keys []string, before *admin.Config) {
	for _, key := range keys {
		_, own := before.Own[key]
		_, inherited := before.Effective[key]
		switch hidden := len(config.Public(map[string]string{key: ""})) == 0; {
		case own || hidden:
		case inherited:
			cli.Warn("%s was not set here; its value comes from the namespace, the system, the site or the defaults", key)
		default:
			cli.Warn("%s was not set", key)
		}
	}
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

type configCheckCommand struct{ scoped }

func (c *configCheckCommand) Run(ctx context.Context, out io.Writer) error {
	return c.with(ctx, func(client *thrift.Client) error {
		problems, err := client.Admin.CheckConfig(ctx, client.Credential, c.scope())
		if err != nil {
			return err
		}
		if len(problems) == 0 {
			_, err := fmt.Fprintln(out, "ok")
			return err
		}
		for _, p := range problems {
			// The verdict below matters more than a failure to print.
			_, _ = fmt.Fprintln(out, cli.Printable(fmt.Sprintf("table %s (%s): %s", p.Table, p.Reason, p.Message)))
		}
		return cli.Advise(errors.New("some settings cannot work"), "Correct them with config set, or remove them with config unset.")
	})
}
