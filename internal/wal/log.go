package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/cell"
	"tabletd/internal/signal"
)

const (
	defaultSegmentBytes = 64 << 20
	// pendingLimitBytes is where Append starts to wait. The record that crosses
	// it is let in whatever its size, so small records cannot starve a large one.
	pendingLimitBytes = 4 << 20
	warningInterval   = 10 * time.Second
)

// ErrClosed is the cause when a log is used after Close.
var ErrClosed = errors.New("the write-ahead log is closed")

// Options configures a log. The zero value works.
type Options struct {
	// SegmentBytes is the size at which a segment ends; 64 MiB if zero.
	SegmentBytes int64
	// LimitBytes is the Stats.LiveBytes at which the caller holds writes; 16 segments
	// if zero. A log in objects counts each object as at least a 4096th of it, so
	// that the limit bounds their number too.
	LimitBytes int64
	// Logger hears of failures, at most every ten seconds. Nil discards them.
	Logger *slog.Logger
	// OnRoll is called without locks after a new segment starts and after
	// segments are released. Calls never overlap, and one may stand for several
	// events. No segment is released while it runs.
	OnRoll func()
}

// Stats describes a log. Its fields are read one by one, not at one instant.
type Stats struct {
	LiveBytes       int64  // of the records in live segments, framing included
	Oldest, Current uint64 // the live segments
	Anchors         int    // entries not yet released
	Syncs           uint64 // of records
	Failures        uint64 // of I/O, those that cost no write included
}

// Log is a log being written. It is safe for concurrent use.
type Log struct {
	name   string // for errors
	medium medium
	opts   Options
	seed   uint32 // of payload checksums
	// shared says that others may fence the log, and read it while it is written.
	shared bool
	fenced atomic.Bool

	wakeWriter, wakeJanitor chan struct{}
	committed               signal.Broadcast
	watermarkDirty          atomic.Bool
	done                    chan struct{} // closed when both goroutines have ended
	closeErr                error         // set before done is closed

	liveBytes, anchors               atomic.Int64
	oldest, current, syncs, failures atomic.Uint64

	mu struct {
		sync.Mutex
		pending    *group        // nil if nothing waits to be written
		freeBuffer []byte        // for the next group
		room       chan struct{} // if not nil, closed when waiting appenders should look again
		segments   []*liveSegment
		spares     []*liveSegment // released segments whose files wait to be reused
		garbage    []*liveSegment // released segments whose files wait to be removed
		copies     []*Copy        // each keeps its released segments out of both lists
		anchored   map[uint64]int // how many [Anchor]s each segment has
		retired    []*liveSegment // released segments that those keep out of both lists, in order
		broken     error          // why the writer has no segment to write to
		closing    bool
		warnedAt   time.Time
	}
}

// liveSegment is what keeps a segment, and what releasing it gives back.
type liveSegment struct {
	number      uint64
	anchors     atomic.Int64
	recordBytes atomic.Int64
	synced      atomic.Int64 // the offset up to which it can be read while the log runs
	abandoned   atomic.Bool  // after a failure: its file must not be reused
	published   atomic.Bool  // every reader takes it for part of the log

	// A log in objects has these. Log.mu guards the sizes.
	firstSlot   uint64
	objectSizes []int64
}

// group is the records that are committed together.
type group struct {
	records  []byte
	logLevel []span // those acknowledged on arrival, which a failure must not lose
	wantSync bool
	copies   []*Copy // those that end in it

	// Waiters read these once done is closed.
	done      chan struct{}
	committed int   // how many bytes of records are as durable as they asked
	err       error // what happened to the rest
}

type span struct{ start, end int }

// newLog returns a log that has no medium yet.
func newLog(name, id string, shared bool, opts Options) (*Log, error) {
	if opts.SegmentBytes < 0 {
		return nil, fmt.Errorf("the segment size %d is negative", opts.SegmentBytes)
	}
	opts.SegmentBytes = cmp.Or(opts.SegmentBytes, defaultSegmentBytes)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("log", id)
	l := &Log{
		name: name, shared: shared, opts: opts, seed: idSeed(id),
		wakeWriter:  make(chan struct{}, 1),
		wakeJanitor: make(chan struct{}, 1),
		done:        make(chan struct{}),
	}
	l.oldest.Store(1)
	return l, nil
}

// run is the life of a log, from its first segment to its seal.
func (l *Log) run(w *writer) {
	defer close(l.done)
	stop := make(chan struct{})
	var janitor sync.WaitGroup
	janitor.Go(func() { l.runJanitor(stop) })
	err := w.run()
	close(stop)
	janitor.Wait()
	if err := errors.Join(err, l.medium.close()); err != nil {
		l.closeErr = fmt.Errorf("close log %s: %w", l.name, err)
	}
}

