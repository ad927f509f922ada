package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tabletd/cell"
	"tabletd/internal/cli"
	"tabletd/internal/rfile"
	"tabletd/internal/sstable"
)

var dumpedCells = []cell.Entry{
	{Key: cell.Key{Row: []byte("a"), Family: []byte("f"), Qualifier: []byte("q"), Visibility: []byte("red"), Timestamp: 7, Deleted: true}},
	{Key: cell.Key{Row: []byte("a"), Family: []byte("f"), Qualifier: []byte("q"), Visibility: []byte("red"), Timestamp: 5}, Value: []byte("old")},
	{Key: cell.Key{Row: []byte("a\x00"), Family: []byte("g\x1b"), Timestamp: -1}, Value: []byte("\x1b[2J\xff")},
	{Key: cell.Key{Row: []byte("a\xff\xff"), Family: []byte("f")}, Value: []byte("high")},
	{Key: cell.Key{Row: []byte("b"), Family: []byte("f")}, Value: []byte("last")},
}

var dumpedLines = []string{
	"a f:q [red] deleted\t\n", "a f:q [red]\told\n", "a\\x00 g\\x1B: []\t\\x1B[2J\\xFF\n", "a\\xFF\\xFF f: []\thigh\n", "b f: []\tlast\n",
}

// dumpedFiles has dumpedCells in both formats, with the third in a group of its own.
func dumpedFiles(t *testing.T) (accumulo, own []byte) {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	var first, second bytes.Buffer
	theirs, err := rfile.NewWriter(&first, rfile.WriterOptions{Codec: "none", BlockBytes: 1})
	must(err)
	ours := sstable.NewWriter(&second, sstable.WriterOptions{Uncompressed: true})
	const group = "odd\x07"
	families := [][]byte{dumpedCells[2].Key.Family}
	must(theirs.StartGroup(group, families))
	must(ours.StartSection(group, cell.Families{Names: families, Only: true}))
	for n, i := range []int{2, 0, 1, 3, 4} {
		if n == 1 {
			must(theirs.StartDefaultGroup())
			must(ours.StartSection("", cell.Families{Names: families}))
		}
		must(theirs.Add(&dumpedCells[i]))
		must(ours.AddEntry(&dumpedCells[i]))
	}
	_, err = theirs.Finish()
	must(err)
	_, err = ours.Finish()
	must(err)
	return first.Bytes(), second.Bytes()
}

func dumpPath(t *testing.T, path string, flags ...string) (stdout, stderr string, code int) {
	var out, errOut bytes.Buffer
	code = cli.Report(&errOut, run(t.Context(), append([]string{"dump", path}, flags...), &out))
	return out.String(), errOut.String(), code
}

func dumpBytes(t *testing.T, data []byte, flags ...string) (stdout, stderr string, code int) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return dumpPath(t, path, flags...)
}

func TestDumpPrintsBothFormatsAlike(t *testing.T) {
	accumulo, own := dumpedFiles(t)
	for _, c := range []struct {
		flags []string
		want  []string
	}{
		{nil, dumpedLines},
		{[]string{"--begin", ""}, dumpedLines},
		{[]string{"--begin", "a", "--end", "a"}, dumpedLines[:2]},
		{[]string{"--begin", `a\x00`}, dumpedLines[2:]},
		{[]string{"--begin", "b"}, dumpedLines[4:]},
		{[]string{"--end", ""}, nil},
		{[]string{"--end", "a", "--json"}, []string{
			`{"row":"a","family":"f","qualifier":"q","visibility":"red","timestamp":7,"deleted":true,"value":""}` + "\n",
			`{"row":"a","family":"f","qualifier":"q","visibility":"red","timestamp":5,"value":"old"}` + "\n",
		}},
	} {
		for _, data := range [][]byte{accumulo, own} {
			if got, stderr, code := dumpBytes(t, data, c.flags...); got != strings.Join(c.want, "") || code != cli.ExitDone {
				t.Errorf("%q printed %q and %q, want %q", c.flags, got, stderr, c.want)
			}
		}
	}
}

