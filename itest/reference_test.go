package itest

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tabletd/thrift/proxy"
)

// refTable is the model of a table. It shares no code with the server.
type refTable struct {
	// cells has each cell's entries in the order they were written.
	cells map[refCell][]refVersion
	// tablets is in row order; the last has a nil end.
	tablets []refTablet
}

type refCell struct{ row, family, qualifier, label string }

type refVersion struct {
	timestamp int64
	deleted   bool
	value     string
}

type refTablet struct {
	end   []byte
	clock int64
}

func (a refCell) compare(b refCell) int {
	return cmp.Or(strings.Compare(a.row, b.row), strings.Compare(a.family, b.family),
		strings.Compare(a.qualifier, b.qualifier), strings.Compare(a.label, b.label))
}

func refCellOf(k *proxy.Key) refCell {
	return refCell{string(k.Row), string(k.ColFamily), string(k.ColQualifier), string(k.ColVisibility)}
}

func (a refCell) show(timestamp int64, value string) string {
	return fmt.Sprintf("%q %q:%q [%s] %d %s", a.row, a.family, a.qualifier, a.label, timestamp, value)
}

func (r *refTable) clone() *refTable {
	c := &refTable{maps.Clone(r.cells), slices.Clone(r.tablets)}
	for key, versions := range c.cells {
		c.cells[key] = slices.Clone(versions)
	}
	return c
}

// newest returns the highest timestamp among a cell's deletes, or among its puts.
func (r *refTable) newest(key refCell, deleted bool) (timestamp int64, found bool) {
	for _, v := range r.cells[key] {
		if v.deleted == deleted && (!found || v.timestamp > timestamp) {
			timestamp, found = v.timestamp, true
		}
	}
	return timestamp, found
}

// live returns the puts that no delete hides, in the order they were written.
func (r *refTable) live(key refCell) []refVersion {
	floor, hasDelete := r.newest(key, true)
	return slices.DeleteFunc(slices.Clone(r.cells[key]), func(v refVersion) bool { return hasDelete && v.timestamp <= floor })
}

// refStack is what a table's iterators do: sum, or keep some versions (0 is all).
type refStack struct {
	summing  bool
	versions int
}

func (s refStack) apply(live []refVersion) []refVersion {
	slices.Reverse(live)
	slices.SortStableFunc(live, func(a, b refVersion) int { return cmp.Compare(b.timestamp, a.timestamp) })
	if s.summing && len(live) > 0 {
		sum := 0
		for _, v := range live {
			term, _ := strconv.Atoi(v.value)
			sum += term
		}
		return []refVersion{{timestamp: live[0].timestamp, value: strconv.Itoa(sum)}}
	}
	return live[:min(len(live), cmp.Or(s.versions, len(live)))]
}

// refQuery is a scan. labels are those that its authorizations satisfy.
type refQuery struct {
	ranges  []*proxy.Range
	columns []*proxy.ScanColumn
	labels  []string
}

func (q refQuery) selects(key refCell, timestamp int64) bool {
	against := func(k *proxy.Key) int { return cmp.Or(key.compare(refCellOf(k)), cmp.Compare(k.Timestamp, timestamp)) }
	within := func(r *proxy.Range) bool {
		return (r.Start == nil || against(r.Start) > 0 || against(r.Start) == 0 && r.StartInclusive) &&
			(r.Stop == nil || against(r.Stop) < 0 || against(r.Stop) == 0 && r.StopInclusive)
	}
	fetches := func(c *proxy.ScanColumn) bool {
		return string(c.ColFamily) == key.family && (c.ColQualifier == nil || string(c.ColQualifier) == key.qualifier)
	}
	return slices.Contains(q.labels, key.label) && slices.ContainsFunc(q.ranges, within) &&
		(len(q.columns) == 0 || slices.ContainsFunc(q.columns, fetches))
}

func (r *refTable) scan(stack refStack, q refQuery) (entries []string) {
	for _, key := range slices.SortedFunc(maps.Keys(r.cells), refCell.compare) {
		for _, v := range stack.apply(r.live(key)) {
			if q.selects(key, v.timestamp) {
				entries = append(entries, key.show(v.timestamp, v.value))
			}
		}
	}
	return entries
}

// maxRow returns nil if no row within the bounds has a visible entry.
func (r *refTable) maxRow(labels []string, start []byte, withStart bool, end []byte, withEnd bool) (best []byte) {
	for key := range r.cells {
		if (start == nil || key.row > string(start) || withStart && key.row == string(start)) &&
			(end == nil || key.row < string(end) || withEnd && key.row == string(end)) &&
			key.row >= string(best) && slices.Contains(labels, key.label) && len(r.live(key)) > 0 {
			best = append([]byte{}, key.row...)
		}
	}
	return best
}

func (r *refTable) tabletOf(row string) int {
	return slices.IndexFunc(r.tablets, func(t refTablet) bool { return t.end == nil || row <= string(t.end) })
}

// overlapping returns the first and last tablet of the rows in (start, end].
func (r *refTable) overlapping(start, end []byte) (first, last int) {
	if last = len(r.tablets) - 1; end != nil {
		last = r.tabletOf(string(end))
	}
	if start != nil {
		first = r.tabletOf(string(start) + "\x00")
	}
	return first, last
}

func (r *refTable) split(point []byte) {
	i := r.tabletOf(string(point))
	if t := r.tablets[i]; t.end == nil || !bytes.Equal(t.end, point) {
		r.tablets = slices.Insert(r.tablets, i, refTablet{point, t.clock})
	}
}

func (r *refTable) join(first, last int) {
	for _, t := range r.tablets[first:last] {
		r.tablets[last].clock = max(r.tablets[last].clock, t.clock)
	}
	r.tablets = slices.Delete(r.tablets, first, last)
}

// deleteRows leaves a split at start, and gives the place of the rows to the tablet after them.
func (r *refTable) deleteRows(start, end []byte) {
	maps.DeleteFunc(r.cells, func(key refCell, _ []refVersion) bool {
		return (start == nil || key.row > string(start)) && (end == nil || key.row <= string(end))
	})
	if end != nil {
		end = append(slices.Clone(end), 0)
	}
	r.join(r.overlapping(start, end))
	if first, _ := r.overlapping(start, end); start != nil && r.tabletOf(string(start)) == first {
		r.split(start)
	}
}

// compact forgets the deletes of whole tablets, with what they hide.
func (r *refTable) compact(start, end []byte) {
	first, last := r.overlapping(start, end)
	for key := range r.cells {
		if i := r.tabletOf(key.row); first <= i && i <= last {
			r.cells[key] = r.live(key)
		}
	}
}
