package standby

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
)

const (
	// copiesAtOnce bounds the first copies under way, and so the anchors that wait for
	// this server. Standbys that keep up have slots of their own.
	copiesAtOnce, updatesAtOnce = 4, 8

	// A look at all tablets is followed by a rest of this many times its length.
	restFactor = 20
	logEvery   = time.Minute
	// stopTime bounds the wait for a disk that hangs at the keeper's end.
	stopTime = 10 * time.Second
)

// Options is what a [Keeper] is made from.
type Options struct {
	Catalog *catalog.Catalog
	Store   *replica.Store
	// Home is this server's private volume.
	Home   catalog.VolumeID
	Limits func() config.Server
	Logger *slog.Logger
	Dial   func(*catalog.Member) Source
	// Held returns those of some files that any server may still read.
	Held func(context.Context, []catalog.File) ([]catalog.File, error)
	// Intact reports whether a file here passes its own checksums.
	Intact func(_ context.Context, _ catalog.Ref, progress func()) bool
}

// Keeper has one run's replicas. It is safe for concurrent use.
type Keeper struct {
	Options
	copySlots, updateSlots chan struct{}
	// progress rises whenever any copy gets on.
	progress  atomic.Uint64
	counts    counts
	poolBytes atomic.Int64
	// loaded closes once the replicas on disk have been read.
	loaded  chan struct{}
	garbage chan struct{}

	life    context.Context
	working sync.WaitGroup

	mu struct {
		sync.Mutex
		followers map[catalog.TabletID]*follower
		streams   map[catalog.RunID]*stream
		// successions hold files until a promotion is settled.
		successions map[*Succession]struct{}
		loggedAt    map[string]time.Time
	}
}

// New returns a keeper that does nothing until Run. It works until life ends.
func New(life context.Context, o Options) *Keeper {
	k := &Keeper{
		Options: o, life: life, loaded: make(chan struct{}), garbage: make(chan struct{}, 1),
		copySlots: make(chan struct{}, copiesAtOnce), updateSlots: make(chan struct{}, updatesAtOnce),
	}
	k.mu.followers, k.mu.streams = map[catalog.TabletID]*follower{}, map[catalog.RunID]*stream{}
	k.mu.successions, k.mu.loggedAt = map[*Succession]struct{}{}, map[string]time.Time{}
	return k
}

// Run returns once the keeper's life has ended, and its work too unless a disk hangs.
func (k *Keeper) Run() {
	k.spawn(func() {
		if k.load() {
			k.spawn(k.collect)
			k.followCatalog()
		}
	})
	<-k.life.Done()
	k.mu.Lock() // orders it with spawn
	k.mu.streams = nil
	k.mu.Unlock()
	_ = guard.Run(context.Background(), stopTime, nil, func() error {
		k.working.Wait()
		return nil
	})
}

func (k *Keeper) spawn(work func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.spawnLocked(work)
}

func (k *Keeper) spawnLocked(work func()) {
	if k.life.Err() == nil {
		k.working.Go(work)
	}
}

