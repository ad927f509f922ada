package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/cell"
	"tabletd/internal/cells"
	"tabletd/thrift/admin"
)

const (
	phaseCompile = "compile"

	metricCompilations = "compilations"
	metricInstances    = "instances"

	wasmScans = 5
)

// wasmFilter is a built-in filter, and its twin in bench/filters.
type wasmFilter struct {
	name, builtIn, guest, option, value string
	keeps                               func(k *cell.Key, value []byte) bool
}

var wasmFilters = []wasmFilter{
	{"half by qualifier", "CfCqSliceFilter", "bench.Slice", "maxCq", "3fff",
		func(k *cell.Key, _ []byte) bool { return k.Qualifier[0] < '4' }},
	{"few by qualifier", "CfCqSliceFilter", "bench.Slice", "maxCq", "00ff",
		func(k *cell.Key, _ []byte) bool { return bytes.HasPrefix(k.Qualifier, []byte("00")) }},
	{"few by grep", "GrepIterator", "bench.Grep", "term", "abc",
		func(k *cell.Key, value []byte) bool {
			return bytes.Contains(bytes.Join([][]byte{k.Row, k.Family, k.Qualifier, value}, []byte{0}), []byte("abc"))
		}},
}

func (f wasmFilter) phases() (builtIn, guest string) {
	return f.name + ", built in", f.name + ", guest"
}

func wasm(s *sheet) {
	t := trial{Kind: "wasm", Cells: s.size(1_000_000)}
	s.describe(fmt.Sprintf("%d cells in one file, scanned %d times through each filter, in turns. Rates count the cells read, kept or not.", t.Cells, wasmScans),
		metricRate, metricSeconds, metricServerCPU, metricPeak, metricCompilations, metricInstances)
	s.race(each(usualRuns, t)...)
	compiled := s.row("compiling the module", t, phaseCompile)
	for _, f := range wasmFilters {
		builtIn, guest := f.phases()
		base := s.row(builtIn, t, builtIn)
		s.atLeast(0.25, ratio(s.row(guest, t, guest), base, metricRate), results.Times, "rate of a guest against the built-in filter, keeping "+f.name)
	}
	s.atMost(1, compiled.Max(metricCompilations), "times", "that the module was compiled, after all scans")
}

func runWasm(r *run) error {
	module, err := filepath.Abs(filepath.Join(filepath.Dir(r.dataDir), "filters.wasm"))
	if err != nil {
		return err
	}
	build := exec.CommandContext(r.ctx, "go", "build", "-buildmode=c-shared", "-o", module, "./filters")
	build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the module (run this from bench/): %w\n%s", err, out)
	}
	t, err := r.startWithTable(map[string]string{"general.vfs.context.classpath.bench": module}, 1, connections)
	if err != nil {
		return err
	}
	set := cells.Set{Count: r.Cells}
	if _, err := t.Ingest(r.ctx, set, connections); err != nil {
		return err
	}
	if err := r.server.Proxy.CompactTable(r.ctx, r.server.Credential, t.Name, nil, nil, nil, false, true, nil, nil); err != nil {
		return err
	}
	compiled, err := r.measure(phaseCompile, 0, func() error {
		return t.Configure(r.ctx, &admin.ConfigChange{ToSet: map[string]string{"table.class.loader.context": "bench"}})
	})
	if err != nil {
		return err
	}
	for _, f := range wasmFilters {
		want := f.digest(set)
		builtIn, guest := f.phases()
		for range wasmScans {
			if err := r.measureFilter(builtIn, t, "org.apache.accumulo.core.iterators.user."+f.builtIn, f, want); err != nil {
				return err
			}
			if err := r.measureFilter(guest, t, f.guest, f, want); err != nil {
				return err
			}
		}
	}
	if compiled[metricCompilations], err = r.server.Metric(r.ctx, "tabletd_wasm_compilations_total"); err != nil {
		return err
	}
	compiled[metricInstances], err = r.server.Metric(r.ctx, "tabletd_wasm_instances")
	return err
}

func (r *run) measureFilter(phase string, t *peer.Table, class string, f wasmFilter, want cells.Digest) error {
	const key = "table.iterator.scan.filter"
	if err := t.Configure(r.ctx, &admin.ConfigChange{ToSet: map[string]string{key: "30," + class, key + ".opt." + f.option: f.value}}); err != nil {
		return err
	}
	_, err := r.measure(phase, r.Cells, func() error { return r.scan(t, want) })
	return err
}

func (f wasmFilter) digest(set cells.Set) (d cells.Digest) {
	g := cells.NewGenerator(set, cells.PerBatch)
	for offset := 0; offset < set.Count; offset += cells.PerBatch {
		for _, m := range g.Batch(offset) {
			u := &m.Updates[0]
			if key := (cell.Key{Row: m.Row, Family: u.Family, Qualifier: u.Qualifier, Timestamp: u.Timestamp}); f.keeps(&key, u.Value) {
				d.Add(&key, u.Value)
			}
		}
	}
	return d
}
