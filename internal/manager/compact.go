package manager

import (
	"context"
	"fmt"
	"slices"
	"unicode/utf8"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/majc"
	"tabletd/internal/security"
	"tabletd/iterator"
)

// maxCompactions bounds a table's unfinished requests, which live in its record.
const maxCompactions = 256

// Compact asks for a full majc of the tablets that overlap request.Rows. It
// gives the request its id.
func (m *Manager) Compact(ctx context.Context, who security.Principal, name string, request catalog.Compaction, flush, wait bool) error {
	p, err := atOnlineTable(m.catalog.Meta(), who, name, security.ToCompact)
	if err != nil {
		return err
	}
	if err := m.checkCompaction(ctx, p, &request); err != nil {
		return err
	}
	if flush {
		if err := m.flush(ctx, p, request.Rows.Extent(), m.OperationWait()); err != nil {
			return err
		}
	}
	err = m.editTable(ctx, p, security.ToCompact, func(now place) error {
		// A request stays listed for a while after its last tablet has run it.
		pending := slices.DeleteFunc(slices.Clone(now.table.Compactions), func(c catalog.Compaction) bool {
			return !slices.ContainsFunc(m.catalog.Tablets(now.table.ID, c.Rows.Extent()), func(t *catalog.Tablet) bool {
				return t.CompactionID < c.ID
			})
		})
		switch {
		case now.table.Offline:
			return now.offlineError()
		case slices.ContainsFunc(pending, isCustomised):
			return fmt.Errorf("another compaction with iterators, a selector or a configurer is running on table %s: wait for it, or cancel it", name)
		case len(pending) >= maxCompactions:
			return fmt.Errorf("table %s has %d unfinished compactions, which is the limit: wait for them, or cancel them", name, len(pending))
		}
		t := now.meta.EditTable(now.table.ID)
		t.LastCompaction++
		request.ID = t.LastCompaction
		t.Compactions = append(pending, request)
		return nil
	})
	if err != nil || !wait {
		return err
	}
	return m.explain(p, m.host.AwaitCompaction(ctx, p.table.ID, request.ID, request.Rows.Extent(), m.OperationWait()))
}

func isCustomised(c catalog.Compaction) bool {
	return len(c.Iterators) > 0 || c.Selector != nil || c.Configurer != nil
}

// checkCompaction refuses a request that could only fail for ever.
func (m *Manager) checkCompaction(ctx context.Context, p place, request *catalog.Compaction) error {
	if err := checkRows(request.Rows.Extent()); err != nil {
		return err
	}
	var settings []iterator.Setting
	for _, it := range request.Iterators {
		if !allText(it.Options, it.Name, it.Class) {
			return Invalidf("the name, class and options of a compaction's iterator must be UTF-8")
		}
		settings = append(settings, iterator.Setting(it))
	}
	for _, plugin := range []*catalog.Plugin{request.Selector, request.Configurer} {
		if plugin != nil && !allText(plugin.Options, plugin.Class) {
			return Invalidf("the class and options of a selector or configurer must be UTF-8")
		}
	}
	if err := majc.Validate(request); err != nil || len(settings) == 0 {
		return invalid(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	properties := m.effective(p)
	ctx, err := m.host.Trial(ctx, properties)
	if err != nil {
		return invalid(err)
	}
	return invalid(guard.Run(ctx, m.host.Limits().StallTimeout, nil, func() error {
		env := iterator.Env{Context: ctx, Scope: iterator.Majc, FullMajc: true}
		_, err := m.registry.Build(env, properties, settings, func() (iterator.Iterator, error) { return noEntries{}, nil })
		return err
	}))
}

func allText(options map[string]string, others ...string) bool {
	for key, value := range options {
		others = append(others, key, value)
	}
	return !slices.ContainsFunc(others, func(s string) bool { return !utf8.ValidString(s) })
}

type noEntries struct{}

func (noEntries) Seek(cell.Range, cell.Families) error { return nil }
func (noEntries) Next() (*cell.Entry, error)           { return nil, nil }

// CancelCompactions withdraws all of a table's unfinished requests.
func (m *Manager) CancelCompactions(ctx context.Context, who security.Principal, name string) error {
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		p, err := atStoredTable(meta, who, name, security.ToCompact)
		if err == nil && len(p.table.Compactions) > 0 {
			meta.EditTable(p.table.ID).Compactions = nil
		}
		return err
	})
}
