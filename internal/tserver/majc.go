package tserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/majc"
	"tabletd/internal/merge"
	"tabletd/internal/signal"
	"tabletd/iterator"
	"tabletd/minc"
)

// compactionPoll spaces out a waiter's looks at a table that changes constantly.
const compactionPoll = 10 * time.Millisecond

var (
	errInputsGone      = errors.New("the majc's inputs are no longer listed")
	errStillCompacting = errors.New("the compaction stays queued")
)

// review starts whatever split or majc the tablet's files call for. It does not wait.
func (h *hosted) review() {
	table, record := h.table.record(), h.record()
	settings, err := h.table.settings()
	if table == nil || record == nil || err != nil {
		return
	}
	if catalog.TotalBytes(record.Flushed()) > settings.SplitThresholdBytes {
		h.startSplit()
	}
	if _, due := pick(record, settings); due || table.Owed(record) != nil || h.majc.Failure() != nil {
		h.majc.Request()
	}
}

func pick(record *catalog.Tablet, settings *Settings) ([]catalog.Ref, bool) {
	refs := record.Flushed()
	sizes := make([]int64, len(refs))
	for i, ref := range refs {
		sizes[i] = ref.Bytes
	}
	span, ok := majc.Pick(sizes, settings.MajcRatio, settings.MaxFiles)
	return refs[span.First:span.End], ok
}

// compactOnce is the tablet's majc.Work.
func (h *hosted) compactOnce(ctx context.Context, progress func()) (again bool, err error) {
	h.nameSpan(ctx)
	// An earlier majc's commit may be unsettled, and its inputs gone after all.
	if err := h.server.catalog.Await(ctx, h.id); err != nil {
		return false, &minc.Error{Reason: minc.ReasonCatalog, Err: err}
	}
	table, record := h.table.record(), h.record()
	settings, err := h.table.settings()
	if table == nil || record == nil || err != nil || h.leaving.Load() > 0 {
		return false, nil
	}
	c := &compaction{hosted: h, settings: settings, table: settings.Table, scope: iterator.Majc}
	var requestID uint64
	request := table.Owed(record)
	if request != nil {
		requestID, c.inputs = request.ID, record.Flushed()
	} else if c.inputs, again = pick(record, settings); !again {
		return false, nil
	}
	h.setUserCompaction(requestID)
	defer h.setUserCompaction(0)

	inputs := h.server.files.pin(c.inputs, uncached)
	defer inputs.Release()
	if request != nil {
		if err := c.applyRequest(ctx, request, inputs); err != nil {
			return false, err
		}
	}
	var output []catalog.Ref
	if len(c.inputs) > 0 {
		c.full = len(c.inputs) == len(record.Flushed())
		output, err = c.write(ctx, c.inputs[0].Age, progress, func() cell.Cursor { return merge.New(inputs.Cursors(ctx)...) })
		if err != nil {
			return false, err
		}
	}
	switch err := h.commitMajc(ctx, c.inputs, output, requestID); {
	case err == nil || errors.Is(err, errInputsGone) || errors.Is(err, ErrCancelled):
		return true, nil
	case moved(err):
		return false, nil
	default:
		return false, &minc.Error{Reason: minc.ReasonCatalog, Err: err}
	}
}

// applyRequest adds a user's iterators and configurer, and clears the inputs if
// the selector passes the tablet over.
func (c *compaction) applyRequest(ctx context.Context, request *catalog.Compaction, inputs *fileSet) (err error) {
	c.user = true
	for _, it := range request.Iterators {
		c.iterators = append(c.iterators, iterator.Setting(it))
	}
	if c.table, err = majc.Configure(request.Configurer, c.table, catalog.TotalBytes(c.inputs)); err != nil || request.Selector == nil {
		return err
	}
	var entries, deletes int64
	for _, file := range inputs.handles {
		info, err := file.Info(ctx)
		if err != nil {
			return err
		}
		entries, deletes = entries+info.Entries, deletes+info.Deletes
	}
	selected, err := majc.Selects(request.Selector, entries, deletes)
	if !selected {
		c.inputs = nil
	}
	return err
}

