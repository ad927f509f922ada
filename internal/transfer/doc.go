// Package transfer moves tables between tabletd's files and Accumulo's: it rewrites a
// directory of RFiles, or an export, into sorted files, and writes an export. It knows
// nothing of the catalog. docs/formats/export.md has the layout of an export.
//
// Invariants:
//   - No path leads out of the directory that the operator has allowed, whatever it
//     or a link holds.
//   - An import only reads its directory. An export that fails removes what it wrote,
//     and one that is killed has no exportMetadata.zip.
//   - Cells pass through no iterator: deletes, old versions and identical keys stay.
//   - Memory depends on the number of files and tablets, not of cells.
//   - Errors hold no keys or values.
//
// Its locks are leaves.
package transfer

import (
	"errors"
	"fmt"

	"tabletd/internal/rfile"
)

// refusal is an error that lies in the request or its files.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Refused reports whether err lies in the request or its files, so that trying again cannot help.
func Refused(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return refused || errors.Is(err, rfile.ErrNotRFile) || errors.Is(err, rfile.ErrCorrupt) || errors.Is(err, rfile.ErrUnsupported)
}
