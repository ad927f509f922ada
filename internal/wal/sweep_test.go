package wal

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
)

// promise is what the log has told its caller about one record.
type promise struct {
	size  int
	level cell.Durability

	acked    bool
	synced   bool // acknowledged, and a sync since
	failed   bool
	banned   bool // refused, or failed and then followed by an acknowledged record
	released bool
}

// model runs a workload, and checks disks against its promises.
type model struct {
	t    *testing.T
	name string
	disk *faultfs.Mem

	mu       sync.Mutex
	created  bool
	promises []promise
	gate     chan struct{} // if not nil, I/O waits for it
	step     int
}

func (m *model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// check replays a disk. An ordinary kill keeps Flush-level records as well.
func (m *model) check(what string, disk *faultfs.Mem, killed bool) []string {
	fail := func(format string, args ...any) {
		m.t.Errorf("%s, %s at step %d: %s", m.name, what, m.step, fmt.Sprintf(format, args...))
	}
	got, err := collect(replay, disk)
	if err != nil && (m.created || !errors.Is(err, os.ErrNotExist)) {
		fail("%v", err)
	}
	present, last := map[int]bool{}, -1
	for _, p := range got {
		number, _, _ := strings.Cut(p, ";")
		i, err := strconv.Atoi(number)
		if err != nil || i <= last || i >= len(m.promises) || p != string(payload(i, m.promises[i].size)) {
			fail("record %.20q after record %d is invented, repeated or out of order", p, last)
			return nil
		}
		present[i], last = true, i
	}
	for i, p := range m.promises {
		owed := p.synced || p.acked && (i < last || killed && p.level == atFlush)
		if owed && !p.released && !present[i] || p.banned && present[i] {
			fail("record %d %+v: present is %v", i, p, present[i])
		}
	}
	return got
}

// checkCrashes tries a power cut, and a kill whose replay a power cut follows.
func (m *model) checkCrashes() {
	seed := uint64(m.step)<<16 + uint64(len(m.name))
	m.check(fmt.Sprint("power cut with seed ", seed), m.disk.Crash(seed), false)
	killed := m.disk.Clone()
	first := m.check("kill", killed, true)
	if second, _ := collect(Verify, killed.Crash(seed)); !slices.Equal(first, second) {
		m.t.Errorf("%s, step %d, seed %d: replayed %.4q, then %.4q", m.name, m.step, seed, first, second)
	}
}

func (m *model) noteSync(before int) {
	for i := range m.promises[:before] {
		m.promises[i].synced = m.promises[i].acked
	}
}

// noteAck takes in that record i is acknowledged; those before batch were settled
// when it was appended.
func (m *model) noteAck(i, batch int) {
	m.promises[i].acked = true
	if m.promises[i].level == atLog {
		m.banFailed(batch)
		return
	}
	m.banFailed(i)
	if m.promises[i].level == atSync {
		m.noteSync(i + 1)
	}
}

func (m *model) banFailed(before int) {
	for i, p := range m.promises[:before] {
		m.promises[i].banned = p.banned || p.failed
	}
}

// batch appends one record, and then the others while the disk is busy with it.
func (m *model) batch(l *Log, entries []*Entry, batch []promise) []*Entry {
	gate, first := make(chan struct{}), len(entries)
	m.locked(func() { m.gate = gate })
	for _, p := range batch {
		i := len(entries)
		m.locked(func() { m.promises = append(m.promises, p) })
		e, err := l.Append(m.t.Context(), p.level, nil, payload(i, p.size))
		entries = append(entries, e)
		m.locked(func() {
			if err != nil {
				m.promises[i].banned = true
			} else if p.level == atLog {
				m.noteAck(i, first)
			}
		})
		synctest.Wait()
	}
	m.locked(func() { m.gate = nil })
	close(gate)
	for i := first; i < len(entries); i++ {
		if entries[i] == nil || batch[i-first].level == atLog {
			continue
		}
		err := entries[i].Wait(m.t.Context())
		if err != nil && !strings.Contains(err.Error(), faultfs.ErrInjected.Error()) {
			m.t.Errorf("%s: %q does not name the cause", m.name, err)
		}
		m.locked(func() {
			if m.promises[i].failed = err != nil; err == nil {
				m.noteAck(i, first)
			}
		})
	}
	synctest.Wait()
	return entries
}

// run plays the workload of a seed, and returns how many steps of I/O it took.
// At each step, plan gives the fault and says whether to try crashes first.
func runModel(t *testing.T, name string, seed uint64, plan func(step int) (faultfs.Fault, bool)) int {
	m := &model{name: name, disk: faultfs.NewMem()}
	synctest.Test(t, func(t *testing.T) {
		m.t = t
		fs := faultfs.Wrap(m.disk)
		fs.Inject(func(faultfs.Op) faultfs.Fault {
			m.mu.Lock()
			defer m.mu.Unlock()
			fault, crash := plan(m.step)
			if crash && !t.Failed() {
				m.checkCrashes()
			}
			m.step++
			fault.Stall = m.gate
			return fault
		})
		if l, err := InDir(fs, testDir, testID, false).Create(t.Context(), Options{SegmentBytes: 2048}); err == nil {
			m.locked(func() { m.created = true })
			m.play(l, rand.New(rand.NewPCG(seed, 0)))
		}
		m.checkCrashes()
		if n := m.disk.OpenFiles(); n != 0 {
			t.Errorf("%s: %d files are left open", name, n)
		}
	})
	return m.step
}

func (m *model) play(l *Log, rng *rand.Rand) {
	var entries []*Entry
	released := 0
	for round := range 9 {
		batch := make([]promise, 1+rng.IntN(5))
		for i := range batch {
			batch[i] = promise{size: rng.IntN(700), level: []cell.Durability{atLog, atFlush, atFlush, atSync}[rng.IntN(4)]}
		}
		if round == 7 {
			batch[0].size = 2500
		}
		entries = m.batch(l, entries, batch)
		switch round % 4 {
		case 1:
			time.Sleep(backgroundSyncDelay) // virtual
		case 2:
			for ; released < len(entries)-2; released++ {
				m.locked(func() { m.promises[released].released = true })
				if entries[released] != nil {
					entries[released].Release()
				}
				synctest.Wait()
			}
		case 3:
			if l.Sync(m.t.Context()) == nil {
				m.locked(func() { m.noteSync(len(entries)) })
			}
		}
		synctest.Wait()
	}
	if l.Close(m.t.Context()) == nil {
		m.noteSync(len(entries))
	}
}

func TestCrashAtEveryStep(t *testing.T) {
	for seed := range uint64(6) {
		runModel(t, fmt.Sprint("seed ", seed), seed, func(int) (faultfs.Fault, bool) { return faultfs.Fault{}, true })
	}
}

func TestFaultAtEveryStep(t *testing.T) {
	const seed, repairSteps = 1, 18
	steps := runModel(t, "no fault", seed, func(int) (faultfs.Fault, bool) { return faultfs.Fault{}, false })
	for mode, fault := range faultModes {
		for at := 0; at < steps && !t.Failed(); at++ {
			runModel(t, fmt.Sprintf("seed %d, fault %s step %d", seed, mode, at), seed, func(step int) (faultfs.Fault, bool) {
				if step == at {
					return fault, false
				}
				// The modes that leave the most different disks get the crashes.
				return faultfs.Fault{}, step > at && step <= at+repairSteps && (mode == "before" || mode == "short")
			})
		}
	}
}

// Faults that fall on repairs too.
func TestFaultsInBursts(t *testing.T) {
	modes := []string{"before", "after", "short", "panic"}
	for seed := uint64(0); seed < 60 && !t.Failed(); seed++ {
		rng := rand.New(rand.NewPCG(seed, 1))
		odds := 4 + rng.IntN(20)
		runModel(t, fmt.Sprint("seed ", seed), seed, func(step int) (faultfs.Fault, bool) {
			if step > 20 && rng.IntN(odds) == 0 {
				return faultModes[modes[rng.IntN(len(modes))]], true
			}
			return faultfs.Fault{}, rng.IntN(4) == 0
		})
	}
}

// sweep runs op once for each fault at each of its steps. Op gets a copy of disk,
// and so does after, as op left it.
func sweep(disk *faultfs.Mem, op func(*faultfs.FS) error, after func(name string, disk *faultfs.Mem, err error)) {
	for mode, fault := range faultModes {
		for at, steps := 0, 1; at < steps; at++ {
			copied := disk.Clone()
			fs := faultfs.Wrap(copied)
			steps = 0
			fs.Inject(func(faultfs.Op) faultfs.Fault {
				if steps++; steps-1 == at {
					return fault
				}
				return faultfs.Fault{}
			})
			err := op(fs)
			after(fmt.Sprintf("fault %s step %d", mode, at), copied, err)
			steps++ // op stops at a fault: go on until one falls past its end
		}
	}
}

func TestFaultAtEveryStepOfReplay(t *testing.T) {
	l, disk, _ := start(t, Options{SegmentBytes: 2048})
	var want []string
	for i := range 8 {
		put(t, l, atFlush, payload(i, 600))
		want = append(want, string(payload(i, 600)))
	}
	var got []string
	sweep(disk.Clone(), func(fs *faultfs.FS) (err error) {
		got, err = collect(replay, fs)
		return err
	}, func(name string, disk *faultfs.Mem, err error) {
		var damage *DamageError
		if errors.As(err, &damage) || errors.Is(err, os.ErrNotExist) || err == nil && !slices.Equal(got, want) {
			t.Fatalf("%s: %d records, error %v", name, len(got), err)
		}
		if n := disk.OpenFiles(); n != 0 {
			t.Fatalf("%s: %d files are left open", name, n)
		}
		wantRecords(t, disk, want...)
		wantRecords(t, disk.Crash(1), want...)
	})
}

func TestFaultAtEveryStepOfRemove(t *testing.T) {
	disk, records := sample(t, true)
	sweep(disk, func(fs *faultfs.FS) error { return InDir(fs, testDir, testID, false).Remove(t.Context()) }, func(name string, disk *faultfs.Mem, failure error) {
		for seed := range uint64(4) {
			crashed := disk.Crash(seed)
			if got, err := collect(Verify, crashed); err == nil && len(got) != len(records) {
				t.Fatalf("%s, seed %d: a part of the log passes for all of it", name, seed)
			}
			if failure != nil {
				must(t, InDir(crashed, testDir, testID, false).Remove(t.Context()))
			}
			if _, err := InDir(crashed.Crash(seed), testDir, testID, false).Size(t.Context()); !errors.Is(err, os.ErrNotExist) {
				t.Fatalf("%s, seed %d: after Remove, Size gives %v", name, seed, err)
			}
		}
	})
}
