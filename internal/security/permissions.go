package security

import (
	"fmt"
	"strings"

	"tabletd/internal/catalog"
)

// The system permissions, at the bits of their Thrift values.
const (
	SystemGrant catalog.Permissions = 1 << iota
	SystemCreateTable
	SystemDropTable
	SystemAlterTable
	SystemCreateUser
	SystemDropUser
	SystemAlterUser
	SystemSystem
	SystemCreateNamespace
	SystemDropNamespace
	SystemAlterNamespace
	SystemObtainDelegationToken

	AllSystem = SystemObtainDelegationToken<<1 - 1
)

// The namespace permissions.
const (
	NamespaceRead catalog.Permissions = 1 << iota
	NamespaceWrite
	NamespaceAlter
	NamespaceGrant
	NamespaceAlterTable
	NamespaceCreateTable
	NamespaceDropTable
	NamespaceBulkImport
	NamespaceDrop

	AllNamespace = NamespaceDrop<<1 - 1
)

// The table permissions, whose Thrift values start at 2.
const (
	TableRead catalog.Permissions = 4 << iota
	TableWrite
	TableBulkImport
	TableAlter
	TableGrant
	TableDrop

	AllTable = TableDrop<<1 - TableRead
)

var (
	systemNames = strings.Fields(`GRANT CREATE_TABLE DROP_TABLE ALTER_TABLE CREATE_USER DROP_USER ALTER_USER SYSTEM
		CREATE_NAMESPACE DROP_NAMESPACE ALTER_NAMESPACE OBTAIN_DELEGATION_TOKEN`)
	namespaceNames = strings.Fields(`READ WRITE ALTER_NAMESPACE GRANT ALTER_TABLE CREATE_TABLE DROP_TABLE BULK_IMPORT
		DROP_NAMESPACE`)
	tableNames = strings.Fields(`- - READ WRITE BULK_IMPORT ALTER_TABLE GRANT DROP_TABLE`)
)

// Permission returns the member of all that has a Thrift value.
func Permission(value int64, all catalog.Permissions) (catalog.Permissions, error) {
	if value < 0 || value >= 32 || all&(1<<value) == 0 {
		return 0, fmt.Errorf("the permission is absent or unknown (%d)", value)
	}
	return 1 << value, nil
}

// Need lists the permissions that allow an operation; any one is enough. The
// zero value allows every user.
type Need struct{ System, Namespace, Table catalog.Permissions }

// What each operation needs.
var (
	Anyone = Need{}

	ToRead        = Need{0, NamespaceRead, TableRead}
	ToWrite       = Need{0, NamespaceWrite, TableWrite}
	ToBulkImport  = Need{0, NamespaceBulkImport, TableBulkImport}
	ToCreateTable = Need{SystemCreateTable, NamespaceCreateTable, 0}
	ToDropTable   = Need{SystemDropTable, NamespaceDropTable, TableDrop}
	ToAlterTable  = Need{SystemAlterTable, NamespaceAlterTable, TableAlter}
	// ToManageTablets covers split, merge, online, offline, load and unload.
	ToManageTablets       = Need{SystemSystem | SystemAlterTable, NamespaceAlterTable, TableAlter}
	ToFlush               = Need{0, NamespaceWrite | NamespaceAlterTable, TableWrite | TableAlter}
	ToCompact             = Need{SystemAlterTable, NamespaceWrite | NamespaceAlterTable, TableWrite | TableAlter}
	ToDeleteRows          = Need{SystemSystem, NamespaceWrite, TableWrite}
	ToReadTableProperties = Need{SystemSystem, 0, TableAlter}
	ToListTablets         = Need{SystemSystem, NamespaceRead, TableAlter | TableRead}
	ToGrantOnTable        = Need{SystemAlterTable, NamespaceAlterTable | NamespaceGrant, TableGrant}

	ToCreateNamespace         = Need{System: SystemCreateNamespace}
	ToDropNamespace           = Need{SystemDropNamespace, NamespaceDrop, 0}
	ToAlterNamespace          = Need{SystemAlterNamespace, NamespaceAlter, 0}
	ToReadNamespaceProperties = Need{SystemSystem, NamespaceAlter, 0}
	ToGrantOnNamespace        = Need{SystemAlterNamespace, NamespaceAlter | NamespaceGrant, 0}

	ToOperate            = Need{System: SystemSystem}
	ToGrantOnSystem      = Need{System: SystemGrant}
	ToCreateUser         = Need{System: SystemCreateUser}
	ToDropUser           = Need{System: SystemDropUser}
	ToAlterUser          = Need{System: SystemAlterUser}
	ToReadAuthorizations = Need{System: SystemSystem | SystemAlterUser}
	ToAskPermissions     = Need{System: SystemSystem | SystemCreateUser | SystemAlterUser | SystemDropUser}
)

// Allows reports whether u has one of the permissions. The namespace and the
// table are nil where the operation has none.
func (n Need) Allows(u *catalog.User, ns *catalog.Namespace, t *catalog.Table) bool {
	return n == Anyone || u.System&n.System != 0 ||
		t != nil && OnTable(u, t)&n.Table != 0 ||
		ns != nil && OnNamespace(u, ns)&n.Namespace != 0
}

// Check is like [Need.Allows], with an error that says what would be enough.
func (n Need) Check(m *catalog.Meta, u *catalog.User, ns *catalog.Namespace, t *catalog.Table) error {
	if n.Allows(u, ns, t) {
		return nil
	}
	err := &Error{Code: PermissionDenied, User: u.Name, Explanation: "User does not have permission to perform this action; it needs " + n.String()}
	if t != nil {
		err.Table = m.FullName(t)
	}
	return err
}

func (n Need) String() string {
	var alternatives []string
	list := func(level string, set catalog.Permissions, names []string) {
		for bit, name := range names {
			if set&(1<<bit) != 0 {
				alternatives = append(alternatives, level+name)
			}
		}
	}
	list("Table.", n.Table, tableNames)
	list("Namespace.", n.Namespace, namespaceNames)
	list("System.", n.System, systemNames)
	return strings.Join(alternatives, " or ")
}

// OnNamespace returns what u holds on the namespace itself.
func OnNamespace(u *catalog.User, ns *catalog.Namespace) catalog.Permissions {
	if ns.ID == catalog.SystemNamespace {
		return ns.Grants[u.ID] | NamespaceRead
	}
	return ns.Grants[u.ID]
}

// OnTable returns what u holds on the table itself.
func OnTable(u *catalog.User, t *catalog.Table) catalog.Permissions {
	if t.Namespace == catalog.SystemNamespace {
		return TableRead
	}
	return t.Grants[u.ID]
}
