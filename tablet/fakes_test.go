package tablet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	"tabletd/internal/merge"
	"tabletd/memtable"
	"tabletd/minc"
)

var errBroken = errors.New("broken")

// world is everything around one tablet: its log, store, budget and limits.
type world struct {
	t      *testing.T
	tablet *Tablet

	used, reserved, anchors atomic.Int64

	mu      sync.Mutex
	records [][]byte
	// syncs, while it is not nil, collects the answers that the log owes.
	syncs      []chan error
	flushed    fakeFiles
	flushedSeq uint64
	// beforeWrite decides each minc, by its number from 1.
	beforeWrite func(n int) error
	mincs       int
}

func run(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t}
		w.tablet = w.newTablet(false)
		w.must(w.tablet.Open(1))
		test(t, w)
	})
}

func (w *world) newTablet(logical bool) *Tablet {
	tablet := New(Config{
		ID: 7, LogicalTime: logical, FlushedSeq: w.flushedSeq, Files: w.flushed,
		Log: w, Store: w, Budget: w, Mincs: minc.NewPool(1, w).NewGroup(context.Background(), func(context.Context, minc.Outcome) {}),
	})
	w.t.Cleanup(tablet.Halt)
	return tablet
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) AddUsed(bytes int64)             { w.used.Add(bytes) }
func (w *world) AddReserved(bytes int64)         { w.reserved.Add(bytes) }
func (*world) StallTimeout() time.Duration       { return time.Hour }
func (*world) WritesHeld() (time.Duration, bool) { return 0, false }
func (*world) Settle(context.Context) error      { return nil }
func (*world) Owed(bool) (uint64, bool)          { return 0, false }

func (w *world) setBeforeWrite(decide func(n int) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.beforeWrite = decide
}

type fakeEntry struct {
	world  *world
	synced chan error
}

func (w *world) Append(_ context.Context, _ cell.Durability, header, body []byte) (Entry, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = append(w.records, slices.Concat(header, body))
	w.anchors.Add(1)
	e := fakeEntry{w, make(chan error, 1)}
	if w.syncs == nil {
		e.synced <- nil
	} else {
		w.syncs = append(w.syncs, e.synced)
	}
	return e, nil
}

func (e fakeEntry) Wait(context.Context) error { return <-e.synced }
func (e fakeEntry) Segment() uint64            { return 1 }
func (e fakeEntry) Release()                   { e.world.anchors.Add(-1) }

// fakeFiles keeps each file as a memtable, newest first.
type fakeFiles []*memtable.Snapshot

func (f fakeFiles) Cursors(context.Context) []cell.Cursor { return cursorsOf(f) }
func (fakeFiles) Retain()                                 {}
func (fakeFiles) Release()                                {}

type fakeWritten struct {
	world *world
	file  *memtable.Snapshot
	seq   uint64
}

func (w *world) Write(_ context.Context, f Flush) (Written, error) {
	w.mu.Lock()
	w.mincs++
	n, decide := w.mincs, w.beforeWrite
	w.mu.Unlock()
	if decide != nil {
		if err := decide(n); err != nil {
			return nil, err
		}
	}
	var batch memtable.Batch
	if f.Memory != nil {
		for _, e := range slices.Backward(entriesOf(merge.New(f.Memory()...))) {
			batch.Add(&cell.Mutation{Row: e.Key.Row, Updates: []cell.Update{{Value: e.Value, Timestamp: e.Key.Timestamp, HasTimestamp: true}}})
		}
	}
	file := memtable.New()
	file.Apply(&batch)
	return fakeWritten{w, file.Snapshot(), f.Seq}, nil
}

func (fakeWritten) Discard() {}

func (f fakeWritten) Commit(_ context.Context, install func(Files)) error {
	f.world.mu.Lock()
	files := append(fakeFiles{f.file}, f.world.flushed...)
	f.world.flushed, f.world.flushedSeq = files, f.seq
	f.world.mu.Unlock()
	install(files)
	return nil
}

func entriesOf(cursor cell.Cursor) (entries []cell.Entry) {
	defer cursor.Close()
	cursor.Seek(cell.Bounds{})
	for key, value := cursor.Next(); key != nil; key, value = cursor.Next() {
		e := cell.Entry{Value: slices.Clone(value)}
		if _, err := cell.DecodeKey(&e.Key, slices.Clone(key), nil); err != nil {
			panic(err)
		}
		entries = append(entries, e)
	}
	return entries
}

// begin writes a value to row r.
func (w *world) begin(value string, o WriteOptions) (*Write, error) {
	batch := new(memtable.Batch)
	batch.Add(&cell.Mutation{Row: []byte("r"), Updates: []cell.Update{{Value: []byte(value)}}})
	o.Durability = cell.DurabilitySync
	return w.tablet.Begin(w.t.Context(), batch, o)
}

func (w *world) put(value string) error {
	write, err := w.begin(value, WriteOptions{})
	if err != nil {
		return err
	}
	return Finish(w.t.Context(), write)
}

func (w *world) entries() []cell.Entry {
	w.t.Helper()
	snapshot, err := w.tablet.Snapshot()
	w.must(err)
	defer snapshot.Release()
	return entriesOf(snapshot.Cursor(w.t.Context()))
}

// wantValues checks row r's values, newest first.
func (w *world) wantValues(want ...string) {
	w.t.Helper()
	var got []string
	for _, e := range w.entries() {
		got = append(got, string(e.Value))
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("the tablet holds %q, want %q", got, want)
	}
}

func (w *world) wantNothingHeld() {
	w.t.Helper()
	if w.used.Load() != 0 || w.reserved.Load() != 0 || w.anchors.Load() != 0 {
		w.t.Fatalf("%d bytes used, %d reserved and %d anchors are left", w.used.Load(), w.reserved.Load(), w.anchors.Load())
	}
}
