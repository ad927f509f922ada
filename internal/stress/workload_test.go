package stress

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/internal/stress/rig"
	"tabletd/server"
	"tabletd/thrift"
)

func wantWrong(t *testing.T, err error, says string) {
	t.Helper()
	if says == "" && err != nil || says != "" && (!errors.Is(err, rig.ErrWrong) || !strings.Contains(err.Error(), says)) {
		t.Errorf("the error is %v, and should say %q", err, says)
	}
}

func TestSumsCatch(t *testing.T) {
	// Additions 0 to 19 were acknowledged, 20 and 21 are in doubt, and 20 was once seen.
	for name, c := range map[string]struct {
		times map[int]uint64
		says  string
	}{
		"nothing":            {nil, ""},
		"a late landing":     {map[int]uint64{21: 1}, ""},
		"lost":               {map[int]uint64{14: 0}, "lost: addition 14 "},
		"doubled":            {map[int]uint64{15: 2}, "addition 15 was applied 2 times"},
		"lost and doubled":   {map[int]uint64{3: 0, 4: 2}, "lost: addition 3 "},
		"doubled in doubt":   {map[int]uint64{21: 2}, "addition 21 was applied 2 times"},
		"found, then absent": {map[int]uint64{20: 0}, "lost: addition 20 "},
		"never sent":         {map[int]uint64{22: 1}, "invented"},
		"in an unknown row":  {map[int]uint64{30: 1}, "invented"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &sums{layout: 42, acknowledged: append(slices.Repeat([]bool{true}, 20), false, false)}
			judge := func(changed map[int]uint64) error {
				table := map[string]uint64{}
				for n := range 31 {
					times, ok := changed[n]
					if !ok && n <= 20 {
						times = 1
					}
					for _, m := range s.addition(n) {
						amount, _ := strconv.ParseUint(string(m.Updates[0].Value), 10, 64)
						table[string(m.Row)] += times * amount
					}
				}
				_, _, err := s.judge(func(yield func(*cell.Entry, error) bool) {
					for row, sum := range table {
						if sum > 0 && !yield(&cell.Entry{Key: cell.Key{Row: []byte(row)}, Value: strconv.AppendUint(nil, sum, 10)}, nil) {
							return
						}
					}
				})
				return err
			}
			must(t, judge(nil))
			wantWrong(t, judge(c.times), c.says)
		})
	}
}

func TestHistoriesAreJudged(t *testing.T) {
	none, a, b, c := value{}, value{1, 1}, value{1, 2}, value{2, 3}
	const illegal = "not linearizable"
	for name, h := range map[string]struct {
		history []access
		says    string
	}{
		"a read within a swap":       {[]access{{wasRead, none, none, 2, 3}, {accepted, none, a, 1, 4}, {wasRead, a, none, 5, 6}}, ""},
		"a stale read":               {[]access{{accepted, none, a, 1, 2}, {wasRead, none, none, 3, 4}, {wasRead, a, none, 5, 6}}, illegal},
		"a lost swap":                {[]access{{accepted, none, a, 1, 2}, {wasRead, none, none, 3, 4}}, illegal},
		"two winners":                {[]access{{accepted, none, a, 1, 3}, {accepted, none, b, 2, 4}, {wasRead, b, none, 5, 6}}, illegal},
		"a stale rejection":          {[]access{{accepted, none, a, 1, 2}, {rejected, a, c, 3, 4}, {wasRead, a, none, 5, 6}}, illegal},
		"a rejected swap is read":    {[]access{{rejected, none, a, 1, 2}, {wasRead, a, none, 3, 4}}, illegal},
		"unknown, and never applied": {[]access{{unknown, none, a, 1, 2}, {accepted, none, b, 3, 4}, {wasRead, b, none, 5, 6}}, ""},
		"unknown, and applied late":  {[]access{{unknown, none, a, 1, 2}, {wasRead, none, none, 3, 4}, {rejected, none, b, 5, 6}, {wasRead, a, none, 7, 8}}, ""},
		"unknown, applied, undone":   {[]access{{unknown, none, a, 1, 2}, {wasRead, a, none, 3, 4}, {wasRead, none, none, 5, 6}}, illegal},
		"unknown, seen, then lost":   {[]access{{unknown, none, a, 1, 2}, {rejected, none, b, 3, 4}, {wasRead, none, none, 5, 6}}, illegal},
		"unknown, over a winner":     {[]access{{unknown, none, a, 1, 2}, {accepted, none, b, 3, 4}, {wasRead, a, none, 5, 6}}, illegal},
	} {
		t.Run(name, func(t *testing.T) { wantWrong(t, checkHistory(h.history, time.Minute), h.says) })
	}
}

func TestACheckerThatRunsOutOfTimeDoesNotPass(t *testing.T) {
	// It would have to try every subset of these reads before it gave up on the last.
	history := slices.Repeat([]access{{outcome: wasRead, began: 1, ended: 2}}, 60)
	history = append(history, access{outcome: wasRead, from: value{1, 1}, began: 3, ended: 4})
	if err := checkHistory(history, time.Millisecond); err == nil || !strings.Contains(err.Error(), "could not order") {
		t.Errorf("got %v", err)
	}
}

// A server with empty tables plays one that has missed the later writes.
func TestWorkloadCatchesAStaleServer(t *testing.T) {
	ctx := t.Context()
	start := func() *thrift.Client {
		s, err := server.Start(ctx, server.Options{DataDir: "/data", FS: faultfs.NewMem(), SharedSecret: "secret", Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		t.Cleanup(func() { must(t, s.Shutdown(context.WithoutCancel(ctx))) })
		c, err := thrift.Dial(ctx, s.Address(), thrift.Options{SharedSecret: "secret"})
		must(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	// The last run has no stale call, and passes.
	for i, says := range []string{"50 lost", "lost: addition", "stale", "not linearizable", "not linearizable", ""} {
		w, current, stale := NewWorkload(7), start(), start()
		must(t, errors.Join(w.Create(ctx, current), w.Create(ctx, stale)))
		u := w.NewUser()
		calls := u.StaleCalls()
		must(t, u.Advance(ctx, current))
		var callErr error
		for n, call := range calls {
			if n == i && says != "" {
				callErr = call(ctx, stale)
			} else {
				must(t, call(ctx, current))
			}
		}
		_, err := w.Verify(ctx, current)
		wantWrong(t, errors.Join(callErr, err), says)
	}
}
