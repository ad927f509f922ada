package wal

import (
	"context"
	"errors"
	"os"
	"time"

	"tabletd/internal/signal"
	"tabletd/volume"
)

// Records that asked for no sync get one after this long, or this many bytes.
const (
	backgroundSyncDelay = time.Second
	backgroundSyncBytes = 4 << 20
)

// dirWriter is the medium of a log in a directory.
type dirWriter struct {
	*writer
	dir       logDir
	rangeFile *rangeFile

	seg           segment
	meanSyncBytes int64 // a moving average
}

// commit writes a group, over as many segments as it takes.
func (w *dirWriter) commit(g *group) error {
	for {
		rest := g.records[g.committed:]
		n := w.seg.fit(rest, w.log.opts.SegmentBytes)
		w.placeCopies(g, n, func(ahead int) int64 { return w.seg.written + int64(ahead) })
		if err := w.write(rest[:n]); err != nil {
			return err
		}
		fits := n == len(rest)
		if fits && !g.wantSync && len(w.carry)+n < backgroundSyncBytes {
			if len(w.carry) == 0 {
				w.timer.Reset(backgroundSyncDelay)
			}
			w.carry = append(w.carry, rest...)
		} else if err := w.sync(); err != nil {
			return err
		}
		g.committed += n
		if fits {
			return nil
		}
		if err := w.roll(); err != nil {
			return err
		}
	}
}

func (w *dirWriter) write(records []byte) error {
	if len(records) == 0 {
		return nil
	}
	if err := w.seg.write(records); err != nil {
		return err
	}
	w.countLive(int64(len(records)))
	return nil
}

func (w *dirWriter) countLive(bytes int64) {
	w.seg.live.recordBytes.Add(bytes)
	w.log.liveBytes.Add(bytes)
}

func (w *dirWriter) sync() error {
	unsynced := w.seg.written - w.seg.synced
	if unsynced == 0 {
		return nil
	}
	w.meanSyncBytes += (unsynced - w.meanSyncBytes) / 8
	if max(unsynced, w.meanSyncBytes) < smallSyncBytes {
		if err := w.seg.prewrite(w.log.opts.SegmentBytes); err != nil {
			return err
		}
	}
	if err := w.seg.sync(w.log); err != nil {
		return err
	}
	w.timer.Stop()
	w.carry, w.repairDelay = reusable(w.carry), 0
	w.noteSynced()
	return nil
}

// noteSynced moves the watermark. It comes before the acknowledgement, so that
// after a kill every acknowledged sync is vouched for.
func (w *dirWriter) noteSynced() {
	l := w.log
	l.syncs.Add(1)
	w.seg.live.synced.Store(w.seg.synced)
	if err := w.rangeFile.setWatermark(w.seg.number, w.seg.synced); err != nil {
		l.noteFailure("cannot write the log's watermark", err) // the records are safe without it
	} else if !l.watermarkDirty.Swap(true) {
		signal.Nudge(l.wakeJanitor)
	}
}

// abandon ends the current segment at its last good sync.
func (w *dirWriter) abandon() {
	if w.seg.file == nil {
		return
	}
	w.seg.close()
	w.countLive(w.seg.synced - w.seg.written)
	w.seg.live.abandoned.Store(true)
}

// roll follows the current segment, which is synced or abandoned, with a new one
// that starts with the carried records.
func (w *dirWriter) roll() error {
	l := w.log
	next := segment{number: w.seg.number + 1, written: blockBytes, synced: blockBytes}
	next.key = newSegmentKey(w.dir.id, w.rangeFile.salt, next.number)
	if err := w.prepare(&next); err != nil {
		next.close()
		_ = w.dir.remove(w.dir.segmentPath(next.number)) // the next attempt insists
		return err
	}
	w.seg.close()
	next.live = &liveSegment{number: next.number}
	next.live.synced.Store(next.synced)
	w.seg = next
	carried := len(w.carry)
	w.countLive(int64(carried))
	w.carry = reusable(w.carry)

	// Even a failed attempt may have put the segment in the range, so from here on
	// it is part of the log.
	err := w.publish()
	l.addSegment(next.live)
	if err == nil && carried > 0 {
		w.noteSynced()
	}
	return err
}

func (w *dirWriter) publish() error {
	err := w.rangeFile.advance(liveRange{last: w.seg.number})
	w.seg.live.published.Store(err == nil)
	return err
}

// prepare makes next's header, carried records and name durable. Readers ignore
// it until it is published.
func (w *dirWriter) prepare(next *segment) error {
	var err error
	if next.file, err = w.openSegmentFile(next.number); err != nil {
		return err
	}
	if next.fileBytes, err = next.file.Size(); err != nil {
		return err
	}
	header := block{w.rangeFile.salt, next.number, uint64(w.seg.synced)}
	if _, err := next.file.WriteAt(header.encode(segmentMagic, w.dir.id), 0); err != nil {
		return err
	}
	if len(w.carry) > 0 {
		if err := next.write(w.carry); err != nil {
			return err
		}
	}
	if err := next.sync(w.log); err != nil {
		return err
	}
	return w.dir.fs.SyncDir(w.dir.path)
}

// openSegmentFile recycles a spare or makes a new file. It never reopens what a
// failed attempt left, whose records would pass for this segment's.
func (w *dirWriter) openSegmentFile(number uint64) (volume.File, error) {
	d, path := w.dir, w.dir.segmentPath(number)
	spare, ok := w.log.takeSpare()
	if !ok {
		if err := d.remove(path); err != nil {
			return nil, err
		}
		return d.fs.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	}
	if err := d.fs.Rename(d.segmentPath(spare.number), path); err != nil {
		w.log.discard(spare)
		return nil, err
	}
	return d.fs.OpenFile(path, os.O_WRONLY)
}

// resume moves from an abandoned segment to a new one.
func (w *dirWriter) resume() error {
	// While the range cannot be stored, more segments would only pile up.
	if !w.seg.live.published.Load() {
		if err := w.publish(); err != nil {
			return err
		}
	}
	if err := w.roll(); err != nil {
		w.abandon()
		return err
	}
	w.seg.frugal = true
	return nil
}

func (w *dirWriter) findFence(context.Context) (bool, error) { return w.dir.findFence() }

func (w *dirWriter) release(last *liveSegment) error {
	return w.rangeFile.advance(liveRange{oldest: last.number + 1})
}

func (w *dirWriter) remove(s *liveSegment) error { return w.dir.remove(w.dir.segmentPath(s.number)) }

func (w *dirWriter) syncWatermark() error { return w.rangeFile.syncWatermark() }

func (w *dirWriter) endLocked(s *liveSegment) int64 { return blockBytes + s.recordBytes.Load() }

func (w *dirWriter) copyFilesLocked(c *Copy) []CopyFile {
	files := []CopyFile{rangeOfCopy(w.dir.id, w.rangeFile.salt, c.live, c.end)}
	for _, s := range c.segments {
		size := c.end
		if s.number < c.live.last {
			size = w.endLocked(s)
		}
		files = append(files, CopyFile{Name: segmentName(s.number), Size: size})
	}
	return files
}

func (w *dirWriter) close() error {
	w.seg.close()
	return errors.Join(w.syncWatermark(), w.rangeFile.file.Close())
}
