package iterator

import (
	"bytes"
	"slices"

	"tabletd/cell"
)

// fromCellStart widens r back to the newest version of its first cell.
func fromCellStart(r cell.Range) (wide cell.Range, widened bool) {
	if r.Start == nil || r.StartInclusive && r.Start.Deleted && r.Start.Timestamp == cell.MaxTimestamp {
		return r, false
	}
	r.Start, r.StartInclusive = r.Start.CellStart(), true
	return r, true
}

// toCellEnd widens r on to the oldest version of its last cell.
func toCellEnd(r cell.Range) (wide cell.Range, widened bool) {
	if r.Stop == nil || !r.StopInclusive && r.Stop.Timestamp == cell.MaxTimestamp {
		return r, false
	}
	r.Stop, r.StopInclusive = nextCell(r.Stop), false
	return r, true
}

// fromRowStart widens r back to the beginning of its first row.
func fromRowStart(r cell.Range) cell.Range {
	if r.Start != nil {
		r.Start, r.StartInclusive = cell.RowStart(r.Start.Row), true
	}
	return r
}

// toRowEnd widens r on to the end of its last row.
func toRowEnd(r cell.Range) cell.Range {
	if r.Stop != nil && (r.StopInclusive || !isRowKey(r.Stop)) {
		r.Stop, r.StopInclusive = nextRow(r.Stop.Row), false
	}
	return r
}

// isRowKey reports whether k is a row alone, as a client or cell.RowStart spells it.
func isRowKey(k *cell.Key) bool { return k.Timestamp == cell.MaxTimestamp && hasNoColumn(k) }

func hasNoColumn(k *cell.Key) bool {
	return len(k.Family) == 0 && len(k.Qualifier) == 0 && len(k.Visibility) == 0
}

// columnStart returns the first possible key of a column, in new memory.
func columnStart(row, family, qualifier []byte) *cell.Key {
	k := cell.RowStart(bytes.Clone(row))
	k.Family, k.Qualifier = bytes.Clone(family), bytes.Clone(qualifier)
	return k
}

func nextRow(row []byte) *cell.Key { return cell.RowStart(cell.Successor(row)) }

func nextCell(k *cell.Key) *cell.Key {
	next := columnStart(k.Row, k.Family, k.Qualifier)
	next.Visibility = cell.Successor(k.Visibility)
	return next
}

func onlyFamily(family []byte) cell.Families {
	return cell.Families{Names: [][]byte{family}, Only: true}
}

// withEmptyFamily returns f with the family of row markers selected too.
func withEmptyFamily(f cell.Families) cell.Families {
	switch {
	case f.Has(nil):
	case f.Only:
		f.Names = append([][]byte{{}}, f.Names...) // sorted names stay so
	default:
		f.Names = slices.DeleteFunc(slices.Clone(f.Names), func(name []byte) bool { return len(name) == 0 })
	}
	return f
}

// reader is a source that can look one entry ahead and skip forward.
type reader struct {
	source   Iterator
	span     cell.Range
	families cell.Families
	held     *cell.Entry
	ended    bool
}

func (r *reader) seek(span cell.Range, families cell.Families) error {
	r.span, r.families, r.held, r.ended = span, families, nil, false
	return r.source.Seek(span, families)
}

func (r *reader) next() (*cell.Entry, error) {
	if e := r.held; e != nil || r.ended {
		r.held = nil
		return e, nil
	}
	e, err := r.source.Next()
	r.ended = e == nil
	return e, err
}

// unread makes next return e, the entry it has just returned, once more.
func (r *reader) unread(e *cell.Entry) { r.held = e }

// skipTo goes on from start, which must not share memory with an entry.
func (r *reader) skipTo(start *cell.Key) error {
	rest, ok := r.span.Intersect(cell.Range{Start: start, StartInclusive: true})
	if !ok {
		r.held, r.ended = nil, true
		return nil
	}
	return r.seek(rest, r.families)
}

// skipRow passes the rest of a row, by a seek if that takes more than a few steps.
func (r *reader) skipRow(row []byte, steps int64) error {
	for range steps {
		e, err := r.next()
		if e == nil || err != nil {
			return err
		}
		if !bytes.Equal(e.Key.Row, row) {
			r.unread(e)
			return nil
		}
	}
	return r.skipTo(nextRow(row))
}

// stepsBeforeSeek is how many unwanted entries are read before a seek is tried.
const stepsBeforeSeek = 32
