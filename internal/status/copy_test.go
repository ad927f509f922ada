package status

import (
	"strings"
	"testing"

	"tabletd/thrift/admin"
)

func TestAPromotionSaysWhatItCosts(t *testing.T) {
	at := new(int64(1772442847999))
	for want, p := range map[string]*admin.Promotion{
		"The standby at b would take over.|It has every acknowledged write.":                                              {ToServer: "b", CurrentAtMs: at, Lossless: true},
		"The standby at b would take over.|Writes acknowledged after 2026-03-02T09:14:07Z may be lost.":                   {ToServer: "b", CurrentAtMs: at},
		"The standby at b has taken over.|Any acknowledged write may be lost. It is known to lack at least 1,200 writes.": {ToServer: "b", MissingWrites: 1200, Promoted: true},
		"The standby at b has taken over.|It has every acknowledged write.|It does not serve yet: EIO":                    {ToServer: "b", Lossless: true, Promoted: true, Error: new("EIO")},
		"The standby at b did not take over: EIO":                                                                         {ToServer: "b", Error: new("EIO")},
		`No standby can take over: one\x0Atwo`:                                                                            {Error: new("one\ntwo")},
	} {
		p.Table, p.TabletId, p.EndRow, p.FromServer = "t", 1, []byte("\x1b"), "a"
		want = `t 1 (-inf, \x1B], of the server at a` + "\n  " + strings.ReplaceAll(want, "|", "\n  ") + "\n"
		if got := NewPromotion(p).Text(); got != want {
			t.Errorf("got:\n%swant:\n%s", got, want)
		}
	}
}

func TestTheTextOfCopies(t *testing.T) {
	silence := "the server at c does not answer: timed out"
	got := NewCopies(&admin.Copies{
		Copies: []*admin.TabletCopy{
			{
				Table: "t", TabletId: 1, EndRow: []byte("m\t"), Source: "a", Target: "b", Standby: true, State: "following",
				CopiedBytes: 2048, TotalBytes: 2048, LagMs: new(int64(40)), CurrentAtMs: new(int64(1)), AnchoredBytes: new(int64(0)),
			},
			{Table: "t", TabletId: 2, Source: "a", Target: "b", Move: true, State: "copying", CopiedBytes: 1 << 20, TotalBytes: 1 << 30, LagMs: new(int64(61_000))},
			{Table: "t", TabletId: 2, Source: "a", Target: "c", Standby: true, State: "unknown", Error: &silence},
			{TabletId: 3, Gone: true, Target: "b", State: "tombstoned", Error: new("disk\x1b full")},
		},
		Servers: []*admin.CopyServer{{Address: "a", Sessions: 2, Anchors: 1, AnchoredBytes: 64 << 20, PrivateBytes: 1 << 30}, {Address: "c", Error: new("timed out")}},
	}).Text()
	const want = `TABLE  TABLET  ROWS           FOR       SOURCE  TARGET  STATE       FILES               LAG    ANCHORED
t      1       (-inf, m\x09]  standby   a       b       following   2.0 KiB             40ms   0 B
t      2       (-inf, +inf]   move      a       b       copying     1.0 MiB of 1.0 GiB  1m 1s  -
t      2       (-inf, +inf]   standby   a       c       unknown     -                   -      -
-      3       gone           leftover  -       b       tombstoned  -                   -      -

SERVER  SESSIONS  ANCHORS  ANCHORED  TOMBSTONES  PRIVATE FILES
a       2         1        64 MiB    0           1.0 GiB
c       -         -        -         -           0 B

the server at c does not answer: timed out
the last attempt to copy tablet 3 to b failed: disk\x1B full
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
