package manager

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

// The states that a server is shown in.
const (
	serverUp       = "up"
	serverDraining = "draining"
	serverSilent   = "not answering"
	serverDown     = "down"
)

// Server describes one server.
type Server struct {
	Address, HTTPAddress, Version, State string
	Manager                              bool
	Started                              time.Time
	Tablets, FailingTablets              int
	tserver.Totals
	// Err is why it does not answer.
	Err error
}

// DescribeServers describes each server, in the order of their addresses.
func (m *Manager) DescribeServers(ctx context.Context, who security.Principal) ([]Server, error) {
	p, err := atSystem(m.catalog.Meta(), who, security.ToOperate)
	if err != nil {
		return nil, err
	}
	return m.describeServers(p.meta, m.survey(ctx, p.meta)), nil
}

func (m *Manager) describeServers(meta *catalog.Meta, found *survey) (servers []Server) {
	for i, a := range found.answers {
		s := Server{
			Address: a.Address, HTTPAddress: a.HTTPAddress, Version: a.Version, State: serverUp, Manager: i == 0,
			Started: a.Started, Tablets: found.owned[a.Run], Totals: a.said.Totals, Err: a.err,
		}
		if a.err != nil {
			s.State = serverSilent
		} else if isDraining(meta, a.Run) {
			s.State = serverDraining
		}
		for _, t := range a.said.Tables {
			s.FailingTablets += t.FailingTablets
		}
		servers = append(servers, s)
	}
	awaited := map[string]int{}
	for _, t := range found.unreported {
		if t.State == tserver.StateWaiting {
			awaited[m.cluster.PrivateTo(t.TabletStatus)]++
		}
	}
	for address, tablets := range awaited {
		if address != "" && !slices.ContainsFunc(servers, func(s Server) bool { return s.Address == address }) {
			servers = append(servers, Server{Address: address, State: serverDown, Tablets: tablets})
		}
	}
	slices.SortStableFunc(servers, func(a, b Server) int { return cmp.Compare(a.Address, b.Address) })
	return servers
}

// Servers returns the Thrift address of each server, sorted.
func (m *Manager) Servers() (addresses []string) {
	for _, member := range m.members() {
		addresses = append(addresses, member.Address)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// memberAt takes the newest run, since a server may restart before its old lease ends.
func (m *Manager) memberAt(address string) *catalog.Member {
	for _, member := range slices.Backward(m.members()) {
		if member.Address == address {
			return member
		}
	}
	return nil
}

func (m *Manager) findServer(who security.Principal, address string, need security.Need) (*catalog.Member, error) {
	if _, err := atSystem(m.catalog.Meta(), who, need); err != nil {
		return nil, err
	}
	if member := m.memberAt(address); member != nil {
		return member, nil
	}
	return nil, Invalidf("no tablet server has the address %.100q: getTabletServers lists them", address)
}

// CheckServer returns an error unless the caller has what is needed and the
// address is a server's.
func (m *Manager) CheckServer(who security.Principal, address string, need security.Need) error {
	_, err := m.findServer(who, address, need)
	return err
}

// Ping returns an error unless the server at an address answers.
func (m *Manager) Ping(ctx context.Context, who security.Principal, address string) error {
	_, err := m.compactions(ctx, who, address, security.Anyone) // the cheapest question
	return err
}

// Compactions returns those running on a server.
func (m *Manager) Compactions(ctx context.Context, who security.Principal, address string) ([]tserver.Compaction, error) {
	return m.compactions(ctx, who, address, security.ToOperate)
}

func (m *Manager) compactions(ctx context.Context, who security.Principal, address string, need security.Need) ([]tserver.Compaction, error) {
	member, err := m.findServer(who, address, need)
	if err != nil {
		return nil, err
	}
	a := ask(ctx, m, member, m.host.Compactions, func(ctx context.Context, member *catalog.Member) ([]tserver.Compaction, error) {
		return m.cluster.CompactionsOf(ctx, member)
	})
	return a.said, a.silence()
}

func (m *Manager) needsCluster(operation string) error {
	return Invalidf("%s needs a cluster: the server at %s runs without --etcd, so it is the only one", operation, m.address)
}

// Move moves the tablet that holds row to the server at an address.
func (m *Manager) Move(ctx context.Context, who security.Principal, name string, row []byte, address string, wait time.Duration) error {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToManageTablets)
	switch {
	case err != nil:
		return err
	case row == nil:
		return Invalidf("no row is given to select the tablet")
	case m.cluster != nil:
		return m.explain(p, m.cluster.Move(ctx, p.table.ID, row, address, wait))
	case address != m.address:
		return m.needsCluster("a move to another server")
	}
	return nil
}

// Drain moves all tablets off a server, and keeps others from being assigned to it.
func (m *Manager) Drain(ctx context.Context, who security.Principal, address string, wait time.Duration) error {
	p, err := m.atDrain(who)
	if err != nil {
		return err
	}
	return m.explainDrain(ctx, p, address, m.cluster.Drain(ctx, address, wait))
}

// Undrain lets a server take tablets again.
func (m *Manager) Undrain(ctx context.Context, who security.Principal, address string) error {
	p, err := m.atDrain(who)
	if err != nil {
		return err
	}
	return m.explainDrain(ctx, p, address, m.cluster.Undrain(ctx, address))
}

func (m *Manager) atDrain(who security.Principal) (place, error) {
	p, err := atSystem(m.catalog.Meta(), who, security.ToOperate)
	if err == nil && m.cluster == nil {
		err = m.needsCluster("a drain")
	}
	return p, err
}

// explainDrain is explain for an error that may be of any table.
func (m *Manager) explainDrain(ctx context.Context, p place, address string, err error) error {
	if err == nil || errors.Is(err, tserver.ErrInvalid) {
		return invalid(err)
	}
	message, _ := m.disclose(p, err)
	e := &Error{Message: message, redacted: guard.Redact(err)}
	failure, refused := errors.AsType[*minc.Failure](err)
	if !refused {
		return e
	}
	e.Kind, e.Failure = Refused, &Failure{Failure: failure, Message: guard.Redact(failure.Err)}
	// Only with its table can the failure have a repair.
	if member := m.memberAt(address); member != nil {
		for _, table := range m.statusOf(ctx, member)[0].said.Tables {
			same := func(t tserver.TabletStatus) bool { return t.Failure != nil && t.Failure.Since.Equal(failure.Since) }
			if p, exists := p.at(table.Record.ID); exists && slices.ContainsFunc(table.Failing, same) {
				e.Failure = m.describeFailure(p, failure)
			}
		}
	}
	return e
}
