// Package source is the bottom of every iterator stack: it decodes stored
// entries, applies deletes, and filters by family, qualifier and visibility.
//
// Invariant: no iterator above it ever sees an entry that a delete hides or that
// the scan's authorizations do not satisfy. It holds no locks.
package source

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"tabletd/cell"
	"tabletd/internal/visibility"
	"tabletd/iterator"
)

// ErrDeleteMet is the error for a delete marker under Options.FailOnDelete.
var ErrDeleteMet = errors.New("met a delete marker, and table.delete.behavior is fail")

// fewFamilies is how many are quicker to compare one by one than to bisect.
const fewFamilies = 8

// Options says what a source lets through.
type Options struct {
	// KeepDeletes passes on delete markers, for a compaction that leaves older files.
	KeepDeletes  bool
	FailOnDelete bool
	// Column, if set, says which columns are wanted.
	Column func(family, qualifier []byte) bool
	// Labels, if set, hides what it does not find visible. DefaultLabel stands in
	// for an empty label.
	Labels       *visibility.Evaluator
	DefaultLabel []byte
	// Progress is called for each entry read.
	Progress func()
	// Closed, if set, is called once, when the set has been closed.
	Closed func()
}

// Set makes the sources of one stack, and closes them together.
type Set struct {
	ctx     context.Context
	options Options
	open    func() cell.Cursor
	cursors []cell.Cursor
}

// NewSet returns a set whose sources each read a cursor from open, and fail once
// ctx ends.
func NewSet(ctx context.Context, o Options, open func() cell.Cursor) *Set {
	return &Set{ctx: ctx, options: o, open: open}
}

// New returns a further source.
func (s *Set) New() (iterator.Iterator, error) {
	cursor := s.open()
	s.cursors = append(s.cursors, cursor)
	return &source{Options: s.options, ctx: s.ctx, cursor: cursor}, nil
}

// Close closes every source's cursor.
func (s *Set) Close() {
	for _, c := range s.cursors {
		c.Close()
	}
	s.cursors = nil
	if closed := s.options.Closed; closed != nil {
		s.options.Closed = nil
		closed()
	}
}

type source struct {
	Options
	ctx    context.Context
	cursor cell.Cursor

	sought   bool
	keys     cell.Range
	families cell.Families
	// bisect says that the names in families are many, and sorted.
	bisect bool
	// early says that entries before keys may still come: a seek goes to the
	// start of a cell, to see its deletes.
	early bool
	// deleted is the encoded cell whose remaining versions are hidden, or empty.
	deleted []byte

	entry                      cell.Entry
	scratch, lower, upper, row []byte
}

func (s *source) Seek(r cell.Range, families cell.Families) error {
	s.sought, s.keys, s.families, s.early, s.deleted = true, r, families, r.Start != nil, s.deleted[:0]
	s.bisect = len(families.Names) > fewFamilies && slices.IsSortedFunc(families.Names, bytes.Compare)
	bounds := cell.Bounds{Families: families}
	if r.Start != nil {
		s.lower = cell.AppendKey(s.lower[:0], r.Start.CellStart())
		bounds.Lower = s.lower
	}
	if r.Stop != nil {
		s.upper = cell.AppendKey(s.upper[:0], r.Stop)
		if r.StopInclusive {
			s.upper = append(s.upper, 0)
		}
		bounds.Upper = s.upper
	}
	if !s.KeepDeletes && withinOneRow(r) {
		s.row = cell.AppendRow(s.row[:0], r.Start.Row)
		bounds.Row = s.row
	}
	s.cursor.Seek(bounds)
	return nil
}

// withinOneRow reports whether every put in r is in its start's row.
func withinOneRow(r cell.Range) bool {
	if r.Start == nil || r.Stop == nil {
		return false
	}
	rest, ok := bytes.CutPrefix(r.Stop.Row, r.Start.Row)
	if !ok || len(rest) == 0 {
		return ok
	}
	firstPut := cell.Key{Row: r.Stop.Row, Timestamp: cell.MaxTimestamp}
	return len(rest) == 1 && rest[0] == 0 && r.AfterStop(&firstPut)
}

func (s *source) Next() (*cell.Entry, error) {
	if !s.sought {
		return nil, errors.New("an iterator read its source before seeking it")
	}
	for {
		if s.ctx.Err() != nil {
			return nil, context.Cause(s.ctx)
		}
		key, value := s.cursor.Next()
		if key == nil {
			return nil, s.cursor.Err()
		}
		s.Progress()
		if len(s.deleted) > 0 {
			if bytes.Equal(s.deleted, key[:len(key)-cell.TrailerLen]) {
				continue
			}
			s.deleted = s.deleted[:0]
		}
		if cell.EncodedIsDelete(key) {
			if s.FailOnDelete {
				return nil, ErrDeleteMet
			}
			if s.deleted = append(s.deleted, key[:len(key)-cell.TrailerLen]...); !s.KeepDeletes {
				continue
			}
		}
		var err error
		if s.scratch, err = cell.DecodeKey(&s.entry.Key, key, s.scratch); err != nil {
			return nil, err
		}
		if s.wants(&s.entry.Key) {
			s.entry.Value = value
			return &s.entry, nil
		}
	}
}

func (s *source) wants(k *cell.Key) bool {
	if s.early {
		if s.keys.BeforeStart(k) {
			return false
		}
		s.early = false
	}
	if !s.families.All() && !s.hasFamily(k.Family) || s.Column != nil && !s.Column(k.Family, k.Qualifier) {
		return false
	}
	label := k.Visibility
	if len(label) == 0 {
		label = s.DefaultLabel
	}
	return len(label) == 0 || s.Labels == nil || s.Labels.Visible(label)
}

func (s *source) hasFamily(family []byte) bool {
	if !s.bisect {
		return s.families.Has(family)
	}
	_, named := slices.BinarySearchFunc(s.families.Names, family, bytes.Compare)
	return named == s.families.Only
}
