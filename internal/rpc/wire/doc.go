// Package wire serves Thrift connections: accepting, framing, routing, limits
// and shutdown. It knows nothing of tables.
//
//	server := wire.New(wire.Options{
//		Proxy:  handlers,      // a proxy.AccumuloProxy
//		Admin:  adminHandlers, // an admin.TabletAdmin
//		Direct: map[string]wire.DirectFunc{"nextK": nextK},
//	})
//	go server.Serve(listener)
//	...
//	server.Shutdown(ctx)
//
// Each frame may use the compact or the binary protocol. Bare method names and
// those after "AccumuloProxy:" go to Direct or else to Proxy; those after
// "TabletAdmin:" go to Admin. A [DirectFunc] works on the frame's bytes:
//
//	func nextK(ctx context.Context, call *wire.Call) error {
//		scanner, k, err := codec.DecodeNext(call.Protocol, call.Args)
//		if err != nil {
//			return err
//		}
//		spans, more := next(scanner, k) // must fit in call.MaxReply
//		call.Reply = codec.AppendPage(call.Reply, call.Protocol, spans, more)
//		return nil
//	}
//
// Any handler raises an exception that its call declares by returning it
// unwrapped. Other errors reach the client as a TApplicationException with
// their text. A panic or runtime.Goexit is logged and ends that call only.
//
// A handler's context belongs to the connection, so work that outlives a call
// must not keep it. It carries [ClientAddress], and ends when Shutdown's grace
// runs out or when the client hangs up on a call that has run for a quarter to
// half a second.
//
// In a cluster, a connection that begins with [peer.Magic] is handed to
// Options.Peers, and Options.Relay may send a call to another server's [Server.Run].
//
// Invariants:
//   - The calls of one connection run one at a time, in order.
//   - update is never answered, whatever its message type, and a hang-up does
//     not cancel it.
//   - A failed update is never silent. If it is malformed or oversized, or its
//     handler panics or returns an error, the connection's next answered call
//     is refused with the cause and the connection closes. A handler that
//     records the failure for a later flush returns nil; one that wants the
//     connection closed at once returns [ErrCloseConnection].
//   - A frame's memory grows as its bytes arrive. Between calls a connection
//     holds a 4 KiB buffer.
//
// Lock order: Server.mu, then conn.mu. Neither is held while a handler runs or
// while waiting for a client.
package wire
