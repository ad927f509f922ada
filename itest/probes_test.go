package itest

// Helpers that break a table, hold a call or an iterator in place, and look at a disk.

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/volume"
)

const (
	mincFaultKey = "table.iterator.minc.fault"
	// failingMincs fails every minc with the text "injected fault".
	failingMincs = mincFaultKey + "=30," + iterator.FaultClass
	// noMajcs keeps a tablet's files as its mincs wrote them.
	noMajcs       = "table.compaction.major.ratio=1000"
	loaderContext = "table.class.loader.context"
	chooserPrefix = "org.apache.accumulo.core.spi.fs."
)

// startOnMem runs a server on a disk in memory, with these KEY=VALUE site properties.
func startOnMem(t *testing.T, site ...string) *node {
	t.Helper()
	return start(t, server.Options{FS: faultfs.NewMem(), Properties: pairs(site...)})
}

// afterKill starts a server on what kill -9 would leave of n's disk in memory.
func (n *node) afterKill() *node {
	n.t.Helper()
	o := n.options
	o.FS = o.FS.(*faultfs.Mem).Clone()
	return start(n.t, o)
}

// within returns n for use in a subtest.
func (n *node) within(t *testing.T) *node {
	sub := *n
	sub.t, sub.ctx = t, t.Context()
	sub.Client = sub.sameLogin()
	return &sub
}

// sameLogin opens a further connection with n's token, which spares a password check.
func (n *node) sameLogin() *thrift.Client {
	n.t.Helper()
	c, err := thrift.Dial(n.ctx, n.address, thrift.Options{SharedSecret: string(n.Credential), Timeout: patience})
	must(n.t, err)
	n.t.Cleanup(func() { _ = c.Close() })
	return c
}

// summingEverywhere adds up each cell's versions, in every scope.
func summingEverywhere() (properties []string) {
	for _, scope := range []string{"scan", "minc", "majc"} {
		key := "table.iterator." + scope + ".sum"
		properties = append(properties, key+"=10,"+userIterators+"SummingCombiner", key+".opt.all=true", key+".opt.type=STRING")
	}
	return properties
}

// asideCall is a call that runs on a connection of its own.
type asideCall struct {
	t    *testing.T
	done chan error
}

func (n *node) aside(call func(*thrift.Client) error) asideCall {
	n.t.Helper()
	c, a := n.sameLogin(), asideCall{n.t, make(chan error, 1)}
	go func() { a.done <- call(c) }()
	return a
}

func (n *node) splitAside(table, row string) asideCall {
	n.t.Helper()
	return n.aside(func(c *thrift.Client) error { return c.Proxy.AddSplits(n.ctx, c.Credential, table, byteRows(row)) })
}

func (a asideCall) result() error { return <-a.done } // the client's timeout bounds it

func (a asideCall) wantUnfinished() {
	a.t.Helper()
	select {
	case err := <-a.done:
		a.t.Fatalf("the call should still be waiting, and ended with: %v", err)
	default:
	}
}

// wantWaitingForRepair requires that a close of the table has been refused, and
// that the call behind it then outlasts further failed mincs.
func (n *node) wantWaitingForRepair(a asideCall, table, operation string) {
	n.t.Helper()
	eventually(n.t, "the "+operation+" is refused", func() bool {
		a.wantUnfinished()
		return n.metric("tabletd_close_refused_total", "table="+table, "operation="+operation) > 0
	})
	n.awaitFailedMincs(table, n.failedMincCount(table)+2)
	a.wantUnfinished()
}

func (n *node) failedMincCount(table string) int {
	n.t.Helper()
	return int(n.metric("tabletd_minc_failed_total", "table="+table))
}

func (n *node) awaitFailedMincs(table string, count int) {
	n.t.Helper()
	eventually(n.t, "more mincs have failed", func() bool { return n.failedMincCount(table) >= count })
}

// awaitFlushed waits until the table has nothing in memory and no failure.
func (n *node) awaitFlushed(table string) {
	n.t.Helper()
	eventually(n.t, "table "+table+" is flushed", func() bool {
		return !slices.ContainsFunc(n.tablets(table), func(t *admin.TabletInfo) bool {
			return t.MemtableBytes > 0 || t.Spills > 0 || t.Failure != nil
		})
	})
}

