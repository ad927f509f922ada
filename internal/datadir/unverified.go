package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"tabletd/internal/guard"
	"tabletd/volume"
)

// markerTimeout is how long a start waits for a volume that it can do without.
const markerTimeout = 500 * time.Millisecond

// unreachable reports whether a volume's disk hangs or fails. A marker that is
// missing or wrong is another matter.
func unreachable(ctx context.Context, fsys volume.FS, dir string) bool {
	err := guard.Run(ctx, markerTimeout, nil, func() error {
		_, err := readMarker(fsys, dir)
		return err
	})
	_, failed := errors.AsType[*fs.PathError](err)
	return errors.Is(err, guard.ErrStalled) || failed && !errors.Is(err, fs.ErrNotExist)
}

// unverified is a volume whose marker could not be read at the start. Each call
// reads the marker first, until it has once been the expected one (K5).
type unverified struct {
	volume.Volume
	fs       volume.FS
	dir      string
	expected marker
	verified atomic.Bool
}

func (v *unverified) verify() error {
	if v.verified.Load() {
		return nil
	}
	found, err := readMarker(v.fs, v.dir)
	if err != nil {
		// Not wrapped: a missing marker must not pass for a missing file.
		return fmt.Errorf("check the marker of volume %s: %s", v.dir, err.Error())
	}
	if found != v.expected {
		return fmt.Errorf("%s no longer holds volume %s of this instance: mount that one, or restart", v.dir, v.expected.Volume)
	}
	v.verified.Store(true)
	return nil
}

func (v *unverified) Create(ctx context.Context, name string) (volume.ObjectWriter, error) {
	if err := v.verify(); err != nil {
		return nil, err
	}
	return v.Volume.Create(ctx, name)
}

func (v *unverified) Open(ctx context.Context, name string) (volume.Object, error) {
	if err := v.verify(); err != nil {
		return nil, err
	}
	return v.Volume.Open(ctx, name)
}

func (v *unverified) Remove(ctx context.Context, name string) error {
	if err := v.verify(); err != nil {
		return err
	}
	return v.Volume.Remove(ctx, name)
}

func (v *unverified) List(ctx context.Context, dir string) ([]volume.ObjectInfo, error) {
	if err := v.verify(); err != nil {
		return nil, err
	}
	return v.Volume.List(ctx, dir)
}
