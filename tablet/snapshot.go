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
		s.memory = append(s.memory, m.cells.Snapshot())
	}
	return s, nil
}

// Cursor reads the snapshot as stored, delete markers and all. Close it before
// the snapshot is released.
func (s *Snapshot) Cursor(ctx context.Context) cell.Cursor {
	return merge.New(append(cursorsOf(s.memory), s.files.Cursors(ctx)...)...)
}

// Release frees the snapshot. Call it once.
func (s *Snapshot) Release() {
	for _, m := range s.memory {
		m.Release()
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
