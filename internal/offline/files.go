package offline

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"tabletd/internal/catalog"
	"tabletd/internal/sstable"
	"tabletd/volume"
)

// usedFile is a file with all the references to it.
type usedFile struct {
	catalog.File
	// path is the bare name if the volume is not there.
	path string
	// sizes has each length that a reference states; they should agree.
	sizes []int64
	users []Tablet
}

func (in *instance) usedFiles() (files []*usedFile) {
	known := map[catalog.File]*usedFile{}
	for _, t := range in.tablets {
		for _, ref := range t.Files {
			f := known[ref.File]
			if f == nil {
				f = &usedFile{File: ref.File, path: ref.Name}
				if v, err := in.volumes.Get(ref.Volume); err == nil {
					f.path = v.Path(ref.Name)
				}
				known[ref.File], files = f, append(files, f)
			}
			if !slices.Contains(f.sizes, ref.Size) {
				f.sizes = append(f.sizes, ref.Size)
			}
			f.users = append(f.users, in.describe(t, ref.Rows))
		}
	}
	return files
}

// verify reads all of a file, and says what is wrong with it, if anything.
func (in *instance) verify(ctx context.Context, f *usedFile) *Problem {
	v, err := in.volumes.Get(f.Volume)
	if err != nil {
		return &Problem{Kind: MissingVolume, Path: f.path, Message: err.Error(), Tablets: f.users}
	}
	cache := sstable.NewCache(0, 1)
	defer cache.Close()
	for _, size := range f.sizes {
		file := cache.File(f.path, size, func(ctx context.Context) (volume.Object, error) { return v.Open(ctx, f.Name) })
		err := file.Verify(ctx)
		file.Close()
		p := &Problem{Kind: Unreadable, Path: f.path, Tablets: f.users}
		switch {
		case err == nil:
			continue
		case errors.Is(err, fs.ErrNotExist):
			p.Kind = MissingFile
		case errors.Is(err, sstable.ErrCorrupt), errors.Is(err, syscall.EIO):
			p.Kind = DamagedFile
		}
		p.Message = err.Error()
		return p
	}
	return nil
}
