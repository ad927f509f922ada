// Command tune corrects the Thrift compiler's Go output where no compiler
// option does. Each rule says what it changes and why.
//
// Usage: tune INPUT.go OUTPUT.go
package main

import (
	"errors"
	"fmt"
	"go/format"
	"os"
	"regexp"
	"strings"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "tune:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: tune INPUT.go OUTPUT.go")
	}
	code, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	if code, err = format.Source(code); err != nil {
		return err
	}
	text := string(code)
	for _, r := range rules(text) {
		pattern := regexp.MustCompile(r.pattern)
		if !r.optional && !pattern.MatchString(text) {
			return fmt.Errorf("%s has no match for %#q: use Thrift compiler 0.22", args[0], r.pattern)
		}
		text = pattern.ReplaceAllStringFunc(text, func(match string) string {
			return r.replace(pattern.FindStringSubmatch(match))
		})
	}
	if code, err = format.Source([]byte(text)); err != nil {
		return err
	}
	return os.WriteFile(args[1], code, 0o644)
}

type rule struct {
	pattern  string
	replace  func(groups []string) string
	optional bool // not every IDL has what it matches
}

func remove([]string) string { return "" }

func rules(code string) []rule {
	structs := parseStructs(code)
	return []rule{
		// Checking a set for duplicates takes O(n²), and readers merge them anyway.
		{
			pattern: `(?s)\t+for i := 0; i < len\([\w.]+\); i\+\+ \{\s+for j := i \+ 1;.*?slice is not unique[^\n]*\s+\}\s+\}\s+\}\n`,
			replace: remove, optional: true,
		},
		// Each call would start a goroutine and a ticker to poll its connection.
		{pattern: `(?s)\t// Start a goroutine to do server side.*?\}\(tickerCtx, cancel\)\n\t\}\n`, replace: remove},
		{pattern: `\t+(_ = )?tickerCancel( := func\(\) \{\}|\(\))?\n`, replace: remove},
		// Remembering the last reply's headers is a data race in a shared client.
		{pattern: `\tvar _meta\d+ thrift.ResponseMeta\n\t_meta\d+, `, replace: func([]string) string { return "\t_, " }},
		{pattern: `\tp.SetLastResponseMeta_\(.*\n`, replace: remove},
		// Its only use is to keep an import that the code needs anyway.
		{pattern: `var _ = \w+\.GoUnusedProtection__\n`, replace: remove, optional: true},
		// An exception's text is its message, not a dump of the struct.
		{
			pattern: `(Error\(\) string \{\n\treturn p\.)String\(\)`,
			replace: func(g []string) string { return g[1] + "Msg" },
		},
		// A nil argument is absent. Sent as empty, an unbounded row would become the empty row.
		{
			pattern: `func \(p \*(\w+Args)\) writeField(\d+)\(.*\n`,
			replace: func(g []string) string {
				for _, f := range structs[g[1]] {
					if f.id == g[2] && (f.isContainer() || f.goType == "[]byte" || f.goType[0] == '*') {
						return g[0] + "if p." + f.name + " == nil {\nreturn nil\n}\n"
					}
				}
				return g[0]
			},
		},
		// An absent argument takes its default. An enum without one becomes -1, as 0 is a real value.
		{
			pattern: `\targs := (\w+Args)\{\}\n`,
			replace: func(g []string) string {
				out := "args := New" + g[1] + "()\n"
				for _, f := range structs[g[1]] {
					isEnum := strings.Contains(code, "\ntype "+f.goType+" int64\n")
					hasDefault := strings.Contains(code, "return &"+g[1]+"{\n\t\t"+f.name+":")
					if isEnum && !hasDefault {
						out += "args." + f.name + " = -1\n"
					}
					if empty := "&" + f.goType[1:] + "{}"; strings.Contains(code, g[1]+"_"+f.name+"_DEFAULT "+f.goType+" = "+empty) {
						out += "args." + f.name + " = " + empty + "\n"
					}
				}
				return out
			},
		},
		// A handler's nil list, set or map is an empty result, not a missing one.
		{
			pattern: `(?s)\tresult := (\w+Result)\{\}\n.*?\n\}\n`,
			replace: func(g []string) string {
				const assign = "result.Success = retval\n"
				for _, f := range structs[g[1]] {
					if f.name == "Success" && f.isContainer() {
						return strings.Replace(g[0], assign, assign+"if retval == nil {\nresult.Success = "+f.goType+"{}\n}\n", 1)
					}
				}
				return g[0]
			},
		},
	}
}

type field struct{ name, goType, id string }

func (f field) isContainer() bool {
	return f.goType != "[]byte" && (strings.HasPrefix(f.goType, "[]") || strings.HasPrefix(f.goType, "map["))
}

var (
	structPattern = regexp.MustCompile(`(?s)\ntype (\w+) struct \{(.*?)\n\}`)
	fieldPattern  = regexp.MustCompile("\t(\\w+) +(\\S+) +`thrift:\"\\w+,(\\d+)")
)

func parseStructs(code string) map[string][]field {
	structs := map[string][]field{}
	for _, s := range structPattern.FindAllStringSubmatch(code, -1) {
		for _, f := range fieldPattern.FindAllStringSubmatch(s[2], -1) {
			structs[s[1]] = append(structs[s[1]], field{name: f[1], goType: f[2], id: f[3]})
		}
	}
	return structs
}
