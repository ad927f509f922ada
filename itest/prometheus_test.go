//go:build prometheus && cluster

package itest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tabletd/internal/services"
	"tabletd/thrift/admin"
)

// resolveWithin is what docs/metrics.md promises.
const resolveWithin = 2 * time.Minute

// prometheusProcess is a real Prometheus with the shipped rules.
type prometheusProcess struct {
	t       *testing.T
	address string
}

// startPrometheus runs the program that $PROMETHEUS names, scraping each second.
func startPrometheus(t *testing.T, targets ...string) *prometheusProcess {
	t.Helper()
	program := os.Getenv("PROMETHEUS")
	if program == "" {
		t.Fatal("set PROMETHEUS to the program's path, or run: .ci/run prometheus")
	}
	rules, err := filepath.Abs("../deploy/prometheus/alerts.yml")
	must(t, err)
	// JSON is YAML. The job's name is not tabletd, so no rule can depend on that.
	config, err := json.Marshal(map[string]any{
		"global":         map[string]string{"scrape_interval": "1s", "evaluation_interval": "1s"},
		"rule_files":     []string{rules},
		"scrape_configs": []any{map[string]any{"job_name": "storage", "static_configs": []any{map[string]any{"targets": targets}}}},
	})
	must(t, err)
	dir, log := t.TempDir(), newLogBuffer(t)
	must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), config, 0o600))
	command := exec.CommandContext(t.Context(), program, "--config.file", filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", "127.0.0.1:0")
	command.Env, command.Stderr = []string{}, log
	must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // the end of the test kills it

	listening := regexp.MustCompile(`msg="Listening on" address=(127\.0\.0\.1:\d+)`)
	eventually(t, "Prometheus is ready", func() bool {
		return listening.MatchString(log.String()) && strings.Contains(log.String(), "Server is ready to receive web requests")
	})
	return &prometheusProcess{t, listening.FindStringSubmatch(log.String())[1]}
}

func (p *prometheusProcess) ask(path string, parameters url.Values, data any) {
	p.t.Helper()
	body, err := fetchBody(p.t.Context(), "http://"+p.address+"/api/v1/"+path+"?"+parameters.Encode())
	must(p.t, err)
	answer := struct {
		Status, Error string
		Data          any
	}{Data: data}
	if must(p.t, json.Unmarshal(body, &answer)); answer.Status != "success" {
		p.t.Fatalf("Prometheus refuses %s %v: %s", path, parameters, answer.Error)
	}
}

// firing returns the firing alerts as "name label=value ...", with the labels
// that say what is wrong, sorted.
func (p *prometheusProcess) firing() (alerts []string) {
	p.t.Helper()
	var data struct {
		Alerts []struct {
			State  string
			Labels map[string]string
		}
	}
	p.ask("alerts", nil, &data)
	for _, alert := range data.Alerts {
		text := alert.Labels["alertname"]
		for _, label := range []string{"table", "reason", "operation"} {
			if value := alert.Labels[label]; value != "" {
				text += " " + label + "=" + value
			}
		}
		if alert.State == "firing" {
			alerts = append(alerts, text)
		}
	}
	slices.Sort(alerts)
	return alerts
}

func (p *prometheusProcess) isFiring(prefix string) bool {
	return slices.ContainsFunc(p.firing(), func(alert string) bool { return strings.HasPrefix(alert, prefix) })
}

// await polls at a pace that suits conditions which take many seconds.
func (p *prometheusProcess) await(what string, limit time.Duration, holds func() bool) {
	p.t.Helper()
	began := time.Now()
	for poll := time.Tick(200 * time.Millisecond); !holds(); <-poll {
		if time.Since(began) > limit {
			p.t.Fatalf("waited %v until %s; firing: %q", limit, what, p.firing())
		}
	}
	p.t.Logf("%s after %v", what, time.Since(began).Round(100*time.Millisecond))
}

func (p *prometheusProcess) awaitFiring(alert string) {
	p.t.Helper()
	p.await(alert+" fires", patience, func() bool { return p.isFiring(alert) })
}

// hasData reports whether a query has given a number at any time in the last five minutes.
func (p *prometheusProcess) hasData(query string) bool {
	p.t.Helper()
	var data struct{ Result []struct{ Values [][2]any } }
	now := time.Now().Unix()
	p.ask("query_range", url.Values{
		"query": {query}, "start": {strconv.FormatInt(now-300, 10)}, "end": {strconv.FormatInt(now, 10)}, "step": {"1"},
	}, &data)
	for _, series := range data.Result {
		if slices.ContainsFunc(series.Values, func(sample [2]any) bool { return sample[1] != "NaN" }) {
			return true
		}
	}
	return false
}

// dashboardQueries returns the dashboard's queries by the place where each stands,
// with its variables as Grafana fills them in for "All".
func dashboardQueries(t *testing.T) map[string]string {
	t.Helper()
	text, err := os.ReadFile("../deploy/grafana/tabletd.json")
	must(t, err)
	var board struct {
		Panels []struct {
			Title   string
			Targets []struct{ RefID, Expr string }
		}
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
	}
	must(t, json.Unmarshal(text, &board))
	queries, values := map[string]string{}, []string{"$__rate_interval", "10s"}
	for _, v := range board.Templating.List {
		if v.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(v.Query)
			queries["variable "+v.Name] = fmt.Sprintf(`%s unless on (%s) vector(0)`, parts[1], parts[2])
			values = append(values, "$"+v.Name, v.AllValue)
		}
	}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			queries[panel.Title+" "+target.RefID] = target.Expr
		}
	}
	if want := strings.Count(string(text), `"expr"`) + strings.Count(string(text), "label_values("); len(queries) != want || want == 0 {
		t.Fatalf("found %d of the dashboard's %d queries", len(queries), want)
	}
	for place, query := range queries {
		queries[place] = strings.NewReplacer(values...).Replace(query)
	}
	return queries
}

