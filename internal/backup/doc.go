// Package backup copies a running server into a directory, verifies such a copy,
// and fills a data directory from one. docs/formats/backup.md has the layout.
//
// Invariants:
//   - A piece is named by its SHA-256, so nothing that a manifest lists is ever
//     replaced by other bytes.
//   - The manifest is replaced atomically, once every piece that it lists is
//     durable. Only then do its predecessor's pieces go.
//   - Nothing is removed but files in pieces/ that are named as pieces are.
//   - Unless asked to, a backup replaces neither another instance's nor a later
//     one, and puts no damaged backup in the place of a whole one.
//   - A restore writes nothing until the whole backup has been verified.
//
// Taking a backup holds the destination's lock. Reading one takes none, so that
// it works on read-only media.
package backup
