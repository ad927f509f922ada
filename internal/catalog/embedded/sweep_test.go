package embedded

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/volume"
)

const sweepCommits = 8

// model is what a store should hold.
type model map[string]catalog.Item

func (m model) after(txn catalog.Txn, version catalog.Version) model {
	m = maps.Clone(m)
	for _, w := range txn.Then {
		if m[w.Key] = (catalog.Item{Key: w.Key, Value: w.Value, Version: version}); w.Value == nil {
			delete(m, w.Key)
		}
	}
	return m
}

func modelOf(s *Store) (model, error) {
	items, _, err := s.Read(context.Background(), "")
	m := model{}
	for _, it := range items {
		m[it.Key] = it
	}
	return m, err
}

func sweepTxn(i int) catalog.Txn {
	return catalog.Txn{Then: []catalog.Write{
		{Key: fmt.Sprint("own", i), Value: []byte(strings.Repeat("x", 100+i%3*300))},
		{Key: "shared", Value: fmt.Append(nil, i)},
		{Key: fmt.Sprint("own", i-3)},
	}}
}

// workload makes a store, commits, restarts it and commits more, retrying what
// fails. It tells allow which states the disk may recover to from then on.
func workload(t *testing.T, disk volume.FS, allow func(...model)) {
	want, revision := model{}, catalog.Version(0)
	allow(want)
	for half := range 2 {
		s := retry(t, func() (*Store, error) { return open(small(disk), createIfMissing) })
		for i := range sweepCommits / 2 {
			txn := sweepTxn(half*sweepCommits/2 + i)
			allow(want, want.after(txn, revision+1))
			version, err := s.Commit(t.Context(), txn)
			if unknown, ok := errors.AsType[*catalog.UnknownOutcome](err); ok {
				version = retry(t, func() (catalog.Version, error) { return unknown.Settle(t.Context()) })
			}
			if version != 0 {
				want, revision = want.after(txn, version), version
			}
			allow(want)
			if got := retry(t, func() (model, error) { return modelOf(s) }); !reflect.DeepEqual(got, want) {
				t.Errorf("after version %d (%v), read %v, want %v", version, err, got, want)
			}
			synctest.Wait() // compactions finish, so that each step has its own number
		}
		check(s.Close())
	}
}

func retry[T any](t *testing.T, try func() (T, error)) T {
	for tries := 0; ; tries++ {
		result, err := try()
		if err == nil {
			return result
		}
		if errors.Is(err, ErrDamaged) || tries == 100 {
			t.Fatalf("after %d retries: %v", tries, err)
		}
	}
}

func wantRecovery(t *testing.T, what string, mem *faultfs.Mem, mode openMode, allowed []model) {
	s, err := open(small(mem), mode)
	got := model{}
	if err == nil {
		got = must(modelOf(s))
		check(s.Close())
	} else if !errors.Is(err, ErrMissing) || mode == createIfMissing {
		t.Fatalf("%s: %v", what, err)
	}
	for _, want := range allowed {
		if reflect.DeepEqual(got, want) {
			return
		}
	}
	t.Fatalf("%s: recovered %v, want one of %v", what, got, allowed)
}

func TestFailureAtEveryStep(t *testing.T) {
	for name, fault := range map[string]faultfs.Fault{
		"before": {Err: faultfs.ErrInjected}, "after": {After: true}, "short": {Short: true}, "panic": {Panic: true},
	} {
		t.Run(name, func(t *testing.T) {
			for step, reached := int64(1), true; reached && !t.Failed(); step++ {
				bubble(t, func(t *testing.T) {
					mem := faultfs.NewMem()
					disk := faultfs.Wrap(mem)
					var steps atomic.Int64
					disk.Inject(func(op faultfs.Op) faultfs.Fault {
						if fault.Short && op.Kind != faultfs.Read && op.Kind != faultfs.Write || steps.Add(1) != step {
							return faultfs.Fault{}
						}
						t.Logf("step %d fails: %v", step, op)
						return fault
					})
					var last []model
					checked := false
					workload(t, disk, func(allowed ...model) {
						// The first answer after the fault must already be durable.
						if last = allowed; len(allowed) == 1 && steps.Load() >= step && !checked {
							checked = true
							wantRecovery(t, "power cut", mem.Crash(uint64(step)), readOnly, allowed)
						}
					})
					wantRecovery(t, "power cut at the end", mem.Crash(uint64(step)), readOnly, last)
					if n := mem.OpenFiles(); n != 0 {
						t.Errorf("%d files left open", n)
					}
					reached = steps.Load() >= step
				})
			}
		})
	}
}

// crashEverywhere runs the workload, then recovers from the state the disk was
// in before each step that could change it.
func crashEverywhere(t *testing.T, powerCuts uint64, decide func() faultfs.Fault) {
	type moment struct {
		op      faultfs.Op
		mem     *faultfs.Mem
		allowed []model
	}
	var (
		mu      sync.Mutex
		allowed []model
		moments []moment
	)
	mem := faultfs.NewMem()
	disk := faultfs.Wrap(mem)
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		mu.Lock()
		defer mu.Unlock()
		if !op.Kind.Mutates() {
			return faultfs.Fault{}
		}
		moments = append(moments, moment{op, mem.Clone(), allowed})
		return decide()
	})
	workload(t, disk, func(now ...model) {
		mu.Lock()
		defer mu.Unlock()
		allowed = now
	})
	for i, m := range moments {
		for seed := uint64(i) * powerCuts; seed < uint64(i+1)*powerCuts; seed++ {
			wantRecovery(t, fmt.Sprintf("power cut with seed %d before %v", seed, m.op), m.mem.Crash(seed), createIfMissing, m.allowed)
		}
		// What a start after kill -9 shows must then outlast a power cut.
		what := fmt.Sprintf("kill -9 before step %d, %v", i, m.op)
		wantRecovery(t, what, m.mem, readOnly, m.allowed)
		s := must(open(small(m.mem), createIfMissing))
		shown := must(modelOf(s))
		wantRecovery(t, what+", then a power cut", m.mem.Crash(uint64(i)), mustExist, []model{shown})
		check(s.Close())
	}
}

func TestCrashAtEveryStep(t *testing.T) {
	bubble(t, func(t *testing.T) { crashEverywhere(t, 4, func() faultfs.Fault { return faultfs.Fault{} }) })
}

func TestCrashAmidRepeatedFailures(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			bubble(t, func(t *testing.T) {
				crashEverywhere(t, 1, func() faultfs.Fault {
					if rng.IntN(20) > 0 {
						return faultfs.Fault{}
					}
					return []faultfs.Fault{{Err: faultfs.ErrInjected}, {After: true}, {Short: true}}[rng.IntN(3)]
				})
			})
		})
	}
}
