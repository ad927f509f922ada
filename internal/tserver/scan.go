package tserver

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"tabletd/cell"
	"tabletd/internal/codec"
	"tabletd/internal/guard"
	"tabletd/internal/source"
	"tabletd/iterator"
	"tabletd/tablet"
)

const (
	// Batches start small, for the client that wants a few cells, and grow by
	// batchGrowth up to the table's size.
	firstBatchBytes = 32 << 10
	batchGrowth     = 4
	// A row may take a batch to this many times its size before it is cut.
	rowOverrun = 2
)

var errScannerClosed = errors.New("the scanner is closed")

// scanner implements Scanner. Each batch is filled on a goroutine of its own,
// since iterators may hang.
type scanner struct {
	server   *Server
	spec     ScanSpec
	families cell.Families
	ctx      context.Context
	cancel   context.CancelCauseFunc
	progress guard.Progress
	// firstOnly ends the scan after one entry.
	firstOnly bool
	// ownOnly ends a batch, with no error, at a tablet that is elsewhere.
	ownOnly bool

	// These belong to the fill that is running, if any.
	ranges     []cell.Range // what is left to read
	view       *view
	batch      *codec.Entries
	batchBytes int
	lastRow    []byte

	mu      sync.Mutex
	filling bool
}

// view is a stack of iterators over a snapshot of one tablet.
type view struct {
	iterator.Iterator
	snapshot *tablet.Snapshot
	sources  *source.Set
	rows     cell.Extent
	keys     cell.Range
	// sought says that the stack is within ranges[0].
	sought bool
}

// Scan returns a scanner, which does nothing until its first Next.
func (s *Server) Scan(spec ScanSpec) Scanner { return s.ReadAhead(s.newScanner(spec)) }

// ReadAhead keeps a long scan ahead of its caller.
func (s *Server) ReadAhead(source Scanner) Scanner { return newReadAhead(source, s.readAheadSlots) }

func (s *Server) newScanner(spec ScanSpec) *scanner {
	sc := &scanner{server: s, spec: spec, families: familiesOf(spec.Columns), ranges: JoinRanges(spec.Ranges)}
	sc.ctx, sc.cancel = context.WithCancelCause(context.Background())
	return sc
}

// JoinRanges sorts ranges and joins those that overlap, in place.
func JoinRanges(ranges []cell.Range) []cell.Range {
	slices.SortFunc(ranges, compareStarts)
	joined := ranges[:0]
	for _, r := range ranges {
		if _, holdsKeys := r.Intersect(cell.Range{}); !holdsKeys {
			continue
		}
		n := len(joined) - 1
		if n < 0 {
			joined = append(joined, r)
		} else if _, overlap := joined[n].Intersect(r); !overlap {
			joined = append(joined, r)
		} else if last := &joined[n]; last.Stop != nil && !r.AfterStop(last.Stop) {
			last.Stop, last.StopInclusive = r.Stop, r.StopInclusive
		}
	}
	return joined
}

func compareStarts(a, b cell.Range) int {
	switch {
	case a.Start == nil && b.Start == nil:
		return 0
	case a.Start == nil:
		return -1
	case b.Start == nil:
		return 1
	}
	if c := a.Start.Compare(b.Start); c != 0 || a.StartInclusive == b.StartInclusive {
		return c
	}
	if a.StartInclusive {
		return -1
	}
	return 1
}

func (sc *scanner) Next(ctx context.Context) (*codec.Entries, error) {
	if !sc.setFilling(true) {
		return nil, context.Cause(sc.ctx)
	}
	if len(sc.ranges) == 0 {
		sc.setFilling(false)
		return nil, nil
	}
	err := sc.server.runScan(ctx, &sc.progress, func() error {
		defer sc.setFilling(false)
		return sc.fill()
	})
	if err != nil {
		sc.end(err)
		return nil, err
	}
	batch := sc.batch
	if sc.batch = nil; batch.Len() == 0 {
		batch.Free()
		return nil, nil
	}
	return batch, nil
}

func (sc *scanner) Close() { sc.end(errScannerClosed) }

