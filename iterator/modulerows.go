package iterator

import (
	"bytes"

	"tabletd/cell"
	"tabletd/internal/visibility"
	"tabletd/internal/wasm/abi"
)

// guestTransformer replaces each row by what a guest makes of it. Whatever is
// sought, the guest gets the whole row with all its families, and its output is cut
// to what was wanted. So a range, a resumed scan and each locality group of a
// compaction all get their share of the same result.
type guestTransformer struct {
	guestIterator
	wanted         cell.Range
	wantedFamilies cell.Families
	row, goodLabel []byte

	// A batch's output is merged with its delete markers. Of each, made and marker
	// hold the next, if the flags say so.
	made, marker         cell.Entry
	hasMade, hasMarker   bool
	rowsLeft, rowEntries int
}

func (t *guestTransformer) Seek(r cell.Range, families cell.Families) error {
	t.wanted, t.wantedFamilies = r, families
	t.hasMade, t.hasMarker, t.rowsLeft, t.rowEntries = false, false, 0, 0
	return t.restart(toRowEnd(fromRowStart(r)), cell.Families{})
}

func (t *guestTransformer) Next() (*cell.Entry, error) {
	for {
		t.peek()
		var e *cell.Entry
		switch {
		case t.hasMarker && (!t.hasMade || t.marker.Key.Compare(&t.made.Key) < 0):
			e, t.hasMarker = &t.marker, false
		case t.hasMade:
			e, t.hasMade = &t.made, false
		default:
			if err := t.fill(); err != nil || len(t.steps) == 0 {
				return nil, err
			}
			continue
		}
		if t.wanted.Contains(&e.Key) && t.wantedFamilies.Has(e.Key.Family) {
			return e, nil
		}
	}
}

func (t *guestTransformer) peek() {
	for ; !t.hasMarker && t.step < len(t.steps); t.step++ {
		if t.hasMarker = t.steps[t.step] == stepMarker; t.hasMarker {
			t.marker = *t.takeAside(stepMarker)
		}
	}
	if t.hasMade {
		return
	}
	for ; t.rowEntries == 0 && t.rowsLeft > 0; t.rowsLeft-- {
		t.rowEntries = t.results.Count()
	}
	if t.hasMade = t.rowEntries > 0; t.hasMade {
		t.results.Entry(&t.made)
		t.rowEntries--
	}
}

func (t *guestTransformer) fill() error {
	for t.beginBatch(); !t.full(); {
		first, err := t.next()
		if err != nil {
			return err
		} else if first == nil {
			break
		} else if err := t.readRow(first); err != nil {
			return err
		}
	}
	if err := t.endBatch(t.countedKey, t.hasMixedLabels); err != nil {
		return err
	}
	t.rowsLeft = len(t.starts)
	return t.checkOutput(t.results)
}

func (t *guestTransformer) hasMixedLabels(item int) bool {
	label, row := t.countedKey(item).Visibility, t.item(item)
	var e cell.Entry
	for range row.Count() {
		if row.Entry(&e); !bytes.Equal(e.Key.Visibility, label) {
			return true
		}
	}
	return false
}

// readRow makes no item of a row that has only delete markers.
func (t *guestTransformer) readRow(e *cell.Entry) (err error) {
	t.row = append(t.row[:0], e.Key.Row...)
	shown, countEnd, most := 0, 0, t.module.MaxBytes()
	for e != nil && bytes.Equal(e.Key.Row, t.row) {
		if e.Key.Deleted {
			t.putAside(e)
		} else {
			if shown++; shown == 1 {
				t.beginItem()
				t.request = abi.AppendNumber(t.request, 0)
				countEnd = len(t.request)
			}
			t.request = abi.AppendEntry(t.request, e)
			abi.SetNumber(t.request[:countEnd], shown)
		}
		if len(t.request)+len(t.aside) > most {
			return &Error{Key: &e.Key, Err: tooLargeForGuest(most)}
		}
		if e, err = t.next(); err != nil {
			return err
		}
	}
	t.unread(e)
	return nil
}

