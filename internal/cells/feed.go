package cells

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/cell"
)

// Endless is the count of a set that is fed until told to stop.
const Endless = math.MaxInt / 2

// Feed shares a set's batches between workers.
type Feed struct {
	Set     Set
	Workers int
	// Size is the cells in a batch. Zero is PerBatch.
	Size int
	// Every, if not zero, is the least time between the starts of a worker's calls.
	Every time.Duration
	// Stop, once set, ends the feed after the batches under way.
	Stop *atomic.Bool
}

// Call is when one batch was being worked on.
type Call struct{ Start, End time.Time }

// Log is what a feed did: it handed over the first Cells of its set, each once.
type Log struct {
	Cells int
	Calls []Call
}

// Run calls work with each batch, and stops at the first error. Work must leave
// the batch as it is.
func (f Feed) Run(ctx context.Context, work func(worker int, batch []cell.Mutation) error) (Log, error) {
	size := cmp.Or(f.Size, PerBatch)
	var taken atomic.Int64
	calls := make([][]Call, f.Workers)
	group, ctx := errgroup.WithContext(ctx)
	for worker := range f.Workers {
		group.Go(func() error {
			g := NewGenerator(f.Set, size)
			for ctx.Err() == nil {
				if f.Stop != nil && f.Stop.Load() {
					return nil
				}
				offset := int(taken.Add(int64(size))) - size
				if offset >= f.Set.Count {
					return nil
				}
				batch := g.Batch(offset)
				start := time.Now()
				if err := work(worker, batch); err != nil {
					return err
				}
				end := time.Now()
				calls[worker] = append(calls[worker], Call{start, end})
				time.Sleep(f.Every - end.Sub(start))
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	return Log{Cells: min(int(taken.Load()), f.Set.Count), Calls: slices.Concat(calls...)}, err
}

// Milliseconds returns how long each call took.
func (l Log) Milliseconds() []float64 {
	all := make([]float64, len(l.Calls))
	for i, c := range l.Calls {
		all[i] = c.End.Sub(c.Start).Seconds() * 1000
	}
	return all
}

// During returns the calls that overlap a span of time.
func (l Log) During(span Call) Log {
	var part Log
	for _, c := range l.Calls {
		if c.Start.Before(span.End) && c.End.After(span.Start) {
			part.Calls = append(part.Calls, c)
		}
	}
	return part
}
