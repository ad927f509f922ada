package iterator

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestFaultModes(t *testing.T) {
	tb := newTable(t, "a@1 b@1")
	for settings, passed := range map[string]int{"": 0, "after=1": 1, "after=5": 2, "mode=panic after=1": 1} {
		got, err := readAll(mustBuild(t, scopes["minc"], FaultClass+" message=boom "+settings, tb))
		e := asError(t, err)
		if wantError(t, e, "boom"); len(got) != passed || e.Panicked != (settings == "mode=panic after=1") || e.Redacted() != e.Error() {
			t.Errorf("%q: %d entries, then %v", settings, len(got), e)
		}
	}
	for _, option := range []string{"mode=crash", "times=-1", "skip=x"} {
		_, err := NewRegistry().Build(scopes["minc"], nil, parseSettings(t, FaultClass+" "+option), tb.source)
		wantError(t, err, "option "+option[:4])
	}

	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := readAll(mustBuild(t, Env{Context: ctx, Scope: Minc}, FaultClass+" mode=stall", tb))
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("stall ended with %v", err)
		}

		it := mustBuild(t, scopes["minc"], FaultClass+" mode=goexit", tb)
		go func() {
			_, err := readAll(it)
			t.Errorf("goexit returned %v", err)
		}()
		synctest.Wait()
	})
}

func TestFaultCounts(t *testing.T) {
	r, tb := NewRegistry(), newTable(t, "r:x:d@1 r:y:d@1")
	build := func(env Env, settings string) Iterator {
		it, err := r.Build(env, nil, parseSettings(t, settings), tb.source)
		must(t, err)
		return it
	}
	// runs takes a letter a run: F fails and p passes.
	runs := func(env Env, settings, want string) {
		t.Helper()
		got := ""
		for range want {
			build(env, settings) // a dry run
			it := build(env, settings)
			_, err := readAll(it)
			if err == nil {
				_, err = readAll(it)
			}
			got += map[bool]string{true: "p", false: "F"}[err == nil]
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", settings, got, want)
		}
	}
	env, once := Env{Scope: Minc, TableID: "1"}, FaultClass+" times=1"
	runs(env, FaultClass, "FFF")
	runs(env, FaultClass+" skip=2 times=3", "ppFFFpp")
	runs(env, FaultClass+` skip=1 times=1 + user.IntersectingIterator columnFamilies=eA==\x0AeQ==`, "pFp")
	runs(env, once, "Fp")
	runs(Env{Scope: Majc, TableID: "1"}, once, "Fp")
	runs(Env{Scope: Minc, TableID: "2"}, once, "Fp")
	runs(env, once, "p")
	build(env, "DevNull")
	runs(env, once, "Fp")
	r.Forget("1")
	if len(r.faults.byStack) != 1 {
		t.Errorf("left after Forget: %v", r.faults.byStack)
	}
	runs(env, once, "Fp")
}
