package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"tabletd/volume"
)

// InObjects is a shared log in the objects under prefix, which names a directory.
// An object of v must appear whole or not at all, be seen by every later read and
// listing, and then outlast an Abort. Of two with one name, one must fail.
func InObjects(v volume.Volume, prefix, id string) Place {
	return objectPlace{objectDir{v, path.Clean(prefix), id}}
}

type objectPlace struct{ objectDir }

func (d objectPlace) Create(ctx context.Context, opts Options) (*Log, error) {
	l, err := d.create(ctx, newSalt(), opts)
	if err != nil {
		return nil, fmt.Errorf("create log %s: %w", d.prefix, err)
	}
	return l, nil
}

func (d objectPlace) create(ctx context.Context, s salt, opts Options) (*Log, error) {
	l, err := newLog(d.prefix, d.id, true, opts)
	if err != nil {
		return nil, err
	}
	objects, err := d.list(ctx)
	if err != nil {
		return nil, err
	}
	if fenced, err := d.findMarker(ctx); err != nil {
		return nil, err
	} else if fenced {
		return nil, ErrFenced
	} else if len(objects) > 0 {
		return nil, fmt.Errorf("it has objects: %w", fs.ErrExist)
	}
	w := newObjectWriter(l, d.objectDir, s)
	l.medium = w
	if err := w.start(ctx); err != nil {
		return nil, err
	}
	go l.run(w.writer)
	return l, nil
}

func (d objectPlace) Fence(ctx context.Context) (End, error) {
	slot, _, err := d.fence(ctx)
	if err != nil {
		return End{}, fmt.Errorf("fence log %s: %w", d.prefix, err)
	}
	return End{Segment: slot - 1}, nil
}

// fence returns the slot of the fence, and a listing that ends with it.
func (d objectPlace) fence(ctx context.Context) (uint64, []listedObject, error) {
	// The marker stops a busy writer from outrunning the claims below. It also stops
	// releases, so no slot past those listed after it is freed by the writer.
	if err := d.put(ctx, fenceName, encodeFence(d.id, 0)); err != nil && !errors.Is(err, fs.ErrExist) {
		return 0, nil, err
	}
	for {
		objects, err := d.list(ctx)
		if err != nil {
			return 0, nil, err
		}
		var last uint64
		if len(objects) > 0 {
			last = objects[len(objects)-1].slot
			if found, err := d.isFence(ctx, last); found || ignoreMissing(err) != nil {
				return last, objects, err
			}
		}
		// The next listing shows whether the claim was only of a slot that Remove had freed.
		if err := d.claim(ctx, last+1); err != nil {
			return 0, nil, err
		}
	}
}

// claim sees to it that the first slot from this one on that holds no group holds a fence.
func (d objectPlace) claim(ctx context.Context, slot uint64) error {
	for ; ; slot++ {
		if err := d.put(ctx, objectName(slot), encodeFence(d.id, slot)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		if found, err := d.isFence(ctx, slot); found || err != nil {
			return ignoreMissing(err)
		}
	}
}

// listGroups leaves out the fence, and fails if there is nothing else.
func (d objectPlace) listGroups(ctx context.Context) ([]listedObject, error) {
	objects, err := d.list(ctx)
	for fence := true; fence && err == nil && len(objects) > 0; {
		last := objects[len(objects)-1]
		if fence = last.size == blockBytes; fence {
			fence, err = d.isFence(ctx, last.slot)
		}
		if fence {
			objects = objects[:len(objects)-1]
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read log %s: %w", d.prefix, err)
	}
	if len(objects) == 0 {
		return nil, d.errNoLog()
	}
	return objects, nil
}

// findLive lists the log, and reads from its last object which slots are live.
// With a *DamageError it still returns the listing and the last slot.
func (d objectPlace) findLive(ctx context.Context, end End) (objects []listedObject, last objectHeader, err error) {
	if objects, err = d.listGroups(ctx); err != nil {
		return nil, last, err
	}
	slot := end.Segment
	if slot == 0 {
		slot = objects[len(objects)-1].slot
	}
	last, err = d.getHeader(ctx, slot)
	damage := &DamageError{File: d.path(objectName(slot))}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		damage.Reason = flawMissingObject
	case errors.Is(err, errBadBlock) || err == nil && last.magic == fenceMagic:
		damage.Reason = flawObjectHeader
	default:
		return objects, last, err
	}
	return objects, objectHeader{slot: slot, oldest: 1}, damage
}

func (d objectPlace) Replay(ctx context.Context, end End, fn func([]byte) error) error {
	objects, last, err := d.findLive(ctx, end)
	if err != nil {
		return err
	}
	p := &pass{mode: verifying, dir: logDir{path: d.prefix, id: d.id}, deliver: fn}
	p.state.salt = last.salt
	return p.readObjects(ctx, d.objectDir, objects, liveRange{last.oldest, last.slot})
}

func (d objectPlace) Size(ctx context.Context) (total int64, _ error) {
	objects, err := d.listGroups(ctx)
	for _, o := range objects {
		total += o.size
	}
	return total, err
}

// Remove fences first: the slot that a paused writer will try next must stay taken.
func (d objectPlace) Remove(ctx context.Context) error {
	_, objects, err := d.fence(ctx)
	if err == nil {
		slots := make([]uint64, len(objects)-1)
		for i := range slots {
			slots[i] = objects[i].slot
		}
		err = d.remove(ctx, slots)
	}
	if err != nil {
		return fmt.Errorf("remove log %s: %w", d.prefix, err)
	}
	return nil
}

func (d objectPlace) EndedFiles(ctx context.Context, end End) (files []CopyFile, _ error) {
	objects, last, err := d.findLive(ctx, end)
	live := liveRange{last.oldest, last.slot}
	if err == nil {
		files = append(files, boundsOfCopy(d.id, last.salt, live))
	} else if _, damaged := errors.AsType[*DamageError](err); !damaged {
		return nil, err
	}
	for _, o := range slices.DeleteFunc(objects, func(o listedObject) bool { return !live.has(o.slot) }) {
		files = append(files, CopyFile{Name: objectName(o.slot), Size: o.size})
	}
	return files, nil
}
