package rfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math/bits"

	"tabletd/cell"
)

// An entry begins with a byte that says which parts of its key are those of the
// key before it. A second may say which begin as that one's do. In both, the low
// four bits are the fields, from the row up.
const (
	familyBit    = 0x02
	timestampBit = 0x10
	partBits     = 0x1f
	deleteBit    = 0x20
	unusedBit    = 0x40
	prefixesBit  = 0x80
)

// blockDecoder reads the entries of a data block, and checks their order.
type blockDecoder struct {
	decoder
	// hasPrefixes is whether the file's version has the second byte.
	hasPrefixes bool
	// entry points into the block, or into joined where a field had a prefix.
	entry  cell.Entry
	joined [4][]byte
	// newFamily is false if the family is surely that of the entry before.
	newFamily bool
}

func (b *blockDecoder) reset(block []byte) {
	b.decoder, b.entry = decoder{b: block}, cell.Entry{}
	for i := range b.joined {
		b.joined[i] = reuse(b.joined[i], 0)
	}
}

// next decodes an entry, or says what is wrong with it.
func (b *blockDecoder) next() (fault string) {
	first := b.at == 0
	same, prefixed := b.byte(), byte(0)
	if same&prefixesBit != 0 && b.hasPrefixes {
		same, prefixed = same&^prefixesBit, b.byte()
	}
	if same&(unusedBit|prefixesBit) != 0 || prefixed&^partBits != 0 || same&prefixed != 0 || first && (same|prefixed)&partBits != 0 {
		return "a malformed key"
	}

	k := &b.entry.Key
	order := 0 // of this key against the one before
	for i, field := range fieldsOf(k) {
		bit := byte(1) << i
		if same&bit != 0 {
			continue
		}
		var kept int64
		if prefixed&bit != 0 {
			if kept = b.vlong(); uint64(kept) > uint64(len(*field)) {
				return "a malformed key"
			}
		}
		rest := b.take(b.vlong())
		if order == 0 {
			order = bytes.Compare(rest, (*field)[kept:])
		}
		if kept > 0 {
			b.joined[i] = append(append(b.joined[i][:0], (*field)[:kept]...), rest...)
			rest = b.joined[i][:len(b.joined[i]):len(b.joined[i])]
		}
		*field = rest
	}
	timestamp, deleted := k.Timestamp, same&deleteBit != 0
	if prefixed&timestampBit != 0 {
		timestamp += b.vlong()
	} else if same&timestampBit == 0 {
		timestamp = b.vlong()
	}
	if order == 0 {
		if order = cmp.Compare(k.Timestamp, timestamp); order == 0 && deleted && !k.Deleted {
			order = -1
		}
	}
	k.Timestamp, k.Deleted = timestamp, deleted
	b.entry.Value, b.newFamily = b.take(b.int32()), same&familyBit == 0

	switch {
	case b.bad:
		return "an entry that runs past its end"
	case order < 0 && !first:
		return "keys out of order"
	}
	return ""
}

// entry appends an entry to a block, given the key before it there, if any.
func (e *encoder) entry(previous *cell.Key, entry *cell.Entry) {
	k := &entry.Key
	var same, prefixed byte
	var kept [4]int
	if previous != nil {
		before := fieldsOf(previous)
		for i, field := range fieldsOf(k) {
			switch n := commonPrefix(*field, *before[i]); {
			case n == len(*field) && n == len(*before[i]):
				same |= 1 << i
			case n > 1: // a shorter one saves nothing
				prefixed, kept[i] = prefixed|1<<i, n
			}
		}
		if k.Timestamp == previous.Timestamp {
			same |= timestampBit
		} else {
			prefixed |= timestampBit
		}
	}
	if k.Deleted {
		same |= deleteBit
	}
	if prefixed == 0 {
		*e = append(*e, same)
	} else {
		*e = append(*e, same|prefixesBit, prefixed)
	}
	for i, field := range fieldsOf(k) {
		if same&(1<<i) != 0 {
			continue
		}
		if kept[i] > 0 {
			e.vlong(int64(kept[i]))
		}
		e.vlong(int64(len(*field) - kept[i]))
		e.bytes((*field)[kept[i]:])
	}
	if previous == nil {
		e.vlong(k.Timestamp)
	} else if prefixed&timestampBit != 0 {
		e.vlong(k.Timestamp - previous.Timestamp)
	}
	e.int32(len(entry.Value))
	e.bytes(entry.Value)
}

func commonPrefix(a, b []byte) (n int) {
	limit := min(len(a), len(b))
	for ; n+8 <= limit; n += 8 {
		if differ := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differ != 0 {
			return n + bits.TrailingZeros64(differ)/8
		}
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}
