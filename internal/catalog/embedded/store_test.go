package embedded

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/storetest"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

func TestContract(t *testing.T) {
	t.Run("local", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) catalog.Store { return must(Create(volume.Local(), t.TempDir()+"/catalog")) })
	})
	t.Run("compacting", func(t *testing.T) {
		storetest.Run(t, func(*testing.T) catalog.Store { return must(open(small(faultfs.NewMem()), createIfMissing)) })
	})
}

func start() (*faultfs.Mem, *faultfs.FS, *Store) {
	mem := faultfs.NewMem()
	disk := faultfs.Wrap(mem)
	return mem, disk, must(Create(disk, dir))
}

func TestOpeningNothingChangesNothing(t *testing.T) {
	mem := faultfs.NewMem()
	for _, open := range []func(volume.FS, string) (*Store, error){Open, OpenReadOnly} {
		if _, err := open(mem, dir); !errors.Is(err, ErrMissing) {
			t.Errorf("got %v, want ErrMissing", err)
		}
	}
	if entries := must(mem.ReadDir("/")); len(entries) > 0 {
		t.Errorf("made %v", entries)
	}
}

func TestCreateKeepsAnExistingStore(t *testing.T) {
	mem, _, s := start()
	must(s.Commit(t.Context(), put("a", "")))
	check(s.Close())
	s = must(Create(mem, dir))
	wantKeys(t, s, "a")
	check(s.Close())
}

func TestReadOnlyWritesNothing(t *testing.T) {
	_, disk, s := start()
	must(s.Commit(t.Context(), put("a", "")))
	check(s.Close())
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind.Mutates() {
			t.Errorf("read-only store did %v", op)
		}
		return faultfs.Fault{}
	})
	s = must(OpenReadOnly(disk, dir))
	_, err := s.Commit(t.Context(), put("b", ""))
	wantNotApplied(t, err, errReadOnly)
	wantKeys(t, s, "a")
	check(s.Close())
}

func TestFailedSyncDoesNotCostTheNextWrite(t *testing.T) {
	mem, disk, s := start()
	disk.Inject(onJournal(faultfs.Sync, faultfs.Fault{Err: syscall.EIO}))
	_, err := s.Commit(t.Context(), put("doubted", "1"))
	unknown := wantUnknown(t, err)
	if !errors.Is(err, syscall.EIO) {
		t.Errorf("%v does not name its cause", err)
	}
	disk.Inject(nil)
	must(s.Commit(t.Context(), put("next", "2")))
	if version := must(unknown.Settle(t.Context())); version != 1 {
		t.Errorf("settled at %d, though the record was there to read", version)
	}
	for seed := range uint64(10) {
		wantStoredKeys(t, mem.Crash(seed), "doubted next")
	}
	check(s.Close())
}

func TestEachDoubtKeepsItsOwnFate(t *testing.T) {
	_, disk, s := start()
	events := s.Watch(t.Context(), "", 0)
	var doubts []*catalog.UnknownOutcome
	for i, fault := range []faultfs.Fault{{Short: true}, {After: true}, {Panic: true}} {
		disk.Inject(onJournal(faultfs.Write, fault))
		_, err := s.Commit(t.Context(), put(strconv.Itoa(i), ""))
		doubts = append(doubts, wantUnknown(t, err))
	}
	disk.Inject(nil)
	must(s.Commit(t.Context(), put("last", "")))
	for i, want := range []catalog.Version{0, 1, 0} {
		if got := must(doubts[i].Settle(t.Context())); got != want {
			t.Errorf("commit %d settled at %d, want %d", i, got, want)
		}
	}
	if got := (<-events).Writes[0].Key + " " + (<-events).Writes[0].Key; got != "1 last" {
		t.Errorf("watched %q", got)
	}
	wantKeys(t, s, "1 last")
	check(s.Close())
}

