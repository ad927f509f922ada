package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// rereadTimeout bounds a read of the whole store after its watch has broken.
	rereadTimeout = time.Minute
	rereadPause   = 200 * time.Millisecond
)

// Version returns that of the last write that a cluster's mirror shows.
func (c *Catalog) Version() Version { return Version(c.cluster.lastWrite.Load()) }

func (cl *cluster) shows(version Version) bool { return Version(cl.version.Load()) >= version }

// Reach waits until a cluster's mirror shows a revision that some server's has shown.
func (c *Catalog) Reach(ctx context.Context, version Version) error {
	if c.cluster.shows(version) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for {
		advanced := c.cluster.advanced.Next()
		if c.cluster.shows(version) {
			return nil
		}
		select {
		case <-advanced:
		case <-c.cluster.evicted:
			return ErrEvicted
		case <-c.life.Done(): // the mirror follows no more, and Close may be waiting for the caller
			return errors.New("the catalog is closed")
		case <-ctx.Done():
			cause := context.Cause(ctx)
			if behind := c.cluster.behind.Load(); behind != nil {
				cause = *behind
			}
			return fmt.Errorf("this server has yet to receive the catalog's latest changes from etcd: %w", cause)
		}
	}
}

// follow keeps the mirror up with the store until the catalog closes.
func (c *Catalog) follow(after Version) {
	for {
		c.watch(after)
		for {
			select {
			case <-c.life.Done():
				return
			case <-time.After(rereadPause):
			}
			var err error
			if after, err = c.reread(); err == nil {
				break
			}
			c.cluster.behind.Store(&err)
		}
		c.announce(news{meta: true, garbage: true, owners: true})
	}
}

func (c *Catalog) watch(after Version) {
	ctx, cancel := context.WithCancel(c.life)
	defer cancel()
	for event := range c.store.Watch(ctx, "", after) {
		n, err := c.apply(event)
		if err != nil {
			return
		}
		c.announce(n)
	}
}

func (c *Catalog) reread() (Version, error) {
	ctx, cancel := context.WithTimeout(c.life, rereadTimeout)
	defer cancel()
	stored, version, err := read(ctx, c.store)
	switch known := c.Meta().Instance.ID; {
	case err != nil:
		return 0, err
	case stored.meta.Instance.ID != known || version < c.Version():
		c.cluster.markEvicted() // nothing that this run knows holds any more
		return 0, errors.New("etcd now holds another instance, or an older copy of this one")
	}
	if err = c.install(stored, version); err == nil {
		c.cluster.behind.Store(nil)
	}
	return version, err
}

// news says whom a change concerns.
type news struct{ meta, garbage, owners bool }

func (c *Catalog) announce(n news) {
	c.cluster.advanced.Notify()
	c.changed.Notify()
	if n.meta {
		c.noticeEviction()
		c.metaChanged.Notify()
	}
	if n.garbage {
		c.garbageMade.Notify()
	}
	if n.owners || n.meta {
		c.cluster.ownersChanged.Notify()
	}
}

// OwnersChanged returns a channel that closes when a cluster's tablets may next
// need assigning, loading or copying. Compactions do not close it.
func (c *Catalog) OwnersChanged() <-chan struct{} { return c.cluster.ownersChanged.Next() }

