package iterator

import "tabletd/cell"

// versioning keeps the first maxVersions entries of each cell. Nearly every
// entry of every table passes through it: it copies one key a cell, into memory
// that it reuses, and no value.
type versioning struct {
	reader
	maxVersions int64
	// seekAt is the count at which the rest of a cell is passed by a seek; 0 is never.
	seekAt int64

	wanted cell.Range
	early  bool // entries may still be before the wanted range
	cell   cellCopy
	count  int64 // entries of cell so far
}

func newVersioning(source Iterator, options map[string]string, env Env) (Iterator, error) {
	o := optionReader{values: options}
	v := &versioning{reader: reader{source: source}, maxVersions: o.atLeast("maxVersions", 1, 1)}
	if env.Scope == Scan {
		v.seekAt = saturatingAdd(v.maxVersions, stepsBeforeSeek)
	}
	return v, o.err
}

func (v *versioning) Seek(r cell.Range, families cell.Families) error {
	v.wanted, v.count = r, 0
	r, v.early = fromCellStart(r)
	return v.seek(r, families)
}

func (v *versioning) Next() (*cell.Entry, error) {
	for !v.ended {
		e, err := v.source.Next()
		if e == nil || err != nil {
			return nil, err
		}
		if !v.cell.is(&e.Key) {
			v.cell.set(&e.Key)
			v.count = 0
		}
		// A marker that was dropped would bring back what it hides in older files.
		if v.count++; v.count <= v.maxVersions || e.Key.Deleted {
			if v.early = v.early && v.wanted.BeforeStart(&e.Key); !v.early {
				return e, nil
			}
		} else if v.count == v.seekAt {
			if err := v.skipTo(nextCell(&e.Key)); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

// cellCopy is a cell's four fields end to end, which is quicker to fill than a Key.
type cellCopy struct {
	bytes                                   []byte
	rowEnd, familyEnd, qualifierEnd, allEnd int
}

func (c *cellCopy) is(k *cell.Key) bool {
	return string(c.bytes[:c.rowEnd]) == string(k.Row) &&
		string(c.bytes[c.familyEnd:c.qualifierEnd]) == string(k.Qualifier) &&
		string(c.bytes[c.rowEnd:c.familyEnd]) == string(k.Family) &&
		string(c.bytes[c.qualifierEnd:c.allEnd]) == string(k.Visibility)
}

func (c *cellCopy) set(k *cell.Key) {
	rowEnd := len(k.Row)
	familyEnd := rowEnd + len(k.Family)
	qualifierEnd := familyEnd + len(k.Qualifier)
	allEnd := qualifierEnd + len(k.Visibility)
	if allEnd > len(c.bytes) {
		c.bytes = make([]byte, 2*allEnd)
	}
	c.rowEnd, c.familyEnd, c.qualifierEnd, c.allEnd = rowEnd, familyEnd, qualifierEnd, allEnd
	copy(c.bytes, k.Row)
	copy(c.bytes[rowEnd:], k.Family)
	copy(c.bytes[familyEnd:], k.Qualifier)
	if allEnd > qualifierEnd {
		copy(c.bytes[qualifierEnd:], k.Visibility)
	}
}