// end stops the scan. A fill that is running frees the view when it returns.
func (sc *scanner) end(cause error) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.cancel(cause); !sc.filling {
		sc.closeView()
	}
}

// setFilling reports false if the scan has ended.
func (sc *scanner) setFilling(filling bool) bool {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	ended := sc.ctx.Err() != nil
	if ended && filling {
		return false
	}
	if sc.filling = filling; ended {
		sc.closeView()
	}
	return !ended
}

func (sc *scanner) openView() error {
	var row []byte
	if start := sc.ranges[0].Start; start != nil {
		row = start.Row
	}
	h, snapshot, err := sc.server.snapshotAt(sc.ctx, sc.spec.Table, row)
	if err != nil {
		return err
	}
	sc.progress.Tick()
	sc.view = &view{snapshot: snapshot, rows: h.rows, keys: h.rows.Range()}
	sc.view.Iterator, sc.view.sources, err = h.scanStack(sc.ctx, snapshot, &sc.spec, sc.progress.Tick)
	return err
}

func (sc *scanner) closeView() {
	if v := sc.view; v != nil {
		sc.view = nil
		if v.sources != nil {
			v.sources.Close()
		}
		v.snapshot.Release()
	}
}

// fill reads the next batch. It ends at a row's end and lets go of the tablet,
// unless the row is too large for that (C3).
func (sc *scanner) fill() error {
	settings, err := sc.server.Settings(sc.spec.Table)
	if err != nil {
		return err
	}
	sc.batchBytes = min(max(sc.batchBytes*batchGrowth, firstBatchBytes), settings.ScanBatchBytes)
	batch := codec.NewEntries()
	sc.batch = batch
	// A view left from the last batch serves only to finish its row.
	finishing := sc.view != nil
	for batch.Size() < rowOverrun*sc.batchBytes {
		e, err := sc.nextEntry()
		if sc.ownOnly && sc.view == nil && errors.Is(err, ErrElsewhere) {
			return nil
		} else if e == nil || err != nil {
			return err
		}
		full := batch.Size() >= sc.batchBytes
		if (full || finishing) && bytes.Compare(e.Key.Row, sc.lastRow) > 0 {
			if sc.resumeAfterRow(); full {
				return nil
			}
			finishing = false
			continue
		}
		if batch.Add(e); finishing || batch.Size() >= sc.batchBytes {
			sc.lastRow = append(sc.lastRow[:0], e.Key.Row...)
		}
		if sc.firstOnly {
			sc.ranges = nil
			sc.closeView()
			return nil
		}
	}
	return nil
}

// resumeAfterRow drops the view, so that the scan goes on wherever the row after
// lastRow then is.
func (sc *scanner) resumeAfterRow() {
	sc.closeView()
	sc.skipTo(cell.RowStart(cell.Successor(sc.lastRow)))
}

// skipTo takes the keys before start out of the current range.
func (sc *scanner) skipTo(start *cell.Key) {
	var left bool
	if sc.ranges[0], left = sc.ranges[0].Intersect(cell.Range{Start: start, StartInclusive: true}); !left {
		sc.ranges = sc.ranges[1:]
	}
}

// nextEntry returns the scan's next entry, moving on through ranges and tablets.
func (sc *scanner) nextEntry() (*cell.Entry, error) {
	for {
		if v := sc.view; v != nil && v.sought {
			if e, err := v.Next(); e != nil || err != nil {
				return e, err
			}
			if v.sought = false; v.keys.Stop == nil {
				sc.ranges = sc.ranges[1:]
			} else {
				sc.skipTo(v.keys.Stop)
			}
		}
		if len(sc.ranges) == 0 {
			sc.closeView()
			return nil, nil
		}
		if sc.view != nil && !sc.view.rows.Contains(sc.ranges[0].Start.Row) {
			sc.closeView()
		}
		if sc.view == nil {
			if err := sc.openView(); err != nil {
				return nil, err
			}
		}
		within, _ := sc.ranges[0].Intersect(sc.view.keys)
		sc.progress.Tick()
		if err := sc.view.Seek(within, sc.families); err != nil {
			return nil, err
		}
		sc.view.sought = true
	}
}
