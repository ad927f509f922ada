package shell

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"tabletd/thrift/proxy"
)

var (
	labelFlag        = &flag{short: "l", long: "visibility-label", value: "LABEL", help: "The cell's label."}
	timestampFlag    = &flag{short: "ts", long: "timestamp", value: "NUMBER", help: "The timestamp. Without it, the server assigns one."}
	writeTimeoutFlag = &flag{long: "timeout", value: "DURATION", help: "Give up after this long."}
	durabilityFlag   = &flag{short: "d", long: "durability", value: aDurability, help: "How durable the write must be."}
	unboundedFlag    = &flag{short: "f", long: "force", help: "Allow a range without -b or -e."}
)

func cellCommands() []*command {
	return append([]*command{{
		names: []string{"insert"}, summary: "Write a cell.", args: []placeholder{"ROW", "FAMILY", "QUALIFIER", "VALUE"},
		flags: []*flag{tableFlag, labelFlag, timestampFlag, durabilityFlag, writeTimeoutFlag},
		run:   func(c *call) error { return c.write(&proxy.ColumnUpdate{Value: []byte(c.args[3])}) },
	}, {
		names: []string{"delete"}, summary: "Delete a cell.", args: []placeholder{"ROW", "FAMILY", "QUALIFIER"},
		flags: []*flag{tableFlag, labelFlag, timestampFlag, writeTimeoutFlag},
		run:   func(c *call) error { return c.write(&proxy.ColumnUpdate{DeleteCell: new(true)}) },
	}, {
		names: []string{"deleterows"}, summary: "Delete the rows after -b, up to and including -e.",
		flags: []*flag{tableFlag, afterRowFlag, endRowFlag, unboundedFlag},
		run:   deleteRows,
	}}, scanCommands()...)
}

// write completes an update from the arguments and flags, and applies it.
func (c *call) write(update *proxy.ColumnUpdate) error {
	table, err := c.oneTable()
	if err != nil {
		return err
	}
	update.ColFamily, update.ColQualifier, update.ColVisibility = []byte(c.args[1]), []byte(c.args[2]), c.bytes(labelFlag)
	if c.has(timestampFlag) {
		timestamp, err := strconv.ParseInt(c.text(timestampFlag), 10, 64)
		if err != nil {
			return c.misuse("%v needs a whole number of 64 bits, not %q", timestampFlag, c.text(timestampFlag))
		}
		update.Timestamp = &timestamp
	}
	timeout, err := c.duration(writeTimeoutFlag)
	if err != nil {
		return err
	}
	ctx := c.ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	cells := map[string][]*proxy.ColumnUpdate{c.args[0]: {update}}
	if c.has(durabilityFlag) {
		return c.writeWithDurability(ctx, table, cells)
	}
	return c.Client.Proxy.UpdateAndFlush(ctx, c.credential(), table, cells)
}

var durabilities = []string{"none", "log", "flush", "sync"}

// writeWithDurability needs a writer, since updateAndFlush takes no level.
func (c *call) writeWithDurability(ctx context.Context, table string, cells map[string][]*proxy.ColumnUpdate) error {
	durability, err := proxy.DurabilityFromString(strings.ToUpper(c.text(durabilityFlag)))
	if err != nil || !slices.Contains(durabilities, c.text(durabilityFlag)) {
		return c.misuse("%v needs %s, not %q", durabilityFlag, aDurability, c.text(durabilityFlag))
	}
	writer, err := c.Client.Proxy.CreateWriter(ctx, c.credential(), table, &proxy.WriterOptions{Durability: &durability})
	if err != nil {
		return err
	}
	return cmp.Or(c.Client.Proxy.Update(ctx, writer, cells), c.Client.Proxy.CloseWriter(ctx, writer))
}

func deleteRows(c *call) error {
	table, err := c.oneTable()
	if err != nil {
		return err
	}
	after, end, err := c.rowRange()
	if err != nil {
		return err
	}
	if (after == nil || end == nil) && !c.has(unboundedFlag) {
		return c.misuse("the range is unbounded: give both %v and %v, or %v", afterRowFlag, endRowFlag, unboundedFlag)
	}
	return c.operate(table, func() error { return c.Client.Proxy.DeleteRows(c.ctx, c.credential(), table, after, end) })
}
