package wal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"sync"

	"tabletd/volume"
)

const (
	// A replay fetches so many objects and bytes ahead. It can hold two objects of any size.
	fetchAheadObjects = 64
	fetchAheadBytes   = 64 << 20

	flawMissingObject = "the object is missing"
	flawObjectHeader  = "bad object header"
)

// holdsObjects is true of a directory with a copy of a log in objects.
func holdsObjects(entries []volume.DirEntry) bool {
	return slices.ContainsFunc(entries, func(e volume.DirEntry) bool {
		_, isObject := parseObjectName(e.Name)
		return isObject || e.Name == boundsName
	})
}

func (p *pass) boundsPath() string { return filepath.Join(p.dir.path, boundsName) }

// readBounds returns the slots of a copy, and learns its salt.
func (p *pass) readBounds() (liveRange, error) {
	in, err := p.readStart(p.boundsPath(), blockBytes)
	if err != nil {
		return liveRange{}, err
	}
	b, err := decodeBlock(in, boundsMagic, p.dir.id)
	if err == nil && (!liveRange{1, b.second}.has(b.first) || b.second >= 1<<63) {
		err = errBadBlock
	}
	if err != nil {
		return liveRange{}, fmt.Errorf("%s: %w", p.boundsPath(), err)
	}
	p.state.salt = b.salt
	return liveRange{b.first, b.second}, nil
}

func (p *pass) readCopiedObjects(ctx context.Context, entries []volume.DirEntry) error {
	d, objects := objectDir{volume.OnFS(p.dir.fs, p.dir.path), ".", p.dir.id}, objectsIn(entries)
	live, err := p.readBounds()
	if errors.Is(err, errBadBlock) || errors.Is(err, fs.ErrNotExist) {
		if err = p.damage(Loss{File: p.boundsPath(), Reason: "the bounds of the log are missing or bad"}); len(objects) == 0 {
			return err
		}
		// For a salvage every object counts as live, and the first good header has the salt.
		live = liveRange{objects[0].slot, objects[len(objects)-1].slot}
	}
	if err != nil {
		return err
	}
	return p.readObjects(ctx, d, objects, live)
}

// fetched is an object in memory.
type fetched struct {
	listedObject
	data  []byte
	err   error
	ready chan struct{}
}

// fetchAll yields objects in order. Fetches share the link and each has the deadline
// of one, so after a timeout it goes on with fewer at once.
func fetchAll(ctx context.Context, d objectDir, objects []listedObject) iter.Seq[*fetched] {
	return func(yield func(*fetched) bool) {
		for rest, atOnce := objects, fetchAheadObjects; len(rest) > 0; atOnce = max(atOnce/8, 1) {
			rest = fetchAhead(ctx, d, rest, atOnce, yield)
		}
	}
}

// fetchAhead returns the objects from the first that may have timed out for the sake
// of others. Each object stays counted until the yield of the next returns.
func fetchAhead(ctx context.Context, d objectDir, objects []listedObject, atOnce int, yield func(*fetched) bool) []listedObject {
	var fetchers sync.WaitGroup
	defer fetchers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	weight := func(o listedObject) int64 {
		return min(max(o.size, fetchAheadBytes/fetchAheadObjects), fetchAheadBytes/2)
	}
	var ahead []*fetched
	var counted, held int64
	for rest := objects; len(objects) > 0; objects, ahead = objects[1:], ahead[1:] {
		for ; len(rest) > 0 && len(ahead) < atOnce && counted+weight(rest[0]) <= fetchAheadBytes; rest = rest[1:] {
			f := &fetched{listedObject: rest[0], ready: make(chan struct{})}
			ahead, counted = append(ahead, f), counted+weight(rest[0])
			fetchers.Go(func() {
				defer close(f.ready)
				f.data, f.err = d.get(ctx, objectName(f.slot), min(f.size, maxObjectBytes))
			})
		}
		f := ahead[0]
		ahead[0] = nil
		if <-f.ready; atOnce > 1 && errors.Is(f.err, context.DeadlineExceeded) && ctx.Err() == nil {
			return objects
		}
		if !yield(f) {
			break
		}
		counted -= held
		held = weight(f.listedObject)
	}
	return nil
}

// readObjects delivers the records of the live slots. An object waits for the header
// of the next, which may cut it off.
func (p *pass) readObjects(ctx context.Context, d objectDir, objects []listedObject, live liveRange) error {
	objects = slices.DeleteFunc(objects, func(o listedObject) bool { return !live.has(o.slot) })
	var waiting *fetched
	expected := live.oldest
	for f := range fetchAll(ctx, d, objects) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if errors.Is(f.err, fs.ErrNotExist) {
			continue
		}
		if err := p.reportMissingObjects(expected, f.slot); err != nil {
			return err
		}
		cuts, err := p.checkObjectHeader(f)
		if err == nil && (!cuts || f.slot != expected) {
			err = p.readObject(ctx, waiting)
		}
		if err != nil {
			return err
		}
		waiting, expected = f, f.slot+1
	}
	if err := p.reportMissingObjects(expected, live.last+1); err != nil {
		return err
	}
	return p.readObject(ctx, waiting)
}

// reportMissingObjects reports the slots from first up to, but without, next.
func (p *pass) reportMissingObjects(first, next uint64) error {
	if first == next {
		return nil
	}
	loss := Loss{File: p.dir.objectPath(first), Reason: flawMissingObject}
	if next-first > 1 {
		loss.Reason = fmt.Sprintf("objects %d to %d are missing", first, next-1)
	}
	return p.damage(loss)
}

// checkObjectHeader reports whether f cuts off its predecessor.
func (p *pass) checkObjectHeader(f *fetched) (cuts bool, _ error) {
	path := p.dir.objectPath(f.slot)
	if f.err != nil && p.mode == salvaging {
		return false, p.damage(Loss{File: path, Bytes: f.size, Reason: f.err.Error()})
	} else if f.err != nil {
		return false, fmt.Errorf("read log %s: %w", p.dir.path, f.err)
	}
	h, err := decodeObjectHeader(f.data, p.dir.id, f.slot)
	if errors.Is(err, errUnsupported) {
		return false, fmt.Errorf("read %s: %w", path, err)
	}
	if p.state.salt == (salt{}) {
		p.state.salt = h.salt
	}
	if err != nil || h.magic == fenceMagic || h.salt != p.state.salt {
		return false, p.damage(Loss{File: path, Bytes: blockBytes, Reason: flawObjectHeader})
	}
	return h.magic == cutMagic, nil
}

func (p *pass) readObject(ctx context.Context, f *fetched) error {
	if f == nil || f.err != nil {
		return nil
	}
	path, size := p.dir.objectPath(f.slot), int64(len(f.data))
	end := max(size-blockBytes, 0)
	if trailer, err := decodeBlock(f.data[end:], trailerMagic, p.dir.id); err != nil || trailer != (block{p.state.salt, f.slot, uint64(size)}) {
		if err := p.damage(Loss{File: path, Offset: end, Reason: "the object is truncated, or its trailer is bad"}); err != nil {
			return err
		}
		end = size
	}
	r := p.newReader(bytes.NewReader(f.data), path, size, f.slot)
	r.window = f.data
	return p.readRecords(ctx, r, end)
}
