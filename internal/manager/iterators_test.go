package manager

import (
	"strings"
	"testing"

	"tabletd/iterator"
)

// iteratorProperties reads key=value pairs whose keys lack "table.iterator.".
func iteratorProperties(text string) map[string]string {
	properties := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		properties["table.iterator."+key] = value
	}
	return properties
}

func TestIteratorKeys(t *testing.T) {
	properties := iteratorProperties("scan.opt=9,O scan.opt.opt.x.opt.y=1 scan.orphan.opt.k=v minc.bad=x")
	for name, want := range map[string]int{"opt": 2, "orphan": 1, "o": 0, "bad": 0} {
		if keys := iteratorKeys(properties, name, iterator.Scan); len(keys) != want {
			t.Errorf("%s has keys %v, want %d", name, keys, want)
		}
	}
}

func TestIteratorConflicts(t *testing.T) {
	properties := iteratorProperties("scan.a=5,A scan.a.opt.n=6,X minc.b.opt.k=v majc.bad=x")
	for _, c := range []struct {
		priority   int
		name, want string
		when       []iterator.Scope
	}{
		{1, "a", "name conflict", iteratorScopes},
		{5, "c", "priority conflict", iteratorScopes},
		{1, "b", "options conflict", iteratorScopes},
		{6, "c", "", iteratorScopes},
		{5, "a", "", []iterator.Scope{iterator.Minc, iterator.Majc}},
	} {
		err := checkIterator(properties, iterator.Setting{Priority: c.priority, Name: c.name, Class: "C"}, c.when)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
