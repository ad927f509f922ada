package wal

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/faultfs"
	"tabletd/internal/guard"
	"tabletd/volume"
)

var update = flag.Bool("update", false, "rewrite the golden log")

// placed is a record, and where it lies.
type placed struct {
	payload    string
	path       string
	start, end int
}

// sample returns a log of three segments, closed or as a kill leaves it.
func sample(t testing.TB, closed bool) (*faultfs.Mem, []placed) {
	disk := faultfs.NewMem()
	l, err := dirPlace{logDir: logDir{guard.FS(disk), testDir, testID}}.create(salt{1, 2, 3}, Options{SegmentBytes: 300})
	must(t, err)
	var records []placed
	number, offset := uint64(1), blockBytes
	for i := range 9 {
		p := payload(i, 45)
		put(t, l, atSync, p)
		if current := l.Stats().Current; current != number {
			number, offset = current, blockBytes
		}
		records = append(records, placed{string(p), testLog.segmentPath(number), offset, offset + recordHeaderBytes + len(p)})
		offset = records[i].end
	}
	killed := disk.Clone()
	must(t, l.Close(t.Context()))
	if closed {
		return disk.Crash(0), records
	}
	return killed, records
}

// payloads returns those of the records that are not lost.
func payloads(records []placed, lost func(placed) bool) (out []string) {
	for _, r := range records {
		if lost == nil || !lost(r) {
			out = append(out, r.payload)
		}
	}
	return out
}

// wantDamage checks that Replay stops at the loss, and that Salvage reports just
// that and delivers the rest.
func wantDamage(t *testing.T, disk *faultfs.Mem, want Loss, rest []string) {
	t.Helper()
	got, losses, err := salvage(disk)
	must(t, err)
	if len(losses) != 1 || !strings.Contains(losses[0].Reason, want.Reason) {
		t.Fatalf("losses are %+v, want %+v", losses, want)
	}
	if want.Reason = losses[0].Reason; losses[0] != want || !slices.Equal(got, rest) {
		t.Fatalf("salvaged %.3q with %+v, want %.3q with %+v", got, losses, rest, want)
	}
	for _, read := range []readFunc{Verify, replay, replay} {
		got, err := collect(read, disk)
		var damage *DamageError
		if !errors.As(err, &damage) || damage.File != want.File || damage.Offset != want.Offset || errors.Is(err, os.ErrNotExist) {
			t.Fatalf("error is %v, want damage at %+v", err, want)
		}
		if !slices.Equal(got, rest[:len(got)]) {
			t.Fatalf("delivered %.3q before the damage", got)
		}
	}
}

func TestEveryFlippedByteIsFound(t *testing.T) {
	for _, closed := range []bool{true, false} {
		disk, records := sample(t, closed)
		for _, r := range records {
			for offset := r.start; offset < r.end; offset++ {
				wantDamage(t, edited(t, disk, r.path, flip(offset)),
					Loss{r.path, int64(r.start), int64(r.end - r.start), "bad record"},
					payloads(records, func(other placed) bool { return other == r }))
			}
			for offset := 0; offset < blockBytes && r.start == blockBytes; offset++ {
				wantDamage(t, edited(t, disk, r.path, flip(offset)), Loss{r.path, 0, blockBytes, "header"}, payloads(records, nil))
			}
		}
	}
}

