//go:build cluster

package itest

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"tabletd/internal/faultfs"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

func (n *node) copies(table string) status.Copies {
	n.t.Helper()
	return status.NewCopies(result(n.Admin.Copies(n.ctx, n.Credential, table)).of(n.t))
}

func (n *node) copyLines(table string) func() []string {
	return func() (lines []string) {
		for _, c := range n.copies(table).Copies {
			lines = append(lines, fmt.Sprintf("%s %s %s %s>%s %s", c.Table, c.Range(), c.Purpose(), c.Source, c.Target, c.State))
		}
		return lines
	}
}

func (n *node) wantOnPage(texts ...string) {
	n.t.Helper()
	page := n.wantPage(http.MethodGet, "root", rootPassword, http.StatusOK)
	for _, text := range texts {
		if !strings.Contains(page, text) {
			n.t.Errorf("the page lacks %q:\n%s", text, page[strings.Index(page, "<body"):])
		}
	}
}

func TestDocumentedCopyMetricsAreThoseServedAndStartAtZero(t *testing.T) {
	t.Parallel()
	const names = `(tabletd_(?:copy_|copies_|standby|replicas|promotions_)\w*)`
	find := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, strings.Join(match[1:], " "))
		}
		return slices.Compact(slices.Sorted(slices.Values(found)))
	}
	n := startCluster(t, 1, onPrivateDisks).nodes[0]
	n.create("t")
	page, documented := n.metricsPage(), string(result(os.ReadFile("../docs/metrics.md")).of(t))
	served := find(`# TYPE `+names+` (\w+)`, page)
	wantPrinted(t, len(served), "19")
	wantSame(t, served, find("(?m)^\\| `"+names+"` \\| (\\w+) \\|", documented))
	wantSame(t, find(`(?m)^`+names+`\{(\w+)=`, page), find("(?m)^\\| `"+names+"` \\| \\w+ \\| `(\\w+)` \\|", documented))
	wantSame(t, find(`(?m)^tabletd_(?:cop|standby|replicas|promotions)\S* (\S+)$`, page), []string{"0"})
}

func TestEveryServerShowsStandbysAndWhatIsWrongWithThem(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	a.fill("t", 0, 100)
	a.write("t", put("a", "1"))
	a.split("t", "private-row")
	r.awaitLines(b.copyLines(""))
	if strings.Contains(a.report().Text(), "Copies") {
		t.Errorf("a cluster without copies speaks of them:\n%s", a.report().Text())
	}

	a.set("t", "table.standby.count=2")
	const census = "2 of 2 tablets open, in 1 table"
	for _, n := range r.nodes {
		r.awaitLines(n.copyLines("t"), "t (-inf, private-row] standby A>B following", "t (private-row, +inf] standby A>B following")
		r.awaitLines(n.problemLines, "standby/placement [] [t] x2: ", census)
		r.awaitLines(func() []string { return []string{status.NewTablet(n.tablets("t")[0]).DescribeStandbys()} }, "B following, lag 0s; 1 missing")
	}
	r.awaitLines(metricLines(r.nodes, "tabletd_standbys_missing", "table=t"), "A 2", "B 0")
	r.awaitLines(metricLines(r.nodes, "tabletd_copy_sessions"), "A 2", "B 0")
	r.awaitLines(metricLines(r.nodes, "tabletd_replicas", "state=ready"), "A 0", "B 2")
	r.awaitLines(metricLines(r.nodes, "tabletd_copies_finished_total"), "A 0", "B 2")
	size := float64(b.copies("t").Copies[0].TotalBytes) // the halves share their one file
	if sent, fetched := a.metric("tabletd_copy_sent_bytes_total"), b.metric("tabletd_copy_fetched_bytes_total"); size == 0 || sent != size || fetched != size {
		t.Errorf("of a file of %v bytes, %v were sent and %v fetched", size, sent, fetched)
	}

	a.set("t", "table.standby.count=1")
	a.fill("t", 100, 110)
	r.awaitLines(b.problemLines, census)
	r.awaitLines(metricLines(r.nodes, "tabletd_standbys_missing", "table=t"), "A 0", "B 0")
	eventually(t, "the log has been followed", func() bool {
		return b.metric("tabletd_copy_log_bytes_total") > 0 && a.metric("tabletd_standby_lag_seconds", "table=t") == 0
	})
	r.awaitLines(func() (lines []string) {
		for _, s := range b.copies("").Servers {
			lines = append(lines, fmt.Sprintf("%s %v %v %t", s.Address, s.Sessions, s.Anchors, float64(s.PrivateBytes) == 2*size))
		}
		return lines
	}, "A 2 2 true", "B 0 0 false")
	b.wantOnPage("<dd>2 of 2</dd>", "standby "+b.address+": following", "<dt>Anchors</dt><dd>2, keeping", "<dt>Tombstones</dt><dd>0</dd>")

	must(t, b.stop())
	a.fill("t", 110, 120)
	r.awaitLines(a.problemLines, "standby/down [B] [t] x2: ", census)
	r.awaitLines(a.copyLines("t"), "t (-inf, private-row] standby A>B down", "t (private-row, +inf] standby A>B down")
	a.awaitMetric(2, "tabletd_standbys_missing", "table=t")
	eventually(t, "the lag shows", func() bool {
		return a.metric("tabletd_standby_lag_seconds", "table=t") > 0 && a.report().Copies.Lag > 0
	})
	r.restart(1)
	r.awaitLines(a.problemLines, census)
}

