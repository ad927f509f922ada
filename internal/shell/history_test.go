package shell

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestHistoryIsSharedAndBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	shells := []*history{{path: path}, {path: path}}
	const added = 2*maxHistoryLines + 2
	for i := range added {
		shells[i%2].Add(fmt.Sprint("scan -r ", i))
	}
	next := &history{path: path}
	next.load()
	if next.Len() != maxHistoryLines || shells[0].Len() != maxHistoryLines {
		t.Errorf("got %d and %d lines, want %d", next.Len(), shells[0].Len(), maxHistoryLines)
	}
	for age := range 2 {
		if want := fmt.Sprint("scan -r ", added-1-age); next.At(age) != want {
			t.Errorf("line %d is %q, want %q", age, next.At(age), want)
		}
	}
	if saved, err := os.ReadFile(path); strings.Count(string(saved), "\n") != maxHistoryLines {
		t.Errorf("the file was not shortened (%v)", err)
	}
}

func TestClearedHistoryIsEmptyThroughALink(t *testing.T) {
	file, link := filepath.Join(t.TempDir(), "history"), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(file, link); err != nil {
		t.Fatal(err)
	}
	h := &history{path: link}
	for _, line := range []string{"scan -r old", "scan -r new"} {
		if err := h.clear(); err != nil {
			t.Fatal(err)
		}
		h.Add(line)
	}
	if saved, err := os.ReadFile(file); string(saved) != "scan -r new\n" || h.Len() != 1 {
		t.Errorf("the file has %q (%v), and the shell %d lines", saved, err, h.Len())
	}
}

func TestMayHoldSecret(t *testing.T) {
	for line, want := range map[string]bool{
		"createuser ana": false, "passwd -u ana": false, "grep password": false, "config -s table.file.max=3": false, `scan -r "open`: false,
		"hunter2": true, "user ana hunter2": true, `createuser ana "hunter2`: true, "config -s 'instance.secret=x'": true,
		"config -s instance.secret x": true, "createtable t -prop a=b,table.custom.password=x": true, "setiter -opt apiKey=x": true,
	} {
		if got := mayHoldSecret(line); got != want {
			t.Errorf("%s: got %v", line, got)
		}
	}
}