// needsCluster matches the queries for which an embedded server has no data.
var needsCluster = regexp.MustCompile(`tabletd_(cluster_|cop(y|ies)_|standby|replicas|promotions)|state="waiting"`)

// awaitData calls meanwhile until each query has had data.
func (p *prometheusProcess) awaitData(queries map[string]string, meanwhile func()) {
	p.t.Helper()
	defer func() {
		for place, query := range queries {
			p.t.Errorf("no data for %s: %s", place, query)
		}
	}()
	p.await(fmt.Sprintf("%d of the dashboard's queries have data", len(queries)), patience, func() bool {
		maps.DeleteFunc(queries, func(_, query string) bool { return p.hasData(query) })
		meanwhile()
		return len(queries) == 0
	})
}

// stopAndKeepPort keeps a server's HTTP port for the test, so that Prometheus scrapes no stranger.
func (n *node) stopAndKeepPort() {
	n.t.Helper()
	must(n.t, n.stop())
	silent := result(new(net.ListenConfig).Listen(n.ctx, "tcp", n.httpAddress)).of(n.t)
	n.t.Cleanup(func() { _ = silent.Close() })
}

func TestPrometheusAlertsAndDashboard(t *testing.T) {
	t.Parallel()
	n, doomed := startServe(t, t.TempDir(), "--set", spillBudget), startOnMem(t)
	unload := func(table string) error { return n.Admin.Unload(n.ctx, n.Credential, table, &admin.TabletOptions{}) }
	for _, table := range []string{"healthy", "orders", "early"} {
		n.create(table)
		n.fill(table, 0, 10)
	}
	// One failure, over before the first scrape.
	n.set("early", failingMincs, mincFaultKey+".opt.times=1")
	wantRaised[*admin.Refused](t, n.flushOnce("early"))
	n.awaitFlushed("early")

	p := startPrometheus(t, n.httpAddress, doomed.httpAddress)
	p.awaitFiring("TabletdMincFailed table=early reason=iterator")
	p.await("both servers are scraped twice", patience, func() bool {
		return p.hasData(`count(count_over_time(tabletd_memtable_bytes[1m]) > 1) == 2`)
	})
	wantSame(t, p.firing(), []string{"TabletdMincFailed table=early reason=iterator"})

	doomed.stopAndKeepPort()
	n.set("orders", loaderContext+"=missing")
	wantRaised[*admin.Refused](t, unload("orders"), "context")
	p.awaitFiring("TabletdMincFailed table=orders reason=context")
	p.awaitFiring("TabletdCloseRefused table=orders operation=unload")

	n.fill("orders", 0, 1000) // past the budget, so it spills
	n.compactFully("healthy")
	queries := dashboardQueries(t)
	maps.DeleteFunc(queries, func(_, query string) bool { return needsCluster.MatchString(query) })
	p.awaitData(queries, func() {
		wantRaised[*admin.Refused](t, unload("orders")) // a rate needs a series that moves after its first scrape
	})

	n.unset("orders", loaderContext)
	p.await("TabletdMincFailed resolves", resolveWithin, func() bool { return !p.isFiring("TabletdMincFailed") })
	must(t, unload("orders"))
	p.awaitFiring("TabletdDown")
	wantSame(t, p.firing(), []string{"TabletdCloseRefused table=orders operation=unload", "TabletdDown"})

	var rules struct {
		Groups []struct {
			Rules []struct{ Name, Health, LastError string }
		}
	}
	p.ask("rules", nil, &rules)
	for _, rule := range rules.Groups[0].Rules {
		if rule.Health != "ok" {
			t.Errorf("rule %s is %s: %s", rule.Name, rule.Health, rule.LastError)
		}
	}
}

func TestPrometheusWatchesACluster(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 0, onPrivateDisks)
	way := result(services.NewProxy(c.etcd)).of(t)
	t.Cleanup(way.Close)
	c.etcd = way.Address
	a, b := c.add(), c.add()
	a.create("t")
	c.spread("t", "m")
	a.write("t", put("z", "1"))
	a.create("guarded", "table.standby.count=1")
	a.move("guarded", "", a)

	p := startPrometheus(t, a.httpAddress, b.httpAddress)
	p.await("both servers are scraped twice", patience, func() bool {
		return p.hasData(`count(count_over_time(tabletd_cluster_members[1m]) > 1) == 2`)
	})
	wantSame(t, p.firing(), nil)

	c.evict(b)
	p.awaitFiring("TabletdLeaseLost")
	eventually(t, "the tablet is back", func() bool { return a.tablets("t")[1].State == "open" })
	b.stopAndKeepPort()

	way.Cut()
	wantRaised[*admin.Unavailable](t, errorOf(a.Admin.Status(a.ctx, a.Credential)), "etcd")
	way.Mend()

	queries := dashboardQueries(t)
	maps.DeleteFunc(queries, func(_, query string) bool { return !needsCluster.MatchString(query) })
	p.awaitData(queries, func() {})
	p.await("TabletdTabletsWaiting fires", time.Minute+patience, func() bool { return p.isFiring("TabletdTabletsWaiting") })
}
