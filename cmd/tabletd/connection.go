package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"tabletd/internal/cli"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/security"
	"tabletd/thrift"
)

const (
	loginTimeout = 30 * time.Second
	// callTimeout limits each call, beyond any --wait. One attempt may have to
	// flush a whole table.
	callTimeout = time.Hour
)

// connection has the flags of every command that talks to a server.
type connection struct {
	Server  string `group:"connection" env:"TABLETD_SERVER" placeholder:"HOST:PORT" help:"The server's Thrift address; ${address} if not given."`
	User    string `group:"connection" env:"TABLETD_USER" placeholder:"NAME" help:"Who to log in as, with the password in TABLETD_PASSWORD; root if not given."`
	DataDir string `group:"connection" default:"${data_dir}" help:"Where to look for root's generated password."`
	TLS     bool   `group:"connection" name:"tls" help:"Use TLS. The flags below imply it."`
	TLSCA   string `group:"connection" name:"tls-ca" placeholder:"FILE" help:"Trust these PEM certificates instead of the system's."`
	TLSCert string `group:"connection" name:"tls-cert" and:"identity" placeholder:"FILE" help:"The client's PEM certificate."`
	TLSKey  string `group:"connection" name:"tls-key" and:"identity" placeholder:"FILE" help:"The client's PEM key."`
}

func (c *connection) address() string { return cmp.Or(c.Server, defaultAddress) }

func (c *connection) checkAddress() error {
	if _, _, err := net.SplitHostPort(c.address()); err != nil {
		return usageError(fmt.Errorf("--server or TABLETD_SERVER must be HOST:PORT, not %q", c.address()))
	}
	return nil
}

// with logs in, runs a command's calls, and explains their error.
func (c *connection) with(ctx context.Context, calls func(*thrift.Client) error) error {
	options, source, err := c.credentials()
	if err := cmp.Or(c.checkAddress(), err); err != nil {
		return err
	}
	return c.withLogin(ctx, options, source, calls)
}

// withLogin is with, for credentials that were found at source.
func (c *connection) withLogin(ctx context.Context, options thrift.Options, source string, calls func(*thrift.Client) error) (err error) {
	options.Timeout = callTimeout
	if options.TLS, err = c.tlsConfig(); err != nil {
		return err
	}
	login, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	client, err := thrift.Dial(login, c.address(), options)
	if err != nil {
		return c.explain(err, source)
	}
	defer func() { _ = client.Close() }() // every call has had its answer
	return c.explain(calls(client), source)
}

// dialAgain opens one more connection, for a credential that is in hand.
func (c *connection) dialAgain(ctx context.Context, credential []byte) (*thrift.Client, error) {
	config, err := c.tlsConfig()
	if err != nil {
		return nil, err
	}
	return thrift.Dial(ctx, c.address(), thrift.Options{SharedSecret: string(credential), TLS: config})
}

// withMany is with, on n connections.
func (c *connection) withMany(ctx context.Context, n int, calls func([]*thrift.Client) error) error {
	if n == 0 {
		return calls(nil)
	}
	return c.with(ctx, func(client *thrift.Client) error {
		return c.withMany(ctx, n-1, func(others []*thrift.Client) error { return calls(append(others, client)) })
	})
}

// credentials also says where it found them.
func (c *connection) credentials() (_ thrift.Options, source string, _ error) {
	user := cmp.Or(c.User, security.Root)
	if password := os.Getenv("TABLETD_PASSWORD"); password != "" {
		return thrift.Options{User: user, Password: password}, "TABLETD_PASSWORD", nil
	}
	// The file and the secret would act as someone other than the user asked for.
	if user != security.Root {
		return thrift.Options{}, "", cli.Advise(fmt.Errorf("no password was found for user %s", user), "Set TABLETD_PASSWORD.")
	}
	path := filepath.Join(c.DataDir, datadir.RootPasswordFile)
	password, err := os.ReadFile(path)
	if err == nil {
		return thrift.Options{User: user, Password: strings.TrimRight(string(password), "\r\n")}, path, nil
	}
	if secret := os.Getenv("TABLETD_SHARED_SECRET"); secret != "" {
		return thrift.Options{SharedSecret: secret}, "TABLETD_SHARED_SECRET", nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s does not exist", path)
	}
	return thrift.Options{}, "", cli.Advise(fmt.Errorf("no password was found for root: %w", err),
		"Set TABLETD_PASSWORD, or give the server's data directory with --data-dir.",
		"If no server has been started yet, run: tabletd serve")
}

// tlsConfig returns nil if TLS is off.
func (c *connection) tlsConfig() (*tls.Config, error) {
	if !c.TLS && c.TLSCA == "" && c.TLSCert == "" {
		return nil, nil
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.TLSCA != "" {
		var err error
		if secure.RootCAs, err = config.LoadAuthorities("--tls-ca", c.TLSCA); err != nil {
			return nil, err
		}
	}
	if c.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		secure.Certificates = []tls.Certificate{certificate}
	}
	return secure, nil
}

// explain adds what to do next to the error of a call, if any. source is where
// the credentials came from.
func (c *connection) explain(err error, source string) error {
	if _, explained := errors.AsType[*cli.ExitError](err); explained || err == nil {
		return err
	}
	if raised, said := cli.ServerError(err); raised {
		if strings.HasPrefix(said.Error(), "this server cannot confirm that it belongs to the cluster") {
			return cli.Advise(said, fmt.Sprintf("The server at %s serves nothing until it reaches etcd, and then resumes by itself.", c.address()),
				"Try another with --server. If all say this, repair etcd.")
		}
		if !strings.HasPrefix(said.Error(), "Error "+string(security.BadCredentials)) {
			return said
		}
		return cli.Advise(said, fmt.Sprintf("The server at %s did not accept what is in %s.", c.address(), source),
			"To replace a lost password, stop the server and run: tabletd reset-password", lostInCluster)
	}
	network, isNetwork := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case isNetwork && network.Op == "dial":
		return cli.Advise(fmt.Errorf("no server answers at %s: %w", c.address(), network.Err),
			"Start one with `tabletd serve`, or give its address with --server or TABLETD_SERVER.")
	case untrusted:
		return cli.Advise(err, "Give the authority's certificate with --tls-ca, and use a host name that the server's certificate lists.")
	case plain:
		return cli.Advise(err, "The server does not use TLS on that port: leave out the --tls flags.")
	case isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded):
		return cli.Advise(err, "The command may or may not have taken effect. See the server's log, and check that this is its Thrift port.",
			"A server that uses TLS needs --tls or --tls-ca, and perhaps --tls-cert and --tls-key.")
	}
	return err
}
