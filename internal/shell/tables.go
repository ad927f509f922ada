package shell

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"tabletd/internal/cli"
	"tabletd/internal/config"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

var (
	copyConfigFlag    = &flag{short: "cc", long: "copy-config", value: aTable, help: "Copy the table properties in effect for this table."}
	excludeParentFlag = &flag{long: "exclude-parent-properties", help: "With -cc, copy only those set on the table itself."}
	copySplitsFlag    = &flag{short: "cs", long: "copy-splits", value: aTable, help: "Split it as this table is."}
	logicalTimeFlag   = &flag{short: "tl", long: "time-logical", help: "Stamp cells with a counter."}
	millisTimeFlag    = &flag{short: "tm", long: "time-millis", help: "Stamp cells with the clock, which is the default."}
	noIteratorsFlag   = &flag{short: "ndi", long: "no-default-iterators", help: "Keep every version of a cell."}
	visibilityFlag    = &flag{short: "evc", long: "enable-visibility-constraint", help: "Refuse cells that their writer could not read."}
	propertiesFlag    = &flag{short: "prop", long: "init-properties", value: "KEY=VALUE,...", help: "Set these properties."}
	localityFlag      = &flag{short: "l", long: "locality", value: "GROUP=FAMILY,...", pairs: true, help: "Make these locality groups."}
	offlineFlag       = &flag{short: "o", long: "offline", help: "Leave it offline."}

	listIDsFlag = &flag{short: "l", long: "list-ids", help: "Show ids too."}
	sortIDsFlag = &flag{short: "s", long: "sort-ids", help: "Sort by id."}
	humanFlag   = &flag{short: "h", long: "human-readable", help: "Show sizes in K, M and G."}
)

const (
	noProfiles   = "there are no iterator profiles; use setiter"
	noFormatters = "no Java class is loaded to format cells; use --json"
)

func tableCommands() []*command {
	return []*command{{
		names: []string{"createtable"}, summary: "Create a table, and make it the current one.", args: []placeholder{"NAME"},
		flags: []*flag{
			splitsFileFlag, base64Flag, copySplitsFlag, copyConfigFlag, excludeParentFlag, propertiesFlag, localityFlag,
			logicalTimeFlag, millisTimeFlag, noIteratorsFlag, visibilityFlag, offlineFlag,
		},
		exclusive: [][]*flag{{splitsFileFlag, copySplitsFlag}, {logicalTimeFlag, millisTimeFlag}},
		lacks:     []lack{{"i iter", noProfiles}, {"f formatter", noFormatters}},
		run:       createTable,
	}, {
		names: []string{"table"}, summary: "Make a table the current one.", args: []placeholder{aTable},
		run: func(c *call) error {
			if _, err := c.someTables(c.args); err != nil {
				return err
			}
			c.table = c.args[0]
			return nil
		},
	}, {
		names: []string{"notable"}, summary: "Have no current table.",
		run: func(c *call) error { c.table = ""; return nil },
	}, {
		names: []string{"tables"}, summary: "List the tables.",
		flags: []*flag{listIDsFlag, sortIDsFlag, namespaceFlag, noPaginationFlag, jsonFlag},
		run:   listTables,
	}, {
		names: []string{"renametable"}, summary: "Rename a table.", args: []placeholder{aTable, "NAME"},
		run: func(c *call) error {
			err := c.Client.Proxy.RenameTable(c.ctx, c.credential(), c.args[0], c.args[1])
			if err == nil && c.table == c.args[0] {
				c.table = c.args[1]
			}
			return err
		},
	}, {
		names: []string{"deletetable", "droptable"}, summary: "Delete tables and their data.", args: []placeholder{someTables},
		flags: append([]*flag{forceFlag}, selectorFlags...), exclusive: [][]*flag{selectorFlags},
		run: func(c *call) error {
			return c.eachTable(c.args, func(table string) error {
				if sure, err := c.confirm(forceFlag, "deletetable { "+table+" }"); !sure {
					return err
				}
				return c.deleteTable(table)
			})
		},
	}, {
		names: []string{"du"}, summary: "Show the bytes in tables' files, and which tables share them.", args: []placeholder{someTables},
		flags: append([]*flag{humanFlag, jsonFlag}, selectorFlags...),
		run:   diskUsage,
	}}
}

// createTable gathers everything first, so that most slips leave no table behind.
func createTable(c *call) error {
	table := c.args[0]
	splits, err := c.initialSplits()
	if err != nil {
		return err
	}
	properties, err := c.initialProperties()
	if err != nil {
		return err
	}
	timeType := proxy.TimeType_MILLIS
	if c.has(logicalTimeFlag) {
		timeType = proxy.TimeType_LOGICAL
	}
	if err := c.Client.Proxy.CreateTable(c.ctx, c.credential(), table, !c.has(noIteratorsFlag), timeType); err != nil {
		return err
	}
	c.table = table
	if err := c.setUpTable(table, splits, properties); err != nil {
		return cli.Advise(c.Explain(err), fmt.Sprintf("Table %s was created, but not fully set up. To start again: deletetable %[1]s", table))
	}
	return nil
}

