package wal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/faultfs"
	"tabletd/volume"
)

// startObjects returns a log, the volume that it writes to, and where others see it.
func startObjects(t *testing.T, opts Options) (*Log, *faultfs.Volume, site) {
	s := objectSite(faultfs.NewObjects())
	v := faultfs.WrapVolume(s.files)
	return createAt(t, InObjects(v, testPrefix, testID), opts), v, s
}

func always(kind faultfs.Kind, fault faultfs.Fault) func(faultfs.Op) faultfs.Fault {
	return func(op faultfs.Op) faultfs.Fault {
		if op.Kind == kind {
			return fault
		}
		return faultfs.Fault{}
	}
}

func TestAPassingFaultCostsNoWrite(t *testing.T) {
	for name, fault := range faultModes {
		synctest.Test(t, func(t *testing.T) {
			l, v, s := startObjects(t, Options{})
			var ops atomic.Int64
			v.Inject(func(faultfs.Op) faultfs.Fault {
				if ops.Add(1)%3 == 1 {
					return fault
				}
				return faultfs.Fault{}
			})
			want, _ := fill(t, l, 20)
			if l.Stats().Failures == 0 {
				t.Fatalf("%s: no failure was counted", name)
			}
			wantReplay(t, s.place(), fence(t, s.place()), want...)
		})
	}
}

// A put that the log gave up on lands before the repair, after it, or never.
func TestAFailedPutStaysCutOff(t *testing.T) {
	for _, lands := range []string{"before", "after", "never", "hung"} {
		t.Run(lands, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, v, s := startObjects(t, Options{})
				put(t, l, atSync, []byte("first"))
				fault, hung := faultfs.Fault{Late: true}, make(chan struct{})
				if lands == "hung" {
					fault = faultfs.Fault{Stall: hung}
				}
				v.Inject(always(faultfs.Create, fault))
				began := time.Now()
				failed := add(t, l, atSync, []byte("failed"))
				synctest.Wait()
				add(t, l, atLog, []byte("carried"))
				queued := add(t, l, atFlush, []byte("queued"))
				for _, e := range []*Entry{failed, queued} {
					wantError(t, "a write", e.Wait(t.Context()), errGaveUp)
				}
				if took := time.Since(began); took < objectTimeout || took > objectTimeout*3/2 {
					t.Fatalf("the log gave up after %v of virtual time", took)
				}
				if lands != "hung" {
					wantError(t, "Broken", l.Broken(), faultfs.ErrInjected)
				}
				whileBroken := beginCopy(t, l)
				time.Sleep(30 * time.Second)
				if close(hung); lands == "before" && v.Land() != 1 {
					t.Fatal("not exactly one put landed")
				}
				v.Inject(nil)
				time.Sleep(2 * time.Second)
				if lands == "after" && v.Land() != 0 {
					t.Fatal("a put landed in a slot that the log had passed")
				}
				must(t, l.Broken())
				put(t, l, atSync, []byte("last"))

				files, err := whileBroken.Files(t.Context())
				must(t, err)
				s.wantRestored(t, files, "first")
				files, err = beginCopy(t, l).Files(t.Context())
				must(t, err)
				s.wantRestored(t, files, "first", "carried", "last")
				wantReplay(t, s.place(), fence(t, s.place()), "first", "carried", "last")
				if cut := slices.ContainsFunc(s.names(t), func(name string) bool {
					return bytes.HasPrefix(s.read(t, name), []byte(cutMagic))
				}); lands != "hung" && cut != (lands == "before") {
					t.Fatalf("a cut was written: %v", cut)
				}
			})
		})
	}
}

func TestALatePutIntoAReleasedSlotIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, v, s := startObjects(t, Options{SegmentBytes: 1})
		v.Inject(always(faultfs.Create, faultfs.Fault{Late: true}))
		failed, err := write(l, atSync, "failed")
		wantError(t, "a write", err, faultfs.ErrInjected)
		failed.Release()
		v.Inject(nil)
		time.Sleep(2 * time.Second)
		put(t, l, atSync, []byte("flushed")).Release()
		put(t, l, atSync, []byte("flushed")).Release()
		if time.Sleep(2 * time.Second); v.Land() != 1 {
			t.Fatalf("the slot was not free among %q", s.names(t))
		}
		put(t, l, atSync, []byte("last"))
		got, err := replayTo(s.place(), fence(t, s.place()))
		if err != nil || slices.Contains(got, "failed") || !slices.Contains(got, "last") {
			t.Fatalf("replayed %q with error %v", got, err)
		}
	})
}

func TestASlowFencerOutrunsABusyWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, v, s := startObjects(t, Options{})
		takes := func(d time.Duration) func(faultfs.Op) faultfs.Fault {
			return func(faultfs.Op) faultfs.Fault {
				time.Sleep(d)
				return faultfs.Fault{}
			}
		}
		v.Inject(takes(time.Millisecond))
		var acked []string
		var writer sync.WaitGroup
		writer.Go(func() {
			for i := range 1000 {
				if _, err := write(l, atSync, fmt.Sprint(i)); err != nil {
					return
				}
				acked = append(acked, fmt.Sprint(i))
			}
		})
		p, inject := s.connect()
		inject(takes(20 * time.Millisecond))
		end := fence(t, p)
		if writer.Wait(); len(acked) > 20+markerInterval {
			t.Fatalf("the writer got %d records in", len(acked))
		}
		wantReplay(t, p, end, acked...)
	})
}

func TestAPausedFencerClaimsNoFreedSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, s := startObjects(t, Options{})
		p, inject := s.connect()
		paused := make(chan struct{})
		inject(func(op faultfs.Op) (f faultfs.Fault) {
			if op.Kind == faultfs.Create && strings.HasSuffix(op.Path, objectSuffix) {
				f.Stall = paused
			}
			return f
		})
		ended := make(chan End)
		go func() {
			end, _ := p.Fence(t.Context())
			ended <- end
		}()
		synctest.Wait()
		fill(t, l, 3)
		want := fence(t, s.place())
		must(t, s.place().Remove(t.Context()))
		if close(paused); <-ended != want {
			t.Fatalf("the paused fencer's end is not %v", want)
		}
	})
}

func TestTinyCommitsReachTheLimitAndReplayInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 30
		l, _, s := startObjects(t, Options{LimitBytes: limit})
		var want []string
		for l.Stats().LiveBytes < limit && len(want) <= maxLiveObjects {
			put(t, l, atSync, []byte("x"))
			want = append(want, "x")
		}
		if stats := l.Stats(); len(want) >= maxLiveObjects || stats.Current != limit/defaultSegmentBytes {
			t.Fatalf("after %d commits, stats are %+v", len(want), stats)
		}
		p, inject := s.connect()
		inject(func(faultfs.Op) faultfs.Fault {
			time.Sleep(20 * time.Millisecond)
			return faultfs.Fault{}
		})
		began := time.Now()
		if wantReplay(t, p, fence(t, p), want...); time.Since(began) > 2*time.Second {
			t.Fatalf("recovery took %v of virtual time", time.Since(began))
		}
	})
}

func TestFetchingAheadIsBounded(t *testing.T) {
	for size, want := range map[int64]int64{1: fetchAheadObjects, fetchAheadBytes / 8: 8, 4 * fetchAheadBytes: 2} {
		synctest.Test(t, func(t *testing.T) {
			var opened atomic.Int64
			v := faultfs.WrapVolume(faultfs.NewObjects())
			v.Inject(func(faultfs.Op) faultfs.Fault {
				opened.Add(1)
				return faultfs.Fault{}
			})
			var yielded, most int64
			for range fetchAll(t.Context(), objectDir{v, testPrefix, testID}, slices.Repeat([]listedObject{{1, size}}, 100)) {
				synctest.Wait()
				most, yielded = max(most, opened.Load()-max(yielded-1, 0)), yielded+1
			}
			if most != want || yielded != 100 {
				t.Fatalf("%d of %d objects of %d bytes were held at once, want %d", most, yielded, size, want)
			}
		})
	}
}

