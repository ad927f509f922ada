package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/pprof/profile"

	"tabletd/bench/internal/results"
)

func TestMetricsAreChargedWithAllThatTheyCall(t *testing.T) {
	p := &profile.Profile{SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}}}
	for count, stack := range map[int64][]string{
		1:   {"sync.(*Map).Load", "tabletd/internal/rpc.(*metrics).observe", "tabletd/internal/rpc/wire.(*conn).serve"},
		2:   {"runtime.mallocgc", "tabletd/internal/tserver.(*table).census", "github.com/prometheus/client_golang/prometheus.(*Registry).Gather.func1"},
		4:   {"syscall.write", "net/http.(*conn).serve"},
		193: {"tabletd/internal/tserver.(*table).admit", "tabletd/internal/rpc/wire.(*conn).serve"},
	} {
		s := &profile.Sample{Value: []int64{count}}
		for _, name := range stack {
			function := &profile.Function{ID: uint64(len(p.Function) + 1), Name: name}
			location := &profile.Location{ID: function.ID, Line: []profile.Line{{Function: function}}}
			p.Function, p.Location, s.Location = append(p.Function, function), append(p.Location, location), append(s.Location, location)
		}
		p.Sample = append(p.Sample, s)
	}
	var data bytes.Buffer
	if err := p.Write(&data); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "cpu.pprof")
	if err := os.WriteFile(path, data.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	sample := results.Sample{}
	if err := addMetricsShare(sample, path); err != nil || sample[metricSamples] != 200 || sample[metricMetricsShare] != 3.5 {
		t.Errorf("got %v and %v, want 3.5%% of 200 samples", sample, err)
	}
}
