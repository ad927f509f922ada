package rfile

import (
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/anchore/go-lzo"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// trustedBytes is how much is allocated on a file's word alone. Past it a
	// buffer grows only as a codec fills it, so a damaged size costs little.
	trustedBytes = 1 << 20
	// frameBytes fits the fixed buffers in which Hadoop decodes a chunk.
	frameBytes = 32 << 10
	// maxChunkRatio is above what Snappy, LZ4 or LZO can expand a chunk by.
	maxChunkRatio = 256
)

var (
	errRawSize = errors.New("it is not of the size that the index gives")
	errFraming = errors.New("its frames are malformed")
)

// A compressor appends one block's stored form to dst.
type compressor func(dst, raw []byte) ([]byte, error)

type codec struct {
	name string
	// decode fills the empty dst with a block of size bytes, or fails.
	decode func(dst, stored []byte, size int) ([]byte, error)
	// newCompressor is nil for a codec that is only read.
	newCompressor func() compressor
	checksummed   bool
}

var codecs = []codec{
	{"none", decodeNone, newCopier, false},
	{"gz", decodeZlib, newZlibCompressor, true},
	{"snappy", unframe(decodeSnappy), newSnappyCompressor, false},
	{"zstd", decodeZstd, newZstdCompressor, false}, // ours have checksums, but Hadoop's do not
	{"lz4", unframe(lz4.UncompressBlock), newLZ4Compressor, false},
	{"bzip2", decodeBzip2, nil, true},
	{"lzo", unframe(lzo.Decompress), nil, false},
}

// WriteCodecs lists the codecs that a writer takes, by Accumulo's names.
func WriteCodecs() (names []string) {
	for _, c := range codecs {
		if c.newCompressor != nil {
			names = append(names, c.name)
		}
	}
	return names
}

func findCodec(name string) (*codec, error) {
	i := slices.IndexFunc(codecs, func(c codec) bool { return c.name == name })
	if i < 0 {
		return nil, unsupportedf("unknown codec %q", name)
	}
	return &codecs[i], nil
}

func decodeNone(dst, stored []byte, size int) ([]byte, error) {
	if len(stored) != size {
		return nil, errRawSize
	}
	return append(dst, stored...), nil
}

func newCopier() compressor {
	return func(dst, raw []byte) ([]byte, error) { return append(dst, raw...), nil }
}

// drain reads a stream of size bytes to its end, which is where its checksum is.
func drain(dst []byte, stream io.Reader, size int) ([]byte, error) {
	for {
		if len(dst) == cap(dst) {
			dst = grow(dst, min(size+1, max(4*len(dst), trustedBytes)))
		}
		n, err := stream.Read(dst[len(dst):min(cap(dst), size+1)])
		switch dst = dst[:len(dst)+n]; {
		case len(dst) > size, err == io.EOF && len(dst) < size:
			return nil, errRawSize
		case err == io.EOF:
			return dst, nil
		case err != nil:
			return nil, err
		}
	}
}

// grow gives b a capacity of at least n. The slack lets blocks of like size share it.
func grow(b []byte, n int) []byte {
	if n <= cap(b) {
		return b
	}
	return append(make([]byte, 0, n+min(n/8, trustedBytes)), b...)
}

type inflater struct {
	stored bytes.Reader
	stream io.ReadCloser
}

var inflaters = sync.Pool{New: func() any { return new(inflater) }}

func decodeZlib(dst, stored []byte, size int) (_ []byte, err error) {
	z := inflaters.Get().(*inflater)
	defer inflaters.Put(z)
	defer z.stored.Reset(nil)
	z.stored.Reset(stored)
	if z.stream == nil {
		z.stream, err = zlib.NewReader(&z.stored)
	} else {
		err = z.stream.(zlib.Resetter).Reset(&z.stored, nil)
	}
	if err != nil {
		return nil, err
	}
	return drain(dst, z.stream, size)
}

