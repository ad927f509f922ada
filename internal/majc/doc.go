// Package majc decides which files a major compaction merges, and runs a
// server's majcs on a pool of workers.
//
// Invariants:
//   - A majc takes references that are adjacent in age, and never a spill, so
//     identical keys keep their order.
//   - A tablet has one majc at a time. A failed one is retried after a pause,
//     outside the pool; a cancellation is no failure.
//
// Lock order: Pool.mu guards every task. It is a leaf.
package majc
