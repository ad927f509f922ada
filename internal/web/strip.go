package web

import (
	"fmt"
	"slices"

	"tabletd/internal/status"
	"tabletd/thrift/admin"
)

// maxBars is how finely the strip divides a table.
const maxBars = 100

// bar stands for neighbouring tablets in the strip, which shows where in a
// table the trouble is. It has the class of the worst of them, and links to that one.
type bar struct{ Class, Title, Link string }

var worstFirst = []struct {
	class, words string
	applies      func(*admin.TabletInfo) bool
}{
	{"bad", "failing", func(t *admin.TabletInfo) bool { return t.Failure != nil }},
	{"bad", "without a server that answers", func(t *admin.TabletInfo) bool { return t.Reason != nil }},
	{"poor", "with failing majcs", func(t *admin.TabletInfo) bool { return t.MajcFailure != nil }},
	{"idle", "not open", filters["not-open"]},
	{"good", "open", func(*admin.TabletInfo) bool { return true }},
}

// strip returns nil for a table that fits one page.
func strip(tablets []*admin.TabletInfo, link func(page int) string) (bars []bar) {
	if len(tablets) <= perPage {
		return nil
	}
	n := min(len(tablets), maxBars)
	for i := range n {
		from, to := i*len(tablets)/n, (i+1)*len(tablets)/n
		own := tablets[from:to]
		for _, kind := range worstFirst {
			first := slices.IndexFunc(own, kind.applies)
			if first < 0 {
				continue
			}
			var alike status.Count
			for _, t := range own[first:] {
				if kind.applies(t) {
					alike++
				}
			}
			rows := status.NewRows(own[0].PrevEndRow, own[len(own)-1].EndRow).Range()
			title := fmt.Sprintf("%v of %s %s in %s", alike, status.Count(len(own)).Of("tablet"), kind.words, clip(rows, maxRowRunes))
			bars = append(bars, bar{kind.class, title, link((from+first)/perPage + 1)})
			break
		}
	}
	return bars
}
