package itest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

// wideMutation puts one value in each of a row's columns, spread over two families.
func wideMutation(row string, columns int, value string) cell.Mutation {
	m := cell.Mutation{Row: []byte(row)}
	for i := range columns {
		m.Updates = append(m.Updates, cell.Update{Family: []byte{"fg"[2*i/columns]}, Qualifier: fmt.Appendf(nil, "%04d", i), Value: []byte(value)})
	}
	return m
}

func shownCells(m cell.Mutation) (cells []string) {
	for _, u := range m.Updates {
		cells = append(cells, fmt.Sprintf("%s %s:%s %s", m.Row, u.Family, u.Qualifier, u.Value))
	}
	return cells
}

// reshapeAtRandom flushes, splits, merges or compacts a table whose rows are the first of rowName's.
func (n *node) reshapeAtRandom(rng *rand.Rand, table string, rows int) error {
	row := []byte(rowName(rng.IntN(rows)))
	switch rng.IntN(5) {
	case 0:
		return n.Proxy.FlushTable(n.ctx, n.Credential, table, nil, nil, true)
	case 1:
		return n.Proxy.MergeTablets(n.ctx, n.Credential, table, nil, row)
	case 2:
		return n.Proxy.CompactTable(n.ctx, n.Credential, table, nil, nil, nil, true, true, nil, nil)
	}
	return n.Proxy.AddSplits(n.ctx, n.Credential, table, [][]byte{row})
}

func TestSlowScanReturnsEachCellOnceAcrossReshaping(t *testing.T) {
	t.Parallel()
	n, rng := startOnMem(t), seeded(t)
	n.createBare("t", proxy.TimeType_MILLIS, "table.scan.max.memory=1K", "table.file.compress.blocksize=256")
	const rows = 80
	var want []string
	var ranges []*proxy.Range
	for i := range rows {
		// Without versioning a repeat would show, and so would the loss of one of two identical keys.
		m := wideMutation(rowName(i), oneOf(rng, 1, 1, 4, 30, 150), "v")
		for _, shown := range shownCells(m) {
			want = append(want, shown, shown)
		}
		m.Updates = slices.Repeat(m.Updates, 2)
		n.write("t", m)
		ranges = append(ranges, rowsFromTo(rowName(i), rowName(i+2)))
	}
	single := n.newScanner("t", nil)
	batch := result(n.Proxy.CreateBatchScanner(n.ctx, n.Credential, "t", &proxy.BatchScanOptions{Ranges: ranges})).of(t)
	var got, gotBatch []string
	for asked := 0; asked <= len(want); {
		k := 1 + rng.IntN(80)
		got, gotBatch, asked = append(got, n.page(single, k)...), append(gotBatch, n.page(batch, k)...), asked+k
		must(t, n.reshapeAtRandom(rng, "t", rows))
	}
	wantSame(t, got, want)
	slices.Sort(gotBatch)
	wantSame(t, gotBatch, want)
}

func TestRowLargerThanABatchIsReadAsOfOneMoment(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", "table.scan.max.memory=1K", "table.cache.block.enable=false", "table.file.compress.blocksize=256")
	old, next := wideMutation("a", 1000, "old"), wideMutation("b", 3, "new")
	n.write("t", old, wideMutation("b", 3, "old"))
	n.flush("t")
	scanner := n.newScanner("t", nil)
	got := n.page(scanner, 10)
	n.write("t", wideMutation("a", 1000, "new"), next)
	n.split("t", "a")
	n.compactAll("t")
	n.mergeAll("t")
	wantSame(t, append(got, n.page(scanner, 2000)...), append(shownCells(old), shownCells(next)...))
}

// reshapingUntil runs the workers while the table is reshaped, and ends them
// after so many changes and once enough is true.
func (n *node) reshapingUntil(rng *rand.Rand, rows, changes int, enough func() bool, workers ...func() error) {
	n.t.Helper()
	var done atomic.Bool
	var running sync.WaitGroup
	errs := make([]error, len(workers)+1)
	for i, work := range workers {
		running.Go(func() {
			for errs[i] == nil && !done.Load() {
				errs[i] = work()
			}
			done.Store(true)
		})
	}
	own := &errs[len(workers)]
	for i := 0; *own == nil && !done.Load() && (i < changes || !enough()); i++ {
		*own = n.reshapeAtRandom(rng, "t", rows)
	}
	done.Store(true)
	running.Wait()
	must(n.t, errors.Join(errs...))
}

