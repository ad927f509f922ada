package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
)

// Usage is what the store refers to at one revision, staged records included.
// A candidate that is not among its files can never be referred to again.
type Usage struct {
	Files map[File]bool
	Logs  map[RunID]bool
	// Candidates are the files that have lost a reference, in groups.
	Candidates map[string][]File
	// Meta is as of the same revision.
	Meta *Meta

	stored *contents
}

// Live reports whether a run was a member of the cluster at that revision.
func (u *Usage) Live(run RunID) bool { return u.stored.members[run] != nil }

// current returns the store's contents as of some moment during the call.
func (c *Catalog) current(ctx context.Context) (*contents, error) {
	if c.cluster != nil {
		return c.copyOfMirror(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	stored, _, err := read(ctx, c.store)
	return stored, err
}

// Usage reads the store.
func (c *Catalog) Usage(ctx context.Context) (*Usage, error) {
	stored, err := c.current(ctx)
	if err != nil {
		return nil, err
	}
	u := &Usage{Files: map[File]bool{}, Logs: map[RunID]bool{}, Candidates: map[string][]File{}, Meta: stored.meta, stored: stored}
	for _, t := range stored.tablets {
		for _, form := range stored.forms(t) {
			u.add(form)
		}
	}
	for _, t := range stored.asides {
		u.add(t)
	}
	for group, files := range stored.candidates {
		u.Candidates[group] = *files
	}
	return u, nil
}

// Sweep removes the records that no reader can see any more, making candidates
// of their files. It returns the usage that is left.
func (c *Catalog) Sweep(ctx context.Context) (*Usage, error) {
	// An operation that failed before the read has staged all it ever will.
	c.mu.RLock()
	aborted := maps.Clone(c.mu.aborted)
	c.mu.RUnlock()
	for {
		usage, err := c.Usage(ctx)
		if err != nil {
			return nil, err
		}
		steps := c.sweepSteps(usage.stored, func(op opID) bool { return aborted[op] || op.run() != c.run && !usage.Live(op.run()) })
		if len(steps) == 0 {
			c.mu.Lock()
			maps.DeleteFunc(c.mu.aborted, func(op opID, _ bool) bool { return aborted[op] })
			c.mu.Unlock()
			return usage, nil
		}
		if err := c.removeGarbage(ctx, usage.stored, steps); err != nil {
			return nil, err
		}
	}
}

func (c *Catalog) sweepSteps(stored *contents, dead func(opID) bool) []step {
	var steps packer
	if op := stored.edit.Staging; op != "" && dead(op) {
		steps.add(put(editKey, editRecord{}))
	}
	named := map[opID]bool{}
	for _, t := range stored.tablets {
		if named[t.CreatedBy], named[t.RetiredBy] = true, true; t.Becomes != nil {
			named[opID(t.Becomes.Joint)] = true
		}
		if stored.live(t) || stored.staged(t) && !dead(t.CreatedBy) {
			continue
		}
		writes := []Write{{Key: tabletKey(t.Tablet)}}
		if files := droppedFiles(stored.forms(t), nil); len(files) > 0 {
			writes = append(writes, c.candidates(files))
		}
		steps.add(writes...)
	}
	for op := range stored.ops {
		if !named[op] && (stored.published(op) || dead(op)) {
			steps.add(Write{Key: opPrefix + string(op)})
		}
	}
	for id := range stored.joints {
		if published := stored.jointPublished(id); published && !named[opID(id)] || !published && !stored.undecided(id) {
			steps.add(Write{Key: jointKey(id)})
		}
	}
	return steps.steps
}

// DropCandidates forgets groups of u.Candidates whose files are each either
// deleted or still in use.
func (c *Catalog) DropCandidates(ctx context.Context, u *Usage, groups []string) error {
	left := map[string][]File{}
	for _, group := range groups {
		left[group] = nil
	}
	return c.NarrowCandidates(ctx, u, left)
}

// NarrowCandidates leaves only these files in each of these groups of u.Candidates.
func (c *Catalog) NarrowCandidates(ctx context.Context, u *Usage, left map[string][]File) error {
	var steps packer
	for group, files := range left {
		if len(files) == 0 {
			steps.add(Write{Key: candidatePrefix + group})
		} else {
			steps.add(put(candidatePrefix+group, files))
		}
	}
	return c.removeGarbage(ctx, u.stored, steps.steps)
}

// removeGarbage needs no record locks, and no settling beyond one try: whether
// or not a step lands, no reader can tell. In a cluster a step that has lost to
// another server's is left out, since the next sweep sees what remains.
func (c *Catalog) removeGarbage(ctx context.Context, stored *contents, steps []step) error {
	for _, s := range steps {
		txn := Txn{Then: s.writes}
		for _, w := range s.writes {
			txn.If = append(txn.If, Condition{w.Key, stored.versions[w.Key]})
		}
		_, err := within(ctx, func(ctx context.Context) (Version, error) { return c.send(ctx, txn, false) })
		if unknown, ok := errors.AsType[*UnknownOutcome](err); ok {
			if version, _ := within(ctx, unknown.Settle); version != 0 {
				err = nil
			}
		}
		if err != nil && (c.cluster == nil || !errors.Is(err, ErrConflict)) {
			return fmt.Errorf("remove unused catalog records: %w", err)
		} else if c.cluster != nil {
			continue
		}
		c.mu.Lock()
		for _, w := range s.writes {
			delete(c.mu.versions, w.Key) // no change writes it again
		}
		c.mu.Unlock()
	}
	return nil
}
