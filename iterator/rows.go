package iterator

import (
	"bytes"
	"fmt"

	"tabletd/cell"
)

const (
	// maxRowBytes limits what an iterator holds of one row.
	maxRowBytes = 128 << 20
	// entryOverhead is counted for each entry held, as Accumulo counts it.
	entryOverhead = 128
)

func heldSize(e *cell.Entry) int64 {
	k := &e.Key
	return int64(len(k.Row)+len(k.Family)+len(k.Qualifier)+len(k.Visibility)+len(e.Value)) + entryOverhead
}

func isMarker(e *cell.Entry, value string) bool {
	return hasNoColumn(&e.Key) && !e.Key.Deleted && string(e.Value) == value
}

// firstInRow returns the first entry of each row, if that is in range.
type firstInRow struct {
	reader
	steps  int64
	wanted cell.Range
	row    []byte
	inRow  bool // the rest of row is still to be passed
}

func newFirstInRow(source Iterator, options map[string]string, _ Env) (Iterator, error) {
	o := optionReader{values: options}
	f := &firstInRow{reader: reader{source: source}, steps: o.integer("scansBeforeSeek", 10)}
	return f, o.err
}

func (f *firstInRow) Seek(r cell.Range, families cell.Families) error {
	f.wanted, f.inRow = r, false
	return f.seek(fromRowStart(r), families)
}

func (f *firstInRow) Next() (*cell.Entry, error) {
	for {
		if f.inRow {
			if err := f.skipRow(f.row, f.steps); err != nil {
				return nil, err
			}
		}
		e, err := f.next()
		if f.inRow = e != nil; e == nil || err != nil {
			return nil, err
		}
		f.row = append(f.row[:0], e.Key.Row...)
		if !f.wanted.BeforeStart(&e.Key) {
			return e, nil
		}
	}
}

const deleteRowValue = "DEL_ROW"

// rowDeleting hides what a row held at the time of its newest marker.
type rowDeleting struct {
	source      Iterator
	keepMarkers bool
	skipEmpty   bool // the empty family is read only for its markers

	marked    bool
	row       []byte
	deletedAt int64
}

func newRowDeleting(source Iterator, _ map[string]string, env Env) (Iterator, error) {
	return &rowDeleting{source: source, keepMarkers: env.Scope == Minc || env.Scope == Majc && !env.FullMajc}, nil
}

func (d *rowDeleting) Seek(r cell.Range, families cell.Families) error {
	d.marked, d.skipEmpty = false, !families.Has(nil)
	if r.Start != nil && (!r.StartInclusive || !isRowKey(r.Start)) {
		if err := d.findMarkerBefore(r); err != nil {
			return err
		}
	}
	return d.source.Seek(r, withEmptyFamily(families))
}

// findMarkerBefore reads the one cell of r's first row where a marker can be.
func (d *rowDeleting) findMarkerBefore(r cell.Range) error {
	start := cell.RowStart(r.Start.Row)
	if err := d.source.Seek(cell.Range{Start: start, StartInclusive: true, Stop: nextCell(start)}, onlyFamily(nil)); err != nil {
		return err
	}
	for {
		e, err := d.source.Next()
		if e == nil || err != nil || !r.BeforeStart(&e.Key) || d.mark(e) {
			return err
		}
	}
}

// mark takes note of e if it is a marker.
func (d *rowDeleting) mark(e *cell.Entry) bool {
	if d.marked = isMarker(e, deleteRowValue); d.marked {
		d.row, d.deletedAt = append(d.row[:0], e.Key.Row...), e.Key.Timestamp
	}
	return d.marked
}

func (d *rowDeleting) Next() (*cell.Entry, error) {
	for {
		e, err := d.source.Next()
		if e == nil || err != nil {
			return nil, err
		}
		var keep bool
		if d.marked && bytes.Equal(e.Key.Row, d.row) {
			keep = e.Key.Timestamp > d.deletedAt
		} else {
			keep = !d.mark(e) || d.keepMarkers
		}
		if keep && (!d.skipEmpty || len(e.Key.Family) > 0) {
			return e, nil
		}
	}
}

