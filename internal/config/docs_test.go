package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var rewrite = flag.Bool("rewrite", false, "update docs/properties.md from the definitions")

func TestManualMatchesDefinitions(t *testing.T) {
	const (
		path   = "../../docs/properties.md"
		marker = "<!-- The rest is generated: go test ./internal/config -rewrite -->\n"
	)
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, ok := strings.Cut(string(page), marker)
	if !ok {
		t.Fatalf("%s lacks the line %q", path, marker)
	}
	want := prose + marker + reference()
	if *rewrite {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Errorf("%s is out of date; run: go test ./internal/config -rewrite", path)
	}
}

func reference() string {
	var b strings.Builder
	for _, section := range []struct {
		scope        scope
		title, intro string
	}{
		{tableScope, "Table properties", "Set these in any layer. A change needs no restart. A number outside the range shown is accepted and counts as the nearest end."},
		{systemScope, "Server properties", "Set these in the site or system layer. A number outside the range shown is refused."},
		{siteScope, "Site-only properties", "A change to these needs a restart. A number outside the range shown is refused."},
	} {
		fmt.Fprintf(&b, "\n## %s\n\n%s\n\n| Property | Type | Default | Effect |\n|---|---|---|---|\n", section.title, section.intro)
		for _, d := range definitions {
			if d.scope != section.scope || d.effect == "" {
				continue
			}
			typ, effect := d.typ.name, d.effect
			if d.limits != (span{}) {
				typ += ", " + d.describeLimits()
			}
			if d.restart {
				effect += " **Needs a restart.**"
			}
			if d.older != "" {
				effect += " Older name: " + code(d.older) + "."
			}
			fmt.Fprintf(&b, "| %s | %s | %s | %s |\n", shownKey(d), typ, code(d.initial), effect)
		}
	}
	b.WriteString("\n## Properties with no effect\n\nThese are accepted so that Accumulo's clients and site files work unchanged.\n\n" +
		"| Property | Type | Default | Layers | Effect |\n|---|---|---|---|---|\n")
	layers := map[scope]string{siteScope: "site", systemScope: "site, system", tableScope: "any"}
	for _, d := range definitions {
		if d.effect == "" {
			effect := strings.TrimSuffix("No effect: "+d.why, ": ")
			fmt.Fprintf(&b, "| %s | %s | %s | %s | %s. |\n", shownKey(d), d.typ.name, code(d.initial), layers[d.scope], effect)
		}
	}
	return b.String()
}

func shownKey(d *definition) string {
	if d.isPrefix() {
		return code(d.key + "*")
	}
	return code(d.key)
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}
