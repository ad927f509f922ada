package iterator

import (
	"errors"
	"fmt"
	"strings"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
)

// Error is a failure to load or run an iterator, or to load a constraint.
//
// An iterator that wants to name the entry it choked on returns an Error with
// only Key and Err set. The stack fills in the rest.
type Error struct {
	// Context is set when the class loader context could not be resolved.
	Context bool
	// Property is the one at fault. It is empty for an iterator that was given
	// with a scan or a compaction.
	Property string
	// Name and Class are the iterator's, where known.
	Name, Class string
	// Key is a copy of the key that the iterator choked on, or nil. It is user
	// data, and in no text that this type returns.
	Key *cell.Key
	// Panicked is set when the code panicked, with Stack showing where.
	Panicked bool
	Stack    []byte
	Err      error

	// loggable is set when Err's text cannot hold a key or a value.
	loggable bool
}

// Error names the property, the iterator and the cause. The cause is in the
// iterator's own words: use [Error.Redacted] for logs.
func (e *Error) Error() string { return e.describe(fmt.Sprint(e.Err)) }

// Redacted is like Error, but leaves out the text of run-time errors and panic
// values of code that is not built in, which may quote cells.
func (e *Error) Redacted() string {
	if e.loggable {
		return e.Error()
	}
	if guest, ok := errors.AsType[*abi.Failure](e.Err); ok {
		return e.describe(guest.Redacted())
	}
	return e.describe("(text withheld: it may quote cells)")
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

func (e *Error) describe(cause string) string {
	var parts []string
	if e.Property != "" {
		parts = append(parts, e.Property)
	}
	switch {
	case e.Name != "" && e.Class != "":
		parts = append(parts, fmt.Sprintf("iterator %s (%s)", e.Name, e.Class))
	case e.Name != "":
		parts = append(parts, "iterator "+e.Name)
	case e.Class != "":
		parts = append(parts, "class "+e.Class)
	}
	if e.Panicked {
		parts = append(parts, "panic")
	}
	return strings.Join(append(parts, cause), ": ")
}
