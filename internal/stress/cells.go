package stress

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"

	"tabletd/cell"
)

// A row is a place in hex. A value is the place that the cell points at, then a
// checksum of both places.
const (
	family      = "link"
	rowBytes    = 16
	valueBytes  = 8 + 4
	counterBits = 48
)

// cellID is a writer's number above its count of earlier cells.
type cellID uint64

func idOf(writer int, n uint64) cellID { return cellID(uint64(writer)<<counterBits | n) }

func (id cellID) parts() (writer int, n uint64) {
	return int(id >> counterBits), uint64(id) & (1<<counterBits - 1)
}

// layout is a seed, which scatters ids over all 64-bit places.
type layout uint64

// The multipliers of SplitMix64's finalizer, and their inverses modulo 2^64.
const (
	mixFirst, unmixFirst   = 0xbf58476d1ce4e5b9, 0x96de1b173f119089
	mixSecond, unmixSecond = 0x94d049bb133111eb, 0x319642b2d24d8ec3
)

// The seed goes in between the rounds. Before them, near seeds would only trade rows.
func (l layout) place(id cellID) uint64 {
	x := uint64(id)
	x = (x^x>>32)*mixFirst + uint64(l)
	x = (x ^ x>>32) * mixSecond
	return x ^ x>>32
}

func (l layout) id(place uint64) cellID {
	x := (place ^ place>>32) * unmixSecond
	x = (x ^ x>>32 - uint64(l)) * unmixFirst
	return cellID(x ^ x>>32)
}

func appendRow(dst []byte, place uint64) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], place)
	return hex.AppendEncode(dst, raw[:])
}

func (l layout) row(id cellID) []byte { return appendRow(nil, l.place(id)) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(row, target []byte) uint32 {
	return crc32.Update(crc32.Checksum(row, castagnoli), castagnoli, target)
}

// parse returns an entry's cell and the one that it points at, if it is intact.
func (l layout) parse(e *cell.Entry) (id, target cellID, ok bool) {
	var place [8]byte
	k := &e.Key
	if len(k.Row) != rowBytes || len(e.Value) != valueBytes || string(k.Family) != family || len(k.Qualifier)+len(k.Visibility) > 0 {
		return 0, 0, false
	}
	if _, err := hex.Decode(place[:], k.Row); err != nil || binary.BigEndian.Uint32(e.Value[8:]) != checksum(k.Row, e.Value[:8]) {
		return 0, 0, false
	}
	return l.id(binary.BigEndian.Uint64(place[:])), l.id(binary.BigEndian.Uint64(e.Value)), true
}

// batch is reusable memory for one write.
type batch struct {
	mutations []cell.Mutation
	updates   []cell.Update
	bytes     []byte
}

func newBatch(cells int) *batch {
	return &batch{make([]cell.Mutation, cells), make([]cell.Update, cells), make([]byte, 0, cells*(rowBytes+valueBytes))}
}

// fill makes a writer's cells, pointing them at targets in turn. With no
// targets each starts a list, and points at itself.
func (b *batch) fill(l layout, writer int, cells, targets span) []cell.Mutation {
	buffer, name := b.bytes, []byte(family)
	for i := range cells.len() {
		target := cells.First + i
		if targets.len() > 0 {
			target = targets.First + i%targets.len()
		}
		start := len(buffer)
		buffer = appendRow(buffer, l.place(idOf(writer, cells.First+i)))
		buffer = binary.BigEndian.AppendUint64(buffer, l.place(idOf(writer, target)))
		row := buffer[start : start+rowBytes]
		buffer = binary.BigEndian.AppendUint32(buffer, checksum(row, buffer[start+rowBytes:]))
		b.updates[i] = cell.Update{Family: name, Value: buffer[start+rowBytes:]}
		b.mutations[i] = cell.Mutation{Row: row, Updates: b.updates[i : i+1]}
	}
	return b.mutations[:cells.len()]
}
