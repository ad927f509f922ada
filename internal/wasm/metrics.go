package wasm

import (
	"encoding/hex"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	compilationsDesc = describeMetric("compilations_total", "WebAssembly modules compiled.")
	startsDesc       = describeMetric("instances_started_total", "Instances of WebAssembly modules started.")
	instancesDesc    = describeMetric("instances", "Instances of WebAssembly modules, running or idle.")
	memoryDesc       = describeMetric("memory_bytes", "The memory of those instances.")
	moduleDesc       = describeMetric("module_loaded", "1 for each WebAssembly module in use, or 0 if it cannot be loaded.", "path", "sha256")
)

func describeMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("tabletd_wasm_"+name, help, labels, nil)
}

// Describe implements prometheus.Collector.
func (h *Host) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{compilationsDesc, startsDesc, instancesDesc, memoryDesc, moduleDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (h *Host) Collect(metrics chan<- prometheus.Metric) {
	h.mu.Lock()
	all := []prometheus.Metric{
		prometheus.MustNewConstMetric(compilationsDesc, prometheus.CounterValue, float64(h.compilations.Load())),
		prometheus.MustNewConstMetric(startsDesc, prometheus.CounterValue, float64(h.instantiations.Load())),
		prometheus.MustNewConstMetric(instancesDesc, prometheus.GaugeValue, float64(len(h.mu.idle)+len(h.mu.busy))),
		prometheus.MustNewConstMetric(memoryDesc, prometheus.GaugeValue, float64(h.mu.bytes)),
	}
	for path, f := range h.mu.files {
		if v := f.current.Load(); v != nil {
			loaded, sum := 0.0, ""
			if v.err == nil {
				loaded = 1
			}
			if v.readErr == nil {
				sum = hex.EncodeToString(v.sum[:])
			}
			all = append(all, prometheus.MustNewConstMetric(moduleDesc, prometheus.GaugeValue, loaded, path, sum))
		}
	}
	h.mu.Unlock()
	for _, m := range all {
		metrics <- m
	}
}
