package rpc

import (
	"context"
	"errors"
	"slices"

	"tabletd/cell"
)

const (
	// leastEntryOverhead is the fewest bytes that an entry takes in a reply, beyond its fields.
	leastEntryOverhead = 15
	// maxIdleEntries bounds the room for entries that a drained pager keeps.
	maxIdleEntries = 16 << 10
)

var errPageTooLarge = errors.New("the entries do not fit")

// batches yields entries that are valid until the next call, and none at the end.
type batches interface {
	Next(ctx context.Context) ([]cell.Entry, error)
}

// pager turns batches into pages of any length. A page within one batch is not
// copied, and looking at a page does not move past it.
type pager struct {
	source batches
	// pending is read and not yet skipped. Its first owned entries have their own
	// bytes; the others share the latest batch's.
	pending []cell.Entry
	owned   int
	room    []cell.Entry // backs pending when that spans batches
	ended   bool
	err     error
}

// peek returns the next n entries, or fewer at the end or with an error. It
// stops reading, with errPageTooLarge, once they cannot fit in maxBytes.
func (p *pager) peek(ctx context.Context, n, maxBytes int) ([]cell.Entry, error) {
	for size, measured := 0, 0; len(p.pending) < n && !p.ended; {
		if p.err != nil {
			return p.pending, p.err
		}
		size += fieldBytes(p.pending[measured:])
		measured = len(p.pending)
		if size+measured*leastEntryOverhead > maxBytes {
			return p.pending, errPageTooLarge
		}
		p.readBatch(ctx)
	}
	return p.pending[:min(n, len(p.pending))], nil
}

func (p *pager) readBatch(ctx context.Context) {
	if len(p.pending) > 0 {
		if len(p.room) == 0 || &p.room[0] != &p.pending[0] {
			p.room = append(p.room[:0], p.pending...)
		}
		p.pending = p.room
		ownBytes(p.pending[p.owned:])
		p.owned = len(p.pending)
	}
	batch, err := p.source.Next(ctx)
	switch {
	case err != nil:
		p.err = err
	case len(batch) == 0:
		p.ended = true
	case len(p.pending) == 0:
		p.pending = batch
	default:
		p.room = append(p.room, batch...)
		p.pending = p.room
	}
}

// skip moves past n entries that peek returned.
func (p *pager) skip(n int) {
	p.pending, p.owned = p.pending[n:], max(p.owned-n, 0)
	if len(p.pending) > 0 {
		return
	}
	clear(p.room)
	if p.pending, p.room = nil, p.room[:0]; p.ended || cap(p.room) > maxIdleEntries {
		p.room = nil
	}
}

// exhausted reports whether every entry has been skipped.
func (p *pager) exhausted() bool { return p.ended && len(p.pending) == 0 }

func fieldBytes(entries []cell.Entry) (total int) {
	for i := range entries {
		e := &entries[i]
		total += len(e.Key.Row) + len(e.Key.Family) + len(e.Key.Qualifier) + len(e.Key.Visibility) + len(e.Value)
	}
	return total
}

// ownBytes points the entries at a copy of their bytes.
func ownBytes(entries []cell.Entry) {
	a := make(arena, 0, fieldBytes(entries))
	for i := range entries {
		e := &entries[i]
		a.move(&e.Key.Row, &e.Key.Family, &e.Key.Qualifier, &e.Key.Visibility, &e.Value)
	}
}

// arena is one allocation for many small fields.
type arena []byte

// move points each field at a copy of it in the arena.
func (a *arena) move(fields ...*[]byte) {
	for _, field := range fields {
		start := len(*a)
		*a = append(*a, *field...)
		*field = slices.Clip((*a)[start:])
	}
}
