package minc

import (
	"errors"
	"fmt"
	"time"

	"tabletd/internal/guard"
	"tabletd/iterator"
)

// Reason is the kind of a failure, as the metric's label has it.
type Reason string

// The reasons.
const (
	ReasonIterator Reason = "iterator"
	ReasonContext  Reason = "context"
	ReasonChooser  Reason = "chooser"
	ReasonIO       Reason = "io"
	ReasonCatalog  Reason = "catalog"
	ReasonPanic    Reason = "panic"
	ReasonStalled  Reason = "stalled"
)

// ErrStopped is what a task's waiters get once it is stopped.
var ErrStopped = errors.New("the tablet's mincs have stopped")

// Error is an error with its reason.
type Error struct {
	Reason Reason
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Classify finds the reason for a compaction's error. One that states none and
// comes from no iterator is taken to come from I/O.
func Classify(err error) *Error {
	reason := ReasonIO
	if stated, ok := errors.AsType[*Error](err); ok {
		reason = stated.Reason
	} else if _, ok := errors.AsType[*guard.Panic](err); ok {
		reason = ReasonPanic
	} else if errors.Is(err, guard.ErrStalled) {
		reason = ReasonStalled
	} else if blamed, ok := errors.AsType[*iterator.Error](err); ok {
		switch {
		case blamed.Panicked:
			reason = ReasonPanic
		case blamed.Context:
			reason = ReasonContext
		default:
			reason = ReasonIterator
		}
	}
	return &Error{Reason: reason, Err: err}
}

// Failure describes attempts that have failed in a row. It is read-only.
type Failure struct {
	// Reason and Err are the latest attempt's.
	Reason   Reason
	Err      error
	Since    time.Time
	Attempts int
	// NextRetry is zero if there will be none.
	NextRetry time.Time
}

func (f *Failure) Error() string {
	return fmt.Sprintf("minor compaction is failing (%s): %v", f.Reason, f.Err)
}

func (f *Failure) Unwrap() error { return f.Err }
