// Package catalog keeps an instance's metadata: namespaces, tables, users,
// volumes, runs and tablet records. It mirrors a [Store] in memory.
//
// Invariants:
//   - K1: a [Change] takes effect in one atomic write, and the mirror changes
//     only after it. The tablets of a table always tile it.
//   - K2: changes to one record run one at a time, conditional on its version.
//     The record stays locked until a write of unknown outcome is settled.
//   - K3: a change too large for one write stages its records, and one key
//     publishes them. So does a joint one, of several servers' tablets; until it is
//     decided, nobody rewrites a record that it has marked.
//   - K5: the write that drops a file reference records a candidate for deletion.
//   - Records that the catalog hands out are never modified: edit a copy.
//   - In a cluster the mirror takes every commit, this server's included, from the
//     store's watch. So it always shows one revision.
//
// Lock order: the meta record lock, tablet record locks by id, Catalog.mu.
// Record locks are held across I/O and waited for with a deadline; mu is not.
package catalog
