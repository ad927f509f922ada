package wal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"
)

const (
	// maxLiveObjects is how many objects, however small, make up Options.LimitBytes.
	maxLiveObjects = 4096
	// markerInterval is the most objects that a writer puts after a fence's marker.
	markerInterval = 16
)

var (
	errGaveUp    = errors.New("gave up on the object store")
	errSlotTaken = fmt.Errorf("the slot holds something else: %w", fs.ErrExist)
)

// objectWriter is the medium of a log in objects. It puts one object at a time,
// and moves past a slot only once it has seen what is there. So the slots have no
// gap, and a put that lands late finds its slot taken, or released.
type objectWriter struct {
	*writer
	dir            objectDir
	salt           salt
	minObjectBytes int64
	sweeper        *sweeper
	// released is the first slot that the janitor has not released.
	released atomic.Uint64

	seg *liveSegment
	// last is the slot of the last good object.
	last uint64
	// oldest is what objects state. It stands still after a failure, so that every
	// attempt at one repair puts the same bytes.
	oldest uint64
	// failedBytes is the size of a failed group that was found in the slot after last.
	failedBytes int64
}

func newObjectWriter(l *Log, d objectDir, s salt) *objectWriter {
	limit := max(cmp.Or(l.opts.LimitBytes, 16*l.opts.SegmentBytes), l.opts.SegmentBytes)
	w := &objectWriter{writer: newWriter(l), dir: d, salt: s, minObjectBytes: limit / maxLiveObjects, oldest: 1}
	w.released.Store(1)
	return w
}

// start puts an empty object, which makes the log exist.
func (w *objectWriter) start(ctx context.Context) error {
	object := w.encode(groupMagic, 1, nil)
	if _, err := w.put(ctx, 1, object); err != nil {
		return err
	}
	w.sweeper = startSweeper(w.log, w.dir)
	w.note(int64(len(object)))
	return nil
}

func (w *objectWriter) encode(magic string, slot uint64, records []byte) []byte {
	return encodeObject(w.dir.id, objectHeader{magic, w.salt, slot, w.oldest}, records)
}

// commit puts a group as one object, unless a copy ends within it.
func (w *objectWriter) commit(g *group) error {
	for {
		w.placeCopies(g, 0, func(int) int64 { return int64(w.last) })
		end := len(g.records)
		for _, c := range g.copies {
			if !c.placed {
				end = min(end, c.groupBytes)
			}
		}
		oldest := w.released.Load()
		if end == g.committed && oldest == w.oldest {
			return nil
		}
		w.oldest = oldest
		object := w.encode(groupMagic, w.last+1, g.records[g.committed:end])
		if _, err := w.put(context.Background(), w.last+1, object); err != nil {
			return err
		}
		w.note(int64(len(object)))
		g.committed, w.repairDelay = end, 0
	}
}

// resume takes the failed group's slot before it lands, or else cuts it off from the next.
func (w *objectWriter) resume() (err error) {
	ctx := context.Background()
	if w.failedBytes == 0 {
		object := w.encode(groupMagic, w.last+1, w.carry)
		if w.failedBytes, err = w.put(ctx, w.last+1, object); err == nil {
			w.note(int64(len(object)))
		} else if w.failedBytes == 0 {
			return err
		}
	}
	if w.failedBytes > 0 {
		object := w.encode(cutMagic, w.last+2, w.carry)
		if _, err := w.put(ctx, w.last+2, object); err != nil {
			return err
		}
		w.note(w.failedBytes, int64(len(object)))
	}
	w.carry, w.failedBytes = reusable(w.carry), 0
	return nil
}

