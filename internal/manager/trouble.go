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
	// These are for a cluster.
	troubleLog     = "log"
	troubleServer  = "server"
	troubleWaiting = "waiting"
	troubleDrain   = "drain"
	troubleCopy    = "copy"
	troubleStandby = "standby"
	troubleLag     = "lag"
)

var gravestFirst = []string{
	troubleLog, troubleServer, troubleWaiting, troubleLoad, troubleMinc, troubleDrain,
	troubleCopy, troubleStandby, troubleLag, troubleSettings, troubleMajc,
}

// Trouble is one cause of failures, however many tablets and tables it affects.
type Trouble struct {
	Kind string
	// Failure is that of the first of the Examples, where tablets fail.
	Failure *Failure
	Tables  []string
	// Servers is empty outside a cluster.
	Servers []string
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

func (t *Trouble) addTable(name string) {
	if !slices.Contains(t.Tables, name) {
		t.Tables = append(t.Tables, name)
	}
}

func (t *Trouble) addServer(address string) {
	if address != "" && !slices.Contains(t.Servers, address) {
		t.Servers = append(t.Servers, address)
	}
}

func (t *Trouble) count(tablet tserver.TabletStatus) {
	t.Tablets++
	t.MemoryBytes += tablet.MemoryBytes
	t.SpilledBytes += catalog.TotalBytes(tablet.Record.Spills())
	t.LogSegments, t.EarlierLogs = max(t.LogSegments, tablet.LogSegments), max(t.EarlierLogs, tablet.EarlierLogs)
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
	// copies is nil outside a cluster.
	copies  *copySurvey
	byCause map[cause]*Trouble
	all     []*Trouble
}

// troubles takes the system as p.
func (m *Manager) troubles(p place, s *survey, copies *copySurvey) []*Trouble {
	ts := troubles{Manager: m, copies: copies, byCause: map[cause]*Trouble{}}
	// A cause is listed once, as the first of these kinds that it brings about.
	for _, kind := range []string{troubleLoad, troubleMinc, troubleMajc, troubleSettings} {
		for _, server := range s.answers {
			for _, table := range server.said.Tables {
				if p, exists := p.at(table.Record.ID); exists {
					ts.addTable(p, kind, server.Address, table)
				}
			}
		}
	}
	if ts.addServers(p, s); copies != nil {
		ts.addCopies(p, m.tabletsUnder(p))
	}
	slices.SortStableFunc(ts.all, func(a, b *Trouble) int {
		return cmp.Or(slices.Index(gravestFirst, a.Kind)-slices.Index(gravestFirst, b.Kind), a.since.Compare(b.since))
	})
	for _, t := range ts.all {
		slices.Sort(t.Tables)
		slices.Sort(t.Servers)
	}
	return ts.all
}

func (ts *troubles) addTable(p place, kind, server string, table tserver.TableStatus) {
	if kind == troubleSettings && table.Invalid != nil {
		if t := ts.find(p, kind, &minc.Failure{Reason: table.Invalid.Reason, Err: table.Invalid.Err}); t.Kind == kind {
			t.addServer(ts.inCluster(server))
		}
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
			ts.addTablet(p, t, located{TabletStatus: tablet, Server: server}, failure.Since)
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
	t.addTable(p.tableName())
	return t
}

func (ts *troubles) addTablet(p place, t *Trouble, tablet located, since time.Time) {
	t.count(tablet.TabletStatus)
	t.addServer(ts.inCluster(tablet.Server))

	failureOf := func(e Tablet) *Failure { return failureOfKind(t.Kind, e.State, e.Failure, e.MajcFailure) }
	at := len(t.Examples)
	for at > 0 && since.Before(failureOf(t.Examples[at-1]).Since) {
		at--
	}
	if at < maxExamples {
		t.Examples = slices.Insert(t.Examples[:min(len(t.Examples), maxExamples-1)], at, ts.describeTablet(p, tablet, ts.copies))
		t.Failure = failureOf(t.Examples[0])
		t.since = t.Failure.Since
	}
}
