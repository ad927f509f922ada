package stress

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"tabletd/internal/datadir"
	"tabletd/volume"
)

const (
	LedgerFormat   = 1
	maxLedgerBytes = 64 << 20
	// MaxWriters and MaxCells bound one ledger. Verifying MaxCells takes 4 GiB.
	MaxWriters = 256
	MaxCells   = 1 << 34
	// leaseCells is how far ahead of a writer its state file reaches.
	leaseCells = 1 << 18
)

// span is a writer's cells from First up to but not including End.
type span struct {
	First uint64 `json:"first"`
	End   uint64 `json:"end"`
}

func (s span) len() uint64 { return s.End - s.First }

// doubt is cells that were sent and not acknowledged.
type doubt struct {
	span
	// seen is the most of them that a verification has found. They must stay.
	seen uint64
}

// account is one writer's history.
type account struct {
	// Sent counts its cells. Those not in Doubts were acknowledged.
	Sent   uint64  `json:"sent"`
	Doubts []doubt `json:"inDoubt"`
	// Latest is the last batch acknowledged, which the next points at.
	Latest span `json:"latest"`
	// leased is where the state file's account of this writer ends.
	leased uint64
}

func (a *account) addDoubt(s span) {
	if last := len(a.Doubts) - 1; last >= 0 && a.Doubts[last].End == s.First {
		a.Doubts[last].End = s.End
	} else if s.len() > 0 {
		a.Doubts = append(a.Doubts, doubt{span: s})
	}
	a.Sent = s.End
}

func (a *account) inDoubt() (cells uint64) {
	for _, d := range a.Doubts {
		cells += d.len()
	}
	return cells
}

// state is a ledger as stored. docs/formats/stress.md describes it.
type state struct {
	Format  int       `json:"format"`
	Table   string    `json:"table"`
	Seed    uint64    `json:"seed,string"`
	Writers []account `json:"writers"`
}

// Ledger records what was sent to one table, and what of it was acknowledged.
type Ledger struct {
	table  string
	layout layout
	// path is the state file, if there is one.
	path string

	mu      sync.Mutex
	writers []account
}

// NewLedger returns an empty ledger. With a path it keeps that file so that,
// whenever the process dies, the file has in doubt all that it cannot vouch for.
func NewLedger(table string, seed uint64, path string) *Ledger {
	return &Ledger{table: table, layout: layout(seed), path: path}
}

// LoadLedger reads a state file, and goes on keeping it.
func LoadLedger(path string) (*Ledger, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read
	s, err := readState(file)
	if err != nil {
		return nil, fmt.Errorf("state file %s: %w", path, err)
	}
	return &Ledger{table: s.Table, layout: layout(s.Seed), path: path, writers: s.Writers}, nil
}

func readState(r io.Reader) (s state, err error) {
	err = json.NewDecoder(io.LimitReader(r, maxLedgerBytes)).Decode(&s)
	switch {
	case s.Format > LedgerFormat:
		return s, fmt.Errorf("it has format version %d, and this tabletd reads version %d", s.Format, LedgerFormat)
	case err != nil:
		return s, err
	case s.Format != LedgerFormat || s.Table == "":
		return s, errors.New("`tabletd stress ingest` did not write it")
	case len(s.Writers) > MaxWriters:
		return s, fmt.Errorf("it has more than %d writers", MaxWriters)
	}
	room := uint64(MaxCells + MaxWriters*leaseCells)
	for i, a := range s.Writers {
		ordered := a.Sent <= room && a.Latest.First <= a.Latest.End && a.Latest.End <= a.Sent
		var end uint64
		for _, d := range a.Doubts {
			ordered = ordered && end <= d.First && d.First < d.End && d.End <= a.Sent
			end = d.End
		}
		if !ordered {
			return s, fmt.Errorf("the counts of writer %d are out of order or too large", i)
		}
		room -= a.Sent
	}
	return s, nil
}

// Table returns the name of the table.
func (l *Ledger) Table() string { return l.table }

// Counts returns how many cells were acknowledged, and how many are in doubt.
func (l *Ledger) Counts() (acknowledged, inDoubt uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.writers {
		doubts := l.writers[i].inDoubt()
		acknowledged, inDoubt = acknowledged+l.writers[i].Sent-doubts, inDoubt+doubts
	}
	return acknowledged, inDoubt
}

// begin returns a writer's next cells, and those that they are to point at.
func (l *Ledger) begin(writer int, count uint64) (cells, targets span, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.writers) <= writer {
		l.writers = append(l.writers, account{})
	}
	total := count
	for i := range l.writers {
		total += l.writers[i].Sent
	}
	if total > MaxCells {
		return cells, targets, fmt.Errorf("one state file covers at most %d cells", uint64(MaxCells))
	}
	a := &l.writers[writer]
	cells = span{a.Sent, a.Sent + count}
	if cells.End > a.leased {
		a.leased = cells.First + max(count, leaseCells)
		err = l.saveLocked()
	}
	return cells, a.Latest, err
}

// end records the outcome of the cells that begin returned.
func (l *Ledger) end(writer int, cells span, acknowledged bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := &l.writers[writer]; acknowledged {
		a.Sent, a.Latest = cells.End, cells
	} else {
		a.addDoubt(cells)
	}
}

// Save makes the state file exact. No write may be in flight.
func (l *Ledger) Save() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.writers {
		l.writers[i].leased = 0
	}
	return l.saveLocked()
}

func (l *Ledger) saveLocked() error {
	if l.path == "" {
		return nil
	}
	s := state{Format: LedgerFormat, Table: l.table, Seed: uint64(l.layout), Writers: slices.Clone(l.writers)}
	for i := range s.Writers {
		a := &s.Writers[i]
		a.Doubts = append([]doubt{}, a.Doubts...)
		a.addDoubt(span{a.Sent, max(a.Sent, a.leased)})
	}
	text, err := json.Marshal(s)
	if err == nil {
		err = datadir.WriteFile(volume.Local(), l.path, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("write the state file: %w", err)
	}
	return nil
}

// anAcknowledgedCell picks one by a random number, if it lands on one.
func (l *Ledger) anAcknowledgedCell(random uint64) (cellID, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.writers) == 0 {
		return 0, false
	}
	writer := int(random>>counterBits) % len(l.writers)
	a := &l.writers[writer]
	if a.Sent == 0 {
		return 0, false
	}
	n := random % a.Sent
	return idOf(writer, n), !slices.ContainsFunc(a.Doubts, func(d doubt) bool { return d.First <= n && n < d.End })
}
