package tserver

import (
	"context"
	"sync"
	"sync/atomic"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/sstable"
	"tabletd/volume"
)

// files knows which stored files are being read here, and keeps one handle on each.
type files struct {
	volumes *datadir.Volumes
	cache   *sstable.Cache
	serial  atomic.Uint64
	// released is called when a file that isPinned was asked about is let go.
	released func()

	mu     sync.Mutex
	pinned map[catalog.File]*pin
}

type pin struct {
	handle  *sstable.File
	holders int
	awaited bool
}

func newFiles(volumes *datadir.Volumes, limits config.Server, released func()) *files {
	return &files{
		volumes:  volumes,
		cache:    sstable.NewCache(limits.BlockCacheBytes, limits.MaxOpenFiles),
		released: released,
		pinned:   map[catalog.File]*pin{},
	}
}

// fileSet is a list of references whose files cannot be deleted while it is held.
type fileSet struct {
	files   *files
	refs    []catalog.Ref
	handles []*sstable.File
	holders atomic.Int32
	// cached says whether reads go through the block cache.
	cached func() bool
}

// pin returns a held set. It does no I/O.
func (f *files) pin(refs []catalog.Ref, cached func() bool) *fileSet {
	set := &fileSet{files: f, refs: refs, handles: make([]*sstable.File, len(refs)), cached: cached}
	set.holders.Store(1)
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, ref := range refs {
		p := f.pinned[ref.File]
		if p == nil {
			p = &pin{handle: f.cache.File(f.path(ref.File), ref.Size, func(ctx context.Context) (volume.Object, error) {
				return f.open(ctx, ref.File)
			})}
			f.pinned[ref.File] = p
		}
		p.holders++
		set.handles[i] = p.handle
	}
	return set
}

func uncached() bool { return false }

// path is how messages name a file.
func (f *files) path(file catalog.File) string {
	if v, err := f.volumes.Get(file.Volume); err == nil {
		return v.Path(file.Name)
	}
	return file.Name
}

func (f *files) open(ctx context.Context, file catalog.File) (volume.Object, error) {
	v, err := f.volumes.Get(file.Volume)
	if err != nil {
		return nil, err
	}
	return v.Open(ctx, file.Name)
}

// checkExists leaves a damaged file alone: that fails only the reads that need it.
func (f *files) checkExists(ctx context.Context, file catalog.File) error {
	object, err := f.open(ctx, file)
	if err != nil {
		return sstable.Named(f.path(file), err)
	}
	return object.Close()
}

func (f *files) isPinned(file catalog.File) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.pinned[file]
	if p != nil {
		p.awaited = true
	}
	return p != nil
}

func (s *fileSet) Cursors(ctx context.Context) []cell.Cursor {
	cursors := make([]cell.Cursor, len(s.refs))
	noCache := len(s.refs) > 0 && !s.cached()
	for i, ref := range s.refs {
		cursors[i] = s.handles[i].Cursor(ctx, sstable.CursorOptions{Rows: ref.Rows.Extent(), NoCache: noCache})
	}
	return cursors
}

func (s *fileSet) Retain() { s.holders.Add(1) }

func (s *fileSet) Release() {
	if s.holders.Add(-1) > 0 {
		return
	}
	f := s.files
	var unused []*pin
	f.mu.Lock()
	for _, ref := range s.refs {
		p := f.pinned[ref.File]
		if p.holders--; p.holders == 0 {
			delete(f.pinned, ref.File)
			unused = append(unused, p)
		}
	}
	f.mu.Unlock()
	for _, p := range unused {
		if p.awaited {
			f.released()
		}
		// Closing can hang with its volume, and the caller may hold a record lock.
		go p.handle.Close()
	}
}
