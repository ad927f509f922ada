package wal

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/faultfs"
)

func TestFailedSyncCarriesAcknowledgedRecords(t *testing.T) {
	for mode, fault := range faultModes {
		t.Run(mode, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, disk, fs := start(t, Options{})
				put(t, l, atSync, []byte("synced"))
				put(t, l, atFlush, []byte("flushed"))
				put(t, l, atLog, []byte("logged"))
				var oldSyncs atomic.Int64
				fs.Inject(func(op faultfs.Op) faultfs.Fault {
					if op == (faultfs.Op{Kind: faultfs.Sync, Path: testLog.segmentPath(1)}) && oldSyncs.Add(1) == 1 {
						return fault
					}
					return faultfs.Fault{}
				})
				err := add(t, l, atSync, []byte("failed")).Wait(t.Context())
				if err == nil || !strings.Contains(err.Error(), faultfs.ErrInjected.Error()) {
					t.Fatalf("Wait: %v", err)
				}
				put(t, l, atFlush, []byte("later"))
				want := []string{"synced", "flushed", "logged", "later"}
				wantRecords(t, disk.Clone(), want...)
				must(t, l.Close(t.Context()))
				wantRecords(t, disk.Crash(0), want...)
				s, wantBytes := l.Stats(), int64(len(strings.Join(want, ""))+len(want)*recordHeaderBytes)
				if oldSyncs.Load() != 1 || s.Current != 2 || s.Failures != 1 || s.LiveBytes != wantBytes {
					t.Fatalf("%d syncs of the old segment, with %+v", oldSyncs.Load(), s)
				}
			})
		})
	}
}

func TestFailedSegmentIsNotRecycled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, fs := start(t, Options{})
		once(fs, faultfs.Sync, faultModes["before"])
		e := add(t, l, atSync, []byte("failed"))
		if err := e.Wait(t.Context()); !errors.Is(err, faultfs.ErrInjected) {
			t.Fatal(err)
		}
		e.Release()
		synctest.Wait()
		if l.Stats().Oldest != 2 || segmentFiles(t, disk) != 1 {
			t.Fatalf("%d files with %+v", segmentFiles(t, disk), l.Stats())
		}
	})
}

func TestOutage(t *testing.T) {
	outages := map[string]func(faultfs.Op) bool{
		"everything": func(faultfs.Op) bool { return true },
		"syncs":      func(op faultfs.Op) bool { return op.Kind == faultfs.Sync },
		"the range":  func(op faultfs.Op) bool { return op.Path == testLog.rangePath() },
	}
	for name, fails := range outages {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var logged bytes.Buffer
				l, disk, fs := start(t, Options{SegmentBytes: 1024, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
				put(t, l, atFlush, []byte("secret"))
				var ops atomic.Int64
				fs.Inject(func(op faultfs.Op) faultfs.Fault {
					if ops.Add(1); fails(op) {
						return faultfs.Fault{Err: syscall.EIO}
					}
					return faultfs.Fault{}
				})
				if err := add(t, l, atSync, payload(1, 1000)).Wait(t.Context()); !errors.Is(err, syscall.EIO) {
					t.Fatalf("Wait: %v", err)
				}
				for range 600 {
					if _, err := l.Append(t.Context(), atLog, nil, nil); !errors.Is(err, syscall.EIO) || !errors.Is(l.Sync(t.Context()), syscall.EIO) {
						t.Fatalf("Append: %v", err)
					}
					time.Sleep(100 * time.Millisecond)
				}
				synctest.Wait()
				if ops.Load() > 1500 || segmentFiles(t, disk) > 2 {
					t.Errorf("a minute took %d operations and left %d files", ops.Load(), segmentFiles(t, disk))
				}
				fs.Inject(nil)
				time.Sleep(maxRepairDelay)
				synctest.Wait()
				put(t, l, atSync, []byte("again"))
				wantRecords(t, disk.Crash(0), "secret", "again")
				must(t, l.Close(t.Context()))
				if text := logged.String(); strings.Count(text, "\n") > 8 || !strings.Contains(text, syscall.EIO.Error()) ||
					!strings.Contains(text, "goes on") || strings.Contains(text, "secret") {
					t.Errorf("logged:\n%s", text)
				}
			})
		})
	}
}

// There is room for a new segment's header, but never for the record.
func TestRepairsThatDoNotHelpBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, _ := start(t, Options{})
		for range 1000 {
			used, err := InDir(disk, testDir, testID, false).Size(t.Context())
			must(t, err)
			disk.SetCapacity(used + 100)
			e, err := l.Append(t.Context(), atSync, nil, payload(0, 200))
			if err == nil {
				err = e.Wait(t.Context())
			}
			if !errors.Is(err, syscall.ENOSPC) {
				t.Fatal(err)
			}
			time.Sleep(10 * time.Millisecond)
		}
		if s := l.Stats(); s.Current > 30 {
			t.Fatalf("after ten seconds: %+v", s)
		}
	})
}

func TestLogThatFillsTheDiskFreesItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, _ := start(t, Options{})
		disk.SetCapacity(100_000)
		kept := put(t, l, atSync, payload(0, 60_000))
		failed := add(t, l, atSync, payload(1, 60_000))
		if err := failed.Wait(t.Context()); !errors.Is(err, syscall.ENOSPC) {
			t.Fatal(err)
		}
		failed.Release()
		time.Sleep(time.Minute)
		wantRecords(t, disk.Crash(0), string(payload(0, 60_000)))

		kept.Release()
		time.Sleep(3 * maxRepairDelay)
		put(t, l, atSync, []byte("again"))
		wantRecords(t, disk.Crash(0), "again")
	})
}

func TestCloseOnABrokenDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk, fs := start(t, Options{})
		put(t, l, atFlush, []byte("unsynced"))
		fs.Inject(func(op faultfs.Op) faultfs.Fault { return faultfs.Fault{Panic: onSegment(op, faultfs.Sync)} })
		if err := l.Close(t.Context()); err == nil || !strings.Contains(err.Error(), "panic") || disk.OpenFiles() != 0 {
			t.Fatalf("Close: %v, with %d files open", err, disk.OpenFiles())
		}
	})
}

func TestFailedReleaseIsRetried(t *testing.T) {
	for _, kind := range []faultfs.Kind{faultfs.Write, faultfs.Remove} {
		synctest.Test(t, func(t *testing.T) {
			l, disk, fs := start(t, Options{SegmentBytes: 100})
			first := put(t, l, atSync, payload(0, 200))
			put(t, l, atSync, payload(1, 200)).Release()
			time.Sleep(time.Minute)
			fs.Inject(func(op faultfs.Op) faultfs.Fault { return faultfs.Fault{Panic: op.Kind == kind} })
			first.Release()
			synctest.Wait()
			if l.Stats().Failures == 0 || segmentFiles(t, disk) != 2 {
				t.Fatalf("failing %v: %d files with %+v", kind, segmentFiles(t, disk), l.Stats())
			}
			fs.Inject(nil)
			time.Sleep(janitorDelay)
			synctest.Wait()
			if l.Stats().Oldest != 2 || segmentFiles(t, disk) != 1 {
				t.Fatalf("after failing %v: %d files with %+v", kind, segmentFiles(t, disk), l.Stats())
			}
		})
	}
}
