package itest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// Permissions are written S.NAME for the system, N.NAME for a namespace and T.NAME for a table.
const (
	mayAnyone         = "anyone"
	mayRead           = "T.READ N.READ"
	mayWrite          = "T.WRITE N.WRITE"
	mayCreateTable    = "S.CREATE_TABLE N.CREATE_TABLE"
	mayAlterTable     = "S.ALTER_TABLE T.ALTER_TABLE N.ALTER_TABLE"
	mayReshape        = mayAlterTable + " S.SYSTEM"
	mayFlush          = mayWrite + " T.ALTER_TABLE N.ALTER_TABLE"
	mayCompact        = mayFlush + " S.ALTER_TABLE"
	mayDescribeTable  = "S.SYSTEM T.ALTER_TABLE"
	mayGrantTable     = "S.ALTER_TABLE N.ALTER_TABLE T.GRANT N.GRANT"
	mayAlterNamespace = "S.ALTER_NAMESPACE N.ALTER_NAMESPACE"
	mayDescribeSpace  = "S.SYSTEM N.ALTER_NAMESPACE"
	mayGrantNamespace = mayAlterNamespace + " N.GRANT"
	mayAskPermissions = "S.SYSTEM S.CREATE_USER S.ALTER_USER S.DROP_USER"
)

// guardedCall is a call by the user "u" on the table ns.t, the namespaces ns and
// empty, or the user "other".
type guardedCall struct {
	// methods are those it exercises. Unless run is set there is one, called with args.
	methods string
	// allowedBy lists the permissions of which any one is enough, together with besides.
	allowedBy, besides string
	args               []any
	run                func(u *node) error
	// after, if set, is a method that root calls first, with args.
	after string
}

