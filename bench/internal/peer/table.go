package peer

import (
	"context"
	"fmt"

	"tabletd/cell"
	"tabletd/internal/cells"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// Table is a table of a tabletd server, with connections of its own.
type Table struct {
	Name    string
	Clients []*thrift.Client
	// Authorizations go with every scan.
	Authorizations [][]byte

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
	return &Table{Name: name, Clients: clients, server: s}, err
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

// Write sends each batch of a feed as one synced call.
func (t *Table) Write(ctx context.Context, feed cells.Feed) (cells.Log, error) {
	return feed.Run(ctx, func(writer int, batch []cell.Mutation) error {
		return t.Clients[writer].Write(ctx, t.Name, batch)
	})
}

// Ingest implements [Peer].
func (t *Table) Ingest(ctx context.Context, set cells.Set, writers int) (cells.Log, error) {
	log, err := t.Write(ctx, cells.Feed{Set: set, Workers: writers})
	if err != nil {
		return log, err
	}
	return log, t.Flush(ctx, true)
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

// Scan implements [Peer].
func (t *Table) Scan(ctx context.Context) (d cells.Digest, err error) {
	for e, err := range t.Clients[0].Scan(ctx, t.Name, &proxy.ScanOptions{Authorizations: t.Authorizations}) {
		if err != nil {
			return d, err
		}
		d.Add(&e.Key, e.Value)
	}
	return d, nil
}

// Lookup implements [Peer]. It asks by row alone, with a batch scanner for each batch.
func (t *Table) Lookup(ctx context.Context, set cells.Set, readers int) (cells.Digest, error) {
	lists := make([]rangeList, readers)
	return lookUp(ctx, set, readers, func(reader int, batch []cell.Mutation) (d cells.Digest, err error) {
		options := &proxy.BatchScanOptions{Authorizations: t.Authorizations, Ranges: lists[reader].of(batch)}
		for e, err := range t.Clients[reader].BatchScan(ctx, t.Name, options) {
			if err != nil {
				return d, err
			}
			d.Add(&e.Key, e.Value)
		}
		return d, nil
	})
}

// rangeList keeps a reader's ranges from one batch to the next.
type rangeList []*proxy.Range

func (l *rangeList) of(batch []cell.Mutation) []*proxy.Range {
	for i, m := range batch {
		if i == len(*l) {
			*l = append(*l, &proxy.Range{Start: proxy.NewKey(), StartInclusive: true, Stop: proxy.NewKey()})
		}
		r := (*l)[i]
		r.Start.Row, r.Stop.Row = m.Row, append(append(r.Stop.Row[:0], m.Row...), 0)
	}
	return (*l)[:len(batch)]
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
