package rpc

import (
	"bytes"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"tabletd/internal/codec"
	"tabletd/internal/security"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// elements is the length of a large call's list.
const elements = 200_000

// allocatesLittle counts the client's frame and the server's too.
func allocatesLittle(t *testing.T, call func() error) error {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := call()
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / elements; each > 80 {
		t.Errorf("%d bytes were allocated for each element", each)
	}
	return err
}

func TestLargeCallOfAStrangerIsNotDecoded(t *testing.T) {
	ctx, f, forged := t.Context(), newFixture(t, nil), []byte("tabletd-token:forged")
	updates := slices.Repeat([]*proxy.ColumnUpdate{{ColFamily: []byte{}, ColQualifier: []byte{}}}, elements)
	cells := map[string][]*proxy.ColumnUpdate{"r": updates}

	raises[*proxy.AccumuloSecurityException](t, allocatesLittle(t, func() error {
		return f.Proxy.UpdateAndFlush(ctx, forged, "t", cells)
	}), "BAD_CREDENTIALS")

	conditional := map[string]*proxy.ConditionalUpdates{"r": {Updates: updates}}
	raises[*proxy.UnknownWriter](t, allocatesLittle(t, func() error {
		_, err := f.Proxy.UpdateRowsConditionally(ctx, "unknown", conditional)
		return err
	}), "unknown")

	if allocatesLittle(t, func() error {
		check(t, f.Proxy.Update(ctx, "unknown", cells))
		_, err := f.Proxy.ListTables(ctx, f.Credential)
		return err
	}) == nil {
		t.Error("an update that was not delivered left its connection open")
	}

	raises[*admin.Denied](t, f.Admin.Split(ctx, forged, "t", slices.Repeat([][]byte{[]byte("split")}, elements), 0), "BAD_CREDENTIALS")
}

func TestRangesPastTheLimitAreNotDecoded(t *testing.T) {
	f := newFixture(t, map[string]string{"general.server.scan.ranges.max": "199999"})
	options := &proxy.BatchScanOptions{Ranges: slices.Repeat([]*proxy.Range{{}}, elements)}
	raises[*proxy.AccumuloException](t, allocatesLittle(t, func() error {
		_, err := f.Proxy.CreateBatchScanner(t.Context(), f.Credential, "t", options)
		return err
	}), "200000 ranges are over the limit of 199999")
}

func TestLargeCallOfAUserKeepsItsArguments(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, nil)
	args := func(first string) []byte {
		return must(codec.Append(nil, codec.Binary, &proxy.AccumuloProxyCreateNamespaceArgs{
			Credential: []byte(first), NamespaceName: strings.Repeat("n", maxAnonymousBytes),
		}))
	}
	for method, first := range map[string]string{
		"updateAndFlush":          string(f.Credential),
		"TabletAdmin:split":       string(f.Credential),
		"update":                  must(f.Proxy.CreateWriter(ctx, f.Credential, "t", nil)),
		"updateRowsConditionally": must(f.Proxy.CreateConditionalWriter(ctx, f.Credential, "t", &proxy.ConditionalWriterOptions{})),
		"nextK":                   "a scanner's id",
		"getFollowing":            "no credential",
	} {
		if _, kept, err := f.server.handler.screen(ctx, method, codec.Binary, args(first)); err != nil || !bytes.Equal(kept, args(first)) {
			t.Errorf("%s lost its arguments", method)
		}
	}
}

func TestEveryPasswordThatCanBeSetCanLogIn(t *testing.T) {
	ctx, f := t.Context(), newFixture(t, nil)
	longest := strings.Repeat("p", security.MaxPasswordBytes)
	raises[*proxy.AccumuloException](t, f.Proxy.CreateLocalUser(ctx, f.Credential, "u", []byte(longest+"p")), "the limit is 65536")
	check(t, f.Proxy.CreateLocalUser(ctx, f.Credential, "u", []byte(longest)))
	must(f.Proxy.Login(ctx, "u", map[string]string{"password": longest}))
	_, err := f.Proxy.Login(ctx, "u", map[string]string{"password": longest, "more": longest})
	raises[thrift.TApplicationException](t, err, "over the limit of 131072")
}
