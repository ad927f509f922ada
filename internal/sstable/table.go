package sstable

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/syndtr/goleveldb/leveldb/comparer"
	"github.com/syndtr/goleveldb/leveldb/util"
)

// restartEvery is how many entries of a data block follow from one whole key.
const restartEvery = 16

// blockBuilder makes what a [blockReader] reads.
type blockBuilder struct {
	bytes    []byte
	restarts []uint32
	entries  int
}

// add appends an entry whose key has shared bytes in common with the last one.
func (b *blockBuilder) add(key, value []byte, shared int) {
	if b.entries%restartEvery == 0 {
		b.addRestart(key, value)
	} else {
		b.addEntry(key, value, shared)
	}
}

func (b *blockBuilder) addRestart(key, value []byte) {
	b.restarts = append(b.restarts, uint32(len(b.bytes)))
	b.addEntry(key, value, 0)
}

func (b *blockBuilder) addEntry(key, value []byte, shared int) {
	out := b.bytes
	if key = key[shared:]; shared|len(key)|len(value) < 0x80 {
		out = append(out, byte(shared), byte(len(key)), byte(len(value)))
	} else {
		for _, n := range [...]int{shared, len(key), len(value)} {
			out = binary.AppendUvarint(out, uint64(n))
		}
	}
	b.bytes = append(append(out, key...), value...)
	b.entries++
}

func (b *blockBuilder) size() int { return len(b.bytes) + 4*len(b.restarts) + 4 }

// finish returns the block, which is valid until the next add, and starts another.
func (b *blockBuilder) finish() []byte {
	if b.entries == 0 {
		b.restarts = append(b.restarts, 0)
	}
	block := b.bytes
	for _, offset := range b.restarts {
		block = binary.LittleEndian.AppendUint32(block, offset)
	}
	block = binary.LittleEndian.AppendUint32(block, uint32(len(b.restarts)))
	*b = blockBuilder{bytes: block[:0], restarts: b.restarts[:0]}
	return block
}

// tableWriter writes one LevelDB table. Errors stay in its output.
type tableWriter struct {
	out        *output
	start      int64
	blockBytes int
	codec      byte

	data, index blockBuilder
	// unindexed locates the last data block, until the next key gives it a limit.
	unindexed []byte
	packed    []byte
}

// add appends an entry. Its key is above previous, and begins with shared bytes of it.
func (t *tableWriter) add(key, value, previous []byte, shared int) {
	if len(t.unindexed) > 0 {
		// The shortest limit there is. LevelDB's own choice keeps a whole key
		// whenever two first differ by one, as digits often do.
		limit := previous
		if shared+1 < len(key) {
			limit = key[:shared+1]
		}
		t.indexBlock(limit)
	}
	if t.data.add(key, value, shared); t.data.size() >= t.blockBytes {
		t.unindexed = t.writeBlock(t.unindexed, &t.data)
	}
}

func (t *tableWriter) indexBlock(limit []byte) {
	t.index.addRestart(limit, t.unindexed)
	t.unindexed = t.unindexed[:0]
}

// writeBlock finishes and stores a block, and appends its offset and size to handle.
func (t *tableWriter) writeBlock(handle []byte, b *blockBuilder) []byte {
	stored := b.finish()
	if t.codec == codecSnappy {
		t.packed = slices.Grow(t.packed[:0], s2.MaxEncodedLen(len(stored))+blockTrailerLen)
		stored = s2.EncodeSnappy(t.packed[:cap(t.packed)], stored)
	}
	handle = binary.AppendUvarint(binary.AppendUvarint(handle, uint64(t.out.offset-t.start)), uint64(len(stored)))
	stored = append(stored, t.codec)
	t.out.write(binary.LittleEndian.AppendUint32(stored, util.NewCRC(stored).Value()))
	return handle
}

// finish ends the table, and returns where its metaindex and index blocks begin.
func (t *tableWriter) finish(lastKey []byte) (metaindex, index int64) {
	if t.data.entries > 0 {
		t.unindexed = t.writeBlock(t.unindexed, &t.data)
	}
	if short := comparer.DefaultComparer.Successor(nil, lastKey); short != nil {
		lastKey = short
	}
	t.indexBlock(lastKey)

	metaindex = t.out.offset
	footer := t.writeBlock(make([]byte, 0, tableFooterLen), &t.data)
	index = t.out.offset
	footer = t.writeBlock(footer, &t.index)
	t.out.write(append(footer[:tableFooterLen-len(tableMagic)], tableMagic...))
	return metaindex, index
}
