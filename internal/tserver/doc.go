// Package tserver hosts tablets: it loads and recovers them, routes reads and
// writes to them, shares memory and workers between them, closes, splits and
// merges them, and removes the files and logs that nothing needs.
//
// Invariants:
//   - Hosting changes only in a catalog change's Settled call, with the tablet's
//     record locked. Whoever finds a record but no tablet waits for that lock and
//     looks again, so a split or a merge is invisible to clients.
//   - A tablet leaves the hosted map before it becomes Closed.
//   - A writer takes row locks and memory first, and waits at no gate while it
//     has a write in flight.
//   - A file is deleted only when one snapshot of the catalog lacks it and no
//     reader or backup here holds it (K5).
//
// Lock order: row locks, tablet gates in row order, catalog record locks, then
// the mutexes of Server, table and hosted. None of those mutexes is held while
// another is taken, or across I/O.
package tserver
