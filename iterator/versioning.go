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
	cell   cell.Key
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
		if !v.cell.SameCell(&e.Key) {
			v.cell.Set(&e.Key)
			v.count = 0
		}
		if v.count++; v.count <= v.maxVersions {
			if v.early = v.early && v.wanted.BeforeStart(&e.Key); !v.early {
				return e, nil
			}
		} else if v.count == v.seekAt {
			if err := v.skipTo(nextCell(&v.cell)); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}
