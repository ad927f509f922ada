package catalog

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"tabletd/cell"
	"tabletd/internal/signal"
)

// Catalog is a store with its mirror. It is safe for concurrent use.
type Catalog struct {
	store Store
	// cluster is nil unless the store is shared.
	cluster *cluster
	locks   recordLocks
	meta    atomic.Pointer[Meta]

	run       RunID
	runNumber uint32
	serial    atomic.Uint32 // for the ids that this run makes

	changed, metaChanged, garbageMade signal.Broadcast
	failures                          atomic.Uint64

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	mu struct {
		sync.RWMutex
		tablets  map[TableID][]*Tablet // in row order
		byID     map[TabletID]*Tablet
		versions map[string]Version
		aborted  map[opID]bool // this run's staged operations that failed
		// marked are the tablets whose stored record still names the operation that
		// staged it. That operation's key is garbage once the last is rewritten.
		marked map[TabletID]bool
	}
}

// Initialize writes a new instance into an empty store. setUp adds to it, in
// the same write.
func Initialize(ctx context.Context, store Store, setUp func(*Meta) error) error {
	m := emptyMeta()
	m.Instance = &Instance{Format: FormatVersion, ID: uuid.NewString(), TokenKey: []byte(rand.Text() + rand.Text())}
	m.System = &System{}
	m.Namespaces[DefaultNamespace] = &Namespace{ID: DefaultNamespace}
	m.Namespaces[SystemNamespace] = &Namespace{ID: SystemNamespace, Name: "accumulo"}
	if err := setUp(m); err != nil {
		return err
	}
	_, err := store.Commit(ctx, Txn{If: []Condition{{Key: instanceKey}}, Then: metaWrites(emptyMeta(), m)})
	return err
}

// Open reads a store, and writes nothing. It goes on following one that is
// [Shared]. The caller closes the store after the catalog.
func Open(ctx context.Context, store Store) (*Catalog, error) {
	stored, version, err := read(ctx, store)
	if err != nil {
		return nil, err
	}
	c := &Catalog{store: store}
	c.mu.aborted = map[opID]bool{}
	if shared, ok := store.(Shared); ok {
		c.cluster = &cluster{store: shared, evicted: make(chan struct{})}
	}
	if err := c.install(stored, version); err != nil {
		return nil, err
	}
	c.life, c.stop = context.WithCancel(context.Background())
	if c.cluster != nil {
		c.background.Go(func() { c.follow(version) })
	}
	return c, nil
}

func read(ctx context.Context, store Store) (*contents, Version, error) {
	items, version, err := store.Read(ctx, "")
	if err != nil {
		return nil, 0, fmt.Errorf("read the catalog: %w", err)
	}
	stored, err := decode(items)
	return stored, version, err
}

