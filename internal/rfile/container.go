package rfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
)

// The container is what Accumulo calls a BCFile: compressed blocks, and a list
// of the named ones.
const (
	magic = "\xd1\x11\xd3\x68\x91\xb5\xd7\xb6\x39\xdf\x41\x40\x92\xba\xe1\x50"

	metaPrefix     = "data:"
	dataIndexName  = "BCFile.index"
	groupIndexName = "RFile.index"
	// notEncrypted is the crypto parameters of a plain file.
	notEncrypted = "U+1F47B"

	// maxTailBytes limits the list of meta blocks, with the crypto parameters.
	maxTailBytes = 1 << 20
	// maxListedBlocks limits the data index of versions 3 and 4.
	maxListedBlocks = 1 << 22
)

// region is where a block is.
type region struct{ offset, storedBytes, rawBytes int64 }

type metaBlock struct {
	region
	codec string
}

type container struct {
	source  io.ReaderAt
	version int
	// blocksEnd is where the last block ends at the latest.
	blocksEnd int64
	meta      map[string]metaBlock
	// codec is that of data blocks and index nodes.
	codec *codec
	// listed is every data block, in the versions whose index gives no regions.
	listed []region
}

func openContainer(source io.ReaderAt, size int64) (*container, error) {
	c := &container{source: source}
	metaIndex, err := c.readTail(size)
	if err != nil {
		return nil, err
	}
	if err := c.decodeMetaIndex(metaIndex); err != nil {
		return nil, err
	}
	dataIndex, err := c.readMeta(dataIndexName)
	if err != nil {
		return nil, err
	}
	return c, c.decodeDataIndex(dataIndex)
}

// read fills b from an offset.
func (c *container) read(b []byte, offset int64) error {
	n, err := c.source.ReadAt(b, offset)
	switch {
	case n == len(b):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return corruptf("it ends at offset %d, before its size", offset+int64(n))
	}
	return fmt.Errorf("read at offset %d: %w", offset, err)
}

// readTail checks both ends of the file, and returns the meta index.
func (c *container) readTail(size int64) ([]byte, error) {
	const versionBytes, longestTrailer = 4, 8 + 8 + 4 + len(magic)
	if size < int64(len(magic)) {
		return nil, fmt.Errorf("%w: it has only %d bytes", ErrNotRFile, size)
	}
	head, trailer := make([]byte, len(magic)), make([]byte, min(size, int64(longestTrailer)))
	if err := cmp.Or(c.read(head, 0), c.read(trailer, size-int64(len(trailer)))); err != nil {
		return nil, err
	}
	switch begins, ends := string(head) == magic, bytes.HasSuffix(trailer, []byte(magic)); {
	case !begins && !ends:
		return nil, ErrNotRFile
	case !begins:
		return nil, corruptf("its first bytes are damaged")
	case !ends || size < int64(len(magic)+longestTrailer):
		return nil, corruptf("its end is missing or damaged: was it copied whole?")
	}

	d := decoder{b: trailer}
	first, second := d.int64(), d.int64()
	major, minor := d.extend(0, 2), d.extend(0, 2)
	// The meta index runs up to the crypto parameters, and they up to the trailer.
	var metaStart, cryptoStart int64
	end := size - int64(len(magic)+versionBytes)
	switch {
	case major == 1 && minor == 0:
		end -= 8
		metaStart, cryptoStart = second, end
	case major == 2 && minor == 0:
		return nil, unsupportedf("it is encrypted, by Accumulo 1")
	case major == 3 && minor == 0:
		end -= 16
		metaStart, cryptoStart = first, second
	default:
		return nil, unsupportedf("unknown container version %d.%d", major, minor)
	}
	if metaStart < max(int64(len(magic)), end-maxTailBytes) || metaStart > cryptoStart || cryptoStart > end {
		return nil, corruptf("its trailer has impossible offsets")
	}
	c.version, c.blocksEnd = int(major), metaStart
	tail := make([]byte, end-metaStart)
	if err := c.read(tail, metaStart); err != nil {
		return nil, err
	}
	if major == 1 {
		return tail, nil
	}
	return tail[:cryptoStart-metaStart], checkNotEncrypted(tail[cryptoStart-metaStart:])
}

