package results

import (
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestStatistics(t *testing.T) {
	var descending []float64
	for i := range 200 {
		descending = append(descending, float64(200-i))
	}
	samples := Samples{{"a": 9}, {"a": 1}, {"b": 100}, {"a": 2}}
	got := []float64{
		Median(descending), Percentile(descending, 99), Percentile(descending, 50), Percentile([]float64{2, 1, 3}, 99),
		samples.Median("a"), samples.Min("a"), samples.Max("a"), descending[0],
	}
	if want := []float64{100.5, 198, 100, 3, 2, 1, 9, 200}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if !math.IsNaN(samples.Median("c")) || !math.IsNaN(samples.Max("c")) {
		t.Error("a metric that was not measured has a value")
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		value, atLeast, atMost float64
		want                   string
	}{
		{2, 2, 0, "met"}, {1.99, 2, 0, "missed"}, {0, 0, 1, "met"}, {1.01, 0, 1, "missed"}, {5, 0, 0, ""},
		{math.NaN(), 0, 1, "not measured"}, {math.Inf(1), 2, 0, "not measured"},
	} {
		if got := (Figure{Value: Known(c.value), AtLeast: c.atLeast, AtMost: c.atMost}).Verdict(); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func example() *Results {
	return &Results{Scale: 0.5, Workloads: []*Workload{{
		Name: "scan", About: "About.", Columns: []string{"rate", "unused", "CPU"},
		Rows: []Row{{"ours", Samples{{"rate": 999_700, "CPU": 1.234}, {"rate": 12_345}, {"rate": 3e6}}}},
		Figures: []Figure{
			{Name: "a <&> b", Value: Known(0.84), Unit: Times, AtLeast: 1},
			{Name: "memory", Value: Known(1234), Unit: "MiB", AtMost: 2000},
			{Name: "absent", Unit: Times, AtMost: 12},
		},
	}}}
}

func TestReportFromAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	if err := example().Save(path); err != nil {
		t.Fatal(err)
	}
	r, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"scaled by 0.5", `
|      |   n | rate |      spread |  CPU |
| ---- | --: | ---: | ----------: | ---: |
| ours |   3 |   1M | 12.3k to 3M | 1.23 |

| Figure  | Result   | Goal             | Verdict      |
| ------- | -------- | ---------------- | ------------ |
| a <&> b | 0.84 ×   | at least 1 ×     | **missed**   |
| memory  | 1234 MiB | at most 2000 MiB | met          |
| absent  |          | at most 12 ×     | not measured |
`} {
		if got := r.Markdown(); !strings.Contains(got, want) {
			t.Errorf("the report lacks %s:\n%s", want, got)
		}
	}
}

func TestLoadRefusesOtherFiles(t *testing.T) {
	for text, want := range map[string]string{
		`# Benchmark`: "not a results file", `{"version":2}`: "version 2", `{"version":1,"workloads":[null]}`: "no columns",
	} {
		path := filepath.Join(t.TempDir(), "results.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestChartDrawsOnlyRatios(t *testing.T) {
	svg, err := example().Chart()
	if err != nil {
		t.Fatal(err)
	}
	var parsed struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(svg), &parsed); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"a <&> b": true, "0.84 × (at least 1 ×: missed)": true, "memory": false, "absent": false} {
		if slices.Contains(parsed.Texts, text) != want {
			t.Errorf("whether %q is drawn should be %t: %q", text, want, parsed.Texts)
		}
	}
	if _, err := new(Results).Chart(); err == nil {
		t.Error("drew a chart of nothing")
	}
}
