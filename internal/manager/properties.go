package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/minc"
)

type level uint8

const (
	systemLevel level = iota
	namespaceLevel
	tableLevel
)

// Scope names the system, a namespace or a table.
type Scope struct {
	level level
	name  string
}

// SystemScope returns the scope of the whole instance.
func SystemScope() Scope { return Scope{} }

// NamespaceScope returns the scope of a namespace.
func NamespaceScope(name string) Scope { return Scope{namespaceLevel, name} }

// TableScope returns the scope of a table.
func TableScope(name string) Scope { return Scope{tableLevel, name} }

// needs says what an operation needs at each level.
type needs [tableLevel + 1]security.Need

var (
	toReadProperties = needs{security.ToOperate, security.ToReadNamespaceProperties, security.ToReadTableProperties}
	toSetProperties  = needs{security.ToOperate, security.ToAlterNamespace, security.ToAlterTable}
)

// find accepts a view.
func (s Scope) find(meta *catalog.Meta, who security.Principal, n needs) (place, error) {
	switch s.level {
	case tableLevel:
		return atTable(meta, who, s.name, n[s.level])
	case namespaceLevel:
		return atNamespace(meta, who, s.name, n[s.level])
	}
	return atSystem(meta, who, n[s.level])
}

// findStored refuses a view.
func (s Scope) findStored(meta *catalog.Meta, who security.Principal, n needs) (place, error) {
	if s.level == tableLevel {
		return atStoredTable(meta, who, s.name, n[s.level])
	}
	return s.find(meta, who, n)
}

// own returns the properties set at p itself, read-only.
func (p place) own() map[string]string {
	switch {
	case p.table != nil:
		return p.table.Properties
	case p.namespace != nil:
		return p.namespace.Properties
	}
	return p.meta.System.Properties
}

// setOwn edits p.meta, and leaves p's records as they were.
func (p place) setOwn(properties map[string]string) {
	switch {
	case p.table != nil:
		p.meta.EditTable(p.table.ID).Properties = properties
	case p.namespace != nil:
		p.meta.EditNamespace(p.namespace.ID).Properties = properties
	default:
		p.meta.System = &catalog.System{Properties: properties}
	}
}

// effective returns all the properties that apply at p, secrets included.
func (m *Manager) effective(p place) map[string]string {
	system := m.host.SystemProperties(p.meta)
	if p.namespace == nil {
		return system
	}
	return tserver.Properties(system, p.namespace, p.table)
}

func (m *Manager) tableProperties(meta *catalog.Meta, id catalog.TableID) map[string]string {
	t := tableWithID(meta, id)
	return m.effective(place{meta: meta, namespace: meta.Namespaces[t.Namespace], table: t})
}

func (m *Manager) readProperties(who security.Principal, scope Scope) (map[string]string, error) {
	p, err := scope.find(m.catalog.Meta(), who, toReadProperties)
	if err != nil {
		return nil, err
	}
	return m.effective(p), nil
}

// Properties returns those that apply in a scope and those set on it, without secrets.
func (m *Manager) Properties(who security.Principal, scope Scope) (effective, own map[string]string, err error) {
	p, err := scope.find(m.catalog.Meta(), who, toReadProperties)
	if err != nil {
		return nil, nil, err
	}
	return config.Public(m.effective(p)), config.Public(p.own()), nil
}

// SiteProperties returns what the server started with, without secrets.
func (m *Manager) SiteProperties(who security.Principal) (map[string]string, error) {
	if _, err := atSystem(m.catalog.Meta(), who, security.ToOperate); err != nil {
		return nil, err
	}
	return config.Public(m.host.SiteProperties()), nil
}

// PropertyChange sets properties and then unsets some.
type PropertyChange struct {
	Set   map[string]string
	Unset []string
	// Force lets the change break a table: there is no dry run, and a context
	// need not exist.
	Force bool
}

func (c PropertyChange) applyTo(own map[string]string) map[string]string {
	changed := make(map[string]string, len(own)+len(c.Set))
	maps.Copy(changed, own)
	maps.Copy(changed, c.Set)
	for _, key := range c.Unset {
		delete(changed, key)
	}
	return changed
}

// validate checks each key and value alone.
func (m *Manager) validate(p place, change PropertyChange) error {
	check := config.ValidateTable
	if p.namespace == nil {
		check = config.ValidateSystem
	}
	for _, key := range slices.Sorted(maps.Keys(change.Set)) {
		if err := check(key, change.Set[key]); err != nil {
			return invalid(err)
		}
		if config.IsContextKey(key) && !change.Force {
			if err := m.checkContext(p, change, change.Set[key]); err != nil {
				return Invalidf("property %s: %v", key, err)
			}
		}
	}
	return nil
}

