package tserver

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"tabletd/internal/catalog"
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

	log    bool
	volume catalog.VolumeID
	// contents or err, if set, stands in for the volume.
	contents []byte
	err      error
}

// ChecksumPiece returns the SHA-256 of a piece of a backup.
func (s *Server) ChecksumPiece(ctx context.Context, id, name string) ([]byte, error) {
	sum := sha256.New()
	err := s.withPiece(ctx, id, name, func(ctx context.Context, piece *io.SectionReader, progress *guard.Progress) error {
		buffer := make([]byte, min(checksumReadSize, piece.Size()))
		for offset := int64(0); offset < piece.Size() && ctx.Err() == nil; offset += checksumReadSize {
			part := buffer[:min(checksumReadSize, piece.Size()-offset)]
			if err := readPart(piece, part, offset); err != nil {
				return err
			}
			sum.Write(part)
			progress.Tick()
		}
		return context.Cause(ctx)
	})
	if err != nil {
		return nil, err
	}
	return sum.Sum(nil), nil
}

// ReadPiece returns bytes of a piece of a backup: as many as asked for, unless the
// piece ends first. Asking for none only keeps the backup from expiring.
func (s *Server) ReadPiece(ctx context.Context, id, name string, offset int64, length int) ([]byte, error) {
	if offset < 0 || length < 0 || length > maxPieceRead {
		return nil, fmt.Errorf("%w: offset %d must not be negative, and length %d must be from 0 to %d", ErrInvalid, offset, length, maxPieceRead)
	}
	var part []byte
	err := s.withPiece(ctx, id, name, func(_ context.Context, piece *io.SectionReader, _ *guard.Progress) error {
		part = make([]byte, max(0, min(int64(length), piece.Size()-offset)))
		return readPart(piece, part, offset)
	})
	if err != nil {
		return nil, err
	}
	return part, nil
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

// withPiece opens a piece that a backup lists. After an error, read may still be running.
func (s *Server) withPiece(ctx context.Context, id, name string, read func(context.Context, *io.SectionReader, *guard.Progress) error) error {
	b, err := s.backups.enter(id)
	if err != nil {
		return err
	}
	defer s.backups.leave(b)
	p, err := s.backups.piece(id, name)
	if err != nil {
		return err
	}
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	var progress guard.Progress
	err = guard.Run(reading, s.limits().StallTimeout, &progress, func() error {
		if p.err != nil {
			return p.err
		} else if p.contents != nil {
			return read(reading, io.NewSectionReader(bytes.NewReader(p.contents), 0, p.Size), &progress)
		}
		object, err := s.files.open(reading, catalog.File{Volume: p.volume, Name: p.Name})
		if err != nil {
			return err
		}
		defer func() { _ = object.Close() }() // only read
		return read(reading, io.NewSectionReader(object, 0, p.Size), &progress)
	})
	// If the pin went meanwhile, what was read may be a recycled segment's.
	if _, unpinned := s.backups.piece(id, name); unpinned != nil {
		return unpinned
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrUnreadablePiece, err)
	}
	return err
}

func (all *backups) piece(id, name string) (Piece, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.byID[id]
	if b == nil {
		return Piece{}, ErrNoBackup
	}
	p, listed := b.pieces[name]
	if !listed || p.log && b.running == nil {
		return Piece{}, fmt.Errorf("%w: the backup has no piece %.200q, or has released it", ErrInvalid, name)
	}
	return p, nil
}
