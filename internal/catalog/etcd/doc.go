// Package etcd keeps the catalog of a cluster in etcd, 3.4 or later.
// docs/formats/etcd.md has the keys.
//
// A commit takes a slot, a key that only this store writes and only one commit uses
// at a time. The transaction is conditional on the slot's revision, and rewrites it.
// So does the fence that settles it. At most one of them ever lands, however often
// either is sent, and the slot's value says which.
//
// Invariants:
//   - Every commit writes the head, so every watch of the instance sees it.
//   - After Join, every commit is conditional on the joined key.
//   - Slots are leased. A transaction that names an ended lease is refused whole, so
//     a slot that has vanished lets no late request in.
//   - No clock decides eviction: only etcd's word that the joined key is gone.
//   - Nothing is sent twice unless this package chooses to. The client library gives
//     the connections; its own retries, tokens and watch buffers are not used.
//
// Store.mu is never held across I/O.
package etcd
