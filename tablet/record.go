package tablet

import (
	"encoding/binary"
	"fmt"

	"tabletd/memtable"
)

// A log record is this header, then the batch. docs/formats/log.md draws it.
const (
	recordVersion   = 1
	recordHeaderLen = 1 + 4*8
)

type recordHeader struct {
	tablet, epoch, seq uint64
	clock              int64
}

func (h recordHeader) encode() []byte {
	b := append(make([]byte, 0, recordHeaderLen), recordVersion)
	for _, field := range [...]uint64{h.tablet, h.epoch, h.seq, uint64(h.clock)} {
		b = binary.BigEndian.AppendUint64(b, field)
	}
	return b
}

// Record is one write, read back from a log.
type Record struct {
	header recordHeader
	cells  []byte
}

// ParseRecord reads a log record's payload, which the result points into.
func ParseRecord(payload []byte) (Record, error) {
	if len(payload) > 0 && payload[0] != recordVersion {
		return Record{}, fmt.Errorf("a log record has format version %d, and this tabletd reads version %d", payload[0], recordVersion)
	}
	if len(payload) < recordHeaderLen {
		return Record{}, fmt.Errorf("a log record of %d bytes is too short", len(payload))
	}
	field := func(i int) uint64 { return binary.BigEndian.Uint64(payload[1+8*i:]) }
	return Record{recordHeader{field(0), field(1), field(2), int64(field(3))}, payload[recordHeaderLen:]}, nil
}

// Tablet returns the id of the tablet that wrote the record.
func (r Record) Tablet() uint64 { return r.header.tablet }

// Recover applies one of the tablet's records, unless it is already in a file
// (M6). Records come in the order written, from one goroutine, before Open.
// scratch is a batch to work in.
func (t *Tablet) Recover(r Record, scratch *memtable.Batch) error {
	t.applyMu.Lock()
	defer t.applyMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch seq := r.header.seq; {
	case t.mu.state != Loading:
		return ErrClosed
	case seq <= t.mu.flushedSeq:
		return nil
	case seq <= t.mu.lastSeq:
		return fmt.Errorf("the log has sequence number %d after %d", seq, t.mu.lastSeq)
	}
	if err := scratch.Load(r.cells); err != nil {
		return fmt.Errorf("log record with sequence number %d: %w", r.header.seq, err)
	}
	active := t.activeLocked()
	active.cells.Apply(scratch)
	active.bytes += scratch.Cost()
	t.budget.AddUsed(scratch.Cost())
	t.mu.lastSeq, t.mu.settledSeq = r.header.seq, r.header.seq
	t.mu.clock = max(t.mu.clock, r.header.clock)
	return nil
}
