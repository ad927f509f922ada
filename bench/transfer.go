package main

import (
	"fmt"
	"os"
	"path/filepath"

	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
)

const (
	phaseExport          = "export"
	phaseImportTable     = "importTable"
	phaseImportDirectory = "importDirectory"

	importGoal = 1_000_000
	// overlappingFiles each span all the rows, so that an import must merge them.
	overlappingFiles = 8
)

func importing(s *sheet) {
	t := trial{Kind: "import", Cells: s.size(ingestCells), Writers: connections}
	s.describe(fmt.Sprintf("%d cells of one tablet are written by %d writers, exported as a gz RFile, and imported by a fresh server: as that export, and as %d files that overlap.",
		t.Cells, connections, overlappingFiles), metricRate, metricSeconds, metricServerCPU, metricPeak)
	s.race(each(usualRuns, t)...)
	written := s.row("writers", t, phaseIngest)
	s.row(phaseExport, t, phaseExport)
	for _, phase := range []string{phaseImportTable, phaseImportDirectory} {
		imported := s.row(phase, t, phase)
		s.atLeast(importGoal, imported.Median(metricRate), "cells/s", phase)
		s.atLeast(0, ratio(imported, written, metricRate), results.Times, phase+", to the writers")
	}
}

func runImport(r *run) error {
	dir, err := filepath.Abs(r.dataDir + "-import")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir+"/files", 0o755); err != nil {
		return err
	}
	site, set := map[string]string{"general.import.dirs": dir}, cells.Set{Count: r.Cells}
	t, err := r.startWithTable(site, 1, r.Writers)
	if err != nil {
		return err
	}
	if _, err := r.measureIngest(phaseIngest, t, set); err != nil {
		return err
	}
	if err := t.Settle(r.ctx); err != nil {
		return err
	}
	if _, err := r.measure(phaseExport, set.Count, func() error { return r.export(t.Name, dir+"/export") }); err != nil {
		return err
	}
	if err := r.exportInParts(set, dir); err != nil {
		return err
	}
	// Or the peak of memory would be the writers'.
	if err := r.server.Stop(); err != nil {
		return err
	}
	if err := r.start(site); err != nil {
		return err
	}
	if _, err := r.server.Create(r.ctx, phaseImportDirectory, 1, 1); err != nil {
		return err
	}
	sources := []struct{ phase, dir string }{{phaseImportTable, dir + "/export"}, {phaseImportDirectory, dir + "/files"}}
	for _, from := range sources {
		if _, err := r.measure(from.phase, set.Count, func() error {
			_, err := r.server.Admin.ImportFiles(r.ctx, r.server.Credential, from.phase, from.dir, nil)
			return err
		}); err != nil {
			return err
		}
	}
	for _, from := range sources {
		imported, err := r.server.Open(r.ctx, from.phase, 1)
		if err != nil {
			return err
		}
		if err := r.scan(imported, set.Digest()); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) export(table, dir string) error {
	_, err := r.server.Admin.ExportFiles(r.ctx, r.server.Credential, table, dir, 0)
	return err
}

// exportInParts leaves a set's cells in dir/files.
func (r *run) exportInParts(set cells.Set, dir string) error {
	parts := min(overlappingFiles, set.Count)
	for i := range parts {
		name, first := fmt.Sprint("part", i), set.Count*i/parts
		t, err := r.server.Create(r.ctx, name, 1, r.Writers)
		if err != nil {
			return err
		}
		if _, err := t.Ingest(r.ctx, cells.Set{First: first, Count: set.Count*(i+1)/parts - first}, r.Writers); err != nil {
			return err
		}
		if err := r.export(name, dir+"/"+name); err != nil {
			return err
		}
		if err := os.Rename(dir+"/"+name+"/A0000000.rf", dir+"/files/"+name+".rf"); err != nil {
			return err
		}
	}
	return nil
}
