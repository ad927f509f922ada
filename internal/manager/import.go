package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/security"
	"tabletd/internal/transfer"
	"tabletd/internal/tserver"
)

// ImportOptions says how to import.
type ImportOptions struct {
	// SetTime, Wait and FailureDir are for a directory. Wait is for its flush, as in [Host].
	SetTime bool
	Wait    time.Duration
	// FailureDir, unless empty, must be an empty directory. Nothing is ever put there.
	FailureDir string
	// Change edits an export's properties.
	Change PropertyChange
	// DryRun reads the indexes and checks the settings, and changes nothing.
	DryRun bool
}

// Import is ImportDirectory for a table that exists, and otherwise ImportTable. It
// refuses a directory of the other kind.
func (m *Manager) Import(ctx context.Context, who security.Principal, name, path string, o ImportOptions) (*Transferred, error) {
	exists := m.HasTable(name)
	var err error
	if exists {
		err = m.CheckTable(who, name, security.ToBulkImport)
	} else {
		err = m.CheckNewTable(who, name)
	}
	if err != nil {
		return nil, err
	}
	switch export, err := m.holdsExport(ctx, path); {
	case transfer.Refused(err):
		return nil, invalid(err)
	case err != nil:
		return nil, err
	case export && exists:
		return nil, Invalidf("table %s exists, and the directory holds an export, which makes a new table: choose another name", name)
	case export && o.SetTime:
		return nil, Invalidf("an export keeps its timestamps: the time can be set only for a directory of RFiles")
	case export:
		return m.ImportTable(ctx, who, name, path, o)
	case !exists:
		return nil, errorf(TableNotFound, "Table %s does not exist, and the directory has no %s to make it from", name, transfer.MetadataName)
	case len(o.Change.Set)+len(o.Change.Unset) > 0:
		return nil, Invalidf("only an export's properties can be changed by its import")
	}
	return m.ImportDirectory(ctx, who, name, path, o)
}

func (m *Manager) holdsExport(ctx context.Context, path string) (bool, error) {
	job := m.newJob()
	dir, err := job.OpenDir(ctx, m.host.Limits().ImportDirs, path, false)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	return dir.HoldsExport(ctx)
}

// ImportDirectory adds a directory's RFiles to a table, all or none.
func (m *Manager) ImportDirectory(ctx context.Context, who security.Principal, name, path string, o ImportOptions) (*Transferred, error) {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToBulkImport)
	if err != nil {
		return nil, err
	}
	about := Transfer{Operation: importDirectory, Table: name, Directory: path, User: who.Name()}
	return m.transfer(ctx, about, o.DryRun, func(job *transferring, dir *transfer.Dir) (*Transferred, error) {
		if err := m.checkFailureDir(ctx, job, o.FailureDir); err != nil {
			return nil, err
		}
		sources, err := dir.SurveyFiles(ctx)
		if err != nil {
			return nil, err
		}
		if p.require(security.ToReadTableProperties) == nil {
			m.warnOfSettings(ctx, &job.Job, m.effective(p))
		}
		span, hasCells := sources.Span()
		if o.DryRun || !hasCells {
			return &Transferred{Files: sources.Len(), Cells: job.Expected.Load()}, nil
		}
		// This puts earlier writes beneath the import, and their timestamps in the catalog.
		if err := m.flushFor(ctx, job, p, security.ToBulkImport, span, o.Wait); err != nil {
			return nil, err
		}
		// The flush may have waited long, for a change of the table's properties.
		if p, err = p.use().at(m.catalog.Meta(), security.ToBulkImport); err != nil {
			return nil, err
		}
		return m.addFiles(ctx, job, p, sources, o.SetTime)
	})
}

func (m *Manager) checkFailureDir(ctx context.Context, job *transferring, path string) error {
	if path == "" {
		return nil
	}
	dir, err := job.OpenDir(ctx, m.host.Limits().ImportDirs, path, false)
	if err != nil {
		return fmt.Errorf("the failure directory: %w", err)
	}
	defer dir.Close()
	entries, err := dir.List(ctx)
	if len(entries) > 0 {
		return Invalidf("the failure directory %.300q is not empty", dir.Path)
	}
	return err
}

