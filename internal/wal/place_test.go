package wal

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

const testPrefix = "wal/run"

// site is storage for one log, which several processes reach.
type site struct {
	shared bool
	// connect returns one process's view of the log, and the way to make that fail.
	connect func() (Place, func(func(faultfs.Op) faultfs.Fault))
	// files has the log's files under testPrefix.
	files volume.Volume
}

func (s site) place() Place {
	p, _ := s.connect()
	return p
}

func dirSite(disk volume.FS, shared bool) site {
	return site{shared, func() (Place, func(func(faultfs.Op) faultfs.Fault)) {
		fs := faultfs.Wrap(disk)
		return InDir(fs, testDir, testID, shared), fs.Inject
	}, volume.OnFS(disk, "/")}
}

func objectSite(store volume.Volume) site {
	return site{true, func() (Place, func(func(faultfs.Op) faultfs.Fault)) {
		v := faultfs.WrapVolume(store)
		return InObjects(v, testPrefix, testID), v.Inject
	}, store}
}

var sites = map[string]func() site{
	"private": func() site { return dirSite(faultfs.NewMem(), false) },
	"shared":  func() site { return dirSite(faultfs.NewMem(), true) },
	"objects": func() site { return objectSite(faultfs.NewObjects()) },
}

func onEverySite(t *testing.T, test func(*testing.T, site)) {
	for name, newSite := range sites {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newSite()) }) })
	}
}

func onSharedSites(t *testing.T, test func(*testing.T, func() site)) {
	for name, newSite := range sites {
		if newSite().shared {
			t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newSite) }) })
		}
	}
}

func createAt(t testing.TB, p Place, opts Options) *Log {
	t.Helper()
	l, err := p.Create(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() { _ = l.Close(context.Background()) })
	return l
}

func fence(t testing.TB, p Place) End {
	t.Helper()
	end, err := p.Fence(t.Context())
	must(t, err)
	return end
}

func replayTo(p Place, end End) (got []string, err error) {
	err = p.Replay(context.Background(), end, func(p []byte) error {
		got = append(got, string(p))
		return nil
	})
	return got, err
}

func wantReplay(t *testing.T, p Place, end End, want ...string) {
	t.Helper()
	if got, err := replayTo(p, end); err != nil || !slices.Equal(got, want) {
		t.Fatalf("replayed %.8q to %v with error %v, want %.8q", got, end, err, want)
	}
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s gives %v, want %v", what, err, want)
	}
}

// write appends a record and waits for it.
func write(l *Log, d cell.Durability, p string) (*Entry, error) {
	e, err := l.Append(context.Background(), d, nil, []byte(p))
	if err != nil {
		return nil, err
	}
	return e, e.Wait(context.Background())
}

// fill commits records one by one.
func fill(t testing.TB, l *Log, n int) (want []string, entries []*Entry) {
	t.Helper()
	for i := range n {
		want, entries = append(want, string(payload(i, 100))), append(entries, put(t, l, atSync, payload(i, 100)))
	}
	return want, entries
}

func (s site) read(t testing.TB, name string) []byte {
	t.Helper()
	o, err := s.files.Open(t.Context(), path.Join(testPrefix, name))
	must(t, err)
	data, err := io.ReadAll(io.NewSectionReader(o, 0, o.Size()))
	must(t, errors.Join(err, o.Close()))
	return data
}

func (s site) names(t testing.TB) (names []string) {
	t.Helper()
	objects, err := s.files.List(t.Context(), testPrefix)
	must(t, err)
	for _, o := range objects {
		names = append(names, path.Base(o.Name))
	}
	return names
}

// restore returns a disk that holds only a copy's files.
func (s site) restore(t testing.TB, files []CopyFile) *faultfs.Mem {
	t.Helper()
	disk := faultfs.NewMem()
	must(t, disk.MkdirAll(testDir))
	for _, f := range files {
		if f.Contents == nil {
			f.Contents = s.read(t, f.Name)[:f.Size]
		}
		store(t, disk, path.Join(testDir, f.Name), f.Contents)
	}
	return disk
}

// wantRestored checks all that an embedded server does with a copy.
func (s site) wantRestored(t *testing.T, files []CopyFile, want ...string) {
	t.Helper()
	disk := s.restore(t, files)
	p := InDir(disk, testDir, testID, false)
	wantReplay(t, p, End{}, want...)
	if got, err := collect(Verify, disk); err != nil || !slices.Equal(got, want) {
		t.Fatalf("verified %.8q with error %v", got, err)
	}
	newer := errors.New("a newer payload")
	if err := CheckVersion(disk, testDir, testID, func([]byte) error { return newer }); errors.Is(err, newer) != (len(want) > 0) {
		t.Fatalf("CheckVersion of %d records gives %v", len(want), err)
	}
	again, err := p.EndedFiles(t.Context(), End{})
	must(t, err)
	wantRecords(t, copied(t, disk, again), want...)
	var total int64
	for _, f := range files {
		total += f.Size
	}
	if size, err := p.Size(t.Context()); err != nil || size != total {
		t.Fatalf("the copy has %d bytes with error %v, want %d", size, err, total)
	}
	must(t, p.Remove(t.Context()))
	_, err = disk.ReadDir(testDir)
	wantError(t, "listing a removed copy", err, fs.ErrNotExist)
}

func TestLifeOfALog(t *testing.T) { onEverySite(t, testLifeOfALog) }

