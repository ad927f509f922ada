package shell

import (
	"bytes"
	"slices"

	"tabletd/internal/config"
	"tabletd/internal/status"
	"tabletd/thrift/admin"
)

var (
	mergeSizeFlag    = &flag{short: "s", long: "size", value: "SIZE", help: "Merge runs of tablets up to this size, such as 100M."}
	mergeForceFlag   = &flag{short: "f", long: "force", help: "With -s, merge a small tablet with the next even if that passes the size."}
	mergeAllFlag     = &flag{long: "all", help: "Merge the whole table without asking."}
	mergeVerboseFlag = &flag{short: "v", long: "verbose", help: "With -s, name each merge."}
)

func mergeCommand() *command {
	return &command{
		names: []string{"merge"}, summary: "Join tablets.",
		flags: []*flag{tableFlag, afterRowFlag, endRowFlag, mergeSizeFlag, mergeForceFlag, mergeAllFlag, mergeVerboseFlag},
		run:   merge,
	}
}

func merge(c *call) error {
	table, err := c.oneTable()
	if err != nil {
		return err
	}
	after, end, err := c.rowRange()
	if err != nil {
		return err
	}
	if c.has(mergeSizeFlag) {
		return c.mergeToSize(table, after, end)
	}
	if after == nil && end == nil {
		if sure, err := c.confirm(mergeAllFlag, "Merge all of { "+table+" } into one tablet"); !sure {
			return err
		}
	}
	return c.mergeRows(table, after, end)
}

func (c *call) mergeRows(table string, after, end []byte) error {
	return c.operate(table, func() error { return c.Client.Proxy.MergeTablets(c.ctx, c.credential(), table, after, end) })
}

func (c *call) mergeToSize(table string, after, end []byte) error {
	goalBytes, err := config.ParseBytes(c.text(mergeSizeFlag))
	if err != nil || goalBytes == 0 {
		return c.misuse("%v needs a size such as 100M, not %q", mergeSizeFlag, c.text(mergeSizeFlag))
	}
	tablets, err := c.Client.Admin.Tablets(c.ctx, c.credential(), table)
	if err != nil {
		return err
	}
	tablets = slices.DeleteFunc(tablets, func(t *admin.TabletInfo) bool {
		return after != nil && t.EndRow != nil && bytes.Compare(t.EndRow, after) <= 0 ||
			end != nil && t.PrevEndRow != nil && bytes.Compare(t.PrevEndRow, end) >= 0
	})
	for _, run := range planMerges(tablets, goalBytes, c.has(mergeForceFlag)) {
		after, end := run[0].PrevEndRow, run[len(run)-1].EndRow
		if c.has(mergeVerboseFlag) {
			note("Merging %d tablets in %s", len(run), status.NewRows(after, end).Range())
		}
		if err := c.mergeRows(table, after, end); err != nil {
			return err
		}
	}
	return nil
}

// planMerges returns the runs of two or more tablets whose files fit the goal.
// With force, a small tablet that fits with nothing takes the next one anyway.
func planMerges(tablets []*admin.TabletInfo, goalBytes int64, force bool) (runs [][]*admin.TabletInfo) {
	for len(tablets) > 0 {
		n, total := 1, tablets[0].FileBytes
		if total < goalBytes {
			for ; n < len(tablets) && (total+tablets[n].FileBytes <= goalBytes || force && n == 1); n++ {
				total += tablets[n].FileBytes
			}
		}
		if n > 1 {
			runs = append(runs, tablets[:n])
		}
		tablets = tablets[n:]
	}
	return runs
}
