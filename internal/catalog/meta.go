package catalog

import (
	"maps"
	"slices"
	"strconv"
)

// Meta is everything in the catalog but tablet records, as of one moment. The
// one from [Catalog.Meta] is read-only. In the one that a [Change] is given,
// add and delete map entries freely, and alter records through the Edit methods.
type Meta struct {
	Instance   *Instance
	System     *System
	Namespaces map[NamespaceID]*Namespace
	Tables     map[TableID]*Table
	Users      map[string]*User
	Volumes    map[VolumeID]*Volume
	Runs       map[RunID]*Run

	tablesByName map[string]*Table
}

func emptyMeta() *Meta {
	return &Meta{
		Namespaces: map[NamespaceID]*Namespace{},
		Tables:     map[TableID]*Table{},
		Users:      map[string]*User{},
		Volumes:    map[VolumeID]*Volume{},
		Runs:       map[RunID]*Run{},
	}
}

func (m *Meta) shallowCopy() *Meta {
	c := *m
	c.Namespaces, c.Tables, c.Users = maps.Clone(m.Namespaces), maps.Clone(m.Tables), maps.Clone(m.Users)
	c.Volumes, c.Runs = maps.Clone(m.Volumes), maps.Clone(m.Runs)
	return &c
}

func (m *Meta) indexNames() {
	m.tablesByName = make(map[string]*Table, len(m.Tables))
	for _, t := range m.Tables {
		m.tablesByName[m.FullName(t)] = t
	}
}

// FullName returns "namespace.name", or the bare name in the default namespace.
func (m *Meta) FullName(t *Table) string {
	if t.Namespace == DefaultNamespace {
		return t.Name
	}
	return m.Namespaces[t.Namespace].Name + "." + t.Name
}

// TableNamed returns the table with a full name, or nil. Within a change it
// answers as of the change's start.
func (m *Meta) TableNamed(fullName string) *Table { return m.tablesByName[fullName] }

// NamespaceNamed returns the namespace with a name, or nil.
func (m *Meta) NamespaceNamed(name string) *Namespace {
	for _, ns := range m.Namespaces {
		if ns.Name == name {
			return ns
		}
	}
	return nil
}

// EditTable returns the table's record for editing, or nil if there is none.
func (m *Meta) EditTable(id TableID) *Table {
	return edit(m.Tables, id, func(t *Table) {
		t.Properties, t.Grants = editable(t.Properties), editable(t.Grants)
		t.Compactions = slices.Clone(t.Compactions)
	})
}

// EditNamespace returns the namespace's record for editing, or nil.
func (m *Meta) EditNamespace(id NamespaceID) *Namespace {
	return edit(m.Namespaces, id, func(ns *Namespace) {
		ns.Properties, ns.Grants = editable(ns.Properties), editable(ns.Grants)
	})
}

// EditUser returns the user's record for editing, or nil.
func (m *Meta) EditUser(name string) *User {
	return edit(m.Users, name, func(u *User) { u.Authorizations = slices.Clone(u.Authorizations) })
}

// EditRun returns the run's record for editing, or nil.
func (m *Meta) EditRun(id RunID) *Run {
	return edit(m.Runs, id, func(r *Run) { r.Volumes = slices.Clone(r.Volumes) })
}

// EditSystem returns the system properties for editing.
func (m *Meta) EditSystem() map[string]string {
	m.System = &System{Properties: editable(m.System.Properties)}
	return m.System.Properties
}

// NewTableID takes the next table id.
func (m *Meta) NewTableID() TableID { return TableID(m.newName()) }

// NewNamespaceID takes the next namespace id.
func (m *Meta) NewNamespaceID() NamespaceID { return NamespaceID(m.newName()) }

// NewUserID takes the next user id.
func (m *Meta) NewUserID() UserID {
	m.editInstance().LastUser++
	return m.Instance.LastUser
}

func (m *Meta) newName() string {
	m.editInstance().LastName++
	return strconv.FormatUint(m.Instance.LastName, 36)
}

func (m *Meta) editInstance() *Instance {
	instance := *m.Instance
	m.Instance = &instance
	return m.Instance
}

func edit[K comparable, R any](records map[K]*R, key K, unshare func(*R)) *R {
	old := records[key]
	if old == nil {
		return nil
	}
	record := *old
	unshare(&record)
	records[key] = &record
	return &record
}

func editable[K comparable, V any](m map[K]V) map[K]V {
	c := make(map[K]V, len(m))
	maps.Copy(c, m)
	return c
}
