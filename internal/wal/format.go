package wal

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// MaxRecordBytes is the limit on one record's payload.
const MaxRecordBytes = 256 << 20

const (
	FormatVersion = 1

	blockBytes        = 48
	recordHeaderBytes = 24

	slotMagic      = "TBLDLIVE"
	watermarkMagic = "TBLDMARK"
	segmentMagic   = "TBLDWSEG"

	groupMagic   = "TBLDOGRP"
	cutMagic     = "TBLDOCUT"
	fenceMagic   = "TBLDOFEN"
	trailerMagic = "TBLDOEND"
	boundsMagic  = "TBLDOBND"
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errBadBlock    = errors.New("bad checksum, or it belongs to another log")
	errUnsupported = errors.New("is not supported")
)

// salt is random for each log, so that no user's value can imitate a record.
type salt [16]byte

// block is the one layout of a range slot, the watermark and every header and
// trailer. Its magic says what the two numbers mean.
type block struct {
	salt          salt
	first, second uint64
}

func newSalt() (s salt) {
	_, _ = rand.Read(s[:]) // never fails
	return s
}

func idSeed(id string) uint32 { return crc32.Checksum([]byte(id), castagnoli) }

func (b block) encode(magic, id string) []byte {
	out := append(make([]byte, 0, blockBytes), magic...)
	out = le.AppendUint32(out, FormatVersion)
	out = append(out, b.salt[:]...)
	out = le.AppendUint64(out, b.first)
	out = le.AppendUint64(out, b.second)
	return le.AppendUint32(out, crc32.Update(idSeed(id), castagnoli, out))
}

// decodeBlock fails with errBadBlock, or with an error that names a version.
func decodeBlock(in []byte, magic, id string) (block, error) {
	if len(in) < blockBytes || string(in[:8]) != magic ||
		le.Uint32(in[44:]) != crc32.Update(idSeed(id), castagnoli, in[:44]) {
		return block{}, errBadBlock
	}
	if v := le.Uint32(in[8:]); v != FormatVersion {
		return block{}, fmt.Errorf("log format version %d %w: this build reads version %d", v, errUnsupported, FormatVersion)
	}
	return block{salt: salt(in[12:28]), first: le.Uint64(in[28:]), second: le.Uint64(in[36:])}, nil
}

// segmentKey ties a record to one segment of one log.
type segmentKey struct {
	tag  [4]byte // starts each record, so a search for records is a search for bytes
	seed uint32
}

func newSegmentKey(id string, s salt, number uint64) segmentKey {
	sum := sha256.Sum256(append(le.AppendUint64(s[:], number), id...))
	sum[0] |= 0x80 // unlike pre-written zeros and most text, which keeps the search fast
	return segmentKey{tag: [4]byte(sum[:4]), seed: le.Uint32(sum[4:])}
}

// recordHeader is what a record says about itself.
type recordHeader struct {
	payloadBytes int64
	payloadSum   uint32
	synced       int64 // how much of the segment was durable when it was written
}

func (h recordHeader) recordBytes() int64 { return recordHeaderBytes + h.payloadBytes }

// appendRecord adds a record that has no place yet: stamp gives it one. Only
// that cheap step is left to the writer, and repeated if the record is carried.
func appendRecord(buf []byte, payloadSum uint32, header, body []byte) []byte {
	var h [recordHeaderBytes]byte
	le.PutUint32(h[4:], uint32(len(header)+len(body)))
	le.PutUint32(h[8:], payloadSum)
	return append(append(append(buf, h[:]...), header...), body...)
}

// firstRecordBytes is the size of the first of some buffered records.
func firstRecordBytes(records []byte) int {
	return recordHeaderBytes + int(le.Uint32(records[4:]))
}

// stamp completes the headers of records about to be written at offset.
func (k segmentKey) stamp(records []byte, offset, synced int64) {
	for len(records) > 0 {
		copy(records, k.tag[:])
		le.PutUint64(records[12:], uint64(synced))
		le.PutUint32(records[20:], k.headerSum(records, offset))
		n := firstRecordBytes(records)
		records, offset = records[n:], offset+int64(n)
	}
}

func (k segmentKey) headerSum(header []byte, offset int64) uint32 {
	return crc32.Update(k.seed^uint32(offset), castagnoli, header[:20])
}

// decodeHeader reports whether in starts with a header written at this offset.
func (k segmentKey) decodeHeader(in []byte, offset int64) (recordHeader, bool) {
	if len(in) < recordHeaderBytes || [4]byte(in) != k.tag || le.Uint32(in[20:]) != k.headerSum(in, offset) {
		return recordHeader{}, false
	}
	h := recordHeader{
		payloadBytes: int64(le.Uint32(in[4:])),
		payloadSum:   le.Uint32(in[8:]),
		synced:       int64(le.Uint64(in[12:])),
	}
	return h, h.payloadBytes <= MaxRecordBytes && h.synced >= blockBytes && h.synced <= offset
}
