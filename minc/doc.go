// Package minc runs minor compactions: one attempt at a time for each tablet,
// retried until it works.
//
// Invariants:
//   - M1: however an attempt ends, its reservation is released, once. The
//     goroutine that runs users' code never commits, so an abandoned attempt cannot.
//   - M3: a failed attempt is reported to the observer once, after the release
//     and before any waiter hears of it. A cancellation is no failure.
//   - M4: retries need no prompting and wait outside the worker pool.
//   - A table's stalled or failing attempts never take the last worker from
//     another's, and a table has a bounded number of abandoned ones.
//
// Lock order: Pool.mu guards every group and task. It is a leaf, and is not held
// across calls to a tablet or an observer.
package minc