func guardedCalls(address string) []guardedCall {
	const table, namespace, other = "ns.t", "ns", "other"
	const scanTime, anObject = proxy.IteratorScope_SCAN, "java.lang.Object"
	setting, change := summingAt(5), &admin.ConfigChange{ToSet: pairs("table.custom.a=b")}
	tableScope, namespaceScope := scopeOf(table), &admin.ConfigScope{NamespaceName: new(namespace)}
	var calls []guardedCall
	call := func(allowedBy, methods string, args ...any) {
		for method := range strings.FieldsSeq(methods) {
			calls = append(calls, guardedCall{methods: method, allowedBy: allowedBy, args: args})
		}
	}
	session := func(allowedBy, besides, methods string, run func(u *node) error) {
		calls = append(calls, guardedCall{methods: methods, allowedBy: allowedBy, besides: besides, run: run})
	}

	call(mayAnyone, "ListTables TableIdMap ListNamespaces NamespaceIdMap ListLocalUsers GetTabletServers SystemNamespace DefaultNamespace")
	call(mayAnyone, "TableExists ClearLocatorCache", table)
	call(mayAnyone, "NamespaceExists", namespace)
	call(mayAnyone, "ListSplits", table, 10)
	call(mayAnyone, "SplitRangeByTablets", table, &proxy.Range{}, 10)
	call(mayAnyone, "TestClassLoad", numericValues, anObject)
	call(mayAnyone, "TestTableClassLoad", table, numericValues, anObject)
	call(mayAnyone, "TestNamespaceClassLoad", namespace, numericValues, anObject)
	call(mayAnyone, "PingTabletServer", address)
	call(mayAnyone, "GetRowRange", "row")
	call(mayAnyone, "GetFollowing", firstKeyOf("row"))
	call(mayAnyone, "Login AuthenticateUser", "u", pairs("password=u"))
	call(mayAnyone, "GetUserAuthorizations HasSystemPermission", "u")
	call(mayAnyone, "HasNamespacePermission", "u", namespace)
	call(mayAnyone, "HasTablePermission", "u", table, proxy.TablePermission_READ)

	call(mayCreateTable, "CreateTable", "ns.new")
	call(mayCreateTable, "ImportTable", "ns.new", "/missing")
	call("S.DROP_TABLE T.DROP_TABLE N.DROP_TABLE", "DeleteTable", table)
	call(mayAlterTable, "RenameTable", table, "ns.new")
	call(mayRead, "GetDiskUsage", []string{table})
	call(mayRead, "GetMaxRow", table)
	call(mayRead, "ExportTable", table, "/missing")
	call("T.BULK_IMPORT N.BULK_IMPORT", "ImportDirectory", table, "/missing", "/missing")
	call("T.BULK_IMPORT N.BULK_IMPORT", "Admin.ImportFiles", table, "/missing")
	call(mayCreateTable, "Admin.ImportFiles", "ns.new", "/missing")
	call(mayRead, "Admin.ExportFiles", table, "/missing")
	call(mayAnyone, "Admin.Transfers")
	call(mayWrite, "UpdateAndFlush", table, cellsOf("row=1"))
	call(mayReshape, "AddSplits Admin.Split", table, byteRows("m"))
	call(mayReshape, "MergeTablets OfflineTable Admin.Load Admin.Unload", table)
	call(mayReshape, "Admin.Move", table, "row", address)
	call(mayAnyone, "OnlineTable", table)
	for _, method := range []string{"OfflineTable", "Admin.Unload"} {
		calls = append(calls, guardedCall{methods: "OnlineTable", allowedBy: mayReshape, args: []any{table}, after: method})
	}
	call(mayWrite+" S.SYSTEM", "DeleteRows", table)
	call(mayFlush, "FlushTable Admin.Flush", table)
	call(mayCompact, "CompactTable CancelCompaction", table)
	call(mayRead+" "+mayDescribeTable, "Admin.Tablets Admin.Copies", table)
	calls = append(calls,
		guardedCall{methods: "CloneTable", allowedBy: mayCreateTable, besides: "T.READ", args: []any{table, "ns.new"}},
		guardedCall{methods: "CloneTable", allowedBy: mayRead, besides: "S.CREATE_TABLE", args: []any{table, "ns.new"}},
		guardedCall{methods: "CloneTable", allowedBy: mayFlush, besides: "S.CREATE_TABLE T.READ", args: []any{table, "ns.new", true}},
		guardedCall{methods: "CompactTable", allowedBy: mayFlush, besides: "S.ALTER_TABLE", args: []any{table, nil, nil, nil, true}},
		guardedCall{methods: "UpdateRowConditionally", allowedBy: mayRead, besides: "T.WRITE", args: []any{table, "row", swapValue("", "1")}},
		guardedCall{methods: "UpdateRowConditionally", allowedBy: mayWrite, besides: "T.READ", args: []any{table, "row", swapValue("", "1")}},
	)

	call(mayDescribeTable, "GetTableProperties ListIterators ListConstraints GetLocalityGroups", table)
	call(mayDescribeTable, "GetIteratorSetting", table, "vers", scanTime)
	call(mayDescribeTable, "CheckIteratorConflicts", table, setting, scanScope)
	call(mayDescribeTable, "Admin.GetConfig Admin.CheckConfig", tableScope)
	call(mayAlterTable, "SetTableProperty RemoveTableProperty", table, "table.custom.a")
	call(mayAlterTable, "AttachIterator", table, setting, scanScope)
	call(mayAlterTable, "RemoveIterator", table, "vers", scanScope)
	call(mayAlterTable, "AddConstraint", table, numericValues)
	call(mayAlterTable, "RemoveConstraint", table, 1)
	call(mayAlterTable, "SetLocalityGroups", table, map[string][]string{"g": {"f"}})
	call(mayAlterTable, "Admin.UpdateConfig", tableScope, change)

	call("S.CREATE_NAMESPACE", "CreateNamespace", "new")
	call("S.DROP_NAMESPACE N.DROP_NAMESPACE", "DeleteNamespace", "empty")
	call(mayAlterNamespace, "RenameNamespace", "empty", "new")
	call(mayDescribeSpace, "GetNamespaceProperties ListNamespaceIterators ListNamespaceConstraints", namespace)
	call(mayDescribeSpace, "GetNamespaceIteratorSetting", namespace, "inherited", scanTime)
	call(mayDescribeSpace, "CheckNamespaceIteratorConflicts", namespace, setting, scanScope)
	call(mayDescribeSpace, "Admin.GetConfig Admin.CheckConfig", namespaceScope)
	call(mayAlterNamespace, "SetNamespaceProperty RemoveNamespaceProperty", namespace, "table.custom.a")
	call(mayAlterNamespace, "AttachNamespaceIterator", namespace, setting, scanScope)
	call(mayAlterNamespace, "RemoveNamespaceIterator", namespace, "sum", scanScope)
	call(mayAlterNamespace, "AddNamespaceConstraint", namespace, numericValues)
	call(mayAlterNamespace, "RemoveNamespaceConstraint", namespace, 1)
	call(mayAlterNamespace, "Admin.UpdateConfig", namespaceScope, change)

	call("S.SYSTEM", "GetSystemConfiguration GetSiteConfiguration Admin.Status Admin.GetConfig Admin.CheckConfig")
	call("S.SYSTEM", "SetProperty RemoveProperty", "table.custom.a")
	call("S.SYSTEM", "Admin.UpdateConfig", scopeOf(""), change)
	call("S.SYSTEM", "Admin.EndBackup", "unknown")
	session("S.SYSTEM", "", "Admin.BeginBackup", func(u *node) error {
		b, err := u.Admin.BeginBackup(u.ctx, u.Credential)
		if err != nil {
			return err
		}
		return u.Admin.EndBackup(u.ctx, u.Credential, b.ID)
	})
	for _, method := range []string{"Admin.ChecksumBackupPiece", "Admin.ReadBackupPiece", "Admin.ReleaseBackupLogs"} {
		// Knowing the id of root's backup is not enough.
		session("S.SYSTEM", "", method, func(u *node) error {
			root := u.dial("root", rootPassword)
			b := result(root.Admin.BeginBackup(u.ctx, root.Credential)).of(u.t)
			defer func() { must(u.t, root.Admin.EndBackup(u.ctx, root.Credential, b.ID)) }()
			return u.invoke(method, u.Credential, b.ID, "catalog")
		})
	}
	call("S.SYSTEM", "Admin.Servers")
	call("S.SYSTEM", "Admin.Copies", "")
	for _, c := range [][2]string{{"Admin.Drain", address}, {"Admin.Promote", table}} {
		session("S.SYSTEM", "", c[0], func(u *node) error {
			// All that can be seen without a cluster is that it gets past the check.
			err := u.invoke(c[0], u.Credential, c[1])
			if err != nil && strings.Contains(err.Error(), "needs a cluster") {
				return nil
			}
			return err
		})
	}
	call("S.SYSTEM", "GetActiveScans GetActiveCompactions", address)

	call("S.CREATE_USER", "CreateLocalUser", "newcomer", "password")
	call("S.DROP_USER", "DropLocalUser", "leaver")
	call("S.SYSTEM", "AuthenticateUser", "root", pairs("password="+rootPassword))
	call("S.ALTER_USER", "ChangeLocalUserPassword", other, "password")
	call("S.ALTER_USER", "ChangeUserAuthorizations", other, byteRows("A"))
	call("S.ALTER_USER", "ChangeUserAuthorizations", "u", byteRows("A"))
	call("S.SYSTEM S.ALTER_USER", "GetUserAuthorizations", other)
	call(mayAskPermissions, "HasSystemPermission", other)
	call(mayAskPermissions, "HasNamespacePermission", other, namespace)
	call(mayAskPermissions, "HasTablePermission", other, table, proxy.TablePermission_READ)
	call("S.GRANT", "GrantSystemPermission RevokeSystemPermission", other)
	call(mayGrantNamespace, "GrantNamespacePermission RevokeNamespacePermission", other, namespace)
	call(mayGrantTable, "GrantTablePermission RevokeTablePermission", other, table, proxy.TablePermission_READ)

	// Anyone can open a scanner or a writer. The refusal comes with its use.
	session(mayRead, "", "CreateScanner NextK CloseScanner", func(u *node) error {
		id := u.newScanner(table, nil)
		if _, err := u.Proxy.NextK(u.ctx, id, 1); err != nil {
			return err
		}
		return u.Proxy.CloseScanner(u.ctx, id)
	})
	session(mayRead, "", "HasNext", func(u *node) error { return errorOf(u.Proxy.HasNext(u.ctx, u.newScanner(table, nil))) })
	session(mayRead, "", "CreateBatchScanner NextEntry", func(u *node) error {
		id := result(u.Proxy.CreateBatchScanner(u.ctx, u.Credential, table, &proxy.BatchScanOptions{})).of(u.t)
		return errorOf(u.Proxy.NextEntry(u.ctx, id))
	})
	for _, ending := range []string{"Flush", "CloseWriter"} {
		session(mayWrite, "", "CreateWriter Update "+ending, func(u *node) error {
			id := u.newWriter(table)
			must(u.t, u.Proxy.Update(u.ctx, id, cellsOf("row=1")))
			return u.invoke(ending, nil, id)
		})
	}
	for allowedBy, besides := range map[string]string{mayRead: "T.WRITE", mayWrite: "T.READ"} {
		session(allowedBy, besides, "CreateConditionalWriter UpdateRowsConditionally CloseConditionalWriter", func(u *node) error {
			id := result(u.Proxy.CreateConditionalWriter(u.ctx, u.Credential, table, &proxy.ConditionalWriterOptions{})).of(u.t)
			_, err := u.Proxy.UpdateRowsConditionally(u.ctx, id, map[string]*proxy.ConditionalUpdates{"row": swapValue("", "1")})
			return errors.Join(err, u.Proxy.CloseConditionalWriter(u.ctx, id))
		})
	}
	return calls
}

