package manager

import (
	"bytes"
	"context"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/iterator"
)

// Scan is a caller's scan of a table. It is for one goroutine at a time, except
// for Close and the methods that describe it.
type Scan struct {
	manager *Manager
	table   tableUse
	spec    tserver.ScanSpec
	source  tserver.Scanner
	// authorized is the user's record when its authorizations were last checked.
	authorized *catalog.User
}

// OpenScan starts a scan, whose spec lacks the table. Nil authorizations are all
// of the caller's. As in Accumulo, a missing permission or authorization shows
// only at the first read.
func (m *Manager) OpenScan(who security.Principal, name string, spec tserver.ScanSpec) (*Scan, error) {
	p, err := atTable(m.catalog.Meta(), who, name, security.Anyone)
	if err != nil {
		return nil, err
	}
	if p.table.Offline {
		return nil, p.offlineError()
	}
	if err := checkScanIterators(spec.Iterators); err != nil {
		return nil, err
	}
	if spec.Authorizations, err = scanAuthorizations(p.user, spec.Authorizations); err != nil {
		return nil, err
	}
	spec.Table, spec.User = p.table.ID, p.user.Name
	s := &Scan{manager: m, table: p.use(), spec: spec}
	if isView(p.table) {
		s.source = m.scanView(spec)
	} else {
		s.source = m.host.Scan(spec)
	}
	s.spec.Ranges = nil // they are the source's now
	return s, nil
}

func scanAuthorizations(user *catalog.User, given [][]byte) ([][]byte, error) {
	if given == nil {
		return user.Authorizations, nil
	}
	clean, err := security.CleanAuthorizations(given)
	return clean, invalid(err)
}

func checkScanIterators(settings []iterator.Setting) error {
	names, priorities := map[string]bool{}, map[int]bool{}
	for _, s := range settings {
		switch err := s.Validate(); {
		case err != nil:
			return invalid(err)
		case names[s.Name]:
			return Invalidf("Iterator name is already in use %s", s.Name)
		case priorities[s.Priority]:
			return Invalidf("Iterator priority is already in use %d", s.Priority)
		}
		names[s.Name], priorities[s.Priority] = true, true
	}
	return nil
}

// Check returns an error unless the caller may still read. Call it before
// handing out entries, even those already read.
func (s *Scan) Check() error {
	p, err := s.table.at(s.manager.catalog.Meta(), security.ToRead)
	if err != nil || p.user == s.authorized {
		return err
	}
	if err := security.CheckAuthorizations(p.user, s.spec.Authorizations); err != nil {
		return err
	}
	s.authorized = p.user
	return nil
}

// Next returns the next entries, which are the caller's, or nil at the end.
// It does not call [Scan.Check].
func (s *Scan) Next(ctx context.Context) (*codec.Entries, error) {
	entries, err := s.source.Next(ctx)
	if err == nil {
		return entries, nil
	}
	p, checkErr := s.table.at(s.manager.catalog.Meta(), security.ToRead)
	if checkErr != nil {
		return nil, checkErr
	}
	return nil, s.manager.explain(p, err)
}

// Close frees the scan.
func (s *Scan) Close() { s.source.Close() }

// PinnedBytes is that of [tserver.Scanner].
func (s *Scan) PinnedBytes() int64 { return s.source.PinnedBytes() }

// User returns the caller's name.
func (s *Scan) User() string { return s.table.who.Name() }

// Table returns the name by which the table was opened.
func (s *Scan) Table() string { return s.table.name }

// Spec returns what is being read, less the ranges. It is read-only.
func (s *Scan) Spec() tserver.ScanSpec { return s.spec }

// MaxRow returns the last row in a range that has a visible entry, or nil.
func (m *Manager) MaxRow(ctx context.Context, who security.Principal, name string, rows cell.Range, authorizations [][]byte) ([]byte, error) {
	p, err := atTable(m.catalog.Meta(), who, name, security.ToRead)
	if err != nil {
		return nil, err
	}
	if p.table.Offline {
		return nil, p.offlineError()
	}
	if authorizations, err = scanAuthorizations(p.user, authorizations); err != nil {
		return nil, err
	}
	if err := security.CheckAuthorizations(p.user, authorizations); err != nil {
		return nil, err
	}
	if _, holdsRows := rows.Intersect(cell.Range{}); !holdsRows {
		return nil, nil
	}
	if isView(p.table) {
		return lastRow(ctx, m.scanView(tserver.ScanSpec{Table: p.table.ID, Ranges: []cell.Range{rows}}))
	}
	row, found, err := m.host.MaxRow(ctx, p.table.ID, rows, authorizations)
	if err != nil || !found {
		return nil, m.explain(p, err)
	}
	return append([]byte{}, row...), nil
}

func lastRow(ctx context.Context, scanner tserver.Scanner) (row []byte, err error) {
	defer scanner.Close()
	for {
		entries, err := scanner.Next(ctx)
		if entries == nil {
			return row, err
		}
		row = bytes.Clone(entries.At(entries.Len() - 1).Key.Row)
		entries.Free()
	}
}
