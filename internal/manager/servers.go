package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

	"tabletd/internal/guard"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

// The states that a server is shown in.
const (
	serverUp = "up"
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
	if _, err := atSystem(m.catalog.Meta(), who, security.ToOperate); err != nil {
		return nil, err
	}
	s := m.host.Status(ctx)
	only := Server{Address: m.address, HTTPAddress: m.httpAddress, Version: m.version, State: serverUp, Manager: true, Started: s.Started, Totals: s.Totals}
	for _, t := range s.Tables {
		only.Tablets += t.Tablets
		only.FailingTablets += t.FailingTablets
	}
	return []Server{only}, nil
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
	return m.explainDrain(p, address, m.cluster.Drain(ctx, address, wait))
}

// Undrain lets a server take tablets again.
func (m *Manager) Undrain(ctx context.Context, who security.Principal, address string) error {
	p, err := m.atDrain(who)
	if err != nil {
		return err
	}
	return m.explainDrain(p, address, m.cluster.Undrain(ctx, address))
}

func (m *Manager) atDrain(who security.Principal) (place, error) {
	p, err := atSystem(m.catalog.Meta(), who, security.ToOperate)
	if err == nil && m.cluster == nil {
		err = m.needsCluster("a drain")
	}
	return p, err
}

// explainDrain is explain for an error that may be of any table. It shows no key.
func (m *Manager) explainDrain(_ place, address string, err error) error {
	if err == nil || errors.Is(err, tserver.ErrInvalid) {
		return invalid(err)
	}
	e := &Error{Message: fmt.Sprintf("drain %s: %s", address, guard.Redact(err))}
	if failure, ok := errors.AsType[*minc.Failure](err); ok {
		e.Kind, e.Failure = Refused, &Failure{Failure: failure, Message: guard.Redact(failure.Err)}
	}
	return e
}
