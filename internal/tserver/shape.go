package tserver

import (
	"bytes"
	"cmp"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
)

// shape says what adjacent tablets become: one tablet, cut at points, without
// the rows in drop. It decides, and touches nothing.
type shape struct {
	points [][]byte // sorted, and within the tablets
	drop   *cell.Extent
}

// estimate is what a file holds of some rows.
type estimate struct {
	bytes   int64
	mayHold bool
}

// estimator answers for rows narrower than a reference's, if it can.
type estimator func(ref catalog.Ref, rows cell.Extent) (estimate, bool)

// apply returns the new records, without ids or owner. The sources have no spills.
func (c shape) apply(sources []*catalog.Tablet, estimated estimator) []*catalog.Tablet {
	joined := join(sources)
	ends := append(slices.Clone(c.points), joined.Rows.EndRow)
	created := make([]*catalog.Tablet, len(ends))
	prev := joined.Rows.PrevEndRow
	for i, end := range ends {
		t := *joined
		t.Rows, t.Files = catalog.Rows{PrevEndRow: prev, EndRow: end}, nil
		kept := c.kept(t.Rows.Extent())
		for _, ref := range joined.Files {
			for _, rows := range kept {
				if narrowed, ok := narrow(ref, rows, estimated, len(ends)); ok {
					t.Files = append(t.Files, narrowed)
				}
			}
		}
		created[i], prev = &t, end
	}
	return created
}

// kept returns the parts of rows that are not dropped.
func (c shape) kept(rows cell.Extent) []cell.Extent {
	if c.drop == nil {
		return []cell.Extent{rows}
	}
	var parts []cell.Extent
	if before, ok := rows.Intersect(cell.Extent{EndRow: c.drop.PrevEndRow}); ok && c.drop.PrevEndRow != nil {
		parts = append(parts, before)
	}
	if after, ok := rows.Intersect(cell.Extent{PrevEndRow: c.drop.EndRow}); ok && c.drop.EndRow != nil {
		parts = append(parts, after)
	}
	return parts
}

// narrow returns the part of a reference that lies in rows, if it can hold any.
func narrow(ref catalog.Ref, rows cell.Extent, estimated estimator, shares int) (catalog.Ref, bool) {
	rows, ok := rows.Intersect(ref.Rows.Extent())
	if !ok || rows.Equal(ref.Rows.Extent()) {
		return ref, ok
	}
	e, known := estimated(ref, rows)
	if !known {
		e = estimate{ref.Bytes / int64(shares), true}
	}
	ref.Rows, ref.Bytes = catalog.Rows(rows), min(e.bytes, ref.Bytes)
	return ref, e.mayHold
}

// join returns one record for all the sources' rows. It takes the highest
// counters, so that no sequence number or timestamp repeats (L2).
func join(sources []*catalog.Tablet) *catalog.Tablet {
	first, last := sources[0], sources[len(sources)-1]
	joined := &catalog.Tablet{
		Table: first.Table, Rows: catalog.Rows{PrevEndRow: first.Rows.PrevEndRow, EndRow: last.Rows.EndRow},
		FlushID: first.FlushID, Standbys: first.HeirsStandbys(),
	}
	var refs []catalog.Ref
	for _, t := range sources {
		joined.FlushedSeq, joined.Clock = max(joined.FlushedSeq, t.FlushedSeq), max(joined.Clock, t.Clock)
		joined.FlushID, joined.CompactionID = min(joined.FlushID, t.FlushID), max(joined.CompactionID, t.CompactionID)
		refs = append(refs, t.Files...)
	}
	// Sources share no row, so any order that keeps each one's own is right.
	slices.SortStableFunc(refs, func(a, b catalog.Ref) int { return cmp.Compare(b.Age, a.Age) })
	for _, ref := range refs {
		// Two halves that a split made are one reference again. Only neighbours in the
		// list are joined, so that no reference passes another.
		if n := len(joined.Files) - 1; n >= 0 && continues(joined.Files[n], ref) {
			joined.Files[n].Rows.EndRow = ref.Rows.EndRow
			joined.Files[n].Bytes += ref.Bytes
		} else {
			joined.Files = append(joined.Files, ref)
		}
	}
	return joined
}

func continues(a, b catalog.Ref) bool {
	return a.File == b.File && a.Age == b.Age &&
		a.Rows.EndRow != nil && b.Rows.PrevEndRow != nil && bytes.Equal(a.Rows.EndRow, b.Rows.PrevEndRow)
}
