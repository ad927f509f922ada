package faultfs

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"tabletd/volume"
)

// Objects is a [volume.Volume] in memory that behaves as an object store does: an
// object appears whole at its Commit, unless the name is taken by then.
type Objects struct {
	mu     sync.Mutex
	byName map[string][]byte
}

var _ volume.Volume = (*Objects)(nil)

// NewObjects returns an empty store.
func NewObjects() *Objects { return &Objects{byName: map[string][]byte{}} }

// Create implements [volume.Volume].
func (o *Objects) Create(ctx context.Context, name string) (volume.ObjectWriter, error) {
	return &objectWriter{ctx: ctx, store: o, name: name}, ctx.Err()
}

// Open implements [volume.Volume].
func (o *Objects) Open(ctx context.Context, name string) (volume.Object, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	data, found := o.byName[name]
	if !found {
		return nil, pathError("open", name, fs.ErrNotExist)
	}
	return object{bytes.NewReader(data)}, ctx.Err()
}

// Remove implements [volume.Volume].
func (o *Objects) Remove(_ context.Context, name string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byName, name)
	return nil
}

// List implements [volume.Volume].
func (o *Objects) List(ctx context.Context, dir string) (objects []volume.ObjectInfo, _ error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(o.byName)) {
		if dir == "" || strings.HasPrefix(name, dir+"/") {
			objects = append(objects, volume.ObjectInfo{Name: name, Size: int64(len(o.byName[name]))})
		}
	}
	return objects, ctx.Err()
}

// Space implements [volume.Volume].
func (o *Objects) Space(context.Context) (volume.Space, error) {
	return volume.Space{FreeBytes: defaultCapacityBytes, TotalBytes: defaultCapacityBytes}, nil
}

type object struct{ *bytes.Reader }

func (object) Close() error { return nil }

type objectWriter struct {
	bytes.Buffer
	ctx   context.Context
	store *Objects
	name  string
}

func (w *objectWriter) Commit() error {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if err := w.ctx.Err(); err != nil {
		return err
	}
	if _, taken := w.store.byName[w.name]; taken {
		return pathError("create", w.name, fs.ErrExist)
	}
	w.store.byName[w.name] = w.Bytes()
	return nil
}

func (w *objectWriter) Abort() error { return nil }

// Volume is a [volume.Volume] that fails on demand. Its operations are Create (a
// Commit), Open, Remove, ReadDir (a List) and Space. A commit that has stalled
// goes on whatever has become of its context, as a request already sent does.
type Volume struct {
	injector
	inner volume.Volume

	mu   sync.Mutex
	late []volume.ObjectWriter
}

var _ volume.Volume = (*Volume)(nil)

// WrapVolume returns v with no fault injected yet.
func WrapVolume(v volume.Volume) *Volume { return &Volume{inner: v} }

// Land carries out the late commits so far, and counts those whose names were free.
func (v *Volume) Land() (landed int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, w := range v.late {
		if w.Commit() == nil {
			landed++
		}
	}
	v.late = nil
	return landed
}

// Create implements [volume.Volume].
func (v *Volume) Create(ctx context.Context, name string) (volume.ObjectWriter, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	w, err := v.inner.Create(context.WithoutCancel(ctx), name)
	if err != nil {
		return nil, err
	}
	return &faultyWriter{ObjectWriter: w, volume: v, name: name}, nil
}

// Open implements [volume.Volume].
func (v *Volume) Open(ctx context.Context, name string) (volume.Object, error) {
	return query(v.plan(Open, name), func() (volume.Object, error) { return v.inner.Open(ctx, name) })
}

// Remove implements [volume.Volume].
func (v *Volume) Remove(ctx context.Context, name string) error {
	return v.plan(Remove, name).run(func() error { return v.inner.Remove(ctx, name) })
}

// List implements [volume.Volume].
func (v *Volume) List(ctx context.Context, dir string) ([]volume.ObjectInfo, error) {
	return query(v.plan(ReadDir, dir), func() ([]volume.ObjectInfo, error) { return v.inner.List(ctx, dir) })
}

// Space implements [volume.Volume].
func (v *Volume) Space(ctx context.Context) (volume.Space, error) {
	return query(v.plan(Space, ""), func() (volume.Space, error) { return v.inner.Space(ctx) })
}

type faultyWriter struct {
	volume.ObjectWriter
	volume *Volume
	name   string
	late   bool
}

func (w *faultyWriter) Commit() error {
	plan := w.volume.plan(Create, w.name)
	if w.late = plan.Late; w.late {
		w.volume.mu.Lock()
		w.volume.late = append(w.volume.late, w.ObjectWriter)
		w.volume.mu.Unlock()
	}
	return plan.run(w.ObjectWriter.Commit)
}

func (w *faultyWriter) Abort() error {
	if w.late {
		return nil
	}
	return w.ObjectWriter.Abort()
}
