package codec

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

func eachProtocol(t *testing.T, test func(*testing.T, Protocol, *rand.Rand)) {
	for _, p := range []Protocol{Compact, Binary} {
		t.Run(p.String(), func(t *testing.T) {
			seed := rand.Uint64()
			t.Log("seed", seed)
			test(t, p, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

// library returns Thrift's own protocol over data, with none of this package's code.
func library(p Protocol, data []byte) (thrift.TProtocol, *thrift.TMemoryBuffer) {
	buffer := &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(data)}
	if p == Compact {
		return thrift.NewTCompactProtocolConf(buffer, nil), buffer
	}
	return thrift.NewTBinaryProtocolConf(buffer, nil), buffer
}

func libraryWrite(t testing.TB, p Protocol, value thrift.TStruct) []byte {
	out, buffer := library(p, nil)
	must(t, value.Write(t.Context(), out))
	return buffer.Bytes()
}

// Values for encode, which can write what generated code cannot.
type (
	field struct {
		id    int16
		value any
	}
	record []field
	list   []any
	pairs  [][2]any
)

func typeOf(v any) thrift.TType {
	return map[reflect.Type]thrift.TType{
		reflect.TypeFor[bool](): thrift.BOOL, reflect.TypeFor[int8](): thrift.BYTE, reflect.TypeFor[int16](): thrift.I16,
		reflect.TypeFor[int32](): thrift.I32, reflect.TypeFor[int64](): thrift.I64, reflect.TypeFor[float64](): thrift.DOUBLE,
		reflect.TypeFor[string](): thrift.STRING, reflect.TypeFor[thrift.Tuuid](): thrift.UUID,
		reflect.TypeFor[record](): thrift.STRUCT, reflect.TypeFor[list](): thrift.LIST, reflect.TypeFor[pairs](): thrift.MAP,
	}[reflect.TypeOf(v)]
}

func encode(p Protocol, v any) []byte {
	out, buffer := library(p, nil)
	write(context.Background(), out, v)
	return buffer.Bytes()
}

func write(ctx context.Context, out thrift.TProtocol, v any) {
	switch v := v.(type) {
	case bool:
		_ = out.WriteBool(ctx, v)
	case int8:
		_ = out.WriteByte(ctx, v)
	case int16:
		_ = out.WriteI16(ctx, v)
	case int32:
		_ = out.WriteI32(ctx, v)
	case int64:
		_ = out.WriteI64(ctx, v)
	case float64:
		_ = out.WriteDouble(ctx, v)
	case string:
		_ = out.WriteString(ctx, v)
	case thrift.Tuuid:
		_ = out.WriteUUID(ctx, v)
	case record:
		_ = out.WriteStructBegin(ctx, "")
		for _, f := range v {
			_ = out.WriteFieldBegin(ctx, "", typeOf(f.value), f.id)
			write(ctx, out, f.value)
		}
		_ = out.WriteFieldStop(ctx)
		_ = out.WriteStructEnd(ctx)
	case list:
		_ = out.WriteListBegin(ctx, typeOf(append(v[:len(v):len(v)], record{})[0]), len(v))
		for _, e := range v {
			write(ctx, out, e)
		}
	case pairs:
		first := append(v[:len(v):len(v)], [2]any{"", list{}})[0]
		_ = out.WriteMapBegin(ctx, typeOf(first[0]), typeOf(first[1]), len(v))
		for _, e := range v {
			write(ctx, out, e[0])
			write(ctx, out, e[1])
		}
	}
}

func randomText(r *rand.Rand) string {
	b := make([]byte, []int{0, 1, 5, 127, 128, 300}[r.IntN(6)])
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return string(b)
}

func randomTime(r *rand.Rand) int64 {
	return []int64{0, -1, math.MaxInt64, math.MinInt64, r.Int64()}[r.IntN(5)]
}

// muddle drops some fields, adds unknown and mistyped ones, and shuffles them.
func muddle(r *rand.Rand, fields ...field) record {
	var out record
	for _, f := range fields {
		if r.IntN(10) > 0 {
			out = append(out, f)
		}
	}
	strangers := list{
		true, false, int8(-3), int16(-300), int32(1 << 20), int64(-1 << 40), 2.5, "text", thrift.Tuuid{1},
		list{true, false}, pairs{}, pairs{{int32(1), list{"a"}}}, record{{1, true}, {900, record{}}},
	}
	for range r.IntN(3) {
		out = append(out, field{[]int16{-1, 7, 20, 3000}[r.IntN(4)], strangers[r.IntN(len(strangers))]})
	}
	if r.IntN(4) == 0 {
		out = append(out, field{int16(1 + r.IntN(6)), 2.5})
	}
	r.Shuffle(len(out), func(i, j int) { out[i], out[j] = out[j], out[i] })
	return out
}

func randomCells(r *rand.Rand) pairs {
	var cells pairs
	for i := range r.IntN(20) {
		var updates list
		for range []int{0, 1, 1, 2, 16}[r.IntN(5)] {
			updates = append(updates, muddle(r, field{1, randomText(r)}, field{2, randomText(r)}, field{3, randomText(r)},
				field{4, randomTime(r)}, field{5, randomText(r)}, field{6, r.IntN(2) == 0}))
		}
		cells = append(cells, [2]any{fmt.Sprint(i, "/", randomText(r)), updates})
	}
	return cells
}

func randomPage(r *rand.Rand) record {
	var entries list
	for range r.IntN(20) {
		key := muddle(r, field{1, randomText(r)}, field{2, randomText(r)}, field{3, randomText(r)}, field{4, randomText(r)}, field{5, randomTime(r)})
		entries = append(entries, muddle(r, field{1, key}, field{2, randomText(r)}))
	}
	return record{{0, muddle(r, field{1, entries}, field{2, r.IntN(2) == 0})}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %#v\nwant %#v", got, want)
	}
}

// wantCells checks u against what generated code made of the same bytes.
func wantCells(t testing.TB, u *Updates, cells map[string][]*proxy.ColumnUpdate) {
	t.Helper()
	wantEqual(t, u.HasCells, cells != nil)
	got, want := map[string]any{}, map[string]any{}
	for _, m := range u.Mutations {
		got[string(m.Row)] = m.Updates
	}
	for _, m := range u.Invalid {
		got[string(m.Row)] = m.Err
	}
	if len(got) < len(u.Mutations)+len(u.Invalid) {
		return // generated code keeps only one mutation of a repeated row
	}
	for row, updates := range cells {
		want[row] = expectedUpdates(updates)
	}
	wantEqual(t, got, want)
}

func expectedUpdates(updates []*proxy.ColumnUpdate) any {
	var out []cell.Update
	for _, c := range updates {
		if c.ColFamily == nil {
			return ErrNoFamily
		} else if c.ColQualifier == nil {
			return ErrNoQualifier
		}
		out = append(out, cell.Update{
			Family: c.ColFamily, Qualifier: c.ColQualifier, Visibility: c.ColVisibility, Value: c.Value,
			Timestamp: c.GetTimestamp(), HasTimestamp: c.IsSetTimestamp(), Delete: c.GetDeleteCell(),
		})
	}
	if out == nil {
		return ErrNoUpdates
	}
	return out
}

func wantPage(t testing.TB, page *Page, want *proxy.ScanResult_) {
	t.Helper()
	wantEqual(t, page.More, want.More)
	wantEqual(t, len(page.Entries), len(want.Results))
	for i, kv := range want.Results {
		if kv.Key == nil {
			kv.Key = proxy.NewKey()
		}
		wantEqual(t, page.Entries[i], cell.Entry{Key: *KeyFromProxy(kv.Key), Value: kv.Value})
	}
}

// readBoth decodes with the library alone, and checks that Read agrees.
func readBoth[T any, P interface {
	*T
	thrift.TStruct
}](t *testing.T, p Protocol, data []byte) P {
	t.Helper()
	want, got := P(new(T)), P(new(T))
	in, _ := library(p, data)
	must(t, want.Read(t.Context(), in))
	must(t, Read(p, data, got))
	wantEqual(t, got, want)
	return want
}

func TestDecodingMatchesGeneratedCode(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p Protocol, r *rand.Rand) {
		var u Updates
		var page Page
		for range 100 {
			data := encode(p, muddle(r, field{1, randomText(r)}, field{2, randomText(r)}, field{3, randomCells(r)}))
			flush := readBoth[proxy.AccumuloProxyUpdateAndFlushArgs](t, p, data)
			must(t, u.DecodeUpdateAndFlush(p, data))
			wantEqual(t, []any{u.Credential, string(u.Table)}, []any{flush.Credential, flush.TableName})
			wantCells(t, &u, flush.Cells)

			data = encode(p, muddle(r, field{1, randomText(r)}, field{2, randomCells(r)}))
			update := readBoth[proxy.AccumuloProxyUpdateArgs](t, p, data)
			must(t, u.DecodeUpdate(p, data))
			wantEqual(t, []string{string(u.Writer), string(UpdateWriter(p, data))}, []string{update.Writer, update.Writer})
			wantCells(t, &u, update.Cells)

			data = encode(p, muddle(r, field{1, randomText(r)}, field{2, int32(r.Uint32())}))
			scanner, k, err := DecodeNext(p, data)
			must(t, err)
			wantEqual(t, &proxy.AccumuloProxyNextKArgs{Scanner: string(scanner), K: k}, readBoth[proxy.AccumuloProxyNextKArgs](t, p, data))

			data = encode(p, randomPage(r))
			must(t, page.Decode(p, data))
			wantPage(t, &page, readBoth[proxy.AccumuloProxyNextKResult](t, p, data).Success)
		}
	})
}

func TestEncodingMatchesGeneratedCode(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p Protocol, r *rand.Rand) {
		text := func() []byte { return []byte(randomText(r)) }
		optional := func() []byte { return append([]byte(nil), text()...) }
		for _, n := range []int{0, 1, 14, 15, 127, 128, 300} {
			m := cell.Mutation{Row: text()}
			var updates []*proxy.ColumnUpdate
			list := NewEntries()
			result := &proxy.ScanResult_{More: n%2 == 0}
			for range n {
				c := &proxy.ColumnUpdate{ColFamily: text(), ColQualifier: text(), ColVisibility: optional(), Value: optional()}
				if r.IntN(2) == 0 {
					c.Timestamp = new(randomTime(r))
				}
				if r.IntN(2) == 0 {
					c.DeleteCell = new(true)
				}
				updates = append(updates, c)

				e := cell.Entry{Key: cell.Key{Row: text(), Family: text(), Qualifier: optional(), Visibility: text(), Timestamp: randomTime(r)}, Value: optional()}
				kv := &proxy.KeyValue{Key: KeyToProxy(&e.Key), Value: e.Value}
				list.Add(&e)
				result.Results = append(result.Results, kv)
				wantEqual(t, AppendNextEntry(nil, p, list.Span(list.Len()-1, list.Len()), result.More),
					libraryWrite(t, p, &proxy.AccumuloProxyNextEntryResult{Success: &proxy.KeyValueAndPeek{KeyValue: kv, HasNext: result.More}}))
			}
			page := AppendPage([]byte("prefix"), p, []Span{list.Span(0, n/3), list.Span(n/3, n)}, result.More)
			wantEqual(t, page, append([]byte("prefix"), libraryWrite(t, p, &proxy.AccumuloProxyNextKResult{Success: result})...))
			if len(page) < list.Size() {
				t.Fatalf("Size was %d for %d bytes", list.Size(), len(page))
			}

			cells, mutations := map[string][]*proxy.ColumnUpdate{}, []cell.Mutation{}
			if n > 0 {
				m.Updates = expectedUpdates(updates).([]cell.Update)
				cells[string(m.Row)], mutations = updates, append(mutations, m)
			}
			args := &proxy.AccumuloProxyUpdateAndFlushArgs{Credential: text(), TableName: "t", Cells: cells}
			wantEqual(t, AppendUpdateAndFlush(nil, p, args.Credential, "t", mutations), libraryWrite(t, p, args))
			wantEqual(t, AppendUpdate(nil, p, "w", mutations), libraryWrite(t, p, &proxy.AccumuloProxyUpdateArgs{Writer: "w", Cells: cells}))
			appended, err := Append(nil, p, args)
			must(t, err)
			wantEqual(t, appended, libraryWrite(t, p, args))
		}
	})
}

