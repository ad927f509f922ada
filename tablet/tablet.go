package tablet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/cell"
	"tabletd/memtable"
	"tabletd/minc"
)

// ErrClosed says that the tablet is not serving. Its rows may be elsewhere by now.
var ErrClosed = errors.New("the tablet is closed")

// State is where a tablet is in its life. Whether its mincs work is another matter.
type State int

const (
	// Loading takes recovered writes, and serves nothing.
	Loading State = iota
	// Open serves reads, and writes unless a close holds the gate.
	Open
	// Closing has nothing unflushed, serves reads, and awaits the catalog.
	Closing
	// Closed is final.
	Closed
)

var nextStates = map[State][]State{
	Loading: {Open, Closed},
	Open:    {Closing, Closed},
	Closing: {Closed, Open}, // back to Open if the catalog refuses
}

func (s State) String() string { return [...]string{"loading", "open", "closing", "closed"}[s] }

// Config is what a tablet is made from.
type Config struct {
	ID uint64
	// LogicalTime counts mutations instead of reading the wall clock.
	LogicalTime bool
	// FlushedSeq, Clock and Files are as the catalog has them. The tablet takes
	// over the caller's hold on Files.
	FlushedSeq uint64
	Clock      int64
	Files      Files

	Log    Log
	Store  Store
	Budget Budget
	Mincs  *minc.Group
	// Unapplied, if set, is told of each write that failed and may be in the log all the
	// same, before Status shows it as settled. It does not block or use the tablet.
	Unapplied func(seq uint64)
}

// Budget is told of a tablet's memory. Its methods do not block.
type Budget interface {
	// AddUsed counts bytes in memtables and in writes on their way there.
	AddUsed(bytes int64)
	// AddReserved counts those of them that a minc is about to free.
	AddReserved(bytes int64)
}

// Files is an immutable set of a tablet's files, kept while anyone holds it.
type Files interface {
	// Cursors returns a cursor for each file, newest first.
	Cursors(ctx context.Context) []cell.Cursor
	Retain()
	Release()
}

// Tablet is safe for concurrent use.
type Tablet struct {
	id          uint64
	logicalTime bool
	log         Log
	store       Store
	budget      Budget
	task        *minc.Task
	unapplied   func(seq uint64)

	// logMu makes the log's order that of the sequence numbers.
	logMu sync.Mutex
	// applyMu keeps the active memtable in place while a write is applied to it.
	applyMu sync.Mutex

	mu struct {
		sync.Mutex
		state State
		epoch uint64
		// gate is set while a close holds back writes. It is closed when lifted.
		gate chan struct{}
		// inFlight are the writes that have a sequence number and are neither
		// applied nor failed, oldest first.
		inFlight []*Write
		// flushedSeq <= settledSeq <= lastSeq: in a file, out of flight, given out.
		flushedSeq, settledSeq, lastSeq uint64
		// lastDelete is the latest timestamp that the tablet may have given a delete.
		clock, lastDelete int64
		lastWrite         time.Time

		active *memory   // nil if nothing was written since the last freeze
		frozen []*memory // oldest first
		files  Files     // nil once discarded
		// reservation holds the one minc slot.
		reservation *reservation
	}
}

// memory is a memtable with what it holds of the budget and the log.
type memory struct {
	cells *memtable.Table
	bytes int64
	// anchor is its oldest write in this run's log, if any.
	anchor  Entry
	created time.Time
	// readers counts its snapshots, which keep it after it is freed.
	readers atomic.Int64
	freed   atomic.Bool
}

// New returns a tablet in state Loading.
func New(c Config) *Tablet {
	t := &Tablet{id: c.ID, logicalTime: c.LogicalTime, log: c.Log, store: c.Store, budget: c.Budget, unapplied: c.Unapplied}
	t.task = c.Mincs.NewTask(mincTablet{t})
	t.mu.flushedSeq, t.mu.settledSeq, t.mu.lastSeq = c.FlushedSeq, c.FlushedSeq, c.FlushedSeq
	t.mu.clock, t.mu.files = c.Clock, c.Files
	return t
}

// Open starts serving. The catalog must by now list the log, under this epoch (L3).
func (t *Tablet) Open(epoch uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mu.state != Loading {
		return fmt.Errorf("open a tablet that is %v: %w", t.mu.state, ErrClosed)
	}
	t.mu.epoch, t.mu.lastDelete, t.mu.lastWrite = epoch, t.mu.clock, time.Now()
	return t.moveLocked(Open)
}

func (t *Tablet) moveLocked(to State) error {
	if !slices.Contains(nextStates[t.mu.state], to) {
		return fmt.Errorf("a tablet that is %v cannot become %v: %w", t.mu.state, to, ErrClosed)
	}
	t.mu.state = to
	return nil
}

// Mincs returns the tablet's minc task.
func (t *Tablet) Mincs() *minc.Task { return t.task }

// Status is a tablet at one moment.
type Status struct {
	State State
	// ReservedBytes is the part of MemoryBytes that a minc is about to free.
	MemoryBytes, ReservedBytes int64
	// OldestSegment is the oldest of this run's log segments that its memtables
	// need, or 0.
	OldestSegment uint64
	// OldestWrite is zero if no write is in memory.
	OldestWrite, LastWrite time.Time
	// FlushedSeq <= SettledSeq <= LastSeq: in a file, applied or failed, and given out.
	FlushedSeq, SettledSeq, LastSeq uint64
}

// Status describes the tablet.
func (t *Tablet) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := Status{State: t.mu.state, LastWrite: t.mu.lastWrite, FlushedSeq: t.mu.flushedSeq, SettledSeq: t.mu.settledSeq, LastSeq: t.mu.lastSeq}
	if t.mu.reservation != nil {
		s.ReservedBytes = t.mu.reservation.bytes
	}
	for m := range t.newestFirstLocked {
		s.MemoryBytes += m.bytes
		s.OldestWrite = m.created
		if m.anchor != nil {
			s.OldestSegment = m.anchor.Segment()
		}
	}
	return s
}

func (t *Tablet) newestFirstLocked(yield func(*memory) bool) {
	if t.mu.active != nil && !yield(t.mu.active) {
		return
	}
	for _, m := range slices.Backward(t.mu.frozen) {
		if !yield(m) {
			return
		}
	}
}

// AdvanceClock makes the tablet count a timestamp as one that it has given out, as to
// the puts and deletes of an import.
func (t *Tablet) AdvanceClock(to int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mu.clock, t.mu.lastDelete = max(t.mu.clock, to), max(t.mu.lastDelete, to)
}

// SetFiles replaces the tablet's files with others that hold the same writes, as
// after a majc or an import. It takes over the caller's hold on them.
func (t *Tablet) SetFiles(files Files) {
	t.mu.Lock()
	unused := t.swapFilesLocked(files)
	t.mu.Unlock()
	unused.Release()
}

func (t *Tablet) swapFilesLocked(files Files) (unused Files) {
	if t.mu.files == nil {
		return files
	}
	unused, t.mu.files = t.mu.files, files
	return unused
}

func (t *Tablet) free(memories []*memory) {
	for _, m := range memories {
		m.cells.Release()
		m.freed.Store(true)
		t.budget.AddUsed(-m.bytes)
		if m.anchor != nil {
			m.anchor.Release()
		}
	}
}
