package stress

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

const valueFamily = "value"

// value is what a register holds: how many swaps led to it, and the one that
// wrote it. No value is written twice. The zero value is an empty row.
type value struct{ depth, swap int64 }

func (v value) String() string { return fmt.Sprintf("%d:%d", v.depth, v.swap) }

// outcome is what a caller learned.
type outcome int

const (
	wasRead outcome = iota
	accepted
	rejected
	unknown
)

// access is a read that returned from, or a swap of from for to.
type access struct {
	outcome  outcome
	from, to value
	// began and ended are on the register's clock.
	began, ended int64
}

func (a access) String() string {
	return fmt.Sprintf("[%d, %d] %s", a.began, a.ended, [...]string{
		wasRead:  fmt.Sprint("read ", a.from),
		accepted: fmt.Sprint("swapped ", a.from, " for ", a.to),
		rejected: fmt.Sprint("found something other than ", a.from),
		unknown:  fmt.Sprint("may have swapped ", a.from, " for ", a.to),
	}[a.outcome])
}

// register is a row that is read and swapped, and the history of that. Each swap
// also adds 1 to a sum in the row, which must therefore equal the value's depth.
type register struct {
	row   []byte
	clock atomic.Int64

	mu      sync.Mutex
	history []access
	// latest is the deepest value that was read, or that a swap was told it had written.
	latest value
}

func (r *register) record(a access) {
	a.ended = r.clock.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history = append(r.history, a)
	if a.outcome == accepted && a.to.depth > r.latest.depth {
		r.latest = a.to
	} else if a.outcome == wasRead && a.from.depth > r.latest.depth {
		r.latest = a.from
	}
}

func (r *register) known() value {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *register) read(ctx context.Context, c *thrift.Client) error {
	earlier, cells := r.known(), []string{}
	a := access{began: r.clock.Add(1)}
	row := &proxy.Range{
		Start: &proxy.Key{Row: r.row, Timestamp: math.MaxInt64}, StartInclusive: true,
		Stop: &proxy.Key{Row: append(slices.Clip(r.row), 0), Timestamp: math.MaxInt64},
	}
	for e, err := range c.Scan(ctx, RegistersTable, &proxy.ScanOptions{Range: row}) {
		if err != nil {
			return err
		}
		cells = append(cells, string(e.Value))
	}
	if len(cells) > 0 {
		var sum int64
		_, err := fmt.Sscanf(strings.Join(cells, " "), "%d %d:%d", &sum, &a.from.depth, &a.from.swap)
		if err != nil || len(cells) != 2 || sum != a.from.depth {
			return wrong("register %s holds %q: the sum of its swaps should be the depth of its value", r.row, cells)
		}
	}
	if a.from.depth <= earlier.depth && a.from != earlier { // the checker would find this too, but later
		return wrong("stale or lost: register %s holds %v after it held %v", r.row, a.from, earlier)
	}
	r.record(a)
	return nil
}

// swap reports whether it was accepted. from must come from known.
func (r *register) swap(ctx context.Context, c *thrift.Client, from value) (bool, error) {
	a := access{outcome: unknown, from: from, began: r.clock.Add(1)}
	a.to = value{from.depth + 1, a.began}
	condition := &proxy.Condition{Column: &proxy.Column{ColFamily: []byte(valueFamily)}}
	if from != (value{}) {
		condition.Value = []byte(from.String())
	}
	status, err := c.Proxy.UpdateRowConditionally(ctx, c.Credential, RegistersTable, r.row, &proxy.ConditionalUpdates{
		Conditions: []*proxy.Condition{condition},
		Updates: []*proxy.ColumnUpdate{
			{ColFamily: []byte(sumFamily), Value: []byte("1")},
			{ColFamily: []byte(valueFamily), Value: []byte(a.to.String())},
		},
	})
	switch {
	case err != nil:
	case status == proxy.ConditionalStatus_ACCEPTED:
		a.outcome = accepted
	case status == proxy.ConditionalStatus_REJECTED:
		a.outcome = rejected
	default:
		err = fmt.Errorf("a conditional write has status %v", status)
	}
	r.record(a)
	return a.outcome == accepted, err
}

var registerModel = porcupine.Model{
	Init: func() any { return value{} },
	Step: func(state, input, _ any) (bool, any) {
		switch a := input.(access); a.outcome {
		case wasRead:
			return state == a.from, state
		case rejected:
			return state != a.from, state
		default:
			return state == a.from, a.to
		}
	},
}

// checkHistory requires that a register's history is linearizable. It must end with a read
// that began after every other call had returned.
//
// A swap of unknown outcome may take effect at any time after its call, or never.
// No swap starts from its value until a read has returned that, so if it took
// effect before the last read, some read returned it. The others are left out,
// which spares the checker trying each both ways.
func checkHistory(history []access, limit time.Duration) error {
	wasSeen := map[value]bool{}
	for _, a := range history {
		wasSeen[a.from] = wasSeen[a.from] || a.outcome == wasRead
	}
	var operations []porcupine.Operation
	for _, a := range history {
		op := porcupine.Operation{Input: a, Call: a.began, Return: a.ended}
		if a.outcome == unknown {
			if !wasSeen[a.to] {
				continue
			}
			op.Return = math.MaxInt64
		}
		operations = append(operations, op)
	}
	switch verdict, info := porcupine.CheckOperationsVerbose(registerModel, operations, limit); verdict {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return wrong("its %d calls are not linearizable. No order explains these, among which the checker stopped:\n%s", len(history), stuckAt(operations, info))
	}
	return fmt.Errorf("the checker could not order its %d calls in %v", len(history), limit)
}

// stuckAt shows the end of the longest order found, and the earliest calls that it leaves out.
func stuckAt(operations []porcupine.Operation, info porcupine.LinearizationInfo) string {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	var lines []string
	for _, i := range longest[max(0, len(longest)-maxExamples):] {
		lines = append(lines, fmt.Sprint("ordered   ", operations[i].Input))
	}
	slices.Sort(longest)
	for i, left := 0, maxExamples; i < len(operations) && left > 0; i++ {
		if _, ordered := slices.BinarySearch(longest, i); !ordered {
			lines, left = append(lines, fmt.Sprint("left out  ", operations[i].Input)), left-1
		}
	}
	return strings.Join(lines, "\n")
}
