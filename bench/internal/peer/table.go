package peer

import (
	"context"
	"fmt"

	"tabletd/internal/cells"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// Table is a table of a tabletd server, with connections of its own.
type Table struct {
	cells.Table
	server *Server
}

// Create makes a table with the default iterators, cut into even tablets.
func (s *Server) Create(ctx context.Context, name string, tablets, connections int) (*Table, error) {
	if err := s.Proxy.CreateTable(ctx, s.Credential, name, true, proxy.TimeType_MILLIS); err != nil {
		return nil, err
	}
	t, err := s.Open(ctx, name, connections)
	if err == nil && tablets > 1 {
		err = t.Split(ctx, cells.Splits(tablets)...)
	}
	return t, err
}

// Open connects to a table that exists.
func (s *Server) Open(ctx context.Context, name string, connections int) (*Table, error) {
	clients, err := s.connect(ctx, connections)
	return &Table{cells.Table{Name: name, Clients: clients}, s}, err
}

// Split adds split rows in one call.
func (t *Table) Split(ctx context.Context, rows ...[]byte) error {
	return t.server.Proxy.AddSplits(ctx, t.server.Credential, t.Name, rows)
}

// Configure changes the table's properties in one write.
func (t *Table) Configure(ctx context.Context, change *admin.ConfigChange) error {
	return t.server.Admin.UpdateConfig(ctx, t.server.Credential, &admin.ConfigScope{Table: &t.Name}, change)
}

// Tablets describes the table's tablets.
func (t *Table) Tablets(ctx context.Context) ([]*admin.TabletInfo, error) {
	return t.server.Admin.Tablets(ctx, t.server.Credential, t.Name)
}

// Flush asks for the table's memory to be written to files.
func (t *Table) Flush(ctx context.Context, wait bool) error {
	return t.server.Proxy.FlushTable(ctx, t.server.Credential, t.Name, nil, nil, wait)
}

// Settle implements [Peer]. It waits for the majcs of all the server's tables.
func (t *Table) Settle(ctx context.Context) error {
	return awaitCalm(ctx, func() (int, error) { return t.server.majcs(ctx) })
}

// majcs counts the major compactions that are running or queued.
func (s *Server) majcs(ctx context.Context) (int, error) {
	queued, err := s.Metric(ctx, "tabletd_majc_queued")
	if err != nil {
		return 0, err
	}
	active, err := s.Proxy.GetActiveCompactions(ctx, s.Credential, s.addresses.Thrift)
	n := int(queued)
	for _, c := range active {
		if c.Type != proxy.CompactionType_MINOR {
			n++
		}
	}
	return n, err
}

// State implements [Peer].
func (t *Table) State(ctx context.Context) (s State, err error) {
	if s.Owing, err = t.server.majcs(ctx); err != nil {
		return s, err
	}
	tablets, err := t.Tablets(ctx)
	s.Tablets = len(tablets)
	for _, tablet := range tablets {
		s.FileBytes += tablet.FileBytes
		s.SortedRuns = max(s.SortedRuns, int(tablet.Files))
	}
	return s, err
}

// WantTablets fails unless the table has n tablets, all open.
func (t *Table) WantTablets(ctx context.Context, n int) error {
	tablets, err := t.Tablets(ctx)
	if err != nil {
		return err
	}
	open := 0
	for _, tablet := range tablets {
		if tablet.State == "open" {
			open++
		}
	}
	if open != n || len(tablets) != n {
		return fmt.Errorf("wrong result: %d tablets, %d of them open, want %d", len(tablets), open, n)
	}
	return nil
}

// Processes implements [Peer].
func (t *Table) Processes() []int { return t.server.Processes() }

// Close implements [Peer]. The connections end with the server.
func (t *Table) Close() error { return nil }
