package memtable

import (
	"bytes"
	"encoding/binary"
	"sync"
	"sync/atomic"
)

// entry stands for a record in an index. It has no pointers for the garbage
// collector to follow.
type entry struct {
	// prefix is the eight bytes of the key after those that its whole run
	// shares. It settles most comparisons without a visit to the arena.
	prefix uint64
	place  place
}

// prefixOf returns the first eight bytes of b, padded with zeros.
func prefixOf(b []byte) uint64 {
	if len(b) >= 8 {
		return binary.BigEndian.Uint64(b)
	}
	var padded [8]byte
	copy(padded[:], b)
	return binary.BigEndian.Uint64(padded[:])
}

func sharedLen(a, b []byte) int {
	n := min(len(a), len(b))
	for i := range n {
		if a[i] != b[i] {
			return i
		}
	}
	return n
}

// rebase converts a run's prefixes to begin earlier in the key. The bytes that
// come into view are ones the run shares, so no key has to be read.
type rebase struct {
	high  uint64
	shift uint
}

// rebaseTo is for a run whose keys share shared, to skip only skip bytes.
func rebaseTo(shared []byte, skip int) rebase {
	return rebase{prefixOf(shared[skip:]), 8 * uint(len(shared)-skip)}
}

func (r rebase) apply(prefix uint64) uint64 { return r.high | prefix>>r.shift }

// pageEntries is the unit in which index memory is reused. Without reuse,
// merging would make more garbage than there is data.
const pageEntries = 256

var pagePool = sync.Pool{New: func() any { return new([pageEntries]entry) }}

// run is a sorted, immutable, non-empty list of entries.
type run struct {
	refs   atomic.Int64
	pages  [][]entry // all full but the last
	len    int
	shared []byte // begins every key; points into the arena
}

// newRun returns a run with one reference, for the caller to fill.
func newRun(n int) *run {
	r := &run{len: n, pages: make([][]entry, 0, (n+pageEntries-1)/pageEntries)}
	r.refs.Store(1)
	for ; n > pageEntries*3/4; n -= pageEntries {
		r.pages = append(r.pages, pagePool.Get().(*[pageEntries]entry)[:min(n, pageEntries)])
	}
	if n > 0 {
		r.pages = append(r.pages, make([]entry, n))
	}
	return r
}

// sortedRun returns a run of a few records, which are given oldest first.
func sortedRun(c chunks, places []place) *run {
	r := newRun(len(places))
	r.shared = c.key(places[0])
	for _, at := range places[1:] {
		r.shared = r.shared[:sharedLen(r.shared, c.key(at))]
	}
	sorted := r.pages[0]
	for i, at := range places {
		key := c.key(at)
		prefix := prefixOf(key[len(r.shared):])
		for ; i > 0; i-- {
			before := sorted[i-1]
			if before.prefix < prefix || before.prefix == prefix && bytes.Compare(c.key(before.place), key) < 0 {
				break
			}
			sorted[i] = before
		}
		sorted[i] = entry{prefix, at}
	}
	return r
}

func (r *run) unref() {
	if r.refs.Add(-1) > 0 {
		return
	}
	for _, page := range r.pages {
		if cap(page) == pageEntries {
			pagePool.Put((*[pageEntries]entry)(page[:pageEntries]))
		}
	}
	r.pages = nil
}

func (r *run) at(i int) entry { return r.pages[uint(i)/pageEntries][uint(i)%pageEntries] }

// search returns the index of the first key that is not below bound.
func (r *run) search(c chunks, bound []byte) int {
	if !bytes.HasPrefix(bound, r.shared) {
		if bytes.Compare(bound, r.shared) < 0 {
			return 0
		}
		return r.len
	}
	prefix := prefixOf(bound[len(r.shared):])
	low, high := 0, r.len
	for low < high {
		mid := (low + high) / 2
		if e := r.at(mid); e.prefix < prefix || e.prefix == prefix && bytes.Compare(c.key(e.place), bound) < 0 {
			low = mid + 1
		} else {
			high = mid
		}
	}
	return low
}

// mergeInput is what is left of one side of a merge.
type mergeInput struct {
	page   []entry
	later  [][]entry
	rebase rebase
}

// more reports whether entries are left, and if so makes page begin with one.
func (in *mergeInput) more() bool {
	if len(in.page) == 0 && len(in.later) > 0 {
		in.page, in.later = in.later[0], in.later[1:]
	}
	return len(in.page) > 0
}

// drain moves entries of the current page to out, and returns how many.
func (in *mergeInput) drain(out []entry) int {
	n := min(len(out), len(in.page))
	for i, e := range in.page[:n] {
		out[i] = entry{in.rebase.apply(e.prefix), e.place}
	}
	in.page = in.page[n:]
	return n
}

// mergeRuns returns a new run of both. Of identical keys, newer's come first.
func mergeRuns(c chunks, newer, older *run) *run {
	merged := newRun(newer.len + older.len)
	skip := sharedLen(newer.shared, older.shared)
	merged.shared = older.shared[:skip]
	a := mergeInput{later: newer.pages, rebase: rebaseTo(newer.shared, skip)}
	b := mergeInput{later: older.pages, rebase: rebaseTo(older.shared, skip)}
	for _, page := range merged.pages {
		mergeInto(page, c, &a, &b)
	}
	return merged
}

// mergeInto fills out with the next entries of newer and older.
func mergeInto(out []entry, c chunks, newer, older *mergeInput) {
	for len(out) > 0 {
		switch {
		case !older.more():
			newer.more()
			out = out[newer.drain(out):]
		case !newer.more():
			out = out[older.drain(out):]
		default:
			out = out[interleave(out, newer, older):]
			if len(out) > 0 && len(newer.page) > 0 && len(older.page) > 0 { // the prefixes tie
				first := newer
				if bytes.Compare(c.key(older.page[0].place), c.key(newer.page[0].place)) < 0 {
					first = older
				}
				out = out[first.drain(out[:1]):]
			}
		}
	}
}

// interleave merges until out is full, a page ends or two prefixes tie, and
// returns how many entries it moved. It picks by masking, since a branch on
// random keys would be mispredicted every other time.
func interleave(out []entry, a, b *mergeInput) int {
	as, bs, ra, rb := a.page, b.page, a.rebase, b.rebase
	rebased := ra.shift|rb.shift != 0
	var i, j uint
	for i < uint(len(as)) && j < uint(len(bs)) && i+j < uint(len(out)) {
		x, y := as[i], bs[j]
		if rebased {
			x.prefix, y.prefix = ra.apply(x.prefix), rb.apply(y.prefix)
		}
		if x.prefix == y.prefix {
			break
		}
		var takeY uint
		if y.prefix < x.prefix {
			takeY = 1
		}
		mask := -uint64(takeY)
		out[i+j] = entry{x.prefix ^ (x.prefix^y.prefix)&mask, x.place ^ (x.place^y.place)&place(mask)}
		i, j = i+1-takeY, j+takeY
	}
	a.page, b.page = as[i:], bs[j:]
	return int(i + j)
}
