package shell

import (
	"cmp"
	"encoding/base64"
	"errors"
	"math"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/cli"
	"tabletd/internal/status"
	"tabletd/thrift/proxy"
)

var (
	waitFlag = &flag{short: "w", long: "wait", help: "Wait until it is done."}

	noFlushFlag          = &flag{short: "nf", long: "noFlush", help: "Do not flush first."}
	cancelFlag           = &flag{long: "cancel", help: "Cancel the compactions that users asked for."}
	selectorFlag         = &flag{long: "selector", value: "CLASS", help: "What selects the files."}
	selectorConfigFlag   = &flag{long: "selectorConfig", value: "KEY=VALUE,...", help: "The selector's options."}
	configurerFlag       = &flag{long: "configurer", value: "CLASS", help: "What configures the output."}
	configurerConfigFlag = &flag{long: "configurerConfig", value: "KEY=VALUE,...", help: "The configurer's options."}

	splitsFileFlag = &flag{short: "sf", long: "splits-file", value: aFile, help: "Split at the rows in this file, one on each line."}
	base64Flag     = &flag{short: "b64", long: "base64encoded", help: "The list of rows is in base64."}
	maxSplitsFlag  = &flag{short: "m", long: "max", value: "NUMBER", help: "At most this many, evenly spaced."}
	tabletsFlag    = &flag{short: "v", long: "verbose", help: "Show each tablet's id and rows."}
)

func tabletCommands() []*command {
	onTables := func(c command) *command {
		c.args, c.flags = []placeholder{someTables}, slices.Concat(selectorFlags, []*flag{waitFlag}, c.flags)
		c.exclusive = append(c.exclusive, selectorFlags)
		return &c
	}
	return []*command{onTables(command{
		names: []string{"flush"}, summary: "Write memtables to files.", flags: []*flag{afterRowFlag, endRowFlag},
		run: flush,
	}), onTables(command{
		names: []string{"compact"}, summary: "Rewrite each tablet's files as one.",
		flags:     []*flag{afterRowFlag, endRowFlag, noFlushFlag, cancelFlag, selectorFlag, selectorConfigFlag, configurerFlag, configurerConfigFlag},
		exclusive: [][]*flag{{cancelFlag, afterRowFlag}, {cancelFlag, endRowFlag}},
		lacks: []lack{
			{"pn profile", noProfiles},
			{"s strategy sc strategyConfig", "use --selector and --configurer"},
			{"exec-hints", "compactions have no executors to choose between"},
			{"min-files sf-ename sf-epath sf-lt-esize sf-gt-esize sf-no-sample sf-no-summary sf-extra-summary", "only --selector picks files"},
			{"out-compress out-data-bs out-index-bs out-hdfs-bs out-replication", "set the table's table.file.* properties, or use --configurer"},
		},
		run: compact,
	}), {
		names: []string{"addsplits"}, summary: "Split tablets so that each row ends one.", args: []placeholder{"[ROW...]"},
		flags: []*flag{tableFlag, splitsFileFlag, base64Flag},
		run:   addSplits,
	}, {
		names: []string{"getsplits"}, summary: "List the rows that end tablets.",
		flags:     []*flag{tableFlag, maxSplitsFlag, base64Flag, tabletsFlag, outputFlag, jsonFlag},
		exclusive: [][]*flag{{maxSplitsFlag, tabletsFlag}},
		run:       getSplits,
	}, mergeCommand(), onTables(command{
		names: []string{"offline"}, summary: "Flush and close tables.",
		run: func(c *call) error {
			return c.startOnEach("Offline", func(table string) error {
				return c.Client.Proxy.OfflineTable(c.ctx, c.credential(), table, c.has(waitFlag))
			})
		},
	}), onTables(command{
		names: []string{"online"}, summary: "Open tables that are offline.",
		run: func(c *call) error {
			return c.startOnEach("Online", func(table string) error {
				return c.Client.Proxy.OnlineTable(c.ctx, c.credential(), table, c.has(waitFlag))
			})
		},
	})}
}

// operate shows the progress of a call that may take long. If failing mincs
// made the server give up, it says so as tabletd's other commands do.
func (c *call) operate(table string, work func() error) error {
	err := cli.Watch(c.ctx, c.Dial, c.credential(), c.command.names[0], table, work)
	raised, ok := errors.AsType[*proxy.AccumuloException](err)
	if !ok {
		return err
	}
	// The proxy has no exception for a refusal, but quotes its cause.
	tablets, _ := c.Client.Admin.Tablets(c.ctx, c.credential(), table) // only for the advice
	for _, t := range tablets {
		if f := t.Failure; f != nil && strings.Contains(raised.Msg, f.Message) {
			return &cli.ExitError{Err: c.Explain(err), Code: cli.ExitRefused, Advice: cli.FailureAdvice(f, table)}
		}
	}
	return err
}

