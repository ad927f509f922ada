// Package guest is for writing iterators and constraints that tabletd runs as
// WebAssembly. A program registers its classes in an init function, and is built with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o my.wasm
//
// Its main function never runs. The same code builds natively, where a test can call
// it directly or through [Run].
//
// The server runs many instances of a module, sends each batch to any of them, and
// drops them at will. So a result must depend only on the arguments and the [Env].
// Arguments may be changed and returned, but not kept. An error or a panic fails the
// scan or the compaction. An instance makes one call at a time: no locks are needed.
package guest

import (
	"time"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
)

// Filter reports whether to keep an entry. Changes to the entry have no effect.
type Filter func(e *cell.Entry) (keep bool, err error)

// Transformer returns what is to replace a row's entries: any number of entries of
// the same row, in the order of [cell.Key.Compare], none of them a delete marker.
type Transformer func(row []cell.Entry) ([]cell.Entry, error)

// Combiner returns the one value that is to replace versions of a cell, which come
// newest first, with the newest's key. Any of them may be the result of an earlier call.
type Combiner func(key *cell.Key, values [][]byte) ([]byte, error)

// Constraint returns its reasons to refuse a mutation, or nil to accept it. A panic
// refuses that mutation with code -1.
type Constraint func(m *cell.Mutation) []Violation

// Violation is one reason to refuse a mutation.
type Violation struct {
	// Code is the constraint's own, from 1 to 32767.
	Code        int
	Description string
}

// Env tells a class where it runs.
type Env struct {
	// Options are the iterator's. A constraint has none.
	Options map[string]string
	// Scope is "scan", "minc" or "majc", and empty for a constraint.
	Scope string
	// Partial is set in a minc, and in a majc of only some files. A row or a cell may
	// then have further entries elsewhere.
	Partial bool
	// Now is fixed for a compaction, a batch of a scan, or a batch of writes.
	Now time.Time
	// User is the writer, for a constraint.
	User string
	// Authorizations are the scan's, or the writer's. A compaction has none.
	Authorizations [][]byte
}

// Register adds a class to the module. The factory checks the options and returns
// the class's function. It runs often, and an iterator's in dry runs too. A name
// that is registered twice makes the server refuse the module.
func Register[F Filter | Transformer | Combiner | Constraint](class string, factory func(Env) (F, error)) {
	c := registered{name: class, factory: func(env Env) (any, error) { return factory(env) }}
	switch any(F(nil)).(type) {
	case Filter:
		c.kind = abi.Filter
	case Transformer:
		c.kind = abi.Transformer
	case Combiner:
		c.kind = abi.Combiner
	case Constraint:
		c.kind = abi.Constraint
	}
	classes = append(classes, c)
}

type registered struct {
	name    string
	kind    abi.Kind
	factory func(Env) (any, error)
}

var classes []registered
