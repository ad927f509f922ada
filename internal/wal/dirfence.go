package wal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

func (d logDir) fencePath() string { return filepath.Join(d.path, fenceName) }

// findFence opens the name, since a listing is more likely to be cached.
func (d logDir) findFence() (bool, error) {
	f, err := d.fs.OpenFile(d.fencePath(), os.O_RDONLY)
	if err != nil {
		return false, ignoreMissing(err)
	}
	_ = f.Close() // only opened
	return true, nil
}

// putFence syncs even one that is there, since its maker may not have yet.
func (d logDir) putFence() error {
	if err := d.fs.MkdirAll(d.path); err != nil {
		return err
	}
	f, err := d.fs.OpenFile(d.fencePath(), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	return d.fs.SyncDir(d.path)
}

func (d dirPlace) Fence(ctx context.Context) (end End, err error) {
	if !d.shared {
		return End{}, nil
	}
	if err = d.putFence(); err == nil {
		end, err = (&pass{mode: verifying, dir: d.logDir}).findEnd(ctx)
	}
	if err != nil {
		return End{}, fmt.Errorf("fence log %s: %w", d.path, err)
	}
	return end, nil
}

// findEnd returns where a fenced log ends now, having made it durable that far.
// The writer cannot release the last segment: that takes a successor from before
// the fence.
func (p *pass) findEnd(ctx context.Context) (End, error) {
	entries, err := p.list()
	if err != nil || holdsObjects(entries) { // a copy, which nobody writes
		return End{}, err
	}
	if _, err := p.findSegments(entries); err != nil || p.state.live.oldest > p.state.live.last {
		return End{}, ignoreMissing(err)
	}
	last := p.state.live.last
	path := p.dir.segmentPath(last)
	if _, flaw, err := p.readHeader(last); err != nil {
		return End{}, err
	} else if flaw != "" {
		return End{}, &DamageError{File: path, Reason: flaw}
	}
	f, size, err := p.open(path)
	if err != nil {
		return End{}, err
	}
	defer func() { _ = f.Close() }() // only read
	r := p.newReader(f, path, size, last)
	vouched, end, err := r.findEnd(ctx, max(p.watermark(last), blockBytes))
	if err == nil && end > vouched {
		err = p.rewrite(r, vouched, end)
	}
	return End{last, end}, err
}

// readToEnd reads a fenced log. Its writer may yet finish a release that it began
// before the fence, so a segment that cannot be read is damage only if it is still live.
func (p *pass) readToEnd(ctx context.Context) error {
	if p.end.Segment < p.state.live.oldest || p.end.Offset < blockBytes {
		return p.damage(Loss{File: p.dir.segmentPath(p.end.Segment), Offset: p.end.Offset, Reason: "the recorded end is not in the log"})
	}
	p.state.live.last = p.end.Segment
	deliver, refused := p.deliver, false
	p.deliver = func(payload []byte) error {
		err := deliver(payload)
		refused = err != nil
		return err
	}
	for number := p.state.live.oldest; number <= p.end.Segment; number++ {
		err := p.readSegment(ctx, number)
		if err != nil && (refused || number == p.end.Segment || !p.isReleased(number)) {
			return err
		}
	}
	return nil
}

func (p *pass) isReleased(number uint64) bool {
	image, err := p.readStart(p.dir.rangePath(), rangeFileBytes)
	if err != nil {
		return false
	}
	state, err := decodeRangeFile(image, p.dir.id)
	return err == nil && number < state.live.oldest
}
