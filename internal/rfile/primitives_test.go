package rfile

import (
	"encoding/hex"
	"math"
	"testing"
)

func TestIntegersHaveTheirKnownForms(t *testing.T) {
	for _, c := range []struct {
		value     int64
		vlong, bc string
	}{
		{0, "00", "00"}, {127, "7f", "7f"}, {128, "8f80", "cc80"}, {1000, "8e03e8", "cfe8"}, {5120, "8e1400", "a81400"},
		{1 << 20, "8d100000", "90100000"}, {1 << 27, "8c08000000", "8308000000"}, {1 << 31, "8c80000000", "840080000000"},
		{math.MaxInt64, "887fffffffffffffff", "877fffffffffffffff"},
		{-32, "e0", "e0"}, {-113, "8770", "cb8f"}, {math.MinInt64, "807fffffffffffffff", "878000000000000000"},
	} {
		b, err := hex.DecodeString(c.vlong + c.bc)
		must(t, err)
		if d := (decoder{b: b}); d.vlong() != c.value || d.bcLong() != c.value || d.bad || d.left() > 0 {
			t.Errorf("%x is not read as %d twice", b, c.value)
		}
		var e encoder
		e.vlong(c.value)
		want := c.vlong
		if c.value >= 0 {
			e.bcLong(c.value)
			want += c.bc
		}
		if hex.EncodeToString(e) != want {
			t.Errorf("%d is written as %x, want %s", c.value, e, want)
		}
	}
}

func TestIntegersAtEachBoundaryReadBack(t *testing.T) {
	for shift := range 59 {
		for _, v := range []int64{1<<shift - 1, 1 << shift, 20<<shift - 1, 20 << shift} {
			var e encoder
			e.vlong(v)
			e.vlong(-v)
			e.bcLong(v)
			if d := (decoder{b: e}); d.vlong() != v || d.vlong() != -v || d.bcLong() != v || d.bad || d.left() > 0 {
				t.Errorf("%d does not read back from %x", v, e)
			}
		}
	}
}