func TestFullDisk(t *testing.T) {
	mem, _, s := start()
	must(s.Commit(t.Context(), put("a", "")))
	mem.SetCapacity(0)
	_, err := s.Commit(t.Context(), put("b", ""))
	unknown := wantUnknown(t, err)
	_, err = s.Commit(t.Context(), put("c", ""))
	wantNotApplied(t, err, syscall.ENOSPC)
	if _, _, err := s.Read(t.Context(), ""); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Read with a write unsettled: %v", err)
	}
	if _, err := unknown.Settle(t.Context()); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Settle: %v", err)
	}
	mem.SetCapacity(-1)
	wantKeys(t, s, "a")
	must(s.Commit(t.Context(), put("d", "")))
	check(s.Close())
	wantStoredKeys(t, mem, "a d")
}

// queueBehindAStall runs commits so that they wait, in order, for one group.
func queueBehindAStall(t *testing.T, disk *faultfs.FS, s *Store, then func(faultfs.Op) faultfs.Fault, commits ...func()) {
	release := make(chan struct{})
	disk.Inject(onJournal(faultfs.Sync, faultfs.Fault{Stall: release}))
	var wg sync.WaitGroup
	for _, commit := range append([]func(){func() { must(s.Commit(t.Context(), put("first", ""))) }}, commits...) {
		wg.Go(commit)
		synctest.Wait()
	}
	disk.Inject(then)
	close(release)
	wg.Wait()
}

func TestWaitingCommitsShareASync(t *testing.T) {
	bubble(t, func(t *testing.T) {
		_, disk, s := start()
		var commits []func()
		for i := range catalog.Version(500) {
			txn := put("chain", "")
			if i > 0 {
				txn.If = []catalog.Condition{{Key: "chain", Version: i + 1}}
			}
			commits = append(commits, func() {
				if version, err := s.Commit(t.Context(), txn); version != i+2 {
					t.Errorf("commit %d got version %d, %v", i, version, err)
				}
			})
		}
		var syncs atomic.Int32
		queueBehindAStall(t, disk, s, func(op faultfs.Op) faultfs.Fault {
			if op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".log") {
				syncs.Add(1)
			}
			return faultfs.Fault{}
		}, commits...)
		if syncs.Load() != 1 {
			t.Errorf("%d syncs of the journal, want 1", syncs.Load())
		}
		check(s.Close())
	})
}

func TestNoConflictWithALostWrite(t *testing.T) {
	bubble(t, func(t *testing.T) {
		_, disk, s := start()
		txn := put("k", "")
		txn.If = []catalog.Condition{{Key: "k"}}
		var winner, loser error
		queueBehindAStall(t, disk, s, onJournal(faultfs.Write, faultfs.Fault{Err: syscall.EIO}),
			func() { _, winner = s.Commit(t.Context(), txn) },
			func() { _, loser = s.Commit(t.Context(), txn) })
		if version := must(wantUnknown(t, winner).Settle(t.Context())); version != 0 {
			t.Errorf("settled at %d", version)
		}
		wantNotApplied(t, loser, syscall.EIO)
		check(s.Close())
	})
}

func inASecond(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestHungDisk(t *testing.T) {
	bubble(t, func(t *testing.T) {
		_, disk, s := start()
		release := make(chan struct{})
		disk.Inject(onJournal(faultfs.Sync, faultfs.Fault{Stall: release}))
		_, err := s.Commit(inASecond(t), put("started", ""))
		unknown := wantUnknown(t, err)
		_, err = s.Commit(inASecond(t), put("queued", ""))
		wantNotApplied(t, err, context.DeadlineExceeded)
		if _, _, err := s.Read(inASecond(t), ""); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Read: %v", err)
		}
		if _, err := unknown.Settle(inASecond(t)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Settle: %v", err)
		}
		close(release)
		if version := must(unknown.Settle(t.Context())); version != 1 {
			t.Errorf("settled at %d, want 1", version)
		}
		wantKeys(t, s, "started")
		check(s.Close())
	})
}