func TestEveryTruncationIsFound(t *testing.T) {
	for _, closed := range []bool{true, false} {
		disk, records := sample(t, closed)
		ends := map[string]int{}
		for _, r := range records {
			ends[r.path] = r.end
		}
		for _, r := range records {
			for size := r.start; size < r.end; size++ {
				wantDamage(t, edited(t, disk, r.path, func(b []byte) []byte { return b[:size] }),
					Loss{r.path, int64(r.start), int64(ends[r.path] - r.start), "truncated"},
					payloads(records, func(other placed) bool { return other.path == r.path && other.end > size }))
			}
		}
		for path, end := range ends {
			rest := payloads(records, func(r placed) bool { return r.path == path })
			missing := disk.Clone()
			must(t, missing.Remove(path))
			wantDamage(t, missing, Loss{path, 0, int64(end), "missing"}, rest)

			empty := edited(t, disk, path, func([]byte) []byte { return nil })
			var damage *DamageError
			if _, err := collect(replay, empty); !errors.As(err, &damage) || damage.File != path {
				t.Fatalf("empty %s: %v", path, err)
			}
			got, losses, err := salvage(empty)
			if err != nil || !slices.Equal(got, rest) || len(losses) != 2 || losses[0].Bytes+losses[1].Bytes != int64(end) {
				t.Fatalf("empty %s: salvaged %.3q, %+v, %v", path, got, losses, err)
			}
		}
	}
}

func TestRangeFile(t *testing.T) {
	disk, records := sample(t, true)
	all, path := payloads(records, nil), testLog.rangePath()
	for _, start := range []int{0, pageBytes, watermarkOffset} {
		for offset := start; offset < start+blockBytes; offset++ {
			wantRecords(t, edited(t, disk, path, flip(offset)), all...)
		}
	}
	wantDamage(t, edited(t, edited(t, disk, path, flip(30)), path, flip(pageBytes+30)), Loss{path, 0, rangeFileBytes, "neither slot"}, all)
	wantDamage(t, edited(t, disk, path, func([]byte) []byte { return nil }), Loss{path, 0, 0, "neither slot"}, all)
	must(t, disk.Remove(path))
	wantDamage(t, disk, Loss{path, 0, 0, "missing"}, all)
}

func TestRecordsVouchWithoutTheWatermark(t *testing.T) {
	disk, records := sample(t, false)
	disk = edited(t, disk, testLog.rangePath(), flip(watermarkOffset))
	r, last := records[7], records[8]
	wantDamage(t, edited(t, disk, r.path, flip(r.start)), Loss{r.path, int64(r.start), int64(r.end - r.start), "bad record"},
		payloads(records, func(other placed) bool { return other == r }))

	// Nothing vouches for the last group, until a replay has delivered it.
	wantRecords(t, edited(t, disk, last.path, flip(last.start)), payloads(records[:8], nil)...)
	wantRecords(t, disk, payloads(records, nil)...)
	wantDamage(t, edited(t, disk.Crash(0), last.path, flip(last.start)),
		Loss{last.path, int64(last.start), int64(last.end - last.start), "bad record"}, payloads(records[:8], nil))
}

func TestWatermarkIsSoonDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, _ := start(t, Options{})
		put(t, l, atSync, []byte("last"))
		time.Sleep(janitorDelay)
		synctest.Wait()
		path := testLog.segmentPath(1)
		for seed := range uint64(10) {
			wantDamage(t, edited(t, disk.Crash(seed), path, flip(blockBytes)), Loss{path, blockBytes, recordHeaderBytes + 4, "bad record"}, nil)
		}
	})
}

// The value holds records of this very segment, and ones forged with all but the
// salt; each claims that the tear is in synced data.
func TestTornTailOfValuesThatLookLikeRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, _ := start(t, Options{SegmentBytes: 4096})
		put(t, l, atSync, []byte("one"))
		put(t, l, atSync, []byte("two"))
		path, tear := testLog.segmentPath(1), blockBytes+2*(recordHeaderBytes+3)
		forged := appendRecord(nil, crc32.Update(l.seed, castagnoli, []byte("forged")), nil, []byte("forged"))
		at := int64(tear + recordHeaderBytes)
		newSegmentKey(testID, salt{}, 1).stamp(forged, at, at)
		moved := slices.Clone(forged)
		newSegmentKey(testID, l.medium.(*dirWriter).rangeFile.salt, 1).stamp(moved, at, at)
		put(t, l, atFlush, slices.Concat(forged, moved, load(t, disk, path)[:tear]))
		put(t, l, atFlush, []byte("intact, but after the tear"))

		torn := edited(t, disk, path, flip(tear))
		got, losses, err := salvage(torn)
		if err != nil || losses != nil || len(got) != 2 {
			t.Fatalf("salvaged %q, %v, %v", got, losses, err)
		}
		wantRecords(t, torn, "one", "two")
	})
}

