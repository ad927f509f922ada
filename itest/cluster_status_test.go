//go:build cluster

package itest

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/services"
	"tabletd/internal/status"
	"tabletd/iterator"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// named puts A, B and so on for the servers' addresses.
func (c *testCluster) named(text string) string {
	return regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllStringFunc(text, func(address string) string {
		if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.address == address }); i >= 0 {
			return string(rune('A' + i))
		}
		return address
	})
}

// awaitLines polls, since on a busy machine a server may be too slow to count as answering.
func (c *testCluster) awaitLines(look func() []string, want ...string) {
	c.t.Helper()
	var last []string
	slices.Sort(want)
	eventually(c.t, "it shows "+strings.Join(want, "; "), func() bool {
		got := look()
		for i := range got {
			got[i] = c.named(got[i])
		}
		if slices.Sort(got); !slices.Equal(got, last) && !slices.Equal(got, want) {
			c.t.Logf("it shows %q", got)
		}
		last = got
		return slices.Equal(got, want)
	})
}

func (n *node) report() status.Report {
	return status.NewReport(result(n.Admin.Status(n.ctx, n.Credential)).of(n.t))
}

func (n *node) serverLines() (lines []string) {
	for _, s := range status.NewServers(result(n.Admin.Servers(n.ctx, n.Credential)).of(n.t)) {
		lines = append(lines, fmt.Sprintf("%s %s: %s, failing %s", s.Address, s.Condition(), s.Census(), s.Failing()))
	}
	return lines
}

// problemLines ends with the census.
func (n *node) problemLines() (lines []string) {
	r := n.report()
	for _, p := range r.Problems {
		lines = append(lines, fmt.Sprintf("%s/%s %v %v x%v: %s", p.Kind, p.Failure.Reason, p.Servers, p.Tables, p.Tablets, p.Repair.Command))
	}
	return append(lines, r.Census())
}

func (n *node) tabletLines(table string) func() []string {
	return func() (lines []string) {
		for i, t := range n.tablets(table) {
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%d %s %s", i, t.State, t.Server)))
		}
		return lines
	}
}

func (n *node) locationLines() (lines []string) {
	options := &proxy.ScanOptions{Columns: []*proxy.ScanColumn{{ColFamily: []byte("loc")}}}
	for _, c := range result(n.tryScan("accumulo.metadata", options)).of(n.t) {
		lines = append(lines, c[strings.LastIndex(c, "127.0.0.1"):])
	}
	return lines
}

// metricLines has the metric's value on each of the servers.
func metricLines(nodes []*node, name string, labels ...string) func() []string {
	return func() (lines []string) {
		for _, n := range nodes {
			lines = append(lines, fmt.Sprint(n.address, " ", n.metric(name, labels...)))
		}
		return lines
	}
}

func (n *node) drain(server *node, options admin.DrainOptions) error {
	return n.Admin.Drain(n.ctx, n.Credential, server.address, &options)
}

