package datadir

import (
	"context"
	"fmt"
	"sync/atomic"

	"tabletd/volume"
)

// unverified is a volume whose marker could not be read at the start. Each call
// reads the marker first, until it has once been the expected one (K5).
type unverified struct {
	volume.Volume
	site     site
	expected marker
	verified atomic.Bool
}

func (v *unverified) verify(ctx context.Context) error {
	if v.verified.Load() {
		return nil
	}
	found, err := v.site.readMarker(ctx)
	if err != nil {
		// Not wrapped: a missing marker must not pass for a missing file.
		return fmt.Errorf("check the marker of volume %s: %s", v.site.name(), err.Error())
	}
	if found != v.expected {
		return fmt.Errorf("%s no longer holds volume %s of this instance: mount that one, or restart", v.site.name(), v.expected.Volume)
	}
	v.verified.Store(true)
	return nil
}

func (v *unverified) Create(ctx context.Context, name string) (volume.ObjectWriter, error) {
	if err := v.verify(ctx); err != nil {
		return nil, err
	}
	return v.Volume.Create(ctx, name)
}

func (v *unverified) Open(ctx context.Context, name string) (volume.Object, error) {
	if err := v.verify(ctx); err != nil {
		return nil, err
	}
	return v.Volume.Open(ctx, name)
}

func (v *unverified) Remove(ctx context.Context, name string) error {
	if err := v.verify(ctx); err != nil {
		return err
	}
	return v.Volume.Remove(ctx, name)
}

func (v *unverified) List(ctx context.Context, dir string) ([]volume.ObjectInfo, error) {
	if err := v.verify(ctx); err != nil {
		return nil, err
	}
	return v.Volume.List(ctx, dir)
}
