package stress

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"

	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// The tables of a [Workload].
const (
	LinksTable     = "links"
	SumsTable      = "sums"
	RegistersTable = "registers"
)

// Tables lists those of a [Workload].
var Tables = []string{LinksTable, SumsTable, RegistersTable}

const (
	// Registers is how many rows a workload reads and swaps.
	Registers      = 3
	workBatchCells = 50
)

func wrong(format string, arguments ...any) error {
	return fmt.Errorf("%w: %s", rig.ErrWrong, fmt.Sprintf(format, arguments...))
}

// Workload records the calls of its users, whatever their outcome and whichever
// server they went to, and judges the tables by that record.
type Workload struct {
	seed      uint64
	links     *Ledger
	sums      *sums
	registers [Registers]*register
	users     atomic.Int64
	rounds    uint64
	found     Findings
}

// Findings counts what [Workload.Verify] has checked.
type Findings struct {
	// Cells were acknowledged. Of the CellsInDoubt, Landed are in the table.
	Cells        uint64 `json:"cells"`
	CellsInDoubt uint64 `json:"cellsInDoubt"`
	Landed       uint64 `json:"landed"`

	Additions        int `json:"additions"`
	AdditionsInDoubt int `json:"additionsInDoubt"`

	Reads         int `json:"reads"`
	SwapsAccepted int `json:"swapsAccepted"`
	SwapsRejected int `json:"swapsRejected"`
	SwapsInDoubt  int `json:"swapsInDoubt"`
}

// NewWorkload returns one that has made no call.
func NewWorkload(seed uint64) *Workload {
	w := &Workload{seed: seed, links: NewLedger(LinksTable, seed, ""), sums: &sums{layout: layout(seed)}}
	w.takeNewRegisters()
	return w
}

// takeNewRegisters puts one in each equal part of the rows.
func (w *Workload) takeNewRegisters() {
	w.rounds++
	for i := range w.registers {
		w.registers[i] = &register{row: appendRow(nil, uint64(i)*(math.MaxUint64/Registers)+w.rounds)}
	}
}

// RegisterRow returns the row of a register, until the next Verify.
func (w *Workload) RegisterRow(i int) []byte { return w.registers[i].row }

// Create makes the tables, each with a tablet for each register. After an error it may be called again.
func (w *Workload) Create(ctx context.Context, c *thrift.Client) error {
	summing := map[string]string{}
	for _, scope := range []string{"scan", "minc", "majc"} {
		key := "table.iterator." + scope + ".sum"
		summing[key] = "10,org.apache.accumulo.core.iterators.user.SummingCombiner"
		summing[key+".opt.columns"], summing[key+".opt.type"] = sumFamily, "STRING"
	}
	var splits [][]byte
	for i := uint64(1); i < Registers; i++ {
		splits = append(splits, appendRow(nil, i*(math.MaxUint64/Registers)))
	}
	for _, table := range Tables {
		// Links keep every version, as in any ledger's table.
		err := c.Proxy.CreateTable(ctx, c.Credential, table, table != LinksTable, proxy.TimeType_MILLIS)
		if _, exists := errors.AsType[*proxy.TableExistsException](err); exists {
			err = nil
		}
		if err == nil && table != LinksTable {
			err = c.Admin.UpdateConfig(ctx, c.Credential, &admin.ConfigScope{Table: &table}, &admin.ConfigChange{ToSet: summing})
		}
		if err == nil {
			err = c.Proxy.AddSplits(ctx, c.Credential, table, splits)
		}
		if err != nil {
			return fmt.Errorf("create table %s: %w", table, err)
		}
	}
	return nil
}

// Verify judges all three tables. No user may be in a call. After an error that
// is not [rig.ErrWrong] it may be called again. Once it passes, users go on with new
// registers, since an abandoned swap could still reach the old ones.
func (w *Workload) Verify(ctx context.Context, c *thrift.Client) (Findings, error) {
	f := w.found
	links, err := Verify(ctx, w.links, c)
	if err != nil {
		return f, err
	}
	if err := links.Err(); err != nil {
		return f, wrong("table %s: %v", LinksTable, err)
	}
	f.Cells, f.CellsInDoubt, f.Landed = links.Acknowledged, links.InDoubt, links.Landed
	if f.Additions, f.AdditionsInDoubt, err = w.sums.judge(c.Scan(ctx, SumsTable, nil)); err != nil {
		return f, err
	}
	counts := [...]*int{wasRead: &f.Reads, accepted: &f.SwapsAccepted, rejected: &f.SwapsRejected, unknown: &f.SwapsInDoubt}
	for _, r := range w.registers {
		if err = r.read(ctx, c); err == nil {
			err = checkHistory(r.history, stepTimeout)
		}
		if err != nil {
			return f, fmt.Errorf("register %s: %w", r.row, err)
		}
		for _, a := range r.history {
			*counts[a.outcome]++
		}
	}
	w.found = f
	w.takeNewRegisters()
	return f, nil
}

// User makes one call at a time.
type User struct {
	workload *Workload
	random   *rand.Rand
	writer   writer
}

// NewUser adds a user. A workload takes up to [MaxWriters].
func (w *Workload) NewUser() *User {
	n := w.users.Add(1) - 1
	return &User{w, rand.New(rand.NewPCG(w.seed, uint64(n))), writer{ledger: w.links, number: int(n), batch: newBatch(workBatchCells)}}
}

// Link writes a batch of linked cells.
func (u *User) Link(ctx context.Context, c *thrift.Client) error {
	u.writer.client = c
	return u.writer.send(ctx, workBatchCells)
}

// Add adds to some sums.
func (u *User) Add(ctx context.Context, c *thrift.Client) error { return u.workload.sums.add(ctx, c) }

// Follow scans on from an acknowledged cell.
func (u *User) Follow(ctx context.Context, c *thrift.Client) error {
	_, err := u.workload.links.follow(ctx, c, u.random.Uint64(), workBatchCells)
	return err
}

// Any makes a call at random.
func (u *User) Any(ctx context.Context, c *thrift.Client) (err error) {
	switch r := u.workload.registers[u.random.IntN(Registers)]; u.random.IntN(10) {
	case 0, 1:
		return u.Link(ctx, c)
	case 2, 3:
		return u.Add(ctx, c)
	case 4:
		return u.Follow(ctx, c)
	case 5, 6:
		return r.read(ctx, c)
	default:
		_, err = r.swap(ctx, c, r.known())
		return err
	}
}

// Advance writes to each table, and changes every register.
func (u *User) Advance(ctx context.Context, c *thrift.Client) error {
	for _, r := range u.workload.registers {
		for {
			done, err := r.swap(ctx, c, r.known())
			if err == nil && !done {
				err = r.read(ctx, c)
			}
			if err != nil {
				return err
			}
			if done {
				break
			}
		}
	}
	if err := u.Link(ctx, c); err != nil {
		return err
	}
	return u.Add(ctx, c)
}

// Call is one call, for the server that it is given.
type Call func(context.Context, *thrift.Client) error

// StaleCalls returns calls to make, all at once, of a server that has seen nothing
// from now on. If it answers from what it knew, Verify fails.
func (u *User) StaleCalls() []Call {
	calls := []Call{u.Link, u.Add}
	for _, r := range u.workload.registers {
		old := r.known()
		calls = append(calls, r.read,
			func(ctx context.Context, c *thrift.Client) error { // it must not accept this
				_, err := r.swap(ctx, c, old)
				return err
			},
			func(ctx context.Context, c *thrift.Client) error { // nor reject this
				_, err := r.swap(ctx, c, r.known())
				return err
			})
	}
	return calls
}