func (k *Keeper) load() bool {
	ids, err := k.Store.List()
	for ; err != nil; ids, err = k.Store.List() {
		if k.warn("could not list the replicas; trying again", "error", err); signal.Pause(k.life, time.Second, nil) != nil {
			return false
		}
	}
	found := make([]*follower, len(ids))
	for i, id := range ids {
		if k.life.Err() != nil {
			return false
		}
		found[i] = k.newFollower(id)
		found[i].replica.Load()
		if v := found[i].replica.View(); v.State == replica.Broken {
			k.counts.broken.Add(1)
			k.Logger.Warn("a standby is incomplete, and is learned again", "tablet", id, "error", v.Flaw)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range found {
		k.mu.followers[f.id] = f
		k.spawnLocked(f.run)
	}
	close(k.loaded)
	return true
}

func (k *Keeper) awaitLoaded(ctx context.Context) error {
	select {
	case <-k.loaded:
		return nil
	case <-time.After(k.Limits().Copy.Idle):
		return errors.New("it has yet to read its replicas from disk")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// followCatalog looks for new work only when owners or targets change, so that a
// server with no replicas spends nothing on others' compactions.
func (k *Keeper) followCatalog() {
	for owners := (<-chan struct{})(k.loaded); ; {
		changed, began := k.Catalog.Changed(), time.Now()
		select {
		case <-owners:
			owners = k.Catalog.OwnersChanged()
			for _, record := range k.Catalog.Snapshot(func() {}).Tablets {
				if k.wants(record) {
					k.follower(record.ID)
				}
			}
		default:
		}
		followers := k.followers()
		for _, f := range followers {
			f.notice()
		}
		if len(followers) == 0 {
			changed = nil
		}
		_ = signal.Pause(k.life, min(restFactor*time.Since(began), time.Second), nil)
		select {
		case <-changed:
		case <-owners:
		case <-k.life.Done():
			return
		}
	}
}

// wants reports whether this server is to have a replica of a tablet, which may be gone.
func (k *Keeper) wants(record *catalog.Tablet) bool {
	if record == nil || !record.CopiesTo(k.Home) {
		return false
	}
	source := k.Catalog.SourceOf(record)
	return source == nil || source.Home() != k.Home
}

// follower returns a tablet's, making it if need be.
func (k *Keeper) follower(id catalog.TabletID) *follower {
	k.mu.Lock()
	defer k.mu.Unlock()
	f := k.mu.followers[id]
	if f == nil {
		f = k.newFollower(id)
		k.mu.followers[id] = f
		k.spawnLocked(f.run)
	}
	return f
}

func (k *Keeper) followers() []*follower {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.mu.followers))
}

// view is that of a tablet's replica, which is Absent if there is none.
func (k *Keeper) view(id catalog.TabletID) replica.View {
	k.mu.Lock()
	f := k.mu.followers[id]
	k.mu.Unlock()
	if f == nil {
		return replica.View{}
	}
	return f.replica.View()
}

// CatchUp asks a target to have a tablet's files as they are now.
type CatchUp struct {
	Tablet catalog.TabletID
	// Urgent passes over the queue and the throttle.
	Urgent bool
	// Backlog also asks for its session's [Backlog].
	Backlog bool
}

// CatchUp returns once the replica is ready, with files that are no older than the call,
// and lists those. It fails with the next attempt, or when neither it nor those that it queues behind get on.
func (k *Keeper) CatchUp(ctx context.Context, c *CatchUp) ([]catalog.Ref, error) {
	if err := k.awaitLoaded(ctx); err != nil {
		return nil, err
	}
	w := &waiter{CatchUp: *c, version: k.Catalog.Version(), done: make(chan struct{})}
	f := k.follower(c.Tablet)
	for !f.enlist(w) {
		f = k.follower(c.Tablet)
	}
	defer f.dismiss(w)
	for seen := f.progressMark(); ; {
		idle := k.Limits().Copy.Idle
		if err := signal.Pause(ctx, 2*idle, w.done); err != nil {
			return nil, err
		}
		select {
		case <-w.done:
			if w.err == nil && c.Backlog {
				return w.files, f.awaitBacklog(ctx, func() bool { return k.wants(k.Catalog.Tablet(f.id)) })
			}
			return w.files, w.err
		default:
		}
		mark := f.progressMark()
		if mark == seen {
			return nil, errors.Join(fmt.Errorf("the copy has made no progress for %v", 2*idle), f.lastError())
		}
		seen = mark
	}
}

// Seed makes the replica of a tablet that this server has just handed over, from the
// files that it still has. So that does not depend on the new owner, which took no
// write before currentAt.
func (k *Keeper) Seed(ctx context.Context, record *catalog.Tablet, currentAt time.Time) error {
	if err := k.awaitLoaded(ctx); err != nil {
		return err
	}
	return guard.Run(ctx, k.Limits().Copy.Idle, nil, func() error { return k.follower(record.ID).seed(k.life, record, currentAt) })
}

// warn logs each message at most once a minute.
func (k *Keeper) warn(message string, attributes ...any) {
	k.mu.Lock()
	due := time.Since(k.mu.loggedAt[message]) >= logEvery && k.life.Err() == nil
	if due {
		k.mu.loggedAt[message] = time.Now()
	}
	k.mu.Unlock()
	if due {
		k.Logger.Warn(message, attributes...)
	}
}
