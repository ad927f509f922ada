package rpc

import (
	"context"
	"fmt"

	"tabletd/internal/codec"
	"tabletd/internal/security"
	"tabletd/thrift/proxy"
)

// maxAnonymousBytes is the most that is decoded for a client who has shown
// nothing. Decoded, a list can take fifty times its size in the frame.
const maxAnonymousBytes = 2 * security.MaxPasswordBytes

// screen returns the arguments that a call is to run with. A large call whose
// first argument, a credential or an id, is no good keeps only that one, so that
// its handler refuses it in the usual words.
func (h *proxyHandler) screen(ctx context.Context, method string, protocol codec.Protocol, args []byte) ([]byte, error) {
	if len(args) <= maxAnonymousBytes {
		return args, nil
	}
	first, good := codec.UpdateWriter(protocol, args), true
	switch method {
	case "login":
		return nil, fmt.Errorf("a login of %d bytes is over the limit of %d", len(args), maxAnonymousBytes)
	case "update":
		_, good = h.writers.sessions.find(string(first))
	case "updateRowsConditionally":
		_, good = h.conditionals.find(string(first))
	case "hasNext", "nextEntry", "nextK", "closeScanner", "flush", "closeWriter", "closeConditionalWriter",
		"getRowRange", "getFollowing", "systemNamespace", "defaultNamespace":
		// These take no credential, and no list or map.
	default:
		_, err := h.manager.Authenticate(ctx, first)
		good = err == nil
	}
	if good {
		return args, nil
	}
	return codec.Append(nil, protocol, &proxy.AccumuloProxyListTablesArgs{Credential: first}) // or any struct of that one field
}