func TestSalvageAcrossTheReadAheadWindow(t *testing.T) {
	for shift := range recordHeaderBytes + 2 {
		l, disk, _ := start(t, Options{})
		put(t, l, atLog, make([]byte, readAheadBytes-recordHeaderBytes-shift))
		put(t, l, atSync, []byte("next"))
		must(t, l.Close(t.Context()))
		got, losses, err := salvage(edited(t, disk, testLog.segmentPath(1), flip(blockBytes)))
		if err != nil || len(losses) != 1 || losses[0].Bytes != int64(readAheadBytes-shift) || !slices.Equal(got, []string{"next"}) {
			t.Fatalf("shift %d: salvaged %q, %+v, %v", shift, got, losses, err)
		}
	}
}

// badPageFS cannot read one page of every segment.
type badPageFS struct {
	volume.FS
	page int64
}

type badPageFile struct {
	volume.File
	page int64
}

func (fs badPageFS) OpenFile(path string, flag int) (volume.File, error) {
	f, err := fs.FS.OpenFile(path, flag)
	if err != nil || !strings.HasSuffix(path, segmentSuffix) {
		return f, err
	}
	return badPageFile{f, fs.page}, nil
}

func (f badPageFile) ReadAt(p []byte, offset int64) (int, error) {
	if offset < (f.page+1)*pageBytes && offset+int64(len(p)) > f.page*pageBytes {
		return 0, faultfs.ErrInjected
	}
	return f.File.ReadAt(p, offset)
}

func TestSalvageReadsAroundBadSectors(t *testing.T) {
	l, disk, _ := start(t, Options{})
	put(t, l, atSync, []byte("before"))
	put(t, l, atSync, payload(1, 3*pageBytes))
	put(t, l, atSync, []byte("after"))
	must(t, l.Close(t.Context()))
	if _, err := collect(Verify, badPageFS{disk, 1}); !errors.Is(err, faultfs.ErrInjected) {
		t.Fatalf("Verify: %v", err)
	}
	got, losses, err := salvage(badPageFS{disk, 1})
	if err != nil || len(losses) != 1 || !slices.Equal(got, []string{"before", "after"}) {
		t.Fatalf("salvaged %.9q, %+v, %v", got, losses, err)
	}
	got, losses, err = salvage(badPageFS{disk, 9})
	if err != nil || len(got) != 3 || len(losses) != 1 || losses[0].Offset != 9*pageBytes || losses[0].Bytes != pageBytes {
		t.Fatalf("past the end: salvaged %.9q, %+v, %v", got, losses, err)
	}
}

func TestReadingErrors(t *testing.T) {
	disk, _ := sample(t, true)
	ignore := func([]byte) error { return nil }
	if err := replay(t.Context(), disk, "/elsewhere", testID, ignore); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("missing log: %v", err)
	}
	var damage *DamageError
	if err := replay(t.Context(), disk, testDir, "run-2", ignore); !errors.As(err, &damage) || !strings.Contains(err.Error(), "another log") {
		t.Errorf("wrong id: %v", err)
	}
	swapped := edited(t, disk, testLog.segmentPath(2), func([]byte) []byte { return load(t, disk, testLog.segmentPath(1)) })
	if _, err := collect(replay, swapped); !errors.As(err, &damage) || damage.File != testLog.segmentPath(2) {
		t.Errorf("a segment in another's place: %v", err)
	}
	stop := errors.New("stop")
	if err := replay(t.Context(), disk, testDir, testID, func([]byte) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("error from the callback: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := replay(ctx, disk, testDir, testID, func([]byte) error { cancel(); return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	for _, path := range []string{testLog.rangePath(), testLog.segmentPath(2)} {
		newer := edited(t, disk, path, func(b []byte) []byte {
			le.PutUint32(b[8:], 2)
			le.PutUint32(b[44:], crc32.Update(idSeed(testID), castagnoli, b[:44]))
			return b
		})
		if _, err := collect(replay, newer); err == nil || errors.As(err, &damage) || !strings.Contains(err.Error(), "version 2") {
			t.Errorf("newer %s: %v", path, err)
		}
	}
}

