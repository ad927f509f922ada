package shell

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"tabletd/cell"
	"tabletd/internal/cli"
	"tabletd/thrift/proxy"
)

var (
	rowFlag            = &flag{short: "r", long: "row", value: "ROW", help: "Only this row."}
	beginRowFlag       = &flag{short: "b", long: "begin-row", value: "ROW", help: "Begin with this row."}
	beginExclusiveFlag = &flag{short: "be", long: "begin-exclusive", help: "Leave out the row of -b."}
	endExclusiveFlag   = &flag{short: "ee", long: "end-exclusive", help: "Leave out the row of -e."}
	columnsFlag        = &flag{short: "c", long: "columns", value: "FAMILY[:QUALIFIER],...", help: "Only these columns."}
	familyFlag         = &flag{short: "cf", long: "column-family", value: "FAMILY", help: "Only this family, which may hold commas and colons."}
	qualifierFlag      = &flag{short: "cq", long: "column-qualifier", value: "QUALIFIER", help: "With -cf, only this qualifier."}
	scanAuthsFlag      = &flag{short: "s", long: "scan-authorizations", value: "A,B", help: "Read with these instead of all the user's."}
	showTimestampsFlag = &flag{short: "st", long: "show-timestamps", help: "Show timestamps."}
	showFewFlag        = &flag{short: "f", long: "show-few", value: "NUMBER", help: "Show at most this many bytes of each field but the label."}
	scanTimeoutFlag    = &flag{long: "timeout", value: "DURATION", help: "Give up after this long with nothing from the server."}

	negateFlag  = &flag{short: "v", long: "negate", help: "Print the cells that match none."}
	threadsFlag = &flag{short: "nt", long: "num-threads", value: "NUMBER", help: "No effect: cells come in order, from one scan."}
	globalFlag  = &flag{short: "g", long: "global", help: "Match part of a field, not only the whole."}
)

const userIterators = "org.apache.accumulo.core.iterators.user."

func scanCommands() []*command {
	scanning := func(c command) *command {
		c.flags = append(c.flags, tableFlag, rowFlag, beginRowFlag, endRowFlag, beginExclusiveFlag, endExclusiveFlag, columnsFlag, familyFlag,
			qualifierFlag, scanAuthsFlag, showTimestampsFlag, showFewFlag, scanTimeoutFlag, outputFlag, noPaginationFlag, jsonFlag)
		c.exclusive = [][]*flag{{rowFlag, beginRowFlag}, {rowFlag, endRowFlag}, {columnsFlag, familyFlag}, {columnsFlag, qualifierFlag}}
		c.lacks = []lack{
			{"fm formatter i interpreter fi fmt-interpreter", noFormatters},
			{"pn profile", noProfiles},
			{"sample", "tables keep no samples"},
			{"cc context", "a scan uses its table's table.class.loader.context"},
			{"execution-hints", "scans have no executors to choose between"},
			{"cl consistency-level", "every scan sees all acknowledged writes"},
		}
		return &c
	}
	return []*command{scanning(command{
		names: []string{"scan"}, summary: "Print cells.",
		run: func(c *call) error { return c.scan(nil) },
	}), scanning(command{
		names: []string{"grep"}, summary: "Print the cells that hold every term.", args: []placeholder{"TERM..."},
		flags: []*flag{negateFlag, threadsFlag},
		run: func(c *call) error {
			return c.scan(c.filters("GrepIterator", func(term string) map[string]string {
				return map[string]string{"term": term, "matchColumnVisibility": "true"}
			}))
		},
	}), scanning(command{
		names: []string{"egrep"}, summary: "Print the cells that match every Java regular expression.", args: []placeholder{"REGEX..."},
		flags: []*flag{negateFlag, globalFlag, threadsFlag},
		run: func(c *call) error {
			return c.scan(c.filters("RegExFilter", func(regex string) map[string]string {
				return map[string]string{
					"rowRegex": regex, "colfRegex": regex, "colqRegex": regex, "valueRegex": regex,
					"orFields": "true", "matchSubstring": strconv.FormatBool(c.has(globalFlag)),
				}
			}))
		},
	})}
}

// filters makes one for each argument, above all the table's iterators.
func (c *call) filters(class string, options func(arg string) map[string]string) []*proxy.IteratorSetting {
	filters := make([]*proxy.IteratorSetting, len(c.args))
	for i, arg := range c.args {
		filters[i] = &proxy.IteratorSetting{
			Priority: int32(math.MaxInt32 - len(c.args) + i), Name: "grep" + strconv.Itoa(i),
			IteratorClass: userIterators + class, Properties: options(arg),
		}
		filters[i].Properties["negate"] = strconv.FormatBool(c.has(negateFlag))
	}
	return filters
}

