// Package volume is the seam through which all file I/O passes, and the
// choosers that pick a volume for each new file.
//
// A [Volume] holds write-once objects, as an object store can. An [FS] is local
// files that are written in place, for the log and the embedded catalog. [OnFS]
// makes the first out of the second.
//
// Invariants:
//   - A committed object, and every directory above it, survives a power cut.
//   - No name reaches outside its volume's directory.
//   - A chooser setting that cannot be honoured is an error; nothing falls back
//     to another class or volume (M5).
//
// No lock in this package is taken while another is held.
package volume