// serviceMethods lists the methods of both services, those of TabletAdmin as Admin.NAME.
func serviceMethods() (names []string) {
	for prefix, service := range map[string]reflect.Type{"": reflect.TypeFor[proxy.AccumuloProxy](), "Admin.": reflect.TypeFor[admin.TabletAdmin]()} {
		for method := range service.Methods() {
			names = append(names, prefix+method.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (n *node) methodNamed(name string) (method reflect.Value, takesCredential bool) {
	method = reflect.ValueOf(n.Proxy).MethodByName(name)
	if name, ok := strings.CutPrefix(name, "Admin."); ok {
		method = reflect.ValueOf(n.Admin).MethodByName(name)
	}
	return method, name != "GetRowRange" && method.Type().NumIn() > 1 && method.Type().In(1) == reflect.TypeFor[[]byte]()
}

// invoke calls a method by name. Arguments that are nil or left out are zero.
func (n *node) invoke(name string, credential []byte, args ...any) error {
	method, takesCredential := n.methodNamed(name)
	if takesCredential {
		args = append([]any{credential}, args...)
	}
	in := []reflect.Value{reflect.ValueOf(n.ctx)}
	for i := range method.Type().NumIn() - 1 {
		if kind := method.Type().In(i + 1); i < len(args) && args[i] != nil {
			in = append(in, reflect.ValueOf(args[i]).Convert(kind))
		} else {
			in = append(in, reflect.Zero(kind))
		}
	}
	out := method.Call(in)
	err, _ := out[len(out)-1].Interface().(error)
	return err
}

// everyPermission lists those of one level: S, N or T.
func everyPermission(level string) (all []string) {
	for value := range 16 {
		name := map[string]fmt.Stringer{
			"S": proxy.SystemPermission(value), "N": proxy.NamespacePermission(value), "T": proxy.TablePermission(value),
		}[level].String()
		if !strings.HasPrefix(name, "<") {
			all = append(all, level+"."+name)
		}
	}
	return all
}

// setPermissions grants or revokes, as verb says, the permissions of the user "u".
func (n *node) setPermissions(verb string, permissions []string, table string, namespaces ...string) {
	n.t.Helper()
	for _, permission := range permissions {
		switch level, name, _ := strings.Cut(permission, "."); level {
		case "S":
			must(n.t, n.invoke(verb+"SystemPermission", n.Credential, "u", result(proxy.SystemPermissionFromString(name)).of(n.t)))
		case "T":
			must(n.t, n.invoke(verb+"TablePermission", n.Credential, "u", table, result(proxy.TablePermissionFromString(name)).of(n.t)))
		case "N":
			for _, namespace := range namespaces {
				must(n.t, n.invoke(verb+"NamespacePermission", n.Credential, "u", namespace, result(proxy.NamespacePermissionFromString(name)).of(n.t)))
			}
		}
	}
}

// resetGuarded makes anew what the calls act on, with no grants on it.
func (n *node) resetGuarded() {
	n.t.Helper()
	for _, table := range result(n.Proxy.ListTables(n.ctx, n.Credential)).of(n.t) {
		if strings.HasPrefix(table, "ns.") {
			must(n.t, n.Proxy.DeleteTable(n.ctx, n.Credential, table))
		}
	}
	for _, namespace := range []string{"ns", "empty", "new"} {
		if result(n.Proxy.NamespaceExists(n.ctx, n.Credential, namespace)).of(n.t) {
			must(n.t, n.Proxy.DeleteNamespace(n.ctx, n.Credential, namespace))
		}
	}
	must(n.t, n.Proxy.CreateNamespace(n.ctx, n.Credential, "ns"))
	must(n.t, n.Proxy.CreateNamespace(n.ctx, n.Credential, "empty"))
	n.create("ns.t")
	n.write("ns.t", put("first", "1"))
}

func TestEveryCallAgainstEveryPermission(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "table.iterator.scan.inherited=99,"+userIterators+"VersioningIterator")
	u := n.newUser("u")
	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "other", []byte("x")))
	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "leaver", []byte("x")))
	// What the user holds elsewhere must count for nothing.
	n.create("elsewhere")
	n.setPermissions("Grant", append(everyPermission("N"), everyPermission("T")...), "elsewhere", "")
	permissions := slices.Concat(everyPermission("S"), everyPermission("N"), everyPermission("T"))
	wantPrinted(t, len(permissions), "27")

	var covered []string
	for _, c := range guardedCalls(n.address) {
		covered = append(covered, strings.Fields(c.methods)...)
		try := func(held []string, allowed bool) {
			n.setPermissions("Grant", held, "ns.t", "ns", "empty")
			if c.after != "" {
				must(t, n.invoke(c.after, n.Credential, c.args...))
			}
			var err error
			if c.run != nil {
				err = c.run(u)
			} else {
				err = u.invoke(c.methods, u.Credential, c.args...)
			}
			denied := err != nil && strings.Contains(err.Error(), "PERMISSION_DENIED")
			// These have no directory to work on, so all that can be seen is that they get past the check.
			movesFiles := strings.Contains(c.methods, "Import") || strings.Contains(c.methods, "Export")
			if denied == allowed || allowed && err != nil && !movesFiles {
				t.Errorf("%s%v with %v: allowed is to be %v, and the error is %v", c.methods, c.args, held, allowed, err)
			}
			n.setPermissions("Revoke", slices.DeleteFunc(held, func(p string) bool { return p[0] != 'S' }), "")
			n.resetGuarded()
		}
		if len(covered) == 1 {
			n.resetGuarded()
		}
		if c.allowedBy == mayAnyone {
			try(nil, true)
			continue
		}
		try(nil, false)
		for permission := range strings.FieldsSeq(c.allowedBy) {
			try(strings.Fields(permission+" "+c.besides), true)
		}
		// All the other permissions together are not enough.
		try(slices.DeleteFunc(slices.Clone(permissions), func(p string) bool { return slices.Contains(strings.Fields(c.allowedBy), p) }), false)
	}
	slices.Sort(covered)
	wantSame(t, slices.Compact(covered), serviceMethods())
}

func TestCredentialsAreCheckedBeforeArguments(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	forged := slices.Clone(n.Credential)
	forged[len(forged)-1]++
	checked := 0
	for _, name := range serviceMethods() {
		if _, takesCredential := n.methodNamed(name); !takesCredential {
			continue
		}
		checked++
		for _, credential := range [][]byte{nil, []byte("guess"), forged} {
			if err := n.invoke(name, credential); err == nil || !strings.Contains(err.Error(), "BAD_CREDENTIALS") {
				t.Errorf("%s with the credential %.10q: %v", name, credential, err)
			}
		}
	}
	// The others are login, four that tell nothing of the instance, and nine that take an id.
	wantPrinted(t, len(serviceMethods())-checked, "14")
}