func TestDumpDescribesAFile(t *testing.T) {
	accumulo, own := dumpedFiles(t)
	for _, c := range []struct {
		data  []byte
		flags []string
		want  []string
	}{
		{accumulo, []string{"--summary"}, []string{
			"RFile version 8, in container version 1\n", "with codec none\n", "Cells:       5\n", "First key:   a f:q [red] 7\n", "Last key:    b f: [] 0\n",
			"Group odd\\x07\n  cells: 1, blocks: 1, index levels: 1\n  families: \"g\\x1B\"\nDefault group\n  cells: 4, blocks: 4,",
		}},
		{accumulo, []string{"--verify"}, []string{"No damage was found. Codec none need not have checksums"}},
		{accumulo, []string{"--summary", "--json"}, []string{`"format": "rfile"`, `"entries": 5`, `"name": "odd\\x07"`, `"checksummed": false`, `"verified": false`}},
		{own, []string{"--verify"}, []string{"tabletd version 1\n", "5, of which deletes: 1\n", "Group odd\\x07\n  cells: 1\n", "No damage was found.\n"}},
		{own, []string{"--verify", "--json"}, []string{`"format": "tabletd"`, `"deletes": 1`, `"verified": true`}},
	} {
		got, stderr, code := dumpBytes(t, c.data, c.flags...)
		for _, want := range c.want {
			if !strings.Contains(got, want) || code != cli.ExitDone {
				t.Errorf("%q printed\n%s%s\nwant %q", c.flags, got, stderr, want)
			}
		}
		if c.flags[0] == "--summary" && strings.Contains(got, "No damage") {
			t.Errorf("a summary claims to have looked for damage:\n%s", got)
		}
	}
}

func TestDumpNamesWhatIsWrong(t *testing.T) {
	accumulo, own := dumpedFiles(t)
	// This spoils the length of the last value.
	spoil := func(data []byte) []byte {
		data = slices.Clone(data)
		data[bytes.Index(data, []byte("last"))-1]++
		return data
	}
	for _, c := range []struct {
		data  []byte
		flags []string
		code  int
		want  string
	}{
		{nil, nil, cli.ExitFailed, "of 0 B, is neither an RFile nor"},
		{own[:len(own)-1], nil, cli.ExitFailed, "nor a whole sorted file"},
		{accumulo[:len(accumulo)-1], nil, cli.ExitFailed, "file: corrupt RFile: its end is missing"},
		{bytes.ReplaceAll(accumulo, []byte("none"), []byte("lzma")), nil, cli.ExitFailed, `unknown codec "lzma"`},
		{spoil(accumulo), nil, cli.ExitFailed, "some of its cells may be wrong"},
		{spoil(accumulo), []string{"--verify"}, cli.ExitFailed, "file: corrupt RFile: the block at offset"},
		{spoil(accumulo), []string{"--summary"}, cli.ExitDone, ""},
		{spoil(own), nil, cli.ExitFailed, "checksum"},
		{spoil(own), []string{"--verify"}, cli.ExitFailed, "checksum"},
		{own, []string{"--verify", "--end", "a"}, cli.ExitUsage, "take no --begin or --end"},
		{own, []string{"--begin", "b", "--end", "a"}, cli.ExitUsage, "sorts after"},
	} {
		if _, got, code := dumpBytes(t, c.data, c.flags...); code != c.code || !strings.Contains(got, c.want) {
			t.Errorf("%q exited with %d and %q, want %d and %q", c.flags, code, got, c.code, c.want)
		}
	}

	dir := t.TempDir()
	if err := syscall.Mkfifo(dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{dir: "is a directory", dir + "/pipe": "save it first", dir + "/absent": "no such file", "": "empty text"} {
		if _, got, code := dumpPath(t, path); code == cli.ExitDone || !strings.Contains(got, want) {
			t.Errorf("%q exited with %d and %q, want %q", path, code, got, want)
		}
	}
}
