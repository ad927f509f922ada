package manager

import (
	"context"
	"slices"
	"sync"

	"tabletd/internal/security"
	"tabletd/internal/tserver"
)

// Tablet describes a tablet to one caller.
type Tablet struct {
	located
	Table string
	// Failure and MajcFailure stand in for those of the TabletStatus.
	Failure, MajcFailure *Failure
	// Copies are its standbys and the target of its move.
	Copies         []Copy
	WantedStandbys int
}

// Tablets describes a table's tablets, in row order.
func (m *Manager) Tablets(ctx context.Context, who security.Principal, name string) ([]Tablet, error) {
	p, err := atStoredTable(m.catalog.Meta(), who, name, security.ToListTablets)
	if err != nil {
		return nil, err
	}
	var found []located
	copies := m.copiesDuring(ctx, p, func() { found = m.locate(ctx, p.table) })
	var tablets []Tablet
	for _, t := range found {
		tablets = append(tablets, m.describeTablet(p, t, copies))
	}
	if len(tablets) == 0 {
		return nil, tableNotFound(name)
	}
	return tablets, nil
}

// copiesDuring asks about copies while other questions are out, so that a silent
// server is waited for once. It returns nil outside a cluster.
func (m *Manager) copiesDuring(ctx context.Context, p place, others func()) (copies *copySurvey) {
	var asking sync.WaitGroup
	if m.cluster != nil {
		asking.Go(func() { copies = m.surveyCopies(ctx, p, m.partiesTo(p)) })
	}
	others()
	asking.Wait()
	return copies
}

func (m *Manager) describeTablet(p place, t located, copies *copySurvey) Tablet {
	tablet := Tablet{located: t, Table: p.tableName(), Failure: m.describeFailure(p, t.Failure), MajcFailure: m.describeFailure(p, t.MajcFailure)}
	if copies != nil {
		tablet.Copies, tablet.WantedStandbys = copies.of(t.Record), m.cluster.WantedStandbys(p.meta, t.Record)
	}
	return tablet
}

// Status describes the instance. Its totals, tables and compactions are those of
// all servers that answer; the rest of the tserver.Status is this server's.
type Status struct {
	tserver.Status
	InstanceID, Address, Version string
	// Troubles has the gravest first.
	Troubles []*Trouble
	// Compactions has the oldest first.
	Compactions []Compaction
	// Servers and Copies are nil outside a cluster.
	Servers []Server
	Copies  *CopySummary
}

// Compaction is one that runs. Server is empty outside a cluster.
type Compaction struct {
	tserver.Compaction
	Server string
}

// Status describes the instance.
func (m *Manager) Status(ctx context.Context, who security.Principal) (Status, error) {
	p, err := atSystem(m.catalog.Meta(), who, security.ToOperate)
	if err != nil {
		return Status{}, err
	}
	var found *survey
	copies := m.copiesDuring(ctx, p, func() { found = m.survey(ctx, p.meta) })
	s := Status{InstanceID: p.meta.Instance.ID, Address: m.address, Version: m.version, Troubles: m.troubles(p, found, copies)}
	s.Tables = found.tables
	for _, a := range found.answers {
		if s.Add(a.said.Totals); a.Run == m.catalog.Run() {
			s.Started, s.LogFailure = a.said.Started, a.said.LogFailure
		}
		for _, c := range a.said.Running {
			s.Compactions = append(s.Compactions, Compaction{c, m.inCluster(a.Address)})
		}
	}
	slices.SortStableFunc(s.Compactions, func(a, b Compaction) int { return a.Started.Compare(b.Started) })
	if m.cluster != nil {
		s.Servers, s.Copies = m.describeServers(p.meta, found), m.summarizeCopies(copies, m.tabletsUnder(p))
	}
	return s, nil
}

// inCluster drops the address of an embedded server, which goes without saying.
func (m *Manager) inCluster(address string) string {
	if m.cluster == nil {
		return ""
	}
	return address
}
