// Package stress shows that a server loses no acknowledged write and applies
// none twice: linked-list ingest, its verifier, and a soak that runs both
// against real processes which it keeps killing and misconfiguring. A cluster's
// soak adds sums, and registers whose histories must be linearizable.
//
// Invariants:
//   - A cell is sent once. If its batch is not acknowledged it stays in doubt:
//     the table may hold it once, or not at all. So too an addition, and a swap.
//   - A cell points at one that was acknowledged before it was sent.
//   - A row is an invertible function of the writer and its count of cells, so
//     verifying takes two bits for each cell and is exact.
//   - The table keeps every version, so a write applied twice shows twice.
//
// No lock is taken while another is held.
package stress
