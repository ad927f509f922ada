package tablet

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	"tabletd/internal/logrecord"
	"tabletd/memtable"
	"tabletd/minc"
)

func TestEveryMoveBetweenStates(t *testing.T) {
	allowed := []string{"loading open", "loading closed", "open closing", "open closed", "closing open", "closing closed"}
	for from := range Closed + 1 {
		for to := range Closed + 1 {
			var tablet Tablet
			tablet.mu.state = from
			move := from.String() + " " + to.String()
			if err := tablet.moveLocked(to); (err == nil) != slices.Contains(allowed, move) {
				t.Errorf("%s: %v", move, err)
			}
		}
	}
}

func TestWritesShowInSequenceOrderOnceDurable(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		w.syncs = []chan error{}
		results := make(chan error, 3)
		for _, value := range []string{"first", "lost", "third"} {
			go func() { results <- w.put(value) }()
			synctest.Wait()
		}
		w.syncs[2] <- nil
		w.syncs[1] <- errBroken
		synctest.Wait()
		w.wantValues()
		if len(results) > 0 {
			t.Fatal("a write was answered before an earlier one")
		}
		// A freeze now must not claim the writes in flight.
		w.must(w.tablet.Mincs().Flush(t.Context(), false))
		if w.flushedSeq != 0 {
			t.Fatalf("flushed through %d", w.flushedSeq)
		}

		w.syncs[0] <- nil
		if err := errors.Join(<-results, <-results, <-results); err == nil || err.Error() != "broken" {
			t.Fatalf("want one failure, got %v", err)
		}
		w.wantValues("third", "first")
		w.must(w.tablet.Mincs().Flush(t.Context(), false))
		w.wantValues("third", "first")
		w.wantNothingHeld()
	})
}

func TestAFailedMincFreesItsReservationAndNoData(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		w.setBeforeWrite(func(int) error { panic("boom") })
		for i, value := range []string{"a", "b", "c"} {
			w.must(w.put(value))
			used := w.used.Load()
			if err := w.tablet.Mincs().Flush(t.Context(), false); err == nil {
				t.Fatal("the minc worked")
			}
			if w.reserved.Load() != 0 || w.used.Load() != used || w.anchors.Load() != int64(i+1) {
				t.Fatalf("%d reserved, %d used of %d, %d anchors", w.reserved.Load(), w.used.Load(), used, w.anchors.Load())
			}
		}
		w.wantValues("c", "b", "a")
		w.setBeforeWrite(nil)
		w.must(w.tablet.Mincs().AwaitRepair(t.Context()))
		w.wantValues("c", "b", "a")
		w.wantNothingHeld()
	})
}

func TestRecoverySkipsWhatWasFlushed(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		w.must(w.put("flushed"))
		w.must(w.tablet.Mincs().Flush(t.Context(), false))
		w.must(w.put("logged"))
		w.tablet.Halt()
		if w.anchors.Load() != 1 {
			t.Fatal("Halt let go of the log")
		}

		w.tablet = w.newTablet(false)
		var last Record
		for _, payload := range w.records {
			var err error
			last, err = ParseRecord(payload)
			w.must(err)
			w.must(w.tablet.Recover(last, new(memtable.Batch)))
		}
		if err := w.tablet.Recover(last, new(memtable.Batch)); err == nil {
			t.Fatal("a record was recovered twice")
		}
		w.must(w.tablet.Open(2))
		w.must(w.put("new"))
		w.wantValues("new", "logged", "flushed")
	})
}

func TestAPutCanBeStampedAfterADelete(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		time.Sleep(time.Second)
		now := time.Now().UnixMilli()
		for _, o := range []WriteOptions{{AfterDeletes: true}, {HasDelete: true}, {AfterDeletes: true}, {}} {
			write, err := w.begin("", o)
			w.must(err)
			w.must(Finish(t.Context(), write))
		}
		var got []int64
		for _, e := range w.entries() {
			got = append(got, e.Key.Timestamp-now)
		}
		if want := []int64{1, 1, 0, 0}; !slices.Equal(got, want) {
			t.Fatalf("stamped %v after the present, want %v", got, want)
		}
	})
}

func (w *world) close(commit Commit) error {
	return InitiateClose(w.t.Context(), []*Tablet{w.tablet}, 15*time.Second, commit)
}

func (w *world) wantServing(values ...string) {
	w.t.Helper()
	if state := w.tablet.Status().State; state != Open {
		w.t.Fatalf("the tablet is %v", state)
	}
	w.must(w.put("after"))
	w.wantValues(append([]string{"after"}, values...)...)
}

