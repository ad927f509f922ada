package abi

import (
	"bytes"
	"encoding/hex"
	"os"
	"reflect"
	"strings"
	"testing"

	"tabletd/cell"
)

// The golden file was written from docs/formats/guest.md, not by this package.
func TestGoldenMessage(t *testing.T) {
	text, err := os.ReadFile("testdata/v1.hex")
	if err != nil {
		t.Fatal(err)
	}
	var digits string
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		digits += strings.Join(strings.Fields(line), "")
	}
	golden, err := hex.DecodeString(digits)
	if err != nil {
		t.Fatal(err)
	}
	b := func(s string) []byte { return []byte(s) }
	setup := Setup{
		Class: "a.B", Scope: "minc", Partial: true, NowMillis: 258, User: "u", Authorizations: [][]byte{b("x")},
		Options: map[string]string{"k": "v", "j": ""},
	}
	entry := cell.Entry{Key: cell.Key{Row: b("r"), Family: b("fa"), Qualifier: b("qua"), Visibility: b(""), Timestamp: -2}, Value: b("v")}
	mutation := cell.Mutation{Row: b("r"), Updates: []cell.Update{
		{Family: b("f"), Qualifier: b("q"), Visibility: b("l"), Value: b(""), Timestamp: 5, HasTimestamp: true, Delete: true},
	}}
	if got := AppendMutation(AppendEntry(AppendHeader(nil, Filter, &setup), &entry), &mutation); !bytes.Equal(got, golden) {
		t.Fatalf("got  %x\nwant %x", got, golden)
	}

	for size := len(golden); size >= 0; size-- {
		r := NewReader(golden[:size])
		var e cell.Entry
		var m cell.Mutation
		kind, field, items := r.Number(), r.Field(), r.Count()
		r.Entry(&e)
		r.Mutation(&m)
		if size < len(golden) {
			if r.End() == nil {
				t.Errorf("its first %d bytes read as whole", size)
			}
			continue
		}
		s, err := ParseSetup(append(field, "from a later server"...))
		if got := []any{Kind(kind), s, items, e, m}; err != nil || r.End() != nil || !reflect.DeepEqual(got, []any{Filter, setup, 0, entry, mutation}) {
			t.Errorf("read %+v, %v, %v", got, err, r.End())
		}
	}
}
