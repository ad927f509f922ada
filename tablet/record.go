package tablet

import (
	"fmt"

	"tabletd/internal/logrecord"
	"tabletd/memtable"
)

// Record is one write, read back from a log.
type Record struct {
	header logrecord.Header
	cells  []byte
}

// ParseRecord reads a log record's payload, which the result points into.
func ParseRecord(payload []byte) (Record, error) {
	header, cells, err := logrecord.Parse(payload)
	return Record{header, cells}, err
}

// Tablet returns the id of the tablet that wrote the record.
func (r Record) Tablet() uint64 { return r.header.Tablet }

// Recover applies one of the tablet's records, unless it is already in a file
// (M6). Records come in the order written, from one goroutine, before Open.
// scratch is a batch to work in.
func (t *Tablet) Recover(r Record, scratch *memtable.Batch) error {
	t.applyMu.Lock()
	defer t.applyMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch seq := r.header.Seq; {
	case t.mu.state != Loading:
		return ErrClosed
	case seq <= t.mu.flushedSeq:
		return nil
	case seq <= t.mu.lastSeq:
		return fmt.Errorf("the log has sequence number %d after %d", seq, t.mu.lastSeq)
	}
	if err := scratch.Load(r.cells); err != nil {
		return fmt.Errorf("log record with sequence number %d: %w", r.header.Seq, err)
	}
	active := t.activeLocked()
	active.cells.Apply(scratch)
	active.bytes += scratch.Cost()
	t.budget.AddUsed(scratch.Cost())
	t.mu.lastSeq, t.mu.settledSeq = r.header.Seq, r.header.Seq
	t.mu.clock = max(t.mu.clock, r.header.Clock)
	return nil
}
