package itest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift/proxy"
)

const compactionPlugins = "org.apache.accumulo.core.client.admin.compaction."

// exclaimer adds "!" to each value, so that every pass shows. At the row in its
// option holdAt it waits to be released.
type exclaimer struct {
	iterator.Iterator
	ctx      context.Context
	holdAt   string
	released <-chan struct{}
}

func (x *exclaimer) Next() (*cell.Entry, error) {
	e, err := x.Iterator.Next()
	if e == nil {
		return nil, err
	}
	if string(e.Key.Row) == x.holdAt {
		select {
		case <-x.released:
		case <-x.ctx.Done():
			return nil, x.ctx.Err()
		}
	}
	return &cell.Entry{Key: e.Key, Value: fmt.Appendf(nil, "%s!", e.Value)}, nil
}

// startExclaiming returns a server whose table t has the rows a, b | n, o.
func startExclaiming(t *testing.T) (n *node, release func()) {
	released, registry := make(chan struct{}), iterator.NewRegistry()
	must(t, registry.Register("test.Exclaimer", func(source iterator.Iterator, options map[string]string, env iterator.Env) (iterator.Iterator, error) {
		return &exclaimer{source, env.Context, options["holdAt"], released}, nil
	}))
	n = start(t, server.Options{FS: faultfs.NewMem(), Registry: registry})
	n.create("t")
	n.split("t", "m")
	must(t, n.Proxy.UpdateAndFlush(n.ctx, n.Credential, "t", cellsOf("a=", "b=", "n=", "o=")))
	return n, func() { close(released) }
}

func (n *node) exclaim(start, end []byte, holdAt string, flush, wait bool) error {
	iterators := []*proxy.IteratorSetting{iteratorAt(30, "exclaim", "test.Exclaimer", "holdAt="+holdAt)}
	return n.Proxy.CompactTable(n.ctx, n.Credential, "t", start, end, iterators, flush, wait, nil, nil)
}

func (n *node) exclaimed() string {
	return strings.ReplaceAll(strings.Join(result(n.tryScan("t", nil)).of(n.t), " "), " f:q ", "")
}

// awaitHeld returns the one compaction that is left once the first tablet's is done.
func (n *node) awaitHeld() *proxy.ActiveCompaction {
	var active []*proxy.ActiveCompaction
	eventually(n.t, "only the held compaction runs", func() bool {
		done := n.exclaimed() == "a! b! n o"
		active = result(n.Proxy.GetActiveCompactions(n.ctx, n.Credential, n.address)).of(n.t)
		return done && len(active) == 1 && active[0].OutputFile != ""
	})
	return active[0]
}

func (n *node) awaitWaitingJoin() {
	eventually(n.t, "the call waits", func() bool { return strings.Contains(n.log.String(), "waits for a user's compaction") })
}

func TestCompactionIteratorsReachWholeTablets(t *testing.T) {
	t.Parallel()
	n, _ := startExclaiming(t)
	must(t, n.exclaim(nil, nil, "", false, true))
	wantPrinted(t, n.exclaimed(), "a b n o") // nothing was in a file
	must(t, n.exclaim([]byte("n"), nil, "", true, true))
	wantPrinted(t, n.exclaimed(), "a b n! o!")
	n.mergeAll("t")
	n.compactAll("t")
	wantPrinted(t, n.exclaimed(), "a b n! o!")
	wantRaised[plainException](t, n.invoke("CompactTable", n.Credential, "t", nil, nil, []*proxy.IteratorSetting{iteratorAt(1, "i", "test.Missing")}), "test.Missing")
}

func TestCompactionAppliesOnceAcrossSplitRestartAndMerge(t *testing.T) {
	t.Parallel()
	n, release := startExclaiming(t)
	must(t, n.exclaim(nil, nil, "o", true, false))
	c := n.awaitHeld()
	wantPrinted(t, fmt.Sprintf("%v %v %s %d %s", c.Type, c.Reason, c.Extent.PrevEndRow, len(c.InputFiles), c.Iterators[1].Name), "FULL USER m 1 exclaim")
	wantRaised[plainException](t, n.invoke("CompactTable", n.Credential, "t"), "another compaction")
	n.split("t", "a", "n")
	eventually(t, "the new tablet that is not held is done", func() bool { return n.exclaimed() == "a! b! n! o" })
	n = n.killAndStart().restart()
	wantPrinted(t, n.exclaimed(), "a! b! n! o")
	merger, merged := n.dial("root", rootPassword), make(chan error, 1)
	go func() { merged <- merger.Proxy.MergeTablets(n.ctx, n.Credential, "t", nil, nil) }()
	n.awaitWaitingJoin()
	release()
	must(t, <-merged)
	wantPrinted(t, n.exclaimed(), "a! b! n! o!")
	n = n.restart()
	n.compactAll("t")
	wantPrinted(t, n.exclaimed(), "a! b! n! o!")
}

