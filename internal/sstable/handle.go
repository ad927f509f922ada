package sstable

import (
	"container/list"
	"context"

	"tabletd/volume"
)

// handle is an open object, shared by the readers of its file.
type handle struct {
	object volume.Object
	file   *File
	users  int
	idle   *list.Element
	// remote is the object again, if it is one.
	remote remoteObject
}

// remoteObject is an object of which every read is a request: slow to begin, and
// possible to give up.
type remoteObject interface {
	ReadAtContext(ctx context.Context, p []byte, offset int64) (int, error)
}

func (h *handle) readAt(ctx context.Context, p []byte, offset int64) (int, error) {
	if h.remote != nil {
		return h.remote.ReadAtContext(ctx, p, offset)
	}
	return h.object.ReadAt(p, offset)
}

// acquire returns f's open object. One caller opens it while the others wait;
// if that fails, the next tries for itself.
func (c *Cache) acquire(ctx context.Context, f *File) (*handle, error) {
	for {
		c.mu.Lock()
		if h := f.handle; h != nil {
			c.unidleLocked(h)
			h.users++
			c.mu.Unlock()
			return h, nil
		}
		opening := f.opening
		if opening == nil {
			f.opening = make(chan struct{})
			c.mu.Unlock()
			return c.open(ctx, f)
		}
		c.mu.Unlock()
		select {
		case <-opening:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *Cache) open(ctx context.Context, f *File) (h *handle, err error) {
	defer func() { // also wakes the waiters if f.open panics
		c.mu.Lock()
		defer c.mu.Unlock()
		close(f.opening)
		f.handle, f.opening = h, nil
	}()
	object, err := f.open(ctx)
	if err != nil {
		return nil, err
	}
	if size := object.Size(); size != f.size {
		closeObject(object)
		return nil, corruptf("it has %d bytes and should have %d", size, f.size)
	}
	remote, _ := object.(remoteObject)
	return &handle{object: object, remote: remote, file: f, users: 1}, nil
}

// release ends a use of h. After a failure the file's next reader opens it
// anew, in case the descriptor is stale or the file has been restored.
func (c *Cache) release(h *handle, failed bool) {
	c.mu.Lock()
	f := h.file
	h.users--
	if f.handle == h && (failed || h.users == 0 && (f.closed || c.closed)) {
		f.handle = nil
	}
	unused := h.users == 0 && f.handle != h
	if h.users == 0 && !unused {
		h.idle = c.idle.PushFront(h)
		c.closeIdleLocked(c.maxIdle)
	}
	c.mu.Unlock()
	if unused {
		closeObject(h.object)
	}
}

func (c *Cache) unidleLocked(h *handle) {
	if h.idle != nil {
		c.idle.Remove(h.idle)
		h.idle = nil
	}
}

// closeIdleLocked closes all but keep idle files. It does so in the background,
// because they are not the caller's and one of them may hang.
func (c *Cache) closeIdleLocked(keep int) {
	for c.idle.Len() > keep {
		h := c.idle.Back().Value.(*handle)
		c.unidleLocked(h)
		h.file.handle = nil
		c.closers.Go(func() { closeObject(h.object) })
	}
}

// closeObject drops the error: nothing was written, so nothing can be lost.
func closeObject(object volume.Object) { _ = object.Close() }
