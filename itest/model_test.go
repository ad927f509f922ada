package itest

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

var (
	modelRows       = []string{"", "\x00", "\x00\x00", "\x00\x01", "\x01", "a", "a\x00", "a\x00\x00", "a\x01", "a\xff", "b", "\xff", "\xff\x00", "\xff\xff"}
	modelFamilies   = []string{"", "\x00", "\x01", "f", "f\x00", "é"}
	modelQualifiers = []string{"", "\x00", "q", "\xff"}
	modelLabels     = []string{"", "", "", "A", "A&B", "B|C"}
	// modelReaders pairs authorizations with the labels they satisfy.
	modelReaders = []struct {
		authorizations [][]byte
		labels         []string
	}{
		{nil, modelLabels},
		{byteRows(), []string{""}},
		{byteRows("A"), []string{"", "A"}},
		{byteRows("B"), []string{"", "B|C"}},
	}
)

// modelRun plays one random history against a server and the model.
type modelRun struct {
	*node
	rng   *rand.Rand
	stack refStack
	// quiet says that the server starts no majc or split by itself. The model then
	// knows the tablets, their clocks and which deletes are gone. Otherwise no put is
	// written beneath a delete, as its fate would depend on when a majc ran.
	quiet   bool
	tables  map[string]*refTable
	written []refCell
	step    int
	history []string
	// A cluster sets these: to choose the server, and in place of a restart.
	beforeStep, interrupt func()
}

func TestRandomHistoriesAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	for name, stack := range map[string]refStack{"bare": {}, "oneVersion": {versions: 1}, "threeVersions": {versions: 3}, "summing": {summing: true}} {
		for _, quiet := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,quiet=%v", name, quiet), func(t *testing.T) {
				t.Parallel()
				newModelRun(t, stack, quiet).play(400)
			})
		}
	}
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func newModelRun(t *testing.T, stack refStack, quiet bool) *modelRun {
	return newModelRunOn(t, stack, quiet, startOnMem)
}

func newModelRunOn(t *testing.T, stack refStack, quiet bool, start func(t *testing.T, site ...string) *node) *modelRun {
	rng := seeded(t)
	site := []string{
		"tserver.memory.maps.max=" + oneOf(rng, "16K", "256K", "256M"),
		"tserver.wal.max.size=" + oneOf(rng, "4K", "64K"),
		"tserver.cache.data.size=" + oneOf(rng, "0", "8K", "64M"),
		"tserver.scan.files.open.max=" + oneOf(rng, "2", "1000"),
		"table.scan.max.memory=" + oneOf(rng, "1K", "4K", "512K"),
		"table.file.compress.blocksize=" + oneOf(rng, "256", "8K"),
		"table.file.compress.type=" + oneOf(rng, "none", "snappy"),
		"table.durability=" + oneOf(rng, "flush", "sync"),
	}
	if quiet {
		site = append(site, "table.compaction.major.ratio=100000", "table.file.max=100000")
	} else {
		site = append(site, "table.compaction.major.ratio="+oneOf(rng, "1", "1.5", "3"), "table.file.max="+oneOf(rng, "2", "15"),
			"table.split.threshold="+oneOf(rng, "2K", "1G"))
	}
	m := &modelRun{node: start(t, site...), rng: rng, stack: stack, quiet: quiet}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("settings %q; the history ends:\n%s", site, strings.Join(m.history[max(0, len(m.history)-40):], "\n"))
		}
	})
	m.authorize("root", "A", "B")
	m.createBare("t", proxy.TimeType_LOGICAL)
	m.tables = map[string]*refTable{"t": {cells: map[refCell][]refVersion{}, tablets: []refTablet{{}}}}
	switch {
	case stack.summing:
		must(t, m.Proxy.AttachIterator(m.ctx, m.Credential, "t", summingAt(10), everyScope))
	case stack.versions > 0:
		versioning := iteratorAt(20, "vers", userIterators+"VersioningIterator", "maxVersions="+strconv.Itoa(stack.versions))
		must(t, m.Proxy.AttachIterator(m.ctx, m.Credential, "t", versioning, everyScope))
	}
	return m
}

func (m *modelRun) play(steps int) {
	var deck []func(string, *refTable)
	add := func(weight int, operations ...func(string, *refTable)) {
		deck = append(deck, slices.Repeat(operations, weight)...)
	}
	add(120, m.writeSome)
	add(30, m.scanOneRange)
	add(15, m.scanManyRanges, m.flushSome)
	add(10, m.splitSome, m.findMaxRow)
	add(5, m.mergeSome, m.compactSome, m.regroup)
	add(2, m.deleteSomeRows, m.cloneOne)
	add(1, m.restartSomehow, m.goOfflineAndBack)
	for m.step = range steps {
		if m.beforeStep != nil {
			m.beforeStep()
		}
		name := oneOf(m.rng, slices.Sorted(maps.Keys(m.tables))...)
		oneOf(m.rng, deck...)(name, m.tables[name])
	}
	m.restartSomehow("", nil)
}

