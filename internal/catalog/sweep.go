package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// Usage is what the store refers to at one revision, staged records included.
// A candidate that is not among its files can never be referred to again.
type Usage struct {
	Files map[File]bool
	Logs  map[RunID]bool
	// Candidates are the files that have lost a reference, in groups.
	Candidates map[string][]File

	stored *contents
}

// Usage reads the store.
func (c *Catalog) Usage(ctx context.Context) (*Usage, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	stored, err := read(ctx, c.store)
	if err != nil {
		return nil, err
	}
	u := &Usage{Files: map[File]bool{}, Logs: map[RunID]bool{}, Candidates: map[string][]File{}, stored: stored}
	for _, t := range stored.tablets {
		for _, ref := range t.Files {
			u.Files[ref.File] = true
		}
		for _, log := range t.Logs {
			u.Logs[log] = true
		}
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
	dead := func(op opID) bool { return aborted[op] || !strings.HasPrefix(string(op), string(c.run)+"-") }

	for {
		usage, err := c.Usage(ctx)
		if err != nil {
			return nil, err
		}
		steps := c.sweepSteps(usage.stored, dead)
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
	named := map[opID]bool{}
	for _, t := range stored.tablets {
		named[t.CreatedBy], named[t.RetiredBy] = true, true
		if stored.live(t) || stored.staged(t) && !dead(t.CreatedBy) {
			continue
		}
		writes := []Write{{Key: tabletKey(t.Tablet)}}
		if files := droppedFiles([]*Tablet{t.Tablet}, nil); len(files) > 0 {
			writes = append(writes, c.candidates(files))
		}
		steps.add(writes...)
	}
	for op := range stored.ops {
		if !named[op] && (stored.published(op) || dead(op)) {
			steps.add(Write{Key: opPrefix + string(op)})
		}
	}
	return steps.steps
}

// DropCandidates forgets groups of u.Candidates whose files are each either
// deleted or still in use.
func (c *Catalog) DropCandidates(ctx context.Context, u *Usage, groups []string) error {
	var steps packer
	for _, group := range groups {
		steps.add(Write{Key: candidatePrefix + group})
	}
	return c.removeGarbage(ctx, u.stored, steps.steps)
}

// removeGarbage needs no record locks, and no settling beyond one try: whether
// or not a step lands, no reader can tell.
func (c *Catalog) removeGarbage(ctx context.Context, stored *contents, steps []step) error {
	for _, s := range steps {
		txn := Txn{Then: s.writes}
		for _, w := range s.writes {
			txn.If = append(txn.If, Condition{w.Key, stored.versions[w.Key]})
		}
		_, err := within(ctx, func(ctx context.Context) (Version, error) { return c.store.Commit(ctx, txn) })
		if unknown, ok := errors.AsType[*UnknownOutcome](err); ok {
			if version, _ := within(ctx, unknown.Settle); version != 0 {
				err = nil
			}
		}
		if err != nil {
			c.failures.Add(1)
			return fmt.Errorf("remove unused catalog records: %w", err)
		}
		c.mu.Lock()
		for _, w := range s.writes {
			delete(c.mu.versions, w.Key)
		}
		c.mu.Unlock()
	}
	return nil
}
