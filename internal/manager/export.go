package manager

import (
	"context"
	"maps"
	"strings"
	"time"

	"tabletd/cell"
	"tabletd/internal/config"
	"tabletd/internal/security"
	"tabletd/internal/transfer"
)

// ExportOffline is Export for a caller who has promised an offline table, as Accumulo's must.
func (m *Manager) ExportOffline(ctx context.Context, who security.Principal, name, path string) (*Transferred, error) {
	p, err := atStoredTable(m.catalog.Meta(), who, name, security.ToRead)
	if err != nil {
		return nil, err
	} else if !p.table.Offline {
		return nil, Invalidf("Table %s is not offline: exportTable needs offlineTable with wait first; `tabletd export` does not", name)
	}
	return m.Export(ctx, who, name, path, m.OperationWait())
}

// Export writes a table into a directory, as Accumulo imports it. An online table is
// flushed first, as for a clone, and wait is for that.
func (m *Manager) Export(ctx context.Context, who security.Principal, name, path string, wait time.Duration) (*Transferred, error) {
	p, err := atStoredTable(m.catalog.Meta(), who, name, security.ToRead)
	if err != nil {
		return nil, err
	}
	about := Transfer{Operation: exportTable, Table: name, Directory: path, User: who.Name()}
	return m.transfer(ctx, about, false, func(job *transferring, dir *transfer.Dir) (*Transferred, error) {
		if !p.table.Offline {
			if err := m.flushFor(ctx, job, p, security.ToFlush, cell.Extent{}, wait); err != nil {
				return nil, err
			}
		}
		outlet, err := m.host.OpenOutlet(ctx, p.table.ID)
		if err != nil {
			return nil, m.explain(p, err)
		}
		defer outlet.Close()
		// The flush may have waited long, for a change of these very properties.
		if p, err = p.use().at(m.catalog.Meta(), security.ToRead); err != nil {
			return nil, err
		}
		export := &transfer.Metadata{
			Instance: p.meta.Instance.ID, Table: p.tableName(), TableID: string(p.table.ID), LogicalTime: p.table.LogicalTime,
			Properties: config.Merge(config.Public(p.namespace.Properties), p.table.Properties),
		}
		maps.DeleteFunc(export.Properties, func(key, _ string) bool {
			_, own := p.table.Properties[key]
			return !own && !strings.HasPrefix(key, "table.")
		})
		for _, t := range outlet.Tablets {
			export.Tablets = append(export.Tablets, transfer.Tablet{Rows: t.Rows.Extent(), Clock: t.Clock})
		}
		job.stage.Store("rewriting")
		job.Expected.Store(outlet.Cells(ctx))
		groups, _ := config.Groups(m.effective(p)) // a bad grouping is ignored, as by compactions
		if err := dir.Export(ctx, export, groups, outlet.Cursor); err != nil {
			return nil, err
		}
		result := &Transferred{Tablets: len(export.Tablets), Cells: job.Cells.Load()}
		for _, t := range export.Tablets {
			for _, f := range t.Files {
				result.Files, result.Bytes = result.Files+1, result.Bytes+f.Bytes
			}
		}
		return result, nil
	})
}
