package itest

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/internal/rfile"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// newImportDir returns a directory whose name, unlike a test's own, holds no comma.
func newImportDir(t *testing.T) string {
	t.Helper()
	dir := result(os.MkdirTemp(programDir, "import")).of(t) //nolint:usetesting // see above
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// startImporting runs a server on a *faultfs.FS in memory, and returns the one directory that it may use.
func startImporting(t *testing.T) (*node, string) {
	t.Helper()
	dir := newImportDir(t)
	return start(t, server.Options{FS: faultfs.Wrap(faultfs.NewMem()), Properties: pairs("general.import.dirs=" + dir)}), dir
}

// entryOf reads "row family:qualifier [label] timestamp value", where the value - makes a delete.
func entryOf(text string) *cell.Entry {
	f := strings.Fields(text)
	family, qualifier, _ := strings.Cut(f[1], ":")
	timestamp, _ := strconv.ParseInt(f[3], 10, 64)
	e := &cell.Entry{Value: []byte(f[4]), Key: cell.Key{
		Row: []byte(f[0]), Family: []byte(family), Qualifier: []byte(qualifier), Visibility: []byte(f[2][1 : len(f[2])-1]), Timestamp: timestamp,
	}}
	if f[4] == "-" {
		e.Key.Deleted, e.Value = true, nil
	}
	return e
}

func textOf(e *cell.Entry) string {
	value := string(e.Value)
	if e.Key.Deleted {
		value = "-"
	}
	return fmt.Sprintf("%s %s:%s [%s] %d %s", e.Key.Row, e.Key.Family, e.Key.Qualifier, e.Key.Visibility, e.Key.Timestamp, value)
}

// numbered returns a cell for each of the rows first to end-1, as entryOf reads them.
func numbered(first, end int, rest string) (cells []string) {
	for _, row := range rowNames(first, end, 1) {
		cells = append(cells, row+" "+rest)
	}
	return cells
}

func saveFile(t *testing.T, path string, content []byte) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, content, 0o600))
}

func writeRFile(t *testing.T, path string, cells ...string) {
	t.Helper()
	var content bytes.Buffer
	w := result(rfile.NewWriter(&content, rfile.WriterOptions{BlockBytes: 512})).of(t)
	for _, text := range cells {
		must(t, w.Add(entryOf(text)))
	}
	result(w.Finish()).of(t)
	saveFile(t, path, content.Bytes())
}

// readRFile returns the cells, and the names of the groups.
func readRFile(t *testing.T, path string) (cells, groups []string) {
	t.Helper()
	content := result(os.ReadFile(path)).of(t)
	file := result(rfile.Open(bytes.NewReader(content), int64(len(content)))).of(t)
	r := file.Reader(cell.Extent{})
	for e := r.Next(); e != nil; e = r.Next() {
		cells = append(cells, textOf(e))
	}
	must(t, r.Err())
	for _, g := range file.Info().Groups {
		groups = append(groups, g.Name)
	}
	return cells, groups
}

// writeExportMetadata takes the lines of table_config.txt, and metadata.bin as "row family qualifier value".
func writeExportMetadata(t *testing.T, dir, config string, columns ...string) {
	t.Helper()
	var tablets []byte
	for _, column := range columns {
		f := strings.Split(column, " ")
		tablets = rfile.AppendPair(tablets, &cell.Entry{Key: cell.Key{Row: []byte(f[0]), Family: []byte(f[1]), Qualifier: []byte(f[2])}, Value: []byte(f[3])})
	}
	var content bytes.Buffer
	archive := zip.NewWriter(&content)
	for name, text := range map[string]string{"accumulo_export_info.txt": "exportVersion:1\nsrcDataVersion:8\n", "table_config.txt": config, "metadata.bin": string(tablets)} {
		result(result(archive.Create(name)).of(t).Write([]byte(text))).of(t)
	}
	must(t, archive.Close())
	saveFile(t, filepath.Join(dir, "exportMetadata.zip"), content.Bytes())
}

// treeOf lists what is under dir, with the contents of its files.
func treeOf(t *testing.T, dir string) (tree []string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		var content []byte
		if err == nil && e.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		tree = append(tree, strings.TrimPrefix(path, dir)+" "+string(content))
		return err
	}))
	return tree
}

// copyShared copies real files of Accumulo's into dir, and skips the test without them.
func copyShared(t *testing.T, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		content, err := os.ReadFile("../../shared/accumulo/rfiles/" + name)
		if errors.Is(err, fs.ErrNotExist) {
			t.Skip("Accumulo's own files are not beside the checkout")
		}
		must(t, err)
		saveFile(t, filepath.Join(dir, name), content)
	}
}

// detailed scans a table, and returns its cells as entryOf reads them.
func (n *node) detailed(table string) (cells []string) {
	n.t.Helper()
	for e, err := range n.Scan(n.ctx, table, nil) {
		must(n.t, err)
		cells = append(cells, textOf(e))
	}
	return cells
}

func (n *node) writeEntries(table string, cells ...string) {
	n.t.Helper()
	var mutations []cell.Mutation
	for _, text := range cells {
		e := entryOf(text)
		mutations = append(mutations, cell.Mutation{Row: e.Key.Row, Updates: []cell.Update{{
			Family: e.Key.Family, Qualifier: e.Key.Qualifier, Visibility: e.Key.Visibility,
			Timestamp: e.Key.Timestamp, HasTimestamp: true, Delete: e.Key.Deleted, Value: e.Value,
		}}})
	}
	n.write(table, mutations...)
}

func (n *node) tryImport(table, dir string) (*admin.Transferred, error) {
	return n.Admin.ImportFiles(n.ctx, n.Credential, table, dir, &admin.ImportOptions{})
}

func (n *node) importFiles(table, dir string) *admin.Transferred {
	n.t.Helper()
	return result(n.tryImport(table, dir)).of(n.t)
}

func (n *node) export(table, dir string) *admin.Transferred {
	n.t.Helper()
	return result(n.Admin.ExportFiles(n.ctx, n.Credential, table, dir, 0)).of(n.t)
}

func (n *node) importAside(table, dir string) asideCall {
	return n.aside(func(c *thrift.Client) error { return errorOf(n.through(c).tryImport(table, dir)) })
}

// holdNextFile holds the next data file that the server syncs, and no other.
func (n *node) holdNextFile() *latch {
	l := newLatch(n.t)
	first := make(chan struct{}, 1)
	first <- struct{}{}
	n.options.FS.(*faultfs.FS).Inject(func(op faultfs.Op) faultfs.Fault {
		if op.Kind == faultfs.Sync && strings.HasSuffix(op.Path, ".tsf") {
			select {
			case <-first:
				l.pass()
			default:
			}
		}
		return faultfs.Fault{}
	})
	return l
}

// wantWarnings requires one warning that holds each part, and no other.
func wantWarnings(t *testing.T, got *admin.Transferred, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !slices.ContainsFunc(got.Warnings, func(w string) bool { return strings.Contains(w, part) }) {
			t.Fatalf("no warning holds %q: %q", part, got.Warnings)
		}
	}
	if len(got.Warnings) != len(parts) {
		t.Fatalf("want %d warnings: %q", len(parts), got.Warnings)
	}
}