func (h *hosted) commitMajc(ctx context.Context, inputs, output []catalog.Ref, requestID uint64) error {
	return h.update(ctx, func(meta *catalog.Meta, record *catalog.Tablet) error {
		if h.leaving.Load() > 0 {
			return ErrCancelled
		}
		if requestID != 0 {
			if owed := meta.Tables[record.Table].Owed(record); owed == nil || owed.ID != requestID {
				return ErrCancelled
			}
			record.CompactionID = requestID
		}
		if len(inputs) == 0 {
			return nil
		}
		first := slices.IndexFunc(record.Files, inputs[0].Same)
		end := first + len(inputs)
		if first < 0 || end > len(record.Files) || !slices.EqualFunc(record.Files[first:end], inputs, catalog.Ref.Same) {
			return errInputsGone
		}
		record.Files = slices.Replace(record.Files, first, end, output...)
		return nil
	}, func(record *catalog.Tablet) {
		if record == nil {
			h.server.cleaner.discard(output...)
			return
		}
		h.SetFiles(h.pin(record))
		if len(inputs) > 0 {
			h.table.count(counter{metric: majcsDone})
		}
		h.review()
	})
}

func (h *hosted) setUserCompaction(id uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mu.userCompaction = id
}

// cancelWithdrawn ends a majc, or the retries of one, whose request is no longer listed.
func (h *hosted) cancelWithdrawn(table *catalog.Table) {
	h.mu.Lock()
	running := h.mu.userCompaction
	h.mu.Unlock()
	if running != 0 && !listed(table, running) || running == 0 && h.majc.Failure() != nil {
		h.majc.Cancel()
	}
}

func listed(table *catalog.Table, request uint64) bool {
	return slices.ContainsFunc(table.Compactions, func(c catalog.Compaction) bool { return c.ID == request })
}

// owing returns the tablets that have yet to run a request.
func (s *Server) owing(id catalog.TableID, request catalog.Compaction) []*catalog.Tablet {
	return slices.DeleteFunc(s.catalog.Tablets(id, request.Rows.Extent()), func(t *catalog.Tablet) bool {
		return t.CompactionID >= request.ID
	})
}

// forgetFinishedCompactions takes the requests that every tablet has run off the table's list.
func (s *Server) forgetFinishedCompactions(ctx context.Context, id catalog.TableID) error {
	finished := func(c catalog.Compaction) bool { return len(s.owing(id, c)) == 0 }
	if table := s.catalog.Meta().Tables[id]; table == nil || !slices.ContainsFunc(table.Compactions, finished) {
		return nil
	}
	return s.catalog.Update(ctx, func(meta *catalog.Meta) error {
		if table := meta.EditTable(id); table != nil {
			table.Compactions = slices.DeleteFunc(table.Compactions, finished)
		}
		return nil
	})
}

// AwaitCompaction waits until every tablet that overlaps rows has run a request.
// It gives up only after a whole wait in which majcs failed or made no progress.
func (s *Server) AwaitCompaction(ctx context.Context, id catalog.TableID, request uint64, rows cell.Extent, wait time.Duration) error {
	for {
		before := s.majcProgress()
		err := s.awaitCompaction(ctx, id, request, rows, wait)
		if !errors.Is(err, errStillCompacting) || ctx.Err() != nil || s.majcProgress() == before {
			return err
		}
	}
}

// majcProgress is a number that changes while any majc gets on.
func (s *Server) majcProgress() (progress uint64) {
	for _, t := range s.allTables() {
		progress += t.counts()[counter{metric: majcsDone}] << 40
	}
	for _, c := range s.Compactions() {
		if !c.Minor {
			progress += uint64(c.EntriesRead)
		}
	}
	return progress
}

func (s *Server) awaitCompaction(ctx context.Context, id catalog.TableID, request uint64, rows cell.Extent, wait time.Duration) error {
	ctx, cancel := s.withWait(ctx, wait)
	defer cancel()
	for {
		changed := s.catalog.Changed()
		table := s.catalog.Meta().Tables[id]
		owing := s.own(s.owing(id, catalog.Compaction{ID: request, Rows: catalog.Rows(rows)}))
		switch {
		case table == nil:
			return ErrTableGone
		case len(owing) == 0:
			// The work is done. If this fails, the server tries again by itself.
			_ = s.forgetFinishedCompactions(ctx, id)
			return nil
		case !listed(table, request):
			return ErrCancelled
		}
		var failure *minc.Failure
		for _, record := range owing {
			h, _, err := s.stateOf(record)
			if err != nil {
				return err
			}
			if h != nil && failure == nil {
				failure = h.majc.Failure()
			}
		}
		if ctx.Err() != nil && failure != nil {
			return fmt.Errorf("%w; the compaction is failing (%s), and is retried until it is cancelled: %w", context.Cause(ctx), failure.Reason, failure.Err)
		} else if ctx.Err() != nil {
			return fmt.Errorf("%w; %w", context.Cause(ctx), errStillCompacting)
		}
		if await(ctx, changed) == nil {
			_ = signal.Pause(ctx, compactionPoll, nil) // the next round reports the end of ctx
		}
	}
}