// narrowLink is a store whose readers take turns, each for a kibibyte.
type narrowLink struct {
	volume.Volume
	turn   chan struct{}
	perKiB time.Duration
}

type objectOverLink struct {
	volume.Object
	link   narrowLink
	closed atomic.Bool
}

func (l narrowLink) Open(ctx context.Context, name string) (volume.Object, error) {
	o, err := l.Volume.Open(ctx, name)
	return &objectOverLink{Object: o, link: l}, err
}

func (o *objectOverLink) ReadAt(p []byte, offset int64) (int, error) {
	for range len(p) >> 10 {
		o.link.turn <- struct{}{}
		closed := o.closed.Load()
		if !closed {
			time.Sleep(o.link.perKiB)
		}
		if <-o.link.turn; closed {
			return 0, os.ErrClosed
		}
	}
	return o.Object.ReadAt(p, offset)
}

func (o *objectOverLink) Close() error {
	o.closed.Store(true)
	return nil
}

func TestAReplayNeedsOnlyTheSpeedToFetchOneObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const objectKiB = 32
		l, _, s := startObjects(t, Options{})
		var want []string
		for i := range 2 * fetchAheadObjects {
			want = append(want, string(payload(i, objectKiB<<10)))
			put(t, l, atSync, []byte(want[i]))
		}
		end := fence(t, s.place())
		taking := func(perObject time.Duration) Place {
			return InObjects(narrowLink{s.files, make(chan struct{}, 1), perObject / objectKiB}, testPrefix, testID)
		}
		wantReplay(t, taking(objectTimeout/16), end, want...)
		wantReplay(t, taking(objectTimeout/2), end, want...)
		_, err := replayTo(taking(2*objectTimeout), end)
		wantError(t, "a replay with no time for even one", err, context.DeadlineExceeded)
	})
}

func TestRemovalsThatFailHoldNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, v, s := startObjects(t, Options{SegmentBytes: 512})
		v.Inject(always(faultfs.Remove, faultfs.Fault{Err: faultfs.ErrInjected}))
		_, entries := fill(t, l, 20)
		for _, e := range entries {
			e.Release()
		}
		if time.Sleep(time.Minute); l.Stats().LiveBytes > 512 || len(s.names(t)) < 20 {
			t.Fatalf("stats are %+v with %d objects", l.Stats(), len(s.names(t)))
		}
		v.Inject(nil)
		if time.Sleep(2 * janitorDelay); len(s.names(t)) > 4 {
			t.Fatalf("%q remain", s.names(t))
		}
	})
}

// sampleObjects returns a fenced log with a cut, a copy of it, and its records.
func sampleObjects(t *testing.T) (s site, disk *faultfs.Mem, want []string) {
	synctest.Test(t, func(t *testing.T) {
		s = objectSite(faultfs.NewObjects())
		v := faultfs.WrapVolume(s.files)
		l, err := objectPlace{objectDir{v, testPrefix, testID}}.create(t.Context(), salt{1, 2, 3}, Options{})
		must(t, err)
		put(t, l, atSync, []byte("first"))
		v.Inject(always(faultfs.Create, faultfs.Fault{Late: true}))
		failed := add(t, l, atSync, []byte("failed"))
		synctest.Wait()
		add(t, l, atLog, []byte("carried"))
		add(t, l, atLog, []byte("carried too"))
		wantError(t, "a write", failed.Wait(t.Context()), errGaveUp)
		v.Land()
		v.Inject(nil)
		time.Sleep(time.Second)
		put(t, l, atSync, []byte("last"))
		must(t, l.Close(t.Context()))
		files, err := s.place().EndedFiles(t.Context(), fence(t, s.place()))
		must(t, err)
		disk = s.restore(t, files)
	})
	return s, disk, []string{"first", "carried", "carried too", "last"}
}

const goldenObjects = "testdata/v1-objects"