func (m *modelRun) note(format string, args ...any) {
	m.history = append(m.history, fmt.Sprintf("%d: %.400s", m.step, fmt.Sprintf(format, args...)))
}

func (m *modelRun) someRow() string {
	if m.rng.IntN(2) == 0 {
		return "r" + strconv.Itoa(m.rng.IntN(60))
	}
	return oneOf(m.rng, modelRows...)
}

// someCell favours the cells that have entries.
func (m *modelRun) someCell() refCell {
	if len(m.written) > 0 && m.rng.IntN(3) > 0 {
		return oneOf(m.rng, m.written...)
	}
	return refCell{m.someRow(), oneOf(m.rng, modelFamilies...), oneOf(m.rng, modelQualifiers...), oneOf(m.rng, modelLabels...)}
}

// someTimestamp creeps upwards, slowly enough for keys to repeat.
func (m *modelRun) someTimestamp() int64 {
	if m.rng.IntN(40) == 0 {
		return oneOf[int64](m.rng, math.MinInt64, -1, 0, 255, 256, math.MaxInt64)
	}
	return int64(m.step/30 + m.rng.IntN(6) - 3)
}

// someBounds returns ordered row bounds, of which any may be nil.
func (m *modelRun) someBounds() (start, end []byte) {
	a, b := m.someRow(), m.someRow()
	start, end = []byte(min(a, b)), []byte(max(a, b))
	if a == b || m.rng.IntN(4) == 0 {
		start = nil
	}
	if m.rng.IntN(4) == 0 {
		end = nil
	}
	return start, end
}

// predictable reports whether the entry's effect is the same whenever compactions run.
func (m *modelRun) predictable(ref *refTable, key refCell, v refVersion) bool {
	opposite, found := ref.newest(key, !v.deleted)
	if v.deleted {
		return !found || !m.stack.summing || v.timestamp >= opposite // a sum cannot be taken apart
	}
	return !found || v.timestamp > opposite || m.quiet && !m.stack.summing
}

func (m *modelRun) writeSome(table string, ref *refTable) {
	var batch []cell.Mutation
	// A lone mutation's place in the order of a call is known, and so is its logical time.
	count := oneOf(m.rng, 1, 1, 3, 20)
	for range count {
		key := m.someCell()
		if slices.ContainsFunc(batch, func(earlier cell.Mutation) bool { return string(earlier.Row) == key.row }) {
			continue
		}
		tablet, mutation := &ref.tablets[ref.tabletOf(key.row)], cell.Mutation{Row: []byte(key.row)}
		for range 1 + m.rng.IntN(4) {
			v := refVersion{m.someTimestamp(), m.rng.IntN(5) == 0, strconv.Itoa(m.rng.IntN(2000) - 1000)}
			assigned := m.quiet && count == 1 && m.rng.IntN(4) == 0
			if assigned {
				v.timestamp = tablet.clock + 1
			}
			if !m.stack.summing {
				v.value = strings.Repeat(v.value, oneOf(m.rng, 0, 1, 1, 1, 1, 10, 100))
			}
			if m.predictable(ref, key, v) {
				ref.cells[key], m.written = append(ref.cells[key], v), append(m.written, key)
				mutation.Updates = append(mutation.Updates, cell.Update{
					Family: []byte(key.family), Qualifier: []byte(key.qualifier), Visibility: []byte(key.label),
					Value: []byte(v.value), Timestamp: v.timestamp, HasTimestamp: !assigned, Delete: v.deleted,
				})
			}
			if other := m.someCell(); m.rng.IntN(2) == 0 {
				key = refCell{key.row, other.family, other.qualifier, other.label}
			}
		}
		if len(mutation.Updates) > 0 {
			tablet.clock++
			batch = append(batch, mutation)
		}
	}
	m.note("write %s: %d mutations", table, len(batch))
	m.write(table, batch...)
}

func (m *modelRun) someKey() *proxy.Key {
	c := m.someCell()
	key := &proxy.Key{Row: []byte(c.row), Timestamp: cell.MaxTimestamp}
	if m.rng.IntN(2) == 0 {
		key.ColFamily, key.ColQualifier, key.ColVisibility = []byte(c.family), []byte(c.qualifier), []byte(c.label)
		key.Timestamp = oneOf(m.rng, cell.MaxTimestamp, m.someTimestamp())
	}
	return key
}

