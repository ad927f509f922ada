package manager

import (
	"context"

	"tabletd/internal/security"
	"tabletd/internal/tserver"
)

// Tablet describes a tablet to one caller.
type Tablet struct {
	tserver.TabletStatus
	Table, Server string
	// Failure and MajcFailure stand in for those of the TabletStatus.
	Failure, MajcFailure *Failure
}

// Tablets describes a table's tablets, in row order.
func (m *Manager) Tablets(who security.Principal, name string) ([]Tablet, error) {
	p, err := atStoredTable(m.catalog.Meta(), who, name, security.ToListTablets)
	if err != nil {
		return nil, err
	}
	var tablets []Tablet
	for _, s := range m.host.Tablets(p.table.ID) {
		tablets = append(tablets, m.describeTablet(p, s))
	}
	if len(tablets) == 0 {
		return nil, tableNotFound(name)
	}
	return tablets, nil
}

func (m *Manager) describeTablet(p place, s tserver.TabletStatus) Tablet {
	return Tablet{s, p.tableName(), m.address, m.describeFailure(p, s.Failure), m.describeFailure(p, s.MajcFailure)}
}

// Status describes this server.
type Status struct {
	tserver.Status
	InstanceID, Address, Version string
	// Troubles has the gravest first.
	Troubles    []*Trouble
	Compactions []tserver.Compaction
}

// Status describes this server.
func (m *Manager) Status(ctx context.Context, who security.Principal) (Status, error) {
	p, err := atSystem(m.catalog.Meta(), who, security.ToOperate)
	if err != nil {
		return Status{}, err
	}
	s := m.host.Status(ctx)
	return Status{s, p.meta.Instance.ID, m.address, m.version, m.troubles(p, s.Tables), m.host.Compactions()}, nil
}

// Servers returns the Thrift address of each server.
func (m *Manager) Servers() []string { return []string{m.address} }

// CheckServer returns an error unless the caller has what is needed and the
// address is a server's.
func (m *Manager) CheckServer(who security.Principal, address string, need security.Need) error {
	if _, err := atSystem(m.catalog.Meta(), who, need); err != nil {
		return err
	}
	if address != m.address {
		return Invalidf("no tablet server has the address %.100q: getTabletServers lists them", address)
	}
	return nil
}

// Compactions returns those running on a server.
func (m *Manager) Compactions(who security.Principal, address string) ([]tserver.Compaction, error) {
	if err := m.CheckServer(who, address, security.ToOperate); err != nil {
		return nil, err
	}
	return m.host.Compactions(), nil
}
