package wal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"tabletd/volume"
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
	// end is the offset in live.last where the copy ends. With a group, the
	// writer sets both, and then placed.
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
		c.end = c.segments[n-1].end()
	}
	l.mu.copies = append(l.mu.copies, c)
	return c, nil
}

func (c *Copy) holdLocked(s *liveSegment) {
	c.segments, c.live.oldest = append(c.segments, s), min(c.live.oldest, s.number)
}

// end is where a segment that takes no more records ends.
func (s *liveSegment) end() int64 { return blockBytes + s.recordBytes.Load() }

// placeCopies ends the copies that were begun within the next n bytes of g, which
// are about to be written.
func (w *writer) placeCopies(g *group, n int) {
	for _, c := range g.copies {
		if !c.placed && c.groupBytes <= g.committed+n {
			w.log.mu.Lock()
			c.placed, c.live.last, c.end = true, w.seg.number, w.seg.written+int64(c.groupBytes-g.committed)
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
	image, salt := make([]byte, rangeFileBytes), l.rangeFile.salt
	slot := block{salt, c.live.oldest, c.live.last}.encode(slotMagic, l.dir.id)
	copy(image, slot)
	copy(image[pageBytes:], slot)
	copy(image[watermarkOffset:], block{salt, c.live.last, uint64(c.end)}.encode(watermarkMagic, l.dir.id))
	files := []CopyFile{{Name: rangeName, Size: rangeFileBytes, Contents: image}}
	for _, s := range c.segments {
		size := c.end
		if s.number < c.live.last {
			size = s.end()
		}
		files = append(files, CopyFile{Name: segmentName(s.number), Size: size})
	}
	return files, nil
}

// Release lets the copy's segments go. It does no I/O, and a second call does nothing.
func (c *Copy) Release() {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.copies = slices.DeleteFunc(l.mu.copies, func(other *Copy) bool { return other == c })
	for _, s := range c.segments {
		if !slices.Contains(l.mu.segments, s) && !l.copiedLocked(s) {
			l.mu.garbage = append(l.mu.garbage, s.number)
		}
	}
	c.segments = nil
	nudge(l.wakeJanitor)
}

func (l *Log) copiedLocked(s *liveSegment) bool {
	return slices.ContainsFunc(l.mu.copies, func(c *Copy) bool { return slices.Contains(c.segments, s) })
}

// EndedFiles lists the files of a copy of a log that is no longer being written.
// Damage is copied as it is, so that a salvage can do with the copy what it could
// with the log.
func EndedFiles(fs volume.FS, dir, id string) ([]CopyFile, error) {
	p := newPass(verifying, fs, dir, id, nil)
	entries, err := p.dir.fs.ReadDir(p.dir.path)
	if err != nil {
		return nil, fmt.Errorf("read log: %w", err)
	}
	var files []CopyFile
	// A replay may raise the watermark at any time, so the range is read just once.
	image, err := p.readStart(p.dir.rangePath(), rangeFileBytes)
	if err == nil {
		files = append(files, CopyFile{Name: rangeName, Size: int64(len(image)), Contents: image})
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	state, unknown := decodeRangeFile(image, id)
	for _, e := range entries {
		if number, ok := parseSegmentName(e.Name); ok && (unknown != nil || state.live.oldest <= number && number <= state.live.last) {
			files = append(files, CopyFile{Name: e.Name, Size: e.Size})
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("read log %s: %w", dir, os.ErrNotExist)
	}
	return files, nil
}
