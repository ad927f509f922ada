package iterator

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"tabletd/cell"
)

// packer turns each row, or each family of a row, into one entry. The value is a
// count and then the entries, big-endian, with a 32-bit length before each field.
type packer struct {
	reader
	byFamily bool
	limit    int64
	packed   cell.Entry
}

func newWholeRow(source Iterator, options map[string]string, _ Env) (Iterator, error) {
	o := optionReader{values: options}
	p := &packer{reader: reader{source: source}, limit: min(o.byteCount("maxBufferSize", maxRowBytes), maxRowBytes)}
	return p, o.err
}

func newWholeFamily(source Iterator, _ map[string]string, _ Env) (Iterator, error) {
	return &packer{reader: reader{source: source}, byFamily: true, limit: maxRowBytes}, nil
}

func (p *packer) Seek(r cell.Range, families cell.Families) error {
	// A client resumes after a packed entry by starting just past its key.
	k := r.Start
	if k == nil || r.StartInclusive || k.Timestamp != cell.MaxTimestamp || k.Deleted ||
		len(k.Qualifier)+len(k.Visibility) > 0 || !p.byFamily && len(k.Family) > 0 {
		return p.seek(r, families)
	}
	p.span, p.families = r, families
	if p.byFamily {
		return p.skipTo(columnStart(k.Row, cell.Successor(k.Family), nil))
	}
	return p.skipTo(nextRow(k.Row))
}

func (p *packer) Next() (*cell.Entry, error) {
	e, err := p.next()
	if e == nil || err != nil {
		return nil, err
	}
	key := &p.packed.Key
	key.Row, key.Timestamp = append(key.Row[:0], e.Key.Row...), cell.MaxTimestamp
	if p.byFamily {
		key.Family = append(key.Family[:0], e.Key.Family...)
	}
	value := append(p.packed.Value[:0], 0, 0, 0, 0)
	var count uint32
	var size int64
	for e != nil && bytes.Equal(e.Key.Row, key.Row) && (!p.byFamily || bytes.Equal(e.Key.Family, key.Family)) {
		if size += heldSize(e); size > p.limit {
			return nil, fmt.Errorf("the entries to pack into one exceed the buffer size of %d bytes", p.limit)
		}
		if !p.byFamily {
			value = appendSized(value, e.Key.Family)
		}
		value = appendSized(appendSized(value, e.Key.Qualifier), e.Key.Visibility)
		value = appendSized(binary.BigEndian.AppendUint64(value, uint64(e.Key.Timestamp)), e.Value)
		count++
		if e, err = p.next(); err != nil {
			return nil, err
		}
	}
	p.unread(e)
	binary.BigEndian.PutUint32(value, count)
	p.packed.Value = value
	return &p.packed, nil
}

func appendSized(dst, field []byte) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(field))), field...)
}
