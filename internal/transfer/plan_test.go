package transfer

import (
	"fmt"
	"strings"
	"testing"

	"tabletd/cell"
)

// spread describes a file with an equal share of its bytes before each of some one-letter rows.
func spread(rows string, bytes, heldBytes int64) *source {
	s := &source{entries: 1, first: []byte(rows[:1]), last: []byte(rows[len(rows)-1:]), heldBytes: heldBytes}
	for i := range rows {
		s.marks = append(s.marks, mark{[]byte{rows[i]}, bytes / int64(len(rows))})
	}
	return s
}

func TestPlan(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for _, c := range []struct {
		name    string
		files   []*source
		endRow  []byte
		workers int
		want    string
	}{
		{"small files are merged, the latest first", []*source{spread("ab", mib, 1), spread("bc", mib, 1)}, nil, 8, "-:10"},
		{"a file outside the tablet is not read", []*source{spread("ab", mib, 1), spread("xy", gib, 1)}, []byte("m"), 8, "-m:0"},
		{"two workers share a tablet", []*source{spread("abcdef", 60*mib, 1)}, nil, 2, "-c:0 c-:0"},
		{"more workers leave no work for a majc", []*source{spread("abcdef", 60*mib, 1)}, nil, 8, "-b:0 b-d:0 d-:0"},
		{"pieces have a limit, and only their own files", []*source{spread("abcd", gib, 1), spread("efgh", gib, 1), spread("ijkl", gib, 1)}, nil, 1, "-c:0 c-f:10 f-i:21 i-:2"},
		{"one row is not cut", []*source{spread("mmmm", 8*gib, 1)}, []byte("m"), 8, "-m:0"},
		{"large blocks are not all held at once", []*source{spread("a", 1, 200*mib), spread("a", 1, 60*mib), spread("a", 1, 60*mib)}, nil, 1, "-:21 -:0"},
	} {
		sources, tablet := map[string]*source{}, Tablet{Rows: cell.Extent{EndRow: c.endRow}}
		for i, s := range c.files {
			sources[fmt.Sprint(i)], tablet.Files = s, append(tablet.Files, File{Name: fmt.Sprint(i)})
		}
		var got []string
		for _, p := range plan([]Tablet{tablet}, sources, c.workers) {
			text := fmt.Sprintf("%s-%s:", p.rows.PrevEndRow, p.rows.EndRow)
			for _, f := range p.files {
				text += f.Name
			}
			got = append(got, text)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
