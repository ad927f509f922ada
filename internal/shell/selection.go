package shell

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tabletd/internal/cli"
	"tabletd/thrift/admin"
)

const systemNamespace = "accumulo"

// selectorFlags choose the tables of a command that takes several.
var selectorFlags = []*flag{tableFlag, patternFlag, namespaceFlag}

// oneTable is the table of -t, or the current one.
func (c *call) oneTable() (string, error) {
	switch {
	case c.has(tableFlag):
		return c.text(tableFlag), nil
	case c.table == "":
		return "", c.misuse("no table is chosen: give -t TABLE, or first run: table TABLE")
	}
	return c.table, nil
}

// someTables returns the tables that are named or selected, or else the current
// one. Each exists, so that a slip stops a command before it has changed any.
func (c *call) someTables(named []string) ([]string, error) {
	if len(named)+len(c.given(selectorFlags)) == 0 {
		table, err := c.oneTable()
		if err != nil {
			return nil, err
		}
		named = []string{table}
	}
	all, err := c.Client.Proxy.ListTables(c.ctx, c.credential())
	if err != nil {
		return nil, err
	}
	chosen := slices.Concat(named, c.values[tableFlag])
	for _, table := range chosen {
		if !slices.Contains(all, table) {
			return nil, fmt.Errorf("table %s does not exist", table)
		}
	}
	matches, err := c.tableMatcher()
	if err != nil {
		return nil, err
	}
	chosen = append(chosen, slices.DeleteFunc(all, func(table string) bool { return !matches(table) })...)
	if len(chosen) == 0 {
		cli.Warn("no table matches")
		return []string{}, nil // Thrift would send nil as absent
	}
	slices.Sort(chosen)
	return slices.Compact(chosen), nil
}

// tableMatcher accepts the tables that -p or -ns selects. A pattern leaves out
// the system's tables, which are views that no operation applies to.
func (c *call) tableMatcher() (func(string) bool, error) {
	pattern, err := regexp.Compile(c.text(patternFlag))
	if err != nil {
		return nil, c.misuse("%v: %w", patternFlag, err)
	}
	pattern.Longest()
	return func(table string) bool {
		namespace, _ := splitTableName(table)
		return c.has(patternFlag) && namespace != systemNamespace && pattern.FindString(table) == table ||
			c.has(namespaceFlag) && namespace == c.text(namespaceFlag)
	}, c.checkNamespace()
}

func (c *call) checkNamespace() error {
	if !c.has(namespaceFlag) {
		return nil
	}
	exists, err := c.Client.Proxy.NamespaceExists(c.ctx, c.credential(), c.text(namespaceFlag))
	if err == nil && !exists {
		err = fmt.Errorf("namespace %s does not exist", c.text(namespaceFlag))
	}
	return err
}

// eachTable stops at the first table for which do fails.
func (c *call) eachTable(named []string, do func(table string) error) error {
	if given := c.given(selectorFlags); len(named) > 0 && len(given) > 0 {
		return c.misuse("%v cannot go with tables named as arguments", given[0])
	}
	tables, err := c.someTables(named)
	if err != nil {
		return err
	}
	for _, table := range tables {
		if err := do(table); err != nil {
			return err
		}
	}
	return nil
}

func splitTableName(table string) (namespace, name string) {
	if namespace, name, qualified := strings.Cut(table, "."); qualified {
		return namespace, name
	}
	return "", table
}

// tableOrNamespace is the namespace of -ns, or else oneTable.
func (c *call) tableOrNamespace() (*admin.ConfigScope, error) {
	if c.has(namespaceFlag) {
		return &admin.ConfigScope{NamespaceName: new(c.text(namespaceFlag))}, nil
	}
	table, err := c.oneTable()
	return &admin.ConfigScope{Table: &table}, err
}

var (
	afterRowFlag = &flag{short: "b", long: "begin-row", value: "ROW", help: "Begin after this row."}
	endRowFlag   = &flag{short: "e", long: "end-row", value: "ROW", help: "End with this row."}
)

// rowRange is the rows in (after, end]. A nil end is unbounded.
func (c *call) rowRange() (after, end []byte, _ error) {
	for _, f := range c.given([]*flag{afterRowFlag, endRowFlag}) {
		if c.text(f) == "" { // as from an unset variable
			return nil, nil, c.misuse("%v is empty; for no bound, leave it out", f)
		}
	}
	after, end = c.bytes(afterRowFlag), c.bytes(endRowFlag)
	if end != nil && bytes.Compare(after, end) >= 0 {
		return nil, nil, c.misuse("%v must sort before %v", afterRowFlag, endRowFlag)
	}
	return after, end, nil
}
