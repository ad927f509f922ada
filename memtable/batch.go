package memtable

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"

	"tabletd/cell"
)

const (
	// keyOverhead is what encoding adds to a key's fields, escapes aside.
	keyOverhead = 4 + cell.TrailerLen
	// indexCost is a cell's index entry, and half as much again for the copy
	// that exists while runs merge.
	indexCost = 24
	// maxKeptBytes stops a pooled batch from holding on to a rare large write.
	maxKeptBytes = 4 << 20
)

// Batch is encoded cells on their way to the log and to a [Table]. The zero
// value is empty and ready for use. A batch is for one goroutine, except that
// another may read the result of Bytes while Sort runs.
type Batch struct {
	records          []byte
	unstamped        []unstamped
	mutations, cells int

	sorted       bool
	order, spare []entry // an entry's place is its offset in records
	skip         int     // bytes that all keys share
}

// unstamped is a cell that takes its timestamp from Stamp.
type unstamped struct{ keyEnd, mutation int }

// EncodedSize returns how many bytes m adds to a batch, in time proportional to
// its number of updates. It leaves out escapes, which can at most double it.
func EncodedSize(m *cell.Mutation) int64 {
	var size int64
	for i := range m.Updates {
		u := &m.Updates[i]
		keyLen := plainKeyLen(m.Row, u)
		size += int64(uvarintLen(keyLen) + uvarintLen(len(u.Value)) + keyLen + len(u.Value))
	}
	return size
}

func plainKeyLen(row []byte, u *cell.Update) int {
	return len(row) + len(u.Family) + len(u.Qualifier) + len(u.Visibility) + keyOverhead
}

