package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/codec"
	"tabletd/internal/peer"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// The defaults of [Options].
const (
	DefaultMaxFrameBytes  = 16 << 20
	DefaultMaxConnections = 4096
	DefaultIOTimeout      = time.Minute
)

// Options configures a [Server]. A zero limit is its default. The hooks are
// called from many goroutines.
type Options struct {
	// Proxy and Admin handle the two services. The methods of a nil one are unknown.
	Proxy proxy.AccumuloProxy
	Admin admin.TabletAdmin
	// Direct takes over methods of the proxy, by bare name. Declared exceptions
	// work for the methods that [codec.AppendException] knows.
	Direct map[string]DirectFunc
	// Screen, if not nil, sees each call's arguments before they are decoded, and
	// returns the context and arguments to go on with. Methods are named as for Observe.
	Screen func(ctx context.Context, method string, protocol codec.Protocol, args []byte) (context.Context, []byte, error)
	// Relay, if not nil, is offered each call before Screen. It declines with an
	// empty outcome, or else answers as [Server.Run] does.
	Relay func(ctx context.Context, method string, call *Call) (Outcome, error)

	// TLS, if not nil, is required of every client.
	TLS *tls.Config
	// Peers, if not nil, takes over the connections that begin with [peer.Magic].
	// They then count against no limit here, and outlast Shutdown.
	Peers *peer.Network
	// MaxFrameBytes is general.server.message.size.max. It limits requests, and
	// sets [Call.MaxReply].
	MaxFrameBytes int
	// MaxConnections is general.server.connections.max.
	MaxConnections int
	// IOTimeout limits a TLS handshake, the rest of a frame that has begun, and
	// the writing of a reply. An idle connection has no limit.
	IOTimeout time.Duration

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Traces, if not nil, gets a span for each call to a known method.
	Traces trace.TracerProvider
	// Observe, if not nil, hears of each call to a known method before its reply
	// is sent. Methods are named as "flush" and "TabletAdmin:flush".
	Observe func(method string, took time.Duration, outcome Outcome)
	// UpdateLost, if not nil, hears of an update that was too large to reach its
	// handler, so that a flush on any connection can raise the cause.
	UpdateLost func(writer string, cause error)
}

// DirectFunc handles a call from its bytes. With an error, call.Reply is ignored.
type DirectFunc func(ctx context.Context, call *Call) error

// Call is what a [DirectFunc] works on. It and its bytes are reused once the
// function returns: copy whatever must last longer.
type Call struct {
	Protocol codec.Protocol
	// Args is the encoded struct of arguments.
	Args []byte
	// Reply holds the start of the reply. Append the struct of the result; a
	// void method appends nothing.
	Reply []byte
	// MaxReply is the greatest len(Reply) that stays within the frame limit.
	MaxReply int
}

// ErrCloseConnection, or an error that wraps it, makes the server close the
// connection at once when update's handler returns it.
var ErrCloseConnection = errors.New("closing the connection")

// Outcome is how a call ended. It suits a metric's label.
type Outcome string

// The outcomes.
const (
	OutcomeOK        Outcome = "ok"
	OutcomeException Outcome = "exception" // one that the call declares
	OutcomeError     Outcome = "error"     // any other error of the handler
	OutcomeMalformed Outcome = "malformed"
	OutcomeOversized Outcome = "oversized"
	OutcomePanic     Outcome = "panic"
)

type addressKey struct{}

// ClientAddress returns the host and port of the client whose call has this
// context, or "" for any other context.
func ClientAddress(ctx context.Context) string {
	address, _ := ctx.Value(addressKey{}).(string)
	return address
}
