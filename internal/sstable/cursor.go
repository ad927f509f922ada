package sstable

import (
	"bytes"
	"context"
	"sync"

	"tabletd/cell"
	"tabletd/internal/merge"
)

const (
	// seekBlocks is how many blocks after a Seek are read singly and cached. A
	// cursor that goes further is scanning: it reads ahead, and caches nothing.
	seekBlocks        = 2
	minReadAheadBytes = 32 << 10
	maxReadAheadBytes = 256 << 10
	// Of a remote object a scan reads more at once, and caches what it uses.
	minRemoteAheadBytes = 256 << 10
	maxRemoteAheadBytes = 4 << 20
)

var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

// CursorOptions says what a cursor reads and how.
type CursorOptions struct {
	// Rows limits every Seek: nothing outside it is returned.
	Rows cell.Extent
	// NoCache keeps the cursor's blocks out of the cache.
	NoCache bool
}

// Cursor returns a cursor, which has no entries and does no I/O until its first
// Seek. From then until Close it holds the file open. It fails once ctx ends.
// Of identical keys in different sections, the earlier section's come first.
func (f *File) Cursor(ctx context.Context, o CursorOptions) cell.Cursor {
	return &cursor{
		reader: reader{ctx: ctx, file: f}, noCache: o.NoCache,
		lower: afterRow(o.Rows.PrevEndRow), upper: afterRow(o.Rows.EndRow),
	}
}

type cursor struct {
	reader
	lower, upper []byte
	noCache      bool
	closed       bool
	sections     cell.Cursor // nil before the first Seek
}

func (c *cursor) Seek(b cell.Bounds) {
	if c.err != nil || c.closed {
		return
	}
	if err := c.prepare(); err != nil {
		_ = c.fail(err) // reported by Err
		return
	}
	if bytes.Compare(c.lower, b.Lower) > 0 {
		b.Lower = c.lower
	}
	if c.upper != nil && (b.Upper == nil || bytes.Compare(c.upper, b.Upper) < 0) {
		b.Upper = c.upper
	}
	c.sections.Seek(b)
}

func (c *cursor) prepare() error {
	// Holding the object even if all is cached lets the cursor outlive the file's name.
	if err := c.hold(); err != nil || c.sections != nil {
		return err
	}
	t, err := c.trailer()
	if err != nil {
		return err
	}
	sections := make([]cell.Cursor, len(t.sections))
	for i := range sections {
		sections[i] = &sectionCursor{reader: &c.reader, section: &t.sections[i], noCache: c.noCache}
	}
	c.sections = merge.New(sections...)
	return nil
}

func (c *cursor) Next() (key, value []byte) {
	if c.sections == nil || c.err != nil {
		return nil, nil
	}
	return c.sections.Next()
}

func (c *cursor) Err() error { return c.err }

func (c *cursor) Close() {
	if c.sections != nil {
		c.sections.Close()
	}
	c.sections, c.closed = nil, true
	c.close()
}

// sectionCursor reads one section.
type sectionCursor struct {
	reader  *reader
	section *section
	noCache bool

	index      *blockIndex
	filterPart *filterPart
	filter     []byte

	active       bool   // there may be more entries within bounds
	lower, upper []byte // lower is nil once passed
	nearUpper    bool   // the block may reach upper
	sinceSeek    int    // blocks entered

	entries blockReader
	block   *item
	number  int // of block

	window      *[]byte // stored blocks, from windowStart on
	windowStart int64
	// ahead is how much of a remote object the scan last asked for.
	ahead int64
}

func (c *sectionCursor) Seek(b cell.Bounds) {
	c.active, c.lower, c.upper, c.sinceSeek, c.ahead = false, b.Lower, b.Upper, 0, 0
	if !c.section.overlaps(b.Lower, b.Upper) || !c.section.mayHaveAny(b.Families) {
		return
	}
	if err := c.seek(b.Row); err != nil {
		c.fail(err)
	}
}

func (c *sectionCursor) seek(row []byte) (err error) {
	if row != nil {
		if may, err := c.mayHoldRow(row); !may {
			return err
		}
	}
	if c.index == nil {
		if c.index, err = c.reader.index(c.section); err != nil {
			return err
		}
	}
	number := c.index.find(c.lower)
	if number == c.index.blocks() {
		return nil
	}
	if err := c.enter(number); err != nil {
		return err
	}
	if !c.entries.seekNear(c.lower) {
		return c.malformed()
	}
	c.active = true
	return nil
}

func (c *sectionCursor) mayHoldRow(row []byte) (bool, error) {
	if part := c.section.filterFor(row); part != c.filterPart {
		filter, err := c.reader.filter(part)
		if err != nil {
			return false, err
		}
		c.filterPart, c.filter = part, filter
	}
	return filterMayHold(c.filter, row), nil
}

func (c *sectionCursor) Next() (key, value []byte) {
	for c.active {
		if c.entries.done() {
			c.advance()
			continue
		}
		if !c.entries.next() {
			c.fail(c.malformed())
			break
		}
		if key = c.entries.cellKey(); key == nil {
			c.fail(c.malformed())
			break
		}
		if c.lower != nil {
			if bytes.Compare(key, c.lower) < 0 {
				continue
			}
			c.lower = nil
		}
		if c.nearUpper && bytes.Compare(key, c.upper) >= 0 {
			c.active = false
			break
		}
		return key, c.entries.value
	}
	return nil, nil
}