func (m *modelRun) someRange() *proxy.Range {
	if m.rng.IntN(4) == 0 {
		row := m.someRow()
		return rowsFromTo(row, row+"\x00")
	}
	r := &proxy.Range{Start: m.someKey(), Stop: m.someKey(), StartInclusive: m.rng.IntN(2) == 0, StopInclusive: m.rng.IntN(2) == 0}
	order := func() int {
		return cmp.Or(refCellOf(r.Start).compare(refCellOf(r.Stop)), cmp.Compare(r.Stop.Timestamp, r.Start.Timestamp))
	}
	if order() > 0 {
		r.Start, r.Stop = r.Stop, r.Start
	}
	if m.stack.summing { // a stop among a cell's versions would cut its sum short
		r.Stop.Timestamp, r.StopInclusive = cell.MaxTimestamp, false
	}
	if order() >= 0 || m.rng.IntN(6) == 0 {
		r.Start = nil
	}
	if m.rng.IntN(6) == 0 {
		r.Stop = nil
	}
	return r
}

func (m *modelRun) someColumns() (columns []*proxy.ScanColumn) {
	for range oneOf(m.rng, 0, 0, 1, 3) {
		c := m.someCell()
		columns = append(columns, &proxy.ScanColumn{ColFamily: []byte(c.family), ColQualifier: oneOf(m.rng, nil, []byte(c.qualifier))})
	}
	return columns
}

// drain reads a scanner in pages of any size, while the tablets change under it.
func (m *modelRun) drain(table string, ref *refTable, scanner string) (entries []*proxy.KeyValue) {
	for more := true; more; {
		page := result(m.Proxy.NextK(m.ctx, scanner, oneOf[int32](m.rng, 1, 7, 60, 1000))).of(m.t)
		entries, more = append(entries, page.Results...), page.More
		if m.rng.IntN(15) == 0 {
			oneOf(m.rng, m.flushSome, m.splitSome, m.mergeSome, m.compactSome)(table, ref)
		}
	}
	must(m.t, m.Proxy.CloseScanner(m.ctx, scanner))
	return entries
}

func (m *modelRun) compare(entries []*proxy.KeyValue, want []string) {
	m.t.Helper()
	var got []string
	for _, e := range entries {
		got = append(got, refCellOf(e.Key).show(e.Key.Timestamp, string(e.Value)))
	}
	wantSame(m.t, got, want)
}

func (m *modelRun) scanOneRange(table string, ref *refTable) {
	reader := oneOf(m.rng, modelReaders...)
	q := refQuery{[]*proxy.Range{m.someRange()}, m.someColumns(), reader.labels}
	m.note("scan %s: %v", table, q)
	scanner := m.newScanner(table, &proxy.ScanOptions{Range: q.ranges[0], Columns: q.columns, Authorizations: reader.authorizations})
	m.compare(m.drain(table, ref, scanner), ref.scan(m.stack, q))
}

func (m *modelRun) scanManyRanges(table string, ref *refTable) {
	reader := oneOf(m.rng, modelReaders...)
	q := refQuery{nil, m.someColumns(), reader.labels}
	for range 1 + m.rng.IntN(6) {
		r := m.someRange()
		r.StartInclusive, r.StopInclusive = true, false
		q.ranges = append(q.ranges, r)
	}
	m.note("batch scan %s: %v", table, q)
	options := &proxy.BatchScanOptions{Ranges: q.ranges, Columns: q.columns, Authorizations: reader.authorizations}
	entries := m.drain(table, ref, result(m.Proxy.CreateBatchScanner(m.ctx, m.Credential, table, options)).of(m.t))
	slices.SortStableFunc(entries, func(a, b *proxy.KeyValue) int { return refCellOf(a.Key).compare(refCellOf(b.Key)) })
	m.compare(entries, ref.scan(m.stack, q))
}

func (m *modelRun) checkWhole(table string, ref *refTable) {
	m.note("check %s", table)
	if m.quiet {
		var want []string
		for _, tablet := range ref.tablets[:len(ref.tablets)-1] {
			want = append(want, string(tablet.end))
		}
		wantSame(m.t, m.splitPoints(table, math.MaxInt32), want)
	}
	m.compare(m.drain(table, ref, m.newScanner(table, nil)), ref.scan(m.stack, refQuery{ranges: []*proxy.Range{{}}, labels: modelLabels}))
}

