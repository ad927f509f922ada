package tserver

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/signal"
)

const (
	// minSlowDepth keeps a low table.file.max from slowing writers over a few files.
	minSlowDepth = 15
	// Past table.file.max, writes are paced at fullRate, halved halvings times by the
	// point where they are held, which is holdFactor times that many files.
	fullRate   = 256 << 20 // bytes a second
	halvings   = 10
	holdFactor = 3
)

// depthOf counts the files that a tablet's writes have piled up. The narrower
// references that a merge brings lie side by side, and do not count.
func depthOf(record *catalog.Tablet) (depth int) {
	for _, ref := range record.Flushed() {
		if ref.Rows.Extent().Equal(record.Rows.Extent()) {
			depth++
		}
	}
	return depth
}

// pace returns how long writing some bytes to a tablet of that depth should
// take, and whether the write must wait for a majc instead.
func pace(bytes int64, depth, maxFiles int) (d time.Duration, hold bool) {
	slowFrom := max(maxFiles, minSlowDepth)
	behind := float64(depth-slowFrom) / float64(slowFrom*(holdFactor-1))
	if behind <= 0 || behind >= 1 {
		return 0, behind >= 1
	}
	return time.Duration(float64(bytes) / fullRate * math.Exp2(behind*halvings) * float64(time.Second)), false
}

// throttle slows a round of writes while its tablets' majcs are behind. Failing
// majcs are left to their alert: waiting would not help them.
func (t *table) throttle(ctx context.Context, parts []*part) error {
	var cost time.Duration
	for _, p := range parts {
		d, err := p.hosted.awaitMajc(ctx, p.batch.Cost())
		if err != nil {
			return err
		}
		cost += d
	}
	if cost == 0 {
		return nil
	}
	// One schedule for the table, so that more writers do not mean more writing.
	longest := t.server.limits().HoldTimeout / 4
	t.mu.Lock()
	now := time.Now()
	wait := min(max(t.mu.pacedUntil.Sub(now), 0)+cost, longest)
	t.mu.pacedUntil = now.Add(wait)
	t.mu.counts[counter{metric: writesSlowed}]++
	t.mu.Unlock()
	// A write that has used up its hold time has been slowed enough.
	if err := signal.Pause(ctx, wait, nil); !errors.Is(err, ErrHeld) {
		return err
	}
	return nil
}

// awaitMajc waits while the tablet has too many files to take a write, and then
// returns the write's pace.
func (h *hosted) awaitMajc(ctx context.Context, bytes int64) (time.Duration, error) {
	var over func()
	defer func() {
		if over != nil {
			over()
		}
	}()
	for h.depth.Load() > minSlowDepth && h.majc.Failure() == nil {
		settings, err := h.table.settings()
		if err != nil {
			return 0, err
		}
		depth := int(h.depth.Load())
		if d, hold := pace(bytes, depth, settings.MaxFiles); !hold {
			return d, nil
		}
		if over == nil {
			over = h.table.noteHeld()
		}
		if err := signal.Pause(ctx, pressurePoll, nil); errors.Is(err, ErrHeld) {
			h.table.count(counter{metric: writesRefused})
			return 0, fmt.Errorf("%w: tablet %s has %d files, far past table.file.max, and major compactions are behind", err, h.id, depth)
		} else if err != nil {
			return 0, err
		}
	}
	return 0, nil
}
