package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// untidy is lines with all that people and their editors add.
func untidy(lines ...string) string {
	return "\uFEFF  " + strings.Join(lines, " \t\r\n\r\n  # café\r\n\t")
}

func (d *desk) save(name, text string) string {
	if err := os.WriteFile(filepath.Join(d.dir, name), []byte(text), 0o600); err != nil {
		d.t.Fatal(err)
	}
	return name
}

func (d *desk) wantRefused(cause string, args ...string) {
	d.t.Helper()
	if printed, err := d.command(args...).CombinedOutput(); err == nil || !strings.Contains(string(printed), cause) {
		d.t.Errorf("%q printed %q (%v), want it refused with %q", args, printed, err, cause)
	}
}

func TestRowsAndScriptsAsPeopleSaveThem(t *testing.T) {
	d := newDesk(t)
	utf16 := func(text string) string {
		encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for i, encode := range []func(string) string{strings.Clone, utf16} {
		d.save("rows.txt", encode(untidy("m n", `\x00a`, "é", "m n")))
		d.save("script.txt", encode(untidy(
			fmt.Sprintf("createtable a%d -sf rows.txt", i), "getsplits",
			fmt.Sprintf("createtable b%d", i), "addsplits\t-sf  rows.txt", "getsplits",
			fmt.Sprintf("createtable c%d", i))))
		printed := d.run("shell", "-f", "script.txt")
		printed += d.run("split", fmt.Sprint("c", i), "--file", "rows.txt")
		printed += d.run("shell", "-e", fmt.Sprint("getsplits -t c", i))
		if want := strings.Repeat("\\x00a\nm n\né\n", 3); printed != want {
			t.Errorf("encoding %d: the splits are %q, want %q", i, printed, want)
		}
	}
	d.run("split", "a0", "--base64", "--file", d.save("base64.txt", untidy("/w==")))
	d.wantRefused("rows.txt, line 2: # may start a comment", "split", "a0", "--file", d.save("rows.txt", "x\ny # why\n"))
	d.wantRefused("script.txt, line 1: # may start a comment", "shell", "-f", d.save("script.txt", "addsplits -t a0 x # why\n"))
	d.wantRefused("script.txt, line 1: it is not UTF-8", "shell", "-f", d.save("script.txt", "addsplits -t a0 caf\xe9\n"))
	d.wantRefused("either rows or --file", "split", "a0")
	if got, want := d.run("shell", "-e", "getsplits -t a0"), "\\x00a\nm n\né\n\\xFF\n"; got != want {
		t.Errorf("after the refusals the splits are %q, want %q", got, want)
	}
}

func TestSiteFileAsPeopleSaveIt(t *testing.T) {
	d := newDesk(t)
	d.server.kill()
	d.serve("--config", d.save("site.properties", untidy("table.file.max = 7", "tserver.memory.map.max=1G")))
	if got := d.run("config", "get", "table.file.max"); got != "table.file.max=7\n" {
		t.Errorf("config get printed %q", got)
	}
	logged, err := os.ReadFile(filepath.Join(d.dir, "serve.log"))
	if want := "has no effect; the nearest known one is tserver.memory.maps.max"; !strings.Contains(string(logged), want) {
		t.Errorf("the server logged %q (%v), want %q", logged, err, want)
	}
	d.wantRefused("want a comment on a line of its own", "serve", "--listen", nowhere, "--http-listen", nowhere,
		"--config", d.save("site.properties", "tserver.wal.volume="+d.dir+"/log  # the fast disk\n"))
}
