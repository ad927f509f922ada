package memtable

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"tabletd/cell"
)

// golden is a put stamped 0x10, a delete at 5 and an escaped row stamped 0x12.
const golden = "1002" + "72006600710000" + "7fffffffffffffef02" + "7631" +
	"0f00" + "720000004100" + "7ffffffffffffffa00" +
	"0f00" + "010100000000" + "7fffffffffffffed03"

func goldenBatch() *Batch {
	var b Batch
	b.Add(&cell.Mutation{Row: []byte("r"), Updates: []cell.Update{
		{Family: []byte("f"), Qualifier: []byte("q"), Value: []byte("v1")},
		{Visibility: []byte("A"), Timestamp: 5, HasTimestamp: true, Delete: true},
	}})
	b.Add(&cell.Mutation{Row: []byte("empty")})
	b.Add(&cell.Mutation{Row: []byte{0}, Updates: []cell.Update{{}}})
	b.Stamp(0x10, 1)
	return &b
}

func TestGoldenBytes(t *testing.T) {
	b := goldenBatch()
	b.Sort() // the log may still be reading the bytes
	if got := hex.EncodeToString(b.Bytes()); got != golden {
		t.Errorf("got  %s\nwant %s", got, golden)
	}
	if b.Mutations() != 3 || b.Cells() != 3 {
		t.Errorf("got %d mutations and %d cells", b.Mutations(), b.Cells())
	}
	var loaded Batch
	if err := loaded.Load(b.Bytes()); err != nil || loaded.Cells() != 3 || loaded.Cost() != b.Cost() {
		t.Errorf("loaded %d cells costing %d, %v", loaded.Cells(), loaded.Cost(), err)
	}
}

func TestEncodedSize(t *testing.T) {
	for n := range 300 {
		for _, c := range []byte{'a', 0} {
			m := cell.Mutation{Row: bytes.Repeat([]byte{c}, n), Updates: []cell.Update{{Value: make([]byte, 300-n)}, {}}}
			var b Batch
			b.Add(&m)
			estimate, size := EncodedSize(&m), int64(len(b.Bytes()))
			if size < estimate || size > 2*estimate || c != 0 && size != estimate {
				t.Fatalf("%d of byte %d: estimated %d, took %d", n, c, estimate, size)
			}
			if err := new(Batch).Load(b.Bytes()); err != nil {
				t.Fatalf("%d of byte %d: %v", n, c, err)
			}
		}
	}
}

func TestLoadRefusesMalformedCells(t *testing.T) {
	const key = "\x00\x00\x00\x00TTTTTTTT\x02"
	for name, record := range map[string]string{
		"one length":       "\x0d",
		"short key":        "\x0d\x00" + key[:12],
		"short value":      "\x0d\x02" + key + "v",
		"huge value":       "\x0d" + strings.Repeat("\xff", 9) + "\x01" + key,
		"padded length":    "\x8d\x00\x00" + key,
		"empty key":        "\x00\x00",
		"five fields":      "\x0e\x00\x00" + key,
		"unflagged escape": "\x0f\x00\x01\x01" + key,
	} {
		b := goldenBatch()
		err := b.Load([]byte("\x0d\x00" + key + record))
		if err == nil || !strings.Contains(err.Error(), "byte 15 ") || b.Cells() != 0 || len(b.Bytes()) != 0 {
			t.Errorf("%s: got %v and %d cells", name, err, b.Cells())
		}
	}
}

func TestReusedBatchAllocatesNothing(t *testing.T) {
	var b Batch
	load := newLoad("", 1000)
	if allocs := testing.AllocsPerRun(5, func() { load.fill(&b) }); allocs > 0 {
		t.Errorf("%v allocations for a batch", allocs)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(goldenBatch().Bytes())
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var b Batch
		if b.Load(encoded) != nil {
			return
		}
		table := New()
		defer table.Release()
		table.Apply(&b)
		table.Apply(&b)
		s := table.Snapshot()
		defer s.Release()
		c := s.Cursor()
		defer c.Close()
		c.Seek(cell.Bounds{})
		got := read(c, len(encoded))
		if len(got) != 2*b.Cells() || !slices.IsSortedFunc(got, func(a, b pair) int { return strings.Compare(a.key, b.key) }) {
			t.Fatalf("twice %d cells were read as %q", b.Cells(), got)
		}
	})
}
