package codec

import (
	"fmt"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

const batch = 1000

// steps returns the direct paths, each over one batch of ingest-shaped cells.
func steps(t testing.TB, p Protocol) map[string]func() {
	mutations, entries := make([]cell.Mutation, batch), make([]cell.Entry, batch)
	for i := range batch {
		row, column, value := fmt.Appendf(nil, "%016x", i), []byte("abcd"), make([]byte, 70)
		mutations[i] = cell.Mutation{Row: row, Updates: []cell.Update{{Family: column, Qualifier: column, Value: value}}}
		entries[i] = cell.Entry{Key: cell.Key{Row: row, Family: column, Qualifier: column, Timestamp: 1 << 40}, Value: value}
	}
	var args, result []byte
	var updates Updates
	var page Page
	var list Entries
	all := map[string]func(){
		"EncodeUpdates": func() { args = AppendUpdateAndFlush(args[:0], p, nil, "t", mutations) },
		"DecodeUpdates": func() { must(t, updates.DecodeUpdateAndFlush(p, args)) },
		"EncodePage": func() {
			list.encoded, list.ends = list.encoded[:0], list.ends[:0]
			for i := range entries {
				list.Add(&entries[i])
			}
			result = AppendPage(result[:0], p, []Span{list.Span(0, batch)}, true)
		},
		"DecodePage": func() { must(t, page.Decode(p, result)) },
	}
	all["EncodeUpdates"]()
	all["EncodePage"]()
	return all
}

func TestNoAllocationPerCell(t *testing.T) {
	for _, p := range []Protocol{Compact, Binary} {
		for name, step := range steps(t, p) {
			if n := testing.AllocsPerRun(5, step); n > 2 {
				t.Errorf("%s in %v allocates %v times a batch", name, p, n)
			}
		}
	}
}

func BenchmarkCells(b *testing.B) {
	for _, p := range []Protocol{Compact, Binary} {
		for name, step := range steps(b, p) {
			b.Run(name+"/"+p.String(), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					step()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batch), "ns/cell")
			})
		}
	}
}

func BenchmarkBatchScannerRanges(b *testing.B) {
	options := &proxy.BatchScanOptions{}
	for i := range batch {
		options.Ranges = append(options.Ranges, RangeToProxy(cell.RowRange(fmt.Appendf(nil, "%016x", i))))
	}
	args := &proxy.AccumuloProxyCreateBatchScannerArgs{Options: options}
	data := libraryWrite(b, Compact, args)
	b.Run("Encode", func(b *testing.B) {
		buffer := make([]byte, 0, 2*len(data))
		b.ReportAllocs()
		for b.Loop() {
			_, err := AppendCreateBatchScanner(buffer, Compact, args)
			must(b, err)
		}
	})
	b.Run("Decode", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_, _, _, err := DecodeCreateBatchScanner(Compact, data, len(data))
			must(b, err)
		}
	})
	b.Run("DecodeGenerated", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			must(b, Read(Compact, data, new(proxy.AccumuloProxyCreateBatchScannerArgs)))
		}
	})
}
