package wal

import (
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"tabletd/internal/faultfs"
	"tabletd/volume"
)

// copied returns a disk that holds only these files of a log.
func copied(t *testing.T, from volume.FS, files []CopyFile) *faultfs.Mem {
	t.Helper()
	disk := faultfs.NewMem()
	must(t, disk.MkdirAll(testDir))
	for _, f := range files {
		path := filepath.Join(testDir, f.Name)
		if f.Contents == nil {
			f.Contents = load(t, from, path)[:f.Size]
		}
		store(t, disk, path, f.Contents)
	}
	return disk
}

func beginCopy(t *testing.T, l *Log) *Copy {
	t.Helper()
	c, err := l.BeginCopy()
	must(t, err)
	return c
}

func wantCopy(t *testing.T, c *Copy, disk volume.FS, want ...string) {
	t.Helper()
	files, err := c.Files(t.Context())
	must(t, err)
	wantRecords(t, copied(t, disk, files), want...)
}

// The copies begin at every place in a group that spans several segments.
func TestCopyEndsAtItsInstant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, fs := start(t, Options{SegmentBytes: 512})
		stall := make(chan struct{})
		once(fs, faultfs.Sync, faultfs.Fault{Stall: stall})
		want := []string{string(payload(0, 100))}
		add(t, l, atSync, payload(0, 100))
		synctest.Wait()
		var copies []*Copy
		for i := 1; i < 20; i++ {
			copies = append(copies, beginCopy(t, l))
			want = append(want, string(payload(i, 100)))
			add(t, l, atLog, payload(i, 100)).Release()
		}
		close(stall)
		for i, c := range copies {
			wantCopy(t, c, disk, want[:i+1]...)
		}
	})
}

func TestCopyKeepsItsFilesAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, _ := start(t, Options{SegmentBytes: 512})
		var want []string
		var entries []*Entry
		for i := range 12 {
			want, entries = append(want, string(payload(i, 100))), append(entries, put(t, l, atSync, payload(i, 100)))
		}
		first, second := beginCopy(t, l), beginCopy(t, l)
		synctest.Wait()
		held := segmentFiles(t, disk)
		for _, e := range entries {
			e.Release()
		}
		for i := range 100 {
			put(t, l, atSync, payload(100+i, 100)).Release()
			synctest.Wait()
		}
		if live, files := l.Stats().LiveBytes, segmentFiles(t, disk); live > 512 || files > held+1+maxSpares {
			t.Fatalf("copies of %d segments leave %d live bytes and %d files", held, live, files)
		}
		first.Release()
		first.Release()
		synctest.Wait()
		wantCopy(t, second, disk, want...)
		second.Release()
		synctest.Wait()
		if files := segmentFiles(t, disk); files > 1+maxSpares {
			t.Fatalf("%d files are left", files)
		}
	})
}

func TestCopyOfAFailingLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, fs := start(t, Options{})
		put(t, l, atSync, []byte("synced"))
		put(t, l, atFlush, []byte("carried"))
		once(fs, faultfs.Sync, faultfs.Fault{Err: faultfs.ErrInjected})
		if add(t, l, atSync, []byte("failed")).Wait(t.Context()) == nil {
			t.Fatal("the sync did not fail")
		}
		wantCopy(t, beginCopy(t, l), disk, "synced", "carried")

		put(t, l, atFlush, []byte("never synced"))
		fs.Inject(func(op faultfs.Op) faultfs.Fault {
			if op.Kind.Mutates() {
				return faultfs.Fault{Err: faultfs.ErrInjected}
			}
			return faultfs.Fault{}
		})
		if _, err := beginCopy(t, l).Files(t.Context()); err == nil {
			t.Fatal("a copy claims records that could not be synced")
		}
		c := beginCopy(t, l)
		if c.Whole() {
			t.Fatal("the copy of a log that refuses writes is said to be whole")
		}
		wantCopy(t, c, disk, "synced", "carried")
	})
}

func TestCopiesUnderAppends(t *testing.T) {
	l, disk, _ := start(t, Options{SegmentBytes: 2048})
	var mu sync.Mutex
	var appended []string
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for i := range 2000 {
			mu.Lock()
			_, err := l.Append(t.Context(), atLog, nil, payload(i, 30))
			appended = append(appended, string(payload(i, 30)))
			if mu.Unlock(); err != nil {
				t.Error(err)
			}
		}
	})
	for range 20 {
		mu.Lock()
		c, want := beginCopy(t, l), slices.Clone(appended)
		mu.Unlock()
		wantCopy(t, c, disk, want...)
		c.Release()
	}
}

func TestEndedFilesLeaveOutSpares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, _ := start(t, Options{SegmentBytes: 256})
		// Each record gets a segment, and anchors the one that was current when it came.
		old := []*Entry{put(t, l, atSync, payload(0, 150)), put(t, l, atSync, payload(1, 150)), put(t, l, atSync, payload(2, 150))}
		old[0].Release()
		old[1].Release()
		synctest.Wait()
		killed := disk.Clone()
		files, err := InDir(killed, testDir, testID, false).EndedFiles(t.Context(), End{})
		must(t, err)
		if len(files) != 3 || segmentFiles(t, killed) != 3 {
			t.Fatalf("listed %d files, want the range and two live segments of %d", len(files), segmentFiles(t, killed))
		}
		wantRecords(t, copied(t, killed, files), string(payload(1, 150)), string(payload(2, 150)))
	})
}
