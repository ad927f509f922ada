package wal

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/faultfs"
)

var raceSeeds = flag.Uint64("seeds", 4, "how many seeds TestWriterRacesFencers tries at each step")

func TestFenceIsFinal(t *testing.T) {
	onSharedSites(t, func(t *testing.T, newSite func() site) {
		s := newSite()
		p, inject := s.connect()
		l := createAt(t, p, Options{SegmentBytes: 512})
		want, entries := fill(t, l, 10)
		end := fence(t, s.place())
		_, err := write(l, atSync, "late")
		wantError(t, "a write", err, ErrFenced)
		synctest.Wait()

		var writes atomic.Int64
		inject(func(op faultfs.Op) faultfs.Fault {
			if op.Kind.Mutates() && op.Kind != faultfs.Sync {
				writes.Add(1)
			}
			return faultfs.Fault{}
		})
		for _, e := range entries {
			e.Release()
		}
		time.Sleep(time.Minute)
		_, err = write(l, atLog, "later")
		wantError(t, "a later write", err, ErrFenced)
		wantError(t, "Broken", l.Broken(), ErrFenced)
		wantError(t, "Sync", l.Sync(t.Context()), ErrFenced)
		wantError(t, "Close", l.Close(t.Context()), ErrFenced)
		if writes.Load() > 0 {
			t.Fatalf("the fenced log wrote %d times", writes.Load())
		}
		wantReplay(t, s.place(), end, want...)
		files, err := s.place().EndedFiles(t.Context(), end)
		must(t, err)
		s.wantRestored(t, files, want...)
	})
}

func TestAnIdleWriterReleasesNothingOnceFenced(t *testing.T) {
	onSharedSites(t, func(t *testing.T, newSite func() site) {
		s := newSite()
		l := createAt(t, s.place(), Options{SegmentBytes: 512})
		want, entries := fill(t, l, 10)
		end := fence(t, s.place())
		for _, e := range entries {
			e.Release()
		}
		synctest.Wait()
		wantError(t, "Broken", l.Broken(), ErrFenced)
		wantReplay(t, s.place(), end, want...)
	})
}

func TestFenceAndRemoveStopAWriter(t *testing.T) {
	onSharedSites(t, func(t *testing.T, newSite func() site) {
		p := newSite().place()
		_, err := replayTo(p, fence(t, p))
		wantError(t, "Replay of no log", err, fs.ErrNotExist)
		_, err = p.Create(t.Context(), Options{})
		wantError(t, "Create", err, ErrFenced)

		p = newSite().place()
		l := createAt(t, p, Options{})
		fill(t, l, 3)
		must(t, p.Remove(t.Context()))
		_, err = write(l, atSync, "late")
		wantError(t, "a write to a removed log", err, ErrFenced)
	})
}

func TestAnEndSurvivesAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faultfs.NewMem()
		l := createAt(t, InDir(disk, testDir, testID, true), Options{})
		put(t, l, atSync, []byte("synced"))
		put(t, l, atFlush, payload(1, 5000))
		end := fence(t, InDir(disk, testDir, testID, true))
		for seed := range uint64(20) {
			p := InDir(disk.Crash(seed), testDir, testID, true)
			wantReplay(t, p, end, "synced", string(payload(1, 5000)))
			_, err := p.Create(t.Context(), Options{})
			wantError(t, "Create", err, ErrFenced)
		}
	})
}

func isRangeWrite(op faultfs.Op) bool {
	return op.Kind == faultfs.Write && op.Path == testLog.rangePath()
}

func TestAReleaseFromBeforeTheFenceLandsDuringAReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := dirSite(faultfs.NewMem(), true)
		p, inject := s.connect()
		l := createAt(t, p, Options{SegmentBytes: 512})
		want, entries := fill(t, l, 15)
		paused := make(chan struct{})
		inject(func(op faultfs.Op) (f faultfs.Fault) {
			if isRangeWrite(op) {
				f.Stall = paused
			}
			return f
		})
		for _, e := range slices.Backward(entries[:10]) {
			e.Release()
		}
		synctest.Wait()
		var got []string
		must(t, s.place().Replay(t.Context(), fence(t, s.place()), func(p []byte) error {
			if got = append(got, string(p)); len(got) == 1 {
				close(paused)
				synctest.Wait()
			}
			return nil
		}))
		// The reader had the first segment open. The next two are gone, and not kept as spares.
		if want := slices.Concat(want[:3], want[9:]); !slices.Equal(got, want) || slices.Contains(s.names(t), segmentName(2)) {
			t.Fatalf("replayed %.3q from %q, want %.3q", got, s.names(t), want)
		}
	})
}

