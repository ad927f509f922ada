package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A joint operation updates any number of tablets at one instant, even if several
// servers own them (K3). Each record is first rewritten as it is, with a mark that
// holds what it becomes. One key then publishes all the marks.

// jointTimeout is how long a server keeps its records locked for another's decision.
const jointTimeout = 30 * time.Second

var errUndecided = errors.New("an import is being committed to the tablet")

// JointID names a joint operation.
type JointID string

// successor is a mark: the record that takes a tablet's place once Joint is published.
type successor struct {
	Joint  JointID `json:"joint"`
	Tablet *Tablet `json:"tablet"`
}

func jointKey(id JointID) string { return jointPrefix + string(id) }

func (c *contents) jointPublished(id JointID) bool {
	return c.joints[id] != nil && c.joints[id].Published
}

// undecided reports whether an operation may yet be published.
func (c *contents) undecided(id JointID) bool {
	return c.joints[id] != nil && !c.joints[id].Published && c.members[opID(id).run()] != nil
}

// shown returns the record that readers see.
func (c *contents) shown(t storedTablet) *Tablet {
	if t.Becomes != nil && c.jointPublished(t.Becomes.Joint) {
		return t.Becomes.Tablet
	}
	return t.Tablet
}

// forms returns the records that readers see or may come to see.
func (c *contents) forms(t storedTablet) []*Tablet {
	if t.Becomes != nil && c.undecided(t.Becomes.Joint) {
		return []*Tablet{t.Tablet, t.Becomes.Tablet}
	}
	return []*Tablet{c.shown(t)}
}

// Jointly is for a cluster. It calls stage, which has the tablets' owners commit
// changes whose Joint is the id given, and unless that fails it applies them all. Its
// error and settled are like those of [Catalog.Commit], but that a failure is settled
// only once it is withdrawn: until then its marks keep its files from being candidates.
func (c *Catalog) Jointly(ctx context.Context, stage func(JointID) error, settled func(applied bool)) error {
	id := JointID(c.newName())
	key := jointKey(id)
	r := &commit{catalog: c, hold: newHold(), seen: map[string]Version{key: 0}}
	r.change.Settled = func(applied bool) {
		if applied {
			settled(true)
			return
		}
		c.keepTrying(func(ctx context.Context) error {
			err := c.removeJoint(ctx, key, r.seen[key])
			if err == nil {
				settled(false)
			}
			return err
		})
	}
	defer func() {
		if !r.handedOver {
			r.finish()
		}
	}()
	if err := r.write(ctx, step{writes: []Write{put(key, opRecord{})}}, false); err != nil {
		return err
	}
	if err := c.Reach(ctx, r.seen[key]); err != nil {
		return err
	}
	if err := stage(id); err != nil {
		return err
	}
	err := r.write(ctx, step{writes: []Write{put(key, opRecord{Published: true})}}, true)
	if r.applied = err == nil; errors.Is(err, ErrConflict) {
		return fmt.Errorf("a server did not wait for the others for more than %v: %w", jointTimeout, err)
	}
	return err
}

// removeJoint withdraws an operation, which frees its records. It does nothing if the
// key has been published since that version.
func (c *Catalog) removeJoint(ctx context.Context, key string, version Version) error {
	return c.removeGarbage(ctx, &contents{versions: map[string]Version{key: version}}, []step{{writes: []Write{{Key: key}}}})
}

// markingSteps stages the updates of an edit.
func markingSteps(e *Edit, id JointID) []step {
	before := make(map[TabletID]*Tablet, len(e.Tablets))
	for _, t := range e.Tablets {
		before[t.ID] = t
	}
	var steps packer
	for _, t := range e.updated {
		steps.add(put(tabletKey(t), storedTablet{Tablet: before[t.ID], Becomes: &successor{id, t}}))
	}
	return steps.steps
}

// awaitDecision keeps the records of a staged change locked until its operation is
// published or withdrawn. It withdraws one that takes too long.
func (r *commit) awaitDecision(ctx context.Context) error {
	c, id := r.catalog, r.change.Joint
	var marked Version
	for _, version := range r.seen {
		marked = max(marked, version)
	}
	if err := c.Reach(ctx, marked); err != nil {
		return err
	}
	staged := r.edit.updated[0]
	r.handedOver = true
	c.inBackground(func() {
		overdue := time.NewTimer(jointTimeout)
		defer overdue.Stop()
		for {
			changed := c.Changed()
			c.mu.RLock()
			stored := c.cluster.stored
			undecided, version, shown := stored.undecided(id), stored.versions[jointKey(id)], c.mu.byID[staged.ID]
			c.mu.RUnlock()
			if !undecided {
				// The key does not tell: another server may have rewritten the record, and swept it.
				r.applied = shown != nil && slices.EqualFunc(shown.Files, staged.Files, Ref.Same)
				r.finish()
				return
			}
			select {
			case <-changed:
			case <-overdue.C:
				_ = c.removeJoint(c.life, jointKey(id), version) // the mirror tells whether it did
				overdue.Reset(maxSettlePause)
			case <-c.life.Done():
				return
			}
		}
	})
	return nil
}

// unmark rewrites the records of a published operation, so that its key can go. One
// that it misses loses its mark with its next change.
func (c *Catalog) unmark(tablets []*Tablet) {
	c.inBackground(func() {
		for _, t := range tablets {
			err := c.Commit(c.life, Change{Tablets: []TabletID{t.ID}, Build: func(e *Edit) error {
				e.Update(e.Tablets[0])
				return nil
			}})
			if err != nil && !errors.Is(err, ErrGone) {
				break
			}
		}
		c.garbageMade.Notify()
	})
}

// Nominate makes candidates for deletion of files that this run has put on volumes
// which other servers clean. It goes on trying in the background.
func (c *Catalog) Nominate(files []File) {
	const filesInGroup = 1000
	for len(files) > 0 {
		group := files[:min(len(files), filesInGroup)]
		files = files[len(group):]
		c.keepTrying(func(ctx context.Context) error {
			_, err := within(ctx, func(ctx context.Context) (Version, error) {
				return c.send(ctx, Txn{Then: []Write{c.candidates(group)}}, false)
			})
			return err
		})
	}
}
