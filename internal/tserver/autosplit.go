package tserver

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/merge"
	"tabletd/minc"
)

const (
	maxSplitSearches = 4
	// splitRetryPause spaces out the tries of a split by size that is refused.
	splitRetryPause = 5 * time.Second
	// A split must leave this share of the threshold on each side. That keeps a row
	// larger than the threshold from shedding one tiny tablet after another.
	minSideShare = 8
	// maxSearchDepth bounds the bytes of a row that the search for the middle looks at.
	maxSearchDepth = 1024
	// A row up to this long is used whole as a split point, which reads better.
	plainPointBytes = 64
)

// startSplit splits the tablet near its middle row, in the background.
func (h *hosted) startSplit() {
	h.mu.Lock()
	start := !h.mu.splitting && !time.Now().Before(h.mu.splitAgain)
	if start {
		h.mu.splitting, h.mu.splitAgain = true, time.Time{}
	}
	h.mu.Unlock()
	if !start {
		return
	}
	h.server.goBackground(func(ctx context.Context) {
		searched := h.record()
		err := h.splitBySize(ctx)
		if err != nil && !moved(err) && ctx.Err() == nil && h.Mincs().Failure() == nil {
			h.table.noteFailure(ctx, "a split by size failed", counter{metric: splitFailed}, minc.Classify(err))
		}
		h.mu.Lock()
		if h.mu.splitting = false; err != nil {
			h.mu.splitAgain = time.Now().Add(splitRetryPause)
		}
		h.mu.Unlock()
		if err == nil && h.record() != searched {
			h.review() // a file may have come during the search
		}
	})
}

// retrySplit starts a refused split again once its pause is over.
func (h *hosted) retrySplit(now time.Time) {
	h.mu.Lock()
	due := !h.mu.splitAgain.IsZero() && now.After(h.mu.splitAgain)
	if due {
		h.mu.splitAgain = time.Time{}
	}
	h.mu.Unlock()
	if due {
		h.review()
	}
}

func (h *hosted) splitBySize(ctx context.Context) error {
	s := h.server
	settings, err := h.table.settings()
	if err != nil {
		return catalog.ErrGone
	}
	if failure := h.Mincs().Failure(); failure != nil {
		return failure // it would be refused, and would cut short the back-off
	}
	if h.searching.Load() {
		return fmt.Errorf("%w: an earlier search for a split point has not returned", guard.ErrStalled)
	}
	ctx, cancel := s.withWait(ctx, 0)
	defer cancel()
	select {
	case s.splitSlots <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var point []byte
	h.searching.Store(true)
	err = guard.Run(ctx, loadCheckTimeout, nil, func() (err error) {
		defer h.searching.Store(false)
		// A majc may have replaced the files during the wait for a slot.
		record := h.record()
		if record == nil || catalog.TotalBytes(record.Flushed()) <= settings.SplitThresholdBytes {
			return nil
		}
		files := s.files.pin(record.Flushed(), uncached)
		defer files.Release()
		point, err = splitPoint(&fileRows{ctx: ctx, files: files}, settings.SplitThresholdBytes/minSideShare, int(min(settings.MaxEndRowBytes, 1<<20)))
		return err
	})
	<-s.splitSlots
	if err != nil || point == nil {
		return err
	}
	return s.reshape(ctx, opSplit, []*hosted{h}, shape{points: [][]byte{point}})
}

// rowSizes is what the search for a split point reads.
type rowSizes interface {
	// through estimates the bytes of the rows up to and including row; nil means all.
	through(row []byte) int64
	// after returns the first row after row, or nil.
	after(row []byte) []byte
	err() error
}

// splitPoint returns a row near the middle with at least minSide bytes on each
// side, or nil if there is none of at most maxLen bytes.
func splitPoint(rows rowSizes, minSide int64, maxLen int) ([]byte, error) {
	total := rows.through(nil)
	// below becomes, byte by byte, the greatest string with at most half before it.
	below := []byte{}
	for len(below) < maxSearchDepth && rows.err() == nil {
		with := func(b int) []byte { return append(slices.Clip(below), byte(b)) }
		over := sort.Search(256, func(b int) bool { return rows.through(with(b)) > total/2 })
		if over == 0 {
			break
		}
		near := over < 256 && rows.through(with(over))-rows.through(with(over-1)) <= total/32
		if below = with(over - 1); near {
			break
		}
	}
	middle := rows.after(below)
	if middle == nil {
		return nil, rows.err()
	}
	// The middle row goes to one side or the other, which matters if it is large.
	for size := rows.through(below); len(below) > 0 && rows.through(below[:len(below)-1]) == size; {
		below = below[:len(below)-1]
	}
	candidates := [][]byte{below}
	if next := rows.after(middle); next != nil {
		candidates = [][]byte{between(middle, next, min(plainPointBytes, maxLen)), below}
	}
	var best []byte
	bestSide := max(minSide, 1) - 1
	for _, point := range candidates {
		left := rows.through(point)
		if side := min(left, total-left); len(point) <= maxLen && side > bestSide {
			best, bestSide = point, side+total/8 // only a clearly better one displaces a real row
		}
	}
	return best, rows.err()
}

// between returns row, or if that is long, a shorter string from row up to but not including next.
func between(row, next []byte, plainLen int) []byte {
	shared := 0
	for shared < len(row) && row[shared] == next[shared] {
		shared++
	}
	if len(row) > plainLen && shared+1 < len(next) && shared < len(row) {
		return next[:shared+1]
	}
	if len(row) > plainLen && shared < len(row) && row[shared]+1 < next[shared] {
		return append(slices.Clone(row[:shared]), row[shared]+1)
	}
	return row
}

// fileRows is rowSizes over a tablet's files. Its first error sticks.
type fileRows struct {
	ctx     context.Context
	files   *fileSet
	failure error
}

func (f *fileRows) err() error { return f.failure }

func (f *fileRows) through(row []byte) (total int64) {
	for i, ref := range f.files.refs {
		if rows, ok := ref.Rows.Extent().Intersect(cell.Extent{EndRow: row}); ok && f.failure == nil {
			var size int64
			size, _, f.failure = f.files.handles[i].Estimate(f.ctx, rows)
			total += size
		}
	}
	return total
}

func (f *fileRows) after(row []byte) []byte {
	if f.failure != nil {
		return nil
	}
	cursor := merge.New(f.files.Cursors(f.ctx)...)
	defer cursor.Close()
	cursor.Seek(cell.Bounds{Lower: cell.AppendRow(nil, cell.Successor(row))})
	encoded, _ := cursor.Next()
	if f.failure = cursor.Err(); encoded == nil {
		return nil
	}
	var key cell.Key
	_, f.failure = cell.DecodeKey(&key, encoded, nil)
	return slices.Clone(key.Row)
}
