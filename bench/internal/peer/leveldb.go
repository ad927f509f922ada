package peer

import (
	"context"

	"github.com/syndtr/goleveldb/leveldb"
	"github.com/syndtr/goleveldb/leveldb/filter"
	"github.com/syndtr/goleveldb/leveldb/opt"

	"tabletd/cell"
	"tabletd/internal/cells"
)

type levelPeer struct {
	db      *leveldb.DB
	options *opt.Options
}

// OpenLevelDB opens goleveldb in this process.
func OpenLevelDB(dir string) (Peer, error) {
	o := &opt.Options{
		WriteBuffer:            MemtableBytes / 2, // it keeps two
		BlockCacheCapacity:     CacheBytes,
		OpenFilesCacheCapacity: maxOpenFiles,
		Compression:            opt.SnappyCompression,
		Filter:                 filter.NewBloomFilter(filterBitsPerKey),
		// Or lookups would start compactions, and be timed against them.
		DisableSeeksCompaction: true,
	}
	db, err := leveldb.OpenFile(dir, o)
	if err != nil {
		return nil, err
	}
	return &levelPeer{db, o}, nil
}

func (p *levelPeer) Ingest(ctx context.Context, set cells.Set, writers int) (cells.Log, error) {
	batches := make([]leveldb.Batch, writers)
	log, err := cells.Feed{Set: set, Workers: writers}.Run(ctx, func(writer int, batch []cell.Mutation) error {
		b := &batches[writer]
		b.Reset()
		var key []byte
		for i := range batch {
			key = appendKey(key[:0], &batch[i])
			b.Put(key, batch[i].Updates[0].Value)
		}
		return p.db.Write(b, &opt.WriteOptions{Sync: true})
	})
	if err != nil {
		return log, err
	}
	// goleveldb has no call to flush, but opening a transaction does just that.
	transaction, err := p.db.OpenTransaction()
	if err == nil {
		transaction.Discard()
	}
	return log, err
}

func (p *levelPeer) Settle(ctx context.Context) error {
	return awaitCalm(ctx, func() (int, error) {
		s, err := p.State(ctx)
		return s.Owing, err
	})
}

func (p *levelPeer) Scan(context.Context) (d cells.Digest, err error) {
	it := p.db.NewIterator(nil, nil)
	defer it.Release()
	for it.Next() {
		addEncoded(&d, it.Key(), it.Value())
	}
	return d, it.Error()
}

func (p *levelPeer) Lookup(ctx context.Context, set cells.Set, readers int) (cells.Digest, error) {
	return cells.LookUp(ctx, set, readers, func(_ int, batch []cell.Mutation) (d cells.Digest, err error) {
		var key []byte
		for i := range batch {
			key = appendKey(key[:0], &batch[i])
			value, err := p.db.Get(key, nil)
			if err != nil {
				return d, err
			}
			addEncoded(&d, key, value)
		}
		return d, nil
	})
}

func (p *levelPeer) State(context.Context) (s State, err error) {
	var stats leveldb.DBStats
	if err := p.db.Stats(&stats); err != nil {
		return s, err
	}
	for level, files := range stats.LevelTablesCounts {
		size := stats.LevelSizes[level]
		runs, due := min(files, 1), size >= p.options.GetCompactionTotalSize(level)
		if level == 0 {
			runs, due = files, files >= p.options.GetCompactionL0Trigger()
		}
		s.FileBytes += size
		s.SortedRuns += runs
		if due {
			s.Owing++
		}
	}
	return s, nil
}

func (p *levelPeer) Processes() []int { return nil }

func (p *levelPeer) Close() error { return p.db.Close() }
