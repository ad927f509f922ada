package cell

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"testing"
)

func seeded(t *testing.T) *rand.Rand {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// randomField favours the bytes that are escaped and their neighbours, and is
// sometimes long enough for the search that reads eight bytes at a time.
func randomField(rng *rand.Rand) []byte {
	field := []byte{}
	if rng.IntN(8) == 0 {
		field = append(field, "0123456789abcdef"[:rng.IntN(17)]...)
	}
	for range rng.IntN(3) {
		field = append(field, "\x00\x01\x02\x80\xff"[rng.IntN(5)])
	}
	return field
}

// nearbyKey returns a key that differs from k in at most one part.
func nearbyKey(rng *rand.Rand, k Key) Key {
	switch part := rng.IntN(7); part {
	case 0, 1, 2, 3:
		*[]*[]byte{&k.Row, &k.Family, &k.Qualifier, &k.Visibility}[part] = randomField(rng)
	case 4:
		k.Timestamp = []int64{math.MinInt64, -256, -1, 0, 1, 256, math.MaxInt64}[rng.IntN(7)]
	case 5:
		k.Deleted = !k.Deleted
	}
	return k
}

func TestKeyOrder(t *testing.T) {
	key := func(row, family, qualifier, visibility string, timestamp int64, deleted bool) *Key {
		return &Key{[]byte(row), []byte(family), []byte(qualifier), []byte(visibility), timestamp, deleted}
	}
	ascending := []*Key{
		RowStart(nil),
		key("", "z", "z", "z", 0, false),
		key("a", "", "", "", 5, true),
		key("a", "", "", "", 5, false),
		key("a", "", "", "", -5, true),
		key("a", "", "", "z", 9, false),
		key("a", "", "z", "", 9, false),
		key("a", "z", "", "", 9, false),
		key("a\x00", "", "", "", 9, false),
		key("\xff", "", "", "", 9, false),
	}
	for i, a := range ascending {
		for j, b := range ascending {
			if got, want := a.Compare(b), max(min(i-j, 1), -1); got != want {
				t.Errorf("%v against %v: got %d, want %d", a, b, got, want)
			}
		}
	}
}

func TestEncodingKeepsOrderAndContents(t *testing.T) {
	rng := seeded(t)
	var a, decoded Key
	var scratch []byte
	for range 50_000 {
		b := nearbyKey(rng, nearbyKey(rng, a))
		ea, eb := AppendKey(nil, &a), AppendKey([]byte("x"), &b)[1:]
		order := a.Compare(&b)
		if got := bytes.Compare(ea, eb); got != order {
			t.Fatalf("%v against %v: encodings give %d, keys %d", &a, &b, got, order)
		}
		if order != 0 && bytes.HasPrefix(ea, eb) || eb[len(eb)-1] >= 4 || EncodedIsDelete(eb) != b.Deleted {
			t.Fatalf("%v is encoded as %x, and %v as %x", &a, ea, &b, eb)
		}
		if bytes.Equal(ea[:len(ea)-TrailerLen], eb[:len(eb)-TrailerLen]) != a.SameCell(&b) {
			t.Fatalf("%v and %v: the encodings disagree with SameCell", &a, &b)
		}
		row, rowOrder := AppendRow(nil, a.Row), bytes.Compare(a.Row, b.Row)
		if bytes.HasPrefix(eb, row) != (rowOrder == 0) || (bytes.Compare(row, eb) < 0) != (rowOrder <= 0) {
			t.Fatalf("row %q is misplaced against %v", a.Row, &b)
		}
		var err error
		if scratch, err = DecodeKey(&decoded, eb, scratch); err != nil || decoded.Compare(&b) != 0 {
			t.Fatalf("%v came back as %v, %v", &b, &decoded, err)
		}
		restamped := b
		restamped.Timestamp = int64(rng.Uint64())
		if SetEncodedTimestamp(eb, restamped.Timestamp); !bytes.Equal(eb, AppendKey(nil, &restamped)) {
			t.Fatalf("restamping gave %x for %v", eb, &restamped)
		}
		a = b
	}
}

func TestEveryByteInEveryPosition(t *testing.T) {
	for field := range 4 {
		for length := 1; length < 20; length++ {
			for at := range length {
				for c := range 256 {
					fields := [4][]byte{[]byte("r"), []byte("family"), []byte("qualifier"), nil}
					fields[field] = bytes.Repeat([]byte{2}, length)
					fields[field][at] = byte(c)
					want := []byte("kept")
					for _, f := range fields {
						f = bytes.ReplaceAll(f, []byte{1}, []byte{1, 2})
						want = append(append(want, bytes.ReplaceAll(f, []byte{0}, []byte{1, 1})...), 0)
					}
					got := AppendKey([]byte("kept"), &Key{Row: fields[0], Family: fields[1], Qualifier: fields[2], Visibility: fields[3]})
					if !bytes.Equal(got[:len(got)-TrailerLen], want) || (got[len(got)-1]&flagEscaped != 0) != (c < 2) {
						t.Fatalf("%x is encoded as %x", fields, got)
					}
				}
			}
		}
	}
}

func TestGoldenEncoding(t *testing.T) {
	for want, k := range map[string]*Key{
		"72006600710076007ffffffffffffefd02":   {[]byte("r"), []byte("f"), []byte("q"), []byte("v"), 0x102, false},
		"010101020200000000800000000000000001": {Row: []byte{0, 1, 2}, Timestamp: -1, Deleted: true},
	} {
		if got := hex.EncodeToString(AppendKey(nil, k)); got != want {
			t.Errorf("%v: got %s, want %s", k, got, want)
		}
	}
}

func TestDecodeKeyRefusesMalformedKeys(t *testing.T) {
	const timestamp = "TTTTTTTT"
	for name, encoded := range map[string]string{
		"empty":           "",
		"no fields":       "abcd" + timestamp + "\x02",
		"one field":       "abc\x00" + timestamp + "\x02",
		"two fields":      "ab\x00\x00" + timestamp + "\x02",
		"three fields":    "a\x00\x00\x00" + timestamp + "\x02",
		"unended field":   "\x00\x00\x00v" + timestamp + "\x02",
		"unknown flag":    "\x00\x00\x00\x00" + timestamp + "\x04",
		"unknown escape":  "\x01\x03\x00\x00\x00\x00" + timestamp + "\x03",
		"dangling escape": "\x01\x00\x00\x00\x00" + timestamp + "\x03",
	} {
		if _, err := DecodeKey(new(Key), []byte(encoded), nil); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestCloneSharesNothing(t *testing.T) {
	field := []byte("a")
	k := &Key{field, field, field, field, 7, true}
	clone, start := k.Clone(), k.CellStart()
	if !start.SameCell(k) || start.Timestamp != MaxTimestamp || !start.Deleted || k.Timestamp != 7 {
		t.Errorf("the cell of %v starts at %v", k, start)
	}
	field[0] = 'b'
	if got, want := clone.String(), "a a:a [a] 7 deleted"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzDecodeKey(f *testing.F) {
	f.Add(AppendKey(nil, &Key{}))
	f.Add(AppendKey(nil, &Key{[]byte("r\x00"), []byte("f"), []byte("\x01"), []byte("v"), -3, true}))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var k, again Key
		original := bytes.Clone(encoded)
		_, err := DecodeKey(&k, encoded, nil)
		if !bytes.Equal(encoded, original) {
			t.Fatal("the input was changed")
		}
		if err != nil {
			return
		}
		if _, err := DecodeKey(&again, AppendKey(nil, &k), nil); err != nil || again.Compare(&k) != 0 {
			t.Fatalf("%v came back as %v, %v", &k, &again, err)
		}
	})
}