// advance moves to the next block, unless that is surely out of bounds.
func (c *sectionCursor) advance() {
	if c.number+1 == c.index.blocks() || c.nearUpper && !mayRepeatBelow(c.index.limit(c.number), c.upper) {
		c.active = false
	} else if err := c.enter(c.number + 1); err != nil {
		c.fail(err)
	}
}

// mayRepeatBelow reports whether a stored key above limit, which is at or above
// upper, can fall below upper by losing its repeat number. Such a key would be a
// prefix of both.
func mayRepeatBelow(limit, upper []byte) bool {
	n := sharedLen(limit, upper)
	return n >= minKeyLen && n >= len(limit)-repeatLen
}

// enter moves to the beginning of a block.
func (c *sectionCursor) enter(number int) error {
	if c.block == nil || number != c.number {
		if err := c.load(number); err != nil {
			c.dropBlock()
			return err
		}
		c.number = number
	}
	c.sinceSeek++
	c.nearUpper = c.upper != nil && bytes.Compare(c.index.limit(number), c.upper) >= 0
	if !c.entries.reset(c.block.data) {
		return c.malformed()
	}
	return nil
}

func (c *sectionCursor) load(number int) (err error) {
	if err := c.reader.ctx.Err(); err != nil {
		return err
	}
	start, end := c.index.offsets[number], c.index.offsets[number+1]
	if c.window == nil || start < c.windowStart || end > c.windowStart+int64(len(*c.window)) {
		if !c.noCache {
			if block := c.reader.cached(start); block != nil {
				c.dropBlock()
				c.block = block
				return nil
			}
		}
		if !c.resume(start) {
			if err := c.readWindow(number); err != nil {
				return err
			}
		}
	}
	if c.block == nil || c.block.refs.Load() > 1 { // otherwise nobody else has it
		c.dropBlock()
		c.block = newBlock()
	}
	if c.block.data, err = unpackBlock(c.block.data, (*c.window)[start-c.windowStart:end-c.windowStart], start); err != nil {
		return err
	}
	if file := c.reader.file; !c.noCache && (c.sinceSeek < seekBlocks || c.reader.isRemote()) {
		file.cache.put(file, start, c.block, int64(cap(c.block.data)), probation)
	}
	return nil
}

// readWindow reads a block and, in a scan, about as much after it as has been
// read since the Seek.
func (c *sectionCursor) readWindow(number int) error {
	offsets := c.index.offsets
	start, last := offsets[number], number
	if c.sinceSeek >= seekBlocks || c.ahead > 0 {
		ahead := min(max(start-offsets[number-c.sinceSeek], minReadAheadBytes), maxReadAheadBytes)
		if c.reader.isRemote() {
			c.ahead = min(max(2*c.ahead, minRemoteAheadBytes), maxRemoteAheadBytes)
			ahead = c.ahead
		}
		for last+1 < c.index.blocks() && offsets[last+2]-start <= ahead &&
			(c.upper == nil || bytes.Compare(c.index.limit(last), c.upper) < 0) {
			last++
		}
	}
	if c.window == nil {
		c.window = readBuffers.Get().(*[]byte)
	}
	size := int(offsets[last+1] - start)
	if size > cap(*c.window) || cap(*c.window) > maxPooledBytes {
		*c.window = fit(*c.window, size)
	}
	*c.window, c.windowStart = (*c.window)[:size], start
	err := c.reader.readAt(*c.window, start)
	if err != nil {
		*c.window = (*c.window)[:0]
	}
	return err
}

// park leaves the unread part of a remote window in the cache. A scan has a new
// cursor for each batch, and would otherwise fetch that part again, starting small.
func (c *sectionCursor) park() {
	if c.noCache || c.block == nil || c.window == nil || !c.reader.isRemote() {
		return
	}
	next := c.index.offsets[c.number+1]
	if read := next - c.windowStart; read >= 0 && read < int64(len(*c.window)) {
		rest := &item{data: bytes.Clone((*c.window)[read:]), ahead: c.ahead}
		c.reader.file.cache.put(c.reader.file, parkedAt(next), rest, int64(cap(rest.data)), probation)
	}
}

// resume takes over a parked window that begins with the block at start.
func (c *sectionCursor) resume(start int64) bool {
	if c.noCache || !c.reader.isRemote() {
		return false
	}
	rest := c.reader.file.cache.take(c.reader.file, parkedAt(start))
	if rest != nil {
		c.window, c.windowStart, c.ahead = new(rest.data), start, rest.ahead
	}
	return rest != nil
}

// parkedAt keeps a window's place in the cache apart from that of its first block.
func parkedAt(start int64) int64 { return -start - 1 }

func (c *sectionCursor) malformed() error { return malformedBlock(c.index.offsets[c.number]) }

func (c *sectionCursor) fail(err error) {
	c.active = false
	_ = c.reader.fail(err) // reported by Err
}

func (c *sectionCursor) dropBlock() {
	if c.block != nil {
		c.block.unref()
		c.block = nil
	}
}

func (c *sectionCursor) Err() error { return c.reader.err }

func (c *sectionCursor) Close() {
	c.park()
	c.dropBlock()
	if c.window != nil && cap(*c.window) <= maxPooledBytes {
		readBuffers.Put(c.window)
	}
	c.active, c.window = false, nil
}