func (m *Manager) addFiles(ctx context.Context, job *transferring, p place, sources *transfer.Sources, setTime bool) (*Transferred, error) {
	records := m.catalog.Tablets(p.table.ID, cell.Extent{})
	if len(records) == 0 {
		return nil, tableNotFound(p.tableName())
	}
	tablets, now := make([]transfer.Tablet, len(records)), time.Now().UnixMilli()
	for i, record := range records {
		if tablets[i].Rows = record.Rows.Extent(); setTime && p.table.LogicalTime {
			tablets[i].Clock = record.Clock + 1
		} else if setTime {
			tablets[i].Clock = max(record.Clock+1, now)
		}
	}
	sources.Assign(tablets, setTime)
	intake := m.host.NewIntake(p.table.ID, m.effective(p))
	defer intake.Close()
	refs, result, err := m.rewrite(ctx, job, sources, tablets, intake)
	if err != nil {
		return nil, err
	}
	var files []tserver.Imported
	for i, its := range refs {
		clock := tablets[i].Clock
		if setTime && !p.table.LogicalTime {
			clock++ // or a later put could get the import's time, and lie beneath its deletes
		}
		for _, ref := range its {
			files = append(files, tserver.Imported{Ref: ref, Clock: clock})
		}
		result.Tablets += min(len(its), 1)
	}
	var denied error
	err = m.host.Import(ctx, intake, files, func(meta *catalog.Meta) error {
		_, denied = p.use().at(meta, security.ToBulkImport)
		return denied
	})
	if errors.Is(err, catalog.ErrTooLarge) {
		return nil, fmt.Errorf("a tablet would have too many files; split or compact the table, or import fewer at once: %w", err)
	} else if err != nil {
		return nil, cmp.Or(denied, m.explain(p, err))
	}
	m.sync(ctx, p.table) // each owner's catalog then shows it
	return result, nil
}

func (m *Manager) rewrite(ctx context.Context, job *transferring, sources *transfer.Sources, tablets []transfer.Tablet, in *tserver.Intake) ([][]catalog.Ref, *Transferred, error) {
	job.stage.Store("rewriting")
	refs, err := sources.Rewrite(ctx, tablets, transfer.Target{Table: in.Settings.Table, MaxScannedBytes: m.host.Limits().MaxFrameBytes, Store: in.Store})
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was imported: %w", err)
	}
	job.stage.Store("committing")
	return refs, &Transferred{Files: sources.Len(), Cells: job.Cells.Load(), Bytes: catalog.TotalBytes(slices.Concat(refs...))}, nil
}

// ImportTable creates a table from an export.
func (m *Manager) ImportTable(ctx context.Context, who security.Principal, name, path string, o ImportOptions) (*Transferred, error) {
	meta := m.catalog.Meta()
	planned, err := planTable(meta, who, name)
	if err != nil {
		return nil, err
	}
	about := Transfer{Operation: importTable, Table: name, Directory: path, User: who.Name()}
	return m.transfer(ctx, about, o.DryRun, func(job *transferring, dir *transfer.Dir) (*Transferred, error) {
		export, err := dir.ReadMetadata(ctx)
		if err != nil {
			return nil, err
		}
		if planned.Properties, err = importedProperties(&job.Job, export.Properties, o.Change); err != nil {
			return nil, err
		}
		sources, err := dir.SurveyExport(ctx, export)
		if err != nil {
			return nil, err
		}
		properties := m.effective(place{meta: meta, namespace: meta.Namespaces[planned.Namespace], table: planned})
		m.warnOfSettings(ctx, &job.Job, properties)
		if o.DryRun {
			return &Transferred{Files: sources.Len(), Tablets: len(export.Tablets), Cells: job.Expected.Load()}, nil
		}
		intake := m.host.NewIntake("", properties)
		defer intake.Close()
		refs, result, err := m.rewrite(ctx, job, sources, export.Tablets, intake)
		if err != nil {
			return nil, err
		}
		result.Tablets = len(export.Tablets)
		var t *catalog.Table
		err = m.catalog.Commit(ctx, catalog.Change{Meta: true, Settled: intake.Committing(slices.Concat(refs...)), Build: func(e *catalog.Edit) (err error) {
			if t, err = planTable(e.Meta, who, name); err != nil {
				return err
			}
			t.LogicalTime, t.Properties = export.LogicalTime, planned.Properties
			tablets := make([]*catalog.Tablet, len(export.Tablets))
			for i, from := range export.Tablets {
				tablets[i] = &catalog.Tablet{Rows: catalog.Rows(from.Rows), Clock: from.Clock, Files: refs[i]}
			}
			addTable(e, t, tablets)
			return nil
		}})
		if err != nil {
			return nil, err
		}
		return result, m.hostNewTable(ctx, t, name)
	})
}

func importedProperties(job *transfer.Job, exported map[string]string, change PropertyChange) (map[string]string, error) {
	for _, key := range change.Unset {
		if _, ok := exported[key]; !ok {
			return nil, Invalidf("the export has no property %.120q to leave out", key)
		}
	}
	properties := change.applyTo(exported)
	var ignored []string
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		if err := config.ValidateTable(key, properties[key]); err != nil {
			return nil, Invalidf("%v; `tabletd import` can change it with --set or --unset", err)
		} else if config.Ignored(key) {
			ignored = append(ignored, key)
		}
	}
	if len(ignored) > 0 {
		job.Warnf("these properties are kept, and have no effect here: %.120q", ignored[:min(len(ignored), maxChecked)])
	}
	return properties, nil
}
