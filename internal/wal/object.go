package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/guard"
	"tabletd/volume"
)

const (
	// A request has objectTimeout, and a second more for each slowBytesPerSecond.
	objectTimeout      = 10 * time.Second
	slowBytesPerSecond = 4 << 20
	// A listing is as many requests as it has pages.
	listTimeout = time.Minute

	// maxObjectBytes is a full buffer and the record that crossed its limit. A cut
	// can carry two groups.
	maxObjectBytes = 2 * (pendingLimitBytes + recordHeaderBytes + MaxRecordBytes + blockBytes)

	parallelRemovals = 16
)

// objectHeader is the block that starts an object.
type objectHeader struct {
	magic string
	salt  salt
	// oldest is the first slot that was live when this one was put.
	slot, oldest uint64
}

// encodeObject leaves records as they are: a put may outlive its caller.
func encodeObject(id string, h objectHeader, records []byte) []byte {
	size := 2*blockBytes + len(records)
	out := append(make([]byte, 0, size), block{h.salt, h.slot, h.oldest}.encode(h.magic, id)...)
	out = append(out, records...)
	newSegmentKey(id, h.salt, h.slot).stamp(out[blockBytes:], blockBytes, blockBytes)
	return append(out, block{h.salt, h.slot, uint64(size)}.encode(trailerMagic, id)...)
}

func encodeFence(id string, slot uint64) []byte { return block{first: slot}.encode(fenceMagic, id) }

// decodeObjectHeader fails as decodeBlock does.
func decodeObjectHeader(in []byte, id string, slot uint64) (objectHeader, error) {
	for _, magic := range []string{groupMagic, cutMagic, fenceMagic} {
		b, err := decodeBlock(in, magic, id)
		if errors.Is(err, errUnsupported) {
			return objectHeader{}, err
		}
		if err == nil && b.first == slot && (magic == fenceMagic || liveRange{1, slot}.has(b.second)) {
			return objectHeader{magic, b.salt, slot, b.second}, nil
		}
	}
	return objectHeader{}, errBadBlock
}

// boundsOfCopy is the file that says which slots a copy has.
func boundsOfCopy(id string, s salt, slots liveRange) CopyFile {
	return CopyFile{Name: boundsName, Size: blockBytes, Contents: block{s, slots.oldest, slots.last}.encode(boundsMagic, id)}
}

// listedObject is an object as a listing has it.
type listedObject struct {
	slot uint64
	size int64
}

// objectsIn returns the objects among entries, which are sorted by name, in order.
func objectsIn(entries []volume.DirEntry) (objects []listedObject) {
	for _, e := range entries {
		if slot, ok := parseObjectName(e.Name); ok {
			objects = append(objects, listedObject{slot, e.Size})
		}
	}
	return objects
}

// objectDir is one log's objects. Each of its requests has a deadline.
type objectDir struct {
	volume     volume.Volume
	prefix, id string
}

func (d objectDir) path(name string) string { return path.Join(d.prefix, name) }

func timeoutFor(bytes int64) time.Duration {
	return objectTimeout + time.Duration(bytes/slowBytesPerSecond)*time.Second
}

// request survives the panic or hang of do.
func request[T any](ctx context.Context, timeout time.Duration, do func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var result, zero T
	// A volume that heeds its context gets the time to say what went wrong.
	err := guard.Run(context.WithoutCancel(ctx), timeout+time.Second, nil, func() (err error) {
		result, err = do(ctx)
		return err
	})
	if err == nil {
		return result, nil
	}
	if ended := ctx.Err(); ended != nil && !errors.Is(err, ended) { // a read knows only that its object was closed
		err = fmt.Errorf("%w: %w", ended, err)
	}
	return zero, err
}

// put fails with fs.ErrExist if the name is taken. After any other error the
// object may be there, or may yet appear.
func (d objectDir) put(ctx context.Context, name string, data []byte) error {
	_, err := request(ctx, timeoutFor(int64(len(data))), func(ctx context.Context) (any, error) {
		w, err := d.volume.Create(ctx, d.path(name))
		if err != nil {
			return nil, err
		}
		if _, err = w.Write(data); err == nil {
			err = w.Commit()
		}
		_ = w.Abort() // the outcome is what matters
		return nil, err
	})
	return err
}

// get returns an object's first bytes, or all if it has fewer.
func (d objectDir) get(ctx context.Context, name string, bytes int64) ([]byte, error) {
	return request(ctx, timeoutFor(bytes), func(ctx context.Context) ([]byte, error) {
		o, err := d.volume.Open(ctx, d.path(name))
		if err != nil {
			return nil, err
		}
		finish := sync.OnceFunc(func() { _ = o.Close() }) // only read
		defer finish()
		defer context.AfterFunc(ctx, finish)() // which ends a read that is under way
		data := make([]byte, min(bytes, o.Size()))
		if len(data) == 0 {
			return data, nil
		}
		return data, readFull(o, d.path(name), data, 0)
	})
}

func (d objectDir) getHeader(ctx context.Context, slot uint64) (objectHeader, error) {
	in, err := d.get(ctx, objectName(slot), blockBytes)
	if err != nil {
		return objectHeader{}, err
	}
	h, err := decodeObjectHeader(in, d.id, slot)
	if err != nil {
		return h, fmt.Errorf("read %s: %w", d.path(objectName(slot)), err)
	}
	return h, nil
}

// isFence takes a damaged object for none.
func (d objectDir) isFence(ctx context.Context, slot uint64) (bool, error) {
	h, err := d.getHeader(ctx, slot)
	if errors.Is(err, errBadBlock) {
		return false, nil
	}
	return h.magic == fenceMagic, err
}

func (d objectDir) findMarker(ctx context.Context) (bool, error) {
	_, err := d.get(ctx, fenceName, 0)
	return err == nil, ignoreMissing(err)
}

func (d objectDir) list(ctx context.Context) ([]listedObject, error) {
	infos, err := request(ctx, listTimeout, func(ctx context.Context) ([]volume.ObjectInfo, error) { return d.volume.List(ctx, d.prefix) })
	var entries []volume.DirEntry
	for _, o := range infos {
		if path.Dir(o.Name) == d.prefix {
			entries = append(entries, volume.DirEntry{Name: path.Base(o.Name), Size: o.Size})
		}
	}
	return objectsIn(entries), err
}

// remove stops at the first failure.
func (d objectDir) remove(ctx context.Context, slots []uint64) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRemovals)
	for _, slot := range slots {
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			_, err := request(ctx, objectTimeout, func(ctx context.Context) (any, error) { return nil, d.volume.Remove(ctx, d.path(objectName(slot))) })
			return err
		})
	}
	return group.Wait()
}

func (d objectDir) errNoLog() error { return fmt.Errorf("read log %s: %w", d.prefix, fs.ErrNotExist) }
