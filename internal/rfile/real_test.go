package rfile

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tabletd/cell"
)

const realFiles = "../../../shared/accumulo/rfiles"

// realDigests stands in for the expected contents of the large files.
var realDigests = map[string]string{
	"ver_3":      "658745bbb8fea8b42d32c86a32b970fa74ac7b390d15132c4c53f06a0a562184",
	"ver_4":      "658745bbb8fea8b42d32c86a32b970fa74ac7b390d15132c4c53f06a0a562184",
	"ver_6":      "658745bbb8fea8b42d32c86a32b970fa74ac7b390d15132c4c53f06a0a562184",
	"ver_7":      "658745bbb8fea8b42d32c86a32b970fa74ac7b390d15132c4c53f06a0a562184",
	"I2abcdef01": "f1d907a93587e68d6440e9814d571417d17232de360905e10b7fb452e9b87818",
}

// eachRealFile runs a test on each file that Accumulo's own projects keep as test data.
func eachRealFile(t *testing.T, test func(t *testing.T, name string, data []byte)) {
	if _, err := os.Stat(realFiles); errors.Is(err, fs.ErrNotExist) {
		t.Skip("no real RFiles beside the checkout")
	}
	paths, err := filepath.Glob(realFiles + "/*.rf")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %d files: %v", len(paths), err)
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".rf")
		t.Run(name, func(t *testing.T) { test(t, name, readFile(t, path)) })
	}
}

func tabSeparated(entries []cell.Entry) []byte {
	var out []byte
	field := func(b []byte, end byte) {
		for _, c := range b {
			if c < 0x20 || c > 0x7e || c == '\\' {
				out = fmt.Appendf(out, `\x%02x`, c)
			} else {
				out = append(out, c)
			}
		}
		out = append(out, end)
	}
	for _, e := range entries {
		for _, f := range fieldsOf(&e.Key) {
			field(*f, '\t')
		}
		out = fmt.Appendf(out, "%d\t%t\t", e.Key.Timestamp, e.Key.Deleted)
		field(e.Value, '\n')
	}
	return out
}

func TestRealFilesHaveTheirExpectedContents(t *testing.T) {
	t.Parallel()
	eachRealFile(t, func(t *testing.T, name string, data []byte) {
		f := open(t, data)
		entries := readAll(t, f.Reader(cell.Extent{}))
		got := tabSeparated(entries)
		if want, large := realDigests[name]; large {
			if digest := fmt.Sprintf("%x", sha256.Sum256(got)); digest != want {
				t.Errorf("the %d entries have digest %s, want %s", len(entries), digest, want)
			}
		} else if want := readFile(t, filepath.Join(realFiles, name+".expected.tsv")); !bytes.Equal(got, want) {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
		checkFile(t, newRandom(t), f, entries)
	})
}
