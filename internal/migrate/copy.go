package migrate

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/wal"
)

const (
	copiers = 4
	// chunkBytes is how much of a file is read at once, and of a log is written before a wait.
	chunkBytes = 4 << 20
)

// ErrDamaged says that the instance has lost something that the cluster would need.
var ErrDamaged = errors.New("the instance is damaged")

func (p *plan) copy(ctx context.Context, progress func(done, total int64)) error {
	var total int64
	var done atomic.Int64
	var copies []datadir.Copy
	for _, f := range p.files {
		total, copies = total+f.size, append(copies, datadir.Copy{Volume: f.to.ID, File: f.name})
	}
	for _, l := range p.logs {
		copies = append(copies, datadir.Copy{Volume: l.to.ID, Log: l.run.ID})
	}
	if err := p.dir.BeginCopies(ctx, p.volumes, copies); err != nil {
		return err
	}
	for _, l := range p.logs {
		if err := l.copy(ctx); err != nil {
			return fmt.Errorf("copy log %s to %s: %w", l.from.LogDir(l.run.ID), l.to.URI, err)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(copiers)
	for _, f := range p.files {
		group.Go(func() error {
			if err := f.copy(ctx); err != nil {
				return fmt.Errorf("copy %s to %s: %w", f.from.Path(f.name), f.to.URI, err)
			}
			if progress != nil {
				progress(done.Add(f.size), total)
			}
			return nil
		})
	}
	return group.Wait()
}

// checkEarlier returns nil if an earlier attempt's copy can be kept.
func (f fileCopy) checkEarlier(ctx context.Context) error {
	if f.to.Dir != "" {
		return errMayBeUnsynced
	}
	earlier, err := f.read(ctx, f.to, io.Discard)
	if err != nil {
		return err
	}
	original, err := f.readOriginal(ctx, io.Discard)
	if err == nil && !bytes.Equal(earlier, original) {
		err = errDiffers
	}
	return err
}

func (f fileCopy) copy(ctx context.Context) error {
	switch err := f.checkEarlier(ctx); {
	case errors.Is(err, ErrDamaged):
		return err
	case errors.Is(err, errMayBeUnsynced), errors.Is(err, errWrongSize), errors.Is(err, errDiffers):
		if err := f.to.Remove(ctx, f.name); err != nil {
			return err
		}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	w, err := f.to.Create(ctx, f.name)
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }() // the next attempt replaces what is left
	original, err := f.readOriginal(ctx, w)
	if err != nil {
		return err
	}
	if err := w.Commit(); err != nil {
		return err
	}
	copied, err := f.read(ctx, f.to, io.Discard)
	if err == nil && !bytes.Equal(copied, original) {
		err = errDiffers
	}
	return err
}

var (
	errWrongSize = errors.New("it has another length than the catalog says")
	errDiffers   = errors.New("the copy reads back otherwise than it was written")
	// After a kill or a failed sync, a file system serves what is not on its disk.
	errMayBeUnsynced = errors.New("the copy may not be durable")
)

func (f fileCopy) readOriginal(ctx context.Context, out io.Writer) ([]byte, error) {
	sum, err := f.read(ctx, f.from, out)
	if errors.Is(err, errWrongSize) || errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return sum, err
}

// read writes the file, as it is on one volume, to out, and returns its digest.
func (f fileCopy) read(ctx context.Context, v *datadir.Volume, out io.Writer) ([]byte, error) {
	object, err := v.Open(ctx, f.name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }() // only read
	if object.Size() != f.size {
		return nil, errWrongSize
	}
	sum, chunk := sha256.New(), make([]byte, min(f.size, chunkBytes))
	for offset := int64(0); offset < f.size; offset += int64(len(chunk)) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		chunk = chunk[:min(int64(len(chunk)), f.size-offset)]
		if n, err := object.ReadAt(chunk, offset); n < len(chunk) {
			return nil, err
		}
		if _, err := io.MultiWriter(sum, out).Write(chunk); err != nil {
			return nil, err
		}
	}
	return sum.Sum(nil), nil
}

// copy writes the records anew, since the two volumes may keep logs in different
// ways. It ends with a fence, so nothing that an earlier attempt sent can add to the copy.
func (l logCopy) copy(ctx context.Context) error {
	if err := l.to.EraseLog(ctx, l.run.ID); err != nil {
		return err
	}
	place := l.to.Log(l.run.ID)
	log, err := place.Create(ctx, wal.Options{})
	if err != nil {
		return err
	}
	original, copied := sha256.New(), sha256.New()
	if err := errors.Join(l.write(ctx, log, original), log.Close(ctx)); err != nil {
		return err
	}
	end, err := place.Fence(ctx)
	if err != nil {
		return err
	}
	l.run.End = catalog.LogEnd(end)
	err = place.Replay(ctx, end, func(payload []byte) error {
		addRecord(copied, payload)
		return nil
	})
	if err == nil && !bytes.Equal(copied.Sum(nil), original.Sum(nil)) {
		err = errDiffers
	}
	return err
}

// write releases no entry, so the log keeps every segment.
func (l logCopy) write(ctx context.Context, log *wal.Log, sum hash.Hash) (failure error) {
	var pending []*wal.Entry
	var pendingBytes int
	wait := func() (err error) {
		for i := 0; err == nil && i < len(pending); i++ {
			err = pending[i].Wait(ctx)
		}
		pending, pendingBytes = pending[:0], 0
		return err
	}
	err := l.from.Log(l.run.ID).Replay(ctx, wal.End(l.run.End), func(payload []byte) error {
		addRecord(sum, payload)
		var entry *wal.Entry
		entry, failure = log.Append(ctx, cell.DurabilitySync, payload, nil)
		if pending, pendingBytes = append(pending, entry), pendingBytes+len(payload); failure == nil && pendingBytes >= chunkBytes {
			failure = wait()
		}
		return failure
	})
	if _, damaged := errors.AsType[*wal.DamageError](err); failure == nil && (damaged || errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return err
	}
	return wait()
}

func addRecord(sum hash.Hash, payload []byte) {
	sum.Write(binary.BigEndian.AppendUint64(nil, uint64(len(payload))))
	sum.Write(payload)
}
