package cli

import (
	"testing"

	"tabletd/thrift/admin"
)

func TestADrainsBarCountsTabletsThatHaveLeftAndThoseOnTheirWay(t *testing.T) {
	progress := drainProgress{address: "a"}
	for i, step := range []struct{ private, moving, done, total int64 }{
		{0, 0, 0, 0},
		{300, 0, 0, 300}, // it has flushed
		{300, 60, 60, 300},
		{200, 0, 100, 300},
		{200, 250, 300, 300}, // the files have been compacted since the copy listed them
		{0, 0, 300, 300},
	} {
		done, total := progress.update(&admin.Copies{
			Servers: []*admin.CopyServer{{Address: "a", PrivateBytes: step.private}, {Address: "b", PrivateBytes: 1000}},
			Copies: []*admin.TabletCopy{
				{Source: "a", Move: true, CopiedBytes: step.moving}, {Source: "a", Standby: true, CopiedBytes: 7}, {Source: "b", Move: true, CopiedBytes: 9},
			},
		})
		if done != step.done || total != step.total {
			t.Errorf("step %d: %d of %d, want %d of %d", i, done, total, step.done, step.total)
		}
	}
}
