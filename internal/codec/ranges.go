package codec

import (
	"bytes"
	"slices"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

// DecodeCreateBatchScanner decodes the arguments of createBatchScanner with no
// allocation per range. The ranges are returned apart, with their flags as
// sent, and are nil if absent; the options' own list is left empty. Nothing
// points into args, so a scanner may keep it all. More than maxRanges are only
// counted: decoded, they can take fifty times their size in the frame.
func DecodeCreateBatchScanner(p Protocol, args []byte, maxRanges int) (rest *proxy.AccumuloProxyCreateBatchScannerArgs, ranges []cell.Range, count int, err error) {
	r := newReader(p, bytes.Clone(args))
	var start, end int // of the list of ranges
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		if id != 3 || k != kindStruct {
			r.skip(k)
			continue
		}
		ranges, count = nil, 0
		for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
			if id != 2 || k != kindList {
				r.skip(k)
				continue
			}
			start = r.pos
			count = r.structList()
			ranges = r.ranges(count, maxRanges)
			end = r.pos
		}
	}
	if err := r.finish(); err != nil {
		return nil, nil, 0, err
	}
	if ranges != nil {
		args = slices.Concat(args[:start], p.appendStructList(nil, 0), args[end:])
	}
	rest = new(proxy.AccumuloProxyCreateBatchScannerArgs)
	if err := Read(p, args, rest); err != nil {
		return nil, nil, 0, err
	}
	return rest, ranges, count, nil
}

// ranges reads n ranges, and keeps none if that is past the limit.
func (r *reader) ranges(n, limit int) []cell.Range {
	if n > limit {
		for ; n > 0 && r.err == nil; n-- {
			r.skip(kindStruct)
		}
		return []cell.Range{}
	}
	const step = 1024 // the most that the claimed count allocates ahead of the bytes
	ranges := make([]cell.Range, 0, min(n, step))
	var spare []cell.Key
	readKey := func() *cell.Key {
		if len(spare) == 0 {
			spare = make([]cell.Key, min(2*n, step))
		}
		key := &spare[0]
		spare = spare[1:]
		r.key(key)
		return key
	}
	for ; n > 0 && r.err == nil; n-- {
		var one cell.Range
		for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
			switch isBool := k == kindTrue || k == kindFalse; {
			case id == 1 && k == kindStruct:
				one.Start = readKey()
			case id == 2 && isBool:
				one.StartInclusive = k == kindTrue
			case id == 3 && k == kindStruct:
				one.Stop = readKey()
			case id == 4 && isBool:
				one.StopInclusive = k == kindTrue
			default:
				r.skip(k)
			}
		}
		ranges = append(ranges, one)
	}
	return ranges
}

// AppendCreateBatchScanner appends the arguments of createBatchScanner. It
// differs from [Append] only in speed, and in putting the ranges last.
func AppendCreateBatchScanner(dst []byte, p Protocol, args *proxy.AccumuloProxyCreateBatchScannerArgs) ([]byte, error) {
	if args.Options == nil || args.Options.Ranges == nil {
		return Append(dst, p, args)
	}
	rest, options := *args, *args.Options
	rest.Options, options.Ranges = &options, nil
	dst, err := Append(dst, p, &rest)
	if err != nil {
		return dst, err
	}
	// The options are the last argument: reopen both structs.
	dst = p.appendStructList(p.appendAnyField(dst[:len(dst)-2], 2, kindList), len(args.Options.Ranges))
	for _, wire := range args.Options.Ranges {
		var last byte
		if wire == nil {
			wire = new(proxy.Range)
		}
		if wire.Start != nil {
			dst, last = p.appendKey(p.appendField(dst, last, 1, kindStruct), KeyFromProxy(wire.Start)), 1
		}
		dst, last = p.appendBoolField(dst, last, 2, wire.StartInclusive), 2
		if wire.Stop != nil {
			dst, last = p.appendKey(p.appendField(dst, last, 3, kindStruct), KeyFromProxy(wire.Stop)), 3
		}
		dst = appendStop(p.appendBoolField(dst, last, 4, wire.StopInclusive))
	}
	return appendStop(appendStop(dst)), nil
}
