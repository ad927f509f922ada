package wal

import (
	"context"
	"slices"

	"tabletd/internal/signal"
)

// CopyFile is one file of a copy of a log. Put in one directory, a copy's files
// replay as the log does.
type CopyFile struct {
	Name string
	// Size may be less than the length of the log's file, whose rest is left out.
	Size int64
	// Contents, if not nil, stands in for the log's file, which may yet change.
	Contents []byte
}

// Copy is a running log as of one instant. Until it is released, the files of its
// segments are neither reused nor removed. They still leave the live range, so a
// copy holds no writer back, and keeps no more than was live at that instant.
type Copy struct {
	log      *Log
	segments []*liveSegment // Log.mu guards it; nil once released
	live     liveRange
	// group is the one that was filling, and groupBytes how much it had. It is nil
	// if the log was refusing writes.
	group      *group
	groupBytes int
	// end is the offset in live.last where the copy ends, or its last slot. With a
	// group, the writer sets both, and then placed.
	end    int64
	placed bool
}

// BeginCopy takes a copy of the records appended so far, and of no later one. It
// does no I/O and does not wait. The caller releases it.
func (l *Log) BeginCopy() (*Copy, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.closing {
		return nil, ErrClosed
	}
	current := l.current.Load()
	c := &Copy{log: l, live: liveRange{current + 1, current}}
	for _, s := range l.mu.segments {
		c.holdLocked(s)
	}
	if g, err := l.pendingLocked(); err == nil {
		c.group, c.groupBytes = g, len(g.records)
		g.wantSync, g.copies = true, append(g.copies, c)
	} else if n := len(c.segments); n > 0 {
		c.end = l.medium.endLocked(c.segments[n-1])
	}
	l.mu.copies = append(l.mu.copies, c)
	return c, nil
}

func (c *Copy) holdLocked(s *liveSegment) {
	c.segments, c.live.oldest = append(c.segments, s), min(c.live.oldest, s.number)
}

// placeCopies ends the copies that were begun within the next n bytes of g, which
// go to the current segment. end is where a copy ends that has ahead of them.
func (w *writer) placeCopies(g *group, n int, end func(ahead int) int64) {
	for _, c := range g.copies {
		if !c.placed && c.groupBytes <= g.committed+n {
			w.log.mu.Lock()
			c.placed, c.live.last, c.end = true, w.log.current.Load(), end(c.groupBytes-g.committed)
			w.log.mu.Unlock()
		}
	}
}

// extendCopiesLocked gives a new segment to the copies whose buffered records may go there.
func (l *Log) extendCopiesLocked(s *liveSegment) {
	for _, c := range l.mu.copies {
		if c.group != nil && !c.placed {
			c.holdLocked(s)
		}
	}
}

// Whole reports whether the copy has every acknowledged record. That of a log
// which is refusing writes lacks those that asked for no sync and never got one.
func (c *Copy) Whole() bool { return c.group != nil }

// Files waits until the copy's records are synced, and lists its files. It comes
// before Release.
func (c *Copy) Files(ctx context.Context) ([]CopyFile, error) {
	if c.group != nil {
		if err := await(ctx, c.group.done); err != nil {
			return nil, err
		}
		if c.group.err != nil {
			return nil, c.group.err
		}
	}
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.medium.copyFilesLocked(c), nil
}

// Release lets the copy's segments go. It does no I/O, and a second call does nothing.
func (c *Copy) Release() {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.copies = slices.DeleteFunc(l.mu.copies, func(other *Copy) bool { return other == c })
	for _, s := range c.segments {
		if !slices.Contains(l.keptLocked(), s) && !l.copiedLocked(s) {
			l.mu.garbage = append(l.mu.garbage, s)
		}
	}
	c.segments = nil
	signal.Nudge(l.wakeJanitor)
}

func (l *Log) copiedLocked(s *liveSegment) bool {
	return slices.ContainsFunc(l.mu.copies, func(c *Copy) bool { return slices.Contains(c.segments, s) })
}
