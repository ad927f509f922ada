// Package results holds what a run of the benchmark measured, and shows it as
// Markdown or as a chart.
//
// Invariant: a figure that was not measured is absent, and meets no goal.
//
// The package holds no locks.
package results

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"time"
)

const version = 1

// Results is the contents of a results file.
type Results struct {
	Version   int         `json:"version"`
	Command   string      `json:"command"`
	Commit    string      `json:"commit"`
	Started   time.Time   `json:"started"`
	Scale     float64     `json:"scale"`
	Profiled  bool        `json:"profiled"`
	Hardware  Hardware    `json:"hardware"`
	Workloads []*Workload `json:"workloads"`
}

// Hardware describes the machine.
type Hardware struct {
	CPU        string  `json:"cpu"`
	Cores      int     `json:"cores"`
	MemoryGiB  float64 `json:"memoryGiB"`
	System     string  `json:"system"`
	Go         string  `json:"go"`
	FileSystem string  `json:"fileSystem"`
	// SyncMicros is the median time to append 4 KiB and sync it.
	SyncMicros float64 `json:"syncMicros"`
	// Load is the load average over the minute before the start.
	Load float64 `json:"load"`
}

// Workload is one table, and the figures drawn from it.
type Workload struct {
	Name  string `json:"name"`
	About string `json:"about"`
	// Seconds is the time spent on runs that no earlier workload had made.
	Seconds float64 `json:"seconds"`
	// Columns are the metrics shown. The first is shown with its spread.
	Columns []string `json:"columns"`
	Rows    []Row    `json:"rows"`
	Figures []Figure `json:"figures"`
	Errors  []string `json:"errors,omitempty"`
}

// Row is the repeats of one measurement.
type Row struct {
	Label   string  `json:"label"`
	Samples Samples `json:"samples"`
}

// Sample is one measurement, by the name of each metric.
type Sample map[string]float64

// Samples is the repeats of one measurement.
type Samples []Sample

// Times is the unit of a ratio.
const Times = "×"

// Figure is a result, with its goal if it has one.
type Figure struct {
	Name    string   `json:"name"`
	Value   *float64 `json:"value"`
	Unit    string   `json:"unit"`
	AtLeast float64  `json:"atLeast,omitempty"`
	AtMost  float64  `json:"atMost,omitempty"`
}

// Known returns nil for a value that could not be worked out.
func Known(value float64) *float64 {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return &value
}

// Verdict is "met", "missed" or "not measured", or empty without a goal.
func (f Figure) Verdict() string {
	switch {
	case f.Value == nil:
		return "not measured"
	case f.AtLeast == 0 && f.AtMost == 0:
		return ""
	case *f.Value < f.AtLeast || f.AtMost > 0 && *f.Value > f.AtMost:
		return "missed"
	}
	return "met"
}

func (s Samples) values(metric string) (values []float64) {
	for _, sample := range s {
		if v, ok := sample[metric]; ok {
			values = append(values, v)
		}
	}
	return values
}

// Median returns the middle value of a metric, or NaN if there is none.
func (s Samples) Median(metric string) float64 { return Median(s.values(metric)) }

// Min returns the least value of a metric, or NaN if there is none.
func (s Samples) Min(metric string) float64 { return Percentile(s.values(metric), 0) }

// Max returns the greatest value of a metric, or NaN if there is none.
func (s Samples) Max(metric string) float64 { return Percentile(s.values(metric), 100) }

// Median returns the middle value, or the mean of the middle two, or NaN if there is none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Percentile returns the least value that p percent of the values do not
// exceed, or NaN if there is none.
func Percentile(values []float64, p int) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	rank := (len(values)*p + 99) / 100
	return slices.Sorted(slices.Values(values))[max(rank-1, 0)]
}

// Save writes a results file.
func (r *Results) Save(path string) error {
	r.Version = version
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// Load reads a results file.
func Load(path string) (*Results, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(Results)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s is not a results file: %w", path, err)
	}
	if r.Version != version {
		return nil, fmt.Errorf("%s has version %d, and this program reads version %d", path, r.Version, version)
	}
	if slices.ContainsFunc(r.Workloads, func(w *Workload) bool { return w == nil || len(w.Columns) == 0 }) {
		return nil, fmt.Errorf("%s has a workload with no columns", path)
	}
	return r, nil
}
