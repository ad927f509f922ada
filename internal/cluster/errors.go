package cluster

import (
	"errors"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/peer"
	"tabletd/internal/standby"
	"tabletd/internal/tserver"
	"tabletd/internal/wal"
	"tabletd/internal/wasm/abi"
	"tabletd/iterator"
	"tabletd/minc"
)

// kinds are the errors that a caller on another server can still tell apart.
var kinds = map[string]error{
	"tableGone": tserver.ErrTableGone, "offline": tserver.ErrOffline, "unloaded": tserver.ErrUnloaded,
	"notLoaded": tserver.ErrNotLoaded, "held": tserver.ErrHeld, "unknownOutcome": tserver.ErrUnknownOutcome,
	"partlyWritten": tserver.ErrPartlyWritten, "invalid": tserver.ErrInvalid, "cancelled": tserver.ErrCancelled,
	"stopping": tserver.ErrStopping, "elsewhere": tserver.ErrElsewhere, "private": tserver.ErrPrivate,
	"noBackup": tserver.ErrNoBackup, "unreadablePiece": tserver.ErrUnreadablePiece,
	"unsettled": catalog.ErrUnsettled, "evicted": catalog.ErrEvicted, "fenced": wal.ErrFenced,
	"noSession": standby.ErrNoSession, "notYet": standby.ErrNotYet,
	"notSent": peer.ErrNotSent, "busy": errBusy, "gaveUp": errGaveUp,
}

// wireError is an error with all that decides what its caller does, and may see
// (M3). Texts are bytes, since they may quote cells.
type wireError struct {
	Text    []byte       `json:"text"`
	Kinds   []string     `json:"kinds,omitempty"`
	Failure *wireFailure `json:"failure,omitempty"`
	Blamed  *wireBlame   `json:"blamed,omitempty"`
	Guest   *wireGuest   `json:"guest,omitempty"`
	// Property is one whose value is invalid.
	Property string `json:"property,omitempty"`
	// Private is the part of Text that Redacted stands in for.
	Private  []byte `json:"private,omitempty"`
	Redacted []byte `json:"redacted,omitempty"`
}

// wireBlame is an iterator.Error, less its text.
type wireBlame struct {
	Context, Panicked     bool
	Property, Name, Class string
	Key                   *cell.Key
}

// wireGuest is an abi.Failure, less its text.
type wireGuest struct{ AnyLabel bool }

// wireFailure is a minc.Failure.
type wireFailure struct {
	Reason           minc.Reason
	Err              *wireError
	Since, NextRetry time.Time
	Attempts         int
}

type redactable interface {
	error
	Redacted() string
}

func packError(err error) *wireError {
	if err == nil {
		return nil
	}
	w := &wireError{Text: []byte(err.Error())}
	for name, kind := range kinds {
		if errors.Is(err, kind) {
			w.Kinds = append(w.Kinds, name)
		}
	}
	if f, ok := errors.AsType[*minc.Failure](err); ok {
		w.Failure = packFailure(f)
	}
	if e, ok := errors.AsType[*iterator.Error](err); ok {
		w.Blamed = &wireBlame{e.Context, e.Panicked, e.Property, e.Name, e.Class, e.Key}
	}
	if f, ok := errors.AsType[*abi.Failure](err); ok {
		w.Guest = &wireGuest{f.AnyLabel}
	}
	if e, ok := errors.AsType[*config.ValueError](err); ok {
		w.Property = e.Key
	}
	if e, ok := errors.AsType[redactable](err); ok {
		w.Private, w.Redacted = []byte(e.Error()), []byte(e.Redacted())
	}
	return w
}

func (w *wireError) unpack() error {
	if w == nil {
		return nil
	}
	e := &remoteError{text: string(w.Text)}
	if w.Private != nil { // first, so that it is the one that is found
		e.causes = append(e.causes, privateText{string(w.Private), string(w.Redacted)})
	}
	for _, name := range w.Kinds {
		if kind := kinds[name]; kind != nil {
			e.causes = append(e.causes, kind)
		}
	}
	if w.Failure != nil {
		e.causes = append(e.causes, w.Failure.unpack())
	}
	if b := w.Blamed; b != nil {
		e.causes = append(e.causes, &iterator.Error{Context: b.Context, Panicked: b.Panicked, Property: b.Property, Name: b.Name, Class: b.Class, Key: b.Key})
	}
	if w.Guest != nil {
		e.causes = append(e.causes, &abi.Failure{AnyLabel: w.Guest.AnyLabel})
	}
	if w.Property != "" {
		e.causes = append(e.causes, &config.ValueError{Key: w.Property})
	}
	return e
}

func packFailure(f *minc.Failure) *wireFailure {
	if f == nil {
		return nil
	}
	return &wireFailure{f.Reason, packError(f.Err), f.Since, f.NextRetry, f.Attempts}
}

func (w *wireFailure) unpack() *minc.Failure {
	if w == nil {
		return nil
	}
	return &minc.Failure{Reason: w.Reason, Err: w.Err.unpack(), Since: w.Since, NextRetry: w.NextRetry, Attempts: w.Attempts}
}

type remoteError struct {
	text   string
	causes []error
}

func (e *remoteError) Error() string   { return e.text }
func (e *remoteError) Unwrap() []error { return e.causes }

type privateText struct{ text, redacted string }

func (p privateText) Error() string    { return p.text }
func (p privateText) Redacted() string { return p.redacted }

func isAny(err error, kinds ...error) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

// declined reports whether a server did none of what it was asked, and the
// tablets' next owner may do it.
func declined(err error) bool {
	return isAny(err, peer.ErrNotSent, errUnserved, errBusy, tserver.ErrElsewhere, tserver.ErrStopping, catalog.ErrEvicted, wal.ErrFenced) &&
		!isAny(err, errNoAnswer, errGaveUp, tserver.ErrUnknownOutcome, tserver.ErrPartlyWritten, catalog.ErrUnsettled)
}

// repeatable is declined for a call that does no harm if it runs twice.
func repeatable(err error) bool { return declined(err) || errors.Is(err, errNoAnswer) }
