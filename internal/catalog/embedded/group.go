package embedded

import (
	"bytes"
	"slices"
	"sync/atomic"

	"tabletd/internal/catalog"
)

// request is a commit, or with a nil txn a wait for earlier ones to be settled.
type request struct {
	txn     *catalog.Txn
	bytes   int
	claimed atomic.Bool

	answered chan struct{} // publishes the three fields below
	version  catalog.Version
	err      error
	inDoubt  bool

	// Guarded by Store.mu. The fate is kept here since the versions of a batch
	// that was lost are given out again.
	settled   bool
	settledAt catalog.Version // zero if not applied
}

// claim succeeds once: for the writer, which then starts the commit, or for the
// caller, who thereby withdraws it.
func (r *request) claim() bool { return r.claimed.CompareAndSwap(false, true) }

// newCommit checks txn and copies it, since the writer may outlast the call.
func newCommit(txn catalog.Txn) (*request, error) {
	size, err := txn.Check()
	if err != nil {
		return nil, err
	}
	own := &catalog.Txn{If: slices.Clone(txn.If), Then: copyWrites(txn.Then)}
	return &request{txn: own, bytes: size, answered: make(chan struct{})}, nil
}

func copyWrites(writes []catalog.Write) []catalog.Write {
	writes = slices.Clone(writes)
	for i := range writes {
		writes[i].Value = bytes.Clone(writes[i].Value)
	}
	return writes
}

// group is the commits that share one batch, which lands whole or not at all.
type group struct {
	commits []*request
	changed map[string]item
	after   summary
}

// planGroup gives each commit in turn its version, or a conflict.
func planGroup(before contents, commits []*request) *group {
	g := &group{commits: commits, changed: map[string]item{}, after: before.summary}
	lookUp := func(key string) item {
		if it, ok := g.changed[key]; ok {
			return it
		}
		return before.items[key]
	}
	for _, r := range commits {
		if slices.ContainsFunc(r.txn.If, func(c catalog.Condition) bool { return lookUp(c.Key).version != c.Version }) {
			r.err = catalog.ErrConflict
			continue
		}
		if len(r.txn.Then) > 0 {
			g.after.revision++
		}
		r.version = g.after.revision
		for _, w := range r.txn.Then {
			var it item
			if w.Value != nil {
				it = item{r.version, w.Value}
			}
			g.after.checksum += it.checksum(w.Key) - lookUp(w.Key).checksum(w.Key)
			g.changed[w.Key] = it
		}
	}
	return g
}

// writes reports whether r is part of its group's batch.
func (r *request) writes() bool { return r.version != 0 && len(r.txn.Then) > 0 }
