package standby

import (
	"context"
	"errors"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/replica"
)

var (
	// ErrNoSession says that a session has expired or been replaced, or has lost its anchor.
	ErrNoSession = errors.New("the source has ended the copy's session")
	// ErrNotYet says that a tablet cannot be copied at this moment.
	ErrNotYet = errors.New("the tablet cannot be copied yet")
)

// SessionID names a session among those of one run. Later ones are higher.
type SessionID uint64

// Source is a server that tablets are copied from. Every call may be repeated.
type Source interface {
	// Begin opens a session, or joins the one that exists. Until Start that keeps
	// its list of files; afterwards each call pins and returns the latest.
	Begin(context.Context, *Begin) (Listing, error)
	Read(context.Context, *Read) (replica.Piece, error)
	// Start says that the target has bootstrapped. Only from then on does the anchor move.
	Start(context.Context, SessionID) (Backlog, error)
	// Poll returns writes for all of a target's started sessions, or waits a while for some.
	Poll(context.Context, *Poll) (Shipment, error)
}

// Begin asks for a session.
type Begin struct {
	Tablet catalog.TabletID
	Target catalog.VolumeID
	// Epoch and Through are how far the target is, if it is ready.
	Epoch, Through uint64
	// Following is the session by which it gets the log, and so may be past Through by now.
	Following SessionID
}

// Listing is the files that a session pins.
type Listing struct {
	Session SessionID
	Record  *catalog.Tablet
	// Version is a catalog's that Record is no older than.
	Version catalog.Version
	// Age is how long ago the files last held all that the tablet had acknowledged.
	Age        time.Duration
	PieceBytes int64
	// FilesOnly says that no log is sent, so that only a Start after each bootstrap tells
	// the source how far the target is.
	FilesOnly bool
}

// Backlog is how far a tablet has got when a session starts. The listed files lack its
// unflushed writes, however old, and all that came during the copy.
type Backlog struct {
	// Flushed is the sequence number through which its files have the writes, and Logged
	// that for its log. That is 0 if no log is sent.
	Flushed, Logged uint64
}

// Read asks for a piece of a listed file.
type Read struct {
	Session        SessionID
	Base           string
	Offset, Length int64
	SumOnly        bool
	// Urgent says that a hand-over waits, and lifts the throttle.
	Urgent bool
}

// Poll asks for writes.
type Poll struct {
	Target catalog.VolumeID
	// Known is the Roll of the last Shipment.
	Known SessionID
	// Durable is how far the sessions of the last Shipment have got.
	Durable map[SessionID]uint64 `json:",omitempty"`
	// Unwanted are those of them that the target has given up. They lose their anchors.
	Unwanted []SessionID `json:",omitempty"`
}

// Shipment answers a Poll.
type Shipment struct {
	// Roll changes with the target's sessions, and is no lower than the id of any.
	// Sessions has them all, unless Roll is the one that was known.
	Roll     SessionID
	Sessions []SessionID `json:",omitempty"`
	// Waited is how long after the call's arrival the started sessions that are not
	// Behind lacked nothing but their Batches.
	Waited  time.Duration
	Behind  []SessionID `json:",omitempty"`
	Batches []Batch     `json:",omitempty"`
	// More says that the next Poll need not wait.
	More bool
}

// Batch is a [replica.Batch] on its way.
type Batch struct {
	Session             SessionID
	After, Through, Sum uint64
	Records             []byte `json:"-"`
}
