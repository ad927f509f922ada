package shell

import (
	"context"
	"fmt"
	"strconv"

	"tabletd/internal/cli"
	"tabletd/thrift/admin"
)

func transferCommands() []*command {
	return []*command{{
		names: []string{"importdirectory"}, summary: "Add the RFiles of a directory on the server to a table. With true, set their time.",
		args: []placeholder{"DIRECTORY", "[FAILURES]", "true|false"}, flags: []*flag{tableFlag},
		lacks: []lack{{"i ignore", "a directory with no RFiles is an error"}},
		run:   importDirectory,
	}, {
		names: []string{"importtable"}, summary: "Create a table from an export on the server.", args: []placeholder{"NAME", "DIRECTORY"},
		run: func(c *call) error {
			if exists, err := c.Client.Proxy.TableExists(c.ctx, c.credential(), c.args[0]); err != nil {
				return err
			} else if exists {
				return fmt.Errorf("table %s exists", c.args[0])
			}
			return c.importFiles(c.args[0], c.args[1], false)
		},
	}, {
		names: []string{"exporttable"}, summary: "Write a table into a directory on the server.", args: []placeholder{"DIRECTORY"},
		flags: []*flag{tableFlag},
		run: func(c *call) error {
			table, err := c.oneTable()
			if err != nil {
				return err
			}
			return c.transfer(table, c.args[0], func(ctx context.Context) (*admin.Transferred, error) {
				return c.Client.Admin.ExportFiles(ctx, c.credential(), table, c.args[0], 0)
			})
		},
	}}
}

// importDirectory ignores FAILURES, since no import fails in part.
func importDirectory(c *call) error {
	setTime, err := strconv.ParseBool(c.args[len(c.args)-1])
	if err != nil {
		return c.misuse("the last argument says whether to set the cells' time: true or false")
	}
	tables, err := c.someTables(nil)
	if err != nil {
		return err
	}
	return c.importFiles(tables[0], c.args[0], setTime)
}

func (c *call) importFiles(table, directory string, setTime bool) error {
	return c.transfer(table, directory, func(ctx context.Context) (*admin.Transferred, error) {
		return c.Client.Admin.ImportFiles(ctx, c.credential(), table, directory, &admin.ImportOptions{SetTime: &setTime})
	})
}

func (c *call) transfer(table, directory string, call func(context.Context) (*admin.Transferred, error)) error {
	_, err := cli.Transfer(c.ctx, c.Dial, c.credential(), c.command.names[0], table, directory, call)
	return err
}
