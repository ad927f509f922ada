package tserver

import (
	"context"
	"errors"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/merge"
	"tabletd/iterator"
	"tabletd/minc"
	"tabletd/tablet"
)

// A spill takes in the newest spills once there are this many of like size, so
// that a scan of a broken table merges few files. Its memory pins the log until
// it ends, so it takes in no more than can be copied in a few seconds.
const (
	spillsToMerge      = 16
	spillMergeRatio    = 8
	maxSpillMergeBytes = 512 << 20
)

// store is a hosted tablet as its mincs see it.
type store struct{ *hosted }

func (h store) Settle(ctx context.Context) error {
	h.nameSpan(ctx) // every attempt begins here
	ctx, cancel := context.WithTimeout(ctx, h.server.limits().OperationWait)
	defer cancel()
	return h.catalogError(h.server.catalog.Await(ctx, h.id))
}

func (h store) Owed(spill bool) (uint64, bool) {
	table, record := h.table.record(), h.record()
	if table == nil || record == nil {
		return 0, false
	}
	recovered := len(record.Logs) > 1
	return table.FlushID, recovered || !spill && (record.FlushID < table.FlushID || len(record.Spills()) > 0)
}

// catalogError gives err its reason. The loss of the tablet is no failure.
func (h store) catalogError(err error) error {
	if err == nil {
		return nil
	}
	if moved(err) || errors.Is(err, ErrTableGone) {
		h.Mincs().Stop()
	}
	return &minc.Error{Reason: minc.ReasonCatalog, Err: err}
}

func (h store) Write(ctx context.Context, f tablet.Flush) (tablet.Written, error) {
	record := h.record()
	if record == nil {
		return nil, h.catalogError(catalog.ErrGone)
	}
	spills := record.Spills()
	if !f.Spill {
		return h.write(ctx, f, spills)
	}
	if i := slices.IndexFunc(spills, func(r catalog.Ref) bool { return r.Age <= h.unmergeableAge.Load() }); i >= 0 {
		spills = spills[:i]
	}
	spills = spillsToTakeIn(spills)
	written, err := h.write(ctx, f, spills)
	if err != nil && len(spills) > 0 && ctx.Err() == nil {
		// A damaged spill must not keep memory in, or its tablet would pin the log for good.
		if written, err = h.write(ctx, f, nil); err == nil {
			h.unmergeableAge.Store(spills[0].Age)
		}
	}
	return written, err
}

// write puts the frozen memory, and the spills that it replaces, into one file.
func (h store) write(ctx context.Context, f tablet.Flush, consumed []catalog.Ref) (tablet.Written, error) {
	w := &writtenFlush{store: h, flush: f, consumed: consumed}
	if f.Memory == nil && len(w.consumed) == 0 {
		return w, nil
	}
	settings, err := h.table.settings()
	if err != nil {
		return nil, h.catalogError(err)
	}
	spills := h.server.files.pin(w.consumed, uncached)
	defer spills.Release()
	c := &compaction{hosted: h.hosted, settings: settings, table: settings.Table, scope: iterator.Minc, spill: f.Spill, inputs: w.consumed}
	w.output, err = c.write(ctx, f.Seq, f.Progress, func() cell.Cursor {
		var cursors []cell.Cursor
		if f.Memory != nil {
			cursors = f.Memory()
		}
		return merge.New(append(cursors, spills.Cursors(ctx)...)...)
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// spillsToTakeIn returns the newest spills that the next one replaces.
func spillsToTakeIn(spills []catalog.Ref) []catalog.Ref {
	var total, largest int64
	taken := 0
	for i, ref := range spills {
		total, largest = total+ref.Bytes, max(largest, ref.Bytes)
		if i+1 >= spillsToMerge && total <= maxSpillMergeBytes && total >= spillMergeRatio*largest {
			taken = i + 1
		}
	}
	return spills[:taken]
}

// writtenFlush is a minc or a spill that awaits its commit.
type writtenFlush struct {
	store
	flush tablet.Flush
	// consumed are the spills that output replaces.
	consumed []catalog.Ref
	// output holds one reference, or none if no entry came out.
	output []catalog.Ref
}

func (w *writtenFlush) Discard() { w.server.cleaner.discard(w.output...) }

func (w *writtenFlush) Commit(ctx context.Context, install func(tablet.Files)) error {
	f := w.flush
	return w.catalogError(w.update(ctx, func(_ *catalog.Meta, record *catalog.Tablet) error {
		n := len(w.consumed)
		if n > len(record.Files) || !slices.EqualFunc(record.Files[:n], w.consumed, catalog.Ref.Same) {
			return errors.New("the tablet's spills changed during its minc")
		}
		record.Files = slices.Replace(record.Files, 0, n, w.output...)
		record.FlushedSeq, record.Clock = f.Seq, max(record.Clock, f.Clock) // an import may have raised it
		// Whatever was recovered from older logs was frozen, and is now in a file.
		record.Logs = []catalog.RunID{w.server.run}
		if !f.Spill {
			record.FlushID = max(record.FlushID, f.FlushID)
		}
		return nil
	}, func(record *catalog.Tablet) {
		if record == nil {
			w.Discard()
			return
		}
		w.noteSpills(record)
		install(w.pin(record))
		w.server.budget.freed.Notify()
		if f.Spill {
			w.table.count(counter{metric: spillsDone})
		} else {
			w.table.count(counter{metric: mincsDone})
			w.review()
		}
	}))
}
