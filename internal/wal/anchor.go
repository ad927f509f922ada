package wal

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"tabletd/internal/signal"
)

// Position is a place between two records of a running log in a directory.
type Position struct {
	Segment uint64
	Offset  int64
}

// StartOf returns the position before a segment's first record.
func StartOf(segment uint64) Position { return Position{segment, blockBytes} }

// Compare orders positions as their records were written.
func (p Position) Compare(o Position) int {
	return cmp.Or(cmp.Compare(p.Segment, o.Segment), cmp.Compare(p.Offset, o.Offset))
}

// Anchor keeps the log readable from a position on. Like a [Copy] it lets segments
// leave the live range and keeps only their files, so it holds no writer back and
// lengthens no recovery. It is safe for concurrent use.
type Anchor struct {
	log *Log
	// Log.mu guards these.
	at       Position
	released bool
}

// Anchor returns one at the start of the oldest live segment. The caller releases it.
func (l *Log) Anchor() *Anchor {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := &Anchor{log: l, at: StartOf(l.oldest.Load())}
	if l.mu.anchored == nil {
		l.mu.anchored = map[uint64]int{}
	}
	l.mu.anchored[a.at.Segment]++
	return a
}

// At returns the anchor's position.
func (a *Anchor) At() Position {
	a.log.mu.Lock()
	defer a.log.mu.Unlock()
	return a.at
}

// Advance moves the anchor, but never back.
func (a *Anchor) Advance(to Position) {
	l := a.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.released || to.Compare(a.at) <= 0 {
		return
	}
	from := a.at.Segment
	if a.at = to; to.Segment != from {
		l.mu.anchored[to.Segment]++
		l.unanchorLocked(from)
	}
}

// Release does no I/O, and a second call does nothing.
func (a *Anchor) Release() {
	a.log.mu.Lock()
	defer a.log.mu.Unlock()
	if !a.released {
		a.released = true
		a.log.unanchorLocked(a.at.Segment)
	}
}

// HeldBytes is the size of the segments that it keeps beyond the live ones.
func (a *Anchor) HeldBytes() (bytes int64) {
	a.log.mu.Lock()
	defer a.log.mu.Unlock()
	for _, s := range a.log.mu.retired {
		if !a.released && s.number >= a.at.Segment {
			bytes += s.recordBytes.Load()
		}
	}
	return bytes
}

// AnchoredBytes is the size of the segments that only anchors keep.
func (l *Log) AnchoredBytes() (bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.mu.retired {
		bytes += s.recordBytes.Load()
	}
	return bytes
}

func (l *Log) anchoredLocked(s *liveSegment) bool {
	for number := range l.mu.anchored {
		if number <= s.number {
			return true
		}
	}
	return false
}

func (l *Log) unanchorLocked(segment uint64) {
	if l.mu.anchored[segment]--; l.mu.anchored[segment] > 0 {
		return
	}
	delete(l.mu.anchored, segment)
	for len(l.mu.retired) > 0 && !l.anchoredLocked(l.mu.retired[0]) {
		s := l.mu.retired[0]
		l.mu.retired = slices.Delete(l.mu.retired, 0, 1)
		l.letGoLocked(s)
		signal.Nudge(l.wakeJanitor)
	}
}

// Head returns the end of what is synced. No record that is appended later lies before it.
func (l *Log) Head() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	if kept := l.keptLocked(); len(kept) > 0 {
		last := kept[len(kept)-1]
		return Position{last.number, last.synced.Load()}
	}
	return StartOf(l.oldest.Load())
}

func (l *Log) keptLocked() []*liveSegment { return slices.Concat(l.mu.retired, l.mu.segments) }

// Committed returns a channel that closes when records have next been written.
func (l *Log) Committed() <-chan struct{} { return l.committed.Next() }

var windows = sync.Pool{New: func() any { return new([]byte) }}

// Read calls fn with each record between two positions, until it returns false. It
// returns the position before the first record that fn did not take. An anchor must
// keep from meanwhile, and to is a Head. The payload is valid during the call.
func (l *Log) Read(ctx context.Context, from, to Position, fn func(at Position, payload []byte) bool) (Position, error) {
	l.mu.Lock()
	kept := l.keptLocked()
	l.mu.Unlock()
	if from.Compare(to) < 0 && (len(kept) == 0 || from.Segment < kept[0].number) {
		return from, fmt.Errorf("segment %d of log %s is no longer kept", from.Segment, l.name)
	}
	w := l.medium.(*dirWriter)
	for _, s := range kept {
		if s.number < from.Segment || s.number > to.Segment {
			continue
		}
		end := to.Offset
		if s.number < to.Segment {
			end = s.synced.Load()
		}
		if s.number > from.Segment {
			from = StartOf(s.number)
		}
		var err error
		if from.Offset, err = w.read(ctx, from, end, fn); err != nil || from.Offset < end {
			return from, err
		}
	}
	return from, nil
}

// read may run beside the writer, since it looks only at what is synced.
func (w *dirWriter) read(ctx context.Context, at Position, end int64, fn func(Position, []byte) bool) (int64, error) {
	if at.Offset >= end {
		return at.Offset, nil
	}
	path := w.dir.segmentPath(at.Segment)
	file, err := w.dir.fs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return at.Offset, fmt.Errorf("read the log: %w", err)
	}
	defer func() { _ = file.Close() }() // only read
	window := windows.Get().(*[]byte)
	r := &segmentReader{file: file, path: path, size: end, window: (*window)[:0], seed: w.log.seed, key: newSegmentKey(w.dir.id, w.rangeFile.salt, at.Segment)}
	defer func() {
		*window = reusable(r.window)
		windows.Put(window)
	}()
	for at.Offset < end && ctx.Err() == nil {
		rec, err := r.recordAt(at.Offset)
		if err == nil && rec.flaw != "" {
			err = &DamageError{File: path, Offset: at.Offset, Reason: rec.flaw}
		}
		if err != nil || !fn(at, rec.payload) {
			return at.Offset, err
		}
		at.Offset += rec.bytes
	}
	return at.Offset, context.Cause(ctx)
}