// checkContext reads no file, since it runs within a change of the catalog.
func (m *Manager) checkContext(p place, change PropertyChange, name string) error {
	unregistered := m.registry.CheckContext(name)
	if unregistered == nil {
		return nil
	}
	system := m.host.SystemProperties(p.meta)
	if p.namespace == nil {
		system = change.applyTo(system)
	}
	key := config.ClasspathKey(name)
	if system[key] == "" {
		return unregistered
	} else if _, err := config.ParseClasspath(system[key]); err != nil {
		return fmt.Errorf("class loader context %q cannot be loaded: %w", name, err)
	}
	return nil
}

// editProperties commits the change that plan makes from the current properties.
func (m *Manager) editProperties(ctx context.Context, who security.Principal, scope Scope, plan func(place) (PropertyChange, error)) error {
	var p place
	err := m.catalog.Update(ctx, func(meta *catalog.Meta) (err error) {
		if p, err = scope.findStored(meta, who, toSetProperties); err != nil {
			return err
		}
		change, err := plan(p)
		if err != nil {
			return err
		}
		if err := m.validate(p, change); err != nil {
			return err
		}
		if changed := change.applyTo(p.own()); !maps.Equal(changed, p.own()) {
			p.setOwn(changed)
		}
		return nil
	})
	if errors.Is(err, catalog.ErrTooLarge) {
		return invalid(err)
	}
	if err == nil {
		m.sync(ctx, p.tables()...)
	}
	return err
}

// SetProperties applies a change with no dry run, as clients that set related
// keys one at a time need.
func (m *Manager) SetProperties(ctx context.Context, who security.Principal, scope Scope, change PropertyChange) error {
	return m.editProperties(ctx, who, scope, func(place) (PropertyChange, error) { return change, nil })
}

var errStaleDryRun = errors.New("other changes of the same properties keep overtaking the dry run")

// Configure applies a change after a dry run of every table that it affects.
func (m *Manager) Configure(ctx context.Context, who security.Principal, scope Scope, change PropertyChange) error {
	if change.Force {
		return m.SetProperties(ctx, who, scope, change)
	}
	// The dry run calls users' code, so it cannot run inside the catalog's change.
	for deadline := time.Now().Add(m.OperationWait()); ; {
		tried, err := scope.findStored(m.catalog.Meta(), who, toSetProperties)
		if err != nil {
			return err
		}
		if err := m.dryRun(ctx, tried, change); err != nil {
			return err
		}
		err = m.editProperties(ctx, who, scope, func(now place) (PropertyChange, error) {
			if !sameProperties(tried, now) {
				return change, errStaleDryRun
			}
			return change, nil
		})
		if !errors.Is(err, errStaleDryRun) || time.Now().After(deadline) {
			return err
		}
	}
}

func (m *Manager) dryRun(ctx context.Context, p place, change PropertyChange) error {
	if err := m.validate(p, change); err != nil {
		return err
	}
	after, draft := p, *p.meta
	draft.Tables, draft.Namespaces = maps.Clone(draft.Tables), maps.Clone(draft.Namespaces)
	after.meta = &draft
	after.setOwn(change.applyTo(p.own()))
	for _, t := range p.tables() {
		problem := m.host.Check(ctx, m.tableProperties(&draft, t.ID))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		// One broken table must not block every change above it.
		if problem == nil || p.table == nil && sameProblem(problem, m.host.Check(ctx, m.tableProperties(p.meta, t.ID))) {
			continue
		}
		return Invalidf("nothing was changed, because the settings of table %s could not work (%s): %v",
			p.meta.FullName(t), problem.Reason, problem)
	}
	return nil
}

func sameProblem(a, b *minc.Error) bool {
	return b != nil && a.Reason == b.Reason && a.Error() == b.Error()
}

// sameProperties reports whether a dry run at one place still holds at the other.
func sameProperties(tried, now place) bool {
	if tried.meta.System != now.meta.System || now.table != nil && now.table.ID != tried.table.ID {
		return false
	}
	for _, t := range now.tables() {
		old := tried.meta.Tables[t.ID]
		if old == nil {
			continue // as if created just after the change
		}
		if !maps.Equal(old.Properties, t.Properties) ||
			!maps.Equal(tried.meta.Namespaces[t.Namespace].Properties, now.meta.Namespaces[t.Namespace].Properties) {
			return false
		}
	}
	return true
}

// Problem says why a table's settings cannot work.
type Problem struct {
	Table string
	Err   *minc.Error
}

// Problems dry-runs the settings of each table in a scope.
func (m *Manager) Problems(ctx context.Context, who security.Principal, scope Scope) ([]Problem, error) {
	p, err := scope.findStored(m.catalog.Meta(), who, toReadProperties)
	if err != nil {
		return nil, err
	}
	var problems []Problem
	for _, t := range p.tables() {
		if err := m.host.Check(ctx, m.tableProperties(p.meta, t.ID)); err != nil {
			problems = append(problems, Problem{p.meta.FullName(t), err})
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	return problems, nil
}
