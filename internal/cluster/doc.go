// Package cluster makes several tablet servers one. Its [Host] does what a
// client asks on whichever servers have the tablets, and on the oldest member it
// is the manager, which assigns and balances them.
//
// Invariants:
//   - A tablet changes owner only by its owner's close, or after that owner's lease
//     has ended. The manager keeps nothing that the catalog lacks, but hints.
//   - A write is sent again only if it certainly was not applied. Otherwise its
//     outcome is reported as unknown.
//   - The mutations of one row reach it in the order given.
//   - A conditional mutation is tested and written by one owner, in one stay.
//   - A server runs a call only once its catalog is as new as the caller's.
//   - A call to another server ends when that one stops answering or leaves.
//
// Its locks are leaves, and none is held across I/O.
package cluster