// Append copies header and body into the log as one record, after those of all
// calls that have returned. It waits only while the buffer is full. After an
// error the record is not in the log.
func (l *Log) Append(ctx context.Context, d cell.Durability, header, body []byte) (*Entry, error) {
	if d != cell.DurabilityLog && d != cell.DurabilityFlush && d != cell.DurabilitySync {
		return nil, fmt.Errorf("append to the log: durability %v is not log, flush or sync", d)
	}
	size := len(header) + len(body)
	if size > MaxRecordBytes {
		return nil, fmt.Errorf("append to the log: a record of %d bytes is over the limit of %d", size, MaxRecordBytes)
	}
	sum := crc32.Update(crc32.Update(l.seed, castagnoli, header), castagnoli, body)
	e := &Entry{log: l}
	for {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("wait for room in the log's buffer: %w", context.Cause(ctx))
		}
		room, err := l.tryAppend(e, d, sum, header, body)
		if err != nil {
			return nil, err
		}
		if room == nil {
			return e, nil
		}
		select {
		case <-room:
		case <-ctx.Done():
		}
	}
}

// tryAppend adds the record and fills in e, or returns a channel to wait on.
func (l *Log) tryAppend(e *Entry, d cell.Durability, sum uint32, header, body []byte) (<-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g, err := l.pendingLocked()
	if err != nil {
		return nil, err
	}
	start := len(g.records)
	if start >= pendingLimitBytes {
		if l.mu.room == nil {
			l.mu.room = make(chan struct{})
		}
		return l.mu.room, nil
	}
	g.records = appendRecord(g.records, sum, header, body)
	if d == cell.DurabilityLog {
		g.logLevel = append(g.logLevel, span{start, len(g.records)})
	} else {
		e.group, e.end = g, len(g.records)
		g.wantSync = g.wantSync || d == cell.DurabilitySync
	}
	e.segment = l.mu.segments[len(l.mu.segments)-1]
	e.segment.anchors.Add(1)
	l.anchors.Add(1)
	return nil, nil
}

// pendingLocked returns the group being filled, starting one if need be.
func (l *Log) pendingLocked() (*group, error) {
	switch {
	case l.mu.closing:
		return nil, ErrClosed
	case l.mu.broken != nil:
		return nil, l.mu.broken
	case l.mu.pending == nil:
		l.mu.pending = &group{records: l.mu.freeBuffer, done: make(chan struct{})}
		l.mu.freeBuffer = nil
		signal.Nudge(l.wakeWriter)
	}
	return l.mu.pending, nil
}

// takePendingLocked hands the pending group, if any, to the writer.
func (l *Log) takePendingLocked() *group {
	g := l.mu.pending
	l.mu.pending = nil
	l.wakeAppendersLocked()
	return g
}

func (l *Log) wakeAppendersLocked() {
	if l.mu.room != nil {
		close(l.mu.room)
		l.mu.room = nil
	}
}

// Sync makes durable every record appended so far, but for those that failed.
func (l *Log) Sync(ctx context.Context) error {
	l.mu.Lock()
	g, err := l.pendingLocked()
	if err == nil {
		g.wantSync = true
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	if err := await(ctx, g.done); err != nil {
		return err
	}
	return g.err
}

// Close syncs and seals the log, and removes its spare files. If ctx ends first,
// that goes on in the background; Close can be called again to wait for it.
func (l *Log) Close(ctx context.Context) error {
	l.mu.Lock()
	l.mu.closing = true
	l.wakeAppendersLocked()
	l.mu.Unlock()
	signal.Nudge(l.wakeWriter)
	if err := await(ctx, l.done); err != nil {
		return err
	}
	return l.closeErr
}

// Stats takes no lock.
func (l *Log) Stats() Stats {
	oldest, current := l.oldest.Load(), l.current.Load()
	return Stats{
		LiveBytes: l.liveBytes.Load(),
		Oldest:    min(oldest, current), // a broken log can release even its last segment
		Current:   current,
		Anchors:   int(l.anchors.Load()),
		Syncs:     l.syncs.Load(),
		Failures:  l.failures.Load(),
	}
}

// noteFailure counts a failure, and reports whether it was logged too.
func (l *Log) noteFailure(message string, err error) bool {
	failures := l.failures.Add(1)
	l.mu.Lock()
	due := time.Since(l.mu.warnedAt) >= warningInterval
	if due {
		l.mu.warnedAt = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.opts.Logger.Error(message, "error", err, "failures", failures)
	}
	return due
}

// await prefers a known outcome to an ended context.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return fmt.Errorf("wait for the log's disk: %w", context.Cause(ctx))
	}
}