// put tries until object is in its slot, or its time is up. With errSlotTaken it
// returns the size of what is there.
func (w *objectWriter) put(ctx context.Context, slot uint64, object []byte) (found int64, _ error) {
	timeout := timeoutFor(int64(len(object)))
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var cause error
	for delay := minRepairDelay; ; delay = min(2*delay, maxRepairDelay) {
		found, err := w.tryPut(ctx, slot, object)
		if err == nil || errors.Is(err, ErrFenced) || errors.Is(err, errSlotTaken) {
			return found, err
		}
		if cause == nil || ctx.Err() == nil { // an attempt that was cut short says the least
			cause = err
		}
		select {
		case <-time.After(delay):
			w.log.failures.Add(1)
		case <-ctx.Done():
			return 0, fmt.Errorf("%w, which has %v to take %s: %w", errGaveUp, timeout, objectName(slot), cause)
		}
	}
}

func (w *objectWriter) tryPut(ctx context.Context, slot uint64, object []byte) (found int64, err error) {
	if slot%markerInterval == 0 {
		if err := w.log.checkFence(ctx); err != nil {
			return 0, err
		}
	}
	if err := w.dir.put(ctx, objectName(slot), object); !errors.Is(err, fs.ErrExist) {
		return 0, err
	}
	// An earlier attempt may have landed. Anything else is a fence if there is a marker.
	there, err := w.dir.get(ctx, objectName(slot), maxObjectBytes)
	if err != nil || bytes.Equal(there, object) {
		return 0, err
	}
	if err := w.log.checkFence(ctx); err != nil {
		return 0, err
	}
	return int64(len(there)), fmt.Errorf("put %s: %w", objectName(slot), errSlotTaken)
}

// note counts the objects that follow last, the final one of which is good.
func (w *objectWriter) note(sizes ...int64) {
	l := w.log
	var charge int64
	for _, size := range sizes {
		charge += max(size, w.minObjectBytes)
	}
	// An object that only states a release must not bring about the next.
	empty := len(sizes) == 1 && sizes[0] == 2*blockBytes
	if w.seg == nil || !empty && w.seg.recordBytes.Load()+charge > l.opts.SegmentBytes {
		w.seg = &liveSegment{number: l.current.Load() + 1, firstSlot: w.last + 1, objectSizes: sizes}
		w.seg.published.Store(true)
		l.addSegment(w.seg)
	} else {
		l.mu.Lock()
		w.seg.objectSizes = append(w.seg.objectSizes, sizes...)
		l.mu.Unlock()
	}
	w.last += uint64(len(sizes))
	w.seg.recordBytes.Add(charge)
	l.liveBytes.Add(charge)
	l.syncs.Add(1)
	w.sweeper.allow(w.oldest)
}

// Every object is durable once it is there, and states all that a reader needs.
func (w *objectWriter) sync() error          { return nil }
func (w *objectWriter) syncWatermark() error { return nil }
func (w *objectWriter) abandon()             {}

func (w *objectWriter) findFence(ctx context.Context) (bool, error) { return w.dir.findMarker(ctx) }

// slots is for a segment that has ended, or for a caller with Log.mu.
func (s *liveSegment) slots() liveRange {
	return liveRange{s.firstSlot, s.firstSlot + uint64(len(s.objectSizes)) - 1}
}

// release leaves it to the next object to say so.
func (w *objectWriter) release(last *liveSegment) error {
	w.released.Store(last.slots().last + 1)
	w.log.requestCommit()
	return nil
}

func (w *objectWriter) remove(s *liveSegment) error {
	w.sweeper.add(s.slots())
	return nil
}

func (w *objectWriter) endLocked(s *liveSegment) int64 { return int64(s.slots().last) }

func (w *objectWriter) copyFilesLocked(c *Copy) []CopyFile {
	slots := liveRange{c.segments[0].firstSlot, uint64(c.end)}
	files := []CopyFile{boundsOfCopy(w.dir.id, w.salt, slots)}
	for _, s := range c.segments {
		for i, size := range s.objectSizes {
			if slot := s.firstSlot + uint64(i); slots.has(slot) {
				files = append(files, CopyFile{Name: objectName(slot), Size: size})
			}
		}
	}
	return files
}

func (w *objectWriter) close() error {
	w.sweeper.stop()
	return nil
}