func TestExceptionSlotsMatchGeneratedCode(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p Protocol, _ *rand.Rand) {
		for method, empty := range map[string]any{
			"updateAndFlush": proxy.AccumuloProxyUpdateAndFlushResult{}, "nextK": proxy.AccumuloProxyNextKResult{},
			"nextEntry": proxy.AccumuloProxyNextEntryResult{}, "hasNext": proxy.AccumuloProxyHasNextResult{},
			"createScanner": proxy.AccumuloProxyCreateScannerResult{}, "closeScanner": proxy.AccumuloProxyCloseScannerResult{},
			"createBatchScanner":      proxy.AccumuloProxyCreateBatchScannerResult{},
			"updateRowConditionally":  proxy.AccumuloProxyUpdateRowConditionallyResult{},
			"updateRowsConditionally": proxy.AccumuloProxyUpdateRowsConditionallyResult{},
		} {
			for f := range reflect.TypeOf(empty).Fields() {
				if f.Name == "Success" {
					continue
				}
				raised, result := reflect.New(f.Type.Elem()), reflect.New(reflect.TypeOf(empty))
				raised.Elem().Field(0).SetString("why")
				result.Elem().FieldByIndex(f.Index).Set(raised)
				got, _ := AppendException(nil, p, method, raised.Interface().(error))
				wantEqual(t, got, libraryWrite(t, p, result.Interface().(thrift.TStruct)))
				if method == "nextK" {
					wantEqual(t, new(Page).Decode(p, got), raised.Interface())
				}
			}
			if _, declared := AppendException(nil, p, method, &proxy.TableExistsException{}); declared {
				t.Errorf("%s does not declare TableExistsException", method)
			}
		}
	})
}

