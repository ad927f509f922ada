package wal

import (
	"context"
	"errors"
)

// ErrFenced is the cause when another server has ended a log. It is final.
var ErrFenced = errors.New("the write-ahead log is fenced: another server has taken over")

// End is where a fence found a log to end: an offset in a segment, or the slot of
// an object and no offset. The zero End is wherever it does end.
type End struct {
	Segment uint64
	Offset  int64
}

// Place is where one log is, was or will be. Its methods may be called at once,
// by several processes if it is shared. A file system that hangs holds them past
// their contexts.
type Place interface {
	// Create starts the log. If there is one, the error matches fs.ErrExist, and if
	// the place is fenced, ErrFenced. Other errors can leave an empty log, for
	// Remove to clear.
	Create(ctx context.Context, opts Options) (*Log, error)
	// Fence stops the log's writer for good, and returns an End past which it can
	// acknowledge no sync. Two calls may return different Ends. A place that is
	// not shared has no fence. It returns the zero End, as does one without a log.
	Fence(ctx context.Context) (End, error)
	// Replay calls fn with each record up to end, in order. The payload is valid
	// during the call. Damage ends it with a *DamageError. The zero End is for a log
	// that is no longer being written, whose torn tail is left out. A log that does
	// not exist is an error that matches fs.ErrNotExist.
	Replay(ctx context.Context, end End, fn func(payload []byte) error) error
	// Size returns the space that the log takes, or an error that matches fs.ErrNotExist.
	Size(ctx context.Context) (int64, error)
	// Remove deletes a log that has ended. A shared one is fenced first, and stays so.
	// It succeeds if the log
	// is already gone, so it can be repeated after a crash.
	Remove(ctx context.Context) error
	// EndedFiles lists the files of a copy that ends at end. Damage is copied as it
	// is, so that a salvage can do with the copy what it could with the log.
	EndedFiles(ctx context.Context, end End) ([]CopyFile, error)
}
