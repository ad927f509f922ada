package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"tabletd/internal/codec"
	"tabletd/internal/peer"
	"tabletd/internal/rpc/wire"
	"tabletd/thrift/proxy"
)

// The peer methods of this package. docs/formats/peer.md has their messages.
const (
	relayMethod = "rpc.relay"
	spoilMethod = "rpc.spoil"
	scansMethod = "rpc.scans"
)

// relayOutcomes are numbered by the first byte of a relayed call's reply. The
// next number is for an error that closes the client's connection.
var relayOutcomes = []wire.Outcome{wire.OutcomeOK, wire.OutcomeException, wire.OutcomeError, wire.OutcomeMalformed}

var (
	errBadRelay = errors.New("a malformed message about a relayed call")
	errStopping = errors.New("the server is shutting down")
)

// guests runs the calls that other servers relay to this one.
type guests struct {
	server  *Server
	running sync.WaitGroup
	cut     context.Context // ends when Shutdown's grace does
	cutOff  context.CancelFunc

	mu struct {
		sync.Mutex
		stopping bool
	}
}

func newGuests(s *Server, peers *peer.Network) *guests {
	g := &guests{server: s}
	g.cut, g.cutOff = context.WithCancel(context.Background())
	peers.Handle(relayMethod, g.serve)
	peers.Handle(spoilMethod, g.serveSpoil)
	peers.Handle(scansMethod, func(context.Context, string, []byte) ([]byte, error) {
		return codec.Append(nil, codec.Compact, &proxy.AccumuloProxyGetActiveScansResult{Success: s.handler.activeScans()})
	})
	return g
}

func appendSpoil(dst []byte, id string, cause error) []byte {
	return fmt.Appendf(dst, "%s %v", id, cause)
}

func (g *guests) serveSpoil(ctx context.Context, _ string, request []byte) ([]byte, error) {
	id, cause, _ := strings.Cut(string(request), " ")
	g.spoil(ctx, id, errors.New(cause))
	return nil, context.Cause(ctx)
}

// spoil fails the writer, or closes the scanner, that has this id.
func (g *guests) spoil(ctx context.Context, id string, cause error) {
	// At least one of them is unknown.
	_ = g.server.handler.writers.update(ctx, id, nil, cause)
	_ = g.server.handler.CloseScanner(ctx, id)
}

// appendRelayHead appends what comes before a call's arguments. It gives the
// size of the reply's start, so that a page fits a frame as it does unrelayed.
func appendRelayHead(dst []byte, method string, call *wire.Call) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(min(call.MaxReply, peer.MaxMessageBytes)))
	return append(append(dst, byte(len(call.Reply)), byte(call.Protocol), byte(len(method))), method...)
}

func parseRelayed(b []byte) (method string, call *wire.Call, err error) {
	const fixed = 7
	if len(b) < fixed || b[4] == 0 || b[5] > 1 || len(b) < fixed+int(b[6]) {
		return "", nil, errBadRelay
	}
	end := fixed + int(b[6])
	return string(b[fixed:end]), &wire.Call{
		MaxReply: int(binary.BigEndian.Uint32(b)), Reply: make([]byte, b[4]), Protocol: codec.Protocol(b[5]), Args: b[end:],
	}, nil
}

func (g *guests) serve(ctx context.Context, _ string, request []byte) ([]byte, error) {
	method, call, err := parseRelayed(request)
	kind, ok := relayed[method]
	if err != nil || !ok {
		return nil, errBadRelay
	}
	last := len(call.Reply) - 1 // of the start, which only takes up room
	var outcome wire.Outcome
	if g.enter() {
		defer g.running.Done()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(g.cut, func() { cancel(errStopping) })()
		outcome, err = g.server.wire.Run(ctx, method, call)
	} else {
		outcome, err = refuse(method, call, &unknownSession{kind})
	}
	number := slices.Index(relayOutcomes, outcome)
	if errors.Is(err, wire.ErrCloseConnection) {
		number = len(relayOutcomes)
	}
	if err != nil {
		return append([]byte{byte(number)}, err.Error()...), nil
	}
	call.Reply[last] = byte(number)
	return call.Reply[last:], nil
}

// closingError has another server's words for an error that wraps [wire.ErrCloseConnection].
type closingError string

func (e closingError) Error() string { return string(e) }
func (closingError) Unwrap() error   { return wire.ErrCloseConnection }

func readRelayReply(reply []byte, call *wire.Call) (wire.Outcome, error) {
	switch {
	case len(reply) == 0 || int(reply[0]) > len(relayOutcomes):
		return wire.OutcomeError, errBadRelay
	case int(reply[0]) == len(relayOutcomes):
		return wire.OutcomeError, closingError(reply[1:])
	}
	outcome := relayOutcomes[reply[0]]
	if outcome != wire.OutcomeOK && outcome != wire.OutcomeException {
		return outcome, errors.New(string(reply[1:]))
	}
	call.Reply = append(call.Reply, reply[1:]...)
	return outcome, nil
}

func (g *guests) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.mu.stopping {
		g.running.Add(1)
	}
	return !g.mu.stopping
}

// drain lets running calls finish until ctx ends, and then cancels them. To later
// ones, every session is unknown.
func (g *guests) drain(ctx context.Context) {
	g.mu.Lock()
	g.mu.stopping = true
	g.mu.Unlock()
	go func() {
		g.running.Wait()
		g.cutOff()
	}()
	select {
	case <-g.cut.Done():
	case <-ctx.Done():
		g.cutOff()
	}
}
