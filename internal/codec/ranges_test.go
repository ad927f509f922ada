package codec

import (
	"math/rand/v2"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

// wantBatchScanner checks the direct decoding of data against the generated one.
func wantBatchScanner(t *testing.T, p Protocol, data []byte, generated *proxy.AccumuloProxyCreateBatchScannerArgs) {
	t.Helper()
	want := *generated
	var wantRanges []cell.Range
	if want.Options != nil && want.Options.Ranges != nil {
		wantRanges = []cell.Range{}
		for _, r := range want.Options.Ranges {
			wantRanges = append(wantRanges, RangeFromProxy(r))
		}
		want.Options = new(*want.Options)
		want.Options.Ranges = []*proxy.Range{}
	}
	frame := append([]byte{}, data...)
	args, ranges, count, err := DecodeCreateBatchScanner(p, frame, len(frame))
	must(t, err)
	clear(frame)
	wantEqual(t, args, &want)
	wantEqual(t, ranges, wantRanges)
	wantEqual(t, count, len(wantRanges))
}

func TestBatchScannerMatchesGeneratedCode(t *testing.T) {
	type args = proxy.AccumuloProxyCreateBatchScannerArgs
	eachProtocol(t, func(t *testing.T, p Protocol, r *rand.Rand) {
		key := func() record { return muddle(r, field{1, randomText(r)}, field{3, "q"}, field{5, randomTime(r)}) }
		for range 100 {
			var ranges list
			for range r.IntN(20) {
				ranges = append(ranges, muddle(r, field{1, key()}, field{2, r.IntN(2) == 0}, field{3, key()}, field{4, r.IntN(2) == 0}))
			}
			options := muddle(r, field{2, ranges}, field{3, list{record{{1, "family"}}}}, field{5, int32(4)})
			data := encode(p, muddle(r, field{1, "credential"}, field{2, "t"}, field{3, options}))
			want := readBoth[args](t, p, data)
			wantBatchScanner(t, p, data, want)

			if want.Options != nil && len(want.Options.Ranges) > 0 {
				sent := len(want.Options.Ranges)
				rest, kept, count, err := DecodeCreateBatchScanner(p, data, sent-1)
				must(t, err)
				wantEqual(t, []int{len(kept), count}, []int{0, sent})
				wantEqual(t, rest.Options.Columns, want.Options.Columns)
			}

			data, err := AppendCreateBatchScanner(nil, p, want)
			must(t, err)
			wantEqual(t, readBoth[args](t, p, data), readBoth[args](t, p, libraryWrite(t, p, want)))
		}
	})
}
