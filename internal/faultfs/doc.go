// Package faultfs gives tests a file system that fails on demand ([Wrap]) and
// one in memory that can lose what was not synced ([Mem]). [WrapVolume] and
// [Objects] are the same pair for an object store.
//
// Invariants of [Mem.Crash]:
//   - Synced data under a synced name survives, unless overwritten since.
//   - A sector holds one whole version that was written to it, or zeros.
//   - A rename happens wholly or not at all, and changes to one name keep their order.
//   - The same history and seed give the same result.
//
// A Mem has one lock. An FS has none, so a stalled call delays no other.
package faultfs
