// Package replica is what a server keeps, on its private volume, of other servers'
// tablets. docs/formats/replica.md has the layout. A [Replica] is a manifest and a
// log; the sorted files of all are in one [Pool], since tablets share files.
//
// Invariants:
//   - A replica is ready only if its files are whole and durable, and its log goes
//     on from them without a gap. Its manifest is written after the files, and its log
//     is cut only after the manifest. So a crash leaves the old state or the new.
//   - A ready replica stays ready while it learns, whatever fails.
//   - A tombstone holds in memory even if it cannot be written.
//   - A file gets its name in the pool only when it is whole, and is never written again.
//   - Nothing outside the pool and the replicas' directories is changed.
//
// Lock order: Replica.turn or a name in the pool, both held across I/O; then
// Replica.mu or Pool.mu, which are not.
package replica
