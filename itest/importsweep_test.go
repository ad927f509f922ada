package itest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tabletd/thrift/proxy"
)

// sweptImports is the directory that a swept server may import from and export to.
func sweptImports() string { return filepath.Join(programDir, "swept") }

var sweptCells = numbered(0, sweptRows, "f:q [] 1 1")

// writeSweptImports makes what is at once an export of three tablets, and a directory of two RFiles.
func writeSweptImports(t *testing.T) {
	dir := sweptImports() + "/in"
	writeRFile(t, dir+"/1.rf", sweptCells[:8]...)
	writeRFile(t, dir+"/2.rf", sweptCells[8:]...)
	a, b := "1;"+rowName(4), "1;"+rowName(12)
	writeExportMetadata(t, dir, "", a+" file /1.rf 1,1", a+" srv time L1", a+" ~tab ~pr \x00",
		b+" file /1.rf 1,1", b+" file /2.rf 1,1", b+" srv time L1", b+" ~tab ~pr \x01"+rowName(4),
		"1< file /2.rf 1,1", "1< srv time L1", "1< ~tab ~pr \x01"+rowName(12))
	before := treeOf(t, dir)
	t.Cleanup(func() { wantSame(t, treeOf(t, dir), before) })
}

// timesImported requires that table u has had each cell as often as any other. The rig sums them.
func (r *rig) timesImported() string {
	r.t.Helper()
	if !result(r.Proxy.TableExists(r.ctx, r.Credential, "u")).of(r.t) {
		return "0"
	}
	var cells []string
	succeeds(r.t, "table u is served", func() (err error) {
		if err = r.load("u"); err == nil {
			cells, err = r.tryScan("u", nil)
		}
		return err
	})
	if len(cells) == 0 {
		return "0"
	}
	times := cells[0][strings.LastIndex(cells[0], " ")+1:]
	wantSame(r.t, cells, numbered(0, sweptRows, "f:q "+times))
	return times
}

func wantImportedOnceOrNot(r *rig, done bool) {
	r.t.Helper()
	if times := r.timesImported(); times != "1" && (done || times != "0") {
		r.t.Fatalf("it was imported %s times", times)
	}
}

var sweptTransfers = []sweptOperation{{
	name: "importDirectory",
	prepare: func(r *rig) {
		must(r.t, r.Proxy.CreateTable(r.ctx, r.Credential, "u", false, proxy.TimeType_LOGICAL))
		r.split("u", rowName(4), rowName(12))
	},
	run: func(r *rig) error {
		// A second import would count twice. The load waits out a commit that is in doubt.
		if err := r.load("u"); err != nil {
			return err
		} else if cells, err := r.tryScan("u", nil); err != nil || len(cells) > 0 {
			return err
		}
		return r.Proxy.ImportDirectory(r.ctx, r.Credential, "u", sweptImports()+"/in", "", true)
	},
	whole: wantImportedOnceOrNot,
}, {
	name: "importTable",
	run: func(r *rig) error {
		err := r.Proxy.ImportTable(r.ctx, r.Credential, "u", sweptImports()+"/in")
		if _, done := errors.AsType[*proxy.TableExistsException](err); done {
			return nil
		}
		return err
	},
	whole: wantImportedOnceOrNot,
}, {
	name: "export",
	run: func(r *rig) error {
		dir := result(os.MkdirTemp(sweptImports(), "out")).of(r.t)
		exported, err := r.Admin.ExportFiles(r.ctx, r.Credential, "t", dir, 0)
		if err != nil {
			wantSame(r.t, treeOf(r.t, dir), []string{" "})
			return err
		}
		first, _ := readRFile(r.t, dir+"/A0000000.rf")
		second, _ := readRFile(r.t, dir+"/A0000001.rf")
		rows := map[string]bool{}
		for _, text := range slices.Concat(first, second) {
			rows[strings.Fields(text)[0]] = true
		}
		if len(rows) != sweptRows || int(exported.Cells) != len(first)+len(second) {
			r.t.Fatalf("the export has %d rows in %d cells: %v", len(rows), len(first)+len(second), exported)
		}
		return nil
	},
}}
