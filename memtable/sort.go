package memtable

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"
)

// insertionSortMax is where counting into 256 buckets stops paying.
const insertionSortMax = 24

// radixSort sorts on the highest eight bits in which the prefixes differ, then
// each bucket likewise. Only entries whose prefixes tie have their keys read.
func (b *Batch) radixSort(entries []entry) {
	if len(entries) <= insertionSortMax {
		b.insertionSort(entries)
		return
	}
	var differing uint64
	for _, e := range entries {
		differing |= e.prefix ^ entries[0].prefix
	}
	if differing == 0 {
		slices.SortFunc(entries, b.compareKeys)
		return
	}
	shift := uint(max(bits.Len64(differing)-8, 0)) & 63

	var next [256]int
	for _, e := range entries {
		next[byte(e.prefix>>shift)]++
	}
	start := 0
	for i := range next {
		next[i], start = start, start+next[i]
	}
	spare := b.spare[:len(entries)]
	for _, e := range entries {
		bucket := byte(e.prefix >> shift)
		spare[next[bucket]] = e
		next[bucket]++
	}
	copy(entries, spare)

	start = 0
	for _, end := range &next {
		if end-start > 1 {
			b.radixSort(entries[start:end])
		}
		start = end
	}
}

func (b *Batch) insertionSort(entries []entry) {
	for i := 1; i < len(entries); i++ {
		e, j := entries[i], i
		for ; j > 0; j-- {
			before := entries[j-1]
			if before.prefix < e.prefix || before.prefix == e.prefix && b.compareKeys(before, e) < 0 {
				break
			}
			entries[j] = before
		}
		entries[j] = e
	}
}

// compareKeys puts the later of two identical keys first.
func (b *Batch) compareKeys(x, y entry) int {
	if c := bytes.Compare(b.key(x.place), b.key(y.place)); c != 0 {
		return c
	}
	return cmp.Compare(y.place, x.place)
}
