package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/signal"
)

// refreshTimeout bounds one check of the store. A caller may wait for two.
const refreshTimeout = 5 * time.Second

// Member is a run of a cluster's server, for as long as its lease lasts.
type Member struct {
	Run         RunID     `json:"run"`
	Address     string    `json:"address"`
	HTTPAddress string    `json:"httpAddress"`
	Version     string    `json:"version"`
	Started     time.Time `json:"started"`
	// Volumes are those that it can reach.
	Volumes []VolumeID `json:"volumes"`
}

// cluster is what a catalog has besides when its store is shared.
type cluster struct {
	store Shared
	// stored is the store as of version. Catalog.mu guards it.
	stored  *contents
	version atomic.Int64
	// lastWrite can be lower, after a read: etcd's revision counts other instances'
	// writes too, which no watch of this one reaches.
	lastWrite               atomic.Int64
	advanced, ownersChanged signal.Broadcast
	// behind is why the mirror cannot follow the store, if that is known.
	behind  atomic.Pointer[error]
	members atomic.Pointer[[]*Member]
	// joined is this run, once the mirror has shown it as a member.
	joined  atomic.Pointer[Member]
	evicted chan struct{}
	evict   sync.Once

	copying      atomic.Int32
	failedChecks atomic.Uint64

	checks struct {
		sync.Mutex
		// next has not begun, so callers may still share it.
		next    *check
		running bool
	}
}

// check's err is set before done is closed.
type check struct {
	done chan struct{}
	err  error
}

// Clustered reports whether other servers share the catalog.
func (c *Catalog) Clustered() bool { return c.cluster != nil }

// Join is BeginRun for a cluster. It gives both records their run's id.
func (c *Catalog) Join(ctx context.Context, member Member, run Run) (RunID, error) {
	err := c.Update(ctx, func(m *Meta) error {
		if c.nameRun(m); m.Instance.PeerSecret == nil {
			m.Instance.PeerSecret = []byte(rand.Text() + rand.Text())
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	// The lease comes first: a run that has a record and no lease has ended.
	member.Run, run.ID, run.Address = c.run, c.run, member.Address
	key := put(memberPrefix+string(c.run), member)
	if _, err := within(ctx, func(ctx context.Context) (Version, error) { return c.cluster.store.Join(ctx, key.Key, key.Value) }); err != nil {
		return "", err
	}
	err = c.Update(ctx, func(m *Meta) error {
		m.Runs[run.ID] = &run
		return nil
	})
	c.cluster.joined.Store(&member)
	c.noticeEviction()
	return c.run, err
}

// Recall has the volumes searched once more for the uncommitted files of a run that
// was paused past its lease, and so may have written some after the first search.
func (c *Catalog) Recall(ctx context.Context, ended RunID) error {
	return c.Update(ctx, func(m *Meta) error {
		if m.Runs[ended] == nil {
			m.Runs[ended] = &Run{ID: ended}
		}
		run := m.EditRun(ended)
		run.Volumes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(run.Volumes, m.Runs[c.run].Volumes))))
		return nil
	})
}

// Leave ends this run's lease.
func (c *Catalog) Leave(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	return c.cluster.store.Leave(ctx)
}

// Evict ends another run as the end of its lease would. It is safe at any time.
func (c *Catalog) Evict(ctx context.Context, run RunID) error {
	_, err := within(ctx, func(ctx context.Context) (Version, error) {
		return c.send(ctx, Txn{Then: []Write{{Key: memberPrefix + string(run)}}}, true)
	})
	return err
}

// Evicted returns a channel that closes once this run is known to be no member any more.
func (c *Catalog) Evicted() <-chan struct{} { return c.cluster.evicted }

func (c *Catalog) noticeEviction() {
	if self := c.cluster.joined.Load(); self != nil && c.Member(self.Run) == nil {
		c.cluster.markEvicted()
	}
}

func (cl *cluster) markEvicted() { cl.evict.Do(func() { close(cl.evicted) }) }

// Members returns the live runs, oldest first. The list is read-only. MetaChanged
// tells of its changes.
func (c *Catalog) Members() []*Member {
	if c.cluster == nil {
		return nil
	}
	return *c.cluster.members.Load()
}

// Member returns a run if it is live. If a record that was read before the call
// names the run, nil means that it has ended for good.
func (c *Catalog) Member(run RunID) *Member {
	for _, m := range c.Members() {
		if m.Run == run {
			return m
		}
	}
	return nil
}

// Manages reports whether this run is the manager: the oldest member. It stays
// so for as long as it can commit, since no older one can join.
func (c *Catalog) Manages() bool {
	members := c.Members()
	return c.cluster == nil || len(members) > 0 && members[0].Run == c.run
}

func (c *Catalog) showMembersLocked() {
	stored := c.cluster.stored
	joinedAt := func(m *Member) Version { return stored.versions[memberPrefix+string(m.Run)] }
	c.cluster.members.Store(new(slices.SortedFunc(maps.Values(stored.members), func(a, b *Member) int {
		return cmp.Compare(joinedAt(a), joinedAt(b))
	})))
}

// Refresh makes the mirror show every commit that ended before the call, and
// proves that this run was a member during it (L5). Concurrent calls share one
// read of the store. Embedded, both are always so.
func (c *Catalog) Refresh(ctx context.Context) error {
	if c.cluster == nil {
		return nil
	}
	checks := &c.cluster.checks
	checks.Lock()
	if checks.next == nil {
		checks.next = &check{done: make(chan struct{})}
	}
	mine := checks.next
	if !checks.running {
		checks.running = true
		go c.runChecks()
	}
	checks.Unlock()
	select {
	case <-mine.done:
		return mine.err
	case <-ctx.Done():
		return fmt.Errorf("wait for etcd: %w", context.Cause(ctx))
	}
}

func (c *Catalog) runChecks() {
	checks := &c.cluster.checks
	for {
		checks.Lock()
		next := checks.next
		checks.next, checks.running = nil, next != nil
		checks.Unlock()
		if next == nil {
			return
		}
		if next.err = c.checkOnce(); next.err != nil {
			c.cluster.failedChecks.Add(1)
		}
		close(next.done)
	}
}

func (c *Catalog) checkOnce() error {
	ctx, cancel := context.WithTimeout(c.life, refreshTimeout)
	defer cancel()
	version, err := c.cluster.store.Latest(ctx)
	if err == nil {
		return c.Reach(ctx, version)
	}
	if errors.Is(err, ErrEvicted) {
		c.cluster.markEvicted()
	}
	return fmt.Errorf("this server cannot confirm that it belongs to the cluster: %w", err)
}

// FailedChecks counts the reads of the store that failed a Refresh.
func (c *Catalog) FailedChecks() uint64 { return c.cluster.failedChecks.Load() }

// CopyingFiles reports whether a change here is making new references to files.
// In a cluster no file may be deleted meanwhile (K5).
func (c *Catalog) CopyingFiles() bool { return c.cluster != nil && c.cluster.copying.Load() > 0 }
