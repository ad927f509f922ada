package cell

import "bytes"

// Range is a span of keys. A nil end is unbounded, so the zero value holds
// every key.
type Range struct {
	Start, Stop                   *Key
	StartInclusive, StopInclusive bool
}

// RowRange returns the range that holds exactly one row.
func RowRange(row []byte) Range {
	return Range{Start: RowStart(row), StartInclusive: true, Stop: RowStart(Successor(row))}
}

// BeforeStart reports whether k sorts before everything in r.
func (r Range) BeforeStart(k *Key) bool {
	if r.Start == nil {
		return false
	}
	c := k.Compare(r.Start)
	return c < 0 || c == 0 && !r.StartInclusive
}

// AfterStop reports whether k sorts after everything in r.
func (r Range) AfterStop(k *Key) bool {
	if r.Stop == nil {
		return false
	}
	c := k.Compare(r.Stop)
	return c > 0 || c == 0 && !r.StopInclusive
}

// Contains reports whether k lies in r.
func (r Range) Contains(k *Key) bool { return !r.BeforeStart(k) && !r.AfterStop(k) }

// Intersect returns the keys in both r and o; ok is false if there can be none.
func (r Range) Intersect(o Range) (both Range, ok bool) {
	if o.Start != nil && !r.BeforeStart(o.Start) {
		r.Start, r.StartInclusive = o.Start, o.StartInclusive
	}
	if o.Stop != nil && !r.AfterStop(o.Stop) {
		r.Stop, r.StopInclusive = o.Stop, o.StopInclusive
	}
	if r.Start == nil || r.Stop == nil {
		return r, true
	}
	c := r.Start.Compare(r.Stop)
	return r, c < 0 || c == 0 && r.StartInclusive && r.StopInclusive
}

// Extent is the rows in (PrevEndRow, EndRow], as a tablet holds them. A nil
// end is unbounded; an empty one that is not nil is the empty row.
type Extent struct {
	PrevEndRow, EndRow []byte
}

// Contains reports whether row lies in e.
func (e Extent) Contains(row []byte) bool {
	return (e.PrevEndRow == nil || bytes.Compare(row, e.PrevEndRow) > 0) &&
		(e.EndRow == nil || bytes.Compare(row, e.EndRow) <= 0)
}

// Equal reports whether e and o have the same ends.
func (e Extent) Equal(o Extent) bool {
	same := func(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }
	return same(e.PrevEndRow, o.PrevEndRow) && same(e.EndRow, o.EndRow)
}

// Intersect returns the rows in both e and o; ok is false if there are none.
func (e Extent) Intersect(o Extent) (both Extent, ok bool) {
	if e.PrevEndRow == nil || o.PrevEndRow != nil && bytes.Compare(o.PrevEndRow, e.PrevEndRow) > 0 {
		e.PrevEndRow = o.PrevEndRow
	}
	if e.EndRow == nil || o.EndRow != nil && bytes.Compare(o.EndRow, e.EndRow) < 0 {
		e.EndRow = o.EndRow
	}
	return e, e.PrevEndRow == nil || e.EndRow == nil || bytes.Compare(e.PrevEndRow, e.EndRow) < 0
}

// Range returns the keys of e's rows.
func (e Extent) Range() Range {
	r := Range{StartInclusive: true}
	if e.PrevEndRow != nil {
		r.Start = RowStart(Successor(e.PrevEndRow))
	}
	if e.EndRow != nil {
		r.Stop = RowStart(Successor(e.EndRow))
	}
	return r
}

// String shows e as "(prev, end]". It is user data: keep it out of logs.
func (e Extent) String() string {
	prev, end := "(-inf", "+inf)"
	if e.PrevEndRow != nil {
		prev = "(" + Escape(e.PrevEndRow)
	}
	if e.EndRow != nil {
		end = Escape(e.EndRow) + "]"
	}
	return prev + ", " + end
}