func (n *node) requestFlush(table string) {
	n.t.Helper()
	must(n.t, n.Proxy.FlushTable(n.ctx, n.Credential, table, nil, nil, false))
}

// flushOnce makes one attempt.
func (n *node) flushOnce(table string) error {
	return n.Admin.Flush(n.ctx, n.Credential, table, &admin.TabletOptions{})
}

func (n *node) compactFully(table string) {
	n.t.Helper()
	must(n.t, n.Proxy.CompactTable(n.ctx, n.Credential, table, nil, nil, nil, true, true, nil, nil))
}

func (n *node) wantTabletStates(table string, want ...string) {
	n.t.Helper()
	var got []string
	for _, tablet := range n.tablets(table) {
		got = append(got, tablet.State)
	}
	wantSame(n.t, got, want)
}

func (n *node) wantSplitRows(table string, want ...string) {
	n.t.Helper()
	rows, err := n.Proxy.ListSplits(n.ctx, n.Credential, table, 1000)
	must(n.t, err)
	var got []string
	for _, row := range rows {
		got = append(got, string(row))
	}
	wantSame(n.t, got, want)
}

func (n *node) wantMetricAt(want int, name string, labels ...string) {
	n.t.Helper()
	if got := n.metric(name, labels...); got != float64(want) {
		n.t.Fatalf("%s%v is %v, want %d", name, labels, got, want)
	}
}

// wantRaised requires an exception of type E whose text holds every part.
func wantRaised[E error](t *testing.T, err error, parts ...string) {
	t.Helper()
	if exception, ok := errors.AsType[E](err); !ok {
		t.Fatalf("got %T (%v), want %T", err, err, exception)
	}
	wantError(t, err, parts...)
}

// pathsUnder lists the files at any depth under dir, which need not exist.
func pathsUnder(t *testing.T, disk volume.FS, dir string) (paths []string) {
	t.Helper()
	entries, err := disk.ReadDir(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	for _, e := range entries {
		if path := filepath.Join(dir, e.Name); e.IsDir {
			paths = append(paths, pathsUnder(t, disk, path)...)
		} else {
			paths = append(paths, path)
		}
	}
	return paths
}

// sortedFiles lists the data files in a data directory that is the only volume.
func (n *node) sortedFiles() []string {
	n.t.Helper()
	return pathsUnder(n.t, n.options.FS, filepath.Join(n.options.DataDir, "files"))
}

// latch holds whoever passes it until it is opened.
type latch struct {
	reached, opened chan struct{}
	reach, open     func()
}

// newLatch returns a latch that opens at the latest when the test ends.
func newLatch(t *testing.T) *latch {
	l := &latch{reached: make(chan struct{}), opened: make(chan struct{})}
	l.reach, l.open = sync.OnceFunc(func() { close(l.reached) }), sync.OnceFunc(func() { close(l.opened) })
	context.AfterFunc(t.Context(), l.open)
	return l
}

func (l *latch) pass() {
	l.reach()
	<-l.opened
}

func (l *latch) isReached() bool {
	select {
	case <-l.reached:
		return true
	default:
		return false
	}
}

// factory makes an iterator that waits at the latch, and heeds no cancellation.
func (l *latch) factory() iterator.Factory {
	return mapEntries(func(e *cell.Entry) (*cell.Entry, error) {
		l.pass()
		return e, nil
	})
}

// mapEntries makes an iterator that passes each entry through change.
func mapEntries(change func(*cell.Entry) (*cell.Entry, error)) iterator.Factory {
	return func(source iterator.Iterator, _ map[string]string, _ iterator.Env) (iterator.Iterator, error) {
		return entryMapper{source, change}, nil
	}
}

type entryMapper struct {
	iterator.Iterator
	change func(*cell.Entry) (*cell.Entry, error)
}

func (m entryMapper) Next() (*cell.Entry, error) {
	e, err := m.Iterator.Next()
	if e == nil || err != nil {
		return nil, err
	}
	return m.change(e)
}

// startWithClass runs a server in memory that knows one more iterator, as test.Class.
func startWithClass(t *testing.T, factory iterator.Factory, site ...string) *node {
	t.Helper()
	registry := iterator.NewRegistry()
	must(t, registry.Register("test.Class", factory))
	return start(t, server.Options{FS: faultfs.NewMem(), Registry: registry, Properties: pairs(site...)})
}
