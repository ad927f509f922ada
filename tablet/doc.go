// Package tablet serves one row range: its writes, its snapshots for scans, its
// memtables and its close. It knows the log, the files, the catalog and the
// memory budget only through the interfaces in [Config].
//
// Invariants:
//   - L1: a write is visible only once it is as durable as it asked to be.
//   - L2: writes become visible in the order of their sequence numbers, so a
//     freeze always cuts where every earlier write is applied or has failed.
//   - M2, M6: a memtable stays readable, counted and anchored in the log until
//     the catalog has its file.
//   - C1: the state leaves Open only with nothing unflushed, and a refused close
//     leaves the tablet as it was.
//
// Lock order: Tablet.logMu, Tablet.applyMu, Tablet.mu. Only logMu is held across
// a wait, for the log's buffer; none is held across a call to the Store.
package tablet