const suppressRowValue = "SUPPRESS_ROW"

// largeRow hides the rows that have too many entries.
type largeRow struct {
	reader
	maxEntries int64
	compacting bool

	wanted         cell.Range
	wantedFamilies cell.Families

	row     []byte
	entries []cell.Entry // the wanted ones of row
	arena   []byte       // their bytes
	served  int
}

func newLargeRow(source Iterator, options map[string]string, env Env) (Iterator, error) {
	o := optionReader{values: options}
	o.required("max_columns")
	l := &largeRow{reader: reader{source: source}, maxEntries: o.atLeast("max_columns", 0, 0), compacting: env.Scope != Scan}
	return l, o.err
}

func (l *largeRow) Seek(r cell.Range, families cell.Families) error {
	l.wanted, l.wantedFamilies, l.entries, l.served = r, families, l.entries[:0], 0
	if l.compacting {
		families = cell.Families{} // so that every locality group comes to the same verdict
		// A row's bare key is not its first: a delete marker can come before it.
		r.StopInclusive = r.StopInclusive || r.Stop != nil && !r.Stop.Deleted
	}
	return l.seek(toRowEnd(fromRowStart(r)), withEmptyFamily(families))
}

func (l *largeRow) Next() (*cell.Entry, error) {
	for l.served == len(l.entries) {
		first, err := l.next()
		if first == nil || err != nil {
			return nil, err
		}
		if err := l.readRow(first); err != nil {
			return nil, err
		}
	}
	l.served++
	return &l.entries[l.served-1], nil
}

func (l *largeRow) readRow(e *cell.Entry) (err error) {
	l.row, l.entries, l.arena, l.served = append(l.row[:0], e.Key.Row...), l.entries[:0], l.arena[:0], 0
	var count, size int64
	for e != nil && bytes.Equal(e.Key.Row, l.row) {
		if l.compacting || l.wantedFamilies.Has(e.Key.Family) {
			count++
		}
		if count > l.maxEntries || isMarker(e, suppressRowValue) {
			return l.suppressRow()
		}
		// Past the limit the count goes on: the row may yet turn out to be hidden.
		if size += heldSize(e); size <= maxRowBytes {
			l.hold(e)
		}
		if e, err = l.next(); err != nil {
			return err
		}
	}
	if size > maxRowBytes {
		return &Error{
			Key: &cell.Key{Row: l.row, Timestamp: cell.MaxTimestamp},
			Err: fmt.Errorf("a row within max_columns is larger than the limit of %d bytes", maxRowBytes),
		}
	}
	l.unread(e)
	return nil
}

func (l *largeRow) suppressRow() error {
	l.entries = l.entries[:0]
	if l.compacting {
		l.hold(&cell.Entry{Key: cell.Key{Row: l.row, Timestamp: cell.MaxTimestamp}, Value: []byte(suppressRowValue)})
	}
	return l.skipRow(l.row, stepsBeforeSeek)
}

// hold copies e, if it is wanted.
func (l *largeRow) hold(e *cell.Entry) {
	if !l.wantedFamilies.Has(e.Key.Family) || !l.wanted.Contains(&e.Key) {
		return
	}
	held := *e
	held.Key.Row = l.row
	for _, field := range [...]*[]byte{&held.Key.Family, &held.Key.Qualifier, &held.Key.Visibility, &held.Value} {
		// When the arena fills up, earlier entries keep the old one.
		if len(*field) > cap(l.arena)-len(l.arena) {
			l.arena = make([]byte, 0, max(len(*field), min(2*cap(l.arena), 1<<20), 512))
		}
		start := len(l.arena)
		l.arena = append(l.arena, *field...)
		*field = l.arena[start:len(l.arena):len(l.arena)]
	}
	l.entries = append(l.entries, held)
}
