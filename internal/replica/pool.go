package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
	"tabletd/internal/signal"
	"tabletd/volume"
)

// partSuffix marks a file that is still being fetched.
const partSuffix = ".part"

// Pool is the sorted files that came to a private volume by copy. Replicas and the
// server's own tablets share them.
type Pool struct {
	fs        volume.FS
	home, dir string

	mu     sync.Mutex
	locked map[string]*use
}

// use is a hold on a name.
type use struct {
	// ended closes when the name is free, and gotOn tells of each piece until then.
	ended chan struct{}
	gotOn signal.Broadcast
}

func newPool(fsys volume.FS, home string) *Pool {
	return &Pool{fs: fsys, home: home, dir: filepath.Join(home, catalog.CopiesDir), locked: map[string]*use{}}
}

func (p *Pool) path(base string) string { return filepath.Join(p.dir, base) }

// TryLock keeps a name from being fetched or removed by others. It returns nil if the name is taken.
func (p *Pool) TryLock(base string) (unlock func()) {
	unlock, _ = p.tryLock(base)
	return unlock
}

func (p *Pool) tryLock(base string) (unlock func(), holder *use) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if taken := p.locked[base]; taken != nil {
		return nil, taken
	}
	mine := &use{ended: make(chan struct{})}
	p.locked[base] = mine
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.locked, base)
		close(mine.ended)
	}, mine
}

func (p *Pool) lock(ctx context.Context, base string, from *Transfer) (unlock func(), mine *use, _ error) {
	for ctx.Err() == nil {
		unlock, holder := p.tryLock(base)
		if unlock != nil {
			return unlock, holder, nil
		}
		select {
		case <-holder.gotOn.Next():
			if from != nil {
				from.Got(0, true)
			}
		case <-holder.ended:
		case <-ctx.Done():
		}
	}
	return nil, nil, context.Cause(ctx)
}

// List returns the bytes of each name, whole or in part.
func (p *Pool) List() (map[string]int64, error) {
	entries, err := p.fs.ReadDir(p.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	sizes := make(map[string]int64, len(entries))
	for _, e := range entries {
		if base := strings.TrimSuffix(e.Name, partSuffix); datadir.WriterOf(base) != "" {
			sizes[base] += e.Size
		}
	}
	return sizes, err
}

// Remove deletes a file, whole or in part. The caller has locked its name. One that a
// crash brings back is listed again.
func (p *Pool) Remove(base string) error {
	return errors.Join(remove(p.fs, p.path(base)), remove(p.fs, p.path(base)+partSuffix))
}

// Sync makes the names of the whole files durable.
func (p *Pool) Sync() error {
	if err := p.fs.SyncDir(p.dir); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

var errWrongSize = errors.New("its size is wrong")

// Check fails unless the pool has a reference's file, at its full length.
func (p *Pool) Check(ref catalog.Ref) error {
	file, err := p.fs.OpenFile(p.path(ref.Base()), os.O_RDONLY)
	if err != nil {
		return err
	}
	size, err := file.Size()
	if err = errors.Join(err, file.Close()); err == nil && size != ref.Size {
		err = fmt.Errorf("%s has %d bytes of %d: %w", p.path(ref.Base()), size, ref.Size, errWrongSize)
	}
	return err
}

// Obtain puts a reference's file in the pool, with as little as it can from the
// source. The caller keeps it from being removed, from before the call on.
func (p *Pool) Obtain(ctx context.Context, ref catalog.Ref, from *Transfer) error {
	base := ref.Base()
	if datadir.WriterOf(base) == "" {
		return fmt.Errorf("%q is not the name of a sorted file", base)
	}
	unlock, mine, err := p.lock(ctx, base, from)
	if err != nil {
		return err
	}
	defer unlock()
	if from != nil {
		got := from.Got
		from = new(*from)
		from.Got = func(bytes int64, kept bool) {
			mine.gotOn.Notify()
			got(bytes, kept)
		}
	}
	kept, linked := p.path(base), false
	if err = p.Check(ref); errors.Is(err, os.ErrNotExist) {
		if err := p.fs.MkdirAll(p.dir); err != nil {
			return err
		}
		// A tablet that has been here may have left it. If not, or not any more, it is fetched.
		if linked = guard.Link(p.fs, filepath.Join(p.home, datadir.WrittenName(base, ref.Raw)), kept) == nil; linked {
			err = cmp.Or(remove(p.fs, kept+partSuffix), p.Check(ref))
		}
	}
	switch {
	case err == nil && (from == nil || !from.Verify && !linked):
		return nil
	case err == nil:
		if good, err := from.verify(ctx, p.fs, kept, ref); good || err != nil {
			return err
		}
	case errors.Is(err, os.ErrNotExist):
		kept += partSuffix
	case !errors.Is(err, errWrongSize):
		return err
	}
	if from == nil {
		return fmt.Errorf("%s is not on this server", base)
	}
	if err := from.fetch(ctx, p.fs, p.path(base)+partSuffix, kept, ref); err != nil {
		return err
	}
	return p.fs.Rename(p.path(base)+partSuffix, p.path(base))
}