func TestCopiesThatKeepFailingAreShownWithTheirCause(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.copy.keep.time=1h")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t")
	a.fill("t", 0, 100)
	a.flush("t")
	b.refuse(writesPiece)
	a.set("t", "table.standby.count=1")
	const census = "1 of 1 tablet open, in 1 table"
	r.awaitLines(a.problemLines, "copy/failed [B] [t] x1: tabletd copies t", census)
	eventually(t, "the cause and the tombstone show", func() bool {
		report, listed := a.report().Text(), a.copies("").Text()
		return strings.Contains(report, "no space left") && strings.Contains(report, "1 tombstone") && strings.Contains(listed, "no space left")
	})
	if b.metric("tabletd_copies_failed_total") == 0 || b.metric("tabletd_copy_tombstones_total") == 0 || a.metric("tabletd_standbys_missing", "table=t") != 1 {
		t.Error("the failures, the tombstones or the missing standby are not counted")
	}

	a.set("t", "table.standby.count=0")
	r.awaitLines(a.copyLines("t"), "t (-inf, +inf] leftover A>B tombstoned")
	r.awaitLines(a.problemLines, census)
	wantError(t, a.drain(a, admin.DrainOptions{}), "no space left")
	eventually(t, "the drain's problem has the cause", func() bool {
		return slices.ContainsFunc(b.report().Problems, func(p status.Problem) bool {
			return p.Kind == "drain" && p.Failure.Reason == "copy" && strings.Contains(p.Failure.Message, "no space left")
		})
	})
	b.disk().Inject(nil)
	must(t, a.drain(a, admin.DrainOptions{WaitMs: new(patience.Milliseconds())}))
	r.awaitLines(a.problemLines, census)
}

func TestAMoveShowsItsProgressAndEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2, "tserver.copy.keep.time=1h")
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(a, "t", "table.compaction.major.ratio=100")
	a.split("t", "private-row")
	var want []string
	for i := range 2 {
		want = append(want, a.fill("t", 100*i, 100*i+100)...)
		a.flush("t")
	}
	var first atomic.Pointer[string]
	_, lift := b.stall(1, func(op faultfs.Op) bool {
		return writesPiece(op) && !first.CompareAndSwap(nil, &op.Path) && *first.Load() != op.Path
	})
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	move := a.aside(func(c *thrift.Client) error { return c.Admin.Move(ctx, c.Credential, "t", []byte("z"), b.address, 0) })
	eventually(t, "the first of two files has come", func() bool {
		c := status.NewTablet(b.tablets("t")[1]).Move
		return c != nil && c.State == "copying" && c.Session && c.Lag == nil && 0 < c.CopiedBytes && c.CopiedBytes < c.TotalBytes
	})
	r.awaitLines(a.copyLines(""), "t (private-row, +inf] move A>B copying")
	r.awaitLines(metricLines(r.nodes, "tabletd_replicas", "state=copying"), "A 0", "B 1")
	eventually(t, "the status has it", func() bool {
		return strings.Contains(r.named(a.report().Text()), "move of t (private-row, +inf] to B: copying")
	})
	a.wantOnPage("<b>1</b> under way", "Share of the files copied", "moving to "+b.address, "<dt>Anchors</dt><dd>1, keeping")

	move.wantUnfinished()
	hangUp()
	wantError(t, move.result(), "canceled")
	eventually(t, "the move is given up", func() bool { return status.NewTablet(a.tablets("t")[1]).Move == nil })
	lift()
	r.awaitLines(a.copyLines(""), "t (private-row, +inf] leftover A>B tombstoned")
	a.wantOnPage("<dt>Tombstones</dt><dd>1</dd>")
	a.set("", "tserver.copy.keep.time=0")
	r.awaitNoLeaks(a, b)
	r.wantOwners("t", a, a)
	b.wantCells("t", want)
}
