package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/tserver"
)

// maxForwardedRanges bounds the ranges that one read sends.
const maxForwardedRanges = 2048

var errScannerClosed = errors.New("the scanner is closed")

// scanner reads a batch at a time from whichever server has the next row. That
// server keeps nothing between two, unless a row is too large for one (C3).
type scanner struct {
	host *Host
	// spec has the ranges that are left.
	spec       tserver.ScanSpec
	batchBytes int
	life       context.Context
	end        context.CancelCauseFunc

	mu sync.Mutex
	// open is the row that a server is in the middle of, if any.
	open *openRow
}

type openRow struct {
	member *catalog.Member
	part   string
	// ranges is how many of the scan's that server has.
	ranges int
}

// Scan is [tserver.Server.Scan], on whichever servers have the rows.
func (h *Host) Scan(spec tserver.ScanSpec) tserver.Scanner {
	spec.Ranges = tserver.JoinRanges(spec.Ranges)
	sc := &scanner{host: h, spec: spec}
	sc.life, sc.end = context.WithCancelCause(context.Background())
	return h.ReadAhead(sc)
}

func (sc *scanner) Next(ctx context.Context) (*codec.Entries, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(sc.life, func() { cancel(context.Cause(sc.life)) })()
	p := patience{host: sc.host}
	for sc.life.Err() == nil {
		if len(sc.spec.Ranges) == 0 {
			return nil, nil
		}
		entries, err := sc.read(ctx)
		if entries != nil {
			return entries, nil
		} else if err == nil {
			p.advance()
		} else if repeatable(err) {
			err = p.wait(ctx, err)
		}
		if err != nil {
			sc.stop(err)
		}
	}
	return nil, context.Cause(sc.life)
}

// read makes one call. With neither entries nor an error it has got on all the same.
func (sc *scanner) read(ctx context.Context) (_ *codec.Entries, err error) {
	request, at := &readRequest{}, sc.swapOpen(nil)
	if at != nil {
		request.Part = at.part
	} else if at, err = sc.plan(); err != nil {
		return nil, err
	} else {
		request.Spec, request.BatchBytes = sc.spec, sc.batchBytes
		request.Spec.Ranges = slices.Clone(sc.spec.Ranges[:at.ranges])
	}
	reply, err := read.call(ctx, sc.host, at.member, request)
	if err != nil && request.Part != "" && repeatable(err) {
		// Not wrapped, since no other server can go on from here.
		return nil, errors.New("the scan was within a row too large for one batch, and lost its server: " + err.Error())
	} else if err != nil {
		return nil, err
	}
	if reply.RangesLeft < 0 || reply.RangesLeft > at.ranges {
		return nil, fmt.Errorf("the server at %s has %d of the scan's %d ranges left", at.member.Address, reply.RangesLeft, at.ranges)
	}
	from, finished := sc.spec.Ranges[0].Start, at.ranges-reply.RangesLeft
	sc.spec.Ranges, sc.batchBytes = sc.spec.Ranges[finished:], reply.BatchBytes
	if reply.RangesLeft > 0 {
		sc.spec.Ranges[0].Start, sc.spec.Ranges[0].StartInclusive = reply.Start, reply.StartInclusive
	}
	if reply.Part != "" {
		sc.swapOpen(&openRow{at.member, reply.Part, reply.RangesLeft})
		if sc.life.Err() != nil {
			sc.Close()
		}
	}
	if reply.entries == nil && finished == 0 && request.Part == "" && sameKey(from, reply.Start) {
		return nil, tserver.ErrElsewhere
	}
	return reply.entries, nil
}

func sameKey(a, b *cell.Key) bool { return a == b || a != nil && b != nil && a.Compare(b) == 0 }

func startRow(r cell.Range) []byte {
	if r.Start == nil {
		return nil
	}
	return r.Start.Row
}

// plan finds the owner of the next row, and how many ranges in a row start on it.
func (sc *scanner) plan() (*openRow, error) {
	h, ranges := sc.host, sc.spec.Ranges
	record := h.catalog.Locate(sc.spec.Table, startRow(ranges[0]))
	if record == nil {
		return nil, tserver.ErrTableGone
	}
	member, err := h.owner(record)
	n := 1
	for ; err == nil && n < min(len(ranges), maxForwardedRanges); n++ {
		if row := startRow(ranges[n]); !record.Rows.Extent().Contains(row) {
			if record = h.catalog.Locate(sc.spec.Table, row); record == nil || record.Owner != member.Run {
				break
			}
		}
	}
	return &openRow{member: member, ranges: n}, err
}

func (sc *scanner) swapOpen(with *openRow) (was *openRow) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	was, sc.open = sc.open, with
	return was
}

func (sc *scanner) Close() { sc.stop(errScannerClosed) }

func (sc *scanner) stop(cause error) {
	sc.end(cause)
	if at, h := sc.swapOpen(nil), sc.host; at != nil {
		go func() { _ = closePart.do(h.life, h, at.member, &at.part) }() // or it expires
	}
}

// PinnedBytes is zero: the server that holds a row's memory sees to that.
func (sc *scanner) PinnedBytes() int64 { return 0 }

type maxRowRequest struct {
	Table          catalog.TableID
	Keys           cell.Range
	Authorizations [][]byte
}

// maxRow replies nil if there is no row.
var maxRow = newMethod("maxRow", func(h *Host, ctx context.Context, r *maxRowRequest) ([]byte, error) {
	if err := h.catalog.Refresh(ctx); err != nil { // L5
		return nil, err
	}
	row, _, err := h.Server.MaxRow(ctx, r.Table, r.Keys, r.Authorizations)
	return row, err
})

// MaxRow is [tserver.Server.MaxRow]. It asks the tablets' servers, last first.
func (h *Host) MaxRow(ctx context.Context, id catalog.TableID, keys cell.Range, authorizations [][]byte) (row []byte, found bool, err error) {
	for p := (patience{host: h}); ; {
		records := slices.DeleteFunc(h.catalog.Tablets(id, cell.Extent{}), func(r *catalog.Tablet) bool {
			_, overlaps := r.Rows.Extent().Range().Intersect(keys)
			return !overlaps
		})
		if len(records) == 0 {
			return nil, false, tserver.ErrTableGone
		}
		for _, record := range slices.Backward(records) {
			var member *catalog.Member
			within, _ := record.Rows.Extent().Range().Intersect(keys)
			if member, err = h.owner(record); err == nil {
				row, err = maxRow.call(ctx, h, member, &maxRowRequest{id, within, authorizations})
			}
			if err != nil || row != nil {
				break
			}
		}
		if !repeatable(err) {
			return row, err == nil && row != nil, err
		} else if err := p.wait(ctx, err); err != nil {
			return nil, false, err
		}
	}
}
