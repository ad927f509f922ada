package transfer

import (
	"bytes"
	"slices"

	"tabletd/cell"
)

const (
	// One output merges at most this many files, whose blocks take at most this much.
	maxMerged      = 64
	maxMergedBytes = 128 << 20
	// An output holds about maxPieceBytes at most, before compression, since its index
	// stays in memory until its end.
	maxPieceBytes = 1 << 30
	// To use more workers a tablet is cut into pieces of at least minPieceBytes, but no
	// more than the default table.compaction.major.ratio leaves unmerged.
	minPieceBytes  = 8 << 20
	unmergedPieces = 3
)

// piece is the plan of one output: some rows of some files, the latest first.
type piece struct {
	tablet int
	rows   cell.Extent
	files  []File
}

// plan returns the pieces by tablet and then the latest first. It touches nothing.
func plan(tablets []Tablet, sources map[string]*source, workers int) (pieces []piece) {
	for i, t := range tablets {
		files := slices.Clone(t.Files)
		slices.Reverse(files)
		files = overlapping(files, sources, t.Rows)
		for _, rows := range cut(t.Rows, files, sources, workers) {
			for rest := overlapping(slices.Clone(files), sources, rows); len(rest) > 0; {
				n, held := 1, sources[rest[0].Name].heldBytes
				for ; n < min(len(rest), maxMerged); n++ {
					if held += sources[rest[n].Name].heldBytes; held > maxMergedBytes {
						break
					}
				}
				pieces, rest = append(pieces, piece{i, rows, rest[:n]}), rest[n:]
			}
		}
	}
	return pieces
}

func overlapping(files []File, sources map[string]*source, rows cell.Extent) []File {
	return slices.DeleteFunc(files, func(f File) bool { return !sources[f.Name].overlaps(rows) })
}

// cut divides rows into parts that hold like shares of the files.
func cut(rows cell.Extent, files []File, sources map[string]*source, workers int) (parts []cell.Extent) {
	var marks []mark
	var total int64
	for _, f := range files {
		for _, m := range sources[f.Name].marks {
			if rows.Contains(m.row) {
				marks, total = append(marks, m), total+m.bytes
			}
		}
	}
	slices.SortFunc(marks, func(a, b mark) int { return bytes.Compare(a.row, b.row) })
	n := max(total/maxPieceBytes+1, min(total/minPieceBytes, int64(workers), unmergedPieces))
	var passed int64
	for _, m := range marks {
		made := int64(len(parts)) + 1
		if passed += m.bytes; made == n || passed < total/n*made {
			continue
		}
		if rest, ok := rows.Intersect(cell.Extent{PrevEndRow: m.row}); ok && rows.Contains(m.row) {
			parts, rows = append(parts, cell.Extent{PrevEndRow: rows.PrevEndRow, EndRow: m.row}), rest
		}
	}
	return append(parts, rows)
}
