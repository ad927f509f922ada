package tserver

import (
	"context"

	"tabletd/cell"
	"tabletd/internal/codec"
)

// Part is a scan of a cluster's table, for as long as its rows are on this server.
// Close and PinnedBytes are as in [Scanner].
type Part struct{ *scanner }

// Position is how far a [Part] has come.
type Position struct {
	// RangesLeft counts the ranges not wholly read. The first of them goes on at Start.
	RangesLeft     int
	Start          *cell.Key
	StartInclusive bool
	// MidRow says that Start is out of date, and only this Part can go on.
	MidRow bool
	// BatchBytes lets the next Part carry on with batches as large.
	BatchBytes int
}

// ScanPart takes ranges that are sorted and apart, as [JoinRanges] leaves them.
func (s *Server) ScanPart(spec ScanSpec, batchBytes int) *Part {
	sc := s.newScanner(spec)
	sc.ownOnly, sc.batchBytes = true, batchBytes
	return &Part{sc}
}

// Read returns the next entries, which may be none, and where that leaves the scan.
func (p *Part) Read(ctx context.Context) (*codec.Entries, Position, error) {
	// A read touches no log (L5).
	if err := p.server.catalog.Refresh(ctx); err != nil {
		return nil, Position{}, err
	}
	entries, err := p.Next(ctx)
	if err != nil {
		return nil, Position{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil { // which has closed the view
		return nil, Position{}, context.Cause(p.ctx)
	}
	at := Position{RangesLeft: len(p.ranges), MidRow: p.view != nil, BatchBytes: p.batchBytes}
	if len(p.ranges) > 0 {
		at.Start, at.StartInclusive = p.ranges[0].Start, p.ranges[0].StartInclusive
	}
	return entries, at, nil
}
