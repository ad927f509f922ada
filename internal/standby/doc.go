// Package standby is the target of tablet copies. Its [Keeper] makes this server's
// replicas what the catalog asks for: it copies a tablet's files, bootstraps, starts,
// and then follows the source's log and list of files. A [Source] is the other side.
//
// Invariants:
//   - A replica holds a prefix of its tablet's writes. It acknowledges a batch only
//     once that is durable.
//   - The catalog calls a standby ready only once it has its [Backlog].
//   - A copy that has changed the disk and fails is tombstoned. No failure here stops
//     the server or touches its own tablets.
//   - The replica of a tablet that was split or merged stays until those of its
//     successors are ready, and can take over for them.
//   - A file leaves the pool only if no replica needs it, no server reads it, and the
//     catalog lacks it once its name is locked (K5).
//
// Lock order: follower.turn, which is held across I/O and calls; Keeper.mu;
// follower.mu. Those two are not.
package standby
