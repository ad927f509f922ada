package wal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

func TestRecordsOfEverySize(t *testing.T) {
	l, disk, _ := start(t, Options{SegmentBytes: 4096})
	var want []string
	for _, c := range []struct {
		size    int
		segment uint64
	}{{0, 1}, {4096 - blockBytes - 2*recordHeaderBytes, 1}, {1, 2}, {3 << 20, 3}, {0, 4}} {
		p := payload(len(want), c.size)[:c.size]
		put(t, l, atFlush, p)
		want = append(want, string(p))
		if got := l.Stats().Current; got != c.segment {
			t.Fatalf("a record of %d bytes went to segment %d, want %d", c.size, got, c.segment)
		}
	}
	must(t, l.Close(t.Context()))
	wantRecords(t, disk.Crash(0), want...)
	if size, err := InDir(disk, testDir, testID, false).Size(t.Context()); err != nil || size < l.Stats().LiveBytes || size > l.Stats().LiveBytes+4*4096+rangeFileBytes {
		t.Fatalf("Size is %d, %v, with %+v", size, err, l.Stats())
	}
}

func TestRefusals(t *testing.T) {
	l, disk, _ := start(t, Options{})
	put(t, l, atLog, []byte("kept"))
	for _, d := range []cell.Durability{cell.DurabilityDefault, cell.DurabilityNone, 99} {
		if _, err := l.Append(t.Context(), d, nil, nil); err == nil {
			t.Errorf("durability %v is accepted", d)
		}
	}
	half := make([]byte, MaxRecordBytes/2+1)
	if _, err := l.Append(t.Context(), atSync, half, half); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("oversized record: %v", err)
	}
	if _, err := InDir(disk, testDir, testID, false).Create(t.Context(), Options{}); !errors.Is(err, os.ErrExist) {
		t.Errorf("second Create: %v", err)
	}
	if _, err := InDir(disk, "/other", testID, false).Create(t.Context(), Options{SegmentBytes: -1}); err == nil {
		t.Error("a negative segment size is accepted")
	}
	must(t, l.Close(t.Context()))
	must(t, l.Close(t.Context()))
	if _, err := l.Append(t.Context(), atLog, nil, nil); !errors.Is(err, ErrClosed) || !errors.Is(l.Sync(t.Context()), ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
	wantRecords(t, disk.Crash(0), "kept")

	store(t, disk, testDir+"/notes", []byte("mine"))
	if err := InDir(disk, testDir, testID, false).Remove(t.Context()); err == nil || string(load(t, disk, testDir+"/notes")) != "mine" {
		t.Errorf("Remove beside another's file: %v", err)
	}
}

func TestGroupFillsDuringASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, fs := start(t, Options{})
		stall := make(chan struct{})
		once(fs, faultfs.Sync, faultfs.Fault{Stall: stall})
		entries := []*Entry{add(t, l, atSync, payload(0, 9))}
		synctest.Wait()
		for i := range 63 {
			entries = append(entries, add(t, l, []cell.Durability{atLog, atSync, atFlush}[i%3], payload(i, 9)))
		}
		close(stall)
		for _, e := range entries {
			must(t, e.Wait(t.Context()))
		}
		if s := l.Stats(); s.Syncs != 2 || s.Anchors != 64 {
			t.Fatalf("stats are %+v, want 2 syncs and 64 anchors", s)
		}
	})
}

func TestBackgroundSyncThenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, fs := start(t, Options{})
		put(t, l, atLog, []byte("a"))
		synctest.Wait()
		wantRecords(t, disk.Clone(), "a")
		time.Sleep(backgroundSyncDelay / 2)
		put(t, l, atFlush, []byte("b"))
		if s := l.Stats(); s.Syncs != 0 {
			t.Fatalf("synced at once: %+v", s)
		}
		time.Sleep(backgroundSyncDelay / 2)
		synctest.Wait()
		for seed := range uint64(10) {
			wantRecords(t, disk.Crash(seed), "a", "b")
		}
		for range 5 {
			put(t, l, atFlush, make([]byte, backgroundSyncBytes/4))
		}
		if s := l.Stats(); s.Syncs != 2 {
			t.Fatalf("want one more sync for the bytes: %+v", s)
		}
		time.Sleep(backgroundSyncDelay + janitorDelay)
		synctest.Wait()
		ops := count(fs, func(faultfs.Op) bool { return true })
		time.Sleep(time.Hour)
		if n := ops.Load(); n != 0 {
			t.Fatalf("%d operations while idle", n)
		}
	})
}

