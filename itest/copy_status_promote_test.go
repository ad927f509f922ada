//go:build cluster

package itest

import (
	"fmt"
	"strings"
	"testing"

	"tabletd/internal/status"
	"tabletd/thrift/admin"
)

func (c *testCluster) wantPromotions(n *node, table string, options admin.PromoteOptions, want ...string) {
	c.t.Helper()
	var got []string
	for _, found := range result(n.askPromote(table, options)).of(c.t) {
		p := status.NewPromotion(found)
		got = append(got, c.named(fmt.Sprintf("%s %s %s>%s missing %v, promoted %t%s", p.Table, p.Range(), p.From, p.To, p.MissingWrites, p.Promoted, strings.TrimSuffix(": "+p.Error, ": "))))
	}
	wantSame(c.t, got, want)
}

func TestPromoteReportsBeforeItActsAndIsLogged(t *testing.T) {
	t.Parallel()
	r := startCopyRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	r.createOn(b, "bare")
	b.fill("bare", 0, 1)
	r.createOn(b, "t", "table.standby.count=1")
	want := b.fill("t", 0, 100)
	b.split("t", "row000049")
	r.awaitLines(a.copyLines("t"), "t (-inf, row000049] standby B>A following", "t (row000049, +inf] standby B>A following")

	accept := admin.PromoteOptions{AcceptLoss: true}
	wantRaised[*admin.InvalidArgument](t, errorOf(a.askPromote("", accept)), "no tablet waits", "stop that server first")
	wantRaised[*admin.InvalidArgument](t, errorOf(a.askPromote("t", admin.PromoteOptions{Row: []byte{}, AcceptLoss: true})), b.address+", is up", "stop that server first")
	wantRaised[*admin.InvalidArgument](t, errorOf(a.askPromote("", admin.PromoteOptions{Row: []byte("r")})), "together with its table")
	wantRaised[*admin.NotFound](t, errorOf(a.askPromote("absent", accept)), "absent does not exist")

	// The standby misses three writes, which the source flushes as it stops.
	must(t, a.stop())
	for i := range 3 {
		b.fill("t", 100+i, 101+i)
	}
	must(t, b.stop())
	a = r.revive(a)
	r.awaitLines(a.problemLines, "waiting/private [B] [bare] x1: ", "waiting/standby [B] [t] x2: tabletd promote t", "0 of 3 tablets open, in 2 tables")
	r.awaitLines(a.copyLines("t"), "t (-inf, row000049] standby B>A ready", "t (row000049, +inf] standby B>A ready")

	const bare = "bare (-inf, +inf] B> missing 0, promoted false: it has no standby"
	for range 2 {
		r.wantPromotions(a, "", admin.PromoteOptions{}, bare,
			"t (-inf, row000049] B>A missing 0, promoted false", "t (row000049, +inf] B>A missing 3, promoted false")
	}
	wantRaised[*admin.InvalidArgument](t, errorOf(a.askPromote("t", admin.PromoteOptions{To: &b.address, AcceptLoss: true})), "no live server has the address")
	r.wantOwners("t", nil, nil)
	if strings.Contains(a.log.String(), "promote") {
		t.Errorf("a mere report is logged:\n%s", a.log)
	}

	r.wantPromotions(a, "t", admin.PromoteOptions{Row: []byte("z"), To: &a.address, AcceptLoss: true}, "t (row000049, +inf] B>A missing 3, promoted true")
	r.wantOwners("t", nil, a)
	r.wantPromotions(a, "", accept, bare, "t (-inf, row000049] B>A missing 0, promoted true")
	a.wantCells("t", want)
	a.awaitMetric(2, "tabletd_promotions_total")
	for _, logged := range []string{`accepting the loss" user=root table=t `, "missingWrites=3", `could not promote a standby" user=root table=bare `} {
		if !strings.Contains(a.log.String(), logged) {
			t.Errorf("the log lacks %q:\n%s", logged, a.log)
		}
	}
}
