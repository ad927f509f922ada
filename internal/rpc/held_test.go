package rpc

import (
	"slices"
	"strings"
	"testing"
	"time"

	"tabletd/internal/tserver"
	"tabletd/thrift/proxy"
)

func TestSessionsTogetherHoldBoundedRequests(t *testing.T) {
	ctx := t.Context()
	all := newSessions[*counted](scannerKind, "", 100, time.Minute)
	spend := func(id string) {
		check(t, all.use(ctx, id, func(s *session[*counted]) error { all.markSpent(s); return nil }))
	}
	large := []*counted{{}, {}, {}, {}}
	var ids []string
	for _, r := range large {
		ids = append(ids, must(all.openHolding(ctx, r, maxHeldBytes/4)))
	}
	small := must(all.openHolding(ctx, new(counted), smallRequestBytes))
	spend(small)
	refused := new(counted)
	if _, err := all.openHolding(ctx, refused, smallRequestBytes+1); err == nil || !strings.Contains(err.Error(), "limit of 1073741824") || refused.freed != 1 {
		t.Fatalf("past the limit: %v, freed %d times", err, refused.freed)
	}

	check(t, all.closeID(ctx, ids[0]))
	for _, id := range ids[1:] {
		spend(id)
	}
	must(all.openHolding(ctx, new(counted), maxHeldBytes/4*3))
	if large[1].freed != 1 || large[2].freed != 1 || large[3].freed != 0 || all.use(ctx, small, touch) != nil {
		t.Errorf("just two of the spent were to make way: %v %v %v", large[1], large[2], large[3])
	}
}

func TestEveryPartOfARequestCountsTowardsTheBound(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, nil)
	h := f.server.handler
	scan := must(h.manager.OpenScan(must(h.manager.Authenticate(ctx, f.Credential)), "t", tserver.ScanSpec{}))
	must(h.scanners.openHolding(ctx, &scanner{scan: scan}, maxHeldBytes))
	must(h.conditionals.openHolding(ctx, conditionalWriter{}, maxHeldBytes))
	long := strings.Repeat("x", smallRequestBytes)
	for _, options := range []*proxy.BatchScanOptions{
		{Ranges: slices.Repeat([]*proxy.Range{{Start: &proxy.Key{}}}, 1000)},
		{Ranges: []*proxy.Range{{Stop: &proxy.Key{Row: []byte(long)}}}},
		{Columns: []*proxy.ScanColumn{{ColFamily: []byte(long)}}},
		{Iterators: []*proxy.IteratorSetting{{Priority: 1, Name: "i", IteratorClass: "C", Properties: map[string]string{"o": long}}}},
		{Authorizations: [][]byte{[]byte(long)}},
	} {
		_, err := f.Proxy.CreateBatchScanner(ctx, f.Credential, "t", options)
		raises[*proxy.AccumuloException](t, err, "over the limit")
	}
	_, err := f.Proxy.CreateConditionalWriter(ctx, f.Credential, "t", &proxy.ConditionalWriterOptions{Authorizations: [][]byte{[]byte(long)}})
	raises[*proxy.AccumuloException](t, err, "over the limit")
	must(f.Proxy.CreateScanner(ctx, f.Credential, "t", nil))
}