func (c *call) setUpTable(table string, splits [][]byte, properties map[string]string) error {
	if len(properties) > 0 {
		if err := c.setProperties(&admin.ConfigScope{Table: &table}, properties); err != nil {
			return err
		}
	}
	if c.has(visibilityFlag) {
		if _, err := c.Client.Proxy.AddConstraint(c.ctx, c.credential(), table, "org.apache.accumulo.core.data.constraints.VisibilityConstraint"); err != nil {
			return err
		}
	}
	if len(splits) > 0 {
		if err := c.split(table, splits); err != nil {
			return err
		}
	}
	if !c.has(offlineFlag) {
		return nil
	}
	const wait = true
	return c.Client.Proxy.OfflineTable(c.ctx, c.credential(), table, wait)
}

func (c *call) initialSplits() ([][]byte, error) {
	if c.has(copySplitsFlag) {
		return c.Client.Proxy.ListSplits(c.ctx, c.credential(), c.text(copySplitsFlag), math.MaxInt32)
	}
	return c.splitsFromFile()
}

func (c *call) initialProperties() (map[string]string, error) {
	copied, err := c.copiedProperties()
	if err != nil {
		return nil, err
	}
	given, err := c.keyValues(propertiesFlag)
	if err != nil {
		return nil, err
	}
	for key, value := range given {
		if err := config.ValidateTable(key, value); err != nil {
			return nil, err
		}
	}
	properties := config.Merge(copied, given)
	families, err := c.keyValues(localityFlag)
	if err != nil || len(families) == 0 {
		return properties, err
	}
	var groups []config.Group
	for _, name := range slices.Sorted(maps.Keys(families)) {
		groups = append(groups, config.Group{Name: name, Families: byteSet(splitCommas(families[name]))})
	}
	set, unset, err := config.GroupProperties(properties, groups)
	maps.DeleteFunc(properties, func(key, _ string) bool { return slices.Contains(unset, key) })
	return config.Merge(properties, set), err
}

func (c *call) copiedProperties() (map[string]string, error) {
	if !c.has(copyConfigFlag) {
		if c.has(excludeParentFlag) {
			return nil, c.misuse("%v needs %v", excludeParentFlag, copyConfigFlag)
		}
		return nil, nil
	}
	source, err := c.Client.Admin.GetConfig(c.ctx, c.credential(), &admin.ConfigScope{Table: new(c.text(copyConfigFlag))})
	if err != nil {
		return nil, err
	}
	copied := source.Effective
	if c.has(excludeParentFlag) {
		copied = source.Own
	}
	maps.DeleteFunc(copied, func(key, _ string) bool {
		return !isTableProperty(key) || c.has(noIteratorsFlag) && defaultIterator.MatchString(key)
	})
	return copied, nil
}

// named is a table or a namespace, in JSON.
type named struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

func listTables(c *call) error {
	if err := c.checkNamespace(); err != nil {
		return err
	}
	ids, err := c.Client.Proxy.TableIdMap(c.ctx, c.credential())
	if err != nil {
		return err
	}
	if !c.has(namespaceFlag) {
		return c.printNamed(ids, func(table string) string { return table })
	}
	maps.DeleteFunc(ids, func(table, _ string) bool {
		namespace, _ := splitTableName(table)
		return namespace != c.text(namespaceFlag)
	})
	return c.printNamed(ids, func(table string) string {
		_, name := splitTableName(table)
		return name
	})
}

// printNamed uses shown for text only. JSON has whole names.
func (c *call) printNamed(ids map[string]string, shown func(name string) string) error {
	list := []named{}
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		list = append(list, named{cli.Printable(name), cli.Printable(ids[name])})
	}
	if c.has(sortIDsFlag) {
		slices.SortFunc(list, func(a, b named) int { return cmp.Compare(a.ID, b.ID) })
	}
	if c.json() {
		return cli.WriteJSON(c.out, list)
	}
	for _, item := range list {
		if c.has(listIDsFlag) {
			c.printf("%-20s => %9s", shown(item.Name), item.ID)
		} else {
			c.printf("%s", shown(item.Name))
		}
	}
	return nil
}

func (c *call) deleteTable(table string) error {
	if err := c.Client.Proxy.DeleteTable(c.ctx, c.credential(), table); err != nil {
		return err
	}
	if c.table == table {
		c.table = ""
	}
	note("Table: [%s] has been deleted.", table)
	return nil
}

func diskUsage(c *call) error {
	tables, err := c.someTables(c.args)
	if err != nil {
		return err
	}
	usages, err := c.Client.Proxy.GetDiskUsage(c.ctx, c.credential(), tables)
	if err != nil {
		return err
	}
	type view struct {
		Tables []string `json:"tables"`
		Bytes  int64    `json:"bytes"`
	}
	views := []view{}
	for _, u := range usages {
		views = append(views, view{u.Tables, u.Usage})
	}
	if c.json() {
		return cli.WriteJSON(c.out, views)
	}
	for _, v := range views {
		if sharers := strings.Join(v.Tables, ", "); c.has(humanFlag) {
			c.printf("%9s [%s]", formatSize(v.Bytes), sharers)
		} else {
			c.printf("%24s [%s]", humanize.Comma(v.Bytes), sharers)
		}
	}
	return nil
}

// formatSize shows a number of bytes as Accumulo's du -h does, in powers of 1024.
func formatSize(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprint(bytes)
	}
	power := (bits.Len64(uint64(bytes)) - 1) / 10
	return fmt.Sprintf("%.2f%c", float64(bytes)/float64(int64(1)<<(10*power)), "KMGTPE"[power-1])
}
