// Package rfile reads and writes Accumulo's RFiles: versions 3, 4, 6, 7 and 8 in,
// and version 8 out. docs/formats/rfile.md has the layout and the checks.
//
// Invariants:
//   - No length is used before it has been checked against a limit, and against
//     the bytes that exist or that a codec has really produced.
//   - A reader's cells are in order, whatever the file holds. The format has few
//     checksums, so they are known to be right only once it has ended without an error.
//   - What a written file's index says of its groups is true of their contents.
//   - Errors hold no keys or values.
//
// The package holds no locks.
package rfile

import (
	"errors"
	"fmt"
)

var (
	// ErrNotRFile means that a file neither begins nor ends as an RFile does.
	ErrNotRFile = errors.New("not an RFile")
	// ErrCorrupt means that a file is cut short, or contradicts itself.
	ErrCorrupt = errors.New("corrupt RFile")
	// ErrUnsupported means encryption, an unknown codec or version, or a size past a limit.
	ErrUnsupported = errors.New("unsupported RFile")
	// ErrOrder is a writer's error for a key below the one before it.
	ErrOrder = errors.New("keys were added out of order")
)

// Readers and writers share these limits, so that what is written can be read.
const (
	// maxBlockBytes limits a block or an index node, and so one cell.
	maxBlockBytes = 512 << 20
	// maxHeldBytes limits the blocks and nodes that one reader is in, over all groups.
	maxHeldBytes = 1 << 30
	maxKeyBytes  = 64 << 20
	maxGroups    = 1024
	maxFamilies  = 1 << 20
	// maxLevels is enough for 2^31 blocks in nodes of two entries.
	maxLevels = 33
)

func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

func unsupportedf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnsupported, fmt.Sprintf(format, args...))
}
