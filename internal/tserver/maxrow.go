package tserver

import (
	"bytes"
	"context"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/codec"
)

// MaxRow returns the greatest row in keys that has an entry visible through the
// table's scan stack. Iterators only read forwards, so it bisects: it fixes the
// answer one byte at a time, asking whether any row is at or above a guess.
func (s *Server) MaxRow(ctx context.Context, id catalog.TableID, keys cell.Range, authorizations [][]byte) (best []byte, found bool, err error) {
	ctx, cancel := s.withWait(ctx, 0)
	defer cancel()
	user := s.modules.Stranger(ctx)
	// raise moves best to the first row at or above from, if there is one.
	raise := func(from []byte) bool {
		start := cell.RowStart(from)
		above, ok := keys.Intersect(cell.Range{Start: start, StartInclusive: true})
		if !ok || err != nil {
			return false
		}
		sc := s.newScanner(ScanSpec{Table: id, Ranges: []cell.Range{above}, Authorizations: authorizations, User: user})
		defer sc.Close()
		sc.firstOnly = true
		var batch *codec.Entries
		if batch, err = sc.Next(ctx); batch == nil {
			// No stretch without visible rows is read twice.
			keys, _ = keys.Intersect(cell.Range{Stop: start})
			return false
		}
		defer batch.Free()
		first := batch.At(0).Key
		// An iterator that alters rows must not lead the search out of its bounds.
		if bytes.Compare(first.Row, from) < 0 || keys.AfterStop(&first) {
			return false
		}
		best = append([]byte{}, first.Row...)
		return true
	}
	if !raise(nil) {
		return nil, false, err
	}
	for fixed := 0; raise(cell.Successor(best)); fixed++ {
		// Most bytes are shared by the rows that are left, so the first guess is the next one up.
		for low, high, guess := int(best[fixed]), 255, int(best[fixed])+1; low < high; guess = (low + high + 1) / 2 {
			if raise(append(slices.Clone(best[:fixed]), byte(guess))) {
				low = int(best[fixed])
			} else {
				high = guess - 1
			}
		}
	}
	return best, err == nil, err
}