// checkOutput reads all of a response before any of it is served.
func (t *guestTransformer) checkOutput(results abi.Reader) error {
	var e, previous cell.Entry
	for item := range t.starts {
		given := t.countedKey(item)
		for i := range results.Count() {
			problem := ""
			switch results.Entry(&e); {
			case !results.OK():
				return &Error{Key: given, Err: abi.Malformed()}
			case !bytes.Equal(e.Key.Row, given.Row):
				problem = "the guest returned another row than it was given, which could lie outside the tablet"
			case i > 0 && e.Key.Compare(&previous.Key) < 0:
				problem = "the guest returned keys out of order"
			case !t.isLabel(e.Key.Visibility):
				problem = "the guest returned a malformed label"
			}
			if problem != "" {
				return &Error{Key: given, Err: &abi.Failure{Problem: problem}}
			}
			previous = e
		}
	}
	if results.End() != nil {
		return abi.Malformed()
	}
	return nil
}

func (t *guestTransformer) isLabel(label []byte) bool {
	if len(label) == 0 || bytes.Equal(label, t.goodLabel) {
		return true
	} else if visibility.Validate(label) != nil {
		return false
	}
	t.goodLabel = append(t.goodLabel[:0], label...)
	return true
}

// guestPieceBytes is how much of one cell's versions a guest combines at once.
const guestPieceBytes = 256 << 10

// guestCombiner is like [combiner], with a guest to make the values.
type guestCombiner struct {
	guestIterator
	columns combinedColumns

	wanted      cell.Range
	early, late bool // the source was sought beyond that end of the wanted range
	// newest has the key of the cell being read. If unfinished, the batch's last item
	// is only a piece of that cell, and its result is the first value of the next piece.
	newest     cell.Entry
	unfinished bool
}

func (c *guestCombiner) Seek(r cell.Range, families cell.Families) error {
	c.wanted, c.unfinished = r, false
	r, c.early = fromCellStart(r)
	r, c.late = toCellEnd(r)
	return c.restart(r, families)
}

func (c *guestCombiner) Next() (*cell.Entry, error) {
	for {
		if c.step == len(c.steps) {
			if err := c.fill(); err != nil || len(c.steps) == 0 {
				return nil, err
			}
		}
		step := c.steps[c.step]
		if c.step++; step != stepItem {
			return c.takeAside(step), nil
		}
		c.countedKey(c.nextItem)
		c.entry.Value = c.results.Field()
		if c.nextItem++; !c.unfinished || c.step < len(c.steps) {
			return &c.entry, nil
		}
		c.newest.Value = c.entry.Value
	}
}

func (c *guestCombiner) fill() (err error) {
	if c.beginBatch(); c.unfinished {
		err = c.readVersions()
	}
	for err == nil && !c.unfinished && !c.full() {
		var e *cell.Entry
		if e, err = c.next(); e == nil || c.late && c.wanted.AfterStop(&e.Key) {
			c.ended = true
			break
		}
		err = c.add(e)
	}
	if err != nil {
		return err
	} else if err := c.endBatch(c.countedKey, nil); err != nil {
		return err
	}
	results := c.results
	for range c.starts {
		results.Field()
	}
	if results.End() != nil {
		return abi.Malformed()
	}
	return nil
}

func (c *guestCombiner) add(e *cell.Entry) error {
	c.early = c.early && c.wanted.BeforeStart(&e.Key)
	if !c.columns.has(&e.Key) {
		if !c.early {
			c.putAside(e)
		}
		return nil
	}
	c.newest.Key.Set(&e.Key)
	if c.newest.Value = e.Value; !c.early {
		return c.readVersions()
	}
	for { // The result would lie before the wanted range.
		if older, err := c.nextVersion(); older == nil {
			return err
		}
	}
}

func (c *guestCombiner) nextVersion() (*cell.Entry, error) {
	e, err := c.next()
	if err != nil {
		return nil, err
	} else if e == nil || e.Key.Deleted || !e.Key.SameCell(&c.newest.Key) {
		c.unread(e)
		return nil, nil
	}
	return e, nil
}

// readVersions makes an item of newest and as many older versions as fit in a piece.
func (c *guestCombiner) readVersions() error {
	c.beginItem()
	c.request = abi.AppendNumber(c.request, 0)
	countEnd := len(c.request)
	c.request = abi.AppendEntry(c.request, &c.newest)
	for older, end := 1, len(c.request)+guestPieceBytes; ; older++ {
		e, err := c.nextVersion()
		if c.unfinished = e != nil && len(c.request) >= end; c.unfinished {
			c.unread(e)
		}
		if e == nil || c.unfinished {
			return err
		}
		c.request = abi.AppendField(c.request, e.Value)
		abi.SetNumber(c.request[:countEnd], older)
	}
}
