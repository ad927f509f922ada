// Package peer puts tabletd, and each store it is compared with, behind one interface.
//
// Invariant: every peer gets the same memory for memtables and for cached blocks,
// syncs every batch, compresses with snappy, and leaves its compactions on.
//
// The package holds no locks.
package peer

import (
	"context"
	"encoding/binary"
	"time"

	"tabletd/cell"
	"tabletd/internal/cells"
)

// What every peer is given.
const (
	MiB           = 1 << 20
	MemtableBytes = 128 * MiB
	CacheBytes    = 64 * MiB

	filterBitsPerKey = 10
	maxOpenFiles     = 1000
)

// Peer is one table of a store. Each call is a whole phase, and takes a
// description of cells rather than cells, so that a peer can pass it on to
// another process, which then runs at the speed of its own client.
type Peer interface {
	// Ingest writes a set in synced batches, then flushes what memory holds.
	Ingest(ctx context.Context, set cells.Set, writers int) (cells.Log, error)
	// Settle readies the store for reads. It returns once no compaction is running.
	Settle(ctx context.Context) error
	// Scan reads the whole table with one reader.
	Scan(ctx context.Context) (cells.Digest, error)
	// Lookup reads the rows of a set.
	Lookup(ctx context.Context, set cells.Set, readers int) (cells.Digest, error)
	State(ctx context.Context) (State, error)
	// Processes returns the ids of the processes, other than this one, that work for the peer.
	Processes() []int
	Close() error
}

// State is the shape of a store's files.
type State struct {
	FileBytes int64
	// SortedRuns is the most files that may hold any one row.
	SortedRuns int
	// Owing counts the compactions that are running or due.
	Owing int
	// Tablets is zero for a store that has none.
	Tablets int
}

// Await polls a condition until it holds.
func Await(ctx context.Context, every time.Duration, holds func() (bool, error)) error {
	for {
		if ok, err := holds(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(every):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// awaitCalm looks several times, since one compaction's end may start the next.
func awaitCalm(ctx context.Context, busy func() (int, error)) error {
	calm := 0
	return Await(ctx, 25*time.Millisecond, func() (bool, error) {
		n, err := busy()
		if calm++; n > 0 {
			calm = 0
		}
		return calm == 4, err
	})
}

// The embedded stores' key is row, family, qualifier and inverted timestamp, end
// to end. It relies on the fixed widths, which makes it the cheapest possible.
const (
	timestampBytes = 8
	afterRowBytes  = 2*cells.ColumnBytes + timestampBytes
)

func appendKey(dst []byte, m *cell.Mutation) []byte {
	u := &m.Updates[0]
	dst = append(append(append(dst, m.Row...), u.Family...), u.Qualifier...)
	return binary.BigEndian.AppendUint64(dst, ^uint64(u.Timestamp))
}

func addEncoded(d *cells.Digest, key, value []byte) {
	row, rest := key[:len(key)-afterRowBytes], key[len(key)-afterRowBytes:]
	d.Add(&cell.Key{
		Row: row, Family: rest[:cells.ColumnBytes], Qualifier: rest[cells.ColumnBytes : 2*cells.ColumnBytes],
		Timestamp: int64(^binary.BigEndian.Uint64(rest[2*cells.ColumnBytes:])),
	}, value)
}
