// Package cell defines tabletd's data: keys, ranges, mutations and their order.
//
// Invariants:
//   - Keys sort by row, family, qualifier and visibility as unsigned bytes, then
//     by timestamp descending, then delete before put.
//   - Encoded keys sort as plain bytes in that same order.
//
// The package holds no locks.
package cell

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
)

// MaxTimestamp is the timestamp of a partial key: it sorts first in its cell.
const MaxTimestamp int64 = math.MaxInt64

// Key names one version of one cell. A cell is the first four fields.
type Key struct {
	Row, Family, Qualifier, Visibility []byte
	Timestamp                          int64
	Deleted                            bool
}

// Entry is a key with its value.
type Entry struct {
	Key   Key
	Value []byte
}

// Compare orders k and o, returning -1, 0 or 1.
func (k *Key) Compare(o *Key) int {
	if c := bytes.Compare(k.Row, o.Row); c != 0 {
		return c
	}
	if c := bytes.Compare(k.Family, o.Family); c != 0 {
		return c
	}
	if c := bytes.Compare(k.Qualifier, o.Qualifier); c != 0 {
		return c
	}
	if c := bytes.Compare(k.Visibility, o.Visibility); c != 0 {
		return c
	}
	if c := cmp.Compare(o.Timestamp, k.Timestamp); c != 0 || k.Deleted == o.Deleted {
		return c
	}
	if k.Deleted {
		return -1
	}
	return 1
}

// SameCell reports whether k and o are versions of one cell.
func (k *Key) SameCell(o *Key) bool {
	return bytes.Equal(k.Row, o.Row) && bytes.Equal(k.Qualifier, o.Qualifier) &&
		bytes.Equal(k.Family, o.Family) && bytes.Equal(k.Visibility, o.Visibility)
}

// Set copies o into k, reusing k's memory.
func (k *Key) Set(o *Key) {
	k.Row = append(k.Row[:0], o.Row...)
	k.Family = append(k.Family[:0], o.Family...)
	k.Qualifier = append(k.Qualifier[:0], o.Qualifier...)
	k.Visibility = append(k.Visibility[:0], o.Visibility...)
	k.Timestamp, k.Deleted = o.Timestamp, o.Deleted
}

// Clone returns a copy of k that shares no memory with it.
func (k *Key) Clone() *Key {
	c := new(Key)
	c.Set(k)
	return c
}

// CellStart returns the first possible key of k's cell. It shares k's memory.
func (k *Key) CellStart() *Key {
	c := *k
	c.Timestamp, c.Deleted = MaxTimestamp, true
	return &c
}

// RowStart returns the first possible key of a row.
func RowStart(row []byte) *Key {
	return &Key{Row: row, Timestamp: MaxTimestamp, Deleted: true}
}

// Successor returns the smallest byte string greater than field.
func Successor(field []byte) []byte {
	next := make([]byte, len(field)+1)
	copy(next, field)
	return next
}

// String shows the key as "row family:qualifier [visibility] timestamp".
// It is user data: keep it out of logs.
func (k *Key) String() string {
	b := appendEscaped(nil, k.Row)
	b = appendEscaped(append(b, ' '), k.Family)
	b = appendEscaped(append(b, ':'), k.Qualifier)
	b = appendEscaped(append(b, " ["...), k.Visibility)
	b = strconv.AppendInt(append(b, "] "...), k.Timestamp, 10)
	if k.Deleted {
		b = append(b, " deleted"...)
	}
	return string(b)
}