func TestGoldenObjects(t *testing.T) {
	s, disk, want := sampleObjects(t)
	written := map[string][]byte{boundsName: load(t, disk, path.Join(testDir, boundsName))}
	for _, name := range s.names(t) {
		written[name] = s.read(t, name)
	}
	for name, data := range written {
		if *update {
			must(t, os.WriteFile(path.Join(goldenObjects, name), data, 0o644))
		}
		if golden, err := os.ReadFile(path.Join(goldenObjects, name)); err != nil || !bytes.Equal(data, golden) {
			t.Errorf("%s is no longer written as it was: %v", name, err)
		}
	}
	wantReplay(t, InObjects(volume.OnFS(volume.Local(), "."), goldenObjects, testID), End{}, want...)
	wantReplay(t, InDir(volume.Local(), goldenObjects, testID, false), End{}, want...)
}

func TestEveryByteOfAnObjectIsChecked(t *testing.T) {
	_, disk, want := sampleObjects(t)
	for _, name := range []string{boundsName, objectName(1), objectName(2), objectName(4), objectName(5)} {
		file := path.Join(testDir, name)
		for offset := range load(t, disk, file) {
			for _, edit := range []func([]byte) []byte{flip(offset), func(b []byte) []byte { return b[:offset] }} {
				damaged := edited(t, disk, file, edit)
				_, err := collect(replay, damaged)
				if damage, ok := errors.AsType[*DamageError](err); !ok || damage.File != file {
					t.Fatalf("with damage to %s at %d, Replay gives %v", name, offset, err)
				}
				got, losses, err := salvage(damaged)
				if err != nil || len(losses) == 0 || len(got) < len(want)-2 {
					t.Fatalf("with damage to %s at %d, salvaged %q with %v and error %v", name, offset, got, losses, err)
				}
			}
		}
	}
}

func TestNewerObjectsAreRefused(t *testing.T) {
	_, disk, _ := sampleObjects(t)
	for _, name := range []string{boundsName, objectName(1)} {
		newer := edited(t, disk, path.Join(testDir, name), func(b []byte) []byte {
			le.PutUint32(b[8:], FormatVersion+1)
			le.PutUint32(b[44:], crc32.Update(idSeed(testID), castagnoli, b[:44]))
			return b
		})
		_, err := collect(replay, newer)
		wantError(t, "Replay", err, errUnsupported)
		wantError(t, "CheckVersion", CheckVersion(newer, testDir, testID, func([]byte) error { return nil }), errUnsupported)
	}
}

// FuzzReplayObjects overwrites and cuts one file of the golden log. Replay must give
// all of it or an error, and Salvage must own up to whatever it gets wrong.
func FuzzReplayObjects(f *testing.F) {
	disk := faultfs.NewMem()
	must(f, disk.MkdirAll(testDir))
	names := []string{boundsName, objectName(1), objectName(2), objectName(3), objectName(4), objectName(5)}
	for i, name := range names {
		data := load(f, volume.Local(), path.Join(goldenObjects, name))
		store(f, disk, path.Join(testDir, name), data)
		f.Add(uint8(i), uint16(52), uint16(0), []byte{0xff, 0xff, 0xff, 0xff})
		f.Add(uint8(i+1), uint16(0), uint16(i), data)
	}
	all, err := collect(replay, disk)
	must(f, err)
	f.Fuzz(func(t *testing.T, file uint8, offset, cut uint16, patch []byte) {
		damaged := edited(t, disk, path.Join(testDir, names[int(file)%len(names)]), func(b []byte) []byte {
			copy(b[int(offset)%len(b):], patch)
			return b[:len(b)-int(cut)%(len(b)+1)]
		})
		salvaged, losses, err := salvage(damaged)
		if err != nil || len(losses) == 0 && !slices.Equal(salvaged, all) {
			t.Fatalf("salvaged %q with losses %+v and error %v", salvaged, losses, err)
		}
		got, err := collect(replay, damaged)
		if !slices.Equal(got, all[:len(got)]) || (err == nil) != (len(losses) == 0) || err == nil && len(got) != len(all) {
			t.Fatalf("replayed %q with error %v; losses are %+v", got, err, losses)
		}
	})
}
