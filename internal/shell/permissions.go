package shell

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tabletd/internal/cli"
	"tabletd/thrift/proxy"
)

var systemFlag = &flag{short: "s", long: "system", help: "A System permission."}

func permissionCommands() []*command {
	targets := append([]*flag{systemFlag}, selectorFlags...)
	changing := func(name, summary string, granting bool) *command {
		return &command{
			names: []string{name}, summary: summary, args: []placeholder{aPermission},
			flags: append([]*flag{userFlag}, targets...), exclusive: [][]*flag{targets}, required: [][]*flag{{userFlag}},
			run: func(c *call) error { return c.changePermission(granting) },
		}
	}
	return []*command{
		changing("grant", "Give a user a permission, such as Table.READ or System.CREATE_TABLE.", true),
		changing("revoke", "Take a permission away.", false),
		{
			names: []string{"userpermissions"}, summary: "List a user's permissions: your own, unless -u names one.",
			flags: []*flag{userFlag, jsonFlag},
			run:   listPermissions,
		},
	}
}

type permission interface {
	~int64
	fmt.Stringer
}

// valuesOf lists a Thrift enum, which the generated code does not.
func valuesOf[P permission]() []P {
	const aboveAll = 64
	var values []P
	for p := P(0); p < aboveAll; p++ {
		if p.String() != P(-1).String() {
			values = append(values, p)
		}
	}
	return values
}

func permissionNames[P permission](kind string, values []P) []string {
	names := make([]string, len(values))
	for i, p := range values {
		names[i] = kind + "." + p.String()
	}
	return names
}

func allPermissionNames() []string {
	return slices.Concat(permissionNames("System", valuesOf[proxy.SystemPermission]()),
		permissionNames("Namespace", valuesOf[proxy.NamespacePermission]()), permissionNames("Table", valuesOf[proxy.TablePermission]()))
}

func (c *call) changePermission(granting bool) error {
	p, user := c.Client.Proxy, c.text(userFlag)
	onSystem, onNamespace, onTable := p.RevokeSystemPermission, p.RevokeNamespacePermission, p.RevokeTablePermission
	if granting {
		onSystem, onNamespace, onTable = p.GrantSystemPermission, p.GrantNamespacePermission, p.GrantTablePermission
	}
	kind, name, _ := strings.Cut(strings.ToUpper(c.args[0]), ".")
	if right, err := proxy.SystemPermissionFromString(name); err == nil && kind == "SYSTEM" {
		if !c.has(systemFlag) {
			return c.misuse("a System permission needs %v", systemFlag)
		}
		return onSystem(c.ctx, c.credential(), user, right)
	}
	if right, err := proxy.NamespacePermissionFromString(name); err == nil && kind == "NAMESPACE" {
		if !c.has(namespaceFlag) {
			return c.misuse("a Namespace permission needs %v", namespaceFlag)
		}
		return onNamespace(c.ctx, c.credential(), user, c.text(namespaceFlag), right)
	}
	if right, err := proxy.TablePermissionFromString(name); err == nil && kind == "TABLE" {
		if c.has(systemFlag) {
			return c.misuse("a Table permission cannot go with %v", systemFlag)
		}
		return c.eachTable(nil, func(table string) error { return onTable(c.ctx, c.credential(), user, table, right) })
	}
	return c.misuse("%s is not one of %s", c.args[0], strings.Join(allPermissionNames(), ", "))
}

// held returns the names of the permissions held on each object that has any.
func held[P permission](kind string, objects []string, has func(object string, p P) (bool, error)) (map[string][]string, error) {
	names := map[string][]string{}
	for _, object := range objects {
		for _, p := range valuesOf[P]() {
			if yes, err := has(object, p); err != nil {
				return nil, err
			} else if yes {
				names[object] = append(names[object], kind+"."+p.String())
			}
		}
	}
	return names, nil
}

type permissionsView struct {
	System     []string            `json:"system"`
	Namespaces map[string][]string `json:"namespaces"`
	Tables     map[string][]string `json:"tables"`
}

func (c *call) permissionsOf(user string) (v permissionsView, _ error) {
	client := c.Client.Proxy
	system, err := held("System", []string{""}, func(_ string, p proxy.SystemPermission) (bool, error) {
		return client.HasSystemPermission(c.ctx, c.credential(), user, p)
	})
	if err != nil {
		return v, err
	}
	v.System = append([]string{}, system[""]...)
	namespaces, err := client.ListNamespaces(c.ctx, c.credential())
	if err != nil {
		return v, err
	}
	if v.Namespaces, err = held("Namespace", namespaces, func(namespace string, p proxy.NamespacePermission) (bool, error) {
		return client.HasNamespacePermission(c.ctx, c.credential(), user, namespace, p)
	}); err != nil {
		return v, err
	}
	tables, err := client.ListTables(c.ctx, c.credential())
	if err != nil {
		return v, err
	}
	v.Tables, err = held("Table", tables, func(table string, p proxy.TablePermission) (bool, error) {
		return client.HasTablePermission(c.ctx, c.credential(), user, table, p)
	})
	return v, err
}

func listPermissions(c *call) error {
	user, err := c.chosenUser()
	if err != nil {
		return err
	}
	v, err := c.permissionsOf(user)
	if err != nil {
		return err
	} else if c.json() {
		return cli.WriteJSON(c.out, v)
	}
	section := func(kind string, names map[string][]string) {
		c.printf("")
		for _, object := range slices.Sorted(maps.Keys(names)) {
			c.printf("%s permissions (%s): %s", kind, object, strings.Join(names[object], ", "))
		}
	}
	c.printf("System permissions: %s", strings.Join(v.System, ", "))
	section("Namespace", v.Namespaces)
	section("Table", v.Tables)
	return nil
}
