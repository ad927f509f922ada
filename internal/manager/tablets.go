package manager

import (
	"bytes"
	"context"
	"errors"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/security"
	"tabletd/internal/signal"
	"tabletd/internal/tserver"
)

// retryPause separates the attempts of what the host does not retry by itself.
const retryPause = time.Second

func checkRows(rows cell.Extent) error {
	if rows.PrevEndRow != nil && rows.EndRow != nil && bytes.Compare(rows.PrevEndRow, rows.EndRow) >= 0 {
		return Invalidf("start row must be less than end row")
	}
	return nil
}

// emptyAsUnbounded reads bounds as merge and deleteRows do.
func emptyAsUnbounded(rows cell.Extent) cell.Extent {
	if len(rows.PrevEndRow) == 0 {
		rows.PrevEndRow = nil
	}
	if len(rows.EndRow) == 0 {
		rows.EndRow = nil
	}
	return rows
}

// tabletOf returns the rows of the tablet that holds row, or all if row is nil.
func (m *Manager) tabletOf(p place, row []byte) (cell.Extent, error) {
	if row == nil {
		return cell.Extent{}, nil
	}
	tablet := m.catalog.Locate(p.table.ID, row)
	if tablet == nil {
		return cell.Extent{}, tableNotFound(p.tableName())
	}
	return tablet.Rows.Extent(), nil
}

// FlushTable flushes the tablets that overlap rows, or without wait only starts to.
func (m *Manager) FlushTable(ctx context.Context, who security.Principal, name string, rows cell.Extent, wait bool) error {
	p, err := atStoredTable(m.catalog.Meta(), who, name, security.ToFlush)
	if err != nil {
		return err
	}
	if err := checkRows(rows); err != nil {
		return err
	}
	if wait {
		return m.flush(ctx, p, rows, m.OperationWait())
	}
	if err := m.raiseFlushID(ctx, p); err != nil {
		return err
	}
	m.host.StartFlush(p.table.ID, rows)
	return nil
}

// FlushTablets flushes the tablet that holds row, or all if row is nil.
func (m *Manager) FlushTablets(ctx context.Context, who security.Principal, name string, row []byte, wait time.Duration) error {
	p, err := atStoredTable(m.catalog.Meta(), who, name, security.ToFlush)
	if err != nil {
		return err
	}
	rows, err := m.tabletOf(p, row)
	if err != nil {
		return err
	}
	return m.flush(ctx, p, rows, wait)
}

// flush succeeds on an offline table if its tablets were closed cleanly.
func (m *Manager) flush(ctx context.Context, p place, rows cell.Extent, wait time.Duration) error {
	if err := m.raiseFlushID(ctx, p); err != nil {
		return err
	}
	return m.explain(p, m.host.Flush(ctx, p.table.ID, rows, wait))
}

func (m *Manager) raiseFlushID(ctx context.Context, p place) error {
	return m.editTable(ctx, p, security.ToFlush, func(now place) error {
		now.meta.EditTable(now.table.ID).FlushID++
		return nil
	})
}

// editTable runs edit in a change, having found p's table again within it.
func (m *Manager) editTable(ctx context.Context, p place, need security.Need, edit func(now place) error) error {
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		now, err := p.use().at(meta, need)
		if err != nil {
			return err
		}
		return edit(now)
	})
}

// Split splits tablets so that each of the rows ends one.
func (m *Manager) Split(ctx context.Context, who security.Principal, name string, rows [][]byte, wait time.Duration) error {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToManageTablets)
	if err != nil || len(rows) == 0 {
		return err
	}
	return m.explain(p, m.host.Split(ctx, p.table.ID, rows, wait))
}

// Merge joins the tablets that overlap rows. An empty bound is unbounded.
func (m *Manager) Merge(ctx context.Context, who security.Principal, name string, rows cell.Extent) error {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToManageTablets)
	if err != nil {
		return err
	}
	rows = emptyAsUnbounded(rows)
	if err := checkRows(rows); err != nil {
		return err
	}
	return m.explain(p, m.host.Merge(ctx, p.table.ID, rows, m.OperationWait()))
}

