package shell

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestSplitWords(t *testing.T) {
	for line, want := range map[string][]string{
		" a \t b ":              {"a", "b"},
		`"a b" 'c "d"' ""`:      {"a b", `c "d"`, ""},
		`a\ b \x00\xfF \\ \"\'`: {"a b", "\x00\xff", `\`, `"'`},
		`'\x41\'' é`:            {"A'", "é"},
		`k="v" a#b "#c" v\ `:    {`k="v"`, "a#b", "#c", "v "},
	} {
		words, err := splitWords(line)
		var got []string
		for _, w := range words {
			got = append(got, w.text)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q (%v), want %q", line, got, err, want)
		}
	}
}

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		`insert r -t t f q -5 -ts -1`:      `["r" "f" "q" "-5"] -t["t"] -ts["-1"]`,
		`insert "-t" \x2Dl - -- -ts`:       `["-t" "-l" "-" "-ts"]`,
		`scan --table=t -begin-row a --be`: `[] -t["t"] -b["a"] -be[""]`,
		`createtable -l a=x b=y t -l c=z`:  `["t"] -l["a=x" "b=y" "c=z"]`,
		`config -s a=b=c -force`:           `[] -s["a=b=c"] --force[""]`,
		`deletetable -? -zzz`:              `["deletetable"]`,
		`scan -t`:                          "-t needs TABLE",
		`deleterows -f -b -e x`:            "-b needs ROW",
		`scan -t a -t b`:                   "-t is given twice",
		`deletetable -f=no`:                "-f takes no value",
		`scan -r a -b a`:                   "-r cannot go with -b",
		`scan -zzz`:                        "there is no flag -zzz",
		`compact --min-files 2`:            "Accumulo's --min-files is not supported",
		`insert r f q two words`:           "the number of arguments is wrong (5)",
		`grep`:                             "the number of arguments is wrong (0)",
		`setauths`:                         "it needs -s or -c",
		`insert r f q it's`:                "a quote is inside a word",
		`insert r f q -l "a"&b`:            "a quote is inside a word",
		`insert r f q "v`:                  "a quote is not closed",
		`egrep \d`:                         "bad escape",
		`grep \x4`:                         "bad escape",
		`grep \`:                           "bad escape",
		`addsplits a # b`:                  "# may start a comment",
		`""`:                               "there is no such command",
	} {
		c, err := parse(line)
		if err != nil {
			if want[0] == '[' || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", line, err, want)
			}
			continue
		}
		got := fmt.Sprintf("%q", c.args)
		for _, f := range c.given(c.command.flags) {
			got += fmt.Sprintf(" %v%q", f, c.values[f])
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`createtable t -l a=b "c d" \x00 --prop=x`)
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Trim(line, blanks) == "" {
			return
		}
		if c, err := parse(line); (c == nil) == (err == nil) {
			t.Errorf("%q: got %v and %v", line, c, err)
		}
	})
}

func TestFlagsAreDistinctAndDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/shell.md")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(page), "\n")
	for _, c := range allCommands() {
		i := slices.IndexFunc(lines, func(line string) bool {
			name, _, _ := strings.Cut(line, " | ")
			return strings.HasPrefix(line, "| ") && (strings.Contains(name, "`"+c.names[0]+" ") || strings.Contains(name, "`"+c.names[0]+"`"))
		})
		if i < 0 {
			t.Errorf("docs/shell.md has no row for %s", c.names[0])
			continue
		}
		for _, f := range c.flags {
			if c.findFlag(f.String()) != f || c.findFlag("--"+f.long) != f {
				t.Errorf("%s: another flag has a name of %v", c.names[0], f)
			}
			inRow := strings.Contains(lines[i], "`"+f.String()+"`") || strings.Contains(lines[i], "`"+f.String()+" ")
			if asScan := strings.Contains(lines[i], "Those of `scan`") && scanCommands()[0].findFlag(f.String()) == f; !inRow && !asScan {
				t.Errorf("docs/shell.md lacks %s %v", c.names[0], f)
			}
		}
		for _, l := range c.lacks {
			for name := range strings.FieldsSeq(l.flags) {
				if c.findFlag(name) != nil {
					t.Errorf("%s both has and lacks %s", c.names[0], name)
				}
			}
		}
	}
}
