package rpc

import (
	"context"
	"slices"
	"time"
)

// A scanner counts as left behind after this fraction of the time in which it
// would expire: by default, 5 s.
const leftBehindFraction = 120

// endPinningScanners keeps scanners that were left within a large row from
// holding more than limit bytes of flushed memtables. The latest used stay.
func (h *proxyHandler) endPinningScanners(ctx context.Context, limit int64) {
	idle := slices.DeleteFunc(h.scanners.active(), func(a activity[*scanner]) bool {
		return a.running || time.Since(a.lastUsed) < h.scanners.idle/leftBehindFraction
	})
	slices.SortFunc(idle, func(a, b activity[*scanner]) int { return b.lastUsed.Compare(a.lastUsed) })
	var total int64
	for _, a := range idle {
		pinned := a.resource.scan.PinnedBytes()
		if pinned > 0 && total > 0 && total+pinned > limit {
			h.scanners.closeIfUnused(ctx, a)
		}
		total += pinned
	}
}
