package replica

import (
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
	"tabletd/volume"
)

// partSuffix marks a file that is still being fetched.
const partSuffix = ".part"

// Pool is the sorted files that came to a private volume by copy. Replicas and the
// server's own tablets share them.
type Pool struct {
	fs        volume.FS
	home, dir string

	mu sync.Mutex
	// locked has a channel for each name in use, which closes when it is free.
	locked map[string]chan struct{}
}

func newPool(fsys volume.FS, home string) *Pool {
	return &Pool{fs: fsys, home: home, dir: filepath.Join(home, catalog.CopiesDir), locked: map[string]chan struct{}{}}
}

func (p *Pool) path(base string) string { return filepath.Join(p.dir, base) }

// TryLock keeps a name from being fetched or removed by others. If it is taken, unlock
// is nil, and free closes once it is not.
func (p *Pool) TryLock(base string) (unlock func(), free <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if taken := p.locked[base]; taken != nil {
		return nil, taken
	}
	mine := make(chan struct{})
	p.locked[base] = mine
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.locked, base)
		close(mine)
	}, nil
}

func (p *Pool) lock(ctx context.Context, base string) (unlock func(), _ error) {
	for ctx.Err() == nil {
		unlock, free := p.TryLock(base)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-free:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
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

func (p *Pool) sync() error {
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
	unlock, err := p.lock(ctx, base)
	if err != nil {
		return err
	}
	defer unlock()
	kept := p.path(base)
	switch err := p.Check(ref); {
	case err == nil && (from == nil || !from.Verify):
		return nil
	case err == nil:
		if good, err := from.verify(ctx, p.fs, kept, ref); good || err != nil {
			return err
		}
	case errors.Is(err, os.ErrNotExist):
		if err := p.fs.MkdirAll(p.dir); err != nil {
			return err
		}
		// A tablet that has been here may have left it. If not, or not any more, it is fetched.
		if guard.Link(p.fs, filepath.Join(p.home, datadir.WrittenName(base, ref.Raw)), kept) == nil && p.Check(ref) == nil {
			return remove(p.fs, kept+partSuffix)
		}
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
