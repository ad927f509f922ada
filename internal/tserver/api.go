package tserver

import (
	"context"
	"errors"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/config"
	"tabletd/internal/wasm"
	"tabletd/iterator"
	"tabletd/minc"
)

// MaxMutationBytes bounds one mutation as stored, where each cell repeats the row.
const MaxMutationBytes = 64 << 20

// The kinds of error that callers tell apart. An error that failing mincs
// caused also holds a *minc.Failure.
var (
	ErrTableGone = errors.New("the table does not exist")
	ErrOffline   = errors.New("the table is offline")
	// ErrUnloaded is for a tablet that a user unloaded.
	ErrUnloaded = errors.New("the tablet is unloaded")
	// ErrNotLoaded is for a tablet in state error.
	ErrNotLoaded = errors.New("the tablet could not be loaded")
	// ErrHeld says that a write was refused, before it was logged, after waiting
	// for memory, log space, the spill quota or a close.
	ErrHeld = errors.New("the write was held for too long")
	// ErrUnknownOutcome says that a write failed in the log: it is applied at most once.
	ErrUnknownOutcome = errors.New("the outcome of the write is unknown")
	// ErrInvalid is for an argument that can never work.
	ErrInvalid = errors.New("invalid argument")
	// ErrCancelled is for a compaction that a user cancelled.
	ErrCancelled = errors.New("the compaction was cancelled")
	ErrStopping  = errors.New("the server is shutting down")
	// ErrElsewhere says, in a cluster, that a tablet is not this server's, or is about not to be.
	ErrElsewhere = errors.New("the tablet is not on this server")
	// ErrPrivate says that a tablet needs a volume that another server cannot reach.
	ErrPrivate = errors.New("the tablet's storage is private")
)

// Settings is a table's configuration at one moment. It is read-only.
type Settings struct {
	// Properties merges the defaults, site, system, namespace and table.
	Properties map[string]string
	// Table is usable even if Err is set, which says what cannot be honoured.
	config.Table
	Err error
	// Constraints is nil if ConstraintsErr is set.
	Constraints    *iterator.Constraints
	ConstraintsErr error

	// iteratorProperties is the few that a stack of iterators is built from.
	iteratorProperties map[string]string
	// classpath lists the modules of the table's context, if it has any.
	classpath string
	modules   *wasm.Host
}

// Column selects a family, or with HasQualifier one column of it.
type Column struct {
	Family, Qualifier []byte
	HasQualifier      bool
}

// ScanSpec says what to read. The scanner keeps it, so the caller must not
// change it afterwards.
type ScanSpec struct {
	Table catalog.TableID
	// Ranges may overlap and come in any order; the scanner sorts and joins them
	// in place, and returns each entry once, in order.
	Ranges         []cell.Range
	Columns        []Column
	Iterators      Iterators
	Authorizations [][]byte
	// User keeps one reader's WebAssembly instances from another's.
	User string
}

// Scanner reads a table in batches, holding nothing of any tablet between them
// unless a row is too large for one. It is for one goroutine at a time, but
// Close may come from any.
type Scanner interface {
	// Next returns the next entries, which are the caller's, or nil at the end.
	// After an error, or the end of ctx during a call, it only fails.
	Next(ctx context.Context) (*codec.Entries, error)
	Close()
	// PinnedBytes, which may also be called from any goroutine, is its share of
	// the flushed memtables that it keeps for the rest of a large row.
	PinnedBytes() int64
}

// Condition is a test of one cell of a conditional mutation's row.
type Condition struct {
	Family, Qualifier, Visibility []byte
	Timestamp                     int64
	HasTimestamp                  bool
	// Value is what the cell must hold. Without HasValue it must be absent.
	Value     []byte
	HasValue  bool
	Iterators Iterators
}

// Conditional is a mutation with its conditions.
type Conditional struct {
	Mutation   cell.Mutation
	Conditions []Condition
	// Violates says that a constraint refuses the mutation, so that only the
	// conditions are evaluated.
	Violates bool
	// User is as in [ScanSpec].
	User string
}

// Outcome is what became of a [Conditional]. The values are the Thrift enum's.
type Outcome uint8

// The outcomes.
const (
	Accepted Outcome = iota
	Rejected
	Violated
	Unknown
	InvisibleVisibility
	// Elsewhere is for a mutation whose tablet another server has. It was not written.
	Elsewhere
)

// The states that a tablet is shown in.
const (
	StateLoading  = "loading"
	StateOpen     = "open"
	StateClosing  = "closing"
	StateUnloaded = "unloaded"
	StateOffline  = "offline"
	StateError    = "error"
	// StateElsewhere is that of a tablet that is not this server's, as seen from here.
	StateElsewhere = "elsewhere"
	// StateWaiting is for a tablet of a cluster that is to be served, and that no server has.
	StateWaiting = "waiting"
)

// TabletStatus describes a tablet.
type TabletStatus struct {
	Record                     *catalog.Tablet
	State                      string
	MemoryBytes, ReservedBytes int64
	// LogSegments counts those of this run's log that its memtables keep, and
	// EarlierLogs the other runs' logs that it needs.
	LogSegments, EarlierLogs int
	// Failure is why mincs fail or, in StateError, why the tablet did not load.
	// Its Err may hold an *iterator.Error, whose Key is for authorised eyes only.
	Failure, MajcFailure *minc.Failure
}

// Status describes the server.
type Status struct {
	Totals
	Started time.Time
	// LogFailure is why the log refuses writes, or nil.
	LogFailure error
	// Tables are sorted by name.
	Tables []TableStatus
	// Running is what Compactions returns.
	Running []Compaction
}

// TableStatus describes a table on this server.
type TableStatus struct {
	Record                               *catalog.Table
	Name                                 string
	Tablets, FailingTablets              int
	FailedMincs                          uint64
	MemoryBytes, SpilledBytes, FileBytes int64
	// Invalid is what a dry run of the table's settings finds, or nil.
	Invalid *minc.Error
	// States counts the tablets in each.
	States map[string]int32
	// Failing has the tablets with a Failure or a MajcFailure, in row order.
	Failing []TabletStatus
	// LogSegments is the most that any of its tablets keeps.
	Files, LogSegments int
	SpillQuotaBytes    int64
	// WritesHeld is why its failing mincs keep writes out, or nil.
	WritesHeld error
}

// Compaction describes a running minc or majc.
type Compaction struct {
	Table   catalog.TableID
	Rows    cell.Extent
	Started time.Time
	// Full is set for a majc of all the tablet's files, and User for one that a
	// user asked for.
	Minor, Full, User           bool
	Inputs                      []string
	Output, Group               string
	EntriesRead, EntriesWritten int64
	Iterators                   []iterator.Setting
}