func checkNotEncrypted(b []byte) error {
	d := decoder{b: b}
	parameters := decoder{b: d.take(d.int32())}
	switch {
	case d.bad || d.left() > 0:
		return corruptf("its crypto parameters are malformed")
	case string(parameters.b) == notEncrypted:
		return nil
	}
	// What follows the name is a wrapped key, which no message should show.
	if service := parameters.javaString(); !parameters.bad && strings.HasPrefix(service, "org.apache.accumulo.") {
		return unsupportedf("it is encrypted, by %.200q", service)
	}
	return unsupportedf("it is encrypted")
}

func (c *container) decodeMetaIndex(b []byte) error {
	d := decoder{b: b}
	c.meta = map[string]metaBlock{}
	for n := d.bcLong(); n > 0 && !d.bad; n-- {
		name, prefixed := strings.CutPrefix(d.bcString(), metaPrefix)
		if _, repeated := c.meta[name]; repeated || !prefixed {
			d.fail()
		}
		c.meta[name] = metaBlock{codec: d.bcString(), region: d.region()}
	}
	if d.bad || d.left() > 0 {
		return corruptf("the list of meta blocks at offset %d is malformed", c.blocksEnd)
	}
	return nil
}

func (c *container) metaNames() []string { return slices.Sorted(maps.Keys(c.meta)) }

func (c *container) readMeta(name string) ([]byte, error) {
	block, ok := c.meta[name]
	if !ok {
		return nil, corruptf("it has no block named %s", name)
	}
	codec, err := findCodec(block.codec)
	if err != nil {
		return nil, err
	}
	return (&loader{container: c}).decode(nil, block.region, codec)
}

func (c *container) decodeDataIndex(b []byte) (err error) {
	d := decoder{b: b}
	name, n := d.bcString(), d.bcLong()
	if n > maxListedBlocks {
		return unsupportedf("%s lists %d blocks, and the limit is %d", dataIndexName, n, maxListedBlocks)
	}
	for ; n > 0 && !d.bad; n-- {
		c.listed = append(c.listed, d.region())
	}
	if d.bad || d.left() > 0 {
		return corruptf("%s is malformed", dataIndexName)
	}
	c.codec, err = findCodec(name)
	return err
}

// loader reads blocks for one goroutine, within one budget of memory.
type loader struct {
	*container
	stored    []byte
	heldBytes int64
	readBytes atomic.Int64
}

// swap gives up one block from this loader, or nil, and reuses its memory for another.
func (l *loader) swap(old []byte, r region) ([]byte, error) {
	l.heldBytes -= int64(len(old))
	if r.rawBytes <= maxBlockBytes && l.heldBytes+r.rawBytes > maxHeldBytes {
		return nil, unsupportedf("with the block at offset %d, its groups need more than %d MiB at once", r.offset, maxHeldBytes>>20)
	}
	block, err := l.decode(reuse(old, r.rawBytes), r, l.codec)
	l.heldBytes += int64(len(block))
	return block, err
}

func (l *loader) decode(dst []byte, r region, codec *codec) ([]byte, error) {
	switch {
	case r.offset < int64(len(magic)), r.storedBytes <= 0, r.storedBytes > l.blocksEnd-r.offset, r.rawBytes <= 0:
		return nil, corruptf("no block of %d bytes, stored in %d, can be at offset %d", r.rawBytes, r.storedBytes, r.offset)
	case r.rawBytes > maxBlockBytes:
		return nil, unsupportedf("the block at offset %d claims %d bytes, and the limit is %d MiB", r.offset, r.rawBytes, maxBlockBytes>>20)
	case r.storedBytes > r.rawBytes+r.rawBytes/4+trustedBytes: // no codec does so badly
		return nil, corruptf("the block at offset %d stores %d bytes in %d", r.offset, r.rawBytes, r.storedBytes)
	}
	l.stored = grow(reuse(l.stored, r.storedBytes), int(r.storedBytes))[:r.storedBytes]
	if err := l.read(l.stored, r.offset); err != nil {
		return nil, err
	}
	l.readBytes.Add(r.storedBytes)
	block, err := codec.decode(dst, l.stored, int(r.rawBytes))
	if err != nil {
		return nil, corruptf("the %s block at offset %d cannot be decoded: %v", codec.name, r.offset, err)
	}
	return block, nil
}

// reuse empties a buffer, or drops it if one large cell has left it far above need.
func reuse(b []byte, need int64) []byte {
	if int64(cap(b))/2 > max(need, trustedBytes/4) {
		return nil
	}
	return b[:0]
}
