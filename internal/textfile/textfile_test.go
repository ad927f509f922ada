package textfile

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func readAll(r io.Reader) (all []string, _ error) {
	for lines := NewLines("file", r); ; {
		line, err := lines.Next()
		if err != nil {
			return all, err
		}
		all = append(all, line)
	}
}

func TestLinesHoweverTheReadsFall(t *testing.T) {
	const text = "one\r\n\r\ntwo\rthree\n\n# four\r\n"
	want := []string{"one", "", "two", "three", "", "# four"}
	for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text)), strings.NewReader(strings.TrimSpace(text))} {
		if got, err := readAll(r); !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}

func TestPartOfALineIsNeverReturned(t *testing.T) {
	broken := errors.New("broken")
	got, err := readAll(io.MultiReader(strings.NewReader("table t\ndeleterows -f"), iotest.ErrReader(broken)))
	if !errors.Is(err, broken) || !slices.Equal(got, []string{"table t"}) {
		t.Errorf("after a failed read: got %q (%v)", got, err)
	}
	got, err = readAll(strings.NewReader(strings.Repeat("a", maxLineBytes+1)))
	if len(got) > 0 || !strings.Contains(err.Error(), "file, line 1: it is over the limit") {
		t.Errorf("over the limit: got %d lines (%v)", len(got), err)
	}
}