func uvarintLen(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

// Add appends a copy of m's cells.
func (b *Batch) Add(m *cell.Mutation) {
	records := b.records
	key := cell.Key{Row: m.Row}
	for i := range m.Updates {
		u := &m.Updates[i]
		key.Family, key.Qualifier, key.Visibility = u.Family, u.Qualifier, u.Visibility
		key.Timestamp, key.Deleted = u.Timestamp, u.Delete
		records = appendRecordHead(records, &key, plainKeyLen(m.Row, u), len(u.Value))
		if !u.HasTimestamp {
			b.unstamped = append(b.unstamped, unstamped{len(records), b.mutations})
		}
		records = append(records, u.Value...)
	}
	b.records, b.sorted = records, false
	b.cells += len(m.Updates)
	b.mutations++
}

// appendRecordHead appends all of a record but its value. keyLen is a guess,
// since escapes show only once the key is encoded.
func appendRecordHead(dst []byte, key *cell.Key, keyLen, valueLen int) []byte {
	start := len(dst)
	dst = binary.AppendUvarint(dst, uint64(keyLen))
	dst = binary.AppendUvarint(dst, uint64(valueLen))
	keyStart := len(dst)
	dst = cell.AppendKey(dst, key)
	if actual := len(dst) - keyStart; actual != keyLen {
		if uvarintLen(actual) != uvarintLen(keyLen) {
			return appendRecordHead(dst[:start], key, actual, valueLen)
		}
		binary.PutUvarint(dst[start:], uint64(actual))
	}
	return dst
}

// recordSpan locates the key and the end of the valid record that begins b.
func recordSpan(b []byte) (keyStart, keyEnd, end int) {
	if k, v := int(b[0]), int(b[1]); k|v < 0x80 {
		return 2, 2 + k, 2 + k + v
	}
	k, n := binary.Uvarint(b)
	v, m := binary.Uvarint(b[n:])
	return n + m, n + m + int(k), n + m + int(k+v)
}

// Mutations returns the number of calls to Add. Load does not count any.
func (b *Batch) Mutations() int { return b.mutations }

// Cells returns the number of cells.
func (b *Batch) Cells() int { return b.cells }

// Cost returns the memory that a [Table] needs for the batch, index included.
func (b *Batch) Cost() int64 { return int64(len(b.records)) + int64(b.cells)*indexCost }

// Stamp gives the timestamp first+i*step to those cells of the i-th mutation
// that were added without one. A later call replaces those timestamps.
func (b *Batch) Stamp(first, step int64) {
	for _, u := range b.unstamped {
		cell.SetEncodedTimestamp(b.records[:u.keyEnd], first+int64(u.mutation)*step)
	}
	b.sorted = false
}

// Bytes returns the cells in the order added, for [Batch.Load] to read back.
// Each is the length of its encoded key and of its value as unsigned varints,
// then the key, then the value. The result is the batch's own memory.
func (b *Batch) Bytes() []byte { return b.records }

// Load replaces the contents with a copy of encoded, which came from
// [Batch.Bytes]. After an error the batch is empty.
func (b *Batch) Load(encoded []byte) error {
	b.Reset()
	var checker recordChecker
	cells := 0
	for rest := encoded; len(rest) > 0; cells++ {
		size := checker.validLen(rest)
		if size == 0 {
			return fmt.Errorf("malformed cell at byte %d of a %d-byte batch", len(encoded)-len(rest), len(encoded))
		}
		rest = rest[size:]
	}
	b.records, b.cells = append(b.records, encoded...), cells
	return nil
}

// recordChecker holds the buffers that checking records needs.
type recordChecker struct{ fields, encoded []byte }

// validLen returns the length of the record that begins b, or 0 if Add could
// not have written it.
func (c *recordChecker) validLen(b []byte) int {
	keyLen, n := binary.Uvarint(b)
	if n <= 0 {
		return 0
	}
	valueLen, m := binary.Uvarint(b[n:])
	if m <= 0 {
		return 0
	}
	body := b[n+m:]
	if keyLen > uint64(len(body)) || valueLen > uint64(len(body))-keyLen ||
		n != uvarintLen(int(keyLen)) || m != uvarintLen(int(valueLen)) {
		return 0
	}
	// Only the one encoding that AppendKey gives a key sorts correctly.
	var key cell.Key
	var err error
	if c.fields, err = cell.DecodeKey(&key, body[:keyLen], c.fields); err != nil {
		return 0
	}
	if c.encoded = cell.AppendKey(c.encoded[:0], &key); !bytes.Equal(c.encoded, body[:keyLen]) {
		return 0
	}
	return n + m + int(keyLen+valueLen)
}

// Sort orders the cells, so that [Table.Apply] need not. Call it after Stamp or
// Load, outside any lock.
func (b *Batch) Sort() {
	if b.sorted || b.cells <= tinyCells {
		return
	}
	b.order = b.order[:0]
	var shared []byte
	for at := 0; at < len(b.records); {
		record := b.records[at:]
		keyStart, keyEnd, end := recordSpan(record)
		if key := record[keyStart:keyEnd]; at == 0 {
			shared = key
		} else if len(shared) > 0 && !bytes.HasPrefix(key, shared) {
			shared = shared[:sharedLen(shared, key)]
		}
		b.order = append(b.order, entry{place: place(at)})
		at += end
	}
	b.skip = len(shared)
	for i := range b.order {
		b.order[i].prefix = prefixOf(b.key(b.order[i].place)[b.skip:])
	}
	if cap(b.spare) < len(b.order) {
		b.spare = make([]entry, cap(b.order))
	}
	b.radixSort(b.order)
	b.sorted = true
}

func (b *Batch) key(at place) []byte {
	record := b.records[at:]
	keyStart, keyEnd, _ := recordSpan(record)
	return record[keyStart:keyEnd]
}

// Reset empties the batch, and keeps its memory unless that is unusually large.
func (b *Batch) Reset() {
	if cap(b.records) > maxKeptBytes {
		*b = Batch{}
		return
	}
	*b = Batch{records: b.records[:0], unstamped: b.unstamped[:0], order: b.order[:0], spare: b.spare}
}
