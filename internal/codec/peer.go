package codec

import (
	"encoding/binary"
	"slices"

	"tabletd/cell"
)

// The flags of an update that goes to another server.
const (
	flagDelete = 1 << iota
	flagTimestamp
)

// leastUpdateBytes is an update's flags and four lengths.
const leastUpdateBytes = 5

// AppendTo appends the list as it goes to another server.
func (l *Entries) AppendTo(dst []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(l.Len())), l.encoded...)
}

// ParseEntries returns a copy of the list that [Entries.AppendTo] wrote, which must be all of b.
func ParseEntries(b []byte) (*Entries, error) {
	r, l := newReader(Compact, b), NewEntries()
	n := r.count(r.varint())
	start := r.pos
	l.ends = slices.Grow(l.ends, n)
	for e := new(cell.Entry); n > 0 && r.err == nil; n-- {
		r.entry(e)
		l.ends = append(l.ends, r.pos-start)
	}
	if err := r.finish(); err != nil {
		l.Free()
		return nil, err
	}
	l.encoded = append(l.encoded, b[start:]...)
	return l, nil
}

// AppendMutations appends mutations as they go to another server.
func AppendMutations(dst []byte, ms []cell.Mutation) []byte {
	const length = binary.MaxVarintLen32
	updates, most := 0, 2*length
	for i := range ms {
		m := &ms[i]
		updates, most = updates+len(m.Updates), most+2*length+len(m.Row)
		for j := range m.Updates {
			u := &m.Updates[j]
			most += 1 + 8 + 4*length + len(u.Family) + len(u.Qualifier) + len(u.Visibility) + len(u.Value)
		}
	}
	at := len(dst)
	dst = slices.Grow(dst, most)[:at+most]
	at = putSize(dst, putSize(dst, at, len(ms)), updates)
	for i := range ms {
		m := &ms[i]
		at = putSize(dst, putBytes(dst, at, m.Row), len(m.Updates))
		for j := range m.Updates {
			u, flags := &m.Updates[j], &dst[at]
			*flags, at = 0, at+1
			if u.Delete {
				*flags = flagDelete
			}
			if u.HasTimestamp {
				binary.BigEndian.PutUint64(dst[at:], uint64(u.Timestamp))
				*flags, at = *flags|flagTimestamp, at+8
			}
			at = putBytes(dst, putBytes(dst, at, u.Family), u.Qualifier)
			at = putBytes(dst, putBytes(dst, at, u.Visibility), u.Value)
		}
	}
	return dst[:at]
}

func putSize(dst []byte, at, n int) (end int) { return at + binary.PutUvarint(dst[at:], uint64(n)) }

func putBytes(dst []byte, at int, b []byte) (end int) {
	at = putSize(dst, at, len(b))
	return at + copy(dst[at:], b)
}

// DecodeMutations decodes what [AppendMutations] wrote, which must be all of b.
// Nothing is [Invalid], and a nil field comes back empty. After an error u has
// no mutations.
func (u *Updates) DecodeMutations(b []byte) error {
	u.Reset()
	r := newReader(Compact, b)
	mutations, updates := r.varint(), r.varint()
	if left := uint64(r.left()); mutations > left/2 || updates > left/leastUpdateBytes {
		r.fail("more mutations than the message could hold")
		return r.err
	}
	u.HasCells = true
	u.Mutations = slices.Grow(u.Mutations, int(mutations))[:mutations]
	u.updates = slices.Grow(u.updates, int(updates))[:updates]
	rest := u.updates
	for i := range u.Mutations {
		row, n := r.bytes(), r.varint()
		if n > uint64(len(rest)) {
			r.fail("more updates than were announced")
			break
		}
		u.Mutations[i] = cell.Mutation{Row: row, Updates: rest[:n:n]}
		for j := range rest[:n] {
			r.peerUpdate(&rest[j])
		}
		rest = rest[n:]
	}
	if len(rest) > 0 {
		r.fail("fewer updates than were announced")
	}
	return u.finish(&r)
}

func (r *reader) peerUpdate(u *cell.Update) {
	flags := r.byte()
	if flags > flagDelete|flagTimestamp {
		r.fail("an unknown flag")
	}
	u.Delete, u.HasTimestamp, u.Timestamp = flags&flagDelete != 0, flags&flagTimestamp != 0, 0
	if u.HasTimestamp {
		u.Timestamp = int64(r.fixed32())<<32 | int64(r.fixed32())
	}
	u.Family, u.Qualifier, u.Visibility, u.Value = r.bytes(), r.bytes(), r.bytes(), r.bytes()
}
