package main

import (
	"bytes"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

// servedMetrics returns the type and labels of each tabletd_ metric, as the
// documentation's table has them.
func servedMetrics(t *testing.T) map[string]string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := server.Start(t.Context(), server.Options{DataDir: t.TempDir(), SharedSecret: "secret", Logger: slog.New(slog.DiscardHandler)})
	check(err)
	defer func() { check(s.Shutdown(t.Context())) }()
	client, err := thrift.Dial(t.Context(), s.Address(), thrift.Options{SharedSecret: "secret"})
	check(err)
	defer func() { check(client.Close()) }()
	check(client.Proxy.CreateTable(t.Context(), client.Credential, "t", true, proxy.TimeType_MILLIS))
	check(client.Proxy.SetProperty(t.Context(), client.Credential, "general.vfs.context.classpath.c", t.TempDir()+"/absent.wasm"))
	check(client.Proxy.SetTableProperty(t.Context(), client.Credential, "t", "table.class.loader.context", "c"))
	_, err = client.Admin.Tablets(t.Context(), client.Credential, "t") // the call before it is counted by now
	check(err)

	page, err := httpGet("http://" + s.HTTPAddress() + "/metrics")
	check(err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	check(err)
	served := map[string]string{}
	for name, family := range families {
		if !strings.HasPrefix(name, "tabletd_") {
			continue
		}
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		served[name] = shape(strings.ToLower(family.GetType().String()), labels)
	}
	return served
}

func shape(kind string, labels []string) string {
	slices.Sort(labels)
	return kind + "{" + strings.Join(labels, ",") + "}"
}

func TestDocumentedMetricsAreThoseServed(t *testing.T) {
	t.Parallel()
	served := servedMetrics(t)
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(tabletd_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(readRepositoryFile(t, "docs/metrics.md"), -1) {
		documented[row[1]] = shape(row[2], regexp.MustCompile(`\w+`).FindAllString(row[3], -1))
	}
	ofClusters := regexp.MustCompile(`^tabletd_(cluster_|copy_|copies_|standby|replicas|promotions_)`)
	for name, shape := range documented {
		// Tests in itest compare these with what a cluster serves.
		if ofClusters.MatchString(name) {
			if served[name] != "" {
				t.Errorf("an embedded server serves %s, on which a cluster's alerts would fire", name)
			}
			served[name] = shape
		}
	}
	all := maps.Clone(served)
	maps.Copy(all, documented)
	for name := range all {
		if served[name] != documented[name] {
			t.Errorf("%s is served as %q, but docs/metrics.md has %q", name, served[name], documented[name])
		}
	}

	for _, path := range []string{"deploy/prometheus/alerts.yml", "deploy/grafana/tabletd.json", "docs/operations.md"} {
		names := regexp.MustCompile(`tabletd_[a-z_]+`).FindAllString(readRepositoryFile(t, path), -1)
		if !slices.Contains(names, "tabletd_minc_failed_total") {
			t.Errorf("%s does not name tabletd_minc_failed_total", path)
		}
		for _, name := range names {
			histogram := regexp.MustCompile(`_(bucket|count|sum)$`).ReplaceAllString(name, "")
			if served[name] == "" && !strings.HasPrefix(served[histogram], "histogram") {
				t.Errorf("%s names %s, which is not served", path, name)
			}
		}
	}
}

func TestEveryAlertHasARunbookEntryAndATest(t *testing.T) {
	t.Parallel()
	find := func(pattern, path string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(readRepositoryFile(t, path), -1) {
			found = append(found, strings.Join(match[1:], " "))
		}
		return found
	}
	const rules, runbook = "deploy/prometheus/alerts.yml", "docs/runbook.md"
	alerts := find(`- alert: (\w+)`, rules)
	if !slices.Contains(alerts, "TabletdMincFailed") || len(find(`(?m)^\s*(interval):`, rules)) > 0 {
		t.Errorf("the rules must have TabletdMincFailed, and leave their interval to Prometheus: %q", alerts)
	}
	for what, pair := range map[string][2][]string{
		"the runbook's entries": {find(`(?m)^## (.*)`, runbook), alerts},
		"the runbook's table":   {find(`(?m)^\| \[(\w+)\]\S+ \| (\w+)`, runbook), find(`(?s)- alert: (\w+).*?severity: (\w+)`, rules)},
		"the rules' links":      {find(`runbook_url: docs/runbook\.md#(.*)`, rules), strings.Fields(strings.ToLower(strings.Join(alerts, " ")))},
	} {
		if !slices.Equal(pair[0], pair[1]) {
			t.Errorf("%s: got %q, want %q", what, pair[0], pair[1])
		}
	}
	fired := find(`- alertname: (\w+)\s+eval_time: \w+\s+exp_alerts:`, "deploy/prometheus/alerts_test.yml")
	for _, alert := range alerts {
		if !slices.Contains(fired, alert) {
			t.Errorf("no test makes %s fire", alert)
		}
	}
}

func readRepositoryFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
