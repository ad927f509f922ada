package cell

import (
	"bytes"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscape(t *testing.T) {
	for raw, want := range map[string]string{
		"":            "",
		"plain é 世":   "plain é 世",
		`a\b`:         `a\x5Cb`,
		"\x00\n\xff":  `\x00\x0A\xFF`,
		"\u202e":      `\xE2\x80\xAE`,
		"cut\xe4\xb8": `cut\xE4\xB8`,
	} {
		if got := Escape([]byte(raw)); got != want {
			t.Errorf("%q: got %q, want %q", raw, got, want)
		}
	}
}

func TestUnescape(t *testing.T) {
	if got, err := Unescape(`\\x41\x4a\x4B`); err != nil || string(got) != `\x41JK` {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{`\`, `\n`, `\x`, `\x4`, `\xZZ`, `\x+1`, `\x_1`, `\X41`} {
		if _, err := Unescape("ab" + bad); err == nil || !strings.Contains(err.Error(), "byte 2") {
			t.Errorf("%q: got %v", bad, err)
		}
	}
}

func FuzzEscape(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte("a\\x41\x00é\xff\ufffd"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		text := Escape(raw)
		if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("%q is not printable", text)
		}
		if back, err := Unescape(text); err != nil || back == nil || !bytes.Equal(back, raw) {
			t.Fatalf("%q came back as %q, %v", raw, back, err)
		}
		_, _ = Unescape(string(raw)) // must not panic
	})
}