// DeleteRows removes rows. An empty bound is unbounded.
func (m *Manager) DeleteRows(ctx context.Context, who security.Principal, name string, rows cell.Extent) error {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToDeleteRows)
	if err != nil {
		return err
	}
	rows = emptyAsUnbounded(rows)
	if err := checkRows(rows); err != nil {
		return err
	}
	return m.explain(p, m.host.DeleteRows(ctx, p.table.ID, rows, m.OperationWait()))
}

// Unload closes the tablet that holds row, or all if row is nil.
func (m *Manager) Unload(ctx context.Context, who security.Principal, name string, row []byte, wait time.Duration) error {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToManageTablets)
	if err != nil {
		return err
	}
	return m.explain(p, m.host.Unload(ctx, p.table.ID, row, wait))
}

// Load opens the tablet that holds row, or all if row is nil. It keeps trying
// those that fail to load for as long as wait.
func (m *Manager) Load(ctx context.Context, who security.Principal, name string, row []byte, wait time.Duration) error {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToManageTablets)
	if err != nil {
		return err
	}
	rows, err := m.tabletOf(p, row)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(wait); ; {
		err := m.host.Load(ctx, p.table.ID, rows)
		left := time.Until(deadline)
		if !errors.Is(err, tserver.ErrNotLoaded) || left <= 0 || signal.Pause(ctx, min(retryPause, left), nil) != nil {
			return m.explain(p, err)
		}
	}
}

// extents returns the rows of each of a table's tablets, in order.
func (m *Manager) extents(who security.Principal, name string) ([]cell.Extent, error) {
	p, err := atTable(m.catalog.Meta(), who, name, security.Anyone)
	if err != nil {
		return nil, err
	}
	if isView(p.table) {
		return []cell.Extent{{}}, nil
	}
	tablets := m.catalog.Tablets(p.table.ID, cell.Extent{})
	if len(tablets) == 0 {
		return nil, tableNotFound(name)
	}
	extents := make([]cell.Extent, len(tablets))
	for i, tablet := range tablets {
		extents[i] = tablet.Rows.Extent()
	}
	return extents, nil
}

// Splits returns at most limit of a table's split rows, evenly spread.
func (m *Manager) Splits(who security.Principal, name string, limit int) ([][]byte, error) {
	extents, err := m.extents(who, name)
	if err != nil {
		return nil, err
	}
	rows := make([][]byte, len(extents)-1)
	for i := range rows {
		rows[i] = extents[i].EndRow
	}
	return sampleSplits(rows, limit), nil
}

// sampleSplits picks the rows that Accumulo picks, rounding errors included.
func sampleSplits(rows [][]byte, limit int) [][]byte {
	if len(rows) <= limit {
		return rows
	}
	var picked [][]byte
	step, credit := float64(limit+1)/float64(len(rows)), 0.0
	for _, row := range rows {
		if credit += step; credit > 1 && len(picked) < limit {
			picked = append(picked, row)
			credit--
		}
	}
	return picked
}

// SplitRange cuts a range at tablet boundaries into at most limit ranges.
func (m *Manager) SplitRange(who security.Principal, name string, r cell.Range, limit int) ([]cell.Range, error) {
	extents, err := m.extents(who, name)
	if err != nil {
		return nil, err
	}
	if limit < 1 {
		return nil, Invalidf("maxSplits is %d: it must be at least 1", limit)
	}
	return splitRange(extents, r, limit), nil
}

func splitRange(extents []cell.Extent, r cell.Range, limit int) []cell.Range {
	var pieces []cell.Range
	for _, extent := range extents {
		if piece, ok := extent.Range().Intersect(r); ok {
			piece.StopInclusive = piece.StopInclusive || piece.Stop == nil // as Accumulo reports no bound
			pieces = append(pieces, piece)
		}
	}
	// Each pass joins neighbours from the left, and stops as soon as few enough remain.
	for len(pieces) > limit {
		joins := min(len(pieces)-limit, len(pieces)/2)
		for i := range joins {
			joined, right := pieces[2*i], pieces[2*i+1]
			joined.Stop, joined.StopInclusive = right.Stop, right.StopInclusive
			pieces[i] = joined
		}
		pieces = append(pieces[:joins], pieces[2*joins:]...)
	}
	return pieces
}
