package itest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/faultfs"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

// Each table is cut into zones of rows. One worker splits and merges a zone, in
// every table, and another writes to it; all workers create, clone and delete.
const (
	churnZones    = 3
	churnZoneRows = 1000
	churnRounds   = 25
	// churnTables bounds the tables in use at once.
	churnTables = 4
)

// zonePoints are what a zone is split at, all in one operation. Those of zone 0
// are too many for one catalog write.
func zonePoints(zone int) []string {
	step := 300
	if zone == 0 {
		step = churnZoneRows / (catalog.MaxTxnOps + 10)
	}
	return rowNames(zone*churnZoneRows+1, zoneEnd(zone), step)
}

func zoneEnd(zone int) int { return (zone+1)*churnZoneRows - 1 }

// splitZones reads a table's split points. Each zone must have all of its own or none.
func splitZones(points []string) (split [churnZones]bool, err error) {
	for zone := range churnZones {
		own := zonePoints(zone)
		found := len(points)
		points = slices.DeleteFunc(points, func(p string) bool { return slices.Contains(own, p) })
		if found -= len(points); found != 0 && found != len(own) {
			return split, fmt.Errorf("zone %d has %d of its %d split points", zone, found, len(own))
		}
		split[zone] = found > 0
	}
	if len(points) != 0 && !slices.Equal(points, zoneBorders()) {
		return split, fmt.Errorf("the zones' borders are %q", points)
	}
	return split, nil
}

func zoneBorders() []string { return rowNames(zoneEnd(0), zoneEnd(churnZones), churnZoneRows) }

// belief is which values of a fact the answers so far allow.
type belief struct {
	now map[bool]bool
	// pending holds what operations of unknown outcome may yet bring about.
	pending map[bool]bool
}

func believe(values ...bool) *belief {
	b := &belief{now: map[bool]bool{}, pending: map[bool]bool{}}
	for _, v := range values {
		b.now[v] = true
	}
	return b
}

// tried notes the answer to an operation that makes the fact v.
func (b *belief) tried(v bool, err error) {
	if err == nil {
		b.now, b.pending[v] = map[bool]bool{v: true}, false
	} else if text := err.Error(); strings.Contains(text, "not yet known") || strings.Contains(text, "was created") || strings.Contains(text, "gave up") {
		b.pending[v] = true
	}
}

func (b *belief) allows(v bool) bool { return b.now[v] || b.pending[v] }

type churnedTable struct {
	name   string
	ledger *ledger
	exists *belief
	split  [churnZones]*belief
}

type churn struct {
	t   *testing.T
	ctx context.Context

	mu sync.Mutex
	// inUse have their zones, and nobody has begun to delete them.
	all, inUse []*churnedTable
	answers    map[string]int
}

func (c *churn) pick(rng *rand.Rand) *churnedTable {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inUse[rng.IntN(len(c.inUse))]
}

func (c *churn) newTable(split ...bool) *churnedTable {
	c.mu.Lock()
	defer c.mu.Unlock()
	table := &churnedTable{name: fmt.Sprint("t", len(c.all)), ledger: newLedger(), exists: believe(false)}
	for zone := range table.split {
		table.split[zone] = believe(split...)
	}
	c.all = append(c.all, table)
	return table
}

func (c *churn) use(table *churnedTable) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inUse = append(c.inUse, table)
}

// surplus takes a table out of use, if there are too many.
func (c *churn) surplus(rng *rand.Rand) *churnedTable {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.inUse) < churnTables {
		return nil
	}
	i := rng.IntN(len(c.inUse))
	table := c.inUse[i]
	c.inUse = slices.Delete(c.inUse, i, i+1)
	return table
}