func (c *call) scan(iterators []*proxy.IteratorSetting) (err error) {
	table, err := c.oneTable()
	if err != nil {
		return err
	}
	options := &proxy.ScanOptions{Iterators: iterators}
	if c.has(scanAuthsFlag) {
		options.Authorizations = byteSet(splitCommas(c.text(scanAuthsFlag)))
	}
	if options.Range, err = c.scanRange(); err != nil {
		return err
	}
	if options.Columns, err = c.scanColumns(); err != nil {
		return err
	}
	show, err := c.cellPrinter()
	if err != nil {
		return err
	}
	if !c.has(outputFlag) {
		return c.eachCell(table, options, show)
	}
	var cells atomic.Int64
	count := func(context.Context) string { return humanize.Comma(cells.Load()) + " cells" }
	return cli.WithProgress(c.ctx, c.command.names[0]+" "+table, count, func() error {
		return c.eachCell(table, options, func(e *cell.Entry) error {
			cells.Add(1)
			return show(e)
		})
	})
}

// eachCell counts only the wait for the server against --timeout, not that for the reader.
func (c *call) eachCell(table string, options *proxy.ScanOptions, show func(*cell.Entry) error) error {
	timeout, err := c.duration(scanTimeoutFlag)
	if err != nil {
		return err
	} else if timeout == 0 {
		timeout = math.MaxInt64 // each call still has the client's limit
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	silence := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("the scan returned nothing for %v", timeout)) })
	defer silence.Stop()
	for entry, err := range c.Client.Scan(ctx, table, options) {
		silence.Stop()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil {
			err = show(entry)
		}
		if err != nil {
			return err
		}
		silence.Reset(timeout)
	}
	return nil
}

func (c *call) scanRange() (*proxy.Range, error) {
	begin, end := c.bytes(beginRowFlag), c.bytes(endRowFlag)
	if end != nil && bytes.Compare(begin, end) > 0 {
		return nil, c.misuse("%v sorts after %v", beginRowFlag, endRowFlag)
	}
	following := func(row []byte) []byte { return slices.Concat(row, []byte{0}) }
	if begin != nil && c.has(beginExclusiveFlag) {
		begin = following(begin)
	}
	if end != nil && !c.has(endExclusiveFlag) {
		end = following(end)
	}
	if row := c.bytes(rowFlag); row != nil {
		begin, end = row, following(row)
	}
	if end != nil && bytes.Compare(begin, end) >= 0 {
		return nil, c.misuse("the range holds no rows")
	}
	rows := &proxy.Range{StartInclusive: true}
	if begin != nil {
		rows.Start = &proxy.Key{Row: begin, Timestamp: cell.MaxTimestamp}
	}
	if end != nil {
		rows.Stop = &proxy.Key{Row: end, Timestamp: cell.MaxTimestamp}
	}
	return rows, nil
}

func (c *call) scanColumns() ([]*proxy.ScanColumn, error) {
	switch {
	case c.has(familyFlag):
		return []*proxy.ScanColumn{{ColFamily: c.bytes(familyFlag), ColQualifier: c.bytes(qualifierFlag)}}, nil
	case c.has(qualifierFlag):
		return nil, c.misuse("%v needs %v", qualifierFlag, familyFlag)
	case !c.has(columnsFlag):
		return nil, nil
	}
	var columns []*proxy.ScanColumn
	for column := range strings.SplitSeq(strings.TrimRight(c.text(columnsFlag), ","), ",") {
		family, qualifier, qualified := strings.Cut(column, ":")
		columns = append(columns, &proxy.ScanColumn{ColFamily: []byte(family)})
		if qualified {
			columns[len(columns)-1].ColQualifier = []byte(qualifier)
		}
	}
	return columns, nil
}

func (c *call) cellPrinter() (func(*cell.Entry) error, error) {
	show := c.printCell
	if c.json() {
		show = cli.CellPrinter(c.out, true)
	}
	few, err := c.positive(showFewFlag)
	if few == 0 {
		return show, err
	}
	return func(e *cell.Entry) error {
		short := *e
		for _, field := range []*[]byte{&short.Key.Row, &short.Key.Family, &short.Key.Qualifier, &short.Value} {
			*field = (*field)[:min(len(*field), int(few))]
		}
		return show(&short)
	}, nil
}

// printCell has the layout of Accumulo's default formatter.
func (c *call) printCell(e *cell.Entry) error {
	k := &e.Key
	line := cell.Escape(k.Row) + " " + cell.Escape(k.Family) + ":" + cell.Escape(k.Qualifier) + " [" + cell.Escape(k.Visibility) + "]"
	if c.has(showTimestampsFlag) {
		line += " " + strconv.FormatInt(k.Timestamp, 10)
	}
	if len(e.Value) > 0 {
		line += "\t" + cell.Escape(e.Value)
	}
	_, err := c.out.WriteString(line + "\n")
	return err
}
