package tablet

import (
	"context"

	"tabletd/cell"
	"tabletd/internal/merge"
	"tabletd/memtable"
)

// Snapshot is a tablet's data at one moment. It stays readable whatever becomes
// of the tablet, and so never delays a close (C3).
type Snapshot struct {
	memory []*memtable.Snapshot // newest first
	of     []*memory
	files  Files
}

// Snapshot returns every write acknowledged so far, or ErrClosed.
func (t *Tablet) Snapshot() (*Snapshot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mu.state != Open && t.mu.state != Closing {
		return nil, ErrClosed
	}
	s := &Snapshot{files: t.mu.files}
	s.files.Retain()
	for m := range t.newestFirstLocked {
		s.memory, s.of = append(s.memory, m.cells.Snapshot()), append(s.of, m)
		m.readers.Add(1)
	}
	return s, nil
}

// Cursor reads the snapshot as stored, delete markers and all. Close it before
// the snapshot is released.
func (s *Snapshot) Cursor(ctx context.Context) cell.Cursor {
	return merge.New(append(cursorsOf(s.memory), s.files.Cursors(ctx)...)...)
}

// PinnedBytes returns the snapshot's share of the memtables that the budget no
// longer counts, and that only snapshots keep. Call it before Release.
func (s *Snapshot) PinnedBytes() (bytes int64) {
	for _, m := range s.of {
		if m.freed.Load() {
			bytes += m.bytes / m.readers.Load()
		}
	}
	return bytes
}

// Release frees the snapshot. Call it once.
func (s *Snapshot) Release() {
	for i, m := range s.memory {
		m.Release()
		s.of[i].readers.Add(-1)
	}
	s.files.Release()
}

func cursorsOf(snapshots []*memtable.Snapshot) []cell.Cursor {
	cursors := make([]cell.Cursor, len(snapshots))
	for i, s := range snapshots {
		cursors[i] = s.Cursor()
	}
	return cursors
}
