package main

import (
	"bytes"
	"errors"
	"slices"

	"tabletd/cell"
	"tabletd/guest"
)

// A cell holds a set of tags, such as "red,round". Writers add tags without reading
// the set: a combiner joins the versions, and a filter finds the cells with a tag.

var comma = []byte(",")

// tagUnion gives the same result however the versions are grouped, so it is safe in
// mincs and majcs, which see only some of them.
func tagUnion(guest.Env) (guest.Combiner, error) {
	return func(_ *cell.Key, values [][]byte) ([]byte, error) {
		var tags [][]byte
		for _, value := range values {
			tags = append(tags, bytes.Split(value, comma)...)
		}
		tags = slices.DeleteFunc(tags, func(tag []byte) bool { return len(tag) == 0 })
		slices.SortFunc(tags, bytes.Compare)
		return bytes.Join(slices.CompactFunc(tags, bytes.Equal), comma), nil
	}, nil
}

// hasTag is for scans. In a compaction it would erase the other cells.
func hasTag(env guest.Env) (guest.Filter, error) {
	wanted := []byte(env.Options["tag"])
	if len(wanted) == 0 {
		return nil, errors.New("the option tag is required")
	}
	return func(e *cell.Entry) (bool, error) {
		for tag := range bytes.SplitSeq(e.Value, comma) {
			if bytes.Equal(tag, wanted) {
				return true, nil
			}
		}
		return false, nil
	}, nil
}
