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
	read := func(path string) string {
		text, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}

	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(tabletd_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(read("docs/metrics.md"), -1) {
		documented[row[1]] = shape(row[2], regexp.MustCompile(`\w+`).FindAllString(row[3], -1))
	}
	all := maps.Clone(served)
	maps.Copy(all, documented)
	for name := range all {
		if served[name] != documented[name] {
			t.Errorf("%s is served as %q, but docs/metrics.md has %q", name, served[name], documented[name])
		}
	}

	inAlerts := regexp.MustCompile(`tabletd_\w+`).FindAllString(read("deploy/prometheus/alerts.yml"), -1)
	if !slices.Contains(inAlerts, "tabletd_minc_failed_total") {
		t.Error("no alert watches tabletd_minc_failed_total")
	}
	for _, name := range inAlerts {
		if served[name] == "" {
			t.Errorf("alerts.yml names %s, which is not served", name)
		}
	}
}
