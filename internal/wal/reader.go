package wal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

const readAheadBytes = 1 << 20

// segmentReader reads records through a window that grows only to hold one.
type segmentReader struct {
	file io.ReaderAt
	path string
	size int64
	key  segmentKey
	seed uint32 // of payload checksums

	window       []byte
	windowOffset int64
}

// readFull fails on a short read, which must not pass for a torn tail.
func readFull(f io.ReaderAt, path string, p []byte, offset int64) error {
	n, err := f.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("read %s at offset %d: %w", path, offset, err)
	}
	if n < len(p) {
		return fmt.Errorf("read %s at offset %d: %w", path, offset+int64(n), io.ErrUnexpectedEOF)
	}
	return nil
}

// peek returns the bytes from offset on: at least n, unless the file ends first.
// They are valid until the next call.
func (r *segmentReader) peek(offset, n int64) ([]byte, error) {
	if offset >= r.size {
		return nil, nil
	}
	var kept []byte
	if skip := offset - r.windowOffset; skip >= 0 && skip < int64(len(r.window)) {
		kept = r.window[skip:]
	}
	if int64(len(kept)) >= min(n, r.size-offset) {
		return kept, nil
	}
	n = min(max(n, readAheadBytes), r.size-offset)
	if int64(cap(r.window)) < n {
		r.window = make([]byte, n)
	}
	r.window, r.windowOffset = r.window[:n], offset
	have := copy(r.window, kept)
	if err := readFull(r.file, r.path, r.window[have:], offset+int64(have)); err != nil {
		r.window = r.window[:0]
		return nil, err
	}
	return r.window, nil
}

// record is what was found at an offset.
type record struct {
	payload []byte
	bytes   int64  // zero if even the header is bad
	flaw    string // empty if it is intact
}

const flawTruncated = "the segment is truncated"

func (r *segmentReader) recordAt(offset int64) (record, error) {
	if r.size-offset < recordHeaderBytes {
		return record{flaw: flawTruncated}, nil
	}
	in, err := r.peek(offset, recordHeaderBytes)
	if err != nil {
		return record{}, err
	}
	h, ok := r.key.decodeHeader(in, offset)
	if !ok {
		return record{flaw: "bad record header"}, nil
	}
	n := h.recordBytes()
	if n > r.size-offset {
		return record{flaw: flawTruncated}, nil
	}
	if in, err = r.peek(offset, n); err != nil {
		return record{}, err
	}
	payload := in[recordHeaderBytes:n:n]
	if crc32.Update(r.seed, castagnoli, payload) != h.payloadSum {
		return record{bytes: n, flaw: "bad record checksum"}, nil
	}
	return record{payload: payload, bytes: n}, nil
}

// nextHeader finds the first good record header at or after offset. If none
// starts before limit, it returns limit.
func (r *segmentReader) nextHeader(ctx context.Context, offset, limit int64) (int64, recordHeader, error) {
	for offset < limit && r.size-offset >= recordHeaderBytes {
		if ctx.Err() != nil {
			return 0, recordHeader{}, context.Cause(ctx)
		}
		in, err := r.peek(offset, recordHeaderBytes)
		if err != nil {
			return 0, recordHeader{}, err
		}
		if h, ok := r.key.decodeHeader(in, offset); ok {
			return offset, h, nil
		}
		if i := bytes.Index(in[1:], r.key.tag[:]); i >= 0 {
			offset += 1 + int64(i)
		} else {
			offset += int64(len(in) - len(r.key.tag) + 1) // a tag may straddle the window's end
		}
	}
	return limit, recordHeader{}, nil
}

// findEnd finds the end of a segment that has no successor to state it, given an
// offset known to be synced. It returns the highest offset that anything vouches
// for, and the first bad record from there on: that is where a tail is torn.
func (r *segmentReader) findEnd(ctx context.Context, synced int64) (vouched, end int64, err error) {
	vouched = synced
	for offset := synced; offset < r.size; {
		at, h, err := r.nextHeader(ctx, offset, r.size)
		if err != nil {
			return 0, 0, err
		}
		vouched, offset = max(vouched, h.synced), at+h.recordBytes()
	}
	for end = vouched; ; {
		rec, err := r.recordAt(end)
		if err != nil || rec.flaw != "" {
			return vouched, end, err
		}
		end += rec.bytes
	}
}
