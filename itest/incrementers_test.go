package itest

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"tabletd/cell"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

const incrementedRows = 100

// incrementers add 1 to random rows of a summing table until they are stopped.
type incrementers struct {
	n           *node
	table       string
	sent, acked [incrementedRows]atomic.Int64 // by row
	batches     atomic.Int64
	stopped     atomic.Bool
	calls       []asideCall
}

// startIncrementers counts on from where settled ones left off, if there are any.
func (n *node) startIncrementers(table string, writers int, seeds *rand.Rand, earlier *incrementers) *incrementers {
	w := &incrementers{n: n, table: table}
	for row := 0; earlier != nil && row < len(w.acked); row++ {
		w.sent[row].Store(earlier.sent[row].Load())
		w.acked[row].Store(earlier.acked[row].Load())
	}
	for range writers {
		random := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		w.calls = append(w.calls, n.aside(func(c *thrift.Client) error {
			for !w.stopped.Load() {
				if err := w.writeBatch(c, random); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	return w
}

func (w *incrementers) writeBatch(c *thrift.Client, random *rand.Rand) error {
	rows := random.Perm(len(w.sent))[:1+random.IntN(10)]
	var batch []cell.Mutation
	for _, row := range rows {
		w.sent[row].Add(1)
		batch = append(batch, put(rowName(row), "1"))
	}
	if err := c.Write(w.n.ctx, w.table, batch); err != nil {
		return err
	}
	for _, row := range rows {
		w.acked[row].Add(1)
	}
	w.batches.Add(1)
	return nil
}

// awaitProgress waits for a write that began after the call.
func (w *incrementers) awaitProgress() {
	w.n.t.Helper()
	goal := w.batches.Load() + int64(len(w.calls)) + 1
	eventually(w.n.t, "the writers go on", func() bool {
		for _, call := range w.calls {
			call.wantUnfinished()
		}
		return w.batches.Load() >= goal
	})
}

// stop requires that no writer met an error.
func (w *incrementers) stop() {
	w.n.t.Helper()
	w.stopped.Store(true)
	for _, call := range w.calls {
		must(w.n.t, call.result())
	}
}

// check requires each row's sum to lie between what was acknowledged before a
// scan and what was sent by its end. Once the writers stop, those are the same.
func (w *incrementers) check(n *node) (got [incrementedRows]int64) {
	n.t.Helper()
	var least [incrementedRows]int64
	for row := range least {
		least[row] = w.acked[row].Load()
	}
	cells, err := n.tryScan(w.table, &proxy.ScanOptions{Range: &proxy.Range{Start: &proxy.Key{Row: []byte("row")}}})
	must(n.t, err)
	for _, c := range cells {
		var row, sum int64
		_, err := fmt.Sscanf(c, "row%d f:q %d", &row, &sum)
		must(n.t, err)
		got[row] += sum
	}
	for row, sum := range got {
		if most := w.sent[row].Load(); sum < least[row] || sum > most {
			n.t.Fatalf("row %d sums to %d, want %d to %d", row, sum, least[row], most)
		}
	}
	return got
}

// settle checks a table after a crash. What it finds of the writes that were in
// flight must stay so from then on.
func (w *incrementers) settle(n *node) {
	n.t.Helper()
	for row, sum := range w.check(n) {
		w.sent[row].Store(sum)
		w.acked[row].Store(sum)
	}
}
