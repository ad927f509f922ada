package wal

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	maxSpares = 2
	// janitorDelay is how long the watermark stays unsynced, and how long failed
	// housekeeping waits for its next attempt.
	janitorDelay = time.Second
)

// runJanitor does the I/O that no write should wait for, and calls OnRoll.
func (l *Log) runJanitor(stop <-chan struct{}) {
	var later <-chan time.Time // nil while there is nothing to come back for
	announced := liveRange{1, 1}
	for {
		select {
		case <-l.wakeJanitor:
		case <-later:
			later = nil
			if l.watermarkDirty.Swap(false) {
				if err := l.medium.syncWatermark(); err != nil {
					l.noteFailure("cannot sync the log's watermark", err)
				}
			}
		case <-stop:
			l.releaseSegments()
			for spare, ok := l.takeSpare(); ok; spare, ok = l.takeSpare() {
				l.discard(spare)
			}
			l.removeGarbage()
			return
		}
		released, removed := l.releaseSegments(), l.removeGarbage()
		if later == nil && (!released || !removed || l.watermarkDirty.Load()) {
			later = time.After(janitorDelay)
		}
		if live := (liveRange{l.oldest.Load(), l.current.Load()}); live != announced && l.opts.OnRoll != nil {
			announced = live
			l.opts.OnRoll()
		}
	}
}

// releasable returns the segments before the oldest anchor. None can gain one.
func (l *Log) releasable() []*liveSegment {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, s := range l.mu.segments {
		// On a full disk the last segment may hold the only space for its successor.
		ended := i < len(l.mu.segments)-1 || l.mu.broken != nil && s.abandoned.Load()
		if l.shared {
			// A fence's End may hold failed records, unless a successor has cut them off.
			ended = i < len(l.mu.segments)-1 && l.mu.segments[i+1].published.Load()
		}
		if !ended || s.anchors.Load() > 0 {
			return slices.Clone(l.mu.segments[:i])
		}
	}
	return slices.Clone(l.mu.segments)
}

// releaseSegments takes what it can out of the live range, and reports success.
func (l *Log) releaseSegments() bool {
	segments := l.releasable()
	if len(segments) == 0 {
		return true
	}
	// With no fence yet, these anchors were dropped while their records were ours to flush.
	last, err := segments[len(segments)-1], l.checkFence(context.Background())
	if err == nil {
		err = l.medium.release(last)
	}
	if errors.Is(err, ErrFenced) {
		return true
	} else if err != nil {
		l.noteFailure("cannot release log segments", err)
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.segments = slices.Delete(l.mu.segments, 0, len(segments))
	for _, s := range segments {
		if l.liveBytes.Add(-s.recordBytes.Load()); l.anchoredLocked(s) {
			l.mu.retired = append(l.mu.retired, s)
		} else {
			l.letGoLocked(s)
		}
	}
	l.oldest.Store(last.number + 1)
	return true
}

// letGoLocked has the file of a released segment reused or removed.
func (l *Log) letGoLocked(s *liveSegment) {
	switch {
	case l.copiedLocked(s): // the last copy to let go of it discards it
	// Another server may have the file of a shared log open.
	case !l.shared && len(l.mu.spares) < maxSpares && !s.abandoned.Load() && blockBytes+s.recordBytes.Load() <= l.opts.SegmentBytes:
		l.mu.spares = append(l.mu.spares, s)
	default:
		l.mu.garbage = append(l.mu.garbage, s)
	}
}

// removeGarbage reports whether all of it is gone.
func (l *Log) removeGarbage() bool {
	l.mu.Lock()
	garbage := l.mu.garbage
	l.mu.garbage = nil
	l.mu.Unlock()
	ok := true
	for _, s := range garbage {
		if err := l.medium.remove(s); err != nil {
			l.noteFailure("cannot remove a released log segment", err)
			l.discard(s)
			ok = false
		}
	}
	return ok
}

func (l *Log) takeSpare() (s *liveSegment, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.mu.spares) == 0 {
		return nil, false
	}
	s = l.mu.spares[0]
	l.mu.spares = slices.Delete(l.mu.spares, 0, 1)
	return s, true
}

// discard leaves a released segment's file for the janitor's next round.
func (l *Log) discard(s *liveSegment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.garbage = append(l.mu.garbage, s)
}