// The segment has no anchor, and its successor joins the range only after the fence.
func TestAFailedRecordWithinAnEndStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := dirSite(faultfs.NewMem(), true)
		p, inject := s.connect()
		l := createAt(t, p, Options{})
		var failed, pausing atomic.Bool
		paused := make(chan struct{})
		inject(func(op faultfs.Op) (f faultfs.Fault) {
			if isRangeWrite(op) && pausing.Load() {
				f.Stall = paused
			} else if isRangeWrite(op) || onSegment(op, faultfs.Sync) && !failed.Swap(true) {
				f.Err = faultfs.ErrInjected
			}
			return f
		})
		e, err := write(l, atSync, "failed")
		wantError(t, "a write", err, faultfs.ErrInjected)
		e.Release()
		time.Sleep(2 * janitorDelay)
		pausing.Store(true)
		time.Sleep(2 * janitorDelay)
		end := fence(t, s.place())
		wantReplay(t, s.place(), end, "failed")
		close(paused)
		time.Sleep(2 * janitorDelay)
		wantReplay(t, s.place(), end, "failed")
		wantError(t, "Broken", l.Broken(), ErrFenced)
	})
}

// history is a writer that commits numbered records, and flushes all but the last few.
type history struct {
	mu      sync.Mutex
	outcome []error // of each record
	// flushed is how many records were released before the first fence began.
	flushed int
}

const historyRecords, historyKept = 24, 5

// run drops every anchor in the end if the log is fenced, which is the worst it can do.
func (h *history) run(t *testing.T, p Place, fenced func() bool) {
	l, err := p.Create(t.Context(), Options{SegmentBytes: 400})
	if err != nil {
		return
	}
	entries := make([]*Entry, historyRecords)
	release := func(i int) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !fenced() {
			h.flushed = i + 1
		}
		if entries[i] != nil {
			entries[i].Release()
		}
	}
	for i := range entries {
		entries[i], err = write(l, atSync, string(payload(i, 60)))
		h.mu.Lock()
		h.outcome = append(h.outcome, err)
		h.mu.Unlock()
		if i >= historyKept {
			release(i - historyKept)
		}
		if err != nil {
			time.Sleep(maxRepairDelay)
		}
	}
	if fenced() {
		for i := range entries {
			release(i)
		}
	}
	time.Sleep(2 * janitorDelay)
	_ = l.Close(t.Context())
}

// unflushed replays the records that recovery needs.
func (h *history) unflushed(p Place, end End) ([]int, error) {
	got, err := replayTo(p, end)
	if end == (End{}) && errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	var numbers []int
	for _, record := range got {
		word, _, _ := strings.Cut(record, ";")
		number, _ := strconv.Atoi(word)
		numbers = append(numbers, number)
	}
	return numbers, err
}

// check compares what replays to one End gave, once the writer has ended.
func (h *history) check(replays [][]int) error {
	lastAcked := -1
	for i, err := range h.outcome {
		if err == nil {
			lastAcked = i
		}
	}
	for n, got := range replays {
		if !slices.IsSorted(got) || len(slices.Compact(slices.Clone(got))) != len(got) {
			return fmt.Errorf("replayed %v", got)
		}
		for i, err := range h.outcome {
			switch found := slices.Contains(got, i); {
			case err == nil && !found && i >= h.flushed:
				return fmt.Errorf("replay %d lost record %d: %v", n, i, got)
			case err != nil && found && i < lastAcked:
				return fmt.Errorf("replay %d has record %d, which failed with %w: %v", n, i, err, got)
			case found != slices.Contains(replays[0], i) && i >= h.flushed:
				return fmt.Errorf("replays to one end gave %v and %v", replays[0], got)
			}
		}
	}
	return nil
}