func TestVerifyAndSalvageWriteNothing(t *testing.T) {
	l, disk, _ := start(t, Options{})
	put(t, l, atFlush, []byte("unsynced"))
	fs := faultfs.Wrap(edited(t, disk, testLog.rangePath(), flip(0)))
	writes := count(fs, func(op faultfs.Op) bool { return op.Kind.Mutates() })
	verified, err := collect(Verify, fs)
	must(t, err)
	salvaged, _, err := salvage(fs)
	must(t, err)
	if len(verified) != 1 || len(salvaged) != 1 || writes.Load() != 0 {
		t.Fatalf("read %q and %q with %d writes", verified, salvaged, writes.Load())
	}
}

func TestGolden(t *testing.T) {
	const dir = "testdata/v1"
	disk, records := sample(t, true)
	entries, err := disk.ReadDir(testDir)
	must(t, err)
	for _, e := range entries {
		written, path := load(t, disk, filepath.Join(testDir, e.Name)), filepath.Join(dir, e.Name)
		if *update {
			must(t, os.WriteFile(path, written, 0o644))
		}
		golden, err := os.ReadFile(path)
		must(t, err)
		if !bytes.Equal(written, golden) {
			t.Errorf("%s is no longer written as it was", e.Name)
		}
	}
	var got []string
	must(t, Verify(t.Context(), volume.Local(), dir, testID, func(p []byte) error {
		got = append(got, string(p))
		return nil
	}))
	if !slices.Equal(got, payloads(records, nil)) {
		t.Fatalf("the golden log holds %q", got)
	}
}

// FuzzReplay overwrites and cuts one file of a sealed log. Replay must give all
// of it or an error, and Salvage must own up to whatever it leaves out.
func FuzzReplay(f *testing.F) {
	disk, records := sample(f, true)
	all := payloads(records, nil)
	paths := []string{testLog.rangePath(), testLog.segmentPath(1), testLog.segmentPath(2), testLog.segmentPath(3)}
	for i, path := range paths {
		f.Add(uint8(i), uint16(60), uint16(0), []byte{0xff, 0xff, 0xff, 0xff})
		f.Add(uint8(i), uint16(0), uint16(100), load(f, disk, path)[:blockBytes])
		f.Add(uint8(i), uint16(records[1].start), uint16(0), load(f, disk, path)[blockBytes:200])
	}
	f.Fuzz(func(t *testing.T, file uint8, offset, cut uint16, patch []byte) {
		damaged := edited(t, disk, paths[int(file)%len(paths)], func(b []byte) []byte {
			copy(b[int(offset)%len(b):], patch)
			return b[:len(b)-int(cut)%(len(b)+1)]
		})
		salvaged, losses, err := salvage(damaged)
		must(t, err)
		kept := payloads(records, func(r placed) bool { return !slices.Contains(salvaged, r.payload) })
		if !slices.Equal(salvaged, kept) || len(losses) == 0 && len(salvaged) != len(all) {
			t.Fatalf("salvaged %.3q with losses %+v", salvaged, losses)
		}
		got, err := collect(replay, damaged)
		if !slices.Equal(got, all[:len(got)]) || (err == nil) != (len(losses) == 0) || err == nil && len(got) != len(all) {
			t.Fatalf("replayed %.3q with error %v; losses are %+v", got, err, losses)
		}
	})
}
