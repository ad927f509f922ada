package itest

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

func fetchBody(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return io.ReadAll(response.Body)
}

func (n *node) metricsPage() string {
	n.t.Helper()
	page, err := fetchBody(n.ctx, "http://"+n.httpAddress+"/metrics")
	must(n.t, err)
	return string(page)
}

// seriesOf returns a table's series, without their values and the table's name.
func (n *node) seriesOf(table string) (series []string) {
	n.t.Helper()
	for line := range strings.Lines(n.metricsPage()) {
		if before, _, found := strings.Cut(line, `table="`+table+`"`); found {
			series = append(series, before)
		}
	}
	return series
}

// observations returns the count of a histogram that has no labels.
func (n *node) observations(histogram string) int {
	n.t.Helper()
	match := regexp.MustCompile(`(?m)^` + histogram + `_count (\d+)$`).FindStringSubmatch(n.metricsPage())
	if match == nil {
		n.t.Fatalf("no histogram %s", histogram)
	}
	count, err := strconv.Atoi(match[1])
	must(n.t, err)
	return count
}

func (n *node) awaitMetric(want float64, name string, labels ...string) {
	n.t.Helper()
	eventually(n.t, name+" is "+strconv.FormatFloat(want, 'f', -1, 64), func() bool { return n.metric(name, labels...) == want })
}

// wantAge requires a gauge that counts from some moment between first and last.
func (n *node) wantAge(first, last time.Time, name string, labels ...string) {
	n.t.Helper()
	least := time.Since(last).Seconds()
	if got := n.metric(name, labels...); got < least || got > time.Since(first).Seconds() {
		n.t.Fatalf("%s%v is %v, want from %v to %v", name, labels, got, least, time.Since(first).Seconds())
	}
}

func TestSeriesFollowARenameAndGoWithTheirTable(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	must(t, n.Proxy.CreateNamespace(n.ctx, n.Credential, "ns"))
	n.create("ns.before", failingMincs)
	n.fill("ns.before", 0, 10)
	wantRaised[*admin.Refused](t, n.flushOnce("ns.before"))
	series := n.seriesOf("ns.before")

	must(t, n.Proxy.RenameTable(n.ctx, n.Credential, "ns.before", "ns.after"))
	wantSame(t, n.seriesOf("ns.before"), nil)
	wantSame(t, n.seriesOf("ns.after"), series)
	must(t, n.Proxy.RenameNamespace(n.ctx, n.Credential, "ns", "other"))
	wantSame(t, n.seriesOf("ns.after"), nil)
	if n.failedMincCount("other.after") == 0 {
		t.Error("the count of failures did not move with the table")
	}
	must(t, n.Proxy.DeleteTable(n.ctx, n.Credential, "other.after"))
	wantSame(t, n.seriesOf("other.after"), nil)
}

func TestSeriesDoNotGrowWithTablets(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t")
	series := n.seriesOf("t")
	var rows []string
	for i := range 9999 {
		rows = append(rows, rowName(i))
	}
	n.split("t", rows...)
	n.wantMetricAt(10_000, "tabletd_tablets", "table=t", "state=open")
	wantSame(t, n.seriesOf("t"), series)
	must(t, n.Proxy.DeleteTable(n.ctx, n.Credential, "t")) // quicker than closing them
}

func TestCompactionsAreCountedWhileQueuedAndRunningAndThenTimed(t *testing.T) {
	for kind, request := range map[string]func(*node){
		"minc": func(n *node) { n.requestFlush("t") },
		"majc": func(n *node) {
			n.flush("t")
			must(n.t, n.Proxy.CompactTable(n.ctx, n.Credential, "t", nil, nil, nil, false, false, nil, nil))
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			held := newLatch(t)
			n := startWithClass(t, held.factory(), "tserver.compaction.minor.concurrent.max=1", "tserver.compaction.major.concurrent.max=1")
			n.create("t", "table.iterator."+kind+".held=30,test.Class")
			n.split("t", rowName(0), rowName(1))
			n.fill("t", 0, 3)
			prefix := "tabletd_" + kind
			request(n)
			n.awaitMetric(1, prefix+"_running")
			n.awaitMetric(2, prefix+"_queued")
			held.open()
			n.awaitMetric(3, prefix+"_completed_total", "table=t")
			n.awaitMetric(0, prefix+"_running")
			n.awaitMetric(0, prefix+"_queued")
			for _, histogram := range []string{prefix + "_wait_seconds", prefix + "_duration_seconds"} {
				if got := n.observations(histogram); got != 3 {
					t.Errorf("%s has %d observations, want 3", histogram, got)
				}
			}
			n.wantMetricAt(int(n.tablets("t")[0].FileBytes+n.tablets("t")[1].FileBytes+n.tablets("t")[2].FileBytes), "tabletd_table_file_bytes", "table=t")
		})
	}
}

