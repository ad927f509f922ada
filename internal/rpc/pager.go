package rpc

import (
	"context"
	"errors"
	"slices"

	"tabletd/internal/codec"
)

var errPageTooLarge = errors.New("the entries do not fit")

// batches yields entries that are then the caller's, and nil at the end.
type batches interface {
	Next(ctx context.Context) (*codec.Entries, error)
}

// pager turns batches into pages of any length. Looking at a page does not move
// past it.
type pager struct {
	source batches
	// pending is read, and only its first skipped entries have been passed.
	pending []*codec.Entries
	skipped int
	count   int // entries in pending that have not been passed
	page    []codec.Span
	ended   bool
	err     error
}

// peek returns how many of the next n entries there are: fewer only at the end or
// with an error. It stops reading, with errPageTooLarge, once they cannot fit in maxBytes.
func (p *pager) peek(ctx context.Context, n, maxBytes int) (int, error) {
	size := p.size(n)
	for size <= maxBytes && p.count < n && !p.ended && p.err == nil {
		batch, err := p.source.Next(ctx)
		if p.err, p.ended = err, batch == nil && err == nil; batch != nil {
			size += batch.Span(0, min(batch.Len(), n-p.count)).Size()
			p.pending, p.count = append(p.pending, batch), p.count+batch.Len()
		}
	}
	switch {
	case size > maxBytes:
		for _, batch := range p.pending {
			batch.Trim()
		}
		return min(n, p.count), errPageTooLarge
	case p.count < n:
		return p.count, p.err
	}
	return n, nil
}

func (p *pager) size(n int) (bytes int) {
	for _, span := range p.spans(min(n, p.count)) {
		bytes += span.Size()
	}
	return bytes
}

// spans returns the next n entries, which peek has found. They are valid until
// the pager's next call.
func (p *pager) spans(n int) []codec.Span {
	p.page = p.page[:0]
	for i, first := 0, p.skipped; n > 0; i, first = i+1, 0 {
		taken := min(n, p.pending[i].Len()-first)
		p.page, n = append(p.page, p.pending[i].Span(first, first+taken)), n-taken
	}
	return p.page
}

// skip moves past n entries that peek has found.
func (p *pager) skip(n int) {
	p.skipped, p.count = p.skipped+n, p.count-n
	passed := 0
	for ; passed < len(p.pending) && p.skipped >= p.pending[passed].Len(); passed++ {
		p.skipped -= p.pending[passed].Len()
		p.pending[passed].Free()
	}
	p.pending = slices.Delete(p.pending, 0, passed)
	clear(p.page)
}

// exhausted reports whether every entry has been skipped.
func (p *pager) exhausted() bool { return p.ended && p.count == 0 }
