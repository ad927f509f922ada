package itest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// badSetting is a way to make a table's mincs fail.
type badSetting struct {
	name, reason, cause string
	properties          []string
}

var badSettings = []badSetting{
	{"iterator_errors", "iterator", "out of order", []string{failingMincs, mincFaultKey + ".opt.message=out of order"}},
	{"iterator_panics", "panic", "boom", []string{failingMincs, mincFaultKey + ".opt.mode=panic", mincFaultKey + ".opt.message=boom"}},
	{"iterator_exits", "panic", "Goexit", []string{failingMincs, mincFaultKey + ".opt.mode=goexit"}},
	{"unknown_class", "iterator", "com.example.Missing", []string{mincFaultKey + "=30,com.example.Missing"}},
	{"undecodable_value", "iterator", "SummingCombiner", summingEverywhere()[3:6]},
	{"invalid_context", "context", "nowhere", []string{loaderContext + "=nowhere"}},
	{"no_preferred_volume", "chooser", "no preferred volume", []string{"table.custom.volume.chooser=" + chooserPrefix + "PreferredVolumeChooser"}},
}

// apply makes a table that has the setting and unflushed cells, one of them no number.
func (b badSetting) apply(n *node, table string) (want []string) {
	n.t.Helper()
	n.create(table)
	n.write(table, put("a", "no number"))
	want = append([]string{"a f:q no number"}, n.fill(table, 0, 100)...)
	n.set(table, b.properties...)
	return want
}

func (b badSetting) repair(n *node, table string) {
	n.t.Helper()
	n.unset(table, slices.Collect(maps.Keys(pairs(b.properties...)))...)
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	for _, b := range badSettings {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			n := startOnMem(t, "general.volume.chooser="+chooserPrefix+"DelegatingChooser",
				"general.custom.volume.chooser.default="+chooserPrefix+"RandomVolumeChooser")
			t.Run("counted_and_refused", func(t *testing.T) { b.countedAndRefused(n.within(t)) })
			t.Run("addSplits_waits", func(t *testing.T) { b.addSplitsWaits(n.within(t)) })
			t.Run("offlineTable_waits", func(t *testing.T) { b.offlineTableWaits(n.within(t)) })
		})
	}
}

func (b badSetting) countedAndRefused(n *node) {
	t := n.t
	want := b.apply(n, "refused")
	wantRefused := func(err error) {
		t.Helper()
		wantRaised[*admin.Refused](t, err, b.cause)
		refused, _ := errors.AsType[*admin.Refused](err)
		if f := refused.Failure; f == nil || f.Reason != b.reason || !strings.Contains(f.Message, b.cause) {
			t.Fatalf("the refusal's failure is %v", f)
		}
	}
	wantRefused(n.flushOnce("refused"))
	if n.metric("tabletd_minc_failed_total", "table=refused", "reason="+b.reason) == 0 {
		t.Fatal("the caller heard of a failure that was not yet counted")
	}
	eventually(t, "no reservation is left between attempts", func() bool {
		tablet := n.tablets("refused")[0]
		return n.metric("tabletd_minc_reserved_bytes") == 0 && tablet.ReservedBytes == 0 && tablet.MemtableBytes > 0 && tablet.Failure != nil
	})

	wantRefused(n.Admin.Unload(n.ctx, n.Credential, "refused", &admin.TabletOptions{}))
	want = append(want, n.fill("refused", 100, 150)...)
	wantRefused(n.Admin.Split(n.ctx, n.Credential, "refused", byteRows(rowName(50)), 0))
	want = append(want, n.fill("refused", 150, 200)...)
	n.wantTabletStates("refused", "open")
	n.wantCells("refused", want)

	b.repair(n, "refused")
	n.awaitFlushed("refused")
	failed := n.failedMincCount("refused")
	n.wantMetricAt(failed, "tabletd_minc_failed_total", "table=refused", "reason="+b.reason)
	if failed < 3 {
		t.Fatalf("%d failures counted after three refusals", failed)
	}
	must(t, n.Admin.Unload(n.ctx, n.Credential, "refused", &admin.TabletOptions{}))
	must(t, n.Admin.Load(n.ctx, n.Credential, "refused", &admin.TabletOptions{}))
	n.wantCells("refused", want)
	n.wantMetricAt(0, "tabletd_minc_reserved_bytes")
}

func (b badSetting) addSplitsWaits(n *node) {
	want := b.apply(n, "split")
	call := n.splitAside("split", rowName(50))
	n.wantWaitingForRepair(call, "split", "split")
	want = append(want, n.fill("split", 100, 150)...)
	n.wantTabletStates("split", "open")

	b.repair(n, "split")
	must(n.t, call.result())
	n.wantSplitRows("split", rowName(50))
	n.wantCells("split", want)
}

