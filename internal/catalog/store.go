package catalog

import (
	"context"
	"errors"
	"fmt"
)

// The limits of one transaction are the same in every store, so that an instance
// can move between them. They are etcd's 128 operations and 1.5 MiB, less room for
// the keys and prefixes that the etcd store adds.
const (
	// MaxTxnOps bounds a transaction's conditions, and separately its writes.
	MaxTxnOps = 126
	// MaxTxnBytes bounds the sum of its keys and values.
	MaxTxnBytes = 1500 << 10
)

// Version is the revision of the store at which a key was last written. It
// only rises. Zero means that the key is absent.
type Version int64

// Item is a stored key.
type Item struct {
	Key     string
	Value   []byte
	Version Version
}

// Condition holds when Key is at Version.
type Condition struct {
	Key     string
	Version Version
}

// Write sets a key, or removes it if Value is nil.
type Write struct {
	Key   string
	Value []byte
}

// Txn is one conditional atomic write. It writes each key at most once.
type Txn struct {
	If   []Condition
	Then []Write
}

// Check returns the sum of the keys and values, or the reason why no store takes txn.
func (txn Txn) Check() (size int, err error) {
	if len(txn.If) > MaxTxnOps || len(txn.Then) > MaxTxnOps {
		return 0, fmt.Errorf("%w: %d conditions and %d writes, of at most %d each",
			ErrTooLarge, len(txn.If), len(txn.Then), MaxTxnOps)
	}
	for _, c := range txn.If {
		size += len(c.Key)
	}
	written := make(map[string]bool, len(txn.Then))
	for _, w := range txn.Then {
		switch {
		case w.Key == "":
			return 0, errors.New("a catalog write has an empty key")
		case written[w.Key]:
			return 0, errors.New("a catalog write sets one key twice")
		}
		written[w.Key] = true
		size += len(w.Key) + len(w.Value)
	}
	if size > MaxTxnBytes {
		return 0, fmt.Errorf("%w: %d bytes, of at most %d", ErrTooLarge, size, MaxTxnBytes)
	}
	return size, nil
}

// Event is one committed transaction.
type Event struct {
	Version Version
	Writes  []Write
}

// Store is what the catalog is kept in. It is safe for concurrent use, and
// every call returns once its context ends.
type Store interface {
	// Read returns the keys that start with prefix, in order, as of one
	// revision, and that revision.
	Read(ctx context.Context, prefix string) ([]Item, Version, error)
	// Commit applies txn durably and returns the version its keys now have.
	// After any error but an [*UnknownOutcome], txn is not applied and never
	// will be.
	Commit(ctx context.Context, txn Txn) (Version, error)
	// Watch delivers, in order, each transaction after the given revision that
	// wrote under prefix. The channel closes when ctx ends, or when the store
	// cannot go on without a gap; the watcher then reads again.
	Watch(ctx context.Context, prefix string, after Version) <-chan Event
	Close() error
}

var (
	// ErrConflict says that a transaction's condition did not hold.
	ErrConflict = errors.New("the catalog record changed meanwhile")
	// ErrTooLarge says that a transaction passes MaxTxnOps or MaxTxnBytes.
	ErrTooLarge = errors.New("the catalog write is too large")
)

// UnknownOutcome is the error of a commit that may or may not have been applied.
type UnknownOutcome struct {
	Err error
	// Settle makes sure that the transaction cannot land later, and returns the
	// version it got, or zero if it was not applied. After an error, call again.
	Settle func(ctx context.Context) (Version, error)
}

func (e *UnknownOutcome) Error() string { return "catalog write of unknown outcome: " + e.Err.Error() }
func (e *UnknownOutcome) Unwrap() error { return e.Err }

// Shared is a store that the servers of a cluster use at once.
type Shared interface {
	Store
	// Join writes a key under a lease, which the store renews until Leave or Close.
	// The key is read and watched like any other. Once it is gone, whether its lease
	// ended or a commit removed it, no commit of this store can land: each fails with
	// ErrEvicted, as do Latest and the settling of a commit whose outcome can no
	// longer be told. A store joins once.
	Join(ctx context.Context, key string, value []byte) (Version, error)
	// Latest returns a version no lower than that of any commit, by any server, that
	// ended before the call. A watch of all keys is sure to reach it. It also shows
	// that the joined key, if any, was still there at some moment during the call.
	Latest(ctx context.Context) (Version, error)
	// Leave ends the lease, which removes the joined key.
	Leave(ctx context.Context) error
}

// ErrEvicted says that a server's lease has ended, and with it that server's run.
var ErrEvicted = errors.New("the server's lease in etcd has ended")