// Files would pile up behind the compaction until writes were refused.
func TestWaitingForACompactionFlushesNothing(t *testing.T) {
	t.Parallel()
	n, _ := startExclaiming(t)
	must(t, n.exclaim(nil, nil, "o", true, false))
	n.awaitHeld()
	n.write("t", put("p", ""))
	must(t, n.Proxy.DeleteRows(n.ctx, n.Credential, "t", nil, []byte("a"))) // this tablet is done
	deleter, deleted := n.dial("root", rootPassword), make(chan error, 1)
	go func() { deleted <- deleter.Proxy.DeleteRows(n.ctx, n.Credential, "t", []byte("b"), []byte("n")) }()
	n.awaitWaitingJoin()
	wantPrinted(t, n.tablets("t")[1].Files, "1")
	must(t, n.Proxy.CancelCompaction(n.ctx, n.Credential, "t"))
	must(t, <-deleted)
	wantPrinted(t, n.exclaimed(), "b! o p")
	wantPrinted(t, n.metric("tabletd_close_refused_total"), "0")
}

func TestCancellingACompactionFailsItsWaiter(t *testing.T) {
	t.Parallel()
	n, _ := startExclaiming(t)
	waiter, ended := n.through(n.dial("root", rootPassword)), make(chan error, 1)
	go func() { ended <- waiter.exclaim(nil, nil, "o", true, true) }()
	n.awaitHeld()
	must(t, n.Proxy.CancelCompaction(n.ctx, n.Credential, "t"))
	wantRaised[plainException](t, <-ended, "cancel")
	eventually(t, "no compaction runs", func() bool {
		return len(result(n.Proxy.GetActiveCompactions(n.ctx, n.Credential, n.address)).of(t)) == 0
	})
	wantPrinted(t, n.tablets("t")[1].MajcFailure, "<nil>")
	n.compactAll("t")
	wantPrinted(t, n.exclaimed(), "a! b! n o")
}

func TestCompactionSelectorAndConfigurer(t *testing.T) {
	t.Parallel()
	n, _ := startExclaiming(t)
	plugin := func(class string, options ...string) *proxy.PluginConfig {
		return &proxy.PluginConfig{ClassName: compactionPlugins + class, Options: pairs(options...)}
	}
	compact := func(selector, configurer *proxy.PluginConfig, iterators ...*proxy.IteratorSetting) error {
		return n.Proxy.CompactTable(n.ctx, n.Credential, "t", nil, nil, iterators, true, true, selector, configurer)
	}
	n.write("t", erase("p"))
	exclaim := iteratorAt(30, "exclaim", "test.Exclaimer")
	must(t, compact(plugin("TooManyDeletesSelector", "threshold=.9"), nil, exclaim))
	wantPrinted(t, n.exclaimed(), "a b n o")
	must(t, compact(plugin("TooManyDeletesSelector"), nil, exclaim))
	wantPrinted(t, n.exclaimed(), "a b n! o!")

	n.write("t", put("c", strings.Repeat("x", 100_000)))
	var sizes []int64
	for _, threshold := range []string{"1G", "1K"} {
		must(t, compact(nil, plugin("CompressionConfigurer", "large.compress.threshold="+threshold, "large.compress.type=none")))
		sizes = append(sizes, n.tablets("t")[0].FileBytes)
	}
	if slices.Min(sizes) > 20_000 || sizes[1] < 100_000 {
		t.Fatalf("the sizes with and without compression are %d", sizes)
	}
	wantRaised[plainException](t, compact(plugin("Missing"), nil), "Missing")
	wantRaised[plainException](t, compact(nil, plugin("CompressionConfigurer", "large.compress.type=none")), "both")
}
