package peer

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"

	"tabletd/cell"
	"tabletd/internal/cells"
)

type pebblePeer struct {
	db   *pebble.DB
	best bool
}

// OpenPebble opens Pebble in this process. At its best it is handed sorted
// batches, has 32 KiB blocks, and is fully compacted before reads.
func OpenPebble(dir string, best bool) (Peer, error) {
	o := &pebble.Options{
		MemTableSize:                MemtableBytes / 2,
		MemTableStopWritesThreshold: 2,
		// Pebble takes its memtables out of its cache, which would leave nothing for blocks.
		CacheSize:                  CacheBytes + MemtableBytes,
		MaxOpenFiles:               maxOpenFiles,
		CompactionConcurrencyRange: func() (int, int) { return 1, 2 },
		Logger:                     errorsOnly{pebble.DefaultLogger},
	}
	// The lower levels inherit these.
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(filterBitsPerKey)
	o.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.SnappyCompression }
	if best {
		o.Levels[0].BlockSize = 32 << 10
	}
	db, err := pebble.Open(dir, o)
	if err != nil {
		return nil, err
	}
	return &pebblePeer{db, best}, nil
}

type errorsOnly struct{ pebble.Logger }

func (errorsOnly) Infof(string, ...any) {}

// arrange points order at a batch's cells, in the order Pebble is to get them.
func (p *pebblePeer) arrange(order []*cell.Mutation, batch []cell.Mutation) []*cell.Mutation {
	order = order[:0]
	for i := range batch {
		order = append(order, &batch[i])
	}
	if p.best {
		slices.SortFunc(order, func(a, b *cell.Mutation) int { return bytes.Compare(a.Row, b.Row) })
	}
	return order
}

func (p *pebblePeer) Ingest(ctx context.Context, set cells.Set, writers int) (cells.Log, error) {
	orders := make([][]*cell.Mutation, writers)
	log, err := cells.Feed{Set: set, Workers: writers}.Run(ctx, func(writer int, batch []cell.Mutation) error {
		b := p.db.NewBatch() // pooled, with its buffer
		orders[writer] = p.arrange(orders[writer], batch)
		for _, m := range orders[writer] {
			value := m.Updates[0].Value
			op := b.SetDeferred(len(m.Row)+afterRowBytes, len(value))
			appendKey(op.Key[:0], m)
			copy(op.Value, value)
			if err := op.Finish(); err != nil {
				return err
			}
		}
		return errors.Join(b.Commit(pebble.Sync), b.Close())
	})
	if err != nil {
		return log, err
	}
	return log, p.db.Flush()
}

func (p *pebblePeer) Settle(ctx context.Context) error {
	if p.best {
		if err := p.db.Compact(ctx, []byte{0}, []byte{0xff}, true); err != nil {
			return err
		}
	}
	return awaitCalm(ctx, func() (int, error) { return int(p.db.Metrics().Compact.NumInProgress), nil })
}

func (p *pebblePeer) Scan(context.Context) (d cells.Digest, err error) {
	it, err := p.db.NewIter(nil)
	if err != nil {
		return d, err
	}
	for ok := it.First(); ok; ok = it.Next() {
		addEncoded(&d, it.Key(), it.Value())
	}
	return d, it.Close()
}

func (p *pebblePeer) Lookup(ctx context.Context, set cells.Set, readers int) (cells.Digest, error) {
	orders := make([][]*cell.Mutation, readers)
	return cells.LookUp(ctx, set, readers, func(reader int, batch []cell.Mutation) (d cells.Digest, err error) {
		var key []byte
		orders[reader] = p.arrange(orders[reader], batch)
		for _, m := range orders[reader] {
			key = appendKey(key[:0], m)
			value, closer, err := p.db.Get(key)
			if err != nil {
				return d, err
			}
			addEncoded(&d, key, value)
			if err := closer.Close(); err != nil {
				return d, err
			}
		}
		return d, nil
	})
}

func (p *pebblePeer) State(context.Context) (State, error) {
	m := p.db.Metrics()
	s := State{SortedRuns: m.ReadAmp(), Owing: int(m.Compact.NumInProgress)}
	for _, level := range m.Levels {
		s.FileBytes += level.TablesSize
		if level.Score > 0 {
			s.Owing++
		}
	}
	return s, nil
}

func (p *pebblePeer) Processes() []int { return nil }

func (p *pebblePeer) Close() error { return p.db.Close() }
