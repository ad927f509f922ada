package itest

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"tabletd/cell"
	"tabletd/thrift"
)

// A row's history has one of these for each mutation sent. A doubtful one has
// not been acknowledged: it may be applied once, or never.
const (
	ackedAdd, doubtfulAdd       = 'a', 'A'
	ackedDelete, doubtfulDelete = 'd', 'D'
)

// maxHistory is how many base-4 digits a sum has.
const maxHistory = 31

// ledgerColumns both get each mutation, so that half of one shows. The long one gives rows bulk.
var ledgerColumns = [2]string{"a", strings.Repeat("b", 200)}

// ledger is the model of a table that sums. The nth mutation of a row adds 4^n,
// so each digit of the sum says how often one mutation was applied. A row has one
// writer at a time.
type ledger struct {
	mu   sync.Mutex
	rows map[string]string
}

func newLedger() *ledger { return &ledger{rows: map[string]string{}} }

func (l *ledger) copy() *ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &ledger{rows: maps.Clone(l.rows)}
}

// allowLaterWrites adds, as doubtful, what the ledger that l was copied from has gained since.
func (l *ledger) allowLaterWrites(source *ledger) {
	for row, history := range source.copy().rows {
		l.rows[row] += strings.ToUpper(history[len(l.rows[row]):])
	}
}

// change writes to each row that has room left. One in five of the writes to a
// row that has a history is a delete.
func (l *ledger) change(ctx context.Context, c *thrift.Client, table string, rows []string) error {
	return l.send(ctx, c, table, rows, func(row string, n int) bool {
		return n > 0 && crc32.ChecksumIEEE(fmt.Append(nil, row, n))%5 == 0
	})
}

func (l *ledger) send(ctx context.Context, c *thrift.Client, table string, rows []string, deletes func(row string, n int) bool) error {
	var mutations []cell.Mutation
	l.mu.Lock()
	for _, row := range rows {
		n := len(l.rows[row])
		if n == maxHistory {
			continue
		}
		update, event := cell.Update{Family: []byte("f"), Value: strconv.AppendInt(nil, 1<<(2*n), 10)}, doubtfulAdd
		if deletes(row, n) {
			update.Value, update.Delete, event = nil, true, doubtfulDelete
		}
		m := cell.Mutation{Row: []byte(row)}
		for _, column := range ledgerColumns {
			update.Qualifier = []byte(column)
			m.Updates = append(m.Updates, update)
		}
		mutations = append(mutations, m)
		l.rows[row] += string(event)
	}
	l.mu.Unlock()
	if err := c.Write(ctx, table, mutations); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range mutations {
		history := l.rows[string(m.Row)]
		last := len(history) - 1
		l.rows[string(m.Row)] = history[:last] + strings.ToLower(history[last:])
	}
	return nil
}

// compare scans a table that nobody is writing to.
func (l *ledger) compare(ctx context.Context, c *thrift.Client, table string) error {
	found := map[string][2]int64{}
	for e, err := range c.Scan(ctx, table, nil) {
		if err != nil {
			return err
		}
		row, column := string(e.Key.Row), slices.Index(ledgerColumns[:], string(e.Key.Qualifier))
		sum, err := strconv.ParseInt(string(e.Value), 10, 64)
		sums := found[row]
		if err != nil || sum <= 0 || column < 0 || sums[column] != 0 {
			return fmt.Errorf("table %s has a cell that was never written: %s %.10s %q", table, row, e.Key.Qualifier, e.Value)
		}
		sums[column] = sum
		found[row] = sums
	}
	histories := l.copy().rows
	for row := range found {
		histories[row] += ""
	}
	for row, history := range histories {
		if sums := found[row]; sums[0] != sums[1] || !explains(history, sums[0]) {
			return fmt.Errorf("row %s of table %s has the sums %s and %s in base 4, which its history %q cannot give",
				row, table, strconv.FormatInt(sums[0], 4), strconv.FormatInt(sums[1], 4), history)
		}
	}
	return nil
}

// explains reports whether a history can end in a sum, where 0 is no cell.
func explains(history string, sum int64) bool {
	for n := len(history) - 1; n >= 0; n-- {
		switch event, digit := history[n], int64(1)<<(2*n); {
		case event == ackedDelete || event == doubtfulDelete && sum == 0:
			return sum == 0
		case event == ackedAdd && sum < digit:
			return false
		case event != doubtfulDelete && sum >= digit:
			sum -= digit
		}
	}
	return sum == 0
}

func TestLedgerTellsLossAndReplayFromDoubt(t *testing.T) {
	t.Parallel()
	for history, want := range map[string][]int64{
		"": {0}, "aa": {5}, "aA": {1, 5}, "Aa": {4, 5}, "ada": {16}, "aDa": {16, 17}, "aD": {0, 1}, "adA": {0, 16}, "AAA": {0, 1, 4, 5, 16, 17, 20, 21},
	} {
		for sum := range int64(100) {
			if got := explains(history, sum); got != slices.Contains(want, sum) {
				t.Errorf("explains(%q, %d) = %v", history, sum, got)
			}
		}
	}
}