func TestEveryServerDescribesTheWholeCluster(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, onSharedFiles)
	a, b := c.nodes[0], c.nodes[1]
	a.create("t")
	c.spread("t", "g", "p", "private-row")
	b.write("t", put("h", "1"))
	var addresses []string
	for _, n := range c.nodes {
		addresses = append(addresses, n.address)
	}
	slices.Sort(addresses)
	for _, n := range c.nodes {
		c.awaitLines(n.serverLines, "A up, manager: 2, failing 0", "B up: 1, failing 0", "C up: 1, failing 0")
		c.awaitLines(n.tabletLines("t"), "0 open A", "1 open B", "2 open C", "3 open A")
		c.awaitLines(n.problemLines, "4 of 4 tablets open, in 1 table")
		c.awaitLines(n.locationLines, "A", "B", "C", "A")
		wantSame(t, result(n.Proxy.GetTabletServers(n.ctx, n.Credential)).of(t), addresses)
		succeeds(t, "a ping", func() error { return n.Proxy.PingTabletServer(n.ctx, n.Credential, b.address) })
		eventually(t, "only B's memory is in use, and it is the sum", func() bool {
			r := n.report()
			used := r.Servers[slices.Index(addresses, b.address)].MemoryUsedBytes
			return used > 0 && r.Memory.UsedBytes == used && r.Tables[0].MemtableBytes == used && r.Memory.BudgetBytes == 3*256<<20
		})
		page := n.wantPage(http.MethodGet, "root", rootPassword, http.StatusOK)
		if slices.ContainsFunc(c.nodes, func(other *node) bool { return !strings.Contains(page, "HTTP "+other.httpAddress+"<") }) {
			t.Errorf("the page of %s lacks a server:\n%s", n.address, page)
		}
	}
	wantError(t, a.Proxy.PingTabletServer(a.ctx, a.Credential, a.httpAddress), "no tablet server has the address")
	c.awaitLines(metricLines(c.nodes, "tabletd_tablets"), "A 2", "B 1", "C 1")
	c.awaitLines(metricLines(c.nodes, "tabletd_cluster_members"), "A 3", "B 3", "C 3")
	c.awaitLines(metricLines(c.nodes, "tabletd_cluster_manager"), "A 1", "B 0", "C 0")
	c.awaitLines(metricLines(c.nodes, "tabletd_minc_failed_total", "table=t", "reason=context"), "A 0", "B 0", "C 0")

	// Tablets that no server has are counted once, by the manager.
	must(t, a.Admin.Unload(a.ctx, a.Credential, "t", tabletAt([]string{"h"})))
	c.awaitLines(b.tabletLines("t"), "0 open A", "1 unloaded", "2 open C", "3 open A")
	c.awaitLines(metricLines(c.nodes, "tabletd_tablets", "state=unloaded"), "A 1", "B 0", "C 0")
	eventually(t, "the time unloaded runs", func() bool { return a.metric("tabletd_tablet_unloaded_seconds") > 0 })
	must(t, b.Proxy.OfflineTable(b.ctx, b.Credential, "t", true))
	c.awaitLines(metricLines(c.nodes, "tabletd_tablets", "state=offline"), "A 4", "B 0", "C 0")
	c.awaitLines(metricLines(c.nodes, "tabletd_tablets"), "A 4", "B 0", "C 0")
	c.awaitLines(b.problemLines, "0 of 4 tablets open, in 1 table")
}

func TestDocumentedClusterMetricsAreThoseServed(t *testing.T) {
	t.Parallel()
	find := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1]+" "+match[2])
		}
		return slices.Sorted(slices.Values(found))
	}
	served := find(`# TYPE (tabletd_cluster_\w+) (\w+)`, startCluster(t, 1, onPrivateDisks).nodes[0].metricsPage())
	wantPrinted(t, len(served), "12")
	wantSame(t, served, find("(?m)^\\| `(tabletd_cluster_\\w+)` \\| (\\w+) \\| \\|", string(result(os.ReadFile("../docs/metrics.md")).of(t))))
}

func TestADrainThatFailingMincsHoldUpIsShownWithItsRepair(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	a, b := c.nodes[0], c.nodes[1]
	a.create("t")
	c.spread("t", "m")
	a.set("t", failingMincs)
	a.write("t", put("z", "1"))
	const unset = "tabletd config unset --table t " + mincFaultKey

	eventually(t, "the refusal has the repair", func() bool {
		err := a.drain(b, admin.DrainOptions{})
		wantRaised[*admin.Refused](t, err, "table t", "injected fault")
		refused, _ := errors.AsType[*admin.Refused](err)
		return status.RepairCompactions(refused.Failure, "").Command == unset
	})
	c.awaitLines(a.serverLines, "A up, manager: 1, failing 0", "B draining: 1, failing 1")
	for _, n := range c.nodes {
		c.awaitLines(n.problemLines, "minc/iterator [B] [t] x1: "+unset, "drain/minc [B] [t] x1: tabletd drain B --wait 5m", "2 of 2 tablets open, in 1 table")
	}
	c.awaitLines(metricLines(c.nodes, "tabletd_cluster_draining"), "A 0", "B 1")
	c.awaitLines(metricLines(c.nodes, "tabletd_minc_failing_tablets"), "A 0", "B 1")
	if b.metric("tabletd_cluster_moves_refused_total") == 0 || a.metric("tabletd_cluster_forwarded_calls_total") == 0 {
		t.Errorf("the refusal or the calls are not counted")
	}

	moved := b.metric("tabletd_cluster_moves_total")
	a.unset("t", mincFaultKey)
	must(t, a.drain(b, admin.DrainOptions{WaitMs: new(patience.Milliseconds())}))
	c.awaitLines(b.serverLines, "A up, manager: 2, failing 0", "B draining: 0, failing 0")
	c.awaitLines(b.problemLines, "2 of 2 tablets open, in 1 table")
	b.awaitMetric(moved+1, "tabletd_cluster_moves_total")

	wantRaised[*admin.Unavailable](t, b.drain(a, admin.DrainOptions{}), "nowhere to go")
	c.awaitLines(b.problemLines, "drain/placement [A] [t] x2: tabletd drain A --cancel", "2 of 2 tablets open, in 1 table")
	must(t, b.drain(a, admin.DrainOptions{Cancel: new(true)}))
	c.awaitLines(b.problemLines, "2 of 2 tablets open, in 1 table")
}

