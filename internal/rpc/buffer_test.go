package rpc

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
)

var errBadRow = errors.New("bad row")

// recorder notes each batch as its rows, and refuses the row "bad".
type recorder struct {
	mu       sync.Mutex
	batches  []string
	writeErr error
}

func (*recorder) Table() string { return "t" }

func (*recorder) Admit(_ context.Context, mutations []cell.Mutation) (admitted []cell.Mutation, err error) {
	for _, m := range mutations {
		switch string(m.Row) {
		case "bad":
			err = errBadRow
		case "exit":
			runtime.Goexit()
		default:
			admitted = append(admitted, m)
		}
	}
	return admitted, err
}

func (r *recorder) Write(_ context.Context, mutations []cell.Mutation) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(mutations) == 0 {
		return nil
	}
	if r.writeErr == nil {
		r.batches = append(r.batches, strings.Join(each(mutations, func(m cell.Mutation) string {
			return string(m.Row) + string(m.Updates[0].Family)
		}), " "))
	}
	return r.writeErr
}

type writerTest struct {
	*testing.T
	*writers
	to *recorder
	id string
}

func newWriterTest(t *testing.T, maxMemory int64, latency time.Duration) writerTest {
	all := newWriters(t.Context(), newSessions[*writer](writerKind, "", 1000, time.Minute), slog.New(slog.DiscardHandler))
	to := new(recorder)
	t.Cleanup(func() { _ = all.closeAll(context.Background()) })
	return writerTest{t, all, to, must(all.open(t.Context(), to, maxMemory, latency))}
}

// send wipes the mutations afterwards, as the reuse of a frame does.
func (w writerTest) send(valueBytes int, rows ...string) {
	mutations := each(rows, func(row string) cell.Mutation {
		return cell.Mutation{Row: []byte(row), Updates: []cell.Update{{Family: []byte("."), Value: make([]byte, valueBytes)}}}
	})
	if err := w.update(w.Context(), w.id, mutations, nil); err != nil {
		w.Error(err)
	}
	for _, m := range mutations {
		clear(m.Row)
		clear(m.Updates[0].Family)
		clear(m.Updates)
	}
}

func (w writerTest) wantFlush(closing bool, want error) {
	w.Helper()
	if _, err := w.flush(w.Context(), w.id, closing); !errors.Is(err, want) {
		w.Errorf("flush: %v, want %v", err, want)
	}
}

func (w writerTest) wantBatches(want ...string) {
	w.Helper()
	w.to.mu.Lock()
	defer w.to.mu.Unlock()
	if !slices.Equal(w.to.batches, want) {
		w.Errorf("batches %q, want %q", w.to.batches, want)
	}
}

func TestSmallUpdatesShareOneWrite(t *testing.T) {
	w := newWriterTest(t, 0, 0)
	w.send(1, "a", "b")
	w.send(1, "c")
	w.wantBatches()
	w.wantFlush(false, nil)
	w.wantFlush(true, nil)
	w.wantBatches("a. b. c.")
	if err := w.update(t.Context(), w.id, nil, nil); !isUnknown(err) || w.buffered.Load() != 0 {
		t.Errorf("after closing: %v, with %d bytes buffered", err, w.buffered.Load())
	}
}

func TestLargeUpdateIsWrittenAtOnceAfterTheBuffer(t *testing.T) {
	w := newWriterTest(t, 0, 0)
	w.send(1, "a")
	w.send(maxBufferedUpdate, "b")
	w.wantBatches("a. b.")
}

func TestWriterHonoursMaxMemory(t *testing.T) {
	w := newWriterTest(t, 5000, 0)
	for _, row := range []string{"a", "b", "c", "d"} {
		w.send(1000, row)
	}
	w.wantBatches("a. b. c.")
}

func TestWritersTogetherStayWithinTheirBound(t *testing.T) {
	w := newWriterTest(t, 0, 0)
	for range 2 * maxTotalBuffer / maxWriterBuffer {
		w.id = must(w.open(t.Context(), w.to, 0, 0))
		for range 20 {
			w.send(100_000, "r")
		}
	}
	if buffered := w.buffered.Load(); buffered > maxTotalBuffer || buffered < maxTotalBuffer/2 {
		t.Errorf("%d bytes buffered", buffered)
	}
	if err := w.closeAll(t.Context()); err != nil {
		t.Fatal(err)
	}
	if rows := strings.Count(strings.Join(w.to.batches, ""), "r"); rows != 40*maxTotalBuffer/maxWriterBuffer {
		t.Errorf("%d rows written", rows)
	}
}

func TestWriterHonoursLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriterTest(t, 0, time.Second)
		w.send(1, "a")
		time.Sleep(900 * time.Millisecond)
		w.send(1, "b")
		w.wantBatches()
		time.Sleep(200 * time.Millisecond)
		w.wantBatches("a. b.")

		w.to.writeErr = errBadRow
		w.send(1, "c")
		time.Sleep(2 * time.Second)
		synctest.Wait()
		w.to.writeErr = nil
		w.wantFlush(false, errBadRow)
	})
}

func TestExpiryWritesTheBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriterTest(t, 0, time.Hour)
		w.send(1, "a")
		time.Sleep(2 * time.Minute)
		var group sync.WaitGroup
		w.sessions.expire(t.Context(), &group)
		group.Wait()
		w.wantBatches("a.")
	})
}

func TestFailureIsFinalAndSparesTheValidMutations(t *testing.T) {
	w := newWriterTest(t, 0, 0)
	w.send(1, "a")
	w.send(1, "bad", "b")
	w.send(1, "c")
	w.wantFlush(false, errBadRow)
	w.wantFlush(true, errBadRow)
	w.wantFlush(true, errBadRow)
	w.wantBatches("a. b.")
}

func TestUpdateThatExitsFailsTheWriter(t *testing.T) {
	w := newWriterTest(t, 0, 0)
	var group sync.WaitGroup
	group.Go(func() { w.send(1, "exit") })
	group.Wait()
	w.wantFlush(false, errUpdateCrashed)
}

func TestShutdownReportsBuffersThatItCannotWrite(t *testing.T) {
	w := newWriterTest(t, 0, 0)
	w.send(1, "a")
	w.to.writeErr = errBadRow
	if err := w.closeAll(t.Context()); err == nil {
		t.Error("no error")
	}
}