func TestAnchorsAndRecycling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		l, disk, fs := start(t, Options{SegmentBytes: 1100, OnRoll: func() { calls.Add(1) }})
		expect := func(oldest, current uint64, anchors, files int, wantCalls int64) {
			t.Helper()
			synctest.Wait()
			s := l.Stats()
			want := Stats{int64(current-oldest+1) * 1024, oldest, current, anchors, s.Syncs, 0}
			if s != want || segmentFiles(t, disk) != files || calls.Swap(0) != wantCalls {
				t.Fatalf("%+v in %d files, want %+v in %d after %d calls", s, segmentFiles(t, disk), want, files, wantCalls)
			}
		}
		var entries []*Entry
		var want []string
		write := func() {
			p := payload(len(want), 1000)[:1000]
			entries, want = append(entries, put(t, l, atSync, p)), append(want, string(p))
			synctest.Wait()
		}
		for range 7 {
			write()
		}
		expect(1, 7, 7, 7, 6)
		for _, e := range entries[1:6] {
			e.Release()
			e.Release()
		}
		expect(1, 7, 2, 7, 0)

		disk.SetCapacity(0)
		entries[0].Release()
		oldest := entries[6].Segment()
		expect(oldest, 7, 1, int(7-oldest)+1+maxSpares, 1)
		wantRecords(t, disk.Crash(0), want[oldest-1:]...)

		// On the full disk, only a recycled file can take these.
		created := count(fs, func(op faultfs.Op) bool { return op.Kind == faultfs.Create })
		for range 5 {
			write()
			entries[len(entries)-2].Release()
			synctest.Wait()
		}
		must(t, l.Close(t.Context()))
		if s := l.Stats(); created.Load() != 0 || segmentFiles(t, disk) != int(s.Current-s.Oldest)+1 {
			t.Fatalf("%d files made, %d left, with %+v", created.Load(), segmentFiles(t, disk), s)
		}
		wantRecords(t, disk, want[l.Stats().Oldest-1:]...)
	})
}

func TestPrewritingSparesBulkWrites(t *testing.T) {
	for size, wantZeros := range map[int]int{100: len(zeros), 110_000: 0} {
		l, disk, _ := start(t, Options{})
		for i := range 20 {
			put(t, l, atSync, payload(i, size))
		}
		fileBytes := len(load(t, disk, testLog.segmentPath(1)))
		ahead := fileBytes - blockBytes - int(l.Stats().LiveBytes)
		if ahead > wantZeros || ahead < wantZeros/2 {
			t.Errorf("records of %d bytes: %d bytes are written ahead, want about %d", size, ahead, wantZeros)
		}
	}
}

func TestConcurrentWritersOnARealDisk(t *testing.T) {
	const writers, each = 8, 60
	dir := t.TempDir() + "/log"
	l, err := InDir(volume.Local(), dir, testID, false).Create(t.Context(), Options{SegmentBytes: 16 << 10})
	must(t, err)
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				e, err := l.Append(t.Context(), []cell.Durability{atLog, atFlush, atSync}[(w+i)%3], []byte{byte(w), byte(i)}, payload(i, 300))
				if err == nil {
					err = e.Wait(t.Context())
				}
				if err != nil || e.Segment() < l.Stats().Oldest {
					t.Errorf("error %v with %+v", err, l.Stats())
					return
				}
				if i != each/2 {
					e.Release()
				}
			}
		})
	}
	wg.Wait()
	must(t, l.Close(t.Context()))
	next := map[byte]int{}
	must(t, replay(t.Context(), volume.Local(), dir, testID, func(p []byte) error {
		i := int(p[1])
		if want, seen := next[p[0]]; seen && i != want || !seen && i > each/2 || string(p[2:]) != string(payload(i, 300)) {
			return fmt.Errorf("writer %d: got record %d, want %d", p[0], i, want)
		}
		next[p[0]] = i + 1
		return nil
	}))
	for w := range byte(writers) {
		if next[w] != each {
			t.Errorf("writer %d ends at %d", w, next[w])
		}
	}
	must(t, InDir(volume.Local(), dir, testID, false).Remove(t.Context()))
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("after Remove: %v", err)
	}
}

func TestHungDiskHoldsNoCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, fs := start(t, Options{})
		stall := make(chan struct{})
		fs.Inject(func(faultfs.Op) faultfs.Fault { return faultfs.Fault{Stall: stall} })
		first := add(t, l, atSync, []byte("first"))
		synctest.Wait()
		filler := payload(1, pendingLimitBytes)
		add(t, l, atLog, filler).Release()

		timesOut := func(name string, call func(context.Context) error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: %v", name, err)
			}
		}
		timesOut("Append", func(ctx context.Context) error {
			_, err := l.Append(ctx, atLog, nil, []byte("refused"))
			return err
		})
		timesOut("Wait", first.Wait)
		timesOut("Sync", l.Sync)
		go func() {
			if _, err := l.Append(t.Context(), atLog, nil, []byte("refused")); !errors.Is(err, ErrClosed) {
				t.Errorf("an Append that waits during Close: %v", err)
			}
		}()
		synctest.Wait()
		timesOut("Close", l.Close)
		if s := l.Stats(); s.Anchors != 1 {
			t.Errorf("stats are %+v", s)
		}
		close(stall)
		must(t, l.Close(t.Context()))
		must(t, first.Wait(t.Context()))
		wantRecords(t, disk.Crash(0), "first", string(filler))
	})
}

func TestFullBufferDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, fs := start(t, Options{})
		stall := make(chan struct{})
		once(fs, faultfs.Write, faultfs.Fault{Stall: stall})
		add(t, l, atLog, []byte("first"))
		synctest.Wait()
		add(t, l, atLog, make([]byte, pendingLimitBytes))
		began := time.Now()
		time.AfterFunc(time.Minute, func() { close(stall) })
		add(t, l, atLog, []byte("waits"))
		if waited := time.Since(began); waited != time.Minute {
			t.Fatalf("waited %v of virtual time", waited)
		}
	})
}
