package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/iterator"
)

// TableIDs returns the id of each table by its name.
func (m *Manager) TableIDs() map[string]string {
	meta := m.catalog.Meta()
	ids := make(map[string]string, len(meta.Tables)+len(views))
	for _, t := range meta.Tables {
		ids[meta.FullName(t)] = string(t.ID)
	}
	for name, t := range views {
		ids[name] = string(t.ID)
	}
	return ids
}

// HasTable reports whether a table has this name.
func (m *Manager) HasTable(name string) bool { return tableNamed(m.catalog.Meta(), name) != nil }

// CheckTable returns an error unless the table exists and the caller has what is needed.
func (m *Manager) CheckTable(who security.Principal, name string, need security.Need) error {
	_, err := atTable(m.catalog.Meta(), who, name, need)
	return err
}

// CheckNewTable returns an error unless the caller could create the table.
func (m *Manager) CheckNewTable(who security.Principal, name string) error {
	_, err := planTable(m.catalog.Meta(), who, name)
	return err
}

// planTable returns the record of a table that the caller may create, less its id.
func planTable(meta *catalog.Meta, who security.Principal, fullName string) (*catalog.Table, error) {
	namespace, name, err := splitTableName(fullName)
	if err != nil {
		return nil, err
	}
	p, err := atNamespace(meta, who, namespace, security.ToCreateTable)
	switch {
	case KindOf(err) == NamespaceNotFound:
		return nil, Invalidf("cannot create table %s: %v", fullName, err)
	case err != nil:
		return nil, err
	case p.namespace.ID == catalog.SystemNamespace:
		return nil, Invalidf("tables cannot be created in the namespace %s", namespace)
	case meta.TableNamed(fullName) != nil:
		return nil, errorf(TableExists, "Table %s exists", fullName)
	}
	return &catalog.Table{
		Namespace: p.namespace.ID,
		Name:      name,
		Grants:    map[catalog.UserID]catalog.Permissions{p.user.ID: security.AllTable},
	}, nil
}

func addTable(e *catalog.Edit, t *catalog.Table, tablets []*catalog.Tablet) {
	t.ID = e.Meta.NewTableID()
	e.Meta.Tables[t.ID] = t
	for _, tablet := range tablets {
		tablet.Table = t.ID
	}
	e.Replace(nil, tablets)
}

// CreateTable creates a table of one tablet.
func (m *Manager) CreateTable(ctx context.Context, who security.Principal, name string, versioning, logicalTime bool) error {
	var t *catalog.Table
	err := m.catalog.Commit(ctx, catalog.Change{Meta: true, Build: func(e *catalog.Edit) (err error) {
		if t, err = planTable(e.Meta, who, name); err != nil {
			return err
		}
		t.LogicalTime = logicalTime
		if versioning {
			t.Properties = versioningProperties()
		}
		addTable(e, t, []*catalog.Tablet{{}})
		return nil
	}})
	if err != nil {
		return err
	}
	return m.hostNewTable(ctx, t, name)
}

func (m *Manager) hostNewTable(ctx context.Context, t *catalog.Table, name string) error {
	m.log.InfoContext(ctx, "created a table", "table", name, "id", t.ID)
	if err := m.host.Sync(ctx, t.ID); err != nil && !errors.Is(err, tserver.ErrTableGone) {
		return fmt.Errorf("table %s was created, but is not served yet: %w", name, err)
	}
	return nil
}

func versioningProperties() map[string]string {
	const core = "org.apache.accumulo.core."
	properties := map[string]string{constraintKey(1): core + "data.constraints.DefaultKeySizeConstraint"}
	setting := iterator.Setting{
		Priority: 20, Name: "vers", Class: core + "iterators.user.VersioningIterator",
		Options: map[string]string{"maxVersions": "1"},
	}
	for _, scope := range iteratorScopes {
		maps.Copy(properties, setting.Properties(scope))
	}
	return properties
}

// DeleteTable deletes a table. It needs no flush (C5).
func (m *Manager) DeleteTable(ctx context.Context, who security.Principal, name string) error {
	var p place
	err := m.catalog.Update(ctx, func(meta *catalog.Meta) (err error) {
		if p, err = atStoredTable(meta, who, name, security.ToDropTable); err == nil {
			delete(meta.Tables, p.table.ID)
		}
		return err
	})
	if err != nil {
		return err
	}
	m.log.InfoContext(ctx, "deleted a table", "table", name, "id", p.table.ID, "user", who.Name())
	m.sync(ctx, p.table)
	return nil
}