func TestMetricsSayWhatABrokenTableHoldsAndSinceWhen(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("healthy")
	n.create("t", failingMincs, "table.spill.max=1")
	n.wantMetricAt(1, "tabletd_spill_quota_bytes", "table=t")
	began := time.Now()
	n.fill("t", 0, 1000)
	written := time.Now()
	wantRaised[*admin.Refused](t, n.flushOnce("t"))
	n.wantAge(written, time.Now(), "tabletd_minc_failing_seconds", "table=t")
	n.wantAge(began, written, "tabletd_oldest_unflushed_write_seconds", "table=t")
	n.wantMetricAt(int(n.tablets("t")[0].MemtableBytes), "tabletd_table_memtable_bytes", "table=t")
	n.wantMetricAt(1, "tabletd_wal_pinned_segments", "table=t")
	n.wantMetricAt(0, "tabletd_wal_pinned_segments", "table=healthy")

	recovered := n.afterKill()
	recovered.wantMetricAt(1, "tabletd_wal_old_pinning_tablets", "table=t")
	recovered.awaitMetric(0, "tabletd_wal_old_pinning_tablets", "table=healthy")
	eventually(t, "the old log is measured", func() bool { return recovered.metric("tabletd_wal_old_bytes") > 0 })

	// A spill frees the log, but is no flush.
	n.set("", spillBudget)
	n.awaitMetric(0, "tabletd_wal_pinned_segments", "table=t")
	n.wantAge(began, written, "tabletd_oldest_unflushed_write_seconds", "table=t")

	write := n.aside(func(c *thrift.Client) error { return c.Write(n.ctx, "t", []cell.Mutation{put("late", "v")}) })
	n.awaitMetric(1, "tabletd_writes_waiting", "table=t")
	n.unset("t", mincFaultKey)
	must(t, write.result())
	n.flush("t")
	for _, name := range []string{"writes_waiting", "minc_failing_seconds", "oldest_unflushed_write_seconds", "table_memtable_bytes"} {
		n.wantMetricAt(0, "tabletd_"+name, "table=t")
	}
}

func TestFailingMajcsAreCounted(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	n.create("t", strings.Replace(failingMincs, ".minc.", ".majc.", 1))
	n.fill("t", 0, 1)
	n.flush("t")
	must(t, n.Proxy.CompactTable(n.ctx, n.Credential, "t", nil, nil, nil, false, false, nil, nil))
	n.awaitMetric(1, "tabletd_majc_failing_tablets", "table=t")
	n.unset("t", "table.iterator.majc.fault")
	n.awaitMetric(0, "tabletd_majc_failing_tablets", "table=t")
}

func TestTimeUnloaded(t *testing.T) {
	t.Parallel()
	const gauge = "tabletd_tablet_unloaded_seconds"
	n := startOnMem(t)
	n.create("t")
	began := time.Now()
	must(t, n.Admin.Unload(n.ctx, n.Credential, "t", &admin.TabletOptions{}))
	n.wantAge(began, time.Now(), gauge, "table=t")
	began = time.Now()
	n = n.restart()
	n.wantAge(began, time.Now(), gauge, "table=t")
	must(t, n.Admin.Load(n.ctx, n.Credential, "t", &admin.TabletOptions{}))
	n.wantMetricAt(0, gauge, "table=t")
	must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, "t", true))
	n.wantMetricAt(0, gauge, "table=t")
}

func TestVolumeSpaceIsScrapedThoughAVolumeHangsOrFails(t *testing.T) {
	t.Parallel()
	disk := faultfs.Wrap(unevenDisks{faultfs.NewMem()})
	n := start(t, server.Options{FS: disk, Properties: pairs(threeVolumes)})
	n.wantMetricAt(1, "tabletd_volume_free_bytes", "volume=file:///v1")
	n.wantMetricAt(1<<50, "tabletd_volume_size_bytes", "volume=file:///v1")

	hang := newLatch(t)
	var hung atomic.Int32
	disk.Inject(func(op faultfs.Op) (fault faultfs.Fault) {
		if op.Kind == faultfs.Space && op.Path == "/v1" {
			hung.Add(1)
			hang.pass()
		}
		return faultfs.Fault{After: op.Kind == faultfs.Space && op.Path == "/v2"}
	})
	for uri, up := range map[string]int{"file:///v1": 0, "file:///v2": 0, "file:///v3": 1, "file:///data": 1} {
		n.wantMetricAt(up, "tabletd_volume_up", "volume="+uri)
	}
	if hung.Load() != 1 {
		t.Errorf("four scrapes left %d goroutines waiting for the volume, want 1", hung.Load())
	}
	hang.open()
	n.awaitMetric(1, "tabletd_volume_up", "volume=file:///v1")
}

func TestAVolumeThatIsLeftOutIsDown(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "instance.volumes=/v1")
	n.scatterFiles("t", 2)
	must(t, n.stop())
	must(t, n.options.FS.Remove("/v1/tabletd-volume.json"))
	start(t, n.options).wantMetricAt(0, "tabletd_volume_up", "volume=file:///v1")
}
