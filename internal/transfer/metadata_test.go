package transfer

import (
	"archive/zip"
	"bytes"
	"flag"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/rfile"
)

var rewrite = flag.Bool("rewrite", false, "write the golden file")

func sample() *Metadata {
	return &Metadata{
		Instance: "instance", Table: "ns.t", TableID: "2a", LogicalTime: true,
		Properties: map[string]string{
			"table.file.max": "20", "table.custom.a": "b=c", "table.custom.lines": "a\nb", "table.spill.max": "1G",
			"table.constraint.1": "org.apache.accumulo.core.data.constraints.DefaultKeySizeConstraint",
		},
		Tablets: []Tablet{
			{Rows: cell.Extent{EndRow: []byte{}}},
			{Rows: cell.Extent{PrevEndRow: []byte{}, EndRow: []byte("a;<\x00")}, Clock: 7, Files: []File{{Name: "A0000001.rf"}}},
			{Rows: cell.Extent{PrevEndRow: []byte("a;<\x00")}, Clock: 1 << 40},
		},
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func entriesOf(t testing.TB, zipped []byte) map[string]string {
	archive, err := zip.NewReader(bytes.NewReader(zipped), int64(len(zipped)))
	must(t, err)
	entries := map[string]string{}
	for _, f := range archive.File {
		content, err := readEntry(f, maxTextBytes)
		if must(t, err); f.Method != zip.Deflate {
			t.Errorf("%s is not deflated", f.Name)
		}
		entries[f.Name] = string(content)
	}
	return entries
}

func golden(t testing.TB) []byte {
	content, err := os.ReadFile("testdata/v1.zip")
	must(t, err)
	return content
}

func TestGoldenMetadata(t *testing.T) {
	var written bytes.Buffer
	withheld, err := sample().write(&written, "file:///export")
	if must(t, err); strings.Join(withheld, " ") != "table.custom.lines table.spill.max" {
		t.Errorf("it withheld %q", withheld)
	}
	const config = "table.constraint.1=org.apache.accumulo.core.constraints.DefaultKeySizeConstraint\ntable.custom.a=b=c\ntable.file.max=20\n"
	if got := entriesOf(t, written.Bytes())[configEntry]; got != config {
		t.Errorf("Accumulo would read %q", got)
	}
	if *rewrite {
		must(t, os.WriteFile("testdata/v1.zip", written.Bytes(), 0o644))
	}
	want := golden(t)
	if !reflect.DeepEqual(entriesOf(t, written.Bytes()), entriesOf(t, want)) {
		t.Errorf("it wrote %q", entriesOf(t, written.Bytes()))
	}
	got, err := parseMetadata(bytes.NewReader(want), int64(len(want)))
	if must(t, err); !reflect.DeepEqual(got, sample()) {
		t.Errorf("it read %+v", got)
	}
}

func columns(lines ...string) string {
	var b []byte
	for _, line := range lines {
		f := strings.Split(line, " ")
		b = rfile.AppendPair(b, &cell.Entry{Key: cell.Key{Row: []byte(f[0]), Family: []byte(f[1]), Qualifier: []byte(f[2])}, Value: []byte(f[3])})
	}
	return string(b)
}

func TestBadMetadataIsRefusedWithItsCause(t *testing.T) {
	const first, firstEnds, last = "1;m srv time M1", "1;m ~tab ~pr \x00", "1< srv time M1"
	for _, c := range []struct{ entry, content, cause string }{
		{infoEntry, "exportVersion:2\n", `version "2"`},
		{infoEntry, "", "no entry accumulo_export_info.txt"},
		{configEntry, "a=b\nc\n", `line 2 has no "="`},
		{configEntry, strings.Repeat("\n", maxTextBytes+1), "over the limit of 16 MiB"},
		{extrasEntry, `{"format":2}`, "format version 2"},
		{tabletsEntry, columns(first)[:9], "tablet 1 is cut short"},
		{tabletsEntry, columns(first, firstEnds), "ends before the table's last tablet"},
		{tabletsEntry, columns(firstEnds), "tablet 1 has no time"},
		{tabletsEntry, columns("1< srv time "), "malformed time"},
		{tabletsEntry, columns("1< srv time X1"), "malformed time"},
		{tabletsEntry, columns("1< srv time L9223372036854775807"), "malformed time"},
		{tabletsEntry, columns("1< file /a.rf 1,1,x"), "malformed time for the file"},
		{tabletsEntry, columns("1< log host/wal "), "write-ahead log"},
		{tabletsEntry, columns("1 srv time M1", "1 ~tab ~pr \x00"), "malformed row"},
		{tabletsEntry, columns("1;m file /a/1.rf 1,1", "1;m file /b/1.rf 1,1", first, firstEnds), "two files named"},
		{tabletsEntry, columns(first, last), "tablet 1 has no previous end row"},
		{tabletsEntry, columns(first, firstEnds, "1< srv time L1"), "tablet 2 has another type of time"},
		{tabletsEntry, columns(first, firstEnds, last, "1< ~tab ~pr \x01n"), "tablet 2 does not begin where"},
		{tabletsEntry, columns(first, firstEnds, "1;a srv time M1", "1;a ~tab ~pr \x01m"), "tablet 2 does not begin where"},
	} {
		entries := entriesOf(t, golden(t))
		if entries[c.entry] = c.content; c.content == "" {
			delete(entries, c.entry)
		}
		var zipped bytes.Buffer
		archive := zip.NewWriter(&zipped)
		for name, content := range entries {
			to, err := archive.Create(name)
			must(t, err)
			_, err = io.WriteString(to, content)
			must(t, err)
		}
		must(t, archive.Close())
		if _, err := parseMetadata(bytes.NewReader(zipped.Bytes()), int64(zipped.Len())); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("want %q: %v", c.cause, err)
		}
	}
}

func TestDamagedMetadataIsRefusedOrHarmless(t *testing.T) {
	whole := golden(t)
	for at := range whole {
		damaged := bytes.Clone(whole)
		damaged[at] ^= 0x10
		for _, content := range [][]byte{damaged, whole[:at]} {
			if got, err := parseMetadata(bytes.NewReader(content), int64(len(content))); err == nil && !reflect.DeepEqual(got, sample()) {
				t.Errorf("with damage at %d it read %+v", at, got)
			}
		}
	}
}

func FuzzTabletsCoverAllRows(f *testing.F) {
	f.Add([]byte(entriesOf(f, golden(f))[tabletsEntry]))
	f.Fuzz(func(t *testing.T, b []byte) {
		var m Metadata
		if m.parseTablets(b) != nil {
			return
		}
		var end []byte
		for i, tablet := range m.Tablets {
			if _, ok := tablet.Rows.Intersect(cell.Extent{}); !ok || !reflect.DeepEqual(tablet.Rows.PrevEndRow, end) || (tablet.Rows.EndRow == nil) != (i == len(m.Tablets)-1) {
				t.Fatalf("the tablets are %+v", m.Tablets)
			}
			end = tablet.Rows.EndRow
		}
	})
}
