// Package embedded keeps the catalog of a single server in goleveldb.
//
// Every item is held in memory and read from there. One goroutine, the writer,
// does all waiting on the disk, so callers can leave when their context ends.
// It puts the commits that are waiting into one batch, syncs the journal, and
// then syncs the new revision to a file of its own, the high-water mark.
//
// Invariants:
//   - A commit is acknowledged, read or watched only after both syncs.
//   - After its first I/O error a database does no more I/O. It is closed, and
//     the next call that needs the disk opens another, which rewrites durably
//     what it finds. That decides the fate of the batch that failed, before any
//     other is written.
//   - Opening changes no file until the records match their checksum and reach
//     the high-water mark. A torn tail lies past the mark; damage does not.
//   - Create removes only files that hold no record.
//
// Store.mu and guard.mu are never held together, nor across I/O.
//
// goleveldb leaves one goroutine (DB.mpoolDrain) asleep for a second after
// Close. Leak checks must allow for it, and a synctest bubble must outwait it.
package embedded
