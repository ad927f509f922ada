package manager

import (
	"context"

	"tabletd/internal/catalog"
	"tabletd/internal/security"
)

// The names of the namespaces that always exist.
const (
	DefaultNamespaceName = ""
	SystemNamespaceName  = "accumulo"
)

// NamespaceIDs returns the id of each namespace by its name.
func (m *Manager) NamespaceIDs() map[string]string {
	ids := map[string]string{}
	for _, ns := range m.catalog.Meta().Namespaces {
		ids[ns.Name] = string(ns.ID)
	}
	return ids
}

// HasNamespace reports whether a namespace has this name.
func (m *Manager) HasNamespace(name string) bool { return m.catalog.Meta().NamespaceNamed(name) != nil }

func isBuiltIn(ns *catalog.Namespace) bool {
	return ns.ID == catalog.DefaultNamespace || ns.ID == catalog.SystemNamespace
}

func checkNamespaceFree(meta *catalog.Meta, name string) error {
	if meta.NamespaceNamed(name) != nil {
		return errorf(NamespaceExists, "Namespace %s exists", name)
	}
	return checkNamespaceName(name)
}

// CreateNamespace creates a namespace, on which the caller gets every permission.
func (m *Manager) CreateNamespace(ctx context.Context, who security.Principal, name string) error {
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		p, err := atSystem(meta, who, security.ToCreateNamespace)
		if err != nil {
			return err
		}
		if err := checkNamespaceFree(meta, name); err != nil {
			return err
		}
		id := meta.NewNamespaceID()
		meta.Namespaces[id] = &catalog.Namespace{
			ID: id, Name: name, Grants: map[catalog.UserID]catalog.Permissions{p.user.ID: security.AllNamespace},
		}
		return nil
	})
}

// DeleteNamespace deletes an empty namespace.
func (m *Manager) DeleteNamespace(ctx context.Context, who security.Principal, name string) error {
	return m.catalog.Update(ctx, func(meta *catalog.Meta) error {
		p, err := atNamespace(meta, who, name, security.ToDropNamespace)
		switch {
		case err != nil:
			return err
		case isBuiltIn(p.namespace):
			return &security.Error{Code: security.UnsupportedOperation, User: who.Name(), Explanation: "A built-in namespace cannot be deleted"}
		case len(p.tables()) > 0:
			return errorf(NamespaceNotEmpty, "Namespace %s (Id=%s) is not empty, contains at least one table", name, p.namespace.ID)
		}
		delete(meta.Namespaces, p.namespace.ID)
		return nil
	})
}

// RenameNamespace renames a namespace, and so its tables.
func (m *Manager) RenameNamespace(ctx context.Context, who security.Principal, oldName, newName string) error {
	var p place
	err := m.catalog.Update(ctx, func(meta *catalog.Meta) (err error) {
		if p, err = atNamespace(meta, who, oldName, security.ToAlterNamespace); err != nil {
			return err
		}
		if isBuiltIn(p.namespace) {
			return Invalidf("the built-in namespace %q cannot be renamed", oldName)
		}
		if err := checkNamespaceFree(meta, newName); err != nil && newName != oldName {
			return err
		}
		meta.EditNamespace(p.namespace.ID).Name = newName
		return nil
	})
	if err == nil {
		m.sync(ctx, p.tables()...)
	}
	return err
}
