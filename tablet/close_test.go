package tablet

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// spillingStore owes a minc for as long as it has a spill.
type spillingStore struct {
	*world
	spilled atomic.Bool
	// afterOwed, if set, runs once, between the look for a minc and its answer.
	afterOwed atomic.Pointer[func()]
}

func (s *spillingStore) Owed(spill bool) (uint64, bool) {
	owed := !spill && s.spilled.Load()
	if !spill {
		if do := s.afterOwed.Swap(nil); do != nil {
			(*do)()
		}
	}
	return 0, owed
}

func (s *spillingStore) Write(ctx context.Context, f Flush) (Written, error) {
	if !f.Spill {
		return nil, errBroken
	}
	s.spilled.Store(true)
	return s.world.Write(ctx, f)
}

// S2. A spill moves writes from memory to the record, and must not slip between
// a close's looks at the two.
func TestASpillIsNeverTakenForAFlush(t *testing.T) {
	run(t, func(t *testing.T, w *world) {
		store := &spillingStore{world: w}
		w.tablet.store = store
		w.must(w.put("a"))
		if err := w.tablet.Mincs().Flush(t.Context(), false); err == nil {
			t.Fatal("the minc worked")
		}
		spill := func() { w.tablet.Mincs().Relieve(); synctest.Wait() }
		store.afterOwed.Store(&spill)
		if _, needed := w.tablet.unflushed(); !store.spilled.Load() || !needed {
			t.Fatalf("spilled: %v; a close must flush: %v", store.spilled.Load(), needed)
		}
	})
}