func TestCommitIsWithdrawnFromAHungReopen(t *testing.T) {
	bubble(t, func(t *testing.T) {
		_, disk, s := start()
		disk.Inject(onJournal(faultfs.Write, faultfs.Fault{After: true}))
		_, err := s.Commit(t.Context(), put("doubted", ""))
		_ = wantUnknown(t, err)
		release := make(chan struct{})
		disk.Inject(onJournal(faultfs.Read, faultfs.Fault{Stall: release}))
		_, err = s.Commit(inASecond(t), put("withdrawn", ""))
		wantNotApplied(t, err, context.DeadlineExceeded)
		close(release)
		synctest.Wait()
		wantKeys(t, s, "doubted")
		check(s.Close())
	})
}

func TestCloseGivesUpOnAHungDisk(t *testing.T) {
	bubble(t, func(t *testing.T) {
		mem, disk, s := start()
		release := make(chan struct{})
		disk.Inject(onJournal(faultfs.Write, faultfs.Fault{Stall: release}))
		outcome := make(chan error)
		go func() {
			_, err := s.Commit(t.Context(), put("k", ""))
			outcome <- err
		}()
		synctest.Wait()
		if s.Close() == nil {
			t.Error("Close reported success")
		}
		_ = wantUnknown(t, <-outcome)
		disk.Inject(func(op faultfs.Op) faultfs.Fault {
			if op.Kind != faultfs.Close {
				t.Errorf("%v after Close", op)
			}
			return faultfs.Fault{}
		})
		close(release)
		synctest.Wait()
		if n := mem.OpenFiles(); n != 0 {
			t.Errorf("%d files left open", n)
		}
	})
}

func TestPanicInABackgroundCompaction(t *testing.T) {
	bubble(t, func(t *testing.T) {
		mem := faultfs.NewMem()
		disk := faultfs.Wrap(mem)
		s := must(open(small(disk), createIfMissing))
		var tries atomic.Int32
		disk.Inject(func(op faultfs.Op) faultfs.Fault {
			if strings.HasSuffix(op.Path, ".ldb") {
				tries.Add(1)
				return faultfs.Fault{Panic: true}
			}
			return faultfs.Fault{}
		})
		must(s.Commit(t.Context(), put("a", "")))
		// The first fills the journal, and the second has to wait for its compaction.
		for range 2 {
			if tries.Load() == 0 {
				_, _ = s.Commit(t.Context(), put("a", strings.Repeat("x", 1000)))
				time.Sleep(time.Hour)
			}
		}
		if tries.Load() != 1 || mem.OpenFiles() != 0 {
			t.Errorf("%d tries and %d open files, want one and none", tries.Load(), mem.OpenFiles())
		}
		disk.Inject(nil)
		must(s.Commit(t.Context(), put("b", "")))
		check(s.Close())
		wantStoredKeys(t, mem, "a b")
	})
}

func TestWatchClosesRatherThanSkips(t *testing.T) {
	mem, _, s := start()
	value := strings.Repeat("x", 1<<20)
	var last catalog.Version
	for range maxHistoryBytes / len(value) {
		last = must(s.Commit(t.Context(), put("k", value)))
	}
	if e, ok := <-s.Watch(t.Context(), "", 0); ok {
		t.Errorf("watched version %d, though version 1 is forgotten", e.Version)
	}
	if e := <-s.Watch(t.Context(), "", 1); e.Version != 2 {
		t.Errorf("watched version %d, want 2", e.Version)
	}
	check(s.Close())
	s = must(Open(mem, dir))
	if e, ok := <-s.Watch(t.Context(), "", last-1); ok {
		t.Errorf("watched version %d from before the store was opened", e.Version)
	}
	check(s.Close())
}

func BenchmarkCommit(b *testing.B) {
	for _, writers := range []int{1, 10000} {
		b.Run(fmt.Sprintf("writers=%d", writers), func(b *testing.B) {
			s := must(Create(volume.Local(), b.TempDir()))
			value := strings.Repeat("x", 300)
			for b.Loop() {
				var wg sync.WaitGroup
				for i := range writers {
					wg.Go(func() { must(s.Commit(b.Context(), put(strconv.Itoa(i), value))) })
				}
				wg.Wait()
			}
			check(s.Close())
		})
	}
}
