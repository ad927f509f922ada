package stress

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

const (
	// MaxBatchCells keeps a batch well inside one Thrift frame.
	MaxBatchCells = 100_000
	// retryPause follows a batch that was not acknowledged.
	retryPause = 200 * time.Millisecond
)

// CreateTable makes the ledger's table, which must be new: one that keeps only
// the latest version would hide a write applied twice.
func (l *Ledger) CreateTable(ctx context.Context, c *thrift.Client) error {
	return c.Proxy.CreateTable(ctx, c.Credential, l.table, false, proxy.TimeType_MILLIS)
}

// writer is one series of linked lists, on one connection.
type writer struct {
	ledger *Ledger
	number int
	client *thrift.Client
	batch  *batch
}

// errInDoubt marks the error of a batch that was sent.
var errInDoubt = errors.New("a batch was not acknowledged")

func (w *writer) send(ctx context.Context, count uint64) error {
	l := w.ledger
	cells, targets, err := l.begin(w.number, count)
	if err != nil {
		return err
	}
	err = w.client.Write(ctx, l.table, w.batch.fill(l.layout, w.number, cells, targets))
	if l.end(w.number, cells, err == nil); err != nil {
		return fmt.Errorf("%w: %w", errInDoubt, err)
	}
	return nil
}

// IngestOptions says how much to write.
type IngestOptions struct {
	// Cells is how many more are to be acknowledged, BatchCells at a time.
	Cells      uint64
	BatchCells int
	// Patience is how long a writer goes on with no batch acknowledged.
	Patience time.Duration
	// Failed is told of the first in each series of failed batches, on the writer's goroutine.
	Failed func(error)
}

// Ingest writes over all the connections at once, and outlasts restarts of the
// server. However it ends, it leaves the state file exact.
func Ingest(ctx context.Context, l *Ledger, clients []*thrift.Client, o IngestOptions) error {
	if len(clients) < 1 || len(clients) > MaxWriters || o.BatchCells < 1 || o.BatchCells > MaxBatchCells || o.Cells > MaxCells {
		return fmt.Errorf("ingest takes 1 to %d writers, 1 to %d cells in a batch, and at most %d cells", MaxWriters, MaxBatchCells, uint64(MaxCells))
	}
	var claimed atomic.Uint64
	group, ctx := errgroup.WithContext(ctx)
	for i, client := range clients {
		w := &writer{ledger: l, number: i, client: client, batch: newBatch(o.BatchCells)}
		group.Go(func() error {
			for size := uint64(o.BatchCells); ; {
				first := claimed.Add(size) - size
				if first >= o.Cells {
					return nil
				}
				if err := w.persist(ctx, min(size, o.Cells-first), o); err != nil {
					return err
				}
			}
		})
	}
	return errors.Join(group.Wait(), l.Save())
}

// persist sends batches, each of new cells, until one is acknowledged.
func (w *writer) persist(ctx context.Context, count uint64, o IngestOptions) error {
	ctx, cancel := context.WithTimeoutCause(ctx, o.Patience, fmt.Errorf("no write was acknowledged for %v", o.Patience))
	defer cancel()
	var failure error
	for ctx.Err() == nil {
		err := w.send(ctx, count)
		if !errors.Is(err, errInDoubt) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		if failure == nil {
			o.Failed(err)
		}
		failure = err
		pause(ctx, retryPause)
	}
	if failure == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", context.Cause(ctx), failure)
}

// pause waits for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