func (c *churn) count(operation string, err error) error {
	switch {
	case err == nil:
		operation += " done"
	case strings.Contains(err.Error(), "not yet known"):
		operation = "unsettled"
	case strings.Contains(err.Error(), faultfs.ErrInjected.Error()):
		operation = "failed"
	case strings.Contains(err.Error(), "does not exist"):
		operation = "table deleted meanwhile"
	default:
		c.t.Errorf("%s: the error does not name the cause: %v", operation, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers[operation]++
	return err
}

// sawEverything reports whether each operation has worked, and each kind of failure has come.
func (c *churn) sawEverything() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !slices.ContainsFunc([]string{
		"create done", "delete done", "clone done", "split 0 done", "split 1 done", "merge 0 done", "merge 1 done", "write done", "failed", "unsettled",
	}, func(answer string) bool { return c.answers[answer] < 2 })
}

func (c *churn) create(client *thrift.Client) {
	table := c.newTable(false)
	err := c.count("create", client.Proxy.CreateTable(c.ctx, client.Credential, table.name, false, proxy.TimeType_LOGICAL))
	table.exists.tried(true, err)
	if err == nil && c.count("split", client.Admin.Split(c.ctx, client.Credential, table.name, byteRows(zoneBorders()...), 0)) == nil {
		c.use(table)
	}
}

func (c *churn) clone(client *thrift.Client, source *churnedTable) {
	table := c.newTable(false, true)
	table.ledger = source.ledger.copy()
	err := c.count("clone", client.Proxy.CloneTable(c.ctx, client.Credential, source.name, table.name, true, nil, nil))
	table.ledger.allowLaterWrites(source.ledger)
	if table.exists.tried(true, err); err == nil {
		c.use(table)
	}
}

func (c *churn) reshape(client *thrift.Client, table *churnedTable, zone int, split bool) {
	var err error
	if split {
		err = c.count(fmt.Sprint("split ", zone), client.Admin.Split(c.ctx, client.Credential, table.name, byteRows(zonePoints(zone)...), 0))
	} else {
		var start []byte
		if zone > 0 {
			start = []byte(rowName(zoneEnd(zone - 1)))
		}
		err = c.count(fmt.Sprint("merge ", zone), client.Proxy.MergeTablets(c.ctx, client.Credential, table.name, start, []byte(rowName(zoneEnd(zone)))))
	}
	table.split[zone].tried(split, err)
	rows, err := client.Proxy.ListSplits(c.ctx, client.Credential, table.name, churnZoneRows)
	if err != nil {
		return // it was deleted
	}
	var points []string
	for _, row := range rows {
		points = append(points, string(row))
	}
	if found, err := splitZones(points); err != nil || !table.split[zone].allows(found[zone]) {
		c.t.Errorf("table %s, zone %d: split is %v against %v: %v", table.name, zone, found[zone], *table.split[zone], err)
	}
}

func (c *churn) operate(client *thrift.Client, rng *rand.Rand, zone int) {
	if choice := rng.IntN(10); choice >= 3 {
		table := c.pick(rng)
		c.reshape(client, table, zone, table.split[zone].now[false])
	} else if table := c.surplus(rng); table != nil {
		table.exists.tried(false, c.count("delete", client.Proxy.DeleteTable(c.ctx, client.Credential, table.name)))
	} else if choice == 0 {
		c.create(client)
	} else {
		c.clone(client, c.pick(rng))
	}
}

// flakyCatalog fails single steps, and now and then all steps for a while, which
// leaves the write that was under way unsettled. Now and then it takes an image.
func flakyCatalog(r *rig, rng *rand.Rand) (stop func() (images []*faultfs.Mem)) {
	var mu sync.Mutex
	var images []*faultfs.Mem
	var fault faultfs.Fault
	var outageEnd time.Time
	r.disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if !strings.HasPrefix(op.Path, rigCatalog) || !op.Kind.Mutates() {
			return faultfs.Fault{}
		}
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(outageEnd) {
			return fault
		}
		if rng.IntN(100) == 0 && len(images) < 20 {
			images = append(images, r.mem.Crash(rng.Uint64()))
		}
		if rng.IntN(60) != 0 {
			return faultfs.Fault{}
		}
		fault = []faultfs.Fault{{Err: faultfs.ErrInjected}, {After: true}, {Short: true}}[rng.IntN(3)]
		if rng.IntN(3) == 0 {
			outageEnd = time.Now().Add(time.Duration(rng.IntN(100)) * time.Millisecond)
		}
		return fault
	})
	return func() []*faultfs.Mem {
		r.repairDisk()
		mu.Lock()
		defer mu.Unlock()
		return images
	}
}

