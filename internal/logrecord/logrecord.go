// Package logrecord is the format of what a tablet puts in the log: a header,
// then the cells of one write. docs/formats/log.md draws it.
package logrecord

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	FormatVersion = 1
	// HeaderLen is the size of an encoded [Header].
	HeaderLen = 1 + 4*8
)

// ErrTooShort is for a payload that cannot hold a header.
var ErrTooShort = errors.New("too short")

// Header says whose a write is, and where it falls among that tablet's.
type Header struct {
	Tablet, Epoch, Seq uint64
	// Clock is the tablet's after the write.
	Clock int64
}

// Append adds the bytes that go before the cells.
func (h Header) Append(b []byte) []byte {
	b = append(b, FormatVersion)
	for _, field := range [...]uint64{h.Tablet, h.Epoch, h.Seq, uint64(h.Clock)} {
		b = binary.BigEndian.AppendUint64(b, field)
	}
	return b
}

// Parse splits a payload, which cells points into.
func Parse(payload []byte) (h Header, cells []byte, err error) {
	if len(payload) > 0 && payload[0] != FormatVersion {
		return h, nil, fmt.Errorf("a log record has format version %d, and this tabletd reads version %d", payload[0], FormatVersion)
	}
	if len(payload) < HeaderLen {
		return h, nil, fmt.Errorf("a log record of %d bytes is %w", len(payload), ErrTooShort)
	}
	field := func(i int) uint64 { return binary.BigEndian.Uint64(payload[1+8*i:]) }
	return Header{field(0), field(1), field(2), int64(field(3))}, payload[HeaderLen:], nil
}