func newZlibCompressor() compressor {
	stream := zlib.NewWriter(nil)
	return func(dst, raw []byte) ([]byte, error) {
		out := bytes.NewBuffer(dst)
		stream.Reset(out)
		_, err := stream.Write(raw)
		err = errors.Join(err, stream.Close())
		return out.Bytes(), err
	}
}

func decodeBzip2(dst, stored []byte, size int) ([]byte, error) {
	return drain(dst, bzip2.NewReader(bytes.NewReader(stored)), size)
}

// Both serve any number of goroutines, and start none, when given whole blocks.
var (
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
	})
	zstdEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderCRC(true), zstd.WithWindowSize(1<<20))
	})
)

// decodeZstd does not stream, which would allocate whatever window the frame asks for.
func decodeZstd(dst, stored []byte, size int) ([]byte, error) {
	z, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	for room := min(size, trustedBytes); ; room = min(size, 4*room) {
		dst = grow(dst, room)
		raw, err := z.DecodeAll(stored, dst)
		switch tooLong := errors.Is(err, zstd.ErrDecoderSizeExceeded); {
		case tooLong && room < size:
		case tooLong, err == nil && len(raw) != size:
			return nil, errRawSize
		default:
			return raw, err
		}
	}
}

func newZstdCompressor() compressor {
	return func(dst, raw []byte) ([]byte, error) {
		z, err := zstdEncoder()
		if err != nil {
			return nil, err
		}
		return z.EncodeAll(raw, dst), nil
	}
}

// unframe decodes Hadoop's framing: each frame gives its raw length, and then as
// many chunks, each with its stored length, as it takes to yield that.
func unframe(decodeChunk func(chunk, dst []byte) (int, error)) func(dst, stored []byte, size int) ([]byte, error) {
	return func(dst, stored []byte, size int) ([]byte, error) {
		d := decoder{b: stored}
		for len(dst) < size {
			frame := d.int32()
			if frame <= 0 || frame > int64(size-len(dst)) {
				return nil, errFraming
			}
			for end := len(dst) + int(frame); len(dst) < end; {
				chunk := d.take(d.int32())
				if len(chunk) == 0 {
					return nil, errFraming
				}
				room := len(dst) + int(min(int64(end-len(dst)), maxChunkRatio*int64(len(chunk))))
				if room > cap(dst) {
					dst = grow(dst, min(size, max(room, 4*len(dst), trustedBytes)))
				}
				n, err := decodeChunk(chunk, dst[len(dst):room:room])
				if err != nil {
					return nil, err
				}
				dst = dst[:len(dst)+n]
			}
		}
		return dst, nil
	}
}

// frame writes Hadoop's framing, with one chunk in each frame.
func frame(maxChunkBytes int, encodeChunk func(raw, dst []byte) (int, error)) compressor {
	chunk := make([]byte, maxChunkBytes)
	return func(dst, raw []byte) ([]byte, error) {
		for part := range slices.Chunk(raw, frameBytes) {
			n, err := encodeChunk(part, chunk)
			if err != nil {
				return nil, err
			}
			dst = binary.BigEndian.AppendUint32(dst, uint32(len(part)))
			dst = binary.BigEndian.AppendUint32(dst, uint32(n))
			dst = append(dst, chunk[:n]...)
		}
		return dst, nil
	}
}

func decodeSnappy(chunk, dst []byte) (int, error) {
	n, err := snappy.DecodedLen(chunk)
	if err != nil || n > len(dst) {
		return 0, snappy.ErrCorrupt
	}
	_, err = snappy.Decode(dst, chunk)
	return n, err
}

func newSnappyCompressor() compressor {
	return frame(snappy.MaxEncodedLen(frameBytes), func(raw, dst []byte) (int, error) {
		return len(snappy.Encode(dst, raw)), nil
	})
}

func newLZ4Compressor() compressor {
	return frame(lz4.CompressBlockBound(frameBytes), new(lz4.Compressor).CompressBlock)
}
