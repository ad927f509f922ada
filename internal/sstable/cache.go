package sstable

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// Cache holds what files share: blocks, indexes, filters and trailers within
// one limit of bytes, and idle open objects within another. What a cursor is
// reading stays in memory until it moves on, even if evicted. It is safe for
// concurrent use.
type Cache struct {
	maxIdle int
	closers sync.WaitGroup

	mu       sync.Mutex // guards the rest, and the mutable fields of File, handle and item
	capacity int64
	queues   [queueCount]queue
	idle     list.List // of *handle, most recently used first
	closed   bool
}

// A block is on probation until it is used a second time, so blocks that are
// read once displace mostly each other. Metadata is dear to load, and goes last.
const (
	probation = iota
	proven
	metadata
	queueCount
)

// itemOverhead is charged for an item's own fields and its map entry.
const itemOverhead = 160

// item is a part of a file: checked and decoded, unless it is a parked window.
type item struct {
	data    []byte // a block, a filter or a parked window
	ahead   int64  // of a parked window's cursor
	index   *blockIndex
	trailer *trailer

	// refs counts the users of a block, the cache among them. Blocks are
	// reused; metadata is left to the garbage collector.
	refs atomic.Int32

	file       *File
	offset     int64
	charge     int64
	queue      int
	prev, next *item
}

// maxPooledBytes keeps the buffers of unusually large entries out of the pools.
const maxPooledBytes = 1 << 20

var blockPool = sync.Pool{New: func() any { return new(item) }}

func newBlock() *item {
	b := blockPool.Get().(*item)
	b.refs.Store(1)
	return b
}

func (b *item) unref() {
	if b.refs.Add(-1) == 0 && cap(b.data) <= maxPooledBytes {
		blockPool.Put(b)
	}
}

// queue is a ring of items, from root.next, the newest, to root.prev.
type queue struct {
	root  item
	bytes int64
}

// NewCache returns a cache of blockBytes that keeps at most maxOpenFiles idle
// files open. Files in use do not count.
func NewCache(blockBytes int64, maxOpenFiles int) *Cache {
	c := &Cache{capacity: max(blockBytes, 0), maxIdle: max(maxOpenFiles, 0)}
	for i := range c.queues {
		root := &c.queues[i].root
		root.prev, root.next = root, root
	}
	return c
}

// SetBlockBytes changes the limit of bytes, evicting at once if need be.
func (c *Cache) SetBlockBytes(blockBytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.capacity = max(blockBytes, 0)
		c.evictLocked()
	}
}

// Close empties the cache and closes idle files. Open cursors may finish, and
// close their files when they do.
func (c *Cache) Close() {
	c.mu.Lock()
	c.closed, c.capacity = true, 0
	c.evictLocked()
	c.closeIdleLocked(0)
	c.mu.Unlock()
	c.closers.Wait()
}

// get returns the item at an offset of f, or nil. The caller unrefs a block.
func (c *Cache) get(f *File, offset int64) *item {
	c.mu.Lock()
	defer c.mu.Unlock()
	it := f.items[offset]
	if it == nil {
		return nil
	}
	c.unlinkLocked(it)
	if it.queue != metadata {
		it.queue = proven
		it.refs.Add(1)
	}
	c.linkLocked(it)
	return it
}

// take removes the item at an offset of f, and gives it to the caller for good.
func (c *Cache) take(f *File, offset int64) *item {
	c.mu.Lock()
	defer c.mu.Unlock()
	it := f.items[offset]
	if it != nil {
		it.refs.Add(1) // keeps it out of the pool
		c.removeLocked(it)
	}
	return it
}

// put offers an item that takes size bytes. The caller keeps its reference.
func (c *Cache) put(f *File, offset int64, it *item, size int64, queue int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	limit := c.capacity
	if queue != metadata {
		limit /= 4 // one huge cell should not empty the cache
	}
	if f.closed || size+itemOverhead > limit || f.items[offset] != nil {
		return
	}
	if f.items == nil {
		f.items = make(map[int64]*item)
	}
	it.file, it.offset, it.charge, it.queue = f, offset, size+itemOverhead, queue
	it.refs.Add(1)
	f.items[offset] = it
	c.linkLocked(it)
	c.evictLocked()
}

func (c *Cache) linkLocked(it *item) {
	q := &c.queues[it.queue]
	it.prev, it.next = &q.root, q.root.next
	it.prev.next, it.next.prev = it, it
	q.bytes += it.charge
}

func (c *Cache) unlinkLocked(it *item) {
	it.prev.next, it.next.prev = it.next, it.prev
	it.prev, it.next = nil, nil
	c.queues[it.queue].bytes -= it.charge
}

func (c *Cache) removeLocked(it *item) {
	c.unlinkLocked(it)
	if delete(it.file.items, it.offset); len(it.file.items) == 0 {
		it.file.items = nil // a map never shrinks
	}
	if it.file = nil; it.queue != metadata {
		it.unref()
	}
}

func (c *Cache) usedLocked() int64 {
	return c.queues[probation].bytes + c.queues[proven].bytes + c.queues[metadata].bytes
}

// evictLocked leaves an eighth of the cache to blocks on probation, so that they
// have time to prove themselves, and up to three quarters to metadata.
func (c *Cache) evictLocked() {
	for c.usedLocked() > c.capacity {
		victim := proven
		switch {
		case c.queues[probation].bytes > c.capacity/8:
			victim = probation
		case c.queues[metadata].bytes > c.capacity/4*3 || c.queues[proven].bytes == 0:
			victim = metadata
		}
		c.removeLocked(c.queues[victim].root.prev)
	}
}
