// Package thrift is a Go client for tabletd. Its directory also holds the IDL,
// and packages proxy and admin the code generated from it.
//
// Invariants:
//   - A client has one connection, and its calls take turns on it.
//   - No call is sent twice. A call that fails with a broken connection or an
//     ended context may or may not have run; the next call dials again.
//   - If a connection breaks while a writer has updates not yet flushed, that
//     writer's flush and closeWriter fail.
//
// A call holds the turn while it uses the connection; there is no other lock.
package thrift

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	apache "github.com/apache/thrift/lib/go/thrift"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// defaultTimeout outlasts the five minutes that a server waits for a repair.
const defaultTimeout = 6 * time.Minute

// Options says how to connect.
type Options struct {
	// User and Password log in, unless SharedSecret is set.
	User, Password string
	// SharedSecret is used as the credential. The first call checks it, not Dial.
	SharedSecret string
	// TLS, if not nil, encrypts the connection.
	TLS *tls.Config
	// Binary selects Thrift's binary protocol instead of the compact one.
	Binary bool
	// Timeout limits each call whose context has no deadline. Zero is six minutes.
	Timeout time.Duration
}

// Client talks to one server. It is safe for concurrent use; for calls in
// parallel, dial more clients.
type Client struct {
	// Proxy and Admin make any call of the two services. A nil argument is sent as absent.
	Proxy *proxy.AccumuloProxyClient
	Admin *admin.TabletAdminClient
	// Credential is the first argument of most calls.
	Credential []byte

	link *link
}

// Dial connects to the server at a host:port address, and logs in.
func Dial(ctx context.Context, address string, options Options) (*Client, error) {
	if options.User == "" && options.SharedSecret == "" {
		return nil, errors.New("connecting needs a user or a shared secret")
	}
	protocol := codec.Compact
	if options.Binary {
		protocol = codec.Binary
	}
	l := newLink(address, options.TLS, protocol, cmp.Or(options.Timeout, defaultTimeout))
	c := &Client{
		Proxy:      proxy.NewAccumuloProxyClient(service{l, ""}),
		Admin:      admin.NewTabletAdminClient(service{l, "TabletAdmin:"}),
		Credential: []byte(options.SharedSecret),
		link:       l,
	}
	var err error
	if options.SharedSecret != "" {
		err = l.withTurn(ctx, l.connect)
	} else {
		c.Credential, err = c.Proxy.Login(ctx, options.User, map[string]string{"password": options.Password})
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the connection and any call in progress. Later calls fail with [net.ErrClosed].
func (c *Client) Close() error { return c.link.close() }

// Write applies mutations to a table, and returns once the server has
// acknowledged them. They must fit one frame: 16 MiB unless the server's
// general.server.message.size.max says otherwise. After an error some of them
// may have been written.
func (c *Client) Write(ctx context.Context, table string, mutations []cell.Mutation) error {
	var result proxy.AccumuloProxyUpdateAndFlushResult
	l := c.link
	err := l.withTurn(ctx, func(ctx context.Context) error {
		request := codec.AppendUpdateAndFlush(l.start("updateAndFlush", apache.CALL), l.protocol, c.Credential, table, mutations)
		return l.exchangeInto(ctx, "updateAndFlush", request, &result)
	})
	if err != nil {
		return err
	}
	return apache.ExtractExceptionFromResult(&result)
}

// service carries the calls of a generated client.
type service struct {
	link   *link
	prefix string
}

func (s service) Call(ctx context.Context, method string, args, result apache.TStruct) (apache.ResponseMeta, error) {
	l := s.link
	return apache.ResponseMeta{}, l.withTurn(ctx, func(ctx context.Context) error {
		kind := apache.CALL
		if result == nil {
			kind = apache.ONEWAY
		}
		request, err := appendArgs(l.start(s.prefix+method, kind), l.protocol, args)
		if err != nil {
			return fmt.Errorf("%s: %w", method, err)
		}
		switch args := args.(type) {
		case *proxy.AccumuloProxyUpdateArgs:
			return l.update(ctx, request, args.Writer)
		case *proxy.AccumuloProxyFlushArgs:
			return l.flush(ctx, method, request, result, args.Writer)
		case *proxy.AccumuloProxyCloseWriterArgs:
			return l.flush(ctx, method, request, result, args.Writer)
		}
		return l.exchangeInto(ctx, method, request, result)
	})
}

func appendArgs(dst []byte, p codec.Protocol, args apache.TStruct) ([]byte, error) {
	if batch, ok := args.(*proxy.AccumuloProxyCreateBatchScannerArgs); ok {
		return codec.AppendCreateBatchScanner(dst, p, batch)
	}
	return codec.Append(dst, p, args)
}
