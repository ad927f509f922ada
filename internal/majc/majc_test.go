package majc

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tabletd/minc"
)

func TestPick(t *testing.T) {
	for name, c := range map[string]struct {
		sizes    []int64
		ratio    float64
		maxFiles int
		want     Span
	}{
		"no file":                         {nil, 3, 15, Span{}},
		"one file, whatever the ratio":    {[]int64{5}, 0.5, 1, Span{}},
		"the total only equals the ratio": {[]int64{10, 10, 10}, 3, 15, Span{}},
		"four alike":                      {[]int64{10, 10, 10, 10}, 3, 15, Span{0, 4}},
		"a large old file is left":        {[]int64{10, 10, 10, 10, 100}, 3, 15, Span{0, 4}},
		"small ones behind a large one":   {[]int64{100, 10, 10, 10, 10}, 3, 15, Span{1, 5}},
		"a large one keeps runs apart":    {[]int64{10, 10, 100, 10, 10}, 3, 15, Span{}},
		"too many, none by ratio":         {[]int64{1, 10, 100, 90, 1000}, 3, 4, Span{0, 4}},
		"down to one":                     {[]int64{1, 10, 100}, 3, 1, Span{0, 3}},
		"a cheap run goes first":          {[]int64{1, 1, 1, 1, 50, 50, 50, 50}, 3, 15, Span{0, 4}},
		"unless it saves little":          {[]int64{9, 9, 9, 9, 50, 50, 50, 50}, 3, 15, Span{0, 8}},
		"empty estimates":                 {[]int64{0, 0, 0, 0}, 3, 15, Span{0, 4}},
		"more than one majc reads":        {slices.Repeat([]int64{1}, 100), 3, 15, Span{0, maxInputs}},
	} {
		if got, ok := Pick(c.sizes, c.ratio, c.maxFiles); got != c.want || ok != (c.want.End > 0) {
			t.Errorf("%s: got %v, %v; want %v", name, got, ok, c.want)
		}
	}
}

func TestAFailedMajcIsCountedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs, failures atomic.Int32
		pool := NewPool(1, func() time.Duration { return time.Minute })
		task := pool.NewGroup(t.Context(), func(_ context.Context, o minc.Outcome) {
			if o.Cause != nil {
				failures.Add(1)
			}
		}).NewTask(func(ctx context.Context, _ func()) (bool, error) {
			switch runs.Add(1) {
			case 1:
				return false, errors.New("broken")
			case 2:
				panic("boom")
			case 3:
				<-ctx.Done()
				return false, ctx.Err()
			case 4:
				return true, nil
			}
			return false, nil
		})
		task.Request()
		time.Sleep(time.Hour)
		if runs.Load() != 5 || failures.Load() != 3 || task.Failure() != nil {
			t.Fatalf("%d runs, %d failures, and now %v", runs.Load(), failures.Load(), task.Failure())
		}
	})
}

func TestHungMajcsAreBoundedAndLeaveWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		end := make(chan struct{})
		defer close(end)
		var hung, done atomic.Int32
		pool := NewPool(2, func() time.Duration { return time.Minute })
		broken := pool.NewGroup(t.Context(), func(context.Context, minc.Outcome) {})
		var tasks []*Task
		for range 50 {
			task := broken.NewTask(func(context.Context, func()) (bool, error) { hung.Add(1); <-end; return false, nil })
			tasks = append(tasks, task)
			defer task.Stop()
			task.Request()
		}
		pool.NewGroup(t.Context(), nil).NewTask(func(context.Context, func()) (bool, error) { done.Add(1); return false, nil }).Request()
		if time.Sleep(2 * slowAfter); done.Load() != 1 {
			t.Fatal("the healthy table's majc is still waiting")
		}
		if time.Sleep(time.Hour); hung.Load() > maxLingering+2 {
			t.Fatalf("%d majcs hang", hung.Load())
		}
		if queued, running := pool.Load(); queued != len(tasks) || running != 0 {
			t.Fatalf("%d are queued and %d run, want all to wait", queued, running)
		}
		for _, task := range tasks { // as when the table is deleted
			task.Stop()
		}
		if queued, _ := pool.Load(); queued != 0 {
			t.Fatalf("%d stopped tasks are still queued", queued)
		}
	})
}
