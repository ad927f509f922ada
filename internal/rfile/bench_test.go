package rfile

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"tabletd/cell"
)

// ingestContent has the shape of Accumulo's continuous ingest, in cells of 107 bytes.
// With groups, a row has a cell in each of four.
func ingestContent(grouped bool) (c content) {
	const cells = 100_000
	random := rand.New(rand.NewPCG(1, 2))
	if grouped {
		c.groups = []namedGroup{{"a", fields("0000")}, {"b", fields("0001")}, {"c", fields("0002")}}
	}
	var row []byte
	for i := range cells {
		family := i % 4
		if !grouped {
			family = random.IntN(1 << 15)
		}
		if !grouped || family == 0 {
			row = fmt.Appendf(nil, "%016x", random.Int64())
		}
		c.entries = append(c.entries, cell.Entry{
			Key:   cell.Key{Row: row, Family: fmt.Appendf(nil, "%04x", family), Qualifier: fmt.Appendf(nil, "%04x", random.IntN(1<<15)), Timestamp: 1.7e12 + int64(i)},
			Value: fmt.Appendf(nil, "0c5a7f7e-35d1-4b3e-9a60-5f1f2b7c8d90:%016x:%016x:%012x", i, random.Int64(), random.Int64N(1<<48)),
		})
	}
	sortEntries(c.entries)
	return c
}

func reportCells(b *testing.B, c content) {
	b.ReportMetric(float64(b.N*len(c.entries))/b.Elapsed().Seconds(), "cells/s")
}

func BenchmarkRead(b *testing.B) {
	for _, grouped := range []bool{false, true} {
		c := ingestContent(grouped)
		for _, codec := range WriteCodecs() {
			b.Run(fmt.Sprintf("groups=%d/%s", len(c.groups)+1, codec), func(b *testing.B) {
				data := c.write(b, WriterOptions{Codec: codec})
				b.ReportAllocs()
				for b.Loop() {
					r, n := open(b, data).Reader(cell.Extent{}), 0
					for r.Next() != nil {
						n++
					}
					if r.Err() != nil || n != len(c.entries) {
						b.Fatalf("read %d cells: %v", n, r.Err())
					}
				}
				reportCells(b, c)
			})
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	c := ingestContent(false)
	for _, codec := range WriteCodecs() {
		b.Run(codec, func(b *testing.B) {
			b.ReportAllocs()
			var written Written
			for b.Loop() {
				w, err := NewWriter(io.Discard, WriterOptions{Codec: codec})
				must(b, err)
				for i := range c.entries {
					must(b, w.Add(&c.entries[i]))
				}
				written, err = w.Finish()
				must(b, err)
			}
			reportCells(b, c)
			b.ReportMetric(float64(written.Bytes)/float64(written.Entries), "stored-B/cell")
		})
	}
}
