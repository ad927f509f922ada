package iterator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tabletd/cell"
)

var scopes = map[string]Env{
	"scan": {Scope: Scan}, "minc": {Scope: Minc}, "majc": {Scope: Majc}, "full": {Scope: Majc, FullMajc: true},
}

// TestScripts runs testdata/*.txt. An indented line continues the one before.
//
//	data ENTRIES       the table
//	use SETTINGS       the stack
//	SCOPE [RANGE] [only|except FAMILIES] -> ENTRIES
//	SCOPE ... -> fails KEY TEXT       KEY is - for none
//	refuse SETTINGS -> TEXT
//
// Reads in one scope share a stack until data or use, so each is a re-seek.
// No error may contain the word "secret".
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal("no scripts", err)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, err)
		var s script
		lines := strings.Split(string(text), "\n")
		for i := 0; i < len(lines); i++ {
			name, line := fmt.Sprintf("%s:%d", filepath.Base(path), i+1), lines[i]
			for i+1 < len(lines) && strings.HasPrefix(lines[i+1], " ") {
				i++
				line += lines[i]
			}
			if line != "" && line[0] != '#' {
				t.Run(name, func(t *testing.T) { s.run(t, line) })
			}
		}
	}
}

type script struct {
	table    *table
	settings string
	stacks   map[string]Iterator
}

func (s *script) run(t *testing.T, line string) {
	line, want, _ := strings.Cut(line, " ->")
	want = strings.TrimSpace(want)
	command, arguments, _ := strings.Cut(line, " ")
	switch command {
	case "data":
		s.table, s.stacks = newTable(t, arguments), map[string]Iterator{}
		return
	case "use":
		s.settings, s.stacks = arguments, map[string]Iterator{}
		return
	case "refuse":
		_, err := NewRegistry().Build(scopes["scan"], nil, parseSettings(t, arguments), new(table).source)
		wantError(t, asError(t, err), want)
		return
	}
	if s.stacks[command] == nil {
		s.stacks[command] = mustBuild(t, scopes[command], s.settings, s.table)
	}
	r, families := parseSeek(t, arguments)
	got, err := read(s.stacks[command], r, families, -1)
	if failure, ok := strings.CutPrefix(want, "fails "); ok {
		delete(s.stacks, command)
		key, text, _ := strings.Cut(failure, " ")
		e := asError(t, err)
		wantError(t, e, text)
		if (e.Key == nil) != (key == "-") || e.Key != nil && e.Key.Compare(parseKey(t, key)) != 0 {
			t.Errorf("it choked on %v, want %s", e.Key, key)
		}
		if e.Panicked || strings.Contains(e.Error(), "secret") || e.Redacted() != e.Error() {
			t.Errorf("a panic, or unfit for logs: %v", e)
		}
		return
	}
	must(t, err)
	if got, want := show(got), show(parseEntries(t, want)); got != want {
		t.Errorf("%s: %s\ngot:%s\nwant:%s", s.settings, line, got, want)
	}
}

// parseSeek reads a range such as [a,b) or (a,), then the families.
func parseSeek(t *testing.T, text string) (r cell.Range, families cell.Families) {
	words := strings.Fields(text)
	if len(words) > 0 && strings.ContainsAny(words[0][:1], "[(") {
		span := words[0]
		start, stop, _ := strings.Cut(span[1:len(span)-1], ",")
		if start != "" {
			r.Start, r.StartInclusive = parseKey(t, start), span[0] == '['
		}
		if stop != "" {
			r.Stop, r.StopInclusive = parseKey(t, stop), span[len(span)-1] == ']'
		}
		words = words[1:]
	}
	if len(words) > 0 {
		families.Only = words[0] == "only"
		for name := range strings.SplitSeq(words[1], ",") {
			families.Names = append(families.Names, []byte(name))
		}
	}
	return r, families
}
