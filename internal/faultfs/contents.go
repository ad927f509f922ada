package faultfs

import (
	"math/rand/v2"
	"slices"
)

const sectorBytes = 512

// A sector never changes once it is in an image, so copies share it. Nil reads
// as zeros.
type sector [sectorBytes]byte

// image is a file's bytes. Those past size are zero.
type image struct {
	sectors []*sector
	size    int64
}

func (im image) clone() image { return image{slices.Clone(im.sectors), im.size} }

func (im *image) grow(size int64) {
	im.size = max(im.size, size)
	missing := int((im.size+sectorBytes-1)/sectorBytes) - len(im.sectors)
	im.sectors = append(im.sectors, make([]*sector, missing)...)
}

func (im image) read(p []byte, off int64) int {
	p = p[:max(0, min(int64(len(p)), im.size-off))]
	var zeros sector
	for done := 0; done < len(p); {
		at := off + int64(done)
		s := im.sectors[at/sectorBytes]
		if s == nil {
			s = &zeros
		}
		done += copy(p[done:], s[at%sectorBytes:])
	}
	return len(p)
}

// sectorWrite is one version of one sector.
type sectorWrite struct {
	index int64
	data  *sector
	end   int64 // the file is at least this long once data is in it
}

func (im *image) apply(w sectorWrite) {
	im.grow(w.end)
	im.sectors[w.index] = w.data
}

// contents is a file as readers see it and as the disk holds it.
type contents struct {
	current, durable image
	truncated        bool          // since the last sync
	dirty            []sectorWrite // since the last sync or truncation, oldest first
}

func (c *contents) clone() contents {
	return contents{c.current.clone(), c.durable.clone(), c.truncated, slices.Clone(c.dirty)}
}

func (c *contents) truncate() {
	c.current, c.truncated, c.dirty = image{}, true, nil
}

func (c *contents) write(p []byte, off int64) {
	if len(p) == 0 {
		return
	}
	c.current.grow(off + int64(len(p)))
	for len(p) > 0 {
		index, data := off/sectorBytes, new(sector)
		if old := c.current.sectors[index]; old != nil {
			*data = *old
		}
		n := copy(data[off%sectorBytes:], p)
		c.current.sectors[index] = data
		c.dirty = append(c.dirty, sectorWrite{index, data, min(c.current.size, (index+1)*sectorBytes)})
		p, off = p[n:], off+int64(n)
	}
}

func (c *contents) sync() {
	if c.truncated {
		c.durable = image{}
	}
	c.durable.grow(c.current.size)
	for _, w := range c.dirty {
		c.durable.apply(w)
	}
	c.truncated, c.dirty = false, nil
}

// crash keeps some of what is unsynced, and forgets the rest.
func (c *contents) crash(rng *rand.Rand) {
	truncationLost := c.truncated && rng.IntN(2) == 0
	if !truncationLost {
		if c.truncated {
			c.durable = image{}
		}
		survives := pickSurvivors(rng, len(c.dirty))
		for i, w := range c.dirty {
			if survives(i) {
				c.durable.apply(w)
			}
		}
		if rng.IntN(2) == 0 {
			c.durable.grow(c.current.size) // the length got there without the data
		}
	}
	*c = contents{current: c.durable.clone(), durable: c.durable}
}
