package cell

import (
	"bytes"
	"slices"
)

// Cursor reads stored entries in order, with their keys encoded. Identical
// keys come later write first. A cursor is for one goroutine.
type Cursor interface {
	// Seek moves to just before the first entry in b, forwards or backwards.
	// The caller leaves b's bytes unchanged until the next Seek.
	Seek(b Bounds)
	// Next returns the next entry, or a nil key at the end or after an error.
	// The bytes are read-only, and valid until the next call.
	Next() (key, value []byte)
	// Err returns the error that ended the cursor, if any.
	Err() error
	// Close frees what the cursor holds.
	Close()
}

// Bounds is what a [Cursor] is asked for.
type Bounds struct {
	// Lower is inclusive and Upper exclusive, compared as bytes with encoded
	// keys. Nil is unbounded.
	Lower, Upper []byte
	// Row, if not nil, is the [AppendRow] form of the only row within bounds.
	Row []byte
	// Families is a hint: the cursor may leave out the families it rejects.
	Families Families
}

// Families selects column families. The zero value selects all of them.
type Families struct {
	// Names are the families to leave out or, with Only, the ones to keep.
	Names [][]byte
	Only  bool
}

// All reports whether f selects every family.
func (f Families) All() bool { return !f.Only && len(f.Names) == 0 }

// Has reports whether f selects a family.
func (f Families) Has(family []byte) bool {
	return f.Only == slices.ContainsFunc(f.Names, func(name []byte) bool { return bytes.Equal(name, family) })
}