func (b badSetting) offlineTableWaits(n *node) {
	want := b.apply(n, "offline")
	call := n.aside(func(c *thrift.Client) error { return c.Proxy.OfflineTable(n.ctx, c.Credential, "offline", true) })
	n.wantWaitingForRepair(call, "offline", "offline")
	want = append(want, n.fill("offline", 100, 150)...)

	b.repair(n, "offline")
	must(n.t, call.result())
	n.wantTabletStates("offline", "offline")
	must(n.t, n.Proxy.OnlineTable(n.ctx, n.Credential, "offline", true))
	n.wantCells("offline", want)
}

func TestMincFailsThreeTimesThenWorks(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	for _, wait := range []bool{false, true} {
		table := fmt.Sprint("wait_", wait)
		n.create(table, failingMincs, mincFaultKey+".opt.times=3")
		want := n.fill(table, 0, 100)
		must(t, n.Proxy.FlushTable(n.ctx, n.Credential, table, nil, nil, wait))
		if !wait {
			n.awaitFlushed(table)
		}
		if tablet := n.tablets(table)[0]; tablet.Files != 1 || tablet.FlushId != 1 || tablet.MemtableBytes != 0 || tablet.Failure != nil {
			t.Fatalf("after the flush of %s: %v", table, tablet)
		}
		n.wantMetricAt(3, "tabletd_minc_failed_total", "table="+table)
		n.wantMetricAt(3, "tabletd_minc_failed_total", "table="+table, "reason=iterator")
		n.wantCells(table, want)
	}
}

// The chooser's settings are sound, and only the context is not.
func TestInvalidContextUnderDelegatingChooser(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "instance.volumes=file:///v1,file:///v2",
		"general.volume.chooser="+chooserPrefix+"DelegatingChooser",
		"general.custom.volume.chooser.default="+chooserPrefix+"PreferredVolumeChooser",
		"general.custom.volume.preferred.default=file:///v2")
	breakTable := func(n *node, table string) []string {
		n.create(table)
		want := n.fill(table, 0, 100)
		n.set(table, loaderContext+"=invalid") // setTableProperty would refuse it
		n.requestFlush(table)
		return want
	}

	t.Run("the_split_completes_after_the_repair", func(t *testing.T) {
		n := n.within(t)
		want := breakTable(n, "repaired")
		call := n.splitAside("repaired", rowName(50))
		n.wantWaitingForRepair(call, "repaired", "split")
		must(t, n.Proxy.RemoveTableProperty(n.ctx, n.Credential, "repaired", loaderContext))
		must(t, call.result())

		n.wantTabletStates("repaired", "open", "open")
		n.wantCells("repaired", want)
		n.wantMetricAt(n.failedMincCount("repaired"), "tabletd_minc_failed_total", "table=repaired", "reason=context")
		if v1, v2 := pathsUnder(t, n.options.FS, "/v1/files"), pathsUnder(t, n.options.FS, "/v2/files"); len(v1) != 0 || len(v2) != 1 {
			t.Fatalf("want one file, on the preferred volume: %q, %q", v1, v2)
		}
	})

	t.Run("addSplits_raises_at_its_deadline", func(t *testing.T) {
		n := n.within(t)
		want := breakTable(n, "left")
		eventually(t, "the flush has failed", func() bool { return n.tablets("left")[0].Failure != nil })
		n.set("", "general.operation.wait.max=1s")
		wantRaised[*proxy.AccumuloException](t, n.splitAside("left", rowName(50)).result(), "gave up waiting", loaderContext, `"invalid"`)
		n.unset("", "general.operation.wait.max")

		n.wantTabletStates("left", "open")
		want = append(want, n.fill("left", 100, 200)...)
		n.wantCells("left", want)
		n.awaitFailedMincs("left", n.failedMincCount("left")+1)

		n.unset("left", loaderContext)
		n.awaitFlushed("left")
		n.wantSplitRows("left") // the call that raised does not act later
		n.split("left", rowName(150))
		n.wantCells("left", want)
	})
}

// M1.
func TestStalledMincIsAbandonedAndCannotCommit(t *testing.T) {
	t.Parallel()
	hold := newLatch(t)
	n := startWithClass(t, mapEntries(func(e *cell.Entry) (*cell.Entry, error) {
		hold.pass()
		return &cell.Entry{Key: e.Key, Value: []byte("from an abandoned attempt")}, nil
	}), "tserver.compaction.stall.timeout=200ms")
	n.create("t", mincFaultKey+"=30,test.Class")
	want := n.fill("t", 0, 100)
	n.requestFlush("t")
	eventually(t, "an attempt hangs", hold.isReached)
	eventually(t, "it is given up", func() bool {
		return n.metric("tabletd_minc_failed_total", "table=t", "reason=stalled") > 0 && n.metric("tabletd_minc_reserved_bytes") == 0
	})
	n.unset("t", mincFaultKey)
	n.awaitFlushed("t")

	hold.open()
	eventually(t, "the abandoned attempts' files are gone", func() bool { return len(n.sortedFiles()) == 1 })
	n.wantCells("t", want)
}

