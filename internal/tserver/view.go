package tserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/source"
	"tabletd/internal/visibility"
	"tabletd/internal/wasm"
	"tabletd/iterator"
	"tabletd/tablet"
)

// snapshotAt returns a snapshot of the tablet that holds a row.
func (s *Server) snapshotAt(ctx context.Context, id catalog.TableID, row []byte) (*hosted, *tablet.Snapshot, error) {
	for {
		h, err := s.locate(ctx, id, row)
		if err != nil {
			return nil, nil, err
		}
		// Until its close is settled here it stays hosted, though its next owner may be taking writes.
		if s.catalog.Clustered() && h.givenUp() {
			return nil, nil, ErrElsewhere
		}
		if err := h.awaitArrival(ctx); err != nil {
			return nil, nil, err
		}
		if snapshot, err := h.Snapshot(); !moved(err) {
			return h, snapshot, err
		}
	}
}

// scanStack builds the iterators of a scan over a snapshot. Unless it fails, the
// caller closes the sources.
func (h *hosted) scanStack(ctx context.Context, snapshot *tablet.Snapshot, spec *ScanSpec, progress func()) (iterator.Iterator, *source.Set, error) {
	settings, err := h.table.settings()
	if err != nil {
		return nil, nil, err
	}
	returned, err := h.table.hungScans.watch(ctx, settings)
	if err != nil {
		return nil, nil, err
	}
	sources := source.NewSet(ctx, source.Options{
		FailOnDelete: settings.FailOnDelete,
		Column:       columnFilter(spec.Columns),
		Labels:       visibility.NewEvaluator(spec.Authorizations),
		DefaultLabel: settings.DefaultVisibility,
		Progress:     progress,
		Closed:       returned,
	}, func() cell.Cursor { return snapshot.Cursor(ctx) })
	built := false
	defer func() {
		if !built {
			sources.Close()
		}
	}()
	reader := wasm.Tenant{Table: string(h.table.id), Role: wasm.Reader, User: spec.User, Authorizations: spec.Authorizations}
	env := iterator.Env{Context: settings.sandbox(ctx, reader), Scope: iterator.Scan, TableID: string(h.table.id), Authorizations: spec.Authorizations}
	stack, err := h.server.registry.Build(env, settings.iteratorProperties, spec.Iterators, sources.New)
	built = err == nil
	return stack, sources, err
}

// familiesOf returns what a scan of these columns seeks.
func familiesOf(columns []Column) cell.Families {
	families := cell.Families{Only: len(columns) > 0}
	for _, c := range columns {
		families.Names = append(families.Names, c.Family)
	}
	slices.SortFunc(families.Names, bytes.Compare)
	families.Names = slices.CompactFunc(families.Names, bytes.Equal)
	return families
}

// columnFilter returns the test of qualifiers, or nil if none is needed. It passes
// the families that the scan did not name, which only an iterator can ask for.
func columnFilter(columns []Column) func(family, qualifier []byte) bool {
	qualifiers := map[string]map[string]bool{}
	for _, c := range columns {
		if c.HasQualifier {
			if qualifiers[string(c.Family)] == nil {
				qualifiers[string(c.Family)] = map[string]bool{}
			}
			qualifiers[string(c.Family)][string(c.Qualifier)] = true
		}
	}
	for _, c := range columns {
		if !c.HasQualifier {
			delete(qualifiers, string(c.Family))
		}
	}
	if len(qualifiers) == 0 {
		return nil
	}
	return func(family, qualifier []byte) bool {
		wanted := qualifiers[string(family)]
		return wanted == nil || wanted[string(qualifier)]
	}
}

// guardScan runs a read that ends within the call. It calls release when the read
// returns, even if it has been abandoned by then.
func (s *Server) guardScan(ctx context.Context, release func(), read func(ctx context.Context, progress func()) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var progress guard.Progress
	return s.runScan(ctx, &progress, func() error {
		defer release()
		return read(ctx, progress.Tick)
	})
}

func (s *Server) runScan(ctx context.Context, progress *guard.Progress, read func() error) error {
	err := guard.Run(ctx, s.limits().ScanStallTimeout, progress, read)
	if errors.Is(err, guard.ErrStalled) {
		return fmt.Errorf("the scan %w (tserver.scan.stall.timeout)", err)
	}
	if p, ok := errors.AsType[*guard.Panic](err); ok {
		s.logger.ErrorContext(ctx, "a scan ended abnormally", "error", p.Redacted(), "stack", string(p.Stack))
	}
	return err
}