func TestARefusedCloseLeavesTheTabletAsItWas(t *testing.T) {
	never := func(context.Context, func(bool)) error { panic("the close was committed") }
	wantFailure := func(t *testing.T, err error) {
		t.Helper()
		if _, ok := errors.AsType[*minc.Failure](err); !ok {
			t.Fatalf("got %v, want a minc failure", err)
		}
	}
	// writeDuringFirst makes a second flush necessary, and decides it.
	writeDuringFirst := func(w *world, second func() error) {
		w.setBeforeWrite(func(n int) error {
			if state := w.tablet.Status().State; state != Open {
				w.t.Errorf("minc %d ran with the tablet %v", n, state)
			}
			if n == 1 {
				return w.put("b")
			}
			return second()
		})
	}
	t.Run("the first flush fails", func(t *testing.T) {
		run(t, func(t *testing.T, w *world) {
			w.must(w.put("a"))
			w.setBeforeWrite(func(int) error { return errBroken })
			wantFailure(t, w.close(never))
			w.wantServing("a")
		})
	})
	t.Run("the second flush fails", func(t *testing.T) {
		run(t, func(t *testing.T, w *world) {
			w.must(w.put("a"))
			writeDuringFirst(w, func() error {
				if err := w.put("held"); !errors.Is(err, ErrGated) {
					t.Errorf("a write behind the gate: %v", err)
				}
				return errBroken
			})
			wantFailure(t, w.close(never))
			w.wantServing("b", "a")
		})
	})
	t.Run("the second flush hangs", func(t *testing.T) {
		run(t, func(t *testing.T, w *world) {
			end := make(chan struct{})
			defer close(end)
			w.must(w.put("a"))
			writeDuringFirst(w, func() error { <-end; return errBroken })
			if err := w.close(never); err == nil || !strings.Contains(err.Error(), "15s") {
				t.Fatal(err)
			}
			w.wantServing("b", "a")
		})
	})
	t.Run("the commit fails", func(t *testing.T) {
		run(t, func(t *testing.T, w *world) {
			w.must(w.put("a"))
			if err := w.close(func(_ context.Context, settled func(bool)) error { settled(false); return errBroken }); !errors.Is(err, errBroken) {
				t.Fatal(err)
			}
			w.wantServing("a")
		})
	})
	t.Run("the commit panics", func(t *testing.T) {
		run(t, func(t *testing.T, w *world) {
			defer func() {
				if recover() == nil {
					t.Fatal("no panic")
				}
				w.wantServing()
			}()
			_ = w.close(never)
		})
	})
}

func TestAnUnsettledCloseHoldsWritesAndServesReads(t *testing.T) {
	for _, applied := range []bool{false, true} {
		run(t, func(t *testing.T, w *world) {
			w.must(w.put("a"))
			var settle func(bool)
			if err := w.close(func(_ context.Context, settled func(bool)) error { settle = settled; return errBroken }); err == nil {
				t.Fatal("no error")
			}
			w.wantNothingHeld()
			w.wantValues("a")
			if err := w.put("held"); !errors.Is(err, ErrGated) {
				t.Fatal(err)
			}
			time.AfterFunc(time.Minute, func() { settle(applied) })
			w.must(w.tablet.AwaitGate(t.Context()))
			if !applied {
				w.wantServing("a")
			} else if err := w.put("late"); !errors.Is(err, ErrClosed) {
				t.Fatal(err)
			}
		})
	}
}

func TestACloseFlushesTheWritesInFlight(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		w.syncs = []chan error{}
		written := make(chan error)
		go func() { written <- w.put("slow") }()
		synctest.Wait()
		time.AfterFunc(time.Second, func() { w.syncs[0] <- nil })
		w.must(w.close(func(_ context.Context, settled func(bool)) error {
			w.wantValues("slow")
			w.wantNothingHeld()
			settled(true)
			return nil
		}))
		w.must(<-written)
	})
}

func FuzzRecover(f *testing.F) {
	f.Add(logrecord.Header{Tablet: 7, Epoch: 1, Seq: 1}.Append(nil))
	f.Add(append(logrecord.Header{Seq: 2}.Append(nil), "\x0e\x01r\x00\x00\x00\x00\x7f\xff\xff\xff\xff\xff\xff\xfe\x02v"...))
	f.Fuzz(func(t *testing.T, payload []byte) {
		record, err := ParseRecord(payload)
		if err != nil {
			return
		}
		w := &world{t: t}
		w.tablet = w.newTablet(false)
		if w.tablet.Recover(record, new(memtable.Batch)) == nil {
			w.must(w.tablet.Open(1))
			entries := w.entries()
			if !slices.IsSortedFunc(entries, func(a, b cell.Entry) int { return a.Key.Compare(&b.Key) }) {
				t.Fatalf("out of order: %v", entries)
			}
		}
		w.tablet.Discard()
		w.wantNothingHeld()
	})
}