func TestMutationIsNeverSeenInPart(t *testing.T) {
	t.Parallel()
	n, rng := startOnMem(t, "tserver.memory.maps.max=256K"), seeded(t)
	n.create("t", "table.scan.max.memory=1K", "table.group.one=f", "table.groups.enabled=one")
	widths := []int{2, 300, 5, 40, 2, 120}
	for i, width := range widths {
		n.write("t", wideMutation(rowName(i), width, "0"))
	}
	var writes, scans atomic.Int64
	writer := func() func() error {
		c := n.dial("root", rootPassword)
		return func() error {
			serial := int(writes.Add(1))
			i := serial % len(widths)
			return c.Write(n.ctx, "t", []cell.Mutation{wideMutation(rowName(i), widths[i], strconv.Itoa(serial))})
		}
	}
	reader := n.through(n.dial("root", rootPassword))
	n.reshapingUntil(rng, len(widths), 30, func() bool { return scans.Load() >= 50 && writes.Load() >= 100 }, writer(), writer(), func() error {
		scans.Add(1)
		cells, err := reader.tryScan("t", nil)
		for i := 0; i < len(widths) && err == nil; i++ {
			if len(cells) < widths[i] {
				return fmt.Errorf("row %d has %d of %d cells", i, len(cells), widths[i])
			}
			row := cells[:widths[i]]
			if !slices.Equal(row, shownCells(wideMutation(rowName(i), widths[i], strings.Fields(row[0])[2]))) {
				return fmt.Errorf("no one mutation wrote %q", row)
			}
			cells = cells[widths[i]:]
		}
		return err
	})
}

// registerCall is a compare-and-swap of one row, or a read. An empty value is no cell.
type registerCall struct {
	row, from, to string
	read          bool
}

// registers is the specification. A read's output is the value, a swap's whether it was accepted.
var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byRow := map[string][]porcupine.Operation{}
		for _, op := range history {
			row := op.Input.(registerCall).row
			byRow[row] = append(byRow[row], op)
		}
		return slices.Collect(maps.Values(byRow))
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		switch call := input.(registerCall); {
		case call.read:
			return output == state, state
		case call.from == state:
			return output == true, call.to
		}
		return output == false, state
	},
}

// registerClient records its calls on a clock that all clients share.
type registerClient struct {
	*node
	rng             *rand.Rand
	writer          string
	clock, accepted *atomic.Int64
	seen            map[string]string
	history         []porcupine.Operation
}

const registerRows = 4

func (c *registerClient) read(row string) error {
	began := c.clock.Add(1)
	cells, err := c.tryScan("t", &proxy.ScanOptions{Range: rowsFromTo(row, row+"\x00")})
	c.seen[row] = strings.TrimPrefix(strings.Join(cells, ","), row+" f:q ")
	c.history = append(c.history, porcupine.Operation{Input: registerCall{row: row, read: true}, Call: began, Output: c.seen[row], Return: c.clock.Add(1)})
	return err
}

// step reads a row, or swaps one or two in a call.
func (c *registerClient) step() error {
	if c.rng.IntN(3) == 0 {
		return c.read(rowName(c.rng.IntN(registerRows)))
	}
	began := c.clock.Add(1)
	calls, updates := map[string]registerCall{}, map[string]*proxy.ConditionalUpdates{}
	for range 1 + c.rng.IntN(2) {
		row := rowName(c.rng.IntN(registerRows))
		calls[row] = registerCall{row: row, from: c.seen[row], to: oneOf(c.rng, "", strconv.FormatInt(began, 10))}
		updates[row] = swapValue(calls[row].from, calls[row].to)
	}
	statuses, err := c.Proxy.UpdateRowsConditionally(c.ctx, c.writer, updates)
	ended := c.clock.Add(1)
	for row, call := range calls {
		status, answered := statuses[row]
		if !answered || status > proxy.ConditionalStatus_REJECTED {
			return errors.Join(err, fmt.Errorf("the statuses are %v", statuses))
		}
		accepted := status == proxy.ConditionalStatus_ACCEPTED
		if c.seen[row] = ""; accepted {
			c.seen[row] = call.to
			c.accepted.Add(1)
		}
		c.history = append(c.history, porcupine.Operation{Input: call, Call: began, Output: accepted, Return: ended})
	}
	return nil
}

func TestConditionalWritesAreLinearizable(t *testing.T) {
	t.Parallel()
	for _, time := range []proxy.TimeType{proxy.TimeType_MILLIS, proxy.TimeType_LOGICAL} {
		t.Run(time.String(), func(t *testing.T) {
			n, rng := startOnMem(t), seeded(t)
			must(t, n.Proxy.CreateTable(n.ctx, n.Credential, "t", true, time))
			var clock, accepted atomic.Int64
			var clients []*registerClient
			var workers []func() error
			for range 5 {
				c := &registerClient{
					node: n.through(n.dial("root", rootPassword)), rng: rand.New(rand.NewPCG(rng.Uint64(), 0)),
					writer: result(n.Proxy.CreateConditionalWriter(n.ctx, n.Credential, "t", &proxy.ConditionalWriterOptions{})).of(t),
					clock:  &clock, accepted: &accepted, seen: map[string]string{},
				}
				clients, workers = append(clients, c), append(workers, c.step)
			}
			n.reshapingUntil(rng, registerRows, 30, func() bool { return accepted.Load() >= 500 || clock.Load() > 100_000 }, workers...)
			var history []porcupine.Operation
			for _, c := range clients {
				history = append(history, c.history...)
			}
			if verdict := porcupine.CheckOperationsTimeout(registers, history, patience); verdict != porcupine.Ok || accepted.Load() < 500 {
				t.Fatalf("%d calls, of which %d were accepted: %s", len(history), accepted.Load(), verdict)
			}
		})
	}
}
