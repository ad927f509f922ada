package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func readText(t *testing.T, text string, inBase64 bool) ([][]byte, error) {
	path := filepath.Join(t.TempDir(), "rows")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadRows(path, inBase64)
}

func TestReadRows(t *testing.T) {
	const want = `["a" "b c" "é"]`
	for name, text := range map[string]string{
		"clean":            "a\nb c\né\n",
		"CRLF":             "a\r\nb c\r\né\r\n",
		"CR":               "# rows\ra\rb c\ré",
		"byte order marks": "\uFEFFa\n\uFEFFb c\né",
		"UTF-16":           "\xFE\xFF\x00a\x00\n\x00b\x00 \x00c\x00\n\x00\xE9",
		"spaces":           " a \n\n \t\n\tb c\u00A0\né",
		"comments":         "# caf\xE9\na\n  #x\nb c\né",
		"disorder":         "\\xC3\\xA9\nb c\na\na",
	} {
		if rows, err := readText(t, text, false); err != nil || fmt.Sprintf("%q", rows) != want {
			t.Errorf("%s: got %q (%v), want %s", name, rows, err, want)
		}
	}
}

func TestReadRowsRefuses(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"a\r\n\r\nb # c", "rows, line 3: # may start a comment"},
		{`"a"`, "quotes"},
		{"a\tb", "tab"},
		{"a\x1A", "control character"},
		{`C:\rows`, "bad escape"},
		{"caf\xE9", "not UTF-8"},
		{"\uFEFFcaf\xE9", "not UTF-8"},
		{"a\x00\n\x00", "not UTF-8"},
		{"#a\n\n", "holds no rows"},
		{strings.Repeat("a", maxRowsBytes), "divide the file"},
	} {
		if _, err := readText(t, c.text, false); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %v, want %s", c.text, err, c.want)
		}
	}
	if _, err := readText(t, "YQ==\nrow 2", true); err == nil || !strings.Contains(err.Error(), `line 2: "row 2" is not base64`) {
		t.Errorf("base64: got %v", err)
	}
}

func FuzzRowsReadBack(f *testing.F) {
	for _, row := range []string{"#a", " ", " a # b ", `"a"`, "'", "\uFEFFa\u00A0", "\uFFFD", "a\\\t\r\n\x00\xFF"} {
		f.Add([]byte(row))
	}
	f.Fuzz(func(t *testing.T, row []byte) {
		if len(row) == 0 {
			return // a blank line
		}
		if rows, err := readText(t, FormatRowLine(row), false); err != nil || !bytes.Equal(rows[0], row) {
			t.Errorf("%q was written as %s and read as %q (%v)", row, FormatRowLine(row), rows, err)
		}
	})
}
