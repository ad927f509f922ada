package manager

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"tabletd/internal/catalog"
	"tabletd/internal/security"
)

const maxNameBytes = 1024

var namePattern = regexp.MustCompile(`^\w+$`)

func validName(part string) bool { return len(part) <= maxNameBytes && namePattern.MatchString(part) }

func checkNamespaceName(name string) error {
	if name != "" && !validName(name) {
		return Invalidf("invalid namespace name %.100q: use 1 to %d of A-Z a-z 0-9 _", name, maxNameBytes)
	}
	return nil
}

func splitTableName(fullName string) (namespace, name string, err error) {
	namespace, name, qualified := strings.Cut(fullName, ".")
	if !qualified {
		namespace, name = "", fullName
	}
	if !validName(name) || qualified && !validName(namespace) {
		return "", "", Invalidf("invalid table name %.100q: use name or namespace.name, each 1 to %d of A-Z a-z 0-9 _",
			fullName, maxNameBytes)
	}
	return namespace, name, nil
}

// place is a caller at a table, a namespace or the system, as of one Meta.
type place struct {
	meta *catalog.Meta
	who  security.Principal
	user *catalog.User
	// namespace is nil at the system, and table unless at a table.
	namespace *catalog.Namespace
	table     *catalog.Table
}

func (p place) require(need security.Need) error {
	return need.Check(p.meta, p.user, p.namespace, p.table)
}

// at moves p to a stored table, if that exists.
func (p place) at(table catalog.TableID) (_ place, exists bool) {
	if p.table = p.meta.Tables[table]; p.table != nil {
		p.namespace = p.meta.Namespaces[p.table.Namespace]
	}
	return p, p.table != nil
}

func (p place) tableName() string { return p.meta.FullName(p.table) }

func (p place) offlineError() error {
	return errorf(TableOffline, "Table %s (%s) is offline", p.tableName(), p.table.ID)
}

// tables returns the stored tables at or under p, sorted by name.
func (p place) tables() []*catalog.Table {
	if p.table != nil {
		return []*catalog.Table{p.table}
	}
	var tables []*catalog.Table
	for _, t := range p.meta.Tables {
		if p.namespace == nil || t.Namespace == p.namespace.ID {
			tables = append(tables, t)
		}
	}
	slices.SortFunc(tables, func(a, b *catalog.Table) int { return cmp.Compare(p.meta.FullName(a), p.meta.FullName(b)) })
	return tables
}

func atSystem(meta *catalog.Meta, who security.Principal, need security.Need) (place, error) {
	user, err := who.User(meta)
	if err != nil {
		return place{}, err
	}
	p := place{meta: meta, who: who, user: user}
	return p, p.require(need)
}

func atNamespace(meta *catalog.Meta, who security.Principal, name string, need security.Need) (place, error) {
	p, err := atSystem(meta, who, security.Anyone)
	if err != nil {
		return p, err
	}
	if p.namespace = meta.NamespaceNamed(name); p.namespace == nil {
		return p, cmp.Or(checkNamespaceName(name), errorf(NamespaceNotFound, "Namespace %s does not exist", name))
	}
	return p, p.require(need)
}

// atTable finds a stored table or a view.
func atTable(meta *catalog.Meta, who security.Principal, name string, need security.Need) (place, error) {
	p, err := atSystem(meta, who, security.Anyone)
	if err != nil {
		return p, err
	}
	if p.table = tableNamed(meta, name); p.table == nil {
		_, _, err := splitTableName(name)
		return p, cmp.Or(err, tableNotFound(name))
	}
	p.namespace = meta.Namespaces[p.table.Namespace]
	return p, p.require(need)
}

// atStoredTable refuses a view.
func atStoredTable(meta *catalog.Meta, who security.Principal, name string, need security.Need) (place, error) {
	p, err := atTable(meta, who, name, need)
	if p.table != nil && isView(p.table) {
		return p, Invalidf("table %s is a read-only view of the catalog", name)
	}
	return p, err
}

// atOnlineTable refuses a view and an offline table.
func atOnlineTable(meta *catalog.Meta, who security.Principal, name string, need security.Need) (place, error) {
	p, err := atStoredTable(meta, who, name, need)
	if err == nil && p.table.Offline {
		return p, p.offlineError()
	}
	return p, err
}

// tableUse is a caller's hold on a table across calls. It follows a rename, and
// keeps no Meta alive.
type tableUse struct {
	who  security.Principal
	id   catalog.TableID
	name string // as it was at first
}

func (p place) use() tableUse { return tableUse{p.who, p.table.ID, p.tableName()} }

// at finds the table again.
func (u tableUse) at(meta *catalog.Meta, need security.Need) (place, error) {
	p, err := atSystem(meta, u.who, security.Anyone)
	if err != nil {
		return p, err
	}
	if p.table = tableWithID(meta, u.id); p.table == nil {
		return p, tableNotFound(u.name)
	}
	p.namespace = meta.Namespaces[p.table.Namespace]
	return p, p.require(need)
}

func tableNamed(meta *catalog.Meta, name string) *catalog.Table {
	return cmp.Or(meta.TableNamed(name), views[name])
}

func tableWithID(meta *catalog.Meta, id catalog.TableID) *catalog.Table {
	switch id {
	case metadataTable.ID:
		return metadataTable
	case rootTable.ID:
		return rootTable
	}
	return meta.Tables[id]
}
