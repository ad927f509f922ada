package source

import (
	"bytes"
	"testing"

	"tabletd/cell"
)

// familyCursor has one entry in each family that is a byte of its text.
type familyCursor struct{ all, left string }

func (c *familyCursor) Seek(cell.Bounds) { c.left = c.all }
func (*familyCursor) Err() error         { return nil }
func (*familyCursor) Close()             {}

func (c *familyCursor) Next() (key, value []byte) {
	if c.left == "" {
		return nil, nil
	}
	key, c.left = cell.AppendKey(nil, &cell.Key{Family: []byte(c.left[:1])}), c.left[1:]
	return key, nil
}

func TestFamiliesAreSelectedWhateverTheirNumberAndOrder(t *testing.T) {
	set := NewSet(t.Context(), Options{Progress: func() {}}, func() cell.Cursor { return &familyCursor{all: "abcdefghijkl"} })
	defer set.Close()
	s, err := set.New()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		names string
		only  bool
		want  string
	}{
		{"abcdfghijz", true, "abcdfghij"},
		{"abcdfghijz", false, "ekl"},
		{"zjihgfdcba", true, "abcdfghij"},
		{"zjihgfdcba", false, "ekl"},
		{"ka", true, "ak"},
	} {
		if err := s.Seek(cell.Range{}, cell.Families{Names: bytes.Split([]byte(c.names), nil), Only: c.only}); err != nil {
			t.Fatal(err)
		}
		got := ""
		e, err := s.Next()
		for ; e != nil; e, err = s.Next() {
			got += string(e.Key.Family)
		}
		if err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
