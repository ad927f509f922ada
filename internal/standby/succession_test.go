package standby

import (
	"fmt"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/replica"
)

func TestRowsGoToTheBestReplicaThatHasThem(t *testing.T) {
	// A range is two letters, with - for no bound.
	extent := func(s string) cell.Extent {
		bound := func(b byte) []byte { return map[bool][]byte{true: {b}}[b != '-'] }
		return cell.Extent{PrevEndRow: bound(s[0]), EndRow: bound(s[1])}
	}
	for _, c := range []struct{ tablet, candidates, want string }{
		{"cf", "--", "0:cf"},
		{"--", "m- -m", "1:-m 0:m-"},
		{"--", "cf --", "1:-c 0:cf 1:f-"},
		{"cf", "-c f- ad ez cf", "2:cd 4:de 3:ef"},
		{"--", "-c f-", ""},
		{"c-", "cz", ""},
		{"cf", "", ""},
	} {
		var candidates []candidate
		for i, rows := range strings.Fields(c.candidates) {
			candidates = append(candidates, candidate{View: replica.View{Record: &catalog.Tablet{ID: catalog.TabletID(i), Rows: catalog.Rows(extent(rows))}}})
		}
		var got []string
		for _, part := range cover(extent(c.tablet), candidates) {
			got = append(got, fmt.Sprintf("%s:%c%c", part.Record.ID, append(part.rows.PrevEndRow, '-')[0], append(part.rows.EndRow, '-')[0]))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s from %q is %q, want %q", c.tablet, c.candidates, got, c.want)
		}
	}
}