func TestRepeatedRowIsAFurtherMutation(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p Protocol, _ *rand.Rand) {
		put := func(value string) list { return list{record{{1, ""}, {2, ""}, {5, value}}} }
		var u Updates
		must(t, u.DecodeUpdate(p, encode(p, record{{2, pairs{{"r", put("1")}, {"r", list{}}, {"r", put("2")}}}})))
		wantEqual(t, len(u.Mutations), 2)
		wantEqual(t, string(u.Mutations[0].Updates[0].Value)+string(u.Mutations[1].Updates[0].Value), "12")
		wantEqual(t, u.Invalid, []Invalid{{[]byte("r"), ErrNoUpdates}})
	})
}

func TestMalformedInput(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p Protocol, _ *rand.Rand) {
		good := encode(p, record{{1, "w"}, {2, pairs{{"r", list{record{{1, "f"}, {2, "q"}, {4, int64(5)}}}}}}})
		deep, tiny := record{}, make(list, 100_000)
		for range 100 {
			deep = record{{9, deep}}
		}
		for i := range tiny {
			tiny[i] = record{}
		}
		bad := map[string][]byte{
			"trailing bytes": append(bytes.Clone(good), 0),
			"deep nesting":   encode(p, deep),
			"tiny elements":  encode(p, record{{2, pairs{{"r", tiny}}}}),
			"long string":    p.appendSize(p.appendField(nil, 0, 1, kindBytes), math.MaxInt32),
			"long list":      p.appendStructList(p.appendField(nil, 0, 9, kindList), math.MaxInt32),
			"unknown type":   {0x1f, 0, 1, 0},
		}
		for n := range good {
			bad[fmt.Sprint("cut at ", n)] = good[:n]
		}
		for name, data := range bad {
			var u Updates
			if err := u.DecodeUpdate(p, data); !errors.Is(err, ErrMalformed) || len(u.Mutations) > 0 {
				t.Errorf("%s: DecodeUpdate gave %v and %d mutations", name, err, len(u.Mutations))
			}
			if err := Read(p, data, new(proxy.AccumuloProxyUpdateArgs)); !errors.Is(err, ErrMalformed) {
				t.Errorf("%s: Read gave %v", name, err)
			}
		}
		if err := new(Page).Decode(p, []byte{0}); !errors.Is(err, ErrMalformed) {
			t.Errorf("a reply with no result gave %v", err)
		}
	})
}