func (m *modelRun) findMaxRow(table string, ref *refTable) {
	reader := oneOf(m.rng, modelReaders...)
	start, end := m.someBounds()
	withStart, withEnd := m.rng.IntN(2) == 0, m.rng.IntN(2) == 0
	m.note("getMaxRow %s: %#v %v %#v %v %q", table, start, withStart, end, withEnd, reader.labels)
	got, err := m.Proxy.GetMaxRow(m.ctx, m.Credential, table, reader.authorizations, start, withStart, end, withEnd)
	if want := ref.maxRow(reader.labels, start, withStart, end, withEnd); err != nil || !bytes.Equal(got, want) || (got == nil) != (want == nil) {
		m.t.Fatalf("the last row is %#v, %v; want %#v", got, err, want)
	}
}

func (m *modelRun) flushSome(table string, _ *refTable) {
	start, end := m.someBounds()
	m.note("flush %s: %q %q", table, start, end)
	must(m.t, m.Proxy.FlushTable(m.ctx, m.Credential, table, start, end, m.rng.IntN(3) > 0))
}

func (m *modelRun) compactSome(table string, ref *refTable) {
	start, end := m.someBounds()
	flush, wait := m.quiet || m.rng.IntN(2) == 0, m.quiet || m.rng.IntN(2) == 0
	m.note("compact %s: %q %q flush %v wait %v", table, start, end, flush, wait)
	must(m.t, m.Proxy.CompactTable(m.ctx, m.Credential, table, start, end, nil, flush, wait, nil, nil))
	if m.quiet {
		ref.compact(start, end)
	}
}

func (m *modelRun) splitSome(table string, ref *refTable) {
	points := slices.Compact([]string{m.someRow(), m.someRow()})
	m.note("split %s: %q", table, points)
	m.split(table, points...)
	for _, point := range points {
		ref.split([]byte(point))
	}
}

// unboundedIfEmpty reads a bound as merge and deleteRows do.
func unboundedIfEmpty(bound []byte) []byte {
	if len(bound) == 0 {
		return nil
	}
	return bound
}

func (m *modelRun) mergeSome(table string, ref *refTable) {
	start, end := m.someBounds()
	m.note("merge %s: %q %q", table, start, end)
	must(m.t, m.Proxy.MergeTablets(m.ctx, m.Credential, table, start, end))
	ref.join(ref.overlapping(unboundedIfEmpty(start), unboundedIfEmpty(end)))
}

func (m *modelRun) deleteSomeRows(table string, ref *refTable) {
	start, end := m.someBounds()
	m.note("deleteRows %s: %q %q", table, start, end)
	must(m.t, m.Proxy.DeleteRows(m.ctx, m.Credential, table, start, end))
	ref.deleteRows(unboundedIfEmpty(start), unboundedIfEmpty(end))
	m.checkWhole(table, ref)
}

// cloneOne keeps two tables, and deletes a third that may share their files.
func (m *modelRun) cloneOne(table string, ref *refTable) {
	clone := "t" + strconv.Itoa(m.step)
	m.note("clone %s to %s", table, clone)
	m.cloneFlushed(table, clone)
	if m.tables[clone] = ref.clone(); len(m.tables) > 2 {
		doomed := oneOf(m.rng, slices.Sorted(maps.Keys(m.tables))...)
		m.note("delete %s", doomed)
		must(m.t, m.Proxy.DeleteTable(m.ctx, m.Credential, doomed))
		delete(m.tables, doomed)
	}
}

func (m *modelRun) regroup(table string, _ *refTable) {
	groups := map[string][]string{}
	for _, family := range modelFamilies {
		if group := oneOf(m.rng, "", "", "g1", "g2"); group != "" {
			groups[group] = append(groups[group], family)
		}
	}
	m.note("groups of %s: %q", table, groups)
	must(m.t, m.Proxy.SetLocalityGroups(m.ctx, m.Credential, table, groups))
}

func (m *modelRun) goOfflineAndBack(table string, _ *refTable) {
	m.note("offline and online %s", table)
	must(m.t, m.Proxy.OfflineTable(m.ctx, m.Credential, table, true))
	must(m.t, m.Proxy.OnlineTable(m.ctx, m.Credential, table, m.rng.IntN(2) == 0))
}

func (m *modelRun) restartSomehow(string, *refTable) {
	if m.interrupt != nil {
		m.interrupt()
	} else if m.rng.IntN(3) == 0 {
		m.note("restart")
		m.node = m.restart()
	} else {
		m.note("kill")
		m.node = m.killAndStart()
	}
	for _, table := range slices.Sorted(maps.Keys(m.tables)) {
		m.checkWhole(table, m.tables[table])
	}
}
