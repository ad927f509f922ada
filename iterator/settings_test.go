package iterator

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// props reads key=value pairs, with ~ for "table.iterator.".
func props(text string) map[string]string {
	properties := map[string]string{}
	for _, pair := range strings.Fields(strings.ReplaceAll(text, "~", iteratorPrefix)) {
		key, value, _ := strings.Cut(pair, "=")
		properties[key] = value
	}
	return properties
}

func TestSettingsRoundTrip(t *testing.T) {
	properties := props("~scan.b=5,B ~scan.opt=9,O ~scan.opt.opt.x.opt.y=1 ~scan.a=5,A ~scan.orphan.opt.k=v ~minc.bad=x ~scanner=1")
	got, err := Settings(properties, Scan)
	want := []Setting{{5, "a", "A", nil}, {5, "b", "B", nil}, {9, "opt", "O", map[string]string{"x.opt.y": "1"}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, %v", got, err)
	}
	if got := want[2].Properties(Majc); !reflect.DeepEqual(got, props("~majc.opt=9,O ~majc.opt.opt.x.opt.y=1")) {
		t.Errorf("got %v", got)
	}
}

func TestMalformedPropertiesAreNamed(t *testing.T) {
	for _, pair := range []string{"a=", "a=10", "a=x,C", "a=0,C", "a=2147483648,C", "a=1,", "a=1,C,D", "=1,C", "a.b=1,C", "a.opt=1"} {
		_, err := NewRegistry().Build(Env{Scope: Minc}, props("~minc.z=worse ~minc."+pair), nil, new(table).source)
		if key, _, _ := strings.Cut(pair, "="); asError(t, err).Property != "table.iterator.minc."+key {
			t.Errorf("%s: got %v", pair, err)
		}
	}
}

func TestOrderAndSharedOptions(t *testing.T) {
	r := NewRegistry()
	var built []string
	for _, class := range []string{"Table", "Extra"} {
		must(t, r.Register(class, func(source Iterator, options map[string]string, env Env) (Iterator, error) {
			built = append(built, fmt.Sprint(class, " ", env.Name, " ", options))
			options["scribble"] = "x"
			return source, nil
		}))
	}
	properties := props("~scan.z=5,Table ~scan.s=7,Table ~scan.s.opt.both=table ~scan.s.opt.t=1")
	extra := []Setting{{9, "s", "Extra", map[string]string{"both": "extra"}}, {5, "a", "Extra", nil}, {1, "b", "Extra", nil}}
	_, err := r.Build(Env{Scope: Scan}, properties, extra, new(table).source)
	want := []string{"Extra b map[]", "Table z map[]", "Extra a map[]", "Table s map[both:extra t:1]", "Extra s map[both:extra t:1]"}
	if err != nil || !slices.Equal(built, want) || len(extra[0].Options) != 1 {
		t.Errorf("got %q, %v", built, err)
	}

	for want, extra := range map[string][]Setting{
		"given twice":      {{1, "a", "Extra", nil}, {2, "a", "Extra", nil}},
		"also given to a":  {{1, "a", "Extra", nil}, {1, "b", "Extra", nil}},
		"contains a dot":   {{1, "a.b", "Extra", nil}},
		"the limit is 256": make([]Setting, maxLayers+1),
	} {
		_, err := r.Build(Env{Scope: Scan}, nil, extra, new(table).source)
		wantError(t, asError(t, err), want)
	}
}
