package stress

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"tabletd/internal/tserver"
	"tabletd/iterator"
	"tabletd/minc"
	"tabletd/thrift/admin"
)

const (
	choosers = "org.apache.accumulo.core.spi.fs."
	// A healthy table is broken in one life out of breakOneIn, for up to maxFaultLives.
	breakOneIn    = 8
	maxFaultLives = 5
	// unloadedPause follows a write that met an unloaded tablet.
	unloadedPause = 10 * time.Millisecond
)

// fault is a broken setting, and the reason for which it makes mincs fail.
type fault struct {
	properties map[string]string
	reason     minc.Reason
}

func drawFault(r *rand.Rand) *fault {
	faultyIterator := func(mode string) map[string]string {
		const key = "table.iterator.minc.fault"
		return map[string]string{key: "10," + iterator.FaultClass, key + ".opt.mode": mode, key + ".opt.after": strconv.Itoa(r.IntN(1000))}
	}
	faults := []*fault{
		{faultyIterator("error"), minc.ReasonIterator},
		{faultyIterator("panic"), minc.ReasonPanic},
		{map[string]string{"table.class.loader.context": "undeclared"}, minc.ReasonContext},
		{map[string]string{"table.custom.volume.chooser": choosers + "PreferredVolumeChooser"}, minc.ReasonChooser},
	}
	return faults[r.IntN(len(faults))]
}

// table is a table of the soak's.
type table struct {
	*Ledger
	verifiedCells uint64
	// endRows are those that its tablets had at the latest look.
	endRows map[string]bool
}

// lane is a series of tables, of which the latest takes writes. Workers read
// its table, and use its atomic fields.
type lane struct {
	*table
	// fault is in force, and is repaired once livesLeft runs out.
	fault     *fault
	livesLeft int
	// excuse is the fault that has been in force at any time in this life.
	excuse atomic.Pointer[fault]
	// unloadSteps is odd from before an unload until its load has returned.
	unloadSteps atomic.Uint64
}

// resume checks what the last life left, and moves on to a new table when it is time.
func (n *lane) resume(l *life) error {
	n.excuse.Store(n.fault)
	if n.table == nil {
		return n.addTable(l)
	}
	c := l.client
	if err := n.inspect(l); err != nil {
		return err
	}
	if n.unloadSteps.Load()%2 == 1 {
		if err := c.Admin.Load(l.ctx, c.Credential, n.Table(), &admin.TabletOptions{}); err != nil {
			return fmt.Errorf("load table %s: %w", n.Table(), err)
		}
		n.unloadSteps.Add(1)
	}
	cells, _ := n.Counts()
	full := cells >= l.tableCells && n.fault == nil
	// Reading a table each time it has grown fourfold costs a third more than reading it once.
	if full || cells > 4*n.verifiedCells {
		if _, err := l.verify(l.ctx, c, n.table); err != nil {
			return err
		}
	}
	if !full {
		return nil
	}
	if err := c.Proxy.OfflineTable(l.ctx, c.Credential, n.Table(), true); err != nil {
		return fmt.Errorf("take table %s offline: %w", n.Table(), err)
	}
	return n.addTable(l)
}

func (n *lane) addTable(l *life) error {
	n.table = &table{Ledger: NewLedger(fmt.Sprint("soak", len(l.tables)+1), l.random.Uint64(), "")}
	l.tables = append(l.tables, n.table)
	if err := n.CreateTable(l.ctx, l.client); err != nil {
		return fmt.Errorf("create table %s: %w", n.Table(), err)
	}
	return nil
}

// inspect requires that every tablet's state and failure has its explanation, and counts splits.
func (n *lane) inspect(l *life) error {
	before := n.unloadSteps.Load()
	tablets, err := l.client.Admin.Tablets(l.ctx, l.client.Credential, n.Table())
	if err != nil {
		return fmt.Errorf("list the tablets of table %s: %w", n.Table(), err)
	}
	endRows := map[string]bool{}
	for _, t := range tablets {
		if t.State == tserver.StateError || t.State == tserver.StateOffline || t.State == tserver.StateUnloaded && !n.unloadedSince(before) {
			return fmt.Errorf("tablet %x of table %s is in state %s (failure: %v)", t.ID, n.Table(), t.State, t.Failure)
		}
		for _, failure := range []*admin.Failure{t.Failure, t.MajcFailure} {
			if failure != nil && !n.faultExplains(failure) {
				return fmt.Errorf("compactions of tablet %x of table %s fail (%s): %s", t.ID, n.Table(), failure.Reason, failure.Message)
			}
		}
		if endRows[string(t.EndRow)] = true; t.EndRow != nil && !n.endRows[string(t.EndRow)] {
			l.summary.Splits++
		}
	}
	n.endRows = endRows
	return nil
}

func (n *lane) faultExplains(failure *admin.Failure) bool {
	excuse := n.excuse.Load()
	return excuse != nil && failure != nil && failure.Reason == string(excuse.reason)
}

// unloadedSince reports whether a tablet may have been unloaded at any time since unloadSteps read before.
func (n *lane) unloadedSince(before uint64) bool {
	return before%2 == 1 || n.unloadSteps.Load() != before
}

// turnFault breaks or repairs the table, if its time has come.
func (n *lane) turnFault(l *life) error {
	if n.fault != nil {
		if n.livesLeft--; n.livesLeft > 0 {
			return nil
		}
		return n.repair(l)
	}
	// Every soak has a fault, however short it is.
	if l.random.IntN(breakOneIn) > 0 && l.summary.Faults > 0 {
		return nil
	}
	n.fault, n.livesLeft = drawFault(l.random), 1+l.random.IntN(maxFaultLives)
	n.excuse.Store(n.fault)
	l.summary.Faults++
	return n.configure(l, &admin.ConfigChange{ToSet: n.fault.properties, Force: true})
}

func (n *lane) repair(l *life) error {
	keys := slices.Collect(maps.Keys(n.fault.properties))
	n.fault = nil
	return n.configure(l, &admin.ConfigChange{ToUnset: keys})
}

// repairForGood also waits until no tablet fails. No worker may be running.
func (n *lane) repairForGood(l *life) error {
	if n.fault == nil {
		return nil
	}
	if err := n.repair(l); err != nil {
		return err
	}
	if err := l.client.Proxy.FlushTable(l.ctx, l.client.Credential, n.Table(), nil, nil, true); err != nil {
		return fmt.Errorf("flush table %s after its repair: %w", n.Table(), err)
	}
	return nil
}

func (n *lane) configure(l *life, change *admin.ConfigChange) error {
	if err := l.client.Admin.UpdateConfig(l.ctx, l.client.Credential, &admin.ConfigScope{Table: new(n.Table())}, change); err != nil {
		return fmt.Errorf("configure table %s: %w", n.Table(), err)
	}
	return nil
}

// write sends one batch. No broken setting excuses its failure: the table spills.
func (n *lane) write(l *life, w *writer) error {
	before := n.unloadSteps.Load()
	err := w.send(l.ctx, l.batchCells)
	if err == nil {
		l.cells.Add(l.batchCells)
		return nil
	}
	l.unknown.Add(1)
	if says(err, tserver.ErrUnloaded) && n.unloadedSince(before) {
		pause(l.ctx, unloadedPause)
		return nil
	}
	return fmt.Errorf("write to table %s: %w", n.Table(), err)
}
