package config

import (
	"maps"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

type props = map[string]string

func wantEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// wantError checks that err holds part or, if part is empty, that it is nil.
func wantError(t *testing.T, what string, err error, part string) {
	t.Helper()
	if (err == nil) != (part == "") || err != nil && !strings.Contains(err.Error(), part) {
		t.Errorf("%.200s: got error %v, want %q", what, err, part)
	}
}

func TestDefinitionsAreSound(t *testing.T) {
	seen := map[string]bool{}
	for _, d := range definitions {
		if seen[d.key] {
			t.Errorf("%s is defined twice", d.key)
		}
		seen[d.key] = true
		if lookup(d.key) != d {
			t.Errorf("%s is shadowed by %s", d.key, lookup(d.key).key)
		}
		if (d.scope == tableScope) != strings.HasPrefix(d.key, "table.") {
			t.Errorf("%s has scope %d", d.key, d.scope)
		}
	}
	warnings, err := CheckSite(Defaults())
	if len(warnings) > 0 || err != nil {
		t.Errorf("the defaults give %q, %v", warnings, err)
	}
}

// The manual's "no effect" must be as true as its effects.
func TestOnlyKeysWithAnEffectChangeSettings(t *testing.T) {
	parse := func(p props) []any {
		server, serverErr := ParseServer(p)
		table, tableErr := ParseTable(p)
		return []any{server, serverErr, table, tableErr, ContextName(p)}
	}
	base := props{"table.group.x": "f"}
	for _, d := range definitions {
		if d.isPrefix() {
			continue
		}
		changed := !reflect.DeepEqual(parse(base), parse(Merge(base, props{d.key: "x"})))
		if want := d.effect != "" && d.key != keyChooser; changed != want { // package volume reads the chooser
			t.Errorf("%s: changes the settings = %v, want %v", d.key, changed, want)
		}
	}
}

func TestMerge(t *testing.T) {
	lower, upper := props{"a": "1", "b": "1"}, props{"b": "", "c": "2"}
	merged := Merge(lower, nil, upper)
	wantEqual(t, "merged", merged, props{"a": "1", "b": "", "c": "2"})
	Merge(lower)["a"] = "changed"
	wantEqual(t, "lower layer", lower, props{"a": "1", "b": "1"})
}

func TestOlderNames(t *testing.T) {
	const current, older = "table.class.loader.context", "table.classpath.context"
	for _, c := range []struct {
		lower, upper props
		want         string
	}{
		{nil, nil, ""},
		{nil, props{older: "a"}, "a"},
		{props{current: "a"}, props{older: "b"}, "b"},
		{props{older: "a"}, props{current: "b"}, "b"},
		{props{older: "a"}, props{current: ""}, ""},
		{props{current: "a"}, props{older: ""}, ""},
		{nil, props{older: "a", current: "b"}, "b"},
		{nil, props{older: "a", current: ""}, "a"},
	} {
		if got := ContextName(Merge(Defaults(), c.lower, c.upper)); got != c.want {
			t.Errorf("%v under %v: got %q, want %q", c.lower, c.upper, got, c.want)
		}
	}
	for key, want := range map[string]bool{current: true, older: true, "table.durability": false, "": false} {
		wantEqual(t, "IsContextKey "+key, IsContextKey(key), want)
	}
}

func TestPublic(t *testing.T) {
	shown := props{
		"table.durability":                           "sync",
		"rpc.tls.key.file":                           "/k",
		"table.group.secret":                         "f",
		"table.iterator.scan.secrets":                "10,C",
		"table.iterator.scan.secrets.opt.columns":    "f",
		"table.iterator.scan.grep.opt.caseSensitive": "true",
		"table.custom.tokenizer":                     "x",
	}
	all := maps.Clone(shown)
	for _, key := range []string{
		"instance.secret", "rpc.javax.net.ssl.keyStorePassword", "trace.token.property.x", "table.custom.API_KEY",
		"table.crypto.opts.sensitive.key", "table.iterator.scan.i.opt.password", "general.custom.s3.access.key",
	} {
		all[key] = "hunter2"
		if text := (&ValueError{key, "hunter2", "bad"}).Error(); strings.Contains(text, "hunter2") {
			t.Errorf("error shows a secret: %s", text)
		}
	}
	wantEqual(t, "public", Public(all), shown)
}

func TestParseBytes(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "20": 20, "20b": 20, "20B": 20, "010k": 10240, "3M": 3 << 20, "3m": 3 << 20, "+2G": 2 << 30,
		"9223372036854775807G": math.MaxInt64,
	} {
		got, err := ParseBytes(text)
		wantError(t, text, err, "")
		wantEqual(t, text, got, want)
	}
	for _, text := range []string{"", "K", "-1", "1T", "1.5G", "1MB", "1 M", "1M500K", "1,024", "1_0", "0x10", "10%", "9223372036854775808"} {
		_, err := ParseBytes(text)
		wantError(t, text, err, "such as 64M")
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "600": 10 * time.Minute, "50ms": 50 * time.Millisecond, "30s": 30 * time.Second,
		"5m": 5 * time.Minute, "2h": 2 * time.Hour, "3d": 72 * time.Hour, "999999d": math.MaxInt64,
	} {
		got, err := ParseDuration(text)
		wantError(t, text, err, "")
		wantEqual(t, text, got, want)
	}
	for _, text := range []string{"", "ms", "-1s", "5M", "1w", "1h30m", "1.5s", "1 s"} {
		_, err := ParseDuration(text)
		wantError(t, text, err, "such as 30s")
	}
}
