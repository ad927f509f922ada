package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/term"

	"tabletd/internal/cli"
	"tabletd/internal/security"
	"tabletd/internal/shell"
	"tabletd/internal/textfile"
	"tabletd/thrift"
)

type shellCommand struct {
	ExecuteCommand     *string `short:"e" xor:"script" placeholder:"COMMANDS" help:"Run these commands, one on each line, and exit."`
	ExecuteFile        *string `short:"f" xor:"script" placeholder:"FILE" help:"Run the commands in this file, and exit."`
	ExecuteFileVerbose *string `xor:"script" placeholder:"FILE" help:"The same, showing each command. Also -fv."`
	JSON               bool    `name:"json" help:"Give --json to every command that takes it."`
	History            *string `placeholder:"FILE" help:"Where typed commands are kept, or with '' nowhere; ~/.tabletd_history if not given."`
	connection
}

func (*shellCommand) Help() string {
	return "Its commands and flags are those of Accumulo 2.1's shell; its help command lists them. -u is --user. " +
		"At a terminal it asks for a password that it cannot find. A script stops at its first failure."
}

// accumuloShellFlags maps the flags that start Accumulo's shell to ours, where they differ.
var accumuloShellFlags = map[string]string{"-u": "--user", "-fv": "--execute-file-verbose", "-?": "--help"}

// lackingShellFlags says what to do instead of the others.
var lackingShellFlags = map[string]string{
	"-p --password": "ps would show it; set TABLETD_PASSWORD, or type it when asked",
	"-z --zooKeeperInstance -zi --zooKeeperInstanceName -zh --zooKeeperHosts": "there is no ZooKeeper; give --server",
	"--config-file -l":                      "client properties are not read; give --server, --user and the --tls flags",
	"--ssl":                                 "give --tls",
	"--sasl":                                "there is no Kerberos; use a password, over --tls",
	"--auth-timeout --disable-auth-timeout": "an idle shell never asks for the password again",
	"--disable-tab-completion":              "completion costs nothing until Tab is pressed",
	"--debug":                               "the shell keeps no log",
}

// translateShellFlags runs before the parser, which would read -fv as -f v.
func translateShellFlags(args []string) ([]string, error) {
	if len(args) == 0 || args[0] != "shell" {
		return args, nil
	}
	args = slices.Clone(args)
	for i, arg := range args {
		name, _, _ := strings.Cut(arg, "=")
		for flags, instead := range lackingShellFlags {
			if slices.Contains(strings.Fields(flags), name) {
				return nil, fmt.Errorf("the flag %s of Accumulo's shell is not supported: %s", name, instead)
			}
		}
		args[i] = cmp.Or(accumuloShellFlags[arg], arg)
	}
	return args, nil
}

func (c *shellCommand) Run(ctx context.Context, out io.Writer) error {
	if err := c.checkAddress(); err != nil {
		return err
	}
	var script *textfile.Lines
	if path := cmp.Or(c.ExecuteFile, c.ExecuteFileVerbose); path != nil {
		f, err := os.Open(*path)
		if err != nil {
			return fmt.Errorf("read commands: %w", err)
		}
		defer func() { _ = f.Close() }() // only read
		script = textfile.NewLines(*path, textfile.Decode(f))
	} else if c.ExecuteCommand != nil {
		script = textfile.NewLines("-e", strings.NewReader(*c.ExecuteCommand))
	}
	login, source, err := c.credentialsOrAsk()
	if err != nil {
		return err
	}
	return c.withLogin(ctx, login, source, func(client *thrift.Client) error {
		s := shell.New(shell.Options{
			Client: client, Dial: c.dialAgain, Explain: func(err error) error { return c.explain(err, source) },
			User: login.User, Server: c.address(), Out: out, JSON: c.JSON, HistoryFile: c.historyFile(),
		})
		if script == nil {
			return s.Run(ctx)
		}
		return s.RunScript(ctx, script, c.ExecuteFileVerbose != nil)
	})
}

func (c *shellCommand) credentialsOrAsk() (_ thrift.Options, source string, _ error) {
	login, source, err := c.credentials()
	if stdin := int(os.Stdin.Fd()); err != nil && term.IsTerminal(stdin) {
		user := cmp.Or(c.User, security.Root)
		fmt.Fprintf(os.Stderr, "Password for %s: ", cli.Printable(user))
		defer fmt.Fprintln(os.Stderr)
		password, readErr := term.ReadPassword(stdin)
		if readErr != nil || len(password) == 0 {
			return login, source, errors.Join(readErr, err)
		}
		return thrift.Options{User: user, Password: string(password)}, "the answer to the password prompt", nil
	}
	return login, source, err
}

func (c *shellCommand) historyFile() string {
	if c.History != nil {
		return *c.History
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".tabletd_history")
}