func TestHeaders(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p Protocol, r *rand.Rand) {
		for _, seq := range []int32{0, -1, r.Int32()} {
			out, buffer := library(p, nil)
			must(t, out.WriteMessageBegin(t.Context(), "nextK", thrift.ONEWAY, seq))
			wantEqual(t, AppendHeader(nil, p, "nextK", thrift.ONEWAY, seq), buffer.Bytes())
			h, body, err := ParseHeader(append(buffer.Bytes(), 7))
			wantEqual(t, []any{h, body, err}, []any{Header{p, []byte("nextK"), thrift.ONEWAY, seq}, []byte{7}, nil})
		}
		if _, _, err := ParseHeader(AppendHeader(nil, p, strings.Repeat("x", 257), thrift.CALL, 1)); !errors.Is(err, ErrMalformed) {
			t.Errorf("a long name gave %v", err)
		}
	})
	h, _, err := ParseHeader([]byte("\x00\x00\x00\x02hi\x01\x00\x00\x00\x09"))
	wantEqual(t, []any{h, err}, []any{Header{Binary, []byte("hi"), thrift.CALL, 9}, nil})
}

func TestClaimedLengthCostsNothing(t *testing.T) {
	buffer, err := ReadMessage(bytes.NewReader(make([]byte, 10_000)), nil, 1<<30)
	if err == nil || len(buffer) != 10_000 || cap(buffer) > 40_000 {
		t.Fatalf("read %d bytes into %d: %v", len(buffer), cap(buffer), err)
	}
}

