package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/guard"
	"tabletd/internal/s3"
	"tabletd/volume"
)

const (
	// markerTimeout is how long a start waits for a volume that it can do without.
	markerTimeout = 500 * time.Millisecond
	// markerLockName is locked by the server that marks a shared directory, and
	// markerLockTimeout is how long the others wait for it.
	markerLockName    = "tabletd-volume.lock"
	markerLockTimeout = 30 * time.Second
)

// site is where a volume is, or may be made.
type site struct {
	// dir is empty in an object store.
	uri, dir string
	fs       volume.FS
	objects  volume.Volume
}

func (d *Dir) locate(location string, settings config.S3) (s site, err error) {
	s.fs = d.FS
	if s.uri, err = volume.CanonicalURI(location); err != nil {
		return s, err
	}
	if !strings.HasPrefix(s.uri, "s3:") {
		s.dir, err = volume.LocalPath(s.uri)
		s.objects = volume.OnFS(d.FS, s.dir)
		return s, err
	}
	if d.objects == nil {
		if d.objects, err = s3.Open(settings); err != nil {
			return s, err
		}
	}
	s.objects, err = d.objects.Volume(s.uri)
	return s, err
}

func (s site) name() string { return cmp.Or(s.dir, s.uri) }

func (s site) volume(id catalog.VolumeID, shared bool) *Volume {
	return &Volume{Volume: s.objects, ID: id, URI: s.uri, Dir: s.dir, Shared: shared, fs: s.fs}
}

func (s site) readMarker(ctx context.Context) (marker, error) {
	if s.dir != "" {
		return readMarker(s.fs, s.dir)
	}
	object, err := s.objects.Open(ctx, markerName)
	if err != nil {
		return marker{}, err
	}
	defer func() { _ = object.Close() }() // only read
	return decodeMarker(object, s.uri+"/"+markerName)
}

// unreachable reports whether a volume's disk or store hangs or fails. A marker
// that is missing or wrong is another matter.
func (s site) unreachable(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := guard.Run(ctx, markerTimeout, nil, func() error {
		_, err := s.readMarker(ctx)
		return err
	})
	_, failed := errors.AsType[*fs.PathError](err)
	return errors.Is(err, guard.ErrStalled) || failed && !errors.Is(err, fs.ErrNotExist)
}

// mark gives a place that has no marker this one, and returns the one that it then
// has, which in a shared place may be another server's. No reader sees a part of one.
func (s site) mark(ctx context.Context, m marker, shared bool) (marker, error) {
	if s.dir == "" {
		if err := s.put(ctx, markerName, m.encode()); err != nil && !errors.Is(err, fs.ErrExist) {
			return m, err
		}
		return s.readMarker(ctx)
	}
	if shared {
		lock, err := s.lockMarker(ctx)
		if err != nil {
			return m, err
		}
		defer func() { _ = lock.Close() }() // it holds no data
		if found, err := s.readMarker(ctx); !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
	}
	return m, writeMarker(s.fs, s.dir, m)
}

func (s site) lockMarker(ctx context.Context) (io.Closer, error) {
	if err := s.fs.MkdirAll(s.dir); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, markerLockTimeout)
	defer cancel()
	for {
		lock, err := s.fs.Lock(filepath.Join(s.dir, markerLockName))
		if !errors.Is(err, volume.ErrLocked) {
			return lock, err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for another server to write the marker: %w", context.Cause(ctx))
		}
	}
}

func (s site) put(ctx context.Context, name string, contents []byte) error {
	w, err := s.objects.Create(ctx, name)
	if err != nil {
		return err
	}
	if _, err = w.Write(contents); err == nil {
		err = w.Commit()
	}
	return errors.Join(err, w.Abort())
}

// checkFences refuses an object store that would let a fenced server write on. It
// creates the marker again, which changes nothing even if the store allows it.
func (s site) checkFences(ctx context.Context, m marker) error {
	switch err := s.put(ctx, markerName, m.encode()); {
	case err == nil:
		return errors.New("its store ignores If-None-Match, so a log there could not be fenced: upgrade the store, or keep the log on a file system")
	case !errors.Is(err, fs.ErrExist):
		return err
	}
	return nil
}
