// Package codec turns the bytes of a Thrift frame into values and back, in the
// compact and binary protocols. The calls that carry cells are handled
// directly, with no allocation per cell; [Read], [Append] and [Process] run
// generated code for the rest.
//
// Invariants:
//   - Directly decoded cells point into the frame, and are valid only as long
//     as it is. What generated code decodes is a copy.
//   - Sizes are checked against the bytes left before anything is allocated. A
//     message nests at most 64 deep, and its containers hold at most 65,536
//     elements plus one for every 4 bytes.
//   - Unknown fields, and known ones of another type, are skipped. Of a
//     repeated field the last counts.
//   - Every decoding error wraps [ErrMalformed], and quotes none of the input.
//
// The package holds no locks.
package codec