func TestRangeKeepsItsPuts(t *testing.T) {
	put := &cell.Key{Row: []byte("r"), Timestamp: 5}
	ends := []*cell.Key{nil, put, {Row: []byte("r"), Timestamp: 5, Deleted: true}}
	for _, start := range ends {
		for _, stop := range ends {
			for flags := range 4 {
				r := cell.Range{Start: start, Stop: stop, StartInclusive: flags&1 != 0, StopInclusive: flags&2 != 0}
				wantEqual(t, RangeFromProxy(RangeToProxy(r)).Contains(put), r.Contains(put))
			}
		}
	}
	wantEqual(t, RangeFromProxy(nil), cell.Range{})
}

func FuzzDecode(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, p := range []Protocol{Compact, Binary} {
		f.Add(p == Binary, encode(p, record{{3, record{{2, list{record{{1, record{{1, "r"}}}, {2, true}}}}, {5, int32(1)}}}}))
		f.Add(p == Binary, encode(p, record{{1, "w"}, {2, pairs{{"r", list{muddle(r, field{1, "f"}, field{2, "q"}, field{4, int64(5)}, field{6, true})}}}}}))
		f.Add(p == Binary, encode(p, record{{0, record{{1, list{muddle(r, field{1, record{{1, "r"}, {5, int64(1)}}}, field{2, "v"})}}, {2, true}}}}))
	}
	f.Fuzz(func(t *testing.T, binary bool, data []byte) {
		p := Compact
		if binary {
			p = Binary
		}
		var u Updates
		var args proxy.AccumuloProxyUpdateArgs
		if direct, generated := u.DecodeUpdate(p, data), Read(p, data, &args); direct == nil && generated == nil {
			wantEqual(t, string(u.Writer), args.Writer)
			wantCells(t, &u, args.Cells)
		}
		var batch proxy.AccumuloProxyCreateBatchScannerArgs
		if _, _, _, err := DecodeCreateBatchScanner(p, data, len(data)); err == nil && Read(p, data, &batch) == nil {
			wantBatchScanner(t, p, data, &batch)
		}
		var page Page
		var result proxy.AccumuloProxyNextKResult
		if direct, generated := page.Decode(p, data), Read(p, data, &result); direct == nil && generated == nil {
			wantPage(t, &page, result.Success)
		}
	})
}
