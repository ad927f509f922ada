package catalog

import (
	"context"
	"errors"
	"fmt"
)

// errStaging says that another server's large operation has the metadata.
var errStaging = errors.New("another server is creating a large table")

// contend makes attempts at a change until it no longer loses to other servers'
// changes, or waiting has ended.
func (r *commit) contend(ctx, waiting context.Context) error {
	c := r.catalog
	// A change of tablets rests on their versions alone. One of the metadata may be
	// refused, or find nothing to do, without any write to prove it right.
	for stale := r.change.Meta; ; stale = true {
		if stale {
			if err := c.Refresh(ctx); err != nil {
				return err
			}
		}
		changed := c.Changed()
		err := r.attempt(ctx)
		undecided := errors.Is(err, errUndecided)
		if undecided { // this server's own share of that operation may need the locks
			c.locks.release(r.hold)
			r.hold = newHold()
		}
		if undecided || errors.Is(err, errStaging) {
			select {
			case <-changed:
			case <-waiting.Done():
			}
		} else if !errors.Is(err, ErrConflict) {
			return err
		}
		if waiting.Err() != nil {
			return fmt.Errorf("wait for other servers' catalog writes: %w: %w", context.Cause(waiting), err)
		}
		if r.abort(); undecided {
			if err := r.lock(waiting); err != nil {
				return err
			}
		}
	}
}

// dropClaim lets other servers edit the metadata again after a staged change has
// failed. A sweep would too, but may be long in coming.
func (r *commit) dropClaim() {
	c := r.catalog
	if c.cluster == nil || r.plan.op == "" || !r.plan.editsMeta {
		return
	}
	claimed := &contents{versions: map[string]Version{editKey: r.seen[editKey]}}
	c.keepTrying(func(ctx context.Context) error {
		return c.removeGarbage(ctx, claimed, []step{{writes: []Write{put(editKey, editRecord{})}}})
	})
}

// copiesFiles reports whether the change may be a clone in a cluster.
func (r *commit) copiesFiles() bool {
	return r.catalog.cluster != nil && r.change.Meta && len(r.change.Tablets) > 0
}

func (r *commit) seeLocked() error {
	c := r.catalog
	stored := c.cluster.stored
	if by := stored.edit.Staging.run(); r.change.Meta && by != c.run && stored.members[by] != nil {
		return errStaging
	}
	r.seen = map[string]Version{editKey: stored.versions[editKey]}
	for _, t := range r.edit.Tablets {
		// Publishing changes no record's version, so no condition could catch it.
		if mark := stored.tablets[tabletKey(t)].Becomes; mark != nil && mark.Joint != r.change.Joint && stored.undecided(mark.Joint) {
			return errUndecided
		}
		r.seen[tabletKey(t)] = stored.versions[tabletKey(t)]
	}
	return nil
}

// onSeen needs no condition on the other keys: editKey stands for the metadata,
// and the rest have names that only this change knows.
func (r *commit) onSeen(s step) Txn {
	txn := Txn{Then: s.writes}
	for _, w := range s.writes {
		if version, ok := r.seen[w.Key]; ok {
			txn.If = append(txn.If, Condition{w.Key, version})
		}
	}
	return txn
}

func (r *commit) noteSeen(s step, version Version) {
	for _, w := range s.writes {
		if _, ok := r.seen[w.Key]; ok {
			r.seen[w.Key] = version
		}
	}
}

// onceShown takes the result of a commit, and leaves one that was applied in
// doubt until the mirror shows it.
func (c *Catalog) onceShown(ctx context.Context, version Version, err error) (Version, error) {
	unknown, inDoubt := errors.AsType[*UnknownOutcome](err)
	if !inDoubt {
		if err != nil {
			return 0, err
		} else if err = c.Reach(ctx, version); err == nil {
			return version, nil
		}
		unknown = &UnknownOutcome{Err: err, Settle: func(context.Context) (Version, error) { return version, nil }}
	}
	return 0, &UnknownOutcome{Err: unknown.Err, Settle: func(ctx context.Context) (Version, error) {
		version, err := unknown.Settle(ctx)
		if err == nil {
			err = c.Reach(ctx, version)
		}
		return version, err
	}}
}