// apply shows one transaction. After an error the store must be read again.
func (c *Catalog) apply(event Event) (n news, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() {
		if err != nil {
			c.cluster.behind.Store(new(err))
		}
	}()
	stored, shown := c.cluster.stored, c.Meta()
	var touched []storedTablet
	var published opID
	var joint JointID
	var membersChanged bool
	for _, w := range event.Writes {
		kind, id := splitKey(w.Key)
		switch kind {
		case tabletPrefix:
			if old, ok := stored.tablets[w.Key]; ok {
				touched = append(touched, old)
			}
		case memberPrefix:
			membersChanged, n.garbage = true, true
		case candidatePrefix, opPrefix:
			n.garbage = n.garbage || w.Value != nil
		case asidePrefix:
			n.garbage = true
		case jointPrefix:
			joint = JointID(id)
		case editKey:
		default:
			n.garbage = n.garbage || kind == runPrefix && w.Value != nil
			if stored.meta == shown {
				stored.meta = shown.shallowCopy()
			}
		}
		if err := stored.set(Item{Key: w.Key, Value: w.Value, Version: event.Version}); err != nil {
			return n, err
		}
		if t, ok := stored.tablets[w.Key]; ok {
			touched = append(touched, t)
		} else if kind == opPrefix && stored.published(opID(id)) {
			published = opID(id)
		}
	}
	if published != "" || stored.jointPublished(joint) {
		for _, t := range stored.tablets {
			if published != "" && (t.CreatedBy == published || t.RetiredBy == published) || t.Becomes != nil && t.Becomes.Joint == joint {
				touched = append(touched, t)
			}
		}
	}
	if n.meta = membersChanged; membersChanged {
		c.showMembersLocked()
	}
	if stored.meta != shown {
		if err := stored.meta.check(); err != nil {
			return n, err
		}
		stored.meta.indexNames()
		n.meta, n.garbage = true, c.showMetaLocked(stored.meta) || n.garbage
	}
	c.showTabletsLocked(touched, &n)
	c.cluster.lastWrite.Store(int64(event.Version))
	c.cluster.version.Store(int64(event.Version))
	return n, nil
}

// showTabletsLocked brings the mirror up to date for these tablets. Those that are
// new to it are adjacent, since a change replaces tablets only once.
func (c *Catalog) showTabletsLocked(touched []storedTablet, n *news) {
	stored := c.cluster.stored
	var created []*Tablet
	for _, t := range touched {
		now, exists := stored.tablets[tabletKey(t.Tablet)]
		now.Tablet = stored.shown(now)
		switch shown := c.mu.byID[t.ID]; {
		case !exists || !stored.live(now):
			delete(c.mu.byID, t.ID)
			n.garbage = n.garbage || shown != nil
		case shown == nil:
			created, c.mu.byID[t.ID] = append(created, now.Tablet), now.Tablet
		case shown != now.Tablet:
			c.placeLocked(now.Tablet)
			n.owners = n.owners || shown.Owner != now.Owner || shown.Unloaded != now.Unloaded || !slices.Equal(shown.Targets(), now.Targets())
			n.garbage = n.garbage || len(now.Logs) < len(shown.Logs) || len(now.Targets()) < len(shown.Targets()) || t.CreatedBy != "" || t.Becomes != nil
		}
	}
	if len(created) > 0 {
		sortByRows(created)
		c.placeLocked(created...)
		n.owners = true
	}
}

func (c *Catalog) copyOfMirror(ctx context.Context) (*contents, error) {
	if err := c.Refresh(ctx); err != nil {
		return nil, err
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := *c.cluster.stored
	if behind := c.cluster.behind.Load(); behind != nil {
		return nil, *behind // an event may be half applied
	}
	s.tablets, s.ops, s.members = maps.Clone(s.tablets), maps.Clone(s.ops), maps.Clone(s.members)
	s.asides = maps.Clone(s.asides)
	s.joints, s.candidates, s.versions = maps.Clone(s.joints), maps.Clone(s.candidates), maps.Clone(s.versions)
	return &s, nil
}

// HasGarbageOn reports whether a server that does not manage its cluster has
// anything to clean: records that it staged in vain, or files and logs on its
// private volume.
func (c *Catalog) HasGarbageOn(private VolumeID) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	stored := c.cluster.stored
	for _, files := range stored.candidates {
		if slices.ContainsFunc(*files, func(f File) bool { return f.Volume == private }) {
			return true
		}
	}
	for id, run := range stored.meta.Runs {
		if stored.members[id] == nil && (run.LogVolume == private || slices.Contains(run.Volumes, private)) {
			return true
		}
	}
	return len(c.mu.aborted) > 0
}