// M3.
func TestChokedKeyIsInTheStatusAndNotInTheLog(t *testing.T) {
	t.Parallel()
	n := startWithClass(t, mapEntries(func(e *cell.Entry) (*cell.Entry, error) {
		switch quoted := fmt.Errorf("cannot read %s = %s", e.Key.Row, e.Value); string(e.Value) {
		case "private-error":
			return nil, quoted
		case "private-panic":
			panic(quoted)
		}
		return e, nil
	}))
	for _, c := range []struct {
		table, iterator string
		properties      []string
	}{
		{"combiner", "sum", summingEverywhere()[3:6]},
		{"error", "fault", []string{mincFaultKey + "=30,test.Class"}},
		{"panic", "fault", []string{mincFaultKey + "=30,test.Class"}},
	} {
		n.create(c.table, c.properties...)
		n.write(c.table, put("a", "1"), put("private-row", "private-"+c.table), put("z", "1"))
		wantRaised[*admin.Refused](t, n.flushOnce(c.table), "private-row")
		first := n.tablets(c.table)[0].Failure
		wantRaised[*admin.Refused](t, n.Admin.Unload(n.ctx, n.Credential, c.table, &admin.TabletOptions{}), "private-row")

		f := n.tablets(c.table)[0].Failure
		if f == nil || !f.IsSetKey() || string(f.Key.Row) != "private-row" || string(f.Key.ColFamily) != "f" ||
			f.GetIterator() != c.iterator || !strings.HasPrefix(f.GetProperty(), "table.iterator.minc."+c.iterator) ||
			f.SinceMs != first.SinceMs || f.Attempts <= first.Attempts || f.GetNextRetryMs() < f.SinceMs {
			t.Fatalf("table %s: the failure was %v, and then %v", c.table, first, f)
		}
	}
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "error", false))

	// The program prints this error.
	stopErr := n.stop()
	wantError(t, stopErr, "table combiner", "table error", "table panic")
	if log := n.log.String(); strings.Count(log, "minor compaction failed") != 3 || strings.Contains(log+stopErr.Error(), "private-") {
		t.Fatalf("want each table's failure, and no cell, in the log and in: %v", stopErr)
	}
}

// M4.
func TestRepeatedFailuresLeaveNoFilesAndLittleLog(t *testing.T) {
	t.Parallel()
	var created atomic.Int64
	disk := faultfs.Wrap(faultfs.NewMem())
	disk.Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind == faultfs.Create && strings.HasPrefix(op.Path, "/data/files/") {
			created.Add(1)
		}
		return faultfs.Fault{}
	})
	n := start(t, server.Options{FS: disk})
	n.create("t", failingMincs, mincFaultKey+".opt.after=900", "table.file.compress.blocksize=256")
	want := n.fill("t", 0, 1000)
	linesBefore := strings.Count(n.log.String(), "\n")
	const attempts = 50
	for range attempts {
		wantRaised[*admin.Refused](t, n.flushOnce("t"), "injected fault")
	}
	if created.Load() < attempts {
		t.Fatalf("only %d attempts got as far as a file", created.Load())
	}
	eventually(t, "no file is left", func() bool { return len(n.sortedFiles()) == 0 })
	if lines := strings.Count(n.log.String(), "\n") - linesBefore; lines < 1 || lines > 3 {
		t.Fatalf("%d failures made %d lines of log", attempts, lines)
	}

	n.unset("t", mincFaultKey)
	n.awaitFlushed("t")
	n.wantCells("t", want)
}

// Unwrapping such an error panics, wherever that is done.
func TestIteratorThatReturnsANilPointerAsItsError(t *testing.T) {
	t.Parallel()
	n := startWithClass(t, mapEntries(func(e *cell.Entry) (*cell.Entry, error) {
		var none *fs.PathError
		if string(e.Value) == "bare" {
			return nil, none
		}
		return nil, &iterator.Error{Key: &e.Key, Err: none}
	}))
	for _, table := range []string{"bare", "wrapped"} {
		n.create(table, mincFaultKey+"=30,test.Class")
		n.write(table, put("a", table))
		wantRaised[*admin.Refused](t, n.flushOnce(table), "test.Class")
		_, err := n.tryScan(table, &proxy.ScanOptions{Iterators: []*proxy.IteratorSetting{{Priority: 30, Name: "bad", IteratorClass: "test.Class"}}})
		wantError(t, err, "test.Class")
		n.wantCells(table, []string{"a f:q " + table})
	}
}
