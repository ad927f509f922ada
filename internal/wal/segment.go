package wal

import (
	"context"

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

	frugal bool // it follows a failure, perhaps a full disk: no pre-writing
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

// sync counts only if the log was not fenced by the time it was done.
func (s *segment) sync(l *Log) error {
	if err := s.file.Sync(); err != nil {
		return err
	}
	if err := l.checkFence(context.Background()); err != nil {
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
