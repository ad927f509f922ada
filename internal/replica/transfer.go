package replica

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/catalog"
	"tabletd/volume"
)

const (
	// piecesAtOnce keeps the network and both disks busy, and bounds a transfer's memory.
	piecesAtOnce = 4
	// syncEveryBytes lets the disk work while more arrives, and bounds what a power cut costs.
	syncEveryBytes = 8 << 20
	// writeBytes keeps the kernel from caching a piece in huge pages. In a virtual machine that
	// returns those to its host when they are free, filling them halved a copy's speed.
	writeBytes = 64 << 10
)

// Piece is a part of a file, or only its checksum.
type Piece struct {
	Sum  uint64
	Data []byte
	// Free, if it is set, may be called once Data is of no more use.
	Free func()
}

// Transfer is how the pool gets a file from a source.
type Transfer struct {
	PieceBytes int64
	// Read returns a piece, whose Data matches its Sum. It is called concurrently.
	Read func(ctx context.Context, offset, length int64, sumOnly bool) (Piece, error)
	// Verify has even a whole file compared with the source's.
	Verify bool
	// Intact reports whether a whole file here passes its own checksums. Then, if it
	// differs from the source's, it is the source's that is damaged.
	Intact func(context.Context) bool
	// Got is told of each piece, and with 0 of each that another transfer gets while this one waits for it.
	Got func(bytes int64, kept bool)
}

// eachPiece gives do a buffer of the piece's length, if it asks for one.
func (t *Transfer) eachPiece(ctx context.Context, size int64, do func(ctx context.Context, offset, length int64, buffer func() []byte) error) error {
	var next atomic.Int64
	workers, ctx := errgroup.WithContext(ctx)
	for range min(piecesAtOnce, size/t.PieceBytes+1) {
		workers.Go(func() error {
			var own []byte
			for ctx.Err() == nil {
				offset := next.Add(t.PieceBytes) - t.PieceBytes
				if offset >= size {
					return nil
				}
				length := min(t.PieceBytes, size-offset)
				if err := do(ctx, offset, length, func() []byte {
					if own == nil {
						own = make([]byte, length) // no later piece is longer
					}
					return own[:length]
				}); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return workers.Wait()
}

// matches reads a piece of a local file, and compares it with the source's. One that
// cannot be read does not match.
func (t *Transfer) matches(ctx context.Context, file volume.File, piece []byte, offset int64) (bool, error) {
	if n, _ := file.ReadAt(piece, offset); n < len(piece) {
		return false, nil
	}
	theirs, err := t.Read(ctx, offset, int64(len(piece)), true)
	return err == nil && theirs.Sum == Sum(piece), err
}

var errDiffers = errors.New("the file differs from the source's")

func (t *Transfer) verify(ctx context.Context, fsys volume.FS, path string, ref catalog.Ref) (good bool, _ error) {
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }() // only read
	err = t.eachPiece(ctx, ref.Size, func(ctx context.Context, offset, length int64, buffer func() []byte) error {
		same, err := t.matches(ctx, file, buffer(), offset)
		if same {
			t.Got(length, true)
		} else if err == nil {
			err = errDiffers
		}
		return err
	})
	if errors.Is(err, errDiffers) {
		return t.Intact(ctx), nil
	}
	return err == nil, err
}

// fetch fills and syncs part, with the pieces of kept that are right. The two may be one
// file. Those pieces are written again all the same: after a failed sync the kernel serves
// pages that it will never store.
func (t *Transfer) fetch(ctx context.Context, fsys volume.FS, part, kept string, ref catalog.Ref) (err error) {
	var keptBytes int64
	old, err := fsys.OpenFile(kept, os.O_RDONLY)
	if err == nil {
		defer func() { _ = old.Close() }() // only read
		keptBytes, err = old.Size()
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	flag := os.O_WRONLY | os.O_CREATE
	if kept != part || keptBytes > ref.Size {
		flag |= os.O_TRUNC
	}
	out, err := fsys.OpenFile(part, flag)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	var writing sync.Mutex // in the kernel, writers of one file would spin for their turn
	err = t.eachPiece(ctx, ref.Size, func(ctx context.Context, offset, length int64, buffer func() []byte) (err error) {
		var piece Piece
		same := false
		if offset+length <= keptBytes {
			piece.Data = buffer()
			same, err = t.matches(ctx, old, piece.Data, offset)
		}
		if err == nil && !same {
			piece, err = t.Read(ctx, offset, length, false)
		}
		if piece.Free != nil {
			defer piece.Free()
		}
		if err != nil {
			return err
		} else if int64(len(piece.Data)) != length {
			return fmt.Errorf("the source sent %d bytes of %s for %d", len(piece.Data), ref.Base(), length)
		}
		writing.Lock()
		err = writeInSteps(out, piece.Data, offset)
		if writing.Unlock(); err != nil {
			return err
		}
		if t.Got(length, same); (offset+length)/syncEveryBytes > offset/syncEveryBytes {
			return out.Sync()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return out.Sync()
}

func writeInSteps(out volume.File, data []byte, offset int64) error {
	for step := range slices.Chunk(data, writeBytes) {
		if _, err := out.WriteAt(step, offset); err != nil {
			return err
		}
		offset += int64(len(step))
	}
	return nil
}