// startOnEach runs an operation that -w waits for.
func (c *call) startOnEach(operation string, start func(table string) error) error {
	outcome := "initiated..."
	if c.has(waitFlag) {
		outcome = "completed."
	}
	return c.eachTable(c.args, func(table string) error {
		err := c.operate(table, func() error { return start(table) })
		if err == nil {
			note("%s of table %s %s", operation, table, outcome)
		}
		return err
	})
}

func flush(c *call) error {
	after, end, err := c.rowRange()
	if err != nil {
		return err
	}
	return c.startOnEach("Flush", func(table string) error {
		return c.Client.Proxy.FlushTable(c.ctx, c.credential(), table, after, end, c.has(waitFlag))
	})
}

func compact(c *call) error {
	if c.has(cancelFlag) {
		return c.eachTable(c.args, func(table string) error {
			err := c.Client.Proxy.CancelCompaction(c.ctx, c.credential(), table)
			if err == nil {
				note("Compaction canceled for table %s", table)
			}
			return err
		})
	}
	after, end, rangeErr := c.rowRange()
	selector, selectorErr := c.plugin(selectorFlag, selectorConfigFlag)
	configurer, configurerErr := c.plugin(configurerFlag, configurerConfigFlag)
	if err := cmp.Or(rangeErr, selectorErr, configurerErr); err != nil {
		return err
	}
	return c.startOnEach("Compaction", func(table string) error {
		return c.Client.Proxy.CompactTable(c.ctx, c.credential(), table, after, end, nil, !c.has(noFlushFlag), c.has(waitFlag), selector, configurer)
	})
}

func (c *call) plugin(class, options *flag) (*proxy.PluginConfig, error) {
	if !c.has(class) {
		if c.has(options) {
			return nil, c.misuse("%v needs %v", options, class)
		}
		return nil, nil
	}
	pairs, err := c.keyValues(options)
	return &proxy.PluginConfig{ClassName: c.text(class), Options: pairs}, err
}

func addSplits(c *call) error {
	table, err := c.oneTable()
	if err != nil {
		return err
	}
	if c.has(splitsFileFlag) == (len(c.args) > 0) {
		return c.misuse("it needs either rows or %v", splitsFileFlag)
	}
	rows, err := c.splitsFromFile()
	if err != nil {
		return err
	}
	return c.split(table, append(rows, byteSet(c.args)...))
}

// splitsFromFile returns nothing without -sf.
func (c *call) splitsFromFile() ([][]byte, error) {
	switch {
	case c.has(splitsFileFlag):
		return cli.ReadRows(c.text(splitsFileFlag), c.has(base64Flag))
	case c.has(base64Flag):
		return nil, c.misuse("%v needs %v", base64Flag, splitsFileFlag)
	}
	return nil, nil
}

func (c *call) split(table string, rows [][]byte) error {
	return c.operate(table, func() error { return c.Client.Proxy.AddSplits(c.ctx, c.credential(), table, rows) })
}

func getSplits(c *call) error {
	table, err := c.oneTable()
	if err != nil {
		return err
	}
	if c.has(tabletsFlag) {
		return c.printTablets(table)
	}
	most, err := c.positive(maxSplitsFlag)
	if err != nil {
		return err
	}
	rows, err := c.Client.Proxy.ListSplits(c.ctx, c.credential(), table, cmp.Or(most, math.MaxInt32))
	if err != nil {
		return err
	}
	lines := make([]string, len(rows))
	for i, row := range rows {
		lines[i] = c.formatSplit(row)
	}
	return c.printList(lines)
}

func (c *call) formatSplit(row []byte) string {
	switch {
	case c.has(base64Flag):
		return base64.StdEncoding.EncodeToString(row)
	case c.json():
		return cell.Escape(row)
	}
	return cli.FormatRowLine(row)
}

func (c *call) printTablets(table string) error {
	tablets, err := c.Client.Admin.Tablets(c.ctx, c.credential(), table)
	if err != nil {
		return err
	}
	type view struct {
		ID string `json:"id"`
		status.Rows
	}
	end := func(row []byte) *string {
		if row == nil {
			return nil
		}
		return new(c.formatSplit(row))
	}
	views := make([]view, len(tablets))
	for i, t := range tablets {
		views[i] = view{status.NewTablet(t).ID, status.Rows{PrevEndRow: end(t.PrevEndRow), EndRow: end(t.EndRow)}}
	}
	if c.json() {
		return cli.WriteJSON(c.out, views)
	}
	for _, v := range views {
		rows := v.Range()
		if v.EndRow == nil {
			rows = strings.TrimSuffix(rows, "]") + ") Default Tablet"
		}
		c.printf("%-26s %s", v.ID, rows)
	}
	return nil
}