// scheduler lets one process take one I/O step at a time.
type scheduler struct {
	mu      sync.Mutex
	waiting map[int][]chan struct{} // by process
}

func (s *scheduler) hold(process int) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	turn := make(chan struct{})
	s.waiting[process] = append(s.waiting[process], turn)
	return turn
}

// step reports whether the process had a step to take.
func (s *scheduler) step(process int, random *rand.Rand) bool {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	turns := s.waiting[process]
	if len(turns) > 0 {
		i := random.IntN(len(turns))
		close(turns[i])
		s.waiting[process] = slices.Delete(turns, i, i+1)
	}
	return len(turns) > 0
}

// raceFences pauses a writer before one of its I/O steps, and then interleaves it
// with two fencers. It reports whether the writer had that many steps.
func raceFences(t *testing.T, s site, pauseAt int, seed uint64) bool {
	random, steps := rand.New(rand.NewPCG(seed, uint64(pauseAt))), &scheduler{waiting: map[int][]chan struct{}{}}
	var running atomic.Int32
	begin := func(process int, fault func(faultfs.Op) faultfs.Fault, run func(Place)) {
		p, inject := s.connect()
		inject(func(op faultfs.Op) faultfs.Fault {
			f := fault(op)
			f.Stall = steps.hold(process)
			return f
		})
		running.Add(1)
		go func() {
			defer running.Add(-1)
			run(p)
		}()
	}

	// With an odd seed the writer's storage fails for a while, about when it is paused.
	var h history
	var ops atomic.Int64
	failFrom, failure := int64(pauseAt+4-random.IntN(20)), faultfs.Fault{Err: faultfs.ErrInjected, After: random.IntN(2) == 0}
	failTo := failFrom + []int64{1, 3, 30}[random.IntN(3)]
	fenced := func() bool { return slices.Contains(s.names(t), fenceName) }
	begin(0, func(faultfs.Op) faultfs.Fault {
		if n := ops.Add(1); seed%2 == 1 && failFrom <= n && n < failTo {
			return failure
		}
		return faultfs.Fault{}
	}, func(p Place) { h.run(t, p, fenced) })
	for taken := 0; taken < pauseAt; {
		if steps.step(0, random) {
			taken++
		} else if running.Load() == 0 {
			return false
		} else {
			time.Sleep(100 * time.Millisecond)
		}
	}

	var ends [2]End
	var replays [2][][]int
	var errs [2]error
	for i := range ends {
		begin(1+i, func(faultfs.Op) faultfs.Fault { return faultfs.Fault{} }, func(p Place) {
			if ends[i], errs[i] = p.Fence(t.Context()); errs[i] == nil {
				replays[i] = make([][]int, 1)
				replays[i][0], errs[i] = h.unflushed(p, ends[i])
			}
		})
	}
	for running.Load() > 0 {
		// Long turns let a process get far while the others stand still.
		for process, turn := random.IntN(3), 1<<random.IntN(7); turn > 0 && steps.step(process, random); {
			turn--
		}
		if !steps.step(0, random) && !steps.step(1, random) && !steps.step(2, random) {
			time.Sleep(100 * time.Millisecond)
		}
	}
	for i, end := range ends {
		again, err := h.unflushed(s.place(), end)
		if err = errors.Join(errs[i], err); err == nil {
			err = h.check(append(replays[i], again))
		}
		if err != nil {
			t.Fatalf("paused at step %d with seed %d, to end %v: %v", pauseAt, seed, end, err)
		}
	}
	return true
}

func TestWriterRacesFencers(t *testing.T) {
	onSharedSites(t, func(t *testing.T, newSite func() site) {
		steps := 0
		for raceFences(t, newSite(), steps, 0) {
			steps++
		}
		if steps < historyRecords {
			t.Fatalf("the writer took only %d steps", steps)
		}
		for seed := uint64(1); seed < *raceSeeds; seed++ {
			for pauseAt := range steps {
				raceFences(t, newSite(), pauseAt, seed)
			}
		}
	})
}
