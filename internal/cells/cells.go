// Package cells makes the data of bench/ and of `tabletd bench`, sends it, and checks what comes back.
//
// Invariant: a cell depends on its number and its set's options alone, so every
// peer, in any process or language, can make the same cells in any order.
//
// The package holds no locks.
package cells

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"tabletd/cell"
)

// The shape of a cell of Accumulo's continuous ingest.
const (
	rowBytes    = 16
	ColumnBytes = 4 // of the family, and of the qualifier
	valueBytes  = 70
	// Bytes is the size of a cell's fields, with no prefix, label or timestamp.
	Bytes = rowBytes + 2*ColumnBytes + valueBytes

	// PerBatch is how many cells are written, or rows looked up, at once.
	PerBatch = 1000

	rowPrefix      = "com.example.www/"
	ingester       = "3f2b8c1e-7a54-4d09-b6e3-91c0d5a8f247"
	firstTimestamp = 1_700_000_000_000
	// pickStride is a prime above any count of cells, so its multiples repeat none.
	pickStride = 2654435761
)

// Set is the cells numbered from First, each in a row of its own.
type Set struct {
	First, Count int
	// Prefixed starts every row with the same 16 bytes.
	Prefixed bool
	// Labels is how many different labels the cells have; zero is none.
	Labels int
	// Among, if not zero, scatters the numbers over [0, Among).
	Among int
}

// Pick returns count different cells, of all ages, from a set that starts at
// zero. It leaves out the first skip picks.
func (s Set) Pick(skip, count int) Set {
	s.First, s.Count, s.Among = skip, min(count, s.Count), s.Count
	return s
}

// Authorizations returns what a reader needs to see every cell.
func (s Set) Authorizations() [][]byte {
	if s.Labels == 0 {
		return nil
	}
	all := [][]byte{[]byte("staff")}
	for i := range s.Labels {
		all = append(all, fmt.Appendf(nil, "team%02d", i))
	}
	return all
}

// Splits returns the rows that cut unprefixed cells into even parts.
func Splits(parts int) [][]byte {
	rows := make([][]byte, parts-1)
	for i := range rows {
		rows[i] = fmt.Appendf(nil, "%016x", math.MaxUint64/uint64(parts)*uint64(i+1))
	}
	return rows
}

// Generator makes batches of a set's cells, with no allocation.
type Generator struct {
	set       Set
	mutations []cell.Mutation
	labels    [][]byte
}

// NewGenerator returns a generator of batches of up to size cells.
func NewGenerator(s Set, size int) *Generator {
	g := &Generator{set: s, mutations: make([]cell.Mutation, size)}
	for i := range s.Labels {
		g.labels = append(g.labels, fmt.Appendf(nil, "staff&(team%02d|audit)", i))
	}
	row := make([]byte, rowBytes)
	if s.Prefixed {
		row = slices.Concat([]byte(rowPrefix), row)
	}
	template := fmt.Appendf(nil, "%s%08x%s:%016x:%016x", row, 0, ingester, 0, 0)
	memory := slices.Repeat(template, size)
	take := func(n int) (field []byte) {
		field, memory = memory[:n:n], memory[n:]
		return field
	}
	updates := make([]cell.Update, size)
	for i := range updates {
		g.mutations[i] = cell.Mutation{Row: take(len(row)), Updates: updates[i : i+1]}
		updates[i] = cell.Update{Family: take(ColumnBytes), Qualifier: take(ColumnBytes), Value: take(valueBytes), HasTimestamp: true}
	}
	return g
}

// Batch returns the set's cells from an offset on, valid until the next call.
func (g *Generator) Batch(offset int) []cell.Mutation {
	batch := g.mutations[:min(len(g.mutations), g.set.Count-offset)]
	for i := range batch {
		n := uint64(g.set.First + offset + i)
		if g.set.Among > 0 {
			n = n * pickStride % uint64(g.set.Among)
		}
		row, u := batch[i].Row, &batch[i].Updates[0]
		id := scramble(n)
		putHex(row[len(row)-rowBytes:], id)
		random := scramble(id)
		column := hexDigits(uint32(random) & 0x7fff7fff)
		binary.BigEndian.PutUint32(u.Family, uint32(column>>32))
		binary.BigEndian.PutUint32(u.Qualifier, uint32(column))
		putHex(u.Value[len(ingester)+1:], n)
		putHex(u.Value[valueBytes-rowBytes:], scramble(n-1))
		u.Timestamp = firstTimestamp + int64(n/PerBatch)
		if g.labels != nil {
			u.Visibility = g.labels[(random>>32)%uint64(len(g.labels))]
		}
	}
	return batch
}

// scramble is SplitMix64's output for a step. It is one to one, so rows never repeat.
func scramble(n uint64) uint64 {
	n = (n + 1) * 0x9e3779b97f4a7c15
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}

func putHex(dst []byte, n uint64) {
	binary.BigEndian.PutUint64(dst, hexDigits(uint32(n>>32)))
	binary.BigEndian.PutUint64(dst[8:], hexDigits(uint32(n)))
}

// hexDigits formats eight digits at once: time spent here would pull every ratio toward 1.
func hexDigits(n uint32) uint64 {
	const ones = 0x0101010101010101
	x := uint64(n)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	x = (x | x<<4) & (0x0f * ones)
	letters := (x + 6*ones) >> 4 & ones
	return x + '0'*ones + letters*('a'-'0'-10)
}
