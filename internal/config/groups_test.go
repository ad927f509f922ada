package config

import (
	"fmt"
	"strings"
	"testing"
)

func group(name string, families ...string) Group {
	g := Group{Name: name}
	for _, family := range families {
		g.Families = append(g.Families, []byte(family))
	}
	return g
}

func TestGroups(t *testing.T) {
	for _, c := range []struct {
		enabled, a, b string
		want          []Group
		err           string
	}{
		{"", "x", "x", nil, ""},
		{"b,,a,b", "y,x,y,", `\x2c\\`, []Group{group("a", "x", "y"), group("b", `,\`)}, ""},
		{"a", "", `\`, []Group{group("a", "")}, ""},
		{"a", ",", "", nil, "empty"},
		{"a,b", "x,y", "y", nil, "overlap"},
		{"a", `x,\q`, "", nil, "family 2"},
		{"c", "x", "y", nil, `"table.group.c" is not set`},
	} {
		got, err := Groups(props{keyGroups: c.enabled, "table.group.a": c.a, "table.group.b": c.b})
		wantError(t, fmt.Sprint(c), err, c.err)
		wantEqual(t, fmt.Sprint(c), got, c.want)
	}
}

func TestGroupProperties(t *testing.T) {
	current := props{keyGroups: "a,old", "table.group.a": "x", "table.group.old": "y", "table.file.max": "3"}
	set, unset, err := GroupProperties(current, []Group{group("b", "z", "", "z"), group("a", "\x00,\\~\xff")})
	wantError(t, "replace", err, "")
	wantEqual(t, "set", set, props{keyGroups: "a,b", "table.group.a": `\x00\x2C\\~\xFF`, "table.group.b": ",z"})
	wantEqual(t, "unset", unset, []string{"table.group.old"})

	set, unset, err = GroupProperties(current, nil)
	wantError(t, "clear", err, "")
	wantEqual(t, "set", set, props{keyGroups: ""})
	wantEqual(t, "unset", unset, []string{"table.group.a", "table.group.old"})

	for part, groups := range map[string][]Group{
		"is empty":          {group("a")},
		"overlap":           {group("a", "x"), group("b", "x")},
		"twice":             {group("a", "x"), group("a", "y")},
		"comma":             {group("a,b", "x")},
		"must not be empty": {group("", "x")},
		"limit":             {group("a", strings.Repeat("x", maxValueBytes+1))},
	} {
		_, _, err := GroupProperties(current, groups)
		wantError(t, part, err, part)
	}
}
