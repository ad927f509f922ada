package shell

import "cmp"

var deleteTablesFlag = &flag{short: "f", long: "force", help: "Do not ask, and delete its tables too."}

func namespaceCommands() []*command {
	return []*command{{
		names: []string{"createnamespace"}, summary: "Create a namespace.", args: []placeholder{"NAME"},
		lacks: []lack{{"cc copy-config exclude-parent-properties", "set its properties with config -ns"}},
		run:   func(c *call) error { return c.Client.Proxy.CreateNamespace(c.ctx, c.credential(), c.args[0]) },
	}, {
		names: []string{"namespaces"}, summary: "List the namespaces.",
		flags: []*flag{listIDsFlag, noPaginationFlag, jsonFlag},
		run: func(c *call) error {
			ids, err := c.Client.Proxy.NamespaceIdMap(c.ctx, c.credential())
			if err != nil {
				return err
			}
			return c.printNamed(ids, func(name string) string { return cmp.Or(name, `""`) })
		},
	}, {
		names: []string{"deletenamespace"}, summary: "Delete a namespace.", args: []placeholder{aNamespace},
		flags: []*flag{deleteTablesFlag},
		run:   deleteNamespace,
	}}
}

func deleteNamespace(c *call) error {
	namespace := c.args[0]
	if namespace == "" { // or -f would delete every unqualified table before the server refused
		return c.misuse("the default namespace cannot be deleted")
	}
	if sure, err := c.confirm(deleteTablesFlag, "deletenamespace { "+namespace+" }"); !sure {
		return err
	}
	tables, err := c.Client.Proxy.ListTables(c.ctx, c.credential())
	if err != nil {
		return err
	}
	for _, table := range tables {
		if owner, _ := splitTableName(table); owner == namespace && c.has(deleteTablesFlag) {
			if err := c.deleteTable(table); err != nil {
				return err
			}
		}
	}
	return c.Client.Proxy.DeleteNamespace(c.ctx, c.credential(), namespace)
}
