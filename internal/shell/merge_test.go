package shell

import (
	"fmt"
	"testing"

	"tabletd/thrift/admin"
)

func TestPlanMerges(t *testing.T) {
	const goalBytes = 10
	for _, c := range []struct {
		sizes []int64
		force bool
		want  string
	}{
		{[]int64{0, 0, 0}, false, "[[0 0 0]]"},
		{[]int64{4, 6, 1, 2}, false, "[[4 6] [1 2]]"},
		{[]int64{10, 0, 11, 1}, false, "[]"},
		{[]int64{10, 1, 11, 1}, true, "[[1 11]]"},
	} {
		var tablets []*admin.TabletInfo
		for _, size := range c.sizes {
			tablets = append(tablets, &admin.TabletInfo{FileBytes: size})
		}
		var got [][]int64
		for _, run := range planMerges(tablets, goalBytes, c.force) {
			var sizes []int64
			for _, tablet := range run {
				sizes = append(sizes, tablet.FileBytes)
			}
			got = append(got, sizes)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%v, force %v: got %v, want %s", c.sizes, c.force, got, c.want)
		}
	}
}
