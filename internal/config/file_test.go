package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func loadText(t *testing.T, text string) (props, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.properties")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadFile(path)
}

func TestLoadFile(t *testing.T) {
	const clean = "volumes=/a,\\\n  /é\npath=${path}\nempty=\nlast=a=b #c\n"
	want := props{"volumes": "/a,/é", "path": "${path}", "empty": "", "last": "a=b #c"}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":            clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"byte order mark":  "\uFEFF" + clean,
		"joined files":     "\uFEFFpath=first\r\n\uFEFF# the second\r\n\uFEFF" + clean,
		"UTF-16":           utf16,
		"spaces":           "  " + strings.ReplaceAll(clean, "\n", " \t\n\t"),
		"no final newline": strings.TrimSuffix(clean, "\n"),
		"comments":         "# caf\xe9 \\\n\n! other\n" + clean + "\n\n# end",
		"separators":       strings.NewReplacer("volumes=", "volumes : ", "path=", "path ").Replace(clean),
		"escapes":          strings.ReplaceAll(clean, "é", `\u00e9`),
		"repeated key":     "path=first\n" + clean,
	} {
		got, err := loadText(t, text)
		wantError(t, name, err, "")
		wantEqual(t, name, got, want)
	}
}

func TestLoadFileRefuses(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"a=1\n=hunter2\n", "line 2: want KEY=VALUE"},
		{"a=1\n\nb=C:\\users\\hunter2\n", "line 3: want KEY=VALUE"},
		{"a=hunter2\xe9\n", `"a" is not readable text`},
		{"a\x00=\x001\x00", "save the file as UTF-8"},
		{strings.Repeat("#", maxFileBytes+1), "limit"},
	} {
		_, err := loadText(t, c.text)
		wantError(t, c.text, err, c.want)
		wantError(t, c.text, err, "site.properties")
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("error shows a value: %v", err)
		}
	}
	if _, err := LoadFile(filepath.Join(t.TempDir(), "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing file: got %v", err)
	}
}
