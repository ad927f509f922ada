package rpc

import (
	"bytes"
	"context"
	"fmt"

	"tabletd/internal/codec"
	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/thrift/proxy"
)

// maxAnonymousBytes is the most that is decoded for a client who has shown
// nothing. Decoded, a list can take fifty times its size in the frame.
const maxAnonymousBytes = 2 * security.MaxPasswordBytes

// screen returns the arguments that a call is to run with. A large call whose
// first argument, a credential or an id, is no good keeps only that one, so that
// its handler refuses it in the usual words.
func (h *proxyHandler) screen(ctx context.Context, method string, protocol codec.Protocol, args []byte) (context.Context, []byte, error) {
	if len(args) <= maxAnonymousBytes {
		return ctx, args, nil
	}
	first, good := codec.UpdateWriter(protocol, args), true
	switch method {
	case "login":
		return ctx, nil, fmt.Errorf("a login of %d bytes is over the limit of %d", len(args), maxAnonymousBytes)
	case "update":
		_, good = h.writers.sessions.find(string(first))
	case "updateRowsConditionally":
		_, good = h.conditionals.find(string(first))
	case "hasNext", "nextEntry", "nextK", "closeScanner", "flush", "closeWriter", "closeConditionalWriter",
		"getRowRange", "getFollowing", "systemNamespace", "defaultNamespace":
		// These take no credential, and no list or map.
	default:
		who, err := h.manager.Authenticate(ctx, first)
		ctx, good = context.WithValue(ctx, verdictKey{}, &verdict{first, who, err}), err == nil
	}
	if good {
		return ctx, args, nil
	}
	args, err := codec.Append(nil, protocol, &proxy.AccumuloProxyListTablesArgs{Credential: first}) // or any struct of that one field
	return ctx, args, err
}

// verdict is what screen found. It stands for the whole call: in a cluster a
// second check would cost a read of etcd, and could admit a call that has lost its arguments.
type verdict struct {
	credential []byte
	who        security.Principal
	err        error
}

type verdictKey struct{}

func authenticate(ctx context.Context, m *manager.Manager, credential []byte) (security.Principal, error) {
	if v, ok := ctx.Value(verdictKey{}).(*verdict); ok && bytes.Equal(v.credential, credential) {
		return v.who, v.err
	}
	return m.Authenticate(ctx, credential)
}
