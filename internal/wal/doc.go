// Package wal is the write-ahead log: opaque records, in order, in a directory
// of numbered segments or in numbered objects. A [Place] is either.
// docs/formats/log.md has the layouts, and why the fences hold.
//
// Appenders copy records into the pending group. One goroutine, the writer,
// commits a group while the next fills; another, the janitor, releases segments.
// Callers do no I/O, so a hung disk cannot hold them past their contexts.
//
// Invariants:
//   - A record is acknowledged only once it is as durable as it asked (L1).
//   - Whatever the log states about itself is true before it is written: the
//     synced offset in a record or the watermark, a predecessor's end, the live
//     range. So a bad record below such a statement is damage, and one above all
//     of them is a torn tail (L4).
//   - A segment joins the live range only once it and its name are durable, and
//     its file is reused or removed only once both slots of the range exclude it
//     and no [Copy] or [Anchor] has it.
//   - A segment is never written or synced after a failure. Its successor cuts
//     it at its last good sync, and holds the acknowledged records past the cut
//     before it joins the live range.
//   - No sync is acknowledged past an End that a fence returns (L5). A shared log
//     releases only what had no anchor before the fence, and reuses no file. So a
//     server that loses its tablets must not release their anchors.
//   - A record that failed is never replayed along with a later one that was
//     acknowledged.
//
// Locks: Log.mu and sweeper.mu are never held across I/O, rangeFile.turn is, and
// none is taken while another is held.
package wal