func TestATabletThatWaitsForPrivateStorageSaysSo(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, onPrivateDisks)
	a, b, other := c.nodes[0], c.nodes[1], c.nodes[2]
	a.create("t")
	c.spread("t", "m")
	a.write("t", put("z", "1"))
	must(t, b.stop())
	c.awaitLines(other.tabletLines("t"), "0 open A", "1 waiting")
	c.awaitLines(other.serverLines, "A up, manager: 1, failing 0", "B down: 1 waiting, failing -", "C up: 0, failing 0")
	c.awaitLines(other.problemLines, "waiting/private [B] [t] x1: ", "1 of 2 tablets open, in 1 table")
	c.awaitLines(other.locationLines, "A")
	c.awaitLines(metricLines([]*node{a, other}, "tabletd_tablets", "state=waiting"), "A 1", "C 0")
	if reason := c.named(other.tablets("t")[1].GetReason()); !strings.Contains(reason, "only the server at B") {
		t.Errorf("the reason is %q", reason)
	}

	c.restart(1)
	c.awaitLines(other.tabletLines("t"), "0 open A", "1 open B")
	c.awaitLines(other.problemLines, "2 of 2 tablets open, in 1 table")
}

func TestALostLeaseAndItsFailoverAreCounted(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	c.nodes[0].create("t")
	c.spread("t", "m")
	c.nodes[0].write("t", put("z", "1"))
	c.evict(c.nodes[1])
	c.awaitLines(metricLines(c.nodes, "tabletd_cluster_leases_lost_total"), "A 0", "B 1")
	c.awaitLines(metricLines(c.nodes, "tabletd_cluster_failovers_total"), "A 1", "B 0")
}

func TestAServerThatDoesNotAnswerHoldsNoStatusUp(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	a, b := c.nodes[0], c.nodes[1]
	way := result(services.NewProxy(b.address)).of(t)
	t.Cleanup(way.Close)
	b.options.Advertise = way.Address
	b = c.restart(1)
	b.address = way.Address
	a.create("t")
	c.spread("t", "m")

	way.Cut()
	pinged := a.aside(func(client *thrift.Client) error {
		return client.Proxy.PingTabletServer(a.ctx, client.Credential, b.address)
	})
	c.awaitLines(a.problemLines, "server/silent [B] [t] x1: ", "1 of 2 tablets open, in 1 table")
	c.awaitLines(a.tabletLines("t"), "0 open A", "1 unknown B")
	c.awaitLines(a.serverLines, "A up, manager: 1, failing 0", "B not answering: 1, failing -")
	wantError(t, pinged.result(), "the server at "+b.address+" does not answer")
	if a.metric("tabletd_cluster_forward_failures_total") == 0 {
		t.Error("no failed call is counted")
	}
	way.Mend()
	c.awaitLines(a.problemLines, "2 of 2 tablets open, in 1 table")
}

