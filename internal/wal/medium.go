package wal

import (
	"context"
	"fmt"
)

// medium is how a running log is stored: in a directory, or in objects.
type medium interface {
	// The writer calls these four.

	// commit stores g, and raises g.committed as it goes.
	commit(g *group) error
	// sync makes durable what commit has left for later.
	sync() error
	// abandon follows the failure of either.
	abandon()
	// resume cuts off the failed records, and stores the carried ones.
	resume() error

	// The janitor calls these three.

	// release takes the segments up to last out of the log.
	release(last *liveSegment) error
	remove(released *liveSegment) error
	syncWatermark() error

	// findFence is for a shared log only.
	findFence(ctx context.Context) (bool, error)
	// endLocked is the Copy.end of a segment that takes no more records.
	endLocked(s *liveSegment) int64
	copyFilesLocked(c *Copy) []CopyFile
	// close comes when the writer and the janitor have ended.
	close() error
}

// checkFence returns nil if, at some instant during the call, there was no fence.
func (l *Log) checkFence(ctx context.Context) error {
	if !l.shared {
		return nil
	}
	if l.fenced.Load() {
		return ErrFenced
	}
	found, err := l.medium.findFence(ctx)
	if err != nil {
		return fmt.Errorf("look for the fence: %w", err)
	}
	if !found {
		return nil
	}
	l.fenced.Store(true)
	l.requestCommit() // which fails, so that an idle writer too refuses writes
	return ErrFenced
}

// requestCommit gives the writer a group, even an empty one, unless it takes none.
func (l *Log) requestCommit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.pendingLocked()
}
