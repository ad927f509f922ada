package iterator

import (
	"context"

	"tabletd/cell"
)

// Iterator yields entries in key order. It is used by one goroutine.
type Iterator interface {
	// Seek moves to just before the first entry in r whose family is selected.
	// It comes before the first Next, and may come again with any range. The
	// caller leaves the arguments unchanged until the next Seek.
	Seek(r cell.Range, families cell.Families) error
	// Next returns the next entry, or nil at the end. The entry is read-only,
	// and valid until the next call to Next or Seek.
	Next() (*cell.Entry, error)
}

// Factory makes an iterator that reads from source. It checks the options and
// reads nothing: a dry run of a table's settings calls it too.
type Factory func(source Iterator, options map[string]string, env Env) (Iterator, error)

// Scope says what a stack of iterators runs for.
type Scope string

// The scopes, spelt as in property names.
const (
	Scan Scope = "scan"
	Minc Scope = "minc"
	Majc Scope = "majc"
)

// Env tells an iterator where it runs.
type Env struct {
	// Context ends when the scan or compaction is cancelled or abandoned.
	Context context.Context
	Scope   Scope
	// FullMajc is set in a majc of all the tablet's files.
	FullMajc bool
	TableID  string
	// Authorizations are the scan's; a compaction has none.
	Authorizations [][]byte
	// Name is the name this iterator was given in its setting.
	Name string
	// Fork returns an independent copy of the iterator's source, not yet sought.
	Fork func() (Iterator, error)
}

// Setting places an iterator in a stack. Lower priorities run first.
type Setting struct {
	Priority int
	Name     string
	Class    string
	Options  map[string]string
}