func TestStatusAndThePageSayThatEtcdIsOutOfReach(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onPrivateDisks, "instance.lease.time=10m")
	way := result(services.NewProxy(c.etcd)).of(t)
	t.Cleanup(way.Close)
	c.etcd = way.Address
	n := c.add()
	n.awaitMetric(1, "tabletd_cluster_etcd_up")

	const cause = "cannot confirm that it belongs to the cluster: etcd at "
	way.Cut()
	asked := n.aside(func(client *thrift.Client) error { return errorOf(client.Admin.Status(n.ctx, client.Credential)) })
	scraped := n.aside(func(*thrift.Client) error {
		page, err := fetchBody(n.ctx, "http://"+n.httpAddress+"/metrics")
		if !strings.Contains(string(page), "_etcd_up 0\n") || !strings.Contains(string(page), "_manager 0\n") {
			return fmt.Errorf("the metrics are (%w):\n%s", err, page)
		}
		return nil
	})
	if page := n.wantPage(http.MethodGet, "root", rootPassword, http.StatusServiceUnavailable); !strings.Contains(page, cause) {
		t.Errorf("the page says: %s", page)
	}
	wantRaised[*admin.Unavailable](t, asked.result(), cause)
	must(t, scraped.result())
	way.Mend()
	n.awaitMetric(1, "tabletd_cluster_manager")
	c.awaitLines(n.problemLines, "there are no tables")
	if n.metric("tabletd_cluster_ownership_check_failures_total") == 0 {
		t.Error("no failed check is counted")
	}
}

// M3.
func TestAChokedKeyOnAnotherServerGoesOnlyToThoseWhoMayReadIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, onSharedFiles)
	a, b := c.nodes[0], c.nodes[1]
	a.create("t", summingEverywhere()[3:6]...)
	c.spread("t", "m")
	a.write("t", put("private-row", "private-value"))
	wantRaised[*admin.Refused](t, a.flushOnce("t"), "private-row")
	u := a.newUser("u")
	for _, permission := range []proxy.TablePermission{proxy.TablePermission_ALTER_TABLE, proxy.TablePermission_READ} {
		must(t, a.Proxy.GrantTablePermission(a.ctx, a.Credential, "u", "t", permission))
		var f *admin.Failure
		eventually(t, "the failure shows", func() bool { f = u.tablets("t")[1].Failure; return f != nil })
		refusal := u.tryMove("t", "z", a)
		wantRaised[*admin.Refused](t, refusal, "table.iterator.minc.sum")
		reads := permission == proxy.TablePermission_READ
		if f.GetIterator() != "sum" || f.IsSetKey() != reads || strings.Contains(f.Message, "private-") != reads || strings.Contains(refusal.Error(), "private-") != reads {
			t.Errorf("with %v the failure is %v, and the refusal %v", permission, f, refusal)
		}
	}
	wantRaised[*admin.Refused](t, a.drain(b, admin.DrainOptions{}), "private-row")
	if logs := a.log.String() + b.log.String(); strings.Contains(logs, "private-") {
		t.Errorf("a cell is in the logs:\n%s", logs)
	}
}

func TestACompactionShowsOnEveryServer(t *testing.T) {
	t.Parallel()
	c, held := startCluster(t, 0, onSharedFiles), newLatch(t)
	for range 2 {
		o := c.options()
		o.Registry = iterator.NewRegistry()
		must(t, o.Registry.Register("test.Class", held.factory()))
		c.nodes = append(c.nodes, start(t, o))
	}
	a := c.nodes[0]
	a.create("t")
	c.spread("t", "m")
	a.write("t", put("z", "1"))
	a.set("t", "table.iterator.minc.held=30,test.Class")
	a.requestFlush("t")
	c.awaitLines(func() (lines []string) {
		for _, running := range a.report().Compactions.Running {
			lines = append(lines, running.Kind+" "+running.Range()+running.Where())
		}
		for _, n := range c.nodes {
			active, _ := a.Proxy.GetActiveCompactions(a.ctx, a.Credential, n.address) // it is asked again
			for _, running := range active {
				lines = append(lines, fmt.Sprintf("%v after %s at %s", running.Type, running.Extent.PrevEndRow, n.address))
			}
		}
		return lines
	}, "minc (m, +inf] on B", "MINOR after m at B")
	held.open()
}
