package itest

import (
	"fmt"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

// This file has shorthands for the proxy's calls and their arguments.

const (
	coreIterators   = "org.apache.accumulo.core.iterators."
	coreConstraints = "org.apache.accumulo.core.data.constraints."
	numericValues   = "org.apache.accumulo.test.constraints.NumericValueConstraint"
)

var (
	everyScope = []proxy.IteratorScope{proxy.IteratorScope_MINC, proxy.IteratorScope_MAJC, proxy.IteratorScope_SCAN}
	scanScope  = []proxy.IteratorScope{proxy.IteratorScope_SCAN}
)

// killAndStart starts another server on what kill -9 leaves of a disk in memory.
func (n *node) killAndStart() *node {
	n.t.Helper()
	o := n.options
	o.FS = o.FS.(*faultfs.Mem).Clone()
	must(n.t, n.stop())
	return start(n.t, o)
}

// through returns the node as another connection sees it.
func (n *node) through(c *thrift.Client) *node {
	other := *n
	other.Client = c
	return &other
}

// newUser creates a user, whose password is its name, and logs it in.
func (n *node) newUser(name string) *node {
	n.t.Helper()
	must(n.t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, name, []byte(name)))
	return n.through(n.dial(name, name))
}

func (n *node) authorize(user string, authorizations ...string) {
	n.t.Helper()
	must(n.t, n.Proxy.ChangeUserAuthorizations(n.ctx, n.Credential, user, byteRows(authorizations...)))
}

func (n *node) allow(user, table string, permissions ...proxy.TablePermission) {
	n.t.Helper()
	for _, p := range permissions {
		must(n.t, n.Proxy.GrantTablePermission(n.ctx, n.Credential, user, table, p))
	}
}

// createBare makes a table without iterators or constraints.
func (n *node) createBare(table string, time proxy.TimeType, properties ...string) {
	n.t.Helper()
	must(n.t, n.Proxy.CreateTable(n.ctx, n.Credential, table, false, time))
	if len(properties) > 0 {
		n.set(table, properties...)
	}
}

func (n *node) mergeAll(table string) {
	n.t.Helper()
	must(n.t, n.Proxy.MergeTablets(n.ctx, n.Credential, table, nil, nil))
}

func (n *node) compactAll(table string, iterators ...*proxy.IteratorSetting) {
	n.t.Helper()
	must(n.t, n.Proxy.CompactTable(n.ctx, n.Credential, table, nil, nil, iterators, true, true, nil, nil))
}

func (n *node) cloneFlushed(source, table string) {
	n.t.Helper()
	must(n.t, n.Proxy.CloneTable(n.ctx, n.Credential, source, table, true, nil, nil))
}

func (n *node) splitPoints(table string, limit int32) []string {
	n.t.Helper()
	return asStrings(result(n.Proxy.ListSplits(n.ctx, n.Credential, table, limit)).of(n.t))
}

func (n *node) newScanner(table string, options *proxy.ScanOptions) string {
	n.t.Helper()
	return result(n.Proxy.CreateScanner(n.ctx, n.Credential, table, options)).of(n.t)
}

func (n *node) newWriter(table string) string {
	n.t.Helper()
	return result(n.Proxy.CreateWriter(n.ctx, n.Credential, table, nil)).of(n.t)
}

// page returns a scanner's next k cells as tryScan shows them.
func (n *node) page(scanner string, k int) (cells []string) {
	n.t.Helper()
	page := result(n.Proxy.NextK(n.ctx, scanner, int32(k))).of(n.t)
	if page.More != (len(page.Results) == k) {
		n.t.Fatalf("more is %v with %d of %d entries", page.More, len(page.Results), k)
	}
	for _, e := range page.Results {
		cells = append(cells, fmt.Sprintf("%s %s:%s %s", e.Key.Row, e.Key.ColFamily, e.Key.ColQualifier, e.Value))
	}
	return cells
}

func (n *node) wantScan(table string, options *proxy.ScanOptions, want ...string) {
	n.t.Helper()
	wantSame(n.t, result(n.tryScan(table, options)).of(n.t), want)
}

func asStrings(rows [][]byte) (all []string) {
	for _, row := range rows {
		all = append(all, string(row))
	}
	return all
}

// iteratorAt takes KEY=VALUE options.
func iteratorAt(priority int32, name, class string, options ...string) *proxy.IteratorSetting {
	return &proxy.IteratorSetting{Priority: priority, Name: name, IteratorClass: class, Properties: pairs(options...)}
}

func summingAt(priority int32) *proxy.IteratorSetting {
	return iteratorAt(priority, "sum", userIterators+"SummingCombiner", "all=true", "type=STRING")
}

func scanningWith(iterators ...*proxy.IteratorSetting) *proxy.ScanOptions {
	return &proxy.ScanOptions{Iterators: iterators}
}

// firstKeyOf returns the key that holds only a row.
func firstKeyOf(row string) *proxy.Key {
	return &proxy.Key{Row: []byte(row), Timestamp: cell.MaxTimestamp}
}

// rowsFromTo returns the rows in [first, end).
func rowsFromTo(first, end string) *proxy.Range {
	return &proxy.Range{Start: firstKeyOf(first), StartInclusive: true, Stop: firstKeyOf(end)}
}

func putColumn(row, family, qualifier, label, value string) cell.Mutation {
	return cell.Mutation{Row: []byte(row), Updates: []cell.Update{
		{Family: []byte(family), Qualifier: []byte(qualifier), Visibility: []byte(label), Value: []byte(value)},
	}}
}

// erase returns a delete of column f:q.
func erase(row string) cell.Mutation {
	m := put(row, "")
	m.Updates[0].Delete = true
	return m
}

func stamped(m cell.Mutation, timestamp int64) cell.Mutation {
	m.Updates[0].Timestamp, m.Updates[0].HasTimestamp = timestamp, true
	return m
}

// settingValue returns a put of column f:q.
func settingValue(value string) []*proxy.ColumnUpdate {
	return []*proxy.ColumnUpdate{{ColFamily: []byte("f"), ColQualifier: []byte("q"), Value: []byte(value)}}
}

// cellsOf takes ROW=VALUE puts of column f:q.
func cellsOf(puts ...string) map[string][]*proxy.ColumnUpdate {
	cells := map[string][]*proxy.ColumnUpdate{}
	for row, value := range pairs(puts...) {
		cells[row] = settingValue(value)
	}
	return cells
}

// swapValue changes column f:q from one value to another. An empty one is no cell.
func swapValue(from, to string) *proxy.ConditionalUpdates {
	condition := &proxy.Condition{Column: &proxy.Column{ColFamily: []byte("f"), ColQualifier: []byte("q")}}
	if from != "" {
		condition.Value = []byte(from)
	}
	updates := settingValue(to)
	updates[0].DeleteCell = new(to == "")
	return &proxy.ConditionalUpdates{Conditions: []*proxy.Condition{condition}, Updates: updates}
}

// returned is what a call returned, as in result(call()).of(t).
type returned[T any] struct {
	value T
	err   error
}

func result[T any](value T, err error) returned[T] { return returned[T]{value, err} }

func (r returned[T]) of(t *testing.T) T {
	t.Helper()
	must(t, r.err)
	return r.value
}

func errorOf[T any](_ T, err error) error { return err }

// wantPrinted compares a value as fmt prints it, which sorts maps.
func wantPrinted(t *testing.T, got any, want string) {
	t.Helper()
	if text := strings.TrimSpace(fmt.Sprint(got)); text != want {
		t.Fatalf("got %s; want %s", text, want)
	}
}
