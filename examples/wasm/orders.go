package main

import (
	"errors"
	"slices"
	"strconv"

	"tabletd/cell"
	"tabletd/guest"
)

// A row is an order, with each line's price in cents under line:NAME. A constraint
// keeps out what is no price, and a transformer adds the column order:total to scans.

const lineFamily = "line"

func parseCents(value []byte) (uint64, error) { return strconv.ParseUint(string(value), 10, 32) }

func orderLines(guest.Env) (guest.Constraint, error) {
	return func(m *cell.Mutation) []guest.Violation {
		for _, u := range m.Updates {
			if string(u.Family) != lineFamily || u.Delete {
				continue
			}
			if _, err := parseCents(u.Value); err != nil {
				return []guest.Violation{{Code: 1, Description: "a line's price is a whole number of cents"}}
			}
		}
		return nil
	}, nil
}

// orderTotal sums the lines that the reader may see. Give it a priority above 20, the
// versioning iterator's, so that it sees only each line's newest price.
func orderTotal(env guest.Env) (guest.Transformer, error) {
	if env.Scope != "scan" {
		// A stored total would go stale, and would lack the labels of its lines.
		return nil, errors.New("it is only for scans")
	}
	return func(row []cell.Entry) ([]cell.Entry, error) {
		total := cell.Key{Row: row[0].Key.Row, Family: []byte("order"), Qualifier: []byte("total")}
		var sum uint64
		for _, e := range row {
			if string(e.Key.Family) == lineFamily {
				cents, err := parseCents(e.Value)
				if err != nil {
					return nil, err
				}
				sum += cents
				total.Timestamp = max(total.Timestamp, e.Key.Timestamp)
			}
		}
		at, _ := slices.BinarySearchFunc(row, &total, func(e cell.Entry, k *cell.Key) int { return e.Key.Compare(k) })
		return slices.Insert(row, at, cell.Entry{Key: total, Value: strconv.AppendUint(nil, sum, 10)}), nil
	}, nil
}
