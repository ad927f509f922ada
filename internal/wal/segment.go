package wal

import (
	"os"

	"tabletd/volume"
)

// A sync that grows a file must also commit its length, which doubles the time
// of a small one. So zeros are written ahead of small syncs. Ahead of large ones
// they would cost more than they save.
const smallSyncBytes = 32 << 10

var zeros [256 << 10]byte

// segment is the file being written. Only the writer touches it.
type segment struct {
	number uint64
	key    segmentKey
	file   volume.File // nil once closed
	live   *liveSegment

	written, synced int64
	fileBytes       int64

	published bool // both slots of the range include it
	frugal    bool // it follows a failure, perhaps a full disk: no pre-writing
}

// fit returns how many bytes of whole records the segment has room for. An empty
// segment has room for one record of any size.
func (s *segment) fit(records []byte, limit int64) int {
	if s.written+int64(len(records)) <= limit {
		return len(records)
	}
	n := 0
	for n < len(records) {
		next := n + firstRecordBytes(records[n:])
		if s.written+int64(next) > limit && s.written+int64(n) > blockBytes {
			break
		}
		n = next
	}
	return n
}

func (s *segment) write(records []byte) error {
	s.key.stamp(records, s.written, s.synced)
	if _, err := s.file.WriteAt(records, s.written); err != nil {
		return err
	}
	s.written += int64(len(records))
	return nil
}

// prewrite extends the file with zeros if the coming sync grows it anyway.
func (s *segment) prewrite(limit int64) error {
	n := min(int64(len(zeros)), limit-s.written)
	if s.frugal || s.written <= s.fileBytes || n <= 0 {
		return nil
	}
	_, err := s.file.WriteAt(zeros[:n], s.written)
	s.fileBytes = s.written + n
	return err
}

func (s *segment) sync() error {
	if err := s.file.Sync(); err != nil {
		return err
	}
	s.synced, s.fileBytes = s.written, max(s.fileBytes, s.written)
	return nil
}

func (s *segment) close() {
	if s.file != nil {
		_ = s.file.Close() // all that counts in it is synced
		s.file = nil
	}
}

// abandon ends the current segment at its last good sync.
func (w *writer) abandon() {
	if w.seg.file == nil {
		return
	}
	w.seg.close()
	w.countLive(w.seg.synced - w.seg.written)
	w.seg.live.abandoned.Store(true)
}

// roll follows the current segment, which is synced or abandoned, with a new one
// that starts with the carried records.
func (w *writer) roll() error {
	l := w.log
	next := segment{number: w.seg.number + 1, written: blockBytes, synced: blockBytes}
	next.key = newSegmentKey(l.dir.id, l.rangeFile.salt, next.number)
	if err := w.prepare(&next); err != nil {
		next.close()
		_ = l.dir.remove(l.dir.segmentPath(next.number)) // the next attempt insists
		return err
	}
	w.seg.close()
	next.live = &liveSegment{number: next.number}
	w.seg = next
	carried := len(w.carry)
	w.countLive(int64(carried))
	w.carry = reusable(w.carry)

	// Even a failed attempt may have put the segment in the range, so from here on
	// it is part of the log.
	err := w.publish()
	l.mu.Lock()
	l.mu.segments = append(l.mu.segments, next.live)
	l.extendCopiesLocked(next.live)
	l.current.Store(next.number)
	l.mu.Unlock()
	nudge(l.wakeJanitor)
	if err == nil && carried > 0 {
		w.noteSynced()
	}
	return err
}

func (w *writer) publish() error {
	err := w.log.rangeFile.advance(liveRange{last: w.seg.number})
	w.seg.published = err == nil
	return err
}

// prepare makes next's header, carried records and name durable. Readers ignore
// it until it is published.
func (w *writer) prepare(next *segment) error {
	l := w.log
	var err error
	if next.file, err = l.openSegmentFile(next.number); err != nil {
		return err
	}
	if next.fileBytes, err = next.file.Size(); err != nil {
		return err
	}
	header := block{l.rangeFile.salt, next.number, uint64(w.seg.synced)}
	if _, err := next.file.WriteAt(header.encode(segmentMagic, l.dir.id), 0); err != nil {
		return err
	}
	if len(w.carry) > 0 {
		if err := next.write(w.carry); err != nil {
			return err
		}
	}
	if err := next.sync(); err != nil {
		return err
	}
	return l.dir.fs.SyncDir(l.dir.path)
}

// openSegmentFile recycles a spare or makes a new file. It never reopens what a
// failed attempt left, whose records would pass for this segment's.
func (l *Log) openSegmentFile(number uint64) (volume.File, error) {
	d, path := l.dir, l.dir.segmentPath(number)
	spare, ok := l.takeSpare()
	if !ok {
		if err := d.remove(path); err != nil {
			return nil, err
		}
		return d.fs.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	}
	if err := d.fs.Rename(d.segmentPath(spare), path); err != nil {
		l.discard(spare)
		return nil, err
	}
	return d.fs.OpenFile(path, os.O_WRONLY)
}