// install makes the mirror show a whole store.
func (c *Catalog) install(stored *contents, version Version) error {
	tablets, byID, marked := map[TableID][]*Tablet{}, map[TabletID]*Tablet{}, map[TabletID]bool{}
	for _, t := range stored.tablets {
		if stored.live(t) {
			if t.CreatedBy != "" || t.Becomes != nil {
				marked[t.ID] = true
			}
			byID[t.ID] = stored.shown(t)
			tablets[t.Table] = append(tablets[t.Table], byID[t.ID])
		}
	}
	for id := range stored.meta.Tables {
		sortByRows(tablets[id])
		if span, ok := spanOf(tablets[id]); !ok || !span.Equal(cell.Extent{}) {
			return fmt.Errorf("the catalog is damaged: the tablets of table %s leave a gap or overlap", id)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.tablets, c.mu.byID, c.mu.marked, c.mu.versions = tablets, byID, marked, stored.versions
	if c.cluster != nil {
		c.cluster.stored = stored
		c.showMembersLocked()
		c.cluster.lastWrite.Store(int64(max(c.Version(), slices.Max(slices.Collect(maps.Values(stored.versions))))))
		defer c.cluster.version.Store(int64(version))
	}
	c.meta.Store(stored.meta)
	return nil
}

// BeginRun records a new run of an embedded server. It comes before any change to tablets.
func (c *Catalog) BeginRun(ctx context.Context, logVolume VolumeID) (RunID, error) {
	err := c.Update(ctx, func(m *Meta) error {
		run := c.nameRun(m)
		m.Runs[run] = &Run{ID: run, LogVolume: logVolume}
		return nil
	})
	return c.run, err
}

func (c *Catalog) nameRun(m *Meta) RunID {
	m.editInstance().LastRun++
	c.runNumber = m.Instance.LastRun
	// The random part tells runs apart even after the catalog was restored
	// from an older copy.
	c.run = RunID(fmt.Sprintf("%06d-%s", c.runNumber, uuid.NewString()[:8]))
	return c.run
}

// Run returns this run, once it has begun.
func (c *Catalog) Run() RunID { return c.run }

// Close stops settling. What is still unsettled is decided by the next Open.
func (c *Catalog) Close() {
	c.mu.Lock() // orders it with the start of a settler
	c.stop()
	c.mu.Unlock()
	c.background.Wait()
}

// Meta returns the current metadata.
func (c *Catalog) Meta() *Meta { return c.meta.Load() }

// Changed returns a channel that closes at the next change of any record.
func (c *Catalog) Changed() <-chan struct{} { return c.changed.Next() }

// MetaChanged returns a channel that closes when Meta next changes.
func (c *Catalog) MetaChanged() <-chan struct{} { return c.metaChanged.Next() }

// GarbageMade returns a channel that closes when a change next leaves records,
// files or logs to clean up.
func (c *Catalog) GarbageMade() <-chan struct{} { return c.garbageMade.Next() }

// Failures counts the writes to the store that have failed.
func (c *Catalog) Failures() uint64 { return c.failures.Load() }

// Tablet returns a tablet's record, or nil if it is gone.
func (c *Catalog) Tablet(id TabletID) *Tablet {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.mu.byID[id]
}

// Locate returns the tablet that holds a row, or nil if the table is gone.
func (c *Catalog) Locate(table TableID, row []byte) *Tablet {
	c.mu.RLock()
	defer c.mu.RUnlock()
	tablets := c.mu.tablets[table]
	if len(tablets) == 0 {
		return nil
	}
	return tablets[indexOfRow(tablets, row)]
}

// LocateAll is Locate for n rows, all as of one moment.
func (c *Catalog) LocateAll(table TableID, n int, row func(int) []byte) []*Tablet {
	c.mu.RLock()
	defer c.mu.RUnlock()
	tablets := c.mu.tablets[table]
	if len(tablets) == 0 {
		return nil
	}
	found := make([]*Tablet, n)
	for i := range found {
		found[i] = tablets[indexOfRow(tablets, row(i))]
	}
	return found
}

// Tablets returns, in row order, a table's tablets that overlap rows. It
// returns none if the table is gone.
func (c *Catalog) Tablets(table TableID, rows cell.Extent) []*Tablet {
	c.mu.RLock()
	defer c.mu.RUnlock()
	tablets := c.mu.tablets[table]
	if len(tablets) == 0 {
		return nil
	}
	first, last := overlapping(tablets, rows)
	return slices.Clone(tablets[first:max(first, last+1)])
}

// Await waits until no change to a tablet's record is under way, its Settled
// call included. It fails at once while one is unsettled.
func (c *Catalog) Await(ctx context.Context, id TabletID) error {
	return c.locks.await(ctx, id)
}

func indexOfRow(tablets []*Tablet, row []byte) int {
	return sort.Search(len(tablets)-1, func(i int) bool { return bytes.Compare(tablets[i].Rows.EndRow, row) >= 0 })
}

func overlapping(tablets []*Tablet, rows cell.Extent) (first, last int) {
	last = len(tablets) - 1
	if rows.PrevEndRow != nil {
		first = indexOfRow(tablets, cell.Successor(rows.PrevEndRow))
	}
	if rows.EndRow != nil {
		last = indexOfRow(tablets, rows.EndRow)
	}
	return first, last
}

func sortByRows(tablets []*Tablet) {
	slices.SortFunc(tablets, func(a, b *Tablet) int {
		switch {
		case a.Rows.EndRow == nil:
			return 1
		case b.Rows.EndRow == nil:
			return -1
		}
		return bytes.Compare(a.Rows.EndRow, b.Rows.EndRow)
	})
}

// spanOf returns the rows that tablets cover, if they are of one table and each
// begins where the one before ends.
func spanOf(tablets []*Tablet) (span cell.Extent, ok bool) {
	if len(tablets) == 0 {
		return span, false
	}
	for i, t := range tablets {
		if _, holdsRows := t.Rows.Extent().Intersect(cell.Extent{}); !holdsRows || t.Table != tablets[0].Table {
			return span, false
		}
		if i > 0 {
			joint := tablets[i-1].Rows.EndRow
			if joint == nil || t.Rows.PrevEndRow == nil || !bytes.Equal(joint, t.Rows.PrevEndRow) {
				return span, false
			}
		}
	}
	return cell.Extent{PrevEndRow: tablets[0].Rows.PrevEndRow, EndRow: tablets[len(tablets)-1].Rows.EndRow}, true
}

var errNoRun = errors.New("the catalog cannot make tablets before a run has begun")

// newName returns a name that no other run or call has used.
func (c *Catalog) newName() string { return fmt.Sprintf("%s-%d", c.run, c.serial.Add(1)) }

func (c *Catalog) newTabletID() TabletID {
	return TabletID(c.runNumber)<<32 | TabletID(c.serial.Add(1))
}

// CountTablets returns how many tablets a table has.
func (c *Catalog) CountTablets(table TableID) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.mu.tablets[table])
}