// RenameTable renames a table within its namespace.
func (m *Manager) RenameTable(ctx context.Context, who security.Principal, oldName, newName string) error {
	var p place
	err := m.catalog.Update(ctx, func(meta *catalog.Meta) (err error) {
		if p, err = atStoredTable(meta, who, oldName, security.ToAlterTable); err != nil {
			return err
		}
		namespace, name, err := splitTableName(newName)
		switch {
		case err != nil:
			return err
		case namespace != p.namespace.Name:
			return Invalidf("cannot rename %s to %s: a rename cannot change the namespace", oldName, newName)
		case name != p.table.Name && meta.TableNamed(newName) != nil:
			return errorf(TableExists, "Table %s exists", newName)
		}
		meta.EditTable(p.table.ID).Name = name
		return nil
	})
	if err == nil {
		m.sync(ctx, p.table)
	}
	return err
}

// CloneTable creates a table that shares another's files. The change applies to
// the copy of the source's own properties.
func (m *Manager) CloneTable(ctx context.Context, who security.Principal, sourceName, name string, flush bool, change PropertyChange) error {
	source, err := atStoredTable(m.catalog.Meta(), who, sourceName, security.ToRead)
	if err != nil {
		return err
	}
	if _, err := planTable(source.meta, who, name); err != nil {
		return err
	}
	if err := m.validate(source, change); err != nil {
		return err
	}
	if flush {
		if err := m.flush(ctx, source, cell.Extent{}, m.OperationWait()); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(m.OperationWait()); ; {
		t, err := m.commitClone(ctx, source.use(), name, change)
		switch {
		case err == nil:
			return m.hostNewTable(ctx, t, name)
		case !errors.Is(err, catalog.ErrGone):
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("cannot clone table %s: its tablets keep splitting or merging", sourceName)
		}
	}
}

// commitClone fails with catalog.ErrGone if the source's tablets change first.
// If it does not, those it listed are still all of them: they tile the table.
func (m *Manager) commitClone(ctx context.Context, source tableUse, name string, change PropertyChange) (*catalog.Table, error) {
	var ids []catalog.TabletID
	for _, tablet := range m.catalog.Tablets(source.id, cell.Extent{}) {
		ids = append(ids, tablet.ID)
	}
	var t *catalog.Table
	err := m.catalog.Commit(ctx, catalog.Change{Meta: true, Tablets: ids, Build: func(e *catalog.Edit) error {
		p, err := source.at(e.Meta, security.ToRead)
		if err != nil {
			return err
		}
		if t, err = planTable(e.Meta, source.who, name); err != nil {
			return err
		}
		t.LogicalTime, t.Properties = p.table.LogicalTime, change.applyTo(p.table.Properties)
		tablets := make([]*catalog.Tablet, len(e.Tablets))
		for i, from := range e.Tablets {
			tablets[i] = &catalog.Tablet{Rows: from.Rows, Clock: from.Clock, FlushedSeq: from.FlushedSeq, Files: slices.Clone(from.Flushed()), Standbys: from.HeirsStandbys()}
		}
		addTable(e, t, tablets)
		return nil
	}})
	return t, err
}

// DiskUsage is the bytes in the files that exactly these tables share.
type DiskUsage struct {
	Tables []string
	Bytes  int64
}

// DiskUsage groups the files of the named tables by which of them share each.
func (m *Manager) DiskUsage(who security.Principal, names []string) ([]DiskUsage, error) {
	meta := m.catalog.Meta()
	files := map[string][]catalog.Ref{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		p, err := atTable(meta, who, name, security.ToRead)
		if err != nil {
			return nil, err
		}
		var refs []catalog.Ref
		for _, tablet := range m.catalog.Tablets(p.table.ID, cell.Extent{}) {
			refs = append(refs, tablet.Flushed()...)
		}
		files[name] = refs
	}
	return groupUsage(files), nil
}

func groupUsage(files map[string][]catalog.Ref) []DiskUsage {
	var empty []string
	sharers := map[catalog.File]DiskUsage{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if len(files[name]) == 0 {
			empty = append(empty, name)
		}
		for _, ref := range files[name] {
			if known := sharers[ref.File].Tables; len(known) == 0 || known[len(known)-1] != name {
				sharers[ref.File] = DiskUsage{append(known, name), ref.Size}
			}
		}
	}
	groups := map[string]DiskUsage{}
	if len(empty) > 0 {
		groups[""] = DiskUsage{Tables: empty}
	}
	for _, file := range sharers {
		key := strings.Join(file.Tables, ",")
		groups[key] = DiskUsage{file.Tables, groups[key].Bytes + file.Bytes}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b DiskUsage) int { return slices.Compare(a.Tables, b.Tables) })
}
