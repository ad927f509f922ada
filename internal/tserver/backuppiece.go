package tserver

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/guard"
)

const (
	// maxPieceRead bounds one read of a piece.
	maxPieceRead     = 4 << 20
	checksumReadSize = 1 << 20
)

// ErrUnreadablePiece says that the server's own copy of a piece is missing, short
// or failing. The backup can go on to the others.
var ErrUnreadablePiece = errors.New("the server cannot read it")

// Piece is a part of a backup: the catalog, a sorted file, or a file of a log.
type Piece struct {
	// Name is its place in a volume.
	Name string
	Size int64

	volume catalog.VolumeID
	// contents or err, if set, stands in for the volume.
	contents []byte
	err      error
	// share, if set, is where another server reads it.
	share *share
}

func (p Piece) log() bool { return datadir.LogOf(p.Name) != "" }

// ChecksumPiece returns the SHA-256 of a piece of a backup.
func (s *Server) ChecksumPiece(ctx context.Context, id, name string) ([]byte, error) {
	ask := func(sh *share) ([]byte, error) { return sh.server.ChecksumPiece(ctx, sh.id, name) }
	return s.withPiece(ctx, id, name, ask, func(ctx context.Context, piece *io.SectionReader, progress *guard.Progress) ([]byte, error) {
		sum := sha256.New()
		buffer := make([]byte, min(checksumReadSize, piece.Size()))
		for offset := int64(0); offset < piece.Size() && ctx.Err() == nil; offset += checksumReadSize {
			part := buffer[:min(checksumReadSize, piece.Size()-offset)]
			if err := readPart(piece, part, offset); err != nil {
				return nil, err
			}
			sum.Write(part)
			progress.Tick()
		}
		return sum.Sum(nil), context.Cause(ctx)
	})
}

// ReadPiece returns bytes of a piece of a backup: as many as asked for, unless the
// piece ends first. Asking for none only keeps the backup from expiring.
func (s *Server) ReadPiece(ctx context.Context, id, name string, offset int64, length int) ([]byte, error) {
	if offset < 0 || length < 0 || length > maxPieceRead {
		return nil, fmt.Errorf("%w: offset %d must not be negative, and length %d must be from 0 to %d", ErrInvalid, offset, length, maxPieceRead)
	}
	ask := func(sh *share) ([]byte, error) { return sh.server.ReadPiece(ctx, sh.id, name, offset, length) }
	return s.withPiece(ctx, id, name, ask, func(_ context.Context, piece *io.SectionReader, _ *guard.Progress) ([]byte, error) {
		part := make([]byte, max(0, min(int64(length), piece.Size()-offset)))
		return part, readPart(piece, part, offset)
	})
}

func readPart(piece io.ReaderAt, part []byte, offset int64) error {
	n, err := piece.ReadAt(part, offset)
	if n == len(part) {
		return nil
	} else if err == nil || errors.Is(err, io.EOF) {
		err = errors.New("the file ends too soon")
	}
	return fmt.Errorf("at offset %d: %w", offset+int64(n), err)
}

// pieceReader makes something of a piece. It may still be running after its caller has given up.
type pieceReader func(context.Context, *io.SectionReader, *guard.Progress) ([]byte, error)

// withPiece reads a piece that a backup lists, or asks the server that has it.
func (s *Server) withPiece(ctx context.Context, id, name string, ask func(*share) ([]byte, error), read pieceReader) (result []byte, _ error) {
	b, err := s.backups.enter(id)
	if err != nil {
		return nil, err
	}
	defer s.backups.leave(b)
	p, err := s.backups.piece(id, name)
	if err != nil {
		return nil, err
	}
	if p.share != nil {
		result, err = ask(p.share)
		err = p.share.blame(err)
	} else if result, err = s.readPiece(ctx, p, read); err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", ErrUnreadablePiece, err)
	}
	// If the pin went meanwhile, what was read may be a recycled segment's.
	if _, unpinned := s.backups.piece(id, name); unpinned != nil {
		return nil, unpinned
	}
	if errors.Is(err, ErrUnreadablePiece) {
		// A cleaner heeds the pins of members only, so what a former one misses is no damage.
		if lost := s.catalog.Refresh(ctx); lost != nil {
			return nil, fmt.Errorf("the backup cannot go on: %w", lost)
		}
	}
	return result, err
}

func (s *Server) readPiece(ctx context.Context, p Piece, read pieceReader) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var progress guard.Progress
	var result []byte
	if err := guard.Run(ctx, s.limits().StallTimeout, &progress, func() (err error) {
		if p.err != nil {
			return p.err
		}
		var from io.ReaderAt = bytes.NewReader(p.contents)
		if p.contents == nil {
			object, err := s.files.open(ctx, catalog.File{Volume: p.volume, Name: p.Name})
			if err != nil {
				return err
			}
			defer func() { _ = object.Close() }() // only read
			from = object
		}
		result, err = read(ctx, io.NewSectionReader(from, 0, p.Size), &progress)
		return err
	}); err != nil {
		return nil, err
	}
	return result, nil
}

func (all *backups) piece(id, name string) (Piece, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.byID[id]
	if b == nil {
		return Piece{}, ErrNoBackup
	}
	p, listed := b.pieces[name]
	if !listed || p.log() && b.running == nil {
		return Piece{}, fmt.Errorf("%w: the backup has no piece %.200q, or has released it", ErrInvalid, name)
	}
	return p, nil
}
