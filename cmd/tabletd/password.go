package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/term"

	"tabletd/internal/catalog"
	"tabletd/internal/cli"
	"tabletd/internal/datadir"
	"tabletd/internal/security"
	"tabletd/volume"
)

const lostInCluster = `In a cluster, see "A lost password" in docs/security.md.`

type resetPasswordCommand struct {
	User    string `arg:"" default:"root" help:"Whose password to set; root if not given."`
	DataDir string `default:"${data_dir}" help:"The stopped server's data directory."`
}

func (c *resetPasswordCommand) Run(ctx context.Context, out io.Writer) (err error) {
	password, err := readNewPassword()
	if err != nil {
		return fmt.Errorf("read the new password: %w", err)
	}
	if len(password) == 0 {
		return usageError(errors.New("no new password is given: set TABLETD_PASSWORD, or write it to standard input"))
	}
	dir, err := datadir.Open(ctx, datadir.Options{FS: volume.Local(), Path: c.DataDir})
	if errors.Is(err, datadir.ErrClustered) {
		return cli.Advise(err, lostInCluster)
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if err := dir.Catalog.Update(ctx, func(m *catalog.Meta) error { return security.SetPassword(m, c.User, password) }); err != nil {
		return err
	}
	if c.User == security.Root {
		if err := removeGeneratedPassword(dir); err != nil {
			return fmt.Errorf("the password is set, but the file with the old one remains: %w", err)
		}
	}
	_, _ = fmt.Fprintf(out, "The password of %s is set. Give it to commands in TABLETD_PASSWORD.\n", cli.Printable(c.User)) // it is done, read or not
	return nil
}

func removeGeneratedPassword(dir *datadir.Dir) error {
	err := dir.FS.Remove(filepath.Join(dir.Path, datadir.RootPasswordFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return dir.FS.SyncDir(dir.Path)
}

func readNewPassword() ([]byte, error) {
	if password := os.Getenv("TABLETD_PASSWORD"); password != "" {
		return []byte(password), nil
	}
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		fmt.Fprint(os.Stderr, "New password: ")
		defer fmt.Fprintln(os.Stderr)
		return term.ReadPassword(stdin)
	}
	lines := bufio.NewScanner(os.Stdin) // it refuses a line over 64 KiB
	lines.Scan()
	return lines.Bytes(), lines.Err()
}
