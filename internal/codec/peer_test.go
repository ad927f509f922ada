package codec

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"testing"

	"tabletd/cell"
)

var peerMutations = []cell.Mutation{
	{Row: []byte("r"), Updates: []cell.Update{
		{Family: []byte("f"), Qualifier: []byte("q"), Visibility: []byte("A"), Value: []byte("v")},
		{Family: []byte("f"), Delete: true, HasTimestamp: true, Timestamp: -2},
	}},
	{Updates: []cell.Update{{HasTimestamp: true}}},
	{Row: []byte("r")},
}

var peerEntries = []cell.Entry{
	{Key: cell.Key{Row: []byte("r"), Family: []byte("f"), Qualifier: []byte("q"), Visibility: []byte("A"), Timestamp: -2}, Value: []byte("v")},
	{},
}

func entriesOf(entries ...cell.Entry) *Entries {
	l := NewEntries()
	for i := range entries {
		l.Add(&entries[i])
	}
	return l
}

func TestPeerEncodingsAreAsDocumented(t *testing.T) {
	const mutations = "0303" + "017202" + "000166017101410176" + "03fffffffffffffffe0166000000" +
		"0001" + "02000000000000000000000000" + "017200"
	if got := hex.EncodeToString(AppendMutations(nil, peerMutations)); got != mutations {
		t.Errorf("mutations are %s, want %s", got, mutations)
	}
	const entries = "02" + "1c18017218016618017118014116030018017600" + "1c1800180018001800160000180000"
	if got := hex.EncodeToString(entriesOf(peerEntries...).AppendTo(nil)); got != entries {
		t.Errorf("entries are %s, want %s", got, entries)
	}
}

func TestMutationsReachAPeer(t *testing.T) {
	long := bytes.Repeat([]byte{0xff}, 20_000)
	sent := append([]cell.Mutation{{Row: long, Updates: []cell.Update{{Qualifier: long[:128], Value: long, Delete: true}}}}, peerMutations...)
	var u Updates
	for first := range len(sent) + 1 { // u is reused, and must keep nothing
		b := AppendMutations([]byte("head"), sent[first:])[4:]
		if err := u.DecodeMutations(b); err != nil || fmt.Sprint(u.Mutations) != fmt.Sprint(sent[first:]) {
			t.Fatalf("from mutation %d: got %.200v, %v", first, fmt.Sprint(u.Mutations), err)
		}
	}
	b := AppendMutations(nil, peerMutations)
	if n := testing.AllocsPerRun(10, func() { _ = u.DecodeMutations(b) }); n > 0 {
		t.Errorf("decoding allocates %v times", n)
	}
	for end := range b {
		if err := u.DecodeMutations(b[:end]); !errors.Is(err, ErrMalformed) || len(u.Mutations) > 0 {
			t.Fatalf("the first %d bytes gave %d mutations, %v", end, len(u.Mutations), err)
		}
	}
}

func TestEntriesReachAPeer(t *testing.T) {
	sent := append([]cell.Entry{{Key: cell.Key{Row: bytes.Repeat([]byte{1}, 300)}}}, peerEntries...)
	b := entriesOf(sent...).AppendTo(nil)
	for end := range b {
		if _, err := ParseEntries(b[:end]); !errors.Is(err, ErrMalformed) {
			t.Fatalf("the first %d bytes gave %v", end, err)
		}
	}
	l, err := ParseEntries(b)
	if err != nil || l.Len() != len(sent) {
		t.Fatalf("got %v, %v", l, err)
	}
	clear(b)
	for i := range sent {
		if got := l.At(i); fmt.Sprint(got) != fmt.Sprint(sent[i]) {
			t.Errorf("entry %d is %v, want %v", i, got, sent[i])
		}
	}
}

func FuzzPeerCells(f *testing.F) {
	f.Add(AppendMutations(nil, peerMutations))
	f.Add(entriesOf(peerEntries...).AppendTo(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second Updates
		if first.DecodeMutations(b) == nil {
			if err := second.DecodeMutations(AppendMutations(nil, first.Mutations)); err != nil || fmt.Sprint(first.Mutations) != fmt.Sprint(second.Mutations) {
				t.Fatalf("%v came back as %v, %v", first.Mutations, second.Mutations, err)
			}
		}
		if l, err := ParseEntries(b); err == nil {
			var page Page
			if err := page.Decode(Compact, AppendPage(nil, Compact, []Span{l.Span(0, l.Len())}, false)); err != nil || len(page.Entries) != l.Len() {
				t.Fatalf("a client reads %d of %d entries: %v", len(page.Entries), l.Len(), err)
			}
		}
	})
}