func testLifeOfALog(t *testing.T, s site) {
	p := s.place()
	wantNoLog := func() {
		t.Helper()
		_, err := replayTo(p, End{})
		wantError(t, "Replay", err, fs.ErrNotExist)
		_, err = p.Size(t.Context())
		wantError(t, "Size", err, fs.ErrNotExist)
		_, err = p.EndedFiles(t.Context(), End{})
		wantError(t, "EndedFiles", err, fs.ErrNotExist)
	}
	wantNoLog()
	l := createAt(t, p, Options{SegmentBytes: 512})
	_, err := p.Create(t.Context(), Options{})
	wantError(t, "a second Create", err, fs.ErrExist)
	want, _ := fill(t, l, 10)
	for i, d := range []cell.Durability{atFlush, atLog, atSync, atLog} {
		size := []int{0, 40_000}[i%2]
		want = append(want, string(payload(10+i, size)))
		put(t, l, d, payload(10+i, size))
	}
	must(t, l.Close(t.Context()))
	if stats := l.Stats(); stats.Oldest != 1 || stats.Current < 4 || stats.Anchors != 14 || stats.LiveBytes < 81_000 {
		t.Fatalf("stats are %+v", stats)
	}
	wantReplay(t, p, End{}, want...)
	end := fence(t, p)
	if (end != End{}) != s.shared || fence(t, p) != end {
		t.Fatalf("the end is %v, and then %v", end, fence(t, p))
	}
	wantReplay(t, p, end, want...)
	wantReplay(t, p, End{}, want...)
	stop := errors.New("stop")
	wantError(t, "a refused Replay", p.Replay(t.Context(), end, func([]byte) error { return stop }), stop)
	if size, err := p.Size(t.Context()); err != nil || size < 81_000 {
		t.Fatalf("the size is %d with error %v", size, err)
	}
	files, err := p.EndedFiles(t.Context(), end)
	must(t, err)
	s.wantRestored(t, files, want...)

	must(t, p.Remove(t.Context()))
	must(t, p.Remove(t.Context()))
	wantNoLog()
	if s.shared {
		_, err = replayTo(p, fence(t, p))
		wantError(t, "Replay after Remove and Fence", err, fs.ErrNotExist)
		_, err = p.Create(t.Context(), Options{})
		wantError(t, "Create after Remove", err, ErrFenced)
	}
}

func TestReleasedRecordsGo(t *testing.T) {
	onEverySite(t, func(t *testing.T, s site) {
		rolled := false
		l := createAt(t, s.place(), Options{SegmentBytes: 512, OnRoll: func() { rolled = true }})
		want, entries := fill(t, l, 40)
		synctest.Wait()
		before, files := l.Stats(), len(s.names(t))
		rolled = false
		for _, e := range entries[:30] {
			e.Release()
		}
		synctest.Wait()
		if now := l.Stats(); !rolled || now.Oldest != entries[30].Segment() || now.LiveBytes > before.LiveBytes/2 || len(s.names(t)) > files/2+1 {
			t.Fatalf("stats went from %+v to %+v, and %d files to %q; OnRoll: %v", before, now, files, s.names(t), rolled)
		}
		got, err := replayTo(s.place(), fence(t, s.place()))
		if err != nil || len(got) < 10 || len(got) > 15 || !slices.Equal(got, want[40-len(got):]) {
			t.Fatalf("replayed %.8q with error %v", got, err)
		}
	})
}

// The copies begin at every place in one group, and outlast the release of their records.
func TestCopiesOnEverySite(t *testing.T) {
	onEverySite(t, func(t *testing.T, s site) {
		p, inject := s.connect()
		l := createAt(t, p, Options{SegmentBytes: 512})
		copies := []*Copy{beginCopy(t, l)}
		stall := make(chan struct{})
		inject(func(faultfs.Op) faultfs.Fault { return faultfs.Fault{Stall: stall} })
		var want []string
		for i := range 12 {
			want = append(want, string(payload(i, 100)))
			add(t, l, atLog, payload(i, 100)).Release()
			synctest.Wait()
			copies = append(copies, beginCopy(t, l))
		}
		close(stall)
		_, entries := fill(t, l, 10)
		for _, e := range entries {
			e.Release()
		}
		synctest.Wait()
		held := len(s.names(t))
		for i, c := range copies {
			files, err := c.Files(t.Context())
			must(t, err)
			s.wantRestored(t, files, want[:i]...)
			c.Release()
		}
		if synctest.Wait(); len(s.names(t)) > held-3 {
			t.Fatalf("%d files were held, and %q remain", held, s.names(t))
		}
	})
}

func TestAMissingFileIsDamage(t *testing.T) {
	onEverySite(t, func(t *testing.T, s site) {
		l := createAt(t, s.place(), Options{SegmentBytes: 512})
		_, entries := fill(t, l, 12)
		for _, e := range entries[:6] {
			e.Release()
		}
		synctest.Wait()
		must(t, l.Close(t.Context()))
		end := fence(t, s.place())
		files, err := s.place().EndedFiles(t.Context(), end)
		must(t, err)
		for _, f := range files[1:] {
			data := s.read(t, f.Name)
			must(t, s.files.Remove(t.Context(), path.Join(testPrefix, f.Name)))
			_, err := replayTo(s.place(), end)
			if damage, ok := errors.AsType[*DamageError](err); !ok || path.Base(damage.File) != f.Name || !strings.Contains(damage.Reason, "missing") {
				t.Fatalf("without %s, Replay gives %v", f.Name, err)
			}
			must(t, objectDir{s.files, testPrefix, testID}.put(t.Context(), f.Name, data))
		}
	})
}
