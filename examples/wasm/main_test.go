package main

import (
	"fmt"
	"slices"
	"testing"

	"tabletd/cell"
	"tabletd/guest"
)

func entry(row, family, qualifier string, timestamp int64, value string) cell.Entry {
	key := cell.Key{Row: []byte(row), Family: []byte(family), Qualifier: []byte(qualifier), Timestamp: timestamp}
	return cell.Entry{Key: key, Value: []byte(value)}
}

func wantOutput(t *testing.T, class string, env guest.Env, in []cell.Entry, want ...string) {
	t.Helper()
	out, err := guest.Run(class, env, in)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range out {
		got = append(got, fmt.Sprintf("%s %s:%s %s", e.Key.Row, e.Key.Family, e.Key.Qualifier, e.Value))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTags(t *testing.T) {
	fruit := []cell.Entry{
		entry("apple", "tags", "", 1, "round,red"), entry("apple", "tags", "", 2, "sweet,red"), entry("lime", "tags", "", 1, "reddish,round"),
	}
	wantOutput(t, "example.TagUnion", guest.Env{Scope: "minc", Options: map[string]string{"columns": "tags"}}, fruit,
		"apple tags: red,round,sweet", "lime tags: reddish,round")
	wantOutput(t, "example.HasTag", guest.Env{Options: map[string]string{"tag": "red"}}, fruit,
		"apple tags: sweet,red", "apple tags: round,red")
}

func TestOrderTotal(t *testing.T) {
	order := []cell.Entry{entry("17", "line", "tea", 1, "250"), entry("17", "line", "cake", 2, "400"), entry("17", "ship", "to", 1, "Oslo")}
	wantOutput(t, "example.OrderTotal", guest.Env{}, order, "17 line:cake 400", "17 line:tea 250", "17 order:total 650", "17 ship:to Oslo")
	if _, err := guest.Run("example.OrderTotal", guest.Env{Scope: "majc"}, order); err == nil {
		t.Error("it would run in a compaction")
	}
}

// A class is a plain function, so a test can also just call it.
func TestOrderLines(t *testing.T) {
	check, err := orderLines(guest.Env{})
	if err != nil {
		t.Fatal(err)
	}
	for price, violations := range map[string]int{"250": 0, "2.50": 1, "-1": 1, "": 1} {
		m := &cell.Mutation{Row: []byte("17"), Updates: []cell.Update{{Family: []byte("line"), Value: []byte(price)}}}
		if got := check(m); len(got) != violations {
			t.Errorf("the price %q gave %v", price, got)
		}
	}
}
