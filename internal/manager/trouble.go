package manager

import (
	"cmp"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

// maxExamples bounds the tablets that a [Trouble] lists.
const maxExamples = 5

// The kinds of trouble.
const (
	troubleLoad     = "load"
	troubleMinc     = "minc"
	troubleMajc     = "majc"
	troubleSettings = "settings"
)

var gravestFirst = []string{troubleLoad, troubleMinc, troubleSettings, troubleMajc}

// Trouble is one cause of failures, however many tablets and tables it affects.
type Trouble struct {
	Kind string
	// Failure is that of the first of the Examples, if there are any.
	Failure *Failure
	Tables  []string
	Tablets int
	// Examples have failed longest.
	Examples                  []Tablet
	MemoryBytes, SpilledBytes int64
	// LogSegments and EarlierLogs are the most of any tablet.
	LogSegments, EarlierLogs int
	// HeldWrites has the cause for each table whose writes are held.
	HeldWrites map[string]string

	since time.Time
}

// cause is what failures have in common if one repair ends them all.
type cause struct {
	scope   Scope
	reason  minc.Reason
	culprit string
	// loading keeps tablets that do not serve apart from those that do.
	loading bool
}

// troubles sorts failures by cause.
type troubles struct {
	*Manager
	byCause map[cause]*Trouble
	all     []*Trouble
}

// troubles takes the system as p.
func (m *Manager) troubles(p place, tables []tserver.TableStatus) []*Trouble {
	ts := troubles{Manager: m, byCause: map[cause]*Trouble{}}
	// A cause is listed once, as the first of these kinds that it brings about.
	for _, kind := range []string{troubleLoad, troubleMinc, troubleMajc, troubleSettings} {
		for _, table := range tables {
			if p.table = p.meta.Tables[table.Record.ID]; p.table != nil {
				p.namespace = p.meta.Namespaces[p.table.Namespace]
				ts.addTable(p, kind, table)
			}
		}
	}
	slices.SortStableFunc(ts.all, func(a, b *Trouble) int {
		return cmp.Or(slices.Index(gravestFirst, a.Kind)-slices.Index(gravestFirst, b.Kind), a.since.Compare(b.since))
	})
	for _, t := range ts.all {
		slices.Sort(t.Tables)
	}
	return ts.all
}

func (ts *troubles) addTable(p place, kind string, table tserver.TableStatus) {
	if kind == troubleSettings && table.Invalid != nil {
		ts.find(p, kind, &minc.Failure{Reason: table.Invalid.Reason, Err: table.Invalid.Err})
	}
	// Thousands of tablets may fail alike, so only the first of them is looked into.
	found := map[cause]*Trouble{}
	for _, tablet := range table.Failing {
		failure := failureOfKind(kind, tablet.State, tablet.Failure, tablet.MajcFailure)
		if failure == nil {
			continue
		}
		property, _ := blame(failure.Err)
		alike := cause{reason: failure.Reason, culprit: property}
		if found[alike] == nil {
			found[alike] = ts.find(p, kind, failure)
		}
		if t := found[alike]; t.Kind == kind {
			ts.addTablet(p, t, tablet, failure.Since)
			if kind == troubleMinc && table.WritesHeld != nil {
				t.HeldWrites[table.Name] = table.WritesHeld.Error()
			}
		}
	}
}

func failureOfKind[F any](kind, state string, failure, majcFailure *F) *F {
	switch unserved := state == tserver.StateError; {
	case kind == troubleLoad && unserved, kind == troubleMinc && !unserved:
		return failure
	case kind == troubleMajc:
		return majcFailure
	}
	return nil
}

// find returns the trouble that a failure at p is part of, and lists p's table in it.
func (ts *troubles) find(p place, kind string, failure *minc.Failure) *Trouble {
	f := ts.describeFailure(p, failure)
	c := cause{TableScope(p.tableName()), f.Reason, cmp.Or(f.Iterator, f.Property), kind == troubleLoad}
	switch {
	case f.Repair != nil:
		c.scope = f.Repair.Scope
	case !c.loading && f.Property == "" && (f.Reason == minc.ReasonIO || f.Reason == minc.ReasonCatalog):
		c.scope = SystemScope() // tables share their disks
	}
	t := ts.byCause[c]
	if t == nil {
		t = &Trouble{Kind: kind, Failure: f, HeldWrites: map[string]string{}}
		ts.byCause[c], ts.all = t, append(ts.all, t)
	}
	if !slices.Contains(t.Tables, p.tableName()) {
		t.Tables = append(t.Tables, p.tableName())
	}
	return t
}

func (ts *troubles) addTablet(p place, t *Trouble, tablet tserver.TabletStatus, since time.Time) {
	t.Tablets++
	t.MemoryBytes += tablet.MemoryBytes
	t.SpilledBytes += catalog.TotalBytes(tablet.Record.Spills())
	t.LogSegments, t.EarlierLogs = max(t.LogSegments, tablet.LogSegments), max(t.EarlierLogs, tablet.EarlierLogs)

	failureOf := func(e Tablet) *Failure { return failureOfKind(t.Kind, e.State, e.Failure, e.MajcFailure) }
	at := len(t.Examples)
	for at > 0 && since.Before(failureOf(t.Examples[at-1]).Since) {
		at--
	}
	if at < maxExamples {
		t.Examples = slices.Insert(t.Examples[:min(len(t.Examples), maxExamples-1)], at, ts.describeTablet(p, tablet))
		t.Failure = failureOf(t.Examples[0])
		t.since = t.Failure.Since
	}
}