func TestCatalogFaultsUnderConcurrentOperations(t *testing.T) {
	t.Parallel()
	rng, r := seeded(t), newRig(t)
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(rng.Uint64(), 0)) }
	c := &churn{t: t, ctx: r.ctx, answers: map[string]int{}}
	c.create(r.Client)
	stopFaults := flakyCatalog(r, fork())

	var workers sync.WaitGroup
	deadline := time.Now().Add(2 * patience)
	for zone := range churnZones {
		operator, operatorRng, writer, writerRng := r.connect(), fork(), r.connect(), fork()
		workers.Go(func() {
			for round := 0; (round < churnRounds || !c.sawEverything()) && time.Now().Before(deadline) && !t.Failed(); round++ {
				var writing sync.WaitGroup
				var operated atomic.Bool
				writing.Go(func() {
					for writes := 0; writes < 20 && !operated.Load(); writes++ {
						table := c.pick(writerRng)
						rows := rowNames(zone*churnZoneRows+writerRng.IntN(20), zoneEnd(zone), 250)
						_ = c.count("write", table.ledger.change(c.ctx, writer, table.name, rows)) // the ledger notes it
					}
				})
				c.operate(operator, operatorRng, zone)
				operated.Store(true)
				writing.Wait()
				// A refusal is quick, so without a pause one outage would use up all rounds.
				<-time.After(5 * time.Millisecond)
			}
		})
	}
	workers.Wait()
	images := stopFaults()
	t.Logf("answers: %v", c.answers)
	if !c.sawEverything() {
		t.Fatal("some operation never worked, or some kind of failure never came")
	}
	for _, image := range images {
		_, err := storedZones(r.ctx, image)
		must(t, err)
	}

	// Every write is settled once a flush of each table has worked.
	succeeds(t, "every table serves", func() (err error) {
		err = r.Proxy.SetProperty(r.ctx, r.Credential, "general.custom.settled", "true")
		for _, table := range r.status().Tables {
			err = errors.Join(err, r.flushOnce(table.Name))
		}
		return err
	})
	zones, err := storedZones(r.ctx, r.mem.Clone())
	must(t, err)
	for _, table := range c.all {
		split, exists := zones[table.name]
		if !table.exists.allows(exists) {
			t.Fatalf("table %s: exists is %v against %v", table.name, exists, *table.exists)
		}
		for zone, believed := range table.split {
			if exists && !believed.allows(split[zone]) {
				t.Fatalf("table %s, zone %d: split is %v against %v", table.name, zone, split[zone], *believed)
			}
		}
		if exists {
			r.ledgers[table.name] = table.ledger
		}
	}
	wantSame(t, slices.Sorted(maps.Keys(zones)), slices.Sorted(maps.Keys(r.ledgers)))
	crashed := r.crash()
	r.audit()
	crashed.audit()
}

func storedZones(ctx context.Context, mem *faultfs.Mem) (map[string][churnZones]bool, error) {
	stored, err := walkCatalog(ctx, mem)
	if err != nil {
		return nil, err
	}
	zones := map[string][churnZones]bool{}
	for name, tablets := range stored.tablets {
		var points []string
		for _, tablet := range tablets[1:] {
			points = append(points, string(tablet.Rows.PrevEndRow))
		}
		if zones[name], err = splitZones(points); err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
	}
	return zones, nil
}

func TestStagedSplitsKeyIsSweptOnceNoRecordNamesIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("t")
	r.split("t", zonePoints(0)...)
	r.awaitCleanUp(func() bool { return false })
	r.audit() // its flush rewrites every record, and drops no file or log
}
